package e2e

import (
	"fmt"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

// reaction is how long the controllers may take, on a busy machine, on top of a bound.
const reaction = 12 * time.Second

// member creates a queue in the namespace's cohort that preempts nothing, unless the change says so.
func (ns *namespace) member(name, quota string, changes ...func(*kueue.ClusterQueue)) {
	ginkgo.GinkgoHelper()
	wrapper := utiltestingapi.MakeClusterQueue(ns.name + "-" + name).ResourceGroup(flavorQuota(anyFlavor, quota)).Cohort(kueue.CohortReference(ns.name))
	for _, change := range changes {
		change(wrapper.Obj())
	}
	ns.createQueue(name, wrapper)
}

// waitOf returns how long after this time the task's first Pod could be scheduled.
func (ns *namespace) waitOf(run *tektonv1.PipelineRun, task string, since time.Time) time.Duration {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ns.started).WithArguments(run, task).ShouldNot(gomega.BeEmpty())
	return ns.started(run, task)[0].Schedulable.Sub(since)
}

var _ = ginkgo.Describe("A waiting task", long, func() {
	const smallTask = 5 * time.Second
	smallRun := func(ns *namespace, name string) {
		ns.submit(ns.run(name, task("small", "cpu=1")).Queue("other").Annotation(sandbox.DurationAnnotation, smallTask.String()))
	}
	smallJob := func(ns *namespace, name string) {
		ns.create(testingjob.MakeJob(name, ns.name).Queue(queueName).Request(corev1.ResourceCPU, "1").PodAnnotation(sandbox.DurationAnnotation, smallTask.String()).Obj())
	}

	ginkgo.DescribeTable("is passed for a bounded time only", func(config string, submit func(*namespace, string)) {
		c := shared
		if config != "" {
			c = startCluster(config, false)
		}
		ns := c.newNamespace()
		ns.member("lender", "cpu=4")
		ns.member(queueName, "cpu=0")
		ns.member("other", "cpu=0", func(queue *kueue.ClusterQueue) {
			queue.Spec.Preemption = &kueue.ClusterQueuePreemption{ReclaimWithinCohort: kueue.PreemptionPolicyAny}
		})
		old := ns.submit(ns.run("old", task("first", "cpu=1"), task("large", "cpu=3500m").After("first")).Reservation(tekton.OnDemand))
		ns.awaitRunning(old, "first")
		// Creation times have whole seconds.
		time.Sleep(time.Second)
		submit(ns, "young-0")
		ns.awaitInUse("2")
		ns.finish(old, "first")
		ready, younger := time.Now(), 0
		gomega.Eventually(func() []audit.Pod {
			younger++
			submit(ns, fmt.Sprint("young-", younger))
			return ns.started(old, "large")
		}).WithPolling(1500 * time.Millisecond).ShouldNot(gomega.BeEmpty())
		gomega.Expect(ns.waitOf(old, "large", ready)).To(gomega.BeNumerically("<", claims.Patience+smallTask+reaction))
		gomega.Expect(younger).To(gomega.BeNumerically(">", 4), "small tasks fill the gaps at first")
		ns.finish(old, "large")
		ns.expectSuccess(old)
		gomega.Expect(ns.started(old, "large")).To(gomega.HaveLen(1))
		ns.expectWithin("cpu=4")
	},
		ginkgo.Entry("by Jobs", inCI, "", smallJob),
		ginkgo.Entry("by the runs of a sibling queue", "", smallRun),
		ginkgo.Entry("by those of a sibling queue that may preempt for its fair share", "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}", smallRun),
	)

	ginkgo.It("gets the quota that a younger run passes from one of its tasks to the next, and leaves other resources alone", inCI, func() {
		ns := shared.newNamespace()
		ns.queue("cpu=2 memory=1Gi")
		old := ns.submit(ns.run("old", task("long", "cpu=1"), task("prepare", ""), task("test", "cpu=1").After("prepare")))
		ns.awaitRunning(old, "long")
		time.Sleep(time.Second)
		young := ns.submit(ns.run("young", matrix("shard", "cpu=1", 30)).Annotation(sandbox.DurationAnnotation, "2s"))
		ns.waitOf(young, "shard", time.Now())
		ns.finish(old, "prepare")
		ready := time.Now()
		ns.expectExplained(old, `Waits: +Task "test" waits`, `(?m)^ *long +running`, `(?m)^ *test +waiting`)
		gomega.Expect(ns.waitOf(old, "test", ready)).To(gomega.BeNumerically("<", claims.Patience+2*time.Second+reaction))
		ns.expectSuccess(ns.submit(ns.quickRun("memory", task("a", "memory=1Gi"))))
		shards := len(ns.started(young, "shard"))
		ns.finish(old, "test", "long")
		gomega.Eventually(func() int { return len(ns.started(young, "shard")) }).Should(gomega.BeNumerically(">", shards))
		ns.expectWithin("cpu=2")
	})

	ginkgo.It("is not deadlocked by the affinity assistants of other queues", func() {
		ns := shared.newNamespace()
		var runs []*tektonv1.PipelineRun
		for _, name := range []string{"a", "b", "c"} {
			ns.member(name, "cpu=2 memory=1400Mi")
		}
		for _, name := range []string{"a", "b", "c"} {
			runs = append(runs, ns.submit(ns.run(name, task("small", "cpu=1 memory=500Mi").Workspace("data"), task("large", "cpu=100m memory=4000Mi").Workspace("data").After("small")).
				Queue(name).ClaimTemplate("data")))
			ns.awaitRunning(runs[len(runs)-1], "small")
		}
		for _, run := range runs {
			ns.finish(run, "small")
		}
		for range runs {
			ns.finishPod(ns.awaitPod(func(pod audit.Pod) bool { return pod.Task() == "large" }), "0")
		}
		ns.expectSuccess(runs...)
		// A paused run's assistant is not counted.
		ns.expectPeak("memory=4300Mi")
	})

	ginkgo.It("preempts a lower priority in order to borrow, although its Pod exists", func() {
		ns := shared.newNamespace()
		ns.member("lender", "cpu=4")
		ns.member("nightly", "cpu=0")
		ns.member(queueName, "cpu=2", func(queue *kueue.ClusterQueue) {
			queue.Spec.Preemption = &kueue.ClusterQueuePreemption{
				ReclaimWithinCohort: kueue.PreemptionPolicyAny, BorrowWithinCohort: &kueue.BorrowWithinCohort{Policy: kueue.BorrowWithinCohortPolicyLowerPriority},
			}
		})
		nightly := ns.submit(ns.run("nightly", task("a", "cpu=2"), task("b", "cpu=2")).Queue("nightly").Annotation(tekton.InterruptibleTasksAnnotation, "*"))
		ns.awaitInUse("4")
		release := ns.submit(ns.run("release", task("clone", "cpu=500m"), task("lint", "cpu=1").After("clone"), task("test", "cpu=1").After("clone"),
			task("e2e", "cpu=2").After("clone"), task("build", "cpu=2").After("clone")).Priority(ns.highPriority()))
		ns.finish(release, "clone")
		for _, name := range []string{"lint", "test", "e2e", "build"} {
			ns.awaitRunning(release, name)
		}
		ns.finish(release, "lint", "test", "e2e", "build")
		ns.finish(nightly, "a", "b")
		ns.expectSuccess(release, nightly)
		ns.expectPeak("cpu=6")
	})

	ginkgo.It("starts in what a preemptor does not need, while that waits for its victim", inCI, func() {
		ns := shared.newNamespace()
		ns.queue("cpu=6")
		victim := ns.submit(ns.run("victim", task("a", "cpu=3")))
		ns.awaitRunning(victim, "a")
		run := ns.submit(ns.run("run", task("first", ""), task("small", "cpu=500m").After("first"), task("large", "cpu=2").After("first")).
			Reservation(tekton.OnDemand).Priority(ns.highPriority()))
		ns.awaitRunning(run, "first")
		job := ns.occupy("5")
		ns.expectEvent(victim, "Paused", "Preempted")
		ns.finish(run, "first")
		ns.awaitRunning(run, "small")
		ns.expectNoStart(run, "first", "small")
		ns.finish(victim, "a")
		ns.vacate(job)
		ns.finish(run, "small", "large")
		ns.expectSuccess(victim, run)
		ns.expectWithin("cpu=6")
	})

	ginkgo.It("does not keep the quota that a gated Pod needs, while that Pod fills the ResourceQuota", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=12")
		limit := &corev1.ResourceQuota{ObjectMeta: ns.meta("limit"), Spec: corev1.ResourceQuotaSpec{Hard: resources("requests.cpu=12")}}
		ns.create(limit)
		gomega.Eventually(func() (corev1.ResourceList, error) {
			err := ns.Get(ctx, ns.key("limit"), limit)
			return limit.Status.Used, err
		}).ShouldNot(gomega.BeEmpty())
		ns.limitRange(corev1.LimitRangeItem{DefaultRequest: resources("cpu=1m")})
		low := ns.submit(ns.run("low", task("a", "cpu=1")).Annotation(tekton.InterruptibleTasksAnnotation, "*"))
		ns.awaitRunning(low, "a")
		high := ns.submit(ns.run("high", task("small", "cpu=1"), task("large", "cpu=12").After("small")).Priority(ns.highPriority()).Reservation(tekton.LargestTask))
		ns.awaitRunning(high, "small")
		ns.awaitPodWhere(func(pod audit.Pod) bool { return pod.Run() == low.Name && pod.Schedulable.IsZero() })
		ns.finish(high, "small")
		ns.expectEvent(high, "WaitingForPod", "room in a ResourceQuota")
		ns.expectExplained(high, `Waits: +Task "large" waits for room in a ResourceQuota`, `(?m)^ *large +waiting`)
		ns.finish(low, "a")
		ns.finish(high, "large")
		ns.expectSuccess(low, high)
		gomega.Expect(ns.started(low, "a")).To(gomega.HaveLen(2))
		ns.expectWithin("cpu=12")
	})

	ginkgo.It("gets the quota of runs that wait for an approval", inCI, func() {
		ns := shared.newNamespace()
		ns.queue("cpu=4")
		runs := ns.burst(2, ns.quickRun("approved", task("build", "cpu=1"), testingrun.MakeCustomTask("approve").After("build"), task("deploy", "cpu=2").After("approve")))
		for _, run := range runs {
			ns.waitOf(run, "build", time.Now())
		}
		ns.expectSuccess(ns.submit(ns.quickRun("other", task("a", "cpu=4"))))
		ns.expectReserved("0")
		for _, run := range runs {
			approval := &unstructured.Unstructured{}
			approval.SetGroupVersionKind(schema.GroupVersionKind{Group: "tekton.dev", Version: "v1beta1", Kind: "CustomRun"})
			approval.SetNamespace(ns.name)
			approval.SetName(run.Name + "-approve")
			must(ns.setCondition(approval, "Succeeded"))
		}
		ns.expectSuccess(runs...)
		ns.expectWithin("cpu=4")
	})
})

func (ns *namespace) awaitPodWhere(match func(audit.Pod) bool) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ns.pods).WithArguments(match).ShouldNot(gomega.BeEmpty())
}
