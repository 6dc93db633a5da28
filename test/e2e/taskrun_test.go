package e2e

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// loneTaskRun takes pairs of a key and a value for its annotations.
func (ns *namespace) loneTaskRun(name, requests string, annotations ...string) *tektonv1.TaskRun {
	taskRun := &tektonv1.TaskRun{ObjectMeta: ns.meta(name), Spec: tektonv1.TaskRunSpec{TaskSpec: new(testingrun.TaskSpec(requests))}}
	taskRun.Labels = map[string]string{constants.QueueLabel: queueName}
	for i := 0; i < len(annotations); i += 2 {
		metav1.SetMetaDataAnnotation(&taskRun.ObjectMeta, annotations[i], annotations[i+1])
	}
	return taskRun
}

func (ns *namespace) awaitTaskRunPod(name string) audit.Pod {
	ginkgo.GinkgoHelper()
	return ns.awaitPod(func(pod audit.Pod) bool { return pod.Labels[pipeline.TaskRunLabelKey] == name })
}

func (ns *namespace) finishTaskRun(name string) {
	ginkgo.GinkgoHelper()
	ns.finishPod(ns.awaitTaskRunPod(name), "0")
	ns.awaitTaskReason(name, "Succeeded")
}

func (ns *namespace) expectTaskRunEvent(name, reason, message string) {
	ginkgo.GinkgoHelper()
	ns.expectEvent(&tektonv1.PipelineRun{ObjectMeta: ns.meta(name)}, reason, message)
}

var _ = ginkgo.Describe("A TaskRun that no PipelineRun owns", anyVersion, func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.It("is sized from its Task, waits with its clock stopped, takes no slot, and says why it waits", func() {
		ns.queue("cpu=2 tekton.dev/pipelineruns=0")
		ns.createTask("build", testingrun.TaskSpec("cpu=2"))
		second := ns.loneTaskRun("second", "")
		second.Spec.TaskSpec, second.Spec.TaskRef, second.Spec.Timeout = nil, ns.throughResolver("a", "build").TaskRef, &metav1.Duration{Duration: 6 * time.Second}
		ns.create(ns.loneTaskRun("first", "cpu=1"), second)
		ns.expectTaskRunEvent("second", "Queued", `task "task" lacks 1 of cpu`)
		gomega.Expect(ns.ctl("explain", "taskrun", "second")).To(gomega.And(gomega.MatchRegexp("State: +Queued"), gomega.ContainSubstring("cpu=2")))
		gomega.Expect(ns.ctl("explain", "taskrun", "first")).To(gomega.MatchRegexp("task +running"))
		time.Sleep(time.Until(second.CreationTimestamp.Add(8 * time.Second)))
		ns.finishTaskRun("first")
		ns.finishTaskRun("second")
		gomega.Expect(ns.kubectl("get", "resolutionrequests", "-o=name")).To(gomega.MatchRegexp(`^\S+\n$`), "Tekton must reuse the answer that was sized")
		gomega.Expect(ns.workloads()).To(gomega.HaveEach(gomega.HaveField("Name", gomega.HavePrefix("taskrun-"))))
		ns.expectPeak("cpu=2")
		ns.expectNothingLeft()
	})

	ginkgo.It("is interrupted for a higher priority with no retry used, and keeps its lock from a run of the same name", func() {
		ns.queue("cpu=1")
		ns.create(ns.loneTaskRun("same", "cpu=1", tekton.InterruptibleTasksAnnotation, "*", lock, "prod"))
		ns.awaitTaskRunPod("same")
		run := ns.submit(ns.run("same", task("a", "")).Annotation(lock, "prod"))
		urgent := ns.loneTaskRun("urgent", "cpu=1")
		urgent.Labels[constants.WorkloadPriorityClassLabel] = ns.highPriority()
		ns.create(urgent)
		ns.awaitTaskRunPod("urgent")
		ns.expectNoStart(run)
		ns.finishTaskRun("urgent")
		ns.finishTaskRun("same")
		gomega.Expect(ns.taskRun("same").Status.RetriesStatus).To(gomega.BeEmpty())
		ns.finish(run, "a")
		ns.expectPeak("cpu=1")
		ns.expectNothingLeft()
	})

	ginkgo.It("gives its quota back when it is cancelled or deleted, and fails if it cannot be sized", func() {
		ns.queue("cpu=1")
		deleted, cancelled, broken := ns.loneTaskRun("deleted", "cpu=1"), ns.loneTaskRun("cancelled", "cpu=1"), ns.loneTaskRun("broken", "")
		broken.Spec.TaskSpec, broken.Spec.TaskRef = nil, testingrun.MakeRemoteTask("a", "http", testingrun.Param("address", "x")).TaskRef
		ns.create(deleted, cancelled, broken)
		ns.awaitTaskRunPod("deleted")
		must(ns.patch(cancelled, `{"spec":{"status":%q}}`, tektonv1.TaskRunSpecStatusCancelled))
		must(ns.Delete(ctx, deleted))
		gomega.Eventually(func() *apis.Condition { return ns.taskRun("broken").Status.GetCondition(apis.ConditionSucceeded) }).Should(gomega.Satisfy((*apis.Condition).IsFalse))
		ns.expectNothingLeft()
		ns.expectPeak("cpu=1")
		gomega.Expect(ns.Create(ctx, ns.loneTaskRun("bad", "", lock, "a=0"))).To(gomega.MatchError(gomega.ContainSubstring("at least 1")))
	})

	ginkgo.It("waits for its owner if that made it Pending, and is held while Kueue is down", long, inCI, func() {
		needsPolicies()
		needsNewestTekton("know a Pending TaskRun")
		ns.queue("cpu=1")
		pending := ns.loneTaskRun("pending", "cpu=1")
		pending.Spec.Status = tektonv1.TaskRunSpecStatusPending
		ns.create(pending)
		ns.expectTaskRunEvent("pending", "WaitingForOwner", "")
		ginkgo.DeferCleanup(func() { must(ns.Start(ctx, sandbox.Kueue)) })
		must(ns.Stop(sandbox.Kueue))
		ns.create(ns.loneTaskRun("outage", "cpu=1"))
		gomega.Expect(ns.taskRun("outage").IsPending()).To(gomega.BeTrue())
		must(ns.Start(ctx, sandbox.Kueue))
		ns.awaitTaskRunPod("outage")
		must(ns.patch(pending, `{"spec":{"status":null}}`))
		ns.expectTaskRunEvent("pending", "Queued", "")
		ns.finishTaskRun("outage")
		ns.finishTaskRun("pending")
		ns.expectPeak("cpu=1")
	})

	ginkgo.It("is queued by itself if it is the copy of a run's, and left alone if it names no queue", func() {
		ns.queue("cpu=1")
		run := ns.submit(ns.run("run", task("a", "cpu=1")).Annotation(tekton.InterruptibleTasksAnnotation, "a"))
		ns.awaitRunning(run, "a")
		original := ns.taskRun("run-a")
		copied, unqueued := &tektonv1.TaskRun{ObjectMeta: ns.meta("copy"), Spec: original.Spec}, ns.loneTaskRun("unqueued", "")
		copied.Labels, copied.Annotations, unqueued.Labels = original.Labels, original.Annotations, map[string]string{tekton.HoldTasksLabel: "true"}
		ns.create(copied, unqueued)
		ns.finishTaskRun("unqueued")
		ns.expectTaskRunEvent("copy", "Queued", "")
		ns.finish(run, "a")
		ns.finishTaskRun("copy")
		ns.expectPeak("cpu=1")
	})
})

