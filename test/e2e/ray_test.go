package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	rayutils "github.com/ray-project/kuberay/ray-operator/controllers/ray/utils"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
	"sigs.k8s.io/kueue/pkg/workloadslicing"
)

const rayFrameworks = "integrations: {frameworks: [batch/job, ray.io/raycluster, ray.io/rayjob, ray.io/rayservice]}\n"

func startRayCluster() *cluster {
	ginkgo.GinkgoHelper()
	c := startCluster(rayFrameworks, true)
	must(rayv1.AddToScheme(c.Scheme()))
	return c
}

// ray returns an object of a kind, named "ray", whose workers need 1 CPU each. Its other Pods need none.
func (ns *namespace) ray(kind string, workers int32, autoscaled bool) client.Object {
	free := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "ray", Image: "ray"}}}}
	spec := rayv1.RayClusterSpec{
		HeadGroupSpec: rayv1.HeadGroupSpec{RayStartParams: map[string]string{}, Template: *free.DeepCopy()},
		WorkerGroupSpecs: []rayv1.WorkerGroupSpec{{
			GroupName: "workers", Replicas: &workers, MinReplicas: new(int32(0)), MaxReplicas: new(int32(20)), RayStartParams: map[string]string{}, Template: rayPod(nil),
		}},
	}
	meta := metav1.ObjectMeta{
		Namespace: ns.name, Name: "ray", Labels: map[string]string{constants.QueueLabel: queueName}, Annotations: map[string]string{elasticapi.PartialPreemptionAnnotation: "true"},
	}
	if autoscaled {
		meta.Annotations[workloadslicing.EnabledAnnotationKey] = workloadslicing.EnabledAnnotationValue
		spec.EnableInTreeAutoscaling, spec.AutoscalerOptions = new(true), &rayv1.AutoscalerOptions{Resources: &corev1.ResourceRequirements{}}
	}
	switch free.Spec.RestartPolicy = corev1.RestartPolicyNever; kind {
	case "RayJob":
		return &rayv1.RayJob{ObjectMeta: meta, Spec: rayv1.RayJobSpec{Entrypoint: "work", ShutdownAfterJobFinishes: true, RayClusterSpec: &spec, SubmitterPodTemplate: &free}}
	case "RayService":
		return &rayv1.RayService{ObjectMeta: meta, Spec: rayv1.RayServiceSpec{ServeConfigV2: "applications: []", RayClusterSpec: spec, RayClusterDeletionDelaySeconds: new(int32(1))}}
	}
	return &rayv1.RayCluster{ObjectMeta: meta, Spec: spec}
}

// workers returns the live ones of a cluster, or of all for "".
func (ns *namespace) workers(cluster string) []audit.Pod {
	return slices.DeleteFunc(ns.live("ray"), func(pod audit.Pod) bool {
		return pod.Labels[rayutils.RayNodeTypeLabelKey] != string(rayv1.WorkerNode) || cluster != "" && pod.Labels[rayutils.RayClusterLabelKey] != cluster
	})
}

func (ns *namespace) awaitWorkers(cluster string, count int) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ns.workers).WithArguments(cluster).Should(gomega.And(gomega.HaveLen(count), gomega.Not(gomega.ContainElement(gomega.HaveField("Status.Phase", corev1.PodPending)))))
}

func (ns *namespace) rayClusters() []rayv1.RayCluster {
	var list rayv1.RayClusterList
	must(ns.List(ctx, &list, client.InNamespace(ns.name)))
	return list.Items
}

// startRay waits until the job runs or the service serves, and returns its cluster.
func (ns *namespace) startRay(object client.Object, workers int) *rayv1.RayCluster {
	ginkgo.GinkgoHelper()
	ns.create(object)
	ns.awaitWorkers("", workers)
	switch object.(type) {
	case *rayv1.RayJob:
		gomega.Eventually(ns.live).WithArguments("ray").Should(gomega.HaveLen(workers + 2))
	case *rayv1.RayService:
		gomega.Eventually(ns.kubectl).WithArguments("get", "rayservice", "ray", "-o=jsonpath={.status.serviceStatus}").Should(gomega.Equal("Running"))
	}
	return &ns.rayClusters()[0]
}

