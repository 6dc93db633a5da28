package e2e

import (
	"fmt"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// otherWork is what a paced run says when Jobs leave no room for its largest task.
const otherWork = "Waiting for its turn in LocalQueue queue: other work has the quota that it needs"

// startedRuns counts those that Tekton has been let to start.
func (ns *namespace) startedRuns() int {
	ginkgo.GinkgoHelper()
	var runs tektonv1.PipelineRunList
	must(ns.List(ctx, &runs, client.InNamespace(ns.name)))
	return len(slices.DeleteFunc(runs.Items, func(run tektonv1.PipelineRun) bool { return run.IsPending() }))
}

func (ns *namespace) expectStartedRuns(count int) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ns.startedRuns).Should(gomega.Equal(count))
	gomega.Consistently(ns.startedRuns).Should(gomega.Equal(count))
}

var _ = ginkgo.Describe("Pacing", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.It("starts the runs that the quota can serve, tells the others that they wait their turn, and lets a higher priority pass", func() {
		ns.queue("cpu=2")
		model := ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a"))
		runs := ns.burst(2, model)
		ns.awaitInUse("2")
		model.Name = "queued"
		queued := ns.submit(model)
		ns.expectEvent(queued, "Queued", "Waiting for its turn in LocalQueue queue: the workloads ahead of it are expected to use the quota of cpu")
		ns.finish(runs[0], "a")
		ns.awaitRunning(runs[0], "b")
		ns.expectStartedRuns(2)

		urgent := ns.submit(ns.quickRun("urgent", task("a", "cpu=1")).Priority(ns.highPriority()))
		ns.expectStartedRuns(3)
		ns.finish(runs[0], "b")
		ns.finish(runs[1], "a", "b")
		ns.finish(queued, "a", "b")
		ns.expectSuccess(append(runs, urgent, queued)...)
		ns.expectPeak("cpu=2")
		var warnings corev1.EventList
		must(ns.List(ctx, &warnings, client.InNamespace(ns.name), client.MatchingFields{"type": corev1.EventTypeWarning, "reason": "Pending"}))
		gomega.Expect(warnings.Items).To(gomega.BeEmpty())
	})

	ginkgo.It("paces the runs of each flavor apart", func() {
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(sandbox.OnDemandPool, "cpu=1"), flavorQuota(sandbox.SpotPool, "cpu=3")))
		on := func(pool string) *testingrun.RunWrapper {
			return ns.run(pool, task("a", "cpu=1")).PodTemplate(pod.Template{NodeSelector: map[string]string{sandbox.PoolLabel: pool}})
		}
		ns.burst(3, on(sandbox.OnDemandPool))
		ns.expectStartedRuns(1)
		ns.burst(4, on(sandbox.SpotPool))
		ns.expectStartedRuns(4)
		ns.awaitInUse("4")
	})

	ginkgo.It("hands a task's quota to the next with no top-up", func() {
		ns.queue("cpu=4 memory=4Gi pods=4")
		run := ns.submit(ns.run("run", task("a", "cpu=3 memory=1Gi"), task("b", "cpu=1").After("a")))
		ns.finish(run, "a")
		ns.awaitRunning(run, "b")
		ns.expectReserved("1")
		gomega.Expect(ns.workload(run).Status.Admission.PodSetAssignments[2].FoldedTopUp).To(gomega.BeNil())
		ns.finish(run, "b")
		ns.expectNothingLeft()
	})

	ginkgo.DescribeTable("lets a matrix that a result sizes use the quota that is free", func(reservation tekton.Reservation, requests, peak string) {
		ns.queue("cpu=14")
		each := task("each", requests).WithMatrix(testingrun.Param("x", "$(tasks.list.results.items[*])"))
		run := ns.submit(ns.run("run", producer("list", 16), each).Reservation(reservation))
		ns.finish(run, "list")
		gomega.Eventually(func() string { return new(ns.meter.InUse()).Pods().String() }).Should(gomega.Equal(peak))
		ns.expectWithin("cpu=14")
		gomega.Expect(ns.events(run)).NotTo(gomega.ContainElement(gomega.HavePrefix("Resizing")))
	},
		ginkgo.Entry("under Paced", tekton.Paced, "cpu=1", "14"),
		ginkgo.Entry("under LargestTask, with no requests", tekton.LargestTask, "", "16"),
	)
})