var _ = ginkgo.Describe("Kueue without the framework for TaskRuns", long, inCI, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	var c *cluster
	var ns *namespace
	ginkgo.BeforeAll(func() { c = startCluster("integrations: {frameworks: [tekton.dev/pipelinerun, pod]}", false) })
	ginkgo.BeforeEach(func() { ns = c.newNamespace() })

	ginkgo.It("releases a labelled TaskRun that no managed run owns", func() {
		taskRun := &tektonv1.TaskRun{ObjectMeta: ns.meta("copy"), Spec: tektonv1.TaskRunSpec{TaskSpec: new(testingrun.TaskSpec("cpu=1"))}}
		metav1.SetMetaDataLabel(&taskRun.ObjectMeta, tekton.HoldTasksLabel, "true")
		ns.create(taskRun)
		gomega.Expect(taskRun.IsPending()).To(gomega.Equal(hasPendingTaskRuns()))
		ns.awaitPod(audit.Pod.Live)
	})

	ginkgo.It("leaves the copy of a queued run's TaskRun to the Pod integration", func() {
		ns.queue("cpu=1")
		run := ns.submit(ns.run("run", task("a", "cpu=1")))
		ns.awaitRunning(run, "a")
		original := ns.taskRun("run-a")
		copied := &tektonv1.TaskRun{ObjectMeta: ns.meta("copy"), Spec: original.Spec}
		copied.Labels = original.Labels
		ns.create(copied)
		gomega.Eventually(ns.workloads).Should(gomega.ContainElement(gomega.HaveField("Name", gomega.HavePrefix("pod-copy-pod"))))
		ns.finish(run, "a")
		ns.finishPod(ns.awaitPod(func(pod audit.Pod) bool { return pod.Name == "copy-pod" }), "0")
		ns.expectPeak("cpu=1")
	})
})
