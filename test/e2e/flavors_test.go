package e2e

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var _ = ginkgo.Describe("Flavors", func() {
	const onDemand, spot, assistant = sandbox.OnDemandPool, sandbox.SpotPool, ""
	var ns *namespace
	twoPools := func(onDemandCPU, spotCPU string) {
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(onDemand, "memory=9Gi cpu="+onDemandCPU), flavorQuota(spot, "memory=9Gi cpu="+spotCPU)))
	}
	expectPool := func(run *tektonv1.PipelineRun, pool string, tasks ...string) {
		ginkgo.GinkgoHelper()
		for _, task := range tasks {
			gomega.Expect(ns.started(run, task)).To(gomega.HaveEach(gomega.And(
				gomega.HaveField("Spec.NodeName", gomega.HavePrefix(pool)),
				gomega.HaveField("Spec.NodeSelector", gomega.HaveKeyWithValue(sandbox.PoolLabel, pool)),
			)), "task %q", task)
		}
	}
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.It("puts each task on the nodes of its own flavor", func() {
		twoPools("2", "10")
		run := ns.submit(ns.quickRun("run", task("small", "cpu=1"), task("large", "cpu=4"), task("picky", "cpu=1")).Reservation(tekton.AllTasks).TaskRunSpec(tektonv1.PipelineTaskRunSpec{
			PipelineTaskName: "picky", PodTemplate: &pod.Template{NodeSelector: map[string]string{sandbox.PoolLabel: spot}},
		}))
		ns.expectExactSize(run)
		expectPool(run, onDemand, "small")
		expectPool(run, spot, "large", "picky")
	})

	ginkgo.It("adds the flavor's tolerations", func() {
		toleration := corev1.Toleration{Key: "reserved", Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}
		ns.create(utiltestingapi.MakeResourceFlavor(ns.name).Toleration(toleration).Obj())
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(ns.name, "cpu=1")))
		run := ns.submit(ns.run("run", task("a", "cpu=1")))
		gomega.Expect(ns.awaitRunning(run, "a").Spec.Tolerations).To(gomega.ContainElement(toleration))
	})

	ginkgo.It("keeps an affinity assistant and the tasks that share its claim on one flavor", func() {
		// Each by itself, the assistant and "small" would take the first flavor.
		twoPools("2", "10")
		run := ns.submit(ns.quickRun("run",
			task("small", "cpu=1").Workspace("data"), task("apart", "cpu=1"),
			task("large", "cpu=4").Workspace("data").After("small"), task("free", "").Workspace("data"),
		).ClaimTemplate("data").Reservation(tekton.AllTasks))
		wl := ns.expectExactSize(run)
		expectPool(run, spot, assistant, "small", "large", "free")
		expectPool(run, onDemand, "apart")
		gomega.Expect(ns.started(run, assistant)).To(gomega.HaveLen(1))
		gomega.Expect(requestsOf(&wl.Spec.PodSets[0])).To(equalResources(ns.started(run, assistant)[0].Requests()))

		var claims corev1.PersistentVolumeClaimList
		must(ns.List(ctx, &claims, client.InNamespace(ns.name)))
		gomega.Expect(claims.Items).To(gomega.ConsistOf(gomega.HaveField("Status.Phase", corev1.ClaimBound)))
		ns.expectNothingLeft()
	})

	ginkgo.It("waits for quota when a task with a claim follows one without", func() {
		ns.queue("cpu=2 memory=1Gi")
		job := ns.occupy("2")
		ns.awaitOccupant(job)
		run := ns.submit(ns.quickRun("run", task("apart", "cpu=1"), task("shares", "").Workspace("data")).ClaimTemplate("data"))
		ns.expectEvent(run, "Queued", " lacks ")
		ns.vacate(job)
		ns.expectExactSize(run)
	})

	ginkgo.It("says so when a run's flavor is gone, and moves the run to another", func() {
		flavor := utiltestingapi.MakeResourceFlavor(ns.name).Obj()
		ns.create(flavor)
		queue := ns.createQueue(queueName, ns.clusterQueue(flavorQuota(ns.name, "cpu=2")))
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")))
		ns.awaitRunning(run, "a")
		ns.update(queue, func() { queue.Spec.ResourceGroups[0].Flavors[0].Name = anyFlavor })
		must(ns.Delete(ctx, flavor))
		gomega.Eventually(func() error { return ns.Get(ctx, client.ObjectKeyFromObject(flavor), flavor) }).ShouldNot(gomega.Succeed())
		ns.finish(run, "a")
		ns.expectEvent(run, "Blocked", "no task can be placed")
		ns.finish(run, "b")
		ns.expectSuccess(run)
		ns.expectNothingLeft()
	})

	ginkgo.It("keeps every task with the assistant where Tekton coschedules whole runs", func() {
		ns.configureTekton(map[string]string{"coschedule": "pipelineruns"}, nil)
		twoPools("2", "10")
		run := ns.submit(ns.quickRun("run", task("small", "cpu=1"), task("large", "cpu=4").Workspace("data")).ClaimTemplate("data"))
		ns.expectExactSize(run)
		expectPool(run, spot, assistant, "small", "large")
	})

	ginkgo.It("brings a paused run back to the flavor that its assistant is on", func() {
		twoPools("4", "3")
		run, job := ns.pauseRunWithAssistant("4")
		ginkgo.By("leaving the free spot quota alone")
		ns.expectReserved("4")
		ns.expectNoStart(run, "a")

		ns.vacate(job)
		ns.finish(run, "b")
		ns.expectSuccess(run)
		expectPool(run, onDemand, assistant, "a", "b")
		gomega.Expect(ns.started(run, assistant)).To(gomega.HaveLen(1))
	})

	ginkgo.It("runs matrix members whose params select different flavors", func() {
		twoPools("4", "4")
		run := ns.submit(ns.quickRun("run", task("each", "cpu=1").WithMatrix(testingrun.ArrayParam("pool", onDemand, spot))).TaskRunSpec(tektonv1.PipelineTaskRunSpec{
			PipelineTaskName: "each", PodTemplate: &pod.Template{NodeSelector: map[string]string{sandbox.PoolLabel: "$(params.pool)"}},
		}))
		ns.expectSuccess(run)
		gomega.Expect(ns.started(run, "each")).To(gomega.ConsistOf(
			gomega.HaveField("Spec.NodeName", gomega.HavePrefix(onDemand)), gomega.HaveField("Spec.NodeName", gomega.HavePrefix(spot)),
		))
	})
})
