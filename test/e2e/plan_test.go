package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

var _ = ginkgo.Describe("kueuectl plan, with a cluster,", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })
	file := func(run *testingrun.RunWrapper) string {
		run.SetGroupVersionKind(tektonv1.SchemeGroupVersion.WithKind("PipelineRun"))
		data, err := json.Marshal(run.Obj())
		must(err)
		path := filepath.Join(ginkgo.GinkgoT().TempDir(), "run.json")
		must(os.WriteFile(path, data, 0o600))
		return path
	}

	ginkgo.It("resolves references, prints the Workload that the manager makes, and leaves nothing behind", func() {
		ns.queue("cpu=4 memory=4Gi tekton.dev/pipelineruns=1")
		ns.createTask("local", testingrun.TaskSpec("cpu=1"))
		ns.createTask("remote", testingrun.TaskSpec("cpu=2"))
		ns.create(&corev1.LimitRange{ObjectMeta: ns.meta("limits"), Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{
			{Type: corev1.LimitTypeContainer, DefaultRequest: resources("memory=128Mi")},
		}}})
		run := ns.run("run", testingrun.MakeTaskRef("a", "local"), ns.throughResolver("b", "remote").After("a"), task("c", "cpu=1").Workspace("w")).
			ClaimTemplate("w").Priority(ns.highPriority())
		path := file(run)
		submitted := ns.submit(run)
		actual := ns.workload(submitted)

		output, err := ns.ctl("plan", "-f", path, "-o", "json")
		gomega.Expect(err).NotTo(gomega.HaveOccurred(), output)
		var planned kueue.Workload
		must(json.Unmarshal([]byte(output), &planned))
		// The API server adds its defaults.
		planned.Name, planned.OwnerReferences, planned.Labels = "planned", nil, nil
		// A file has no time of creation, and so no place in line.
		planned.Annotations[hints.OwnPlaceAnnotation] = "true"
		planned.Spec.QueuedAt, planned.Annotations[hints.CreatedAtAnnotation] = &submitted.CreationTimestamp, hints.CreatedAt(submitted)
		must(ns.Create(ctx, &planned, dryRun))
		gomega.Expect(planned.Spec).To(gomega.BeComparableTo(actual.Spec))
		gomega.Expect(planned.Annotations).To(gomega.Equal(actual.Annotations))

		gomega.Expect(ns.ctl("plan", "-f", path)).To(gomega.MatchRegexp(`b +1 +cpu=2,memory=128Mi(?s:.*)Fits its queue: +yes`))
		var requests resolutionv1beta1.ResolutionRequestList
		must(ns.List(ctx, &requests, client.InNamespace(ns.name)))
		gomega.Expect(requests.Items).To(gomega.ConsistOf(gomega.HaveField("OwnerReferences", gomega.HaveLen(1))))
	})

	ginkgo.It("says whether the run can ever fit, counting what its queue may borrow", func() {
		ns.lend("cpu=4", "cpu=0")
		gomega.Expect(ns.ctl("plan", "-f", file(ns.run("run", task("a", "cpu=4"), task("b", "cpu=4"))))).To(gomega.ContainSubstring("yes, it can fit"))
		gomega.Expect(ns.ctl("plan", "-f", file(ns.run("run", task("a", "cpu=1"), task("b", "cpu=5"))))).To(gomega.MatchRegexp(`no, never\n +Task "b" can never fit.*at most 4`))
		gomega.Expect(ns.ctl("plan", "-f", file(ns.run("run", task("a", "cpu=1"))), "-q", "typo")).To(gomega.ContainSubstring("LocalQueue typo doesn't exist"))
		output, err := ns.ctl("plan", "-f", file(ns.run("run", ns.throughResolver("a", "absent"))))
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(output).To(gomega.MatchRegexp(`run.json: PipelineRun run: task "a": the cluster resolver failed.*absent`))
	})
})

// throughResolver makes a task that gets a Task of the namespace from the cluster resolver.
func (ns *namespace) throughResolver(name, task string) *testingrun.TaskWrapper {
	return testingrun.MakeRemoteTask(name, "cluster", testingrun.Param("kind", "task"), testingrun.Param("name", task), testingrun.Param("namespace", ns.name))
}
