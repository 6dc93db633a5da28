package e2e

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

var _ = ginkgo.Describe("Kueue's features", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.It("admits runs by their priority class, of the Workload or of the Pods", func() {
		ns.queue("cpu=1")
		job := ns.occupy("1")
		ns.awaitOccupant(job)
		ns.create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: ns.name}, Value: 50})
		low := ns.submit(ns.quickRun("low", task("a", "cpu=1")))
		middle := ns.submit(ns.quickRun("middle", task("a", "cpu=1")).PodTemplate(pod.Template{PriorityClassName: &ns.name}))
		high := ns.submit(ns.quickRun("high", task("a", "cpu=1")).Label(constants.WorkloadPriorityClassLabel, ns.highPriority()))
		gomega.Eventually(ns.workloads).Should(gomega.HaveLen(4))
		ns.vacate(job)
		ns.expectSuccess(low, middle, high)
		gomega.Expect(ns.started(high, "a")[0].Schedulable).To(gomega.BeTemporally("<", ns.started(middle, "a")[0].Schedulable))
		gomega.Expect(ns.started(middle, "a")[0].Schedulable).To(gomega.BeTemporally("<", ns.started(low, "a")[0].Schedulable))
	})

	ginkgo.It("says that a priority class is missing", func() {
		ns.queue("cpu=1")
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1")).Label(constants.WorkloadPriorityClassLabel, ns.name))
		ns.expectEvent(run, "Blocked", ns.name+`" not found; create that class`)
		ns.create(utiltestingapi.MakeWorkloadPriorityClass(ns.name).Obj())
		ns.expectSuccess(run)
	})

	ginkgo.It("borrows in a cohort, and pauses when the lender reclaims", func() {
		cohort := kueue.CohortReference(ns.name)
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=1")).Cohort(cohort))
		lender := ns.clusterQueue(flavorQuota(anyFlavor, "cpu=3")).Cohort(cohort)
		lender.Name += "-lender"
		ns.createQueue("lender", lender)

		borrower := ns.submit(ns.run("borrower", task("a", "cpu=2"), task("b", "cpu=2").After("a")))
		ns.awaitRunning(borrower, "a")
		owner := ns.submit(ns.run("owner", task("a", "cpu=3")).Queue("lender"))
		ns.expectEvent(borrower, "Paused", "reclamation within the cohort")
		ns.finish(borrower, "a")
		ns.awaitRunning(owner, "a")
		ns.expectNoStart(borrower, "a")
		ns.finish(owner, "a")
		ns.finish(borrower, "b")
		ns.expectSuccess(owner, borrower)
		ns.expectPeak("cpu=3")
	})

	ginkgo.It("uses the default LocalQueue", func() {
		ns.createQueue("default", ns.clusterQueue(flavorQuota(anyFlavor, "cpu=1")))
		run := ns.submit(testingrun.MakePipelineRun("run", ns.name, task("a", "cpu=1")).Annotation(sandbox.DurationAnnotation, "1ms"))
		gomega.Expect(ns.expectExactSize(run).Spec.QueueName).To(gomega.BeEquivalentTo("default"))
	})

	ginkgo.It("moves a queued run to another queue", func() {
		ns.queue("cpu=1 tekton.dev/pipelineruns=1")
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1")).Queue("nowhere"))
		ns.expectEvent(run, "Queued", "LocalQueue nowhere doesn't exist")
		must(ns.patch(run, `{"metadata":{"labels":{%q:%q}}}`, constants.QueueLabel, queueName))
		ns.expectSuccess(run)
		gomega.Expect(requestsOf(&ns.workload(run).Spec.PodSets[0])).To(gomega.HaveKey(tekton.RunResource))
	})

	ginkgo.It("waits for an admission check, and gives the Pods what it adds", func() {
		check := utiltestingapi.MakeAdmissionCheck(ns.name).ControllerName("example.com/test").Obj()
		ns.create(check)
		must(ns.setCondition(check, kueue.AdmissionCheckActive))
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=1")).AdmissionChecks(kueue.AdmissionCheckReference(ns.name)))
		run := ns.submit(ns.run("run", task("a", "cpu=1")))
		ns.expectEvent(run, "Queued", "admission checks")
		ns.expectNoStart(run)
		must(ns.Status().Patch(ctx, ns.workload(run), client.RawPatch(types.JSONPatchType, []byte(`[
			{"op": "replace", "path": "/status/admissionChecks/0/state", "value": "Ready"},
			{"op": "add", "path": "/status/admissionChecks/0/podSetUpdates", "value": [{"name": "a", "nodeSelector": {"kubernetes.io/hostname": "spot-2"}}]}]`))))
		gomega.Expect(ns.awaitRunning(run, "a").Spec.NodeName).To(gomega.Equal("spot-2"))
	})

	ginkgo.It("stops a run at its maximum execution time", func() {
		ns.queue("cpu=1")
		run := ns.submit(ns.run("run", task("a", "cpu=1")).Label(constants.MaxExecTimeSecondsLabel, "3"))
		ns.awaitRunning(run, "a")
		ns.expectEvent(run, "Paused", "maximum execution time")
		ns.expectFailure(run, "Failed", "")
		ns.expectNothingLeft()
	})

	ginkgo.It("drains a stopped queue, and resumes with it", func() {
		queue := ns.queue("cpu=10")
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")))
		ns.awaitRunning(run, "a")
		ns.update(queue, func() { queue.Spec.StopPolicy = new(kueue.HoldAndDrain) })
		ns.expectEvent(run, "Paused", "is stopped")
		late := ns.submit(ns.quickRun("late", task("a", "cpu=1")))
		ns.expectEvent(late, "Queued", "is inactive")
		ns.finish(run, "a")
		ns.awaitNoQuota(run)
		ns.expectNoStart(run, "a")
		gomega.Expect(ns.startedTasks(late)).To(gomega.BeEmpty())

		ns.update(queue, func() { queue.Spec.StopPolicy = new(kueue.None) })
		ns.finish(run, "b")
		ns.expectSuccess(run, late)
	})

	ginkgo.It("deletes the Pods of a deactivated run, and retries them when it is active again", func() {
		ns.queue("cpu=10")
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a").WithRetries(1)))
		ns.finish(run, "a")
		ns.awaitRunning(run, "b")
		must(ns.patch(ns.workload(run), `{"spec":{"active":false}}`))
		gomega.Eventually(ns.pods).WithArguments(audit.Pod.Live).Should(gomega.BeEmpty())
		ns.expectEvent(run, "Paused", "spec.active")
		ns.expectReserved("0")
		ns.expectNoStart(run, "a", "b")

		must(ns.patch(ns.workload(run), `{"spec":{"active":true}}`))
		ns.finish(run, "b")
		ns.expectSuccess(run)
		gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf("a", "b", "b"))
	})

	ginkgo.It("deletes the Pods of a run whose Workload is deleted, and queues what is left", func() {
		ns.queue("cpu=10")
		done := ns.createTask("done", testingrun.TaskSpec("cpu=4"))
		run := ns.submit(ns.run("run", testingrun.MakeTaskRef("a", "done"), task("b", "cpu=1").After("a").WithRetries(1)))
		ns.finish(run, "a")
		first := ns.awaitRunning(run, "b")
		must(ns.Delete(ctx, done))
		old := ns.workload(run)
		must(ns.Delete(ctx, old))
		wl := ns.awaitWorkload(run, "new", func(wl *kueue.Workload) bool { return wl.UID != old.UID && workload.IsAdmitted(wl) })
		gomega.Expect(podSet(wl, "a").Count).To(gomega.BeZero())
		gomega.Expect(ns.awaitRunning(run, "b").UID).NotTo(gomega.Equal(first.UID))
		ns.finish(run, "b")
		ns.expectSuccess(run)
	})
})

