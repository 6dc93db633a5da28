package e2e

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

var _ = ginkgo.Describe("On the real node,", realNode, func() {
	var ns *namespace
	logOf := func(container string) func() (string, error) {
		return func() (string, error) { return ns.kubectl("logs", "run-a-pod", "--container", container) }
	}
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue(onePod)
	})

	ginkgo.It("an interrupted script that outlives SIGTERM runs again, with its whole timeout", inCI, func() {
		slow := scripted("a", `trap "sleep 60" TERM; echo started; sleep 12 & wait`).WithTimeout(25 * time.Second)
		run := ns.submit(ns.run("run", slow).Annotation(tekton.InterruptibleTasksAnnotation, "*"))
		gomega.Eventually(logOf("step-s0")).WithPolling(time.Second).Should(gomega.ContainSubstring("started"))
		ns.preempt()
		ns.expectSuccess(run)
		gomega.Expect(ns.startedTasks(run)).To(gomega.HaveLen(2))
		ns.expectPeak(onePod)
	})

	ginkgo.It("an interruptible task that a drain evicts runs again, and uses no retry", inCI, func() {
		run := ns.submit(ns.run("run", scripted("a", "echo started; sleep 8").WithRetries(1)).Annotation(tekton.InterruptibleTasksAnnotation, "*"))
		gomega.Eventually(logOf("step-s0")).WithPolling(time.Second).Should(gomega.ContainSubstring("started"))
		ns.drain(ns.started(run, "a")[0])
		ns.expectSuccess(run)
		gomega.Expect(ns.startedTasks(run)).To(gomega.HaveLen(2))
		ns.expectNoRetry(run, "a")
	})

	ginkgo.It("the sidecar of a retried attempt gets its grace, and the failed step keeps its log", func() {
		failing := withSidecar(scripted("a", "echo broken; exit 1")).WithRetries(1)
		failing.TaskSpec.Sidecars[0].Command = []string{"sh", "-c", `trap "sleep 5; echo flushed; exit 0" TERM; sleep 3600 & wait`}
		ns.expectFailure(ns.submit(ns.run("run", failing)), "Failed", "")
		gomega.Expect(logOf("sidecar-db")()).To(gomega.ContainSubstring("flushed"))
		gomega.Expect(logOf("step-s0")()).To(gomega.ContainSubstring("broken"))
		ns.expectNothingLeft()
		ns.expectPeak(onePod)
	})

	ginkgo.It("a Pod that waits for its image is withdrawn, and its task does not fail", func() {
		ns.configureTekton(nil, map[string]string{"default-imagepullbackoff-timeout": "10m"})
		pulling := scripted("a", "true")
		pulling.TaskSpec.Steps[0].Image = "localhost/absent:1"
		run := ns.submit(ns.run("run", pulling))
		gomega.Eventually(func() []tektonv1.StepState { return ns.taskRun("run-a").Status.Steps }).
			Should(gomega.ContainElement(gomega.HaveField("Waiting", gomega.And(gomega.Not(gomega.BeNil()), gomega.HaveField("Reason", "ImagePullBackOff")))))
		gomega.Eventually(ns.hasSucceeded).WithArguments(ns.preempt()).Should(gomega.BeTrue())
		gomega.Eventually(ns.started).WithArguments(run, "a").Should(gomega.HaveLen(2))
		must(ns.Patch(ctx, ns.started(run, "a")[1].DeepCopy(), client.RawPatch(types.JSONPatchType, []byte(`[{"op":"replace","path":"/spec/containers/0/image","value":"`+testingrun.Image+`"}]`))))
		ns.expectSuccess(run)
	})

	ginkgo.It("a step that runs while its Pod shows Pending is not run again", func() {
		ns.configureTekton(map[string]string{"await-sidecar-readiness": "false"}, nil)
		// The kubelet starts the step, and reports nothing until the sidecar's hook has returned.
		once := withSidecar(scripted("a", "true"))
		once.TaskSpec.Sidecars[0].Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: &corev1.ExecAction{Command: []string{"sleep", "10"}}}}
		run := ns.submit(ns.run("run", once))
		gomega.Eventually(ns.kubectl).WithArguments("get", "events").WithPolling(time.Second).Should(gomega.ContainSubstring("Started container step-s0"))
		job := ns.preempt()
		ns.expectEvent(run, "Paused", "")
		gomega.Expect(ns.started(run, "a")[0].Status.Phase).To(gomega.Equal(corev1.PodPending))
		gomega.Expect(ns.awaitEnd(run).IsTrue()).To(gomega.BeTrue())
		gomega.Eventually(ns.hasSucceeded).WithArguments(job).Should(gomega.BeTrue())
		gomega.Expect(ns.startedTasks(run)).To(gomega.HaveLen(1))
		ns.expectPeak(onePod)
	})
})
