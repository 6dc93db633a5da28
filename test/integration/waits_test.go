package integration

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
)

func (ns *namespace) expectWait(run *tektonv1.PipelineRun, reason, message string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ns.waitOf).WithArguments(run).Should(gomega.And(
		gomega.Not(gomega.BeNil()), gomega.HaveField("Reason", reason), gomega.HaveField("Message", gomega.ContainSubstring(message))))
}

func (ns *namespace) waitOf(run *tektonv1.PipelineRun) *metav1.Condition {
	return meta.FindStatusCondition(ns.workloadOf(run).Status.Conditions, tekton.WaitingCondition)
}

var _ = ginkgo.Describe("A run's Workload", func() {
	ginkgo.It("has a condition that follows what the run and its tasks wait for", func() {
		ns := newNamespace("cpu=1")
		first := ns.startRun(ns.submit(ns.run("first", task("a", "cpu=1"))))
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1")))
		ns.expectWait(run, "Quota", "Waiting for its turn in LocalQueue queue")

		queue := &kueue.ClusterQueue{ObjectMeta: metav1.ObjectMeta{Name: ns.name}}
		ns.update(queue, func() { queue.Spec.StopPolicy = new(kueue.Hold) })
		ns.expectWait(run, "StoppedQueue", "set its spec.stopPolicy to None")
		gomega.Expect(ns.metric("kueue_pipelinerun_waiting_runs", "StoppedQueue")).To(gomega.BeNumerically(">=", 1))
		ns.update(queue, func() { queue.Spec.StopPolicy = new(kueue.None) })

		ns.endRun(first)
		pod := ns.startTask(ns.startRun(run), "a")
		gomega.Eventually(ns.waitOf).WithArguments(run).Should(gomega.BeNil())
		waiting := ns.createTaskRun(run, "b")
		ns.expectWait(run, "Quota", `Task "b" waits`)
		ns.endTask(pod)
		ns.runPod(ns.createPod(waiting))
		gomega.Eventually(ns.waitOf).WithArguments(run).Should(gomega.BeNil())
	})

	ginkgo.It("steers the scheduler through fields, as its top-ups do", func() {
		ns := newNamespace("cpu=1")
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1"))))
		ns.startTask(run, "a")
		ns.createTaskRun(run, "b")
		wl := ns.workloadOf(run)
		topUp := ns.workloadOf(wl)
		gomega.Expect([]*bool{wl.Spec.OwnTopUps, wl.Spec.FinalRequests, topUp.Spec.FinalRequests}).To(gomega.HaveEach(gomega.HaveValue(gomega.BeTrue())))
		gomega.Expect(wl.Spec.PodSets[0].PodsPerMember).To(gomega.HaveValue(gomega.BeZero()))
		gomega.Expect(topUp.Spec.QueuedAt).To(gomega.HaveValue(gomega.Equal(wl.CreationTimestamp)))
		gomega.Expect(wl.Annotations).NotTo(gomega.HaveKey(hints.FinalRequestsAnnotation))
	})
})
