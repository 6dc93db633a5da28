package e2e

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// twoSteps makes a task of one CPU that has a step left when its first fails.
func twoSteps(name string) *testingrun.TaskWrapper {
	wrapper := task(name, "cpu=1")
	wrapper.TaskSpec.Steps = append(wrapper.TaskSpec.Steps, testingrun.Step("later", corev1.ResourceRequirements{}))
	return wrapper
}

func withSidecar(wrapper *testingrun.TaskWrapper) *testingrun.TaskWrapper {
	wrapper.TaskSpec.Sidecars = []tektonv1.Sidecar{{Name: "db", Image: testingrun.Image, Command: []string{"sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"}}}
	return wrapper
}

func (ns *namespace) taskRun(name string) *tektonv1.TaskRun {
	ginkgo.GinkgoHelper()
	var taskRun tektonv1.TaskRun
	gomega.Eventually(func() error { return ns.Get(ctx, ns.key(name), &taskRun) }).Should(gomega.Succeed())
	return &taskRun
}

func (ns *namespace) awaitTaskReason(name, reason string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() string { return ns.taskRun(name).Status.GetCondition(apis.ConditionSucceeded).GetReason() }).Should(gomega.Equal(reason))
}

var _ = ginkgo.Describe("In a queue with room for one Pod,", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=1")
	})

	ginkgo.DescribeTable("a Pod that Tekton leaves behind is stopped and kept, and the retry and finally run:", func(failing *testingrun.TaskWrapper, reason string, started ...string) {
		needsNewestTekton("give these reasons, or fail a retry without a Pod")
		run := ns.submit(ns.quickRun("run", failing.WithRetries(1)).Finally(task("last", "cpu=1")))
		ns.expectFailure(run, "Failed", "Failed: 1")
		ns.awaitTaskReason("run-a", reason)
		ns.expectEvent(run, "StoppingPod", "run-a-pod ")
		ns.expectNothingLeft()
		gomega.Expect(ns.startedTasks(run)).To(gomega.Equal(started))
		gomega.Expect(ns.meter.Pods()).To(gomega.HaveEach(gomega.HaveField("Stopping", gomega.BeZero())), "a Pod was deleted, with its logs")
		ns.expectPeak("cpu=1")
	},
		// Tekton fails the retry of this one without making a Pod.
		ginkgo.Entry("a missing Secret", twoSteps("a").Annotation(sandbox.WaitingAnnotation, "CreateContainerConfigError"), "CreateContainerConfigError", "a", "last"),
		ginkgo.Entry("a step that is killed for its memory", twoSteps("a").Annotation(sandbox.OOMAnnotation, "true"), "StepOOM", "a", "a", "last"),
		ginkgo.Entry("a sidecar", withSidecar(task("a", "cpu=1")).Annotation(sandbox.ExitCodeAnnotation, "1"), "StepFailed", "a", "a", "last"),
	)

	ginkgo.It("Tekton gets to stop the sidecar of a task that succeeds, which counts until then", func() {
		run := ns.submit(ns.quickRun("run", withSidecar(task("a", "cpu=1")).Annotation(sandbox.StopAnnotation, "5s"), task("b", "cpu=1").After("a")))
		ns.expectSuccess(run)
		gomega.Expect(ns.meter.Pods()).To(gomega.HaveEach(gomega.HaveField("Status.Phase", corev1.PodSucceeded)))
		ns.expectPeak("cpu=1")
	})

	ginkgo.It("the Pod of a run that is cancelled or deleted counts until it has stopped", func() {
		slow := task("a", "cpu=1").Annotation(sandbox.StopAnnotation, "4s")
		cancelled := ns.submit(ns.run("cancelled", slow))
		ns.awaitRunning(cancelled, "a")
		deleted := ns.submit(ns.run("deleted", slow))
		ns.setSpecStatus(cancelled, tektonv1.PipelineRunSpecStatusCancelled)
		ns.awaitRunning(deleted, "a")
		last := ns.submit(ns.quickRun("last", task("a", "cpu=1")))
		must(ns.Delete(ctx, deleted))
		ns.expectSuccess(last)
		ns.expectNothingLeft()
		ns.expectPeak("cpu=1")
	})

	ginkgo.It("the Pod of a deleted run counts also when a new run has taken its name", func() {
		first := ns.submit(ns.run("run", task("a", "cpu=1").Annotation(sandbox.StopAnnotation, "6s")))
		ns.awaitRunning(first, "a")
		must(ns.Delete(ctx, first))
		ns.expectSuccess(ns.submit(ns.quickRun("run", task("b", "cpu=1"))))
		ns.expectNothingLeft()
		ns.expectPeak("cpu=1")
	})

	ginkgo.It("an interrupted task that stops slowly starts again, and has its whole timeout", func() {
		// By then Tekton would not try to make the next Pod for another 8 seconds.
		slow := task("a", "cpu=1").Annotation(sandbox.StopAnnotation, "12s").WithTimeout(6 * time.Second)
		run := ns.submit(ns.run("run", slow).Annotation(tekton.InterruptibleTasksAnnotation, "*"))
		ns.awaitRunning(run, "a")
		ns.vacate(ns.occupy("1"))
		second := ns.awaitRunning(run, "a")
		gomega.Eventually(func() time.Time { return ns.taskRun("run-a").Status.StartTime.Time }).Should(gomega.BeTemporally("~", second.Schedulable, 3*time.Second))
		ns.finishPod(second, "0")
		ns.expectSuccess(run)
		ns.expectPeak("cpu=1")
	})

	ginkgo.It("a Pod that waits for its image is withdrawn, and its task does not fail", func() {
		ns.configureTekton(nil, map[string]string{"default-imagepullbackoff-timeout": "10m"})
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1").Annotation(sandbox.WaitingAnnotation, "ImagePullBackOff")))
		ns.awaitTaskReason("run-a", "PullImageFailed")
		ns.vacate(ns.occupy("1"))
		gomega.Eventually(ns.started).WithArguments(run, "a").Should(gomega.HaveLen(2))
		must(ns.patch(ns.started(run, "a")[1].DeepCopy(), `{"metadata":{"annotations":{%q:null}}}`, sandbox.WaitingAnnotation))
		ns.expectSuccess(run)
	})

	ginkgo.It("a Pending Pod is not withdrawn if its first step need not wait for Tekton", func() {
		ns.configureTekton(map[string]string{"running-in-environment-with-injected-sidecars": "false"}, nil)
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1").Annotation(sandbox.WaitingAnnotation, "ContainerCreating")))
		onNode := func(pod audit.Pod) bool {
			return pod.Run() == run.Name && pod.Status.StartTime != nil && pod.Stopping.IsZero()
		}
		gomega.Eventually(ns.pods).WithArguments(onNode).Should(gomega.HaveLen(1))
		job := ns.occupy("1")
		ns.expectEvent(run, "Paused", "")
		gomega.Consistently(ns.pods).WithArguments(onNode).Should(gomega.HaveLen(1))
		must(ns.patch(ns.started(run, "a")[0].DeepCopy(), `{"metadata":{"annotations":{%q:null}}}`, sandbox.WaitingAnnotation))
		ns.vacate(job)
		ns.expectSuccess(run)
		gomega.Expect(ns.startedTasks(run)).To(gomega.HaveLen(1))
	})

	ginkgo.It("a Pod on a lost node counts until its grace period is over, and no longer", long, func() {
		lost := func() *testingrun.TaskWrapper { return task("a", "cpu=1").Annotation(sandbox.StopAnnotation, "1h") }
		retried := ns.submit(ns.run("retried", lost().WithRetries(1).WithTimeout(5*time.Second)))
		other := shared.newNamespace()
		other.queue("cpu=1")
		victim := other.submit(other.run("victim", lost()).Annotation(tekton.InterruptibleTasksAnnotation, "*"))
		other.awaitRunning(victim, "a")
		job := other.occupy("1")

		ns.expectEvent(retried, "WaitingForPod", "retried-a-pod")
		ns.expectExplained(retried, "waits for Pod retried-a-pod")
		gomega.Eventually(ns.started).WithArguments(retried, "a").Should(gomega.HaveLen(2))
		pods := ns.started(retried, "a")
		ns.finishPod(pods[1], "0")
		gomega.Expect(pods[1].Schedulable).To(gomega.BeTemporally(">", pods[0].DeletionTimestamp.Time))
		gomega.Expect(ns.awaitEnd(retried).IsTrue()).To(gomega.BeTrue())
		ns.expectReserved("0")

		other.vacate(job)
		other.finish(victim, "a")
		other.expectSuccess(victim)
	})
})
