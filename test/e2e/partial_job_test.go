package e2e

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

func (ns *namespace) expectCounter(name string, value int) {
	ginkgo.GinkgoHelper()
	ns.expectMetric("kueue_partial_preemption_"+name, "", value)
}

var _ = ginkgo.Describe("Partial preemption of a Job", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.lend("cpu=10", "cpu=0")
	})
	ginkgo.AfterEach(func() { ns.expectWithin("cpu=10") })

	ginkgo.DescribeTable("stops 2 of 10 Pods to free 2, and gives them back", func(indexed bool) {
		victim := ns.start(ns.shrinkable("victim", 10).Indexed(indexed))
		owner := ns.start(ns.job("owner", ownerQueue, 2))
		ns.awaitLive("victim", 8)
		ns.expectReserved("8")
		gomega.Expect(ns.patch(victim.DeepCopy(), `{"spec":{"parallelism":10}}`)).To(gomega.MatchError(gomega.ContainSubstring("preemption has shrunk it")))
		gomega.Expect(ns.kubectl("get", "events", "--field-selector=reason=PartiallyPreempted")).To(gomega.And(
			gomega.ContainSubstring("takes 2 Pod(s) of PodSet main, leaving 8"), gomega.ContainSubstring("Resized from 10 to 8")))
		gomega.Expect(ns.kubectl("get", "workloads.v1beta1.kueue.x-k8s.io", "-o=jsonpath={..downscale.minCount}")).To(gomega.HaveSuffix("1"))

		ns.complete(owner)
		ns.awaitLive("victim", 10)
		ns.expectReserved("10")
		ns.expectStopped("victim", 2)
		gomega.Expect(ns.podsOf("victim")).To(gomega.HaveLen(12))
		gomega.Eventually(ns.topUps).Should(gomega.BeEmpty())
		ns.expectCounter("pods_taken_total", 2)
		ns.expectCounter("pods_regained_total", 2)
		ns.complete(victim)
		ns.expectNothingLeft()
	}, ginkgo.Entry("NonIndexed", false), ginkgo.Entry("Indexed", true))

	ginkgo.It("takes nothing for a preemptor that would not fit anyway", func() {
		ns.start(ns.job("first", ownerQueue, 5))
		ns.start(ns.shrinkable("victim", 5))
		ns.create(ns.job("second", ownerQueue, 6).Obj())
		gomega.Eventually(ns.kubectl).WithArguments("get", "events").Should(gomega.ContainSubstring("insufficient unused quota"))
		gomega.Consistently(ns.podsOf).WithArguments("second").Should(gomega.BeEmpty())
		ns.expectStopped("victim", 0)
	})

	ginkgo.It("lets two preemptors at once each take their part, and gives back what is free", func() {
		// In two queues, so that one scheduling cycle can see both.
		owner := &kueue.ClusterQueue{ObjectMeta: metav1.ObjectMeta{Name: ns.name + "-owner"}}
		ns.update(owner, func() { owner.Spec.ResourceGroups[0].Flavors[0] = flavorQuota(anyFlavor, "cpu=7") })
		other := ns.clusterQueue(flavorQuota(anyFlavor, "cpu=3")).Cohort(owner.Spec.CohortName)
		other.Name += "-other"
		ns.createQueue("other", other)
		ns.start(ns.shrinkable("victim", 10))
		first := ns.job("first", ownerQueue, 2).Obj()
		ns.create(first, ns.job("second", "other", 3).Obj())
		ns.awaitLive("first", 2)
		ns.awaitLive("second", 3)
		ns.awaitLive("victim", 5)
		ns.expectCounter("pods_taken_total", 5)
		ns.complete(first)
		ns.awaitLive("victim", 7)
		ns.expectStopped("victim", 5)
		ns.expectStopped("second", 0)
	})

	ginkgo.DescribeTable("lets the Job complete while it is shrunk", func(indexed bool) {
		victim := ns.start(ns.shrinkable("victim", 10).Completions(14).Indexed(indexed))
		owner := ns.start(ns.job("owner", ownerQueue, 6))
		ns.complete(victim)
		ns.expectStopped("victim", 6)
		ns.complete(owner)
		gomega.Eventually(ns.topUps).Should(gomega.BeEmpty())
		ns.expectNothingLeft()
	}, ginkgo.Entry("NonIndexed", false), ginkgo.Entry("Indexed", true))

	ginkgo.It("lets the Job complete when its Pods finish during the shrink", func() {
		victim := ns.start(ns.shrinkable("victim", 10))
		owner := ns.job("owner", ownerQueue, 3).Obj()
		ns.create(owner)
		gomega.Eventually(func() (int32, error) {
			err := ns.Get(ctx, ns.key(victim.Name), victim)
			return *victim.Spec.Parallelism, err
		}).WithPolling(10 * time.Millisecond).Should(gomega.BeEquivalentTo(7))
		gomega.Eventually(ns.live).WithArguments("victim").Should(gomega.ContainElement(gomega.HaveField("DeletionTimestamp", gomega.Not(gomega.BeNil()))))
		ns.complete(victim)
		ns.complete(owner)
		ns.expectNothingLeft()
	})

	ginkgo.It("evicts a Workload that ignores the request at the deadline", func() {
		podSet := utiltestingapi.MakePodSet(kueue.DefaultPodSetName, 10).Request(corev1.ResourceCPU, "1").Obj()
		podSet.Downscale = &kueue.PodSetDownscale{TimeoutSeconds: new(int32(4))}
		deaf := utiltestingapi.MakeWorkload("deaf", ns.name).Queue(queueName).PodSets(*podSet).Obj()
		is := func(state func(*kueue.Workload) bool) bool {
			must(ns.Get(ctx, ns.key(deaf.Name), deaf))
			return state(deaf)
		}
		ns.create(deaf)
		gomega.Eventually(is).WithArguments(workload.IsAdmitted).Should(gomega.BeTrue())
		ns.create(ns.job("owner", ownerQueue, 2).Obj())
		gomega.Eventually(is).WithArguments(workloadevict.IsEvicted).Should(gomega.BeTrue())
		gomega.Expect(deaf.Status.Conditions).To(gomega.ContainElement(gomega.And(
			gomega.HaveField("Message", gomega.ContainSubstring("did not shrink from 10 to 8")),
			gomega.HaveField("LastTransitionTime.Time", gomega.BeTemporally(">=", deaf.Status.Admission.PodSetAssignments[0].ReclaimDeadline.Time)),
		)))
		ns.expectCounter("missed_deadlines_total", 1)
		gomega.Expect(ns.podsOf("owner")).To(gomega.BeEmpty())
		must(ns.Delete(ctx, deaf))
		ns.awaitLive("owner", 2)
	})

	ginkgo.It("admits a Workload with its initial count", func() {
		podSet := utiltestingapi.MakePodSet(kueue.DefaultPodSetName, 50).Request(corev1.ResourceCPU, "1").Obj()
		podSet.InitialCount = new(int32(3))
		ns.create(utiltestingapi.MakeWorkload("large", ns.name).Queue(queueName).PodSets(*podSet).Obj())
		ns.expectReserved("3")
	})

	ginkgo.It("refuses what cannot work, and says why", func() {
		for cause, job := range map[string]*testingjob.JobWrapper{
			`must be "true" or "false"`: ns.shrinkable("job", 4).SetAnnotation(elasticapi.PartialPreemptionAnnotation, "yes please"),
			"from 0 to 4":               ns.shrinkable("job", 4).PodAnnotation(elasticapi.MinCountAnnotation, "5"),
			"of at least 1":             ns.shrinkable("job", 4).PodAnnotation(elasticapi.StepAnnotation, "0"),
			"partial admission":         ns.shrinkable("job", 4).SetAnnotation("kueue.x-k8s.io/job-min-parallelism", "2"),
			"workload slices":           ns.shrinkable("job", 4).SetAnnotation("kueue.x-k8s.io/elastic-job", "true"),
		} {
			gomega.Expect(ns.Create(ctx, job.Obj(), dryRun)).To(gomega.MatchError(gomega.ContainSubstring(cause)))
		}
	})

	ginkgo.It("survives Kueue being killed between the writes of a shrink and of a fold", func() {
		ginkgo.DeferCleanup(func() { must(ns.Start(ctx, sandbox.Kueue)) })
		ns.start(ns.shrinkable("victim", 10))
		owner := ns.job("owner", ownerQueue, 2).Obj()
		kills := ns.killAfterEachWrite(func() { ns.create(owner) }, func() bool { return len(ns.live("owner")) == 2 })
		ns.expectReserved("8")
		kills += ns.killAfterEachWrite(func() { ns.endPods("owner") }, func() bool { return len(ns.live("victim")) == 10 && len(ns.topUps()) == 0 })
		ginkgo.AddReportEntry("kills", kills)
		gomega.Expect(kills).To(gomega.BeNumerically(">=", 4))
		ns.expectReserved("10")
		ns.expectStopped("victim", 2)
		gomega.Expect(ns.podsOf("victim")).To(gomega.HaveLen(12))
	})
})