// autoscale does what Ray's autoscaler does for a demand. It stays below maxReplicas, and names the workers that it removes.
func (ns *namespace) autoscale(cluster *rayv1.RayCluster, demand int32) {
	ginkgo.GinkgoHelper()
	ns.update(cluster, func() {
		group, live := &cluster.Spec.WorkerGroupSpecs[0], ns.workers(cluster.Name)
		group.Replicas, group.ScaleStrategy.WorkersToDelete = new(min(demand, *group.MaxReplicas)), nil
		for _, pod := range live[min(len(live), int(*group.Replicas)):] {
			group.ScaleStrategy.WorkersToDelete = append(group.ScaleStrategy.WorkersToDelete, pod.Name)
		}
	})
}

func (ns *namespace) expectCeiling(replicas int32) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() int32 { return *ns.rayClusters()[0].Spec.WorkerGroupSpecs[0].MaxReplicas }).Should(gomega.Equal(replicas))
}

func (ns *namespace) liveSlices() []kueue.Workload {
	return slices.DeleteFunc(ns.workloads(), func(wl kueue.Workload) bool {
		return !workloadslicing.IsElasticWorkload(&wl) || workloadfinish.IsFinished(&wl)
	})
}

// shrunkRay has a kind lose 2 workers to the quota's owner, and regain them.
func (ns *namespace) shrunkRay(kind string, workers int, autoscaled bool) {
	quota := fmt.Sprint("cpu=", workers)
	ns.lend(quota, "cpu=0")
	object := ns.ray(kind, int32(workers), autoscaled)
	cluster := ns.startRay(object, workers)
	before := len(ns.podsOf("ray"))
	owner := ns.start(ns.job("owner", ownerQueue, 2))
	ns.awaitWorkers("", workers-2)
	ns.complete(owner)
	ns.awaitWorkers("", workers)
	ns.expectReserved(fmt.Sprint(workers))
	ns.expectCeiling(20)
	gomega.Eventually(ns.topUps).Should(gomega.BeEmpty())
	ns.expectStopped("ray", 2)
	ns.expectPeak(quota)
	gomega.Expect(ns.podsOf("ray")).To(gomega.HaveLen(before + 2))
	gomega.Expect(ns.rayClusters()).To(gomega.ConsistOf(gomega.And(gomega.HaveField("UID", cluster.UID), gomega.HaveField("Annotations", gomega.Not(gomega.HaveKey(elasticapi.ShrunkAnnotation))))))
	must(ns.Delete(ctx, object))
}

