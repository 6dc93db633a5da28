package e2e

import (
	"fmt"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	testingpod "sigs.k8s.io/kueue/pkg/util/testingjobs/pod"
)

// burst submits copies of a run.
func (ns *namespace) burst(n int, model *testingrun.RunWrapper) []*tektonv1.PipelineRun {
	ginkgo.GinkgoHelper()
	runs := make([]*tektonv1.PipelineRun, n)
	for i := range runs {
		runs[i] = model.DeepCopy()
		runs[i].Name = fmt.Sprintf("%s-%d", model.Name, i)
		ns.create(runs[i])
	}
	return runs
}

var _ = ginkgo.Describe("Quota", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.It("keeps a burst within the quota, and queues nothing twice although the pod framework is on", anyVersion, func() {
		const quota = "cpu=8 memory=12Gi"
		ns.queue(quota)
		runs := ns.burst(10, ns.run("run",
			task("first", "cpu=500m memory=1Gi"),
			task("each", "cpu=1 memory=1Gi").WithMatrix(testingrun.ArrayParam("x", numbers(3)...)).After("first"),
		).Finally(task("last", "cpu=500m memory=1Gi")).Reservation(tekton.AllTasks).Annotation(sandbox.DurationAnnotation, "500ms"))
		ns.expectSuccess(runs...)
		ns.expectWithin(quota)
		gomega.Expect(ns.meter.PeakRuns()).To(gomega.BeNumerically(">=", 2))
		gomega.Expect(ns.meter.Pods()).To(gomega.HaveLen(50))
		gomega.Expect(ns.workloads()).To(gomega.HaveLen(10))
		// Runs of one second are in no fixed order, and the scheduler sets aside, unseen, those shaped like one that did not fit.
		var said []string
		for _, run := range runs {
			if run.Status.StartTime.Sub(run.CreationTimestamp.Time) > 5*time.Second {
				ns.expectEvent(run, "Queued", "Waiting for quota in LocalQueue queue")
			}
			events, err := ns.events(run)
			must(err)
			said = append(said, events...)
		}
		gomega.Expect(said).To(gomega.ContainElement(gomega.MatchRegexp("^Queued: .* lacks \\S+ of ")))
		ns.expectNothingLeft()

		ginkgo.By("still queueing a plain Pod, even one with the hold label")
		ns.create(testingpod.MakePod("plain", ns.name).Queue(queueName).Label(tekton.HoldTasksLabel, "true").Obj())
		gomega.Eventually(ns.workloads).Should(gomega.HaveLen(11))
	})

	ginkgo.It("limits the number of runs", func() {
		ns.queue("cpu=100 tekton.dev/pipelineruns=2")
		runs := ns.burst(6, ns.run("run", task("a", "cpu=1"), task("b", "").After("a")).Annotation(sandbox.DurationAnnotation, "700ms"))
		ns.expectSuccess(runs...)
		gomega.Expect(ns.meter.PeakRuns()).To(gomega.Equal(2))
	})

	ginkgo.It("follows a limit on runs that is added and removed while runs wait", func() {
		runs := ns.burst(3, ns.run("run", task("a", "cpu=1")))
		ns.expectEvent(runs[2], "Queued", "LocalQueue queue doesn't exist")
		queue := ns.queue("cpu=100 tekton.dev/pipelineruns=1")
		gomega.Eventually(ns.meter.Pods).Should(gomega.HaveLen(1))
		gomega.Consistently(ns.meter.Pods).Should(gomega.HaveLen(1))

		ns.update(queue, func() {
			queue.Spec.ResourceGroups = ns.clusterQueue(flavorQuota(anyFlavor, "cpu=100")).Spec.ResourceGroups
		})
		for _, run := range runs {
			ns.awaitRunning(run, "a")
		}
	})

	ginkgo.It("charges Pods for tasks and assistants, and none for the run itself", func() {
		ns.queue("cpu=100 memory=100Gi pods=2")
		plain := ns.submit(ns.quickRun("plain", task("a", "cpu=1"), task("b", "cpu=1")))
		ns.expectSuccess(plain)
		assisted := ns.submit(ns.quickRun("assisted", task("a", "cpu=1").Workspace("data"), task("b", "cpu=1")).ClaimTemplate("data").Reservation(tekton.AllTasks))
		ns.expectEvent(assisted, "Queued", "of pods, even with the queue empty")
	})

	ginkgo.It("adds annotated requests to the run", func() {
		ns.queue("cpu=100 linux-arm64=1")
		runs := ns.burst(2, ns.run("run", task("a", "cpu=1")).
			Annotation(tekton.RequestsAnnotationPrefix+"linux-arm64", " 1 ").Annotation(tekton.RequestsAnnotationPrefix+"cpu", "500m"))
		ns.expectReserved("1500m")
		gomega.Eventually(ns.meter.Pods).Should(gomega.HaveLen(1))
		ns.finishPod(ns.awaitPod(audit.Pod.Live), "0")
		ns.finishPod(ns.awaitPod(audit.Pod.Live), "0")
		ns.expectSuccess(runs...)
		gomega.Expect(ns.meter.PeakRuns()).To(gomega.Equal(1))
	})

	ginkgo.It("gives quota back as tasks finish or are skipped, and keeps it for finally tasks", func() {
		ns.queue("cpu=17")
		first, skipped := producer("first", 1), task("skipped", "cpu=8").Never()
		first.TaskSpec.Steps[0].ComputeResources, skipped.When[0].Input = testingrun.Requests("cpu=1"), "$(tasks.first.results.items[0])"
		run := ns.submit(ns.run("run",
			first, skipped,
			task("each", "cpu=2").WithMatrix(testingrun.ArrayParam("x", "1", "2")).After("first"),
		).Finally(task("last", "cpu=4")).Reservation(tekton.AllTasks))
		ns.awaitRunning(run, "first")
		ns.expectReserved("17")
		next := ns.submit(ns.quickRun("next", task("a", "cpu=9")))
		ns.expectNoStart(next)

		ns.finish(run, "first")
		ns.expectSuccess(next)
		ns.expectReserved("8")
		ns.finish(run, "each")
		ns.expectReserved("6")
		ginkgo.By("running the finally task after a failure")
		ns.finishPod(ns.awaitRunning(run, "each"), "1")
		ns.awaitRunning(run, "last")
		ns.expectReserved("4")
		ns.finish(run, "last")
		ns.expectFailure(run, "Failed", "Failed: 1")
		ns.expectNothingLeft()
	})

	ginkgo.It("runs a retry under the task's own quota", func() {
		ns.queue("cpu=2")
		run := ns.submit(ns.run("run", task("a", "cpu=2").WithRetries(1)))
		first := ns.awaitRunning(run, "a")
		next := ns.submit(ns.quickRun("next", task("a", "cpu=2")))
		ns.workload(next)
		ns.finishPod(first, "1")
		ns.awaitRunning(run, "a")
		ns.expectNoStart(next)
		ns.finish(run, "a")
		ns.expectSuccess(run, next)
		ns.expectPeak("cpu=2")
	})

	ginkgo.It("reserves nothing for a CustomRun", func() {
		ns.queue("cpu=1")
		run := ns.submit(ns.quickRun("run", testingrun.MakeCustomTask("approve"), task("a", "cpu=1").After("approve")))
		gomega.Expect(podSet(ns.workload(run), "approve").Count).To(gomega.BeZero())
		customRun := &unstructured.Unstructured{}
		customRun.SetGroupVersionKind(schema.GroupVersionKind{Group: pipeline.GroupName, Version: "v1beta1", Kind: "CustomRun"})
		gomega.Eventually(func() error { return ns.Get(ctx, ns.key("run-approve"), customRun) }).Should(gomega.Succeed())
		must(ns.setCondition(customRun, "Succeeded"))
		ns.expectExactSize(run)
	})

	ginkgo.It("is not misled by labels that taskRunSpecs overrides", func() {
		ns.queue("cpu=3")
		run := ns.submit(ns.quickRun("run", task("small", "cpu=1"), task("large", "cpu=2")).TaskRunSpec(tektonv1.PipelineTaskRunSpec{
			PipelineTaskName: "large",
			Metadata: &tektonv1.PipelineTaskMetadata{Labels: map[string]string{
				pipeline.PipelineTaskLabelKey: "small", pipeline.PipelineRunLabelKey: "other", tekton.HoldTasksLabel: "false",
			}},
		}))
		ns.expectSuccess(run)
		gomega.Expect(ns.workload(run).Generation).To(gomega.BeEquivalentTo(1))
		gomega.Expect(ns.pods(func(pod audit.Pod) bool { return pod.Run() == "other" })).To(
			gomega.ConsistOf(gomega.HaveField("Labels", gomega.HaveKeyWithValue("kueue.x-k8s.io/podset", "large"))))
	})

	ginkgo.When("the run turns out larger than it was sized", func() {
		ginkgo.It("keeps the Pod of an edited Task gated, and resumes at the new size without using up the task's timeout", func() {
			ns.queue("cpu=4")
			edited := ns.createTask("edited", testingrun.TaskSpec("cpu=1"))
			run := ns.submit(ns.run("run", task("first", "cpu=1"), testingrun.MakeTaskRef("second", "edited").After("first").WithTimeout(5*time.Second)))
			ns.awaitRunning(run, "first")
			original := ns.workload(run)
			other := ns.submit(ns.run("other", task("a", "cpu=2")))
			ns.awaitRunning(other, "a")

			ns.update(edited, func() { edited.Spec = testingrun.TaskSpec("cpu=3") })
			ns.finish(run, "first")
			ns.expectEvent(run, "Resizing", `task "second" has a Pod that requests 3 of cpu, and 1 is reserved`)
			ns.expectReserved("2")
			gomega.Consistently(ns.startedTasks).WithArguments(run).WithTimeout(7 * time.Second).Should(gomega.ConsistOf("first"))

			ns.finish(other, "a")
			ns.finish(run, "second")
			ns.expectSuccess(run)
			ns.expectPeak("cpu=3")
			gomega.Expect(ns.workload(run).UID).To(gomega.Equal(original.UID), "the run keeps its place in line")
			gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf("first", "second"))
		})

		ginkgo.It("makes room for an injected sidecar", func() {
			needsPolicies()
			ns.queue("cpu=4")
			ns.createYAML(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        [JSONPatch{op: 'add', path: '/spec/containers/-', value: {'name': dyn('proxy'), 'image': dyn('proxy'), 'resources': dyn({'requests': {'cpu': '1'}})}}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s}`, ns.name))
			gomega.Eventually(func() ([]corev1.Container, error) {
				probe := testingpod.MakePod("probe", ns.name).Obj()
				err := ns.Create(ctx, probe, dryRun)
				return probe.Spec.Containers, err
			}).Should(gomega.HaveLen(2))

			runs := ns.burst(3, ns.quickRun("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")))
			ns.expectSuccess(runs...)
			ns.expectWithin("cpu=4")
			gomega.Expect(requestsOf(podSet(ns.workload(runs[0]), "b"))).To(equalResources(resources("cpu=2")))
		})

		ginkgo.It("makes room for a task that was added to the Pipeline while the run was queued", func() {
			ns.queue("cpu=3")
			job := ns.occupy("3")
			ns.awaitOccupant(job)
			edited := &tektonv1.Pipeline{ObjectMeta: ns.meta("edited"), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(task("a", "cpu=1"))}}
			ns.create(edited)
			run := ns.submit(ns.quickRun("run").PipelineRef("edited"))
			ns.workload(run)
			ns.update(edited, func() { edited.Spec.Tasks = testingrun.Tasks(task("a", "cpu=1"), task("b", "cpu=2")) })
			ns.vacate(job)
			ns.expectSuccess(run)
			gomega.Expect(requestsOf(podSet(ns.workload(run), "b"))).To(equalResources(resources("cpu=2")))
		})
	})

	ginkgo.When("a run has child runs", func() {
		parent := func(name string) *testingrun.RunWrapper {
			return ns.quickRun(name, testingrun.MakeChildPipeline("child", task("inner", "cpu=2")), task("outer", "cpu=2").After("child"))
		}
		ginkgo.BeforeEach(func() { ns.configureTekton(map[string]string{"enable-api-fields": "alpha"}, nil) })

		ginkgo.It("gives a child its own Workload and no run slot, ahead of runs that wait for the slot", func() {
			ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=100 tekton.dev/pipelineruns=1")).QueueingStrategy(kueue.StrictFIFO))
			first := ns.submit(ns.quickRun("first", task("wait", "cpu=1"), testingrun.MakeChildPipeline("child", task("inner", "cpu=2")).After("wait")).
				Annotation(sandbox.DurationAnnotation, "3s"))
			gomega.Eventually(ns.startedTasks).WithArguments(first).ShouldNot(gomega.BeEmpty())
			// Creation times have whole seconds.
			time.Sleep(time.Second)
			second := ns.submit(parent("second"))
			ns.expectSuccess(first, second)
			wl := ns.expectExactSize(&tektonv1.PipelineRun{ObjectMeta: ns.meta("first-child")})
			gomega.Expect(requestsOf(&wl.Spec.PodSets[0])).To(gomega.BeEmpty())
			gomega.Expect(ns.workloads()).To(gomega.HaveLen(4))
		})

		ginkgo.It("finishes although the parents' later tasks fill the queue", func() {
			ns.queue("cpu=2")
			ns.expectSuccess(ns.burst(2, parent("parent"))...)
			ns.expectPeak("cpu=2")
			ns.expectNothingLeft()
		})

		for _, status := range []tektonv1.PipelineRunSpecStatus{tektonv1.PipelineRunSpecStatusCancelled, tektonv1.PipelineRunSpecStatusStoppedRunFinally} {
			ginkgo.It("does not start the queued child of a run that is "+string(status), func() {
				ns.queue("cpu=1")
				run := ns.submit(ns.quickRun("run", testingrun.MakeChildPipeline("child", task("inner", "cpu=2"))).Reservation(tekton.LargestTask))
				child := &tektonv1.PipelineRun{ObjectMeta: ns.meta("run-child")}
				ns.expectEvent(child, "Queued", `Task "inner" can never fit`)
				ns.setSpecStatus(run, status)
				ns.expectFailure(child, "Cancelled", "")
			})
		}
	})
})