// Eviction is upstream's, which frees a Job's quota while its Pods still terminate. So this spec has no peak to check.
var _ = ginkgo.It("Partial preemption evicts a Job whose Pods outlast the deadline, and restores its size", func() {
	ns := shared.newNamespace()
	ns.lend("cpu=10", "cpu=0")
	ns.start(ns.shrinkable("victim", 10).PodAnnotation(elasticapi.TimeoutSecondsAnnotation, "1"))
	owner := ns.job("owner", ownerQueue, 2).Obj()
	ns.create(owner)
	ns.expectCounter("missed_deadlines_total", 1)
	ns.awaitLive("victim", 0)
	ns.complete(owner)
	ns.awaitLive("victim", 10)
})

var _ = ginkgo.It("Partial preemption evicts a work queue at once when it can no longer shrink", func() {
	ns := shared.newNamespace()
	ns.lend("cpu=10", "cpu=0")
	workQueue := ns.shrinkable("victim", 10)
	workQueue.Spec.Completions = nil
	ns.start(workQueue)
	ns.finishPod(ns.live("victim")[0], "0")
	gomega.Eventually(ns.kubectl).WithArguments("get", "workloads", "-o=jsonpath={..busyCount}").Should(gomega.Equal("10"))
	ns.start(ns.job("owner", ownerQueue, 3))
	ns.expectStopped("victim", 9)
})

