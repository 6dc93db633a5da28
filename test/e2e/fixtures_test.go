package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/test/harness"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

var _ = ginkgo.Describe("Public pipelines", ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	names, err := harness.FixtureNames()
	if err != nil || len(names) == 0 {
		ginkgo.It("run through a queue", func() {
			must(err)
			ginkgo.Skip(harness.NoFixtures)
		})
		return
	}

	type submission struct {
		ns  *namespace
		run *tektonv1.PipelineRun
		dir string
	}
	submissions := map[string]submission{}

	// All at once, because a run spends most of its time waiting for its Pods.
	ginkgo.BeforeAll(func() {
		for _, name := range names {
			fixture, err := harness.ReadFixture(name)
			must(err)
			ns := shared.newNamespace()
			ns.queue(plenty)
			fixture.Run.SetLabels(map[string]string{constants.QueueLabel: queueName})
			for _, object := range append(fixture.Definitions, fixture.Run) {
				object.SetNamespace(ns.name)
				ns.create(object)
			}
			submissions[name] = submission{ns: ns, run: &tektonv1.PipelineRun{ObjectMeta: ns.meta(fixture.Run.GetName())}, dir: fixture.Dir}
		}
	})

	for _, name := range names {
		ginkgo.It(name+" succeeds, and each PodSet requests what its Pod does", func() {
			ns, run := submissions[name].ns, submissions[name].run
			var expected struct {
				Tasks map[string]struct {
					Pods     int
					Requests corev1.ResourceList
				}
			}
			data, err := os.ReadFile(filepath.Join(submissions[name].dir, "expected.json"))
			must(err)
			must(json.Unmarshal(data, &expected))

			wl := ns.expectExactSize(run)
			gomega.Expect(wl.Spec.PodSets).To(gomega.HaveLen(len(expected.Tasks) + 1))
			for task, want := range expected.Tasks {
				gomega.Expect(ns.started(run, task)).To(gomega.HaveLen(want.Pods), "task %s", task)
				gomega.Expect(requestsOf(podSet(wl, task))).To(equalResources(want.Requests), "task %s", task)
				gomega.Expect(podSet(wl, task).Count).To(gomega.BeNumerically(">=", want.Pods), "task %s", task)
			}
			if len(expected.Tasks) == 18 {
				spec, err := json.Marshal(wl.Spec)
				must(err)
				gomega.Expect(len(spec)).To(gomega.BeNumerically("<=", 10_000))
			}
			ns.expectNothingLeft()
		})
	}
})
