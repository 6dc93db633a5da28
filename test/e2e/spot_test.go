package e2e

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
)

func (ns *namespace) expectNoRetry(run *tektonv1.PipelineRun, task string) {
	ginkgo.GinkgoHelper()
	var taskRun tektonv1.TaskRun
	must(ns.Get(ctx, ns.key(run.Name+"-"+task), &taskRun))
	gomega.Expect(taskRun.Status.RetriesStatus).To(gomega.BeEmpty())
}

// drain evicts the Pod, as kubectl does.
func (ns *namespace) drain(pod audit.Pod) {
	ginkgo.GinkgoHelper()
	must(ns.SubResource("eviction").Create(ctx, pod.DeepCopy(), &policyv1.Eviction{}))
	ns.awaitPodWhere(func(seen audit.Pod) bool { return seen.UID == pod.UID && !seen.Stopping.IsZero() })
}

var _ = ginkgo.Describe("On spot nodes,", long, func() {
	ginkgo.DescribeTable("a task that finds none moves to the next flavor, with the tasks after it", func(config string, withAssistant bool) {
		ns := startCluster(config, false).newNamespace()
		gomega.Expect(ns.kubectl("cordon", "-l", sandbox.PoolLabel+"="+sandbox.SpotPool)).To(gomega.ContainSubstring("cordoned"))
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(sandbox.SpotPool, "cpu=4 memory=1Gi"), flavorQuota(sandbox.OnDemandPool, "cpu=4 memory=1Gi")))
		first, second := task("a", "cpu=1").WithRetries(1), task("b", "cpu=2").After("a")
		wrapper := ns.quickRun("run", first, second)
		if withAssistant {
			wrapper = ns.quickRun("run", first.Workspace("data"), second.Workspace("data")).ClaimTemplate("data")
		}
		run := ns.submit(wrapper)
		ns.expectExplained(run, `Task "a" waits for a node`, `(?m)^ *a +waiting`)
		ns.expectEvent(run, "ChangingFlavor", "no node of flavor spot")
		ns.expectSuccess(run)
		onDemand := gomega.HaveField("Spec.NodeName", gomega.HavePrefix(sandbox.OnDemandPool))
		gomega.Expect(ns.started(run, "a")).To(gomega.HaveExactElements(gomega.HaveField("Spec.NodeName", ""), onDemand))
		gomega.Expect(ns.started(run, "b")).To(gomega.HaveExactElements(onDemand))
		ns.expectNoRetry(run, "a")
		ns.expectNothingLeft()
	},
		ginkgo.Entry("after unschedulableTimeout", inCI, "integrations: {pipelineRun: {unschedulableTimeout: 10s}}", false),
		ginkgo.Entry("with its affinity assistant", "integrations: {pipelineRun: {unschedulableTimeout: 10s}}", true),
		ginkgo.Entry("when waitForPodsReady evicts its run", "waitForPodsReady: {timeout: 10s, requeuingStrategy: {backoffBaseSeconds: 1}}", false),
	)

	ginkgo.It("an interruptible task runs again after a drain, and after its node is deleted, with no retry used", inCI, func() {
		ns := startCluster("", false).newNamespace()
		ns.queue("cpu=1")
		run := ns.submit(ns.run("run", task("a", "cpu=1").WithRetries(1)).Annotation(tekton.InterruptibleTasksAnnotation, "a"))
		ns.drain(ns.awaitRunning(run, "a"))
		ns.expectEvent(run, "Interrupted", "is losing its node")
		second := ns.awaitRunning(run, "a")
		must(ns.Delete(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: second.Spec.NodeName}}))
		ns.finishPod(ns.awaitPod(func(pod audit.Pod) bool { return pod.Task() == "a" && pod.UID != second.UID }), "0")
		ns.expectSuccess(run)
		gomega.Expect(ns.started(run, "a")).To(gomega.HaveLen(3))
		ns.expectNoRetry(run, "a")
		ns.expectPeak("cpu=1")
	})
})