var _ = ginkgo.It("Partial preemption frees as much of the pods quota as is needed", func() {
	ns := shared.newNamespace()
	ns.lend("cpu=10 pods=10", "cpu=0 pods=0")
	ns.start(ns.shrinkable("victim", 10))
	owner := ns.start(ns.job("owner", ownerQueue, 3).Request(corev1.ResourceCPU, "100m"))
	ns.complete(owner)
	ns.awaitLive("victim", 10)
	ns.expectStopped("victim", 3)
	ns.expectWithin("cpu=10 pods=10")
})

var _ = ginkgo.It("Partial preemption keeps a top-up to its flavor, where it does not block a StrictFIFO queue", func() {
	ns := shared.newNamespace()
	cohort := kueue.CohortReference(ns.name)
	lender := ns.clusterQueue(flavorQuota(sandbox.OnDemandPool, "cpu=10")).Cohort(cohort)
	lender.Name += "-owner"
	ns.createQueue(ownerQueue, lender)
	ns.createQueue(queueName, ns.clusterQueue(flavorQuota(sandbox.OnDemandPool, "cpu=0"), flavorQuota(sandbox.SpotPool, "cpu=2")).
		Cohort(cohort).QueueingStrategy(kueue.StrictFIFO))
	ns.start(ns.shrinkable("victim", 10))
	owner := ns.start(ns.job("owner", ownerQueue, 2))
	gomega.Eventually(ns.topUps).Should(gomega.ContainElement(gomega.HaveField("Status.Conditions",
		gomega.ContainElement(gomega.HaveField("Message", gomega.ContainSubstring("pinned to another"))))))
	ns.start(ns.job("younger", queueName, 2))
	ns.awaitLive("victim", 8)
	ns.complete(owner)
	ns.awaitLive("victim", 10)
	gomega.Expect(ns.podsOf("victim")).To(gomega.HaveEach(gomega.HaveField("Spec.NodeSelector", gomega.HaveKeyWithValue(sandbox.PoolLabel, sandbox.OnDemandPool))))
})
