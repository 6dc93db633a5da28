package e2e

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
)

// expectCause checks explain, list and the run's events.
func (ns *namespace) expectCause(run *tektonv1.PipelineRun, kind, cause, remedy string) {
	ginkgo.GinkgoHelper()
	ns.expectExplained(run, "Waits: +.*"+cause+".*\nTo unblock: +.*"+remedy)
	gomega.Eventually(ns.ctl).WithArguments("list", "pipelinerun", "-o", "wide").Should(gomega.MatchRegexp(`(?m)^%s .* %s .*%s`, run.Name, kind, cause))
	gomega.Eventually(ns.events).WithArguments(run).Should(gomega.ContainElement(gomega.MatchRegexp(cause)))
}

var _ = ginkgo.Describe("The true cause of a wait", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	limit := func(hard string) {
		quota := &corev1.ResourceQuota{ObjectMeta: ns.meta("tight"), Spec: corev1.ResourceQuotaSpec{Hard: resources(hard)}}
		ns.create(quota)
		// The controller of ResourceQuotas finds a new kind only after half a minute.
		quota.ResourceVersion = ""
		quota.Status = corev1.ResourceQuotaStatus{Hard: quota.Spec.Hard, Used: quota.Spec.Hard}
		must(ns.Status().Patch(ctx, quota, client.Merge))
	}

	ginkgo.DescribeTable("is a ResourceQuota", func(hard, state string, needsClaim bool) {
		ns.queue(plenty)
		limit(hard)
		run := ns.run("run", task("a", "cpu=1"))
		if needsClaim {
			needsNewestTekton("wait for room for a claim")
			run = ns.run("run", task("a", "cpu=1").Workspace("data")).ClaimTemplate("data")
		}
		ns.submit(run)
		ns.expectExplained(run.Obj(), `Waits: +.*ResourceQuota of its namespace, "tight".*\nTo unblock: +raise that ResourceQuota`, "a +"+state)
		gomega.Eventually(ns.ctl).WithArguments("list", "pipelinerun").Should(gomega.MatchRegexp(`run .* ResourceQuota `))
		gomega.Eventually(ns.events).WithArguments(run.Obj()).Should(gomega.ContainElement(gomega.ContainSubstring("tight")))
	},
		ginkgo.Entry("on Pods", "pods=0", "waiting", false),
		ginkgo.Entry("on claims", "persistentvolumeclaims=0", "not due", true),
		ginkgo.Entry("on TaskRuns", "count/taskruns.tekton.dev=0", "not due", false),
	)

	ginkgo.It("is a Pod that no node takes", func() {
		ns.queue(plenty)
		run := ns.run("run", task("a", "cpu=1"))
		run.Spec.TaskRunTemplate.PodTemplate = &pod.Template{NodeSelector: map[string]string{"disk": "tape"}}
		ns.expectCause(ns.submit(run), "Nodes", "didn't match Pod's node affinity/selector", "add a node")
		ns.expectExplained(run.Obj(), "a +waiting")
	})

	ginkgo.It("is the head of a StrictFIFO queue", func() {
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=20 arm-vm=1")).QueueingStrategy(kueue.StrictFIFO))
		needsMachine := func(name string) *tektonv1.PipelineRun {
			return ns.submit(ns.run(name, task("a", "cpu=1")).Annotation(tekton.RequestsAnnotationPrefix+"arm-vm", "1"))
		}
		first := needsMachine("first")
		ns.awaitRunning(first, "a")
		head := needsMachine("head")
		ns.expectCause(head, "Quota", "it lacks 1 of arm-vm", "more quota of arm-vm")
		behind := ns.submit(ns.run("behind", task("a", "cpu=1")))
		ns.expectCause(behind, "QueueHead", "PipelineRun "+ns.name+"/head, which lacks 1 of arm-vm", "BestEffortFIFO")
		ns.expectExplained(behind, "Priority: +0", "Quota held by: +PipelineRun "+ns.name+"/first: arm-vm=1,cpu=1")
	})

	ginkgo.It("is a preemption that is under way, and its victim is told by whom", func() {
		ns.queue("cpu=2")
		victim := ns.submit(ns.run("victim", task("a", "cpu=2"), task("b", "cpu=2").After("a")))
		ns.awaitRunning(victim, "a")
		urgent := ns.submit(ns.run("urgent", task("a", "cpu=2")).Label("kueue.x-k8s.io/priority-class", ns.highPriority()))
		ns.expectCause(urgent, "Preemption", `Task "a" .* the queue lacks 2 of cpu, and other work is being preempted`, "once the preempted work has stopped")
		ns.expectCause(victim, "Draining", "Preempted by PipelineRun "+ns.name+"/urgent, due to", "queues again by itself")
		ns.expectExplained(urgent, `Priority: +100 \(high\)`)
		gomega.Expect(ns.kubectl("get", "workloads")).To(gomega.MatchRegexp(`TOP-UP FOR(?s:.*)-top-up-.* PipelineRun/urgent/a\n`))
		gomega.Expect(ns.waitEvents(victim)).NotTo(gomega.ContainElement(gomega.MatchRegexp("UID|pod set")))
	})
})
