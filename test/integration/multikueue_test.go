package integration

import (
	"encoding/json"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// visible asks the visibility API for one of a run's subresources.
func visible[T any](ns *namespace, run *tektonv1.PipelineRun, subresource string) (answer T) {
	ginkgo.GinkgoHelper()
	config, err := ns.RESTConfig()
	must(err)
	body, err := discovery.NewDiscoveryClientForConfigOrDie(config).RESTClient().Get().
		AbsPath("apis/visibility.kueue.x-k8s.io/v1beta2/namespaces", ns.name, "pipelineruns", run.Name, subresource).DoRaw(ctx)
	must(err)
	must(json.Unmarshal(body, &answer))
	return answer
}

var _ = ginkgo.Describe("A hub", func() {
	var (
		ns, there   *namespace
		run, remote *tektonv1.PipelineRun
		pod         *corev1.Pod
	)
	ginkgo.BeforeEach(func() {
		ns = newNamespace("cpu=1", sandbox.MultiKueueCheck)
		there = worker.createNamespace(metav1.ObjectMeta{Name: ns.name}, "cpu=2")
		run = ns.submit(ns.run("run", task("a", "cpu=1")))
		remote = there.startRun(&tektonv1.PipelineRun{ObjectMeta: there.meta("run")})
		pod = there.startTask(remote, "a")
		await(ns, run, "shown with its task", func(run *tektonv1.PipelineRun) bool { return len(run.Status.ChildReferences) == 1 })
	})

	ginkgo.It("serves the worker's TaskRuns and Pods, and ends its run with the copy", func() {
		gomega.Expect(visible[tekton.Placement](ns, run, "placement").Cluster).To(gomega.Equal(sandbox.WorkerName(1)))
		gomega.Expect(visible[tektonv1.TaskRunList](ns, run, "taskruns").Items).To(gomega.ConsistOf(gomega.HaveField("Name", "run-a")))
		gomega.Expect(visible[corev1.PodList](ns, run, "pods").Items).To(gomega.ConsistOf(gomega.HaveField("UID", pod.UID)))
		there.endTask(pod)
		there.endRun(remote)
		ns.expectVerdict(run, "Succeeded", "")
		await(ns, ns.workloadOf(run), "finished", workloadfinish.IsFinished)
	})

	ginkgo.It("passes a cancel on, and keeps its quota until the copy has ended", func() {
		ns.update(run, func() { run.Spec.Status = tektonv1.PipelineRunSpecStatusCancelled })
		await(there, remote, "cancelled", (*tektonv1.PipelineRun).IsCancelled)
		expectToStay(ns, ns.workloadOf(run), "active", func(wl *kueue.Workload) bool { return !workloadfinish.IsFinished(wl) })
		there.endTask(pod)
		there.setStatus(remote, func() { remote.Status.MarkFailed("Cancelled", "") })
		ns.expectVerdict(run, "Cancelled", "")
	})

	ginkgo.It("gives a preempted run's quota away only when its Pod on the worker has ended", func() {
		urgent := ns.submit(ns.run("urgent", task("a", "cpu=1")).Priority(highClass).Reservation(tekton.LargestTask))
		ns.expectEvent(run, "Paused", "Preempted")
		expectToStay(ns, ns.workloadOf(run), "with quota", workload.HasQuotaReservation)
		there.endTask(pod)
		await(ns, ns.workloadOf(urgent), "admitted", workload.IsAdmitted)
	})

	ginkgo.It("fails a run whose copy is deleted", func() {
		must(there.Delete(ctx, remote))
		ns.expectVerdict(run, "DeletedOnWorker", sandbox.WorkerName(1))
	})
})
