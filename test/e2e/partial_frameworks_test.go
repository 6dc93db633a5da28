package e2e

import (
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	jobsetapi "sigs.k8s.io/jobset/api/jobset/v1alpha2"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	testingjobset "sigs.k8s.io/kueue/pkg/util/testingjobs/jobset"
	testingray "sigs.k8s.io/kueue/pkg/util/testingjobs/raycluster"
)

const otherFrameworks = "integrations: {frameworks: [batch/job, ray.io/raycluster, jobset.x-k8s.io/jobset]}\n"

func rayPod(annotations map[string]string) corev1.PodTemplateSpec {
	template := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{
		Name: "ray", Image: "ray", Resources: corev1.ResourceRequirements{Requests: resources("cpu=1")},
	}}}}
	template.Annotations = annotations
	return template
}

// rayCluster has a head, 5 workers that go first down to 1, and 3 replicas of 2 hosts that go next down to 1.
func (ns *namespace) rayCluster() *rayv1.RayCluster {
	return testingray.MakeCluster("ray", ns.name).Queue(queueName).SetAnnotation(elasticapi.PartialPreemptionAnnotation, " True").
		WithHeadGroupSpec(rayv1.HeadGroupSpec{Template: rayPod(nil)}).
		WithWorkerGroups(rayv1.WorkerGroupSpec{
			GroupName: "cheap", Replicas: new(int32(5)), MinReplicas: new(int32(0)), MaxReplicas: new(int32(5)),
			Template: rayPod(map[string]string{elasticapi.MinCountAnnotation: "1", elasticapi.StepAnnotation: "2"}),
		}, rayv1.WorkerGroupSpec{
			GroupName: "pairs", Replicas: new(int32(3)), MinReplicas: new(int32(1)), MaxReplicas: new(int32(3)), NumOfHosts: 2,
			Template: rayPod(map[string]string{elasticapi.OrderAnnotation: "1"}),
		}).Obj()
}

func (ns *namespace) awaitRay(head, cheap, pairs int) {
	ginkgo.GinkgoHelper()
	ns.awaitLive("ray-head", head)
	ns.awaitLive("ray-cheap", cheap)
	ns.awaitLive("ray-pairs", pairs)
}

func (ns *namespace) jobSet() *testingjobset.JobSetWrapper {
	return testingjobset.MakeJobSet("rigid", ns.name).Queue(queueName).
		ReplicatedJobs(testingjobset.ReplicatedJobRequirements{Name: "part", Replicas: 2, Parallelism: 2, Completions: 2, Image: "part"}).
		Request("part", corev1.ResourceCPU, "1")
}