var _ = ginkgo.Describe("Kueue's features, with another Configuration", ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	const optIn = "example.com/queued"
	var c *cluster
	ginkgo.BeforeAll(func() {
		c = startCluster(`
manageJobsWithoutQueueName: true
managedJobsNamespaceSelector: {matchLabels: {`+optIn+`: "true"}}
waitForPodsReady: {timeout: 5s, recoveryTimeout: 3s, requeuingStrategy: {backoffBaseSeconds: 1, backoffMaxSeconds: 1}}
integrations: {frameworks: [tekton.dev/pipelinerun, batch/job, pod, statefulset]}`, false)
	})

	ginkgo.It("holds a run with no queue in a selected namespace until it gets one", func() {
		ns := c.newNamespace(optIn)
		ns.queue("cpu=2 memory=1Gi")
		run := ns.submit(testingrun.MakePipelineRun("run", ns.name, task("a", "cpu=1").Workspace("data")).
			ClaimTemplate("data").Annotation(sandbox.DurationAnnotation, "1ms"))
		ns.expectEvent(run, "Queued", "names no queue")
		ns.expectNoStart(run)
		must(ns.patch(run, `{"metadata":{"labels":{%q:%q}}}`, constants.QueueLabel, queueName))
		ns.expectSuccess(run)
		gomega.Expect(ns.workloads()).To(gomega.HaveLen(1), "the assistant's StatefulSet and the Pods are not queued again")
	})

	ginkgo.It("leaves runs alone in other namespaces, with or without a queue label", func() {
		ns := c.newNamespace()
		unlabelled := ns.submit(testingrun.MakePipelineRun("unlabelled", ns.name, task("a", "cpu=1")).Annotation(sandbox.DurationAnnotation, "1ms"))
		labelled := ns.submit(ns.quickRun("labelled", task("a", "cpu=1")))
		ns.expectSuccess(unlabelled, labelled)
		gomega.Expect(labelled.Labels).NotTo(gomega.HaveKey(tekton.HoldTasksLabel))
		gomega.Expect(ns.workloads()).To(gomega.BeEmpty())
	})

	ginkgo.It("does not evict a pipeline for outlasting waitForPodsReady", func() {
		ns := c.newNamespace(optIn)
		ns.queue("cpu=3")
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a"), task("c", "cpu=1").After("b")).
			Annotation(sandbox.DurationAnnotation, "3s"))
		wl := ns.expectExactSize(run)
		gomega.Expect(meta.IsStatusConditionTrue(wl.Status.Conditions, kueue.WorkloadPodsReady)).To(gomega.BeTrue())
		gomega.Expect(wl.Status.SchedulingStats).To(gomega.BeNil())
	})

	ginkgo.It("evicts a run whose Pod cannot be scheduled, and starts the task again without a retry", func() {
		ns := c.newNamespace(optIn)
		flavor := utiltestingapi.MakeResourceFlavor(ns.name).NodeLabel(sandbox.PoolLabel, "missing").Obj()
		ns.create(flavor)
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(ns.name, "cpu=1")))
		run := ns.submit(ns.quickRun("run", task("free", ""), task("a", "cpu=1").After("free")))
		gomega.Eventually(ns.started).WithArguments(run, "a").ShouldNot(gomega.BeEmpty())
		ns.update(flavor, func() { flavor.Spec.NodeLabels[sandbox.PoolLabel] = sandbox.SpotPool })
		ns.expectEvent(run, "Paused", "PodsReady timeout")
		ns.expectSuccess(run)
		gomega.Expect(ns.started(run, "a")).To(gomega.HaveExactElements(
			gomega.HaveField("Spec.NodeName", ""), gomega.HaveField("Spec.NodeName", gomega.HavePrefix(sandbox.SpotPool)),
		))
	})
})