var _ = ginkgo.Describe("Pacing with a Configuration", long, inCI, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	const config = "integrations: {pipelineRun: {order: ShortestFirst, stepRequests: Largest, defaultTaskRequests: {cpu: 1, memory: 1Gi}}}"
	var c *cluster
	var ns *namespace
	ginkgo.BeforeAll(func() { c = startCluster(config, false) })
	ginkgo.BeforeEach(func() { ns = c.newNamespace() })

	ginkgo.It("charges the default for a task that requests nothing, and leaves its Pod as it is", func() {
		ns.queue("cpu=2")
		runs := ns.burst(2, ns.run("run", task("a", "")))
		ns.expectReserved("2")
		runs = append(runs, ns.submit(ns.run("last", task("a", ""))))
		ns.expectEvent(runs[2], "Queued", "Waiting for its turn")
		gomega.Expect(ns.awaitRunning(runs[0], "a").Requests()).To(gomega.BeEmpty())
		must(ns.patch(ns.clusterQueue().Obj(), `{"spec":{"resourceGroups":[{"coveredResources":["cpu"],"flavors":[{"name":%q,"resources":[{"name":"cpu","nominalQuota":"100m"}]}]}]}}`, anyFlavor))
		for _, run := range runs {
			ns.finish(run, "a")
		}
		ns.expectSuccess(runs...)
	})

	ginkgo.It("learns an inlined pipeline, remembers it over a restart, and starts the shortest run first", func() {
		ns.queue("cpu=1")
		history := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: kueueSystem, Name: tekton.HistoryConfigMap}}
		var commits int
		commit := func(pipeline, duration string) *tektonv1.PipelineRun {
			commits++
			first := task(pipeline, "cpu=1").Annotation(sandbox.DurationAnnotation, duration).Annotation("commit", fmt.Sprint(commits))
			return ns.submit(ns.run(fmt.Sprint(pipeline, "-", commits), first, task("last", "cpu=1").Annotation(sandbox.DurationAnnotation, "1ms").After(pipeline)))
		}
		ns.expectSuccess(commit("slow", "6s"), commit("quick", "1ms"))
		gomega.Eventually(func() (map[string]string, error) {
			err := c.Get(ctx, client.ObjectKeyFromObject(history), history)
			return history.Data, err
		}).Should(gomega.ContainElements(gomega.ContainSubstring(`"slow"`), gomega.ContainSubstring(`"quick"`)))
		c.restartKueue(config)

		blocker := ns.submit(ns.run("blocker", task("a", "cpu=1")))
		ns.awaitRunning(blocker, "a")
		slow := commit("slow", "1ms")
		gomega.Expect(hints.PaceOf(ns.workload(slow)).MeanPods["slow"]).To(gomega.BeNumerically(">", 0.7))
		time.Sleep(time.Second)
		quick := commit("quick", "1ms")
		ns.expectEvent(quick, "Queued", "its turn")
		must(c.Delete(ctx, history))
		ns.finish(blocker, "a")
		ns.expectSuccess(slow, quick)
		gomega.Expect(ns.started(quick, "quick")[0].Schedulable).To(gomega.BeTemporally("<", ns.started(slow, "slow")[0].Schedulable))
		gomega.Eventually(func() error { return c.Get(ctx, client.ObjectKeyFromObject(history), history) }).Should(gomega.Succeed())
	})

	ginkgo.It("trims steps unless the run says Sum", func() {
		ns.queue(plenty)
		trimmed, whole := ns.submit(ns.quickRun("trimmed", unevenSteps())), ns.submit(ns.quickRun("whole", unevenSteps()).Annotation(tekton.StepRequestsAnnotation, "sum"))
		gomega.Expect(requestsOf(podSet(ns.expectExactSize(trimmed), "a"))).To(equalResources(resources("cpu=2 memory=2Gi")))
		gomega.Expect(requestsOf(podSet(ns.expectExactSize(whole), "a"))).To(equalResources(resources("cpu=3 memory=3Gi")))
	})
})

func (f *fleet) describePacing() {
	ginkgo.It("gives each worker the runs that its quota can serve", func() {
		s := f.spread(plenty, "cpu=2")
		s.burst(6, s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")))
		for _, worker := range s.workers {
			worker.expectStartedRuns(2)
			worker.awaitInUse("2")
		}
	})
}