var _ = ginkgo.Describe("Partial preemption beside KubeRay and JobSet", long, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	var c *cluster
	var ns *namespace
	ginkgo.BeforeAll(func() {
		c = startCluster(otherFrameworks, true)
		must(rayv1.AddToScheme(c.Scheme()))
		must(jobsetapi.AddToScheme(c.Scheme()))
	})
	ginkgo.BeforeEach(func() { ns = c.newNamespace() })

	ginkgo.It("shrinks worker groups by their order, step and floor, then evicts the cluster, which returns whole", func() {
		ns.lend("cpu=12", "cpu=0")
		ns.create(ns.rayCluster())
		ns.awaitRay(1, 5, 6)
		first := ns.start(ns.job("first", ownerQueue, 1))
		ns.awaitRay(1, 3, 6)
		second := ns.start(ns.job("second", ownerQueue, 4))
		ns.awaitRay(1, 1, 4)
		third := ns.start(ns.job("third", ownerQueue, 3))
		ns.awaitRay(1, 1, 2)
		ns.expectStopped("ray", 8)

		ns.complete(third)
		gomega.Eventually(ns.live).WithArguments("ray").Should(gomega.HaveLen(6))
		ns.expectWithin("cpu=12")
		fourth := ns.start(ns.job("fourth", ownerQueue, 4))
		ns.awaitRay(0, 0, 0)
		ns.complete(first)
		ns.complete(second)
		ns.complete(fourth)
		ns.awaitRay(1, 5, 6)
		ns.expectReserved("12")
		gomega.Expect(ns.topUps()).To(gomega.BeEmpty())
	})

	ginkgo.It("spares a rigid JobSet while shrinking its neighbours is enough", func() {
		ns.lend("cpu=10", "cpu=0")
		ns.start(ns.shrinkable("left", 3))
		ns.start(ns.shrinkable("right", 3))
		// Admitted last, so it would be upstream's first victim.
		ns.create(ns.jobSet().Obj())
		ns.awaitLive("rigid", 4)
		ns.start(ns.job("owner", ownerQueue, 4))
		ns.expectStopped("left", 2)
		ns.expectStopped("right", 2)
		ns.expectStopped("rigid", 0)
		ns.expectWithin("cpu=10")
	})

	ginkgo.It("refuses a JobSet, Ray's autoscaler, and a part of a replica", func() {
		gomega.Expect(ns.Create(ctx, ns.jobSet().Annotations(map[string]string{elasticapi.PartialPreemptionAnnotation: "true"}).Obj())).To(
			gomega.MatchError(gomega.ContainSubstring("a JobSet cannot shrink")))
		autoscaled, odd := ns.rayCluster(), ns.rayCluster()
		autoscaled.Spec.EnableInTreeAutoscaling = new(true)
		gomega.Expect(ns.Create(ctx, autoscaled)).To(gomega.MatchError(gomega.ContainSubstring("autoscaler would undo a shrink")))
		odd.Spec.WorkerGroupSpecs[1].Template.Annotations[elasticapi.StepAnnotation] = "3"
		gomega.Expect(ns.Create(ctx, odd)).To(gomega.MatchError(gomega.ContainSubstring("a multiple of 2")))
	})

	ginkgo.It("wedges nothing when the gate is turned off during a shrink", func() {
		ns.lend("cpu=10", "cpu=0")
		victim := ns.start(ns.shrinkable("victim", 10))
		first := ns.start(ns.job("first", ownerQueue, 2))
		second := ns.job("second", ownerQueue, 2).Obj()
		ns.create(second)
		gomega.Eventually(ns.kubectl).WithArguments("get", "workloads", "-o=jsonpath={..reclaimTargetCount}").Should(gomega.Equal("6"))
		c.restartKueue(otherFrameworks + "featureGates: {PartialPreemption: false}")
		ns.awaitLive("second", 2)
		ns.complete(first)
		gomega.Eventually(ns.topUps).Should(gomega.BeEmpty())
		ns.expectReserved("6")
		ns.awaitLive("victim", 6)
		ns.expectWithin("cpu=10")

		third := ns.start(ns.job("third", ownerQueue, 4))
		ns.awaitLive("victim", 0)
		ns.complete(second)
		ns.complete(third)
		ns.awaitLive("victim", 10)
		ns.complete(victim)
		ns.expectReserved("0")
	})

	ginkgo.It("requeues a Job with no Pods left when the gate goes off, and still runs a job with bad annotations when it comes on", func() {
		c.restartKueue(otherFrameworks)
		ns.lend("cpu=4", "cpu=0")
		victim := ns.start(ns.shrinkable("victim", 4).PodAnnotation(elasticapi.MinCountAnnotation, "0"))
		owner := ns.start(ns.job("owner", ownerQueue, 4))
		c.restartKueue(otherFrameworks + "featureGates: {PartialPreemption: false}")
		ns.complete(owner)
		ns.awaitLive("victim", 4)
		ns.create(ns.shrinkable("odd", 2).PodAnnotation(elasticapi.StepAnnotation, "some").Obj())
		c.restartKueue(otherFrameworks)
		ns.complete(victim)
		ns.awaitLive("odd", 2)
	})

	ginkgo.DescribeTable("settles two queues under fair sharing, with 10 and 6 Pods competing for 10", func(eachOwns, cohortOwns string) {
		c.restartKueue(otherFrameworks + "fairSharing: {preemptionStrategies: [LessThanOrEqualToFinalShare, LessThanInitialShare]}")
		ns.create(&kueue.Cohort{ObjectMeta: ns.meta(ns.name), Spec: kueue.CohortSpec{ResourceGroups: []kueue.ResourceGroup{{
			CoveredResources: []corev1.ResourceName{corev1.ResourceCPU}, Flavors: []kueue.FlavorQuotas{flavorQuota(anyFlavor, cohortOwns)},
		}}}})
		ns.lend(eachOwns, eachOwns)
		ns.start(ns.shrinkable("ten", 10))
		ns.start(ns.shrinkable("six", 6).Queue(ownerQueue))
		sizes := func() []int { return []int{len(ns.live("ten")), len(ns.live("six")), len(ns.meter.Pods())} }
		var settled []int
		gomega.Eventually(func() bool {
			settled = sizes()
			time.Sleep(4 * time.Second)
			return settled[0]+settled[1] == 10 && slices.Equal(settled, sizes())
		}).Should(gomega.BeTrue())
		gomega.Consistently(sizes, 4*time.Second).Should(gomega.Equal(settled))
		ginkgo.AddReportEntry("Pods of each Job, and ever created", settled)
		gomega.Expect(settled[0]).To(gomega.BeElementOf(4, 5))
		gomega.Expect(settled[2]).To(gomega.BeNumerically("<=", 17))
		ns.expectWithin("cpu=10")
	}, ginkgo.Entry("that each own half", "cpu=5", "cpu=0"), ginkgo.Entry("that both borrow", "cpu=0", "cpu=10"))
})