var _ = ginkgo.Describe("Partial preemption of Ray", long, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	var c *cluster
	var ns *namespace
	ginkgo.BeforeAll(func() { c = startRayCluster() })
	ginkgo.BeforeEach(func() { ns = c.newNamespace() })

	ginkgo.DescribeTable("stops 2 of 8 workers to free 2, and gives them back", func(kind string, autoscaled bool) { ns.shrunkRay(kind, 8, autoscaled) },
		ginkgo.Entry("in a RayJob", inCI, "RayJob", false),
		ginkgo.Entry("in a RayService", "RayService", false),
		ginkgo.Entry("in an autoscaling RayCluster", "RayCluster", true),
		ginkgo.Entry("in an autoscaling RayJob", "RayJob", true),
		ginkgo.Entry("in an autoscaling RayService", inCI, "RayService", true),
	)

	ginkgo.It("runs the example of the docs", func() {
		ns.lend("cpu=10", "cpu=0")
		objects, err := manifest.Read(example("partial-preemption/borrower-ray.yaml"))
		must(err)
		objects[0].SetNamespace(ns.name)
		objects[0].SetLabels(map[string]string{constants.QueueLabel: queueName})
		ns.create(objects[0])
		ns.awaitLive("train", 9)
		ns.complete(ns.start(ns.job("owner", ownerQueue, 2)))
		ns.awaitLive("train", 9)
		ns.expectStopped("train", 2)
	})

	ginkgo.It("stops a worker that is not ready, and then the youngest", func() {
		ns.lend("cpu=5", "cpu=0")
		ns.startRay(ns.ray("RayJob", 5, false), 5)
		old := ns.workers("")
		time.Sleep(2 * time.Second)
		must(ns.Delete(ctx, old[0].Pod))
		gomega.Eventually(ns.podsOf).WithArguments("ray").Should(gomega.HaveLen(8))
		ns.awaitWorkers("", 5)
		must(ns.Status().Patch(ctx, old[2].DeepCopy(), client.RawPatch(types.StrategicMergePatchType, []byte(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`))))
		ns.start(ns.job("owner", ownerQueue, 2))
		gomega.Expect(ns.workers("")).To(gomega.ConsistOf(gomega.HaveField("Name", old[1].Name), gomega.HaveField("Name", old[3].Name), gomega.HaveField("Name", old[4].Name)))
	})

	ginkgo.DescribeTable("respects a minReplicas that is raised in the running cluster", func(kind string, autoscaled bool) {
		ns.lend("cpu=5", "cpu=0")
		cluster := ns.startRay(ns.ray(kind, 5, autoscaled), 5)
		setMinimum := func(replicas int) error {
			return ns.Patch(ctx, cluster, client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, `[{"op":"add","path":"/spec/workerGroupSpecs/0/minReplicas","value":%d}]`, replicas)))
		}
		must(setMinimum(3))
		gomega.Eventually(ns.kubectl).WithArguments("get", "workloads", "-o=jsonpath={..busyCount}").Should(gomega.Equal("3"))
		ns.start(ns.job("first", ownerQueue, 2))
		ns.awaitWorkers("", 3)
		gomega.Expect(setMinimum(4)).To(gomega.MatchError(gomega.ContainSubstring("minReplicas: Forbidden")))
		gomega.Expect(ns.patch(cluster, `{"metadata":{"annotations":{%q:null}}}`, elasticapi.ShrunkAnnotation)).To(gomega.MatchError(gomega.ContainSubstring("original size")))

		// No more workers can be spared, so the whole cluster goes at once.
		ns.start(ns.job("second", ownerQueue, 1))
		ns.awaitWorkers("", 0)
	}, ginkgo.Entry("of a RayService", "RayService", false), ginkgo.Entry("of an autoscaling RayJob", "RayJob", true))

	ginkgo.It("warns of an annotation in the wrong place", func() {
		file := filepath.Join(ginkgo.GinkgoT().TempDir(), "ray.yaml")
		text, err := os.ReadFile(example("partial-preemption/borrower-ray.yaml"))
		must(err)
		must(os.WriteFile(file, bytes.Replace(text, []byte(elasticapi.PartialPreemptionAnnotation), []byte(elasticapi.MinCountAnnotation), 1), 0o600))
		gomega.Expect(ns.kubectl("create", "--dry-run=server", "-f", file)).To(gomega.MatchRegexp("Warning: .*min-count] has no effect"))
	})

	ginkgo.It("makes the cluster of a RayJob's retry at the smaller size, and restores an evicted one", func() {
		ns.lend("cpu=4", "cpu=0")
		job := ns.ray("RayJob", 4, false).(*rayv1.RayJob)
		job.Spec.BackoffLimit, job.Spec.SubmissionMode, job.Spec.SubmitterPodTemplate = new(int32(1)), rayv1.HTTPMode, nil
		job.Spec.RayClusterSpec.WorkerGroupSpecs[0].Template.Annotations = map[string]string{elasticapi.MinCountAnnotation: "2"}
		ns.create(job)
		ns.awaitWorkers("", 4)
		first := ns.start(ns.job("first", ownerQueue, 2))
		failed := &ns.rayClusters()[0]
		must(ns.patch(failed, `{"metadata":{"annotations":{%q:"FAILED"}}}`, sandbox.RayStatusAnnotation))
		gomega.Eventually(ns.rayClusters).Should(gomega.ConsistOf(gomega.HaveField("UID", gomega.Not(gomega.Equal(failed.UID)))))
		ns.awaitWorkers(ns.rayClusters()[0].Name, 2)
		gomega.Expect(ns.podsOf("ray")).To(gomega.HaveLen(5 + 3))

		second := ns.start(ns.job("second", ownerQueue, 1))
		ns.awaitWorkers("", 0)
		ns.complete(first)
		ns.complete(second)
		ns.awaitWorkers("", 4)
	})

	ginkgo.It("shrinks both clusters of a RayService in an upgrade, which then completes", func() {
		ns.lend("cpu=4", "cpu=0")
		service := ns.ray("RayService", 4, false).(*rayv1.RayService)
		active := ns.startRay(service, 4)
		ns.update(service, func() {
			service.Annotations[sandbox.RayStatusAnnotation], service.Spec.RayClusterSpec.RayVersion = "DEPLOYING", "next"
		})
		ns.awaitWorkers("", 8)
		pending := &slices.DeleteFunc(ns.rayClusters(), func(cluster rayv1.RayCluster) bool { return cluster.UID == active.UID })[0]
		owner := ns.start(ns.job("owner", ownerQueue, 2))
		gomega.Expect([]int{len(ns.workers(active.Name)), len(ns.workers(pending.Name))}).To(gomega.HaveEach(2))
		ns.expectStopped("ray", 4)

		must(ns.patch(pending, `{"metadata":{"annotations":{%q:null}}}`, sandbox.RayStatusAnnotation))
		gomega.Eventually(ns.rayClusters).Should(gomega.ConsistOf(gomega.HaveField("UID", pending.UID)))
		ns.awaitWorkers("", 2)
		ns.complete(owner)
		ns.awaitWorkers(pending.Name, 4)
	})

	ginkgo.It("starts a shrunk RayService's upgrade at the smaller size", func() {
		ns.lend("cpu=4", "cpu=0")
		service := ns.ray("RayService", 4, false).(*rayv1.RayService)
		active := ns.startRay(service, 4)
		owner := ns.start(ns.job("owner", ownerQueue, 2))
		ns.update(service, func() { service.Spec.RayClusterSpec.RayVersion = "next" })
		gomega.Eventually(ns.rayClusters).Should(gomega.ConsistOf(gomega.HaveField("UID", gomega.Not(gomega.Equal(active.UID)))))
		ns.awaitWorkers("", 2)
		gomega.Expect(ns.podsOf("ray")).To(gomega.HaveLen(5 + 3))
		ns.complete(owner)
		ns.awaitWorkers("", 4)
	})

	ginkgo.DescribeTable("keeps an autoscaler below the ceiling until there is room", func(kind string) {
		ns.lend("cpu=8", "cpu=0")
		cluster := ns.startRay(ns.ray(kind, 2, true), 2)
		ns.autoscale(cluster, 8)
		ns.awaitWorkers("", 8)
		// This scale-up does not fit, and waits as a second slice with gated Pods.
		ns.autoscale(cluster, 10)
		gomega.Eventually(ns.liveSlices).Should(gomega.HaveLen(2))

		first := ns.job("first", ownerQueue, 2).Obj()
		ns.create(first)
		ns.expectCeiling(6)
		// An autoscaler that has not seen the ceiling yet writes past it.
		ns.update(cluster, func() { cluster.Spec.WorkerGroupSpecs[0].Replicas = new(int32(12)) })
		ns.awaitLive("first", 2)
		second := ns.start(ns.job("second", ownerQueue, 1))
		ns.expectCeiling(5)
		ns.autoscale(cluster, 10)
		ns.awaitWorkers("", 5)
		gomega.Expect(ns.liveSlices()).To(gomega.HaveLen(1))

		ns.complete(first)
		ns.awaitWorkers("", 7)
		ns.expectCeiling(7)
		ns.expectReserved("7")

		// Once it wants no more than it holds, it is not shrunk any more.
		ns.autoscale(cluster, 3)
		ns.expectReserved("3")
		ns.expectCeiling(20)
		ns.awaitWorkers("", 3)
		ns.complete(second)
		ns.autoscale(cluster, 8)
		ns.awaitWorkers("", 8)
		ns.expectReserved("8")
		ns.expectPeak("cpu=8")
		ns.expectStopped("first", 0)
	}, ginkgo.Entry("in a RayCluster", "RayCluster"), ginkgo.Entry("in a RayJob", "RayJob"))
})
