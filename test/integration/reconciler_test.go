package integration

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

var (
	runIsPending  = (*tektonv1.PipelineRun).IsPending
	taskIsPending = (*tektonv1.TaskRun).IsPending
)

var _ = ginkgo.Describe("The reconciler", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = newNamespace("cpu=1") })

	ginkgo.It("starts the next run only when the Pod has ended, whatever Tekton says before that", func() {
		first := ns.startRun(ns.submit(ns.run("first", task("a", "cpu=1"))))
		pod := ns.startTask(first, "a")
		second := ns.submit(ns.run("second", task("a", "cpu=1")))
		ns.endTaskRun(pod)
		ns.endRun(first)
		expectToStay(ns, second, "Pending", runIsPending)

		ns.endPod(pod)
		await(ns, second, "released", isReleased)
		await(ns, ns.workloadOf(first), "finished", workloadfinish.IsFinished)
	})

	ginkgo.It("stops the Pod of a task that is done, and gives its quota to the next task only when it has ended", func() {
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1"))))
		pod, next := ns.startTask(run, "a"), ns.createTaskRun(run, "b")
		ns.endTaskRun(pod)
		await(ns, pod, "told to stop", func(pod *corev1.Pod) bool { return pod.Spec.ActiveDeadlineSeconds != nil })
		expectToStay(ns, next, "Pending", taskIsPending)
		ns.endPod(pod)
		ns.runPod(ns.createPod(next))
	})

	ginkgo.It("keeps a Pod gated that is larger than its task was sized", func() {
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=500m"))))
		taskRun := ns.createTaskRun(run, "a")
		ns.update(taskRun, func() { taskRun.Spec.TaskSpec = new(testingrun.TaskSpec("cpu=2")) })
		pod := ns.createPod(taskRun)
		ns.expectEvent(run, "Resizing", `"a"`)
		expectToStay(ns, pod, "gated", plan.IsGated)
	})

	ginkgo.It("pauses a preempted run when its Pod has ended, and says so once", func() {
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a"))))
		pod := ns.startTask(run, "a")
		urgent := ns.submit(ns.run("urgent", task("a", "cpu=1")).Priority(highClass).Reservation(tekton.LargestTask))
		ns.expectEvent(run, "Paused", "Preempted")
		expectToStay(ns, urgent, "Pending", runIsPending)

		ns.endTask(pod)
		next := ns.createTaskRun(run, "b")
		ns.startRun(urgent)
		expectToStay(ns, next, "Pending", taskIsPending)
		ns.endRun(urgent)
		ns.runPod(ns.createPod(next))
		gomega.Expect(ns.metric("kueue_pipelinerun_pauses_total", ns.name)).To(gomega.BeEquivalentTo(1))
		gomega.Eventually(ns.eventsOf).WithArguments(run, "Resumed").Should(gomega.HaveLen(1))
		gomega.Expect(ns.eventsOf(run, "Started")).To(gomega.HaveLen(1))
	})

	ginkgo.It("hides an interrupted Pod from Tekton before it deletes it, and counts it until it has stopped", func() {
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1")).Annotation(tekton.InterruptibleTasksAnnotation, "a")))
		pod := ns.startTask(run, "a")
		urgent := ns.submit(ns.run("urgent", task("a", "cpu=1")).Priority(highClass).Reservation(tekton.LargestTask))
		await(ns, pod, "deleted", func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil })
		gomega.Expect(pod.Labels).NotTo(gomega.HaveKey(plan.ManagedByLabel))
		expectToStay(ns, ns.workloadOf(run), "with quota", workload.HasQuotaReservation)
		ns.endPod(pod)
		await(ns, urgent, "released", isReleased)
		gomega.Expect(ns.metric("kueue_pipelinerun_interruptions_total", ns.name)).To(gomega.BeEquivalentTo(1))
	})

	ginkgo.DescribeTable("counts a failure once, however often Tekton overwrites it, for a run that", func(started bool) {
		const failures, reason = "kueue_pipelinerun_sizing_failures_total", "TooManyTasks"
		before := ns.metric(failures, reason)
		large := tektonv1.PipelineSpec{Tasks: testingrun.Tasks(manyTasks(128)...)}
		var run *tektonv1.PipelineRun
		if started {
			run = ns.startRun(ns.submit(ns.run("run", task("a", ""))))
			ns.setStatus(run, func() { run.Status.PipelineSpec = &large })
		} else {
			ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("large"), Spec: large})
			run = ns.startRun(ns.submit(ns.run("run").PipelineRef("large")))
		}
		for range 3 {
			ns.expectVerdict(run, reason, "at most 127")
			ns.setStatus(run, func() { run.Status.MarkRunning("Running", "") })
		}
		ns.expectVerdict(run, reason, "at most 127")
		gomega.Consistently(ns.metric).WithArguments(failures, reason).Should(gomega.Equal(before + 1))
		gomega.Expect(ns.eventsOf(run, reason)).To(gomega.HaveLen(1))
	}, ginkgo.Entry("is queued", false), ginkgo.Entry("has started", true))
})

var _ = ginkgo.Describe("The scheduler", func() {
	ginkgo.It("never sees a preempted run that asks for nothing while a task is ready", func() {
		ns := newNamespace("cpu=1")
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1")).Reservation(tekton.OnDemand)))
		pod := ns.startTask(run, "a")
		ns.createTaskRun(run, "b")
		wl := ns.workloadOf(run)
		ns.submit(ns.run("urgent", task("a", "cpu=1")).Priority(highClass).Reservation(tekton.LargestTask))
		await(ns, wl, "evicted", workloadevict.IsEvicted)
		watcher, err := ns.Client.(client.WithWatch).Watch(ctx, &kueue.WorkloadList{}, client.InNamespace(ns.name), client.MatchingFields{"metadata.name": wl.Name})
		must(err)
		defer watcher.Stop()

		ns.endTask(pod)
		for workload.HasQuotaReservation(wl) {
			var event watch.Event
			gomega.Eventually(watcher.ResultChan()).Should(gomega.Receive(&event))
			wl = event.Object.(*kueue.Workload)
		}
		gomega.Expect(wl.Spec.PodSets).To(gomega.ContainElement(gomega.HaveField("InitialCount", gomega.HaveValue(gomega.BeEquivalentTo(1)))))
	})

	ginkgo.It("admits the top-up of a started run before an older run that has not started", func() {
		ns := newNamespace("cpu=2")
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1"))))
		other := ns.startRun(ns.submit(ns.run("other", task("a", "cpu=1"))))
		pod := ns.startTask(other, "a")
		queued := ns.submit(ns.run("queued", task("a", "cpu=1")))
		ns.workloadOf(queued)

		ns.startTask(run, "a")
		waiting := ns.createTaskRun(run, "b")
		gomega.Expect(workload.HasQuotaReservation(ns.workloadOf(ns.workloadOf(run)))).To(gomega.BeFalse())
		ns.expectEvent(run, "WaitingForQuota", `"b"`)

		ns.endTask(pod)
		ns.runPod(ns.createPod(waiting))
		gomega.Eventually(ns.workloadsOf).WithArguments(ns.workloadOf(run)).Should(gomega.BeEmpty(), "the top-up is left")
		expectToStay(ns, queued, "Pending", runIsPending)
	})
})
