package e2e

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

var _ = ginkgo.Describe("The user's intent", func() {
	const queued, running, paused = "queued", "running", "paused"
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=3")
	})

	// reach returns a run in the given state, the tasks that it has started, and the Job that keeps it from its quota.
	reach := func(state string) (*tektonv1.PipelineRun, []string, *batchv1.Job) {
		ginkgo.GinkgoHelper()
		wrapper := ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")).Finally(task("last", "cpu=1"))
		if state == queued {
			job := ns.occupy("3")
			ns.awaitOccupant(job)
			ns.expectEvent(ns.submit(wrapper), "Queued", otherWork)
			return wrapper.Obj(), nil, job
		}
		run := ns.submit(wrapper)
		ns.awaitRunning(run, "a")
		if state == running {
			return run, []string{"a"}, nil
		}
		job := ns.occupy("3")
		ns.expectEvent(run, "Paused", "Preempted")
		ns.finish(run, "a")
		ns.awaitHeld(run, "b")
		ns.awaitOccupant(job)
		return run, []string{"a"}, job
	}
	expectCleanEnd := func(run *tektonv1.PipelineRun, started []string, job *batchv1.Job) {
		ginkgo.GinkgoHelper()
		if job != nil {
			ns.vacate(job)
		}
		ns.expectNothingLeft()
		gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf(started))
		ns.expectWithin("cpu=3")
	}

	for _, state := range []string{queued, running, paused} {
		ginkgo.It("cancels a "+state+" run", func() {
			run, started, job := reach(state)
			ns.setSpecStatus(run, tektonv1.PipelineRunSpecStatusCancelled)
			ns.expectFailure(run, "Cancelled", "")
			expectCleanEnd(run, started, job)
		})

		for _, status := range []tektonv1.PipelineRunSpecStatus{tektonv1.PipelineRunSpecStatusCancelledRunFinally, tektonv1.PipelineRunSpecStatusStoppedRunFinally} {
			ginkgo.It(fmt.Sprintf("gives a %s run %s, and runs only its finally task, once admitted", state, status), func() {
				run, started, job := reach(state)
				ns.setSpecStatus(run, status)
				if state == paused && status == tektonv1.PipelineRunSpecStatusStoppedRunFinally && !hasPendingTaskRuns() {
					ginkgo.By("running the task that waits as a gated Pod, which Tekton takes to have started")
					ns.vacate(job)
					ns.finish(run, "b")
					started = append(started, "b")
				} else if job != nil {
					ns.awaitHeld(run, "last")
					ns.expectNoStart(run, started...)
					ns.vacate(job)
				} else if status == tektonv1.PipelineRunSpecStatusStoppedRunFinally {
					ns.finish(run, "a")
				}
				ns.awaitRunning(run, "last")
				ns.expectReserved("1")
				ns.finish(run, "last")
				ns.expectFailure(run, "Cancelled", "")
				expectCleanEnd(run, append(started, "last"), nil)
			})
		}

		for _, propagation := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
			ginkgo.It(fmt.Sprintf("deletes a %s run in the %s", state, propagation), func() {
				run, started, job := reach(state)
				must(ns.Delete(ctx, run, client.PropagationPolicy(propagation)))
				gomega.Eventually(func() error { return ns.Get(ctx, ns.key(run.Name), &tektonv1.PipelineRun{}) }).Should(gomega.Satisfy(apierrors.IsNotFound))
				gomega.Eventually(ns.workloads).WithArguments(client.MatchingLabels{constants.JobUIDLabel: string(run.UID)}).Should(gomega.BeEmpty())
				expectCleanEnd(run, started, job)
			})
		}
	}

	ginkgo.It("keeps the quota of a running task while a finalizer keeps its deleted run", func() {
		wrapper := ns.run("run", task("a", "cpu=1"), task("b", "cpu=2").After("a")).Reservation(tekton.AllTasks)
		wrapper.Finalizers = []string{"example.com/archive"}
		run := ns.submit(wrapper)
		ns.awaitRunning(run, "a")
		must(ns.Delete(ctx, run))
		ns.expectReserved("1")
		ns.finish(run, "a")
		expectCleanEnd(run, []string{"a"}, nil)
		must(ns.patch(run, `{"metadata":{"finalizers":null}}`))
	})

	ginkgo.It("lets the orphans of a run finish by themselves", func() {
		run, _, _ := reach(running)
		must(ns.Delete(ctx, run, client.PropagationPolicy(metav1.DeletePropagationOrphan)))
		ns.expectReserved("0")
		ns.finish(run, "a")
		expectCleanEnd(run, []string{"a"}, nil)
	})

	ginkgo.It("queues a run of the same name as one that was just deleted", func() {
		run, _, _ := reach(running)
		must(ns.Delete(ctx, run))
		again := ns.submit(ns.quickRun("run", task("other", "cpu=3")))
		ns.expectSuccess(again)
	})

	ginkgo.It("queues a run that its owner made Pending only when the owner releases it", func() {
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1")).SpecStatus(tektonv1.PipelineRunSpecStatusPending))
		ns.expectEvent(run, "WaitingForOwner", "spec.status")
		ns.expectNoStart(run)
		gomega.Expect(ns.workloads()).To(gomega.BeEmpty())

		job := ns.occupy("3")
		ns.awaitOccupant(job)
		ns.setSpecStatus(run, "")
		ns.expectEvent(run, "Queued", otherWork)
		must(ns.Get(ctx, ns.key(run.Name), run))
		gomega.Expect(run.HasStarted()).To(gomega.BeFalse(), "the pipeline's timeout must not run in the queue")
		ns.vacate(job)
		ns.expectSuccess(run)
	})

	ginkgo.It("queues a Pending run that is given its queue later", func() {
		run := ns.submit(testingrun.MakePipelineRun("run", ns.name, task("a", "cpu=1")).
			SpecStatus(tektonv1.PipelineRunSpecStatusPending).Annotation(sandbox.DurationAnnotation, "1ms"))
		must(ns.patch(run, `{"metadata":{"labels":{%q:%q}}}`, constants.QueueLabel, queueName))
		ns.expectNoStart(run)
		ns.setSpecStatus(run, "")
		ns.expectExactSize(run)
	})

	ginkgo.It("keeps the clock of a queued run stopped when its owner clears spec.status, and says so", func() {
		run, _, job := reach(queued)
		gomega.Expect(ns.kubectl("patch", "pipelinerun", run.Name, "--type=json", `--patch=[{"op":"remove","path":"/spec/status"}]`)).
			To(gomega.ContainSubstring("Warning: The run stays Pending"))
		ns.expectNoStart(run)
		must(ns.Get(ctx, ns.key(run.Name), run))
		gomega.Expect(run.HasStarted()).To(gomega.BeFalse())
		ns.vacate(job)
		ns.finish(run, "a", "b", "last")
		ns.expectSuccess(run)
	})

	ginkgo.It("starts no task of a queued run whose owner clears spec.status in Kueue's name", func() {
		run, _, job := reach(queued)
		gomega.Expect(ns.kubectl("patch", "pipelinerun", run.Name, "--field-manager=kueue", "--type=merge", `--patch={"spec":{"status":""}}`)).To(gomega.ContainSubstring("patched"))
		ns.awaitHeld(run, "a")
		ns.expectNoStart(run)
		ns.vacate(job)
		ns.finish(run, "a", "b", "last")
		ns.expectSuccess(run)
	})

	ginkgo.It("leaves a run with no queue untouched", func() {
		wrapper := testingrun.MakePipelineRun("run", ns.name, task("a", "cpu=100").Workspace("data")).
			ClaimTemplate("data").Annotation(sandbox.DurationAnnotation, "1ms")
		run := ns.submit(wrapper)
		gomega.Expect(run.Spec.Status).To(gomega.BeEmpty())
		ns.expectSuccess(run)
		gomega.Expect(run.Labels).NotTo(gomega.HaveKey(gomega.HavePrefix("kueue")))
		gomega.Expect(run.Annotations).NotTo(gomega.HaveKey(gomega.HavePrefix("kueue")))
		gomega.Expect(ns.workloads()).To(gomega.BeEmpty())
		gomega.Expect(slices.ContainsFunc(ns.meter.Pods(), func(pod audit.Pod) bool { return pod.Labels[tekton.HoldTasksLabel] != "" })).To(gomega.BeFalse())
	})
})
