package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/test/harness"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

var _ = ginkgo.Describe("Public pipelines", func() {
	describeFixtures("", long, inCI, anyVersion)
	for _, reservation := range []tekton.Reservation{tekton.AllTasks, tekton.OnDemand, tekton.RunOnly} {
		describeFixtures(reservation, long)
	}
})

// leastQuota returns a queue no larger than the fixture's largest Pod, except where all tasks must fit at once.
func leastQuota(fixture *harness.Fixture, reservation tekton.Reservation) string {
	least := resources("cpu=0 memory=0")
	for _, task := range fixture.Tasks {
		least = utilresource.MergeResourceListKeepMax(least, task.Requests)
	}
	if reservation == tekton.AllTasks {
		least = resources(plenty)
	}
	var text strings.Builder
	for name, quantity := range least {
		fmt.Fprintf(&text, "%s=%s ", name, &quantity)
	}
	return text.String()
}

func describeFixtures(reservation tekton.Reservation, labels ...any) {
	ginkgo.Context("under "+cmp.Or(string(reservation), "the default reservation"), append(labels, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
		names, err := harness.FixtureNames()
		if err != nil || len(names) == 0 {
			ginkgo.It("run through a queue", func() {
				must(err)
				ginkgo.Skip(harness.NoFixtures)
			})
			return
		}
		namespaces, fixtures := map[string]*namespace{}, map[string]*harness.Fixture{}

		// All at once, because a run spends most of its time waiting for its Pods.
		ginkgo.BeforeAll(func() {
			for _, name := range names {
				fixture, err := harness.ReadFixture(name)
				must(err)
				ns := shared.newNamespace()
				ns.queue(leastQuota(fixture, reservation))
				fixture.Run.SetLabels(map[string]string{constants.QueueLabel: queueName})
				if reservation != "" {
					must(unstructured.SetNestedField(fixture.Run.Object, string(reservation), "metadata", "annotations", tekton.ReservationAnnotation))
				}
				for _, object := range append(fixture.Definitions, fixture.Run) {
					object.SetNamespace(ns.name)
					ns.create(object)
				}
				namespaces[name], fixtures[name] = ns, fixture
			}
		})

		for _, name := range names {
			ginkgo.It(name+" succeeds within its quota, and each PodSet requests what its Pod does", func() {
				expectFixture(namespaces[name], fixtures[name], reservation)
			})
		}
	})...)
}

func expectFixture(ns *namespace, fixture *harness.Fixture, reservation tekton.Reservation) {
	run := &tektonv1.PipelineRun{ObjectMeta: ns.meta(fixture.Run.GetName())}
	ns.expectSuccess(run)
	ns.expectNothingLeft()
	for task, want := range fixture.Tasks {
		gomega.Expect(ns.started(run, task)).To(gomega.HaveLen(want.Pods), "task %s", task)
	}
	if reservation == tekton.RunOnly {
		return
	}
	ns.expectWithin(leastQuota(fixture, reservation))
	wl := ns.expectExactSize(run)
	gomega.Expect(wl.Spec.PodSets).To(gomega.HaveLen(len(fixture.Tasks) + 1))
	for task, want := range fixture.Tasks {
		gomega.Expect(requestsOf(podSet(wl, task))).To(equalResources(want.Requests), "task %s", task)
		gomega.Expect(podSet(wl, task).Count).To(gomega.BeNumerically(">=", want.Pods), "task %s", task)
	}
	if len(fixture.Tasks) == 18 {
		spec, err := json.Marshal(wl.Spec)
		must(err)
		gomega.Expect(len(spec)).To(gomega.BeNumerically("<=", 10_000))
	}
}
