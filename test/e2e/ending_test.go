package e2e

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

var _ = ginkgo.Describe("A run that Kueue fails", func() {
	ginkgo.It("is no longer Pending and has a start time, and Tekton has made nothing for it", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=1")
		ns.createPipeline("sound", task("a", "cpu=1"), testingrun.MakeCustomTask("approve"))
		runs := map[string]*testingrun.RunWrapper{
			"CouldntGetPipeline": ns.run("no-pipeline").PipelineRef("absent").Timeout(2 * time.Second),
			"CouldntGetTask":     ns.run("no-task", task("a", ""), testingrun.MakeTaskRef("b", "absent")).Timeout(2 * time.Second),
			"InvalidAnnotation": ns.run("only-kueue-objects").PipelineRef("sound").Annotation(tekton.InterruptibleTasksAnnotation, "typo").
				TaskRunSpec(tektonv1.PipelineTaskRunSpec{PipelineTaskName: "a", ServiceAccountName: "default"}),
		}
		for _, run := range runs {
			ns.submit(run)
		}
		for reason, run := range runs {
			ns.expectFailure(run.Obj(), reason, map[bool]string{true: "typo", false: "create it or correct the name"}[reason == "InvalidAnnotation"])
			gomega.Expect(run.Spec.Status).To(gomega.BeEmpty())
			gomega.Expect(run.Status.StartTime).NotTo(gomega.BeNil())
			gomega.Expect(run.Status.CompletionTime).NotTo(gomega.BeNil())
			// Other tools must be able to mark it.
			must(ns.patch(run.Obj(), `{"metadata":{"labels":{"seen":"true"}}}`))
		}
		gomega.Expect(runs["InvalidAnnotation"].Status.PipelineSpec).To(gomega.BeNil())
		gomega.Consistently(ns.kubectl).WithArguments("get", "taskruns,customruns,workloads", "-o", "name").Should(gomega.BeEmpty())
	})
})

var _ = ginkgo.Describe("The finally tasks of a queued run", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=1")
	})

	ginkgo.It("can tell a task that a graceful stop cancelled while it waited for quota from one that failed", func() {
		if !hasPendingTaskRuns() {
			ginkgo.Skip("a task that waits as a gated Pod is not cancelled by a graceful stop")
		}
		last := task("last", "cpu=1")
		last.Params = tektonv1.Params{testingrun.Param("status", "$(tasks.a.status) $(tasks.b.status) $(tasks.b.reason)")}
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1")).Finally(last))
		ns.awaitRunning(run, "a")
		ns.awaitHeld(run, "b")
		ns.setSpecStatus(run, tektonv1.PipelineRunSpecStatusStoppedRunFinally)
		ns.finish(run, "a", "last")
		ns.expectFailure(run, "Cancelled", "")
		gomega.Expect(ns.taskRun("run-last").Spec.Params[0].Value.StringVal).To(gomega.Equal("Succeeded Failed TaskRunCancelled"))
		gomega.Expect(ns.startedTasks(run)).To(gomega.Equal([]string{"a", "last"}))
		ns.expectNothingLeft()
	})

	ginkgo.It("run after a task whose Pod names a priority class that does not exist", func() {
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1")).Finally(task("last", "cpu=1")).
			TaskRunSpec(tektonv1.PipelineTaskRunSpec{PipelineTaskName: "a", PodTemplate: &pod.Template{PriorityClassName: new("absent")}}))
		ns.expectFailure(run, "Failed", "Failed: 1")
		ns.awaitTaskReason("run-a", "PodCreationFailed")
		gomega.Expect(ns.startedTasks(run)).To(gomega.Equal([]string{"last"}))
	})
})

var _ = ginkgo.Describe("A change of Tekton's default Pod template", func() {
	ginkgo.It("keeps no run and no TaskRun from being released or cancelled", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=1 tekton.dev/pipelineruns=1")
		started := ns.submit(ns.run("started", task("m", "cpu=1").WithMatrix(testingrun.ArrayParam("p", "a", "b"))))
		ns.awaitRunning(started, "m")
		ns.awaitHeld(started, "m-1")
		queued, cancelled := ns.submit(ns.quickRun("queued", task("a", "cpu=1"))), ns.submit(ns.run("cancelled", task("a", "cpu=1")))
		ns.configureTekton(nil, map[string]string{"default-pod-template": "enableServiceLinks: false"})

		gomega.Expect(ns.patch(queued.DeepCopy(), `{"spec":{"taskRunTemplate":{"serviceAccountName":"other"}}}`)).To(gomega.MatchError(gomega.ContainSubstring("only status updates")))
		ns.setSpecStatus(cancelled, tektonv1.PipelineRunSpecStatusCancelled)
		ns.finish(started, "m", "m")
		ns.expectSuccess(started, queued)
		ns.expectFailure(cancelled, "Cancelled", "")
		ns.expectNothingLeft()
	})
})

var _ = ginkgo.Describe("A run that Tekton does not end", long, func() {
	ginkgo.It("gives its slot back if Tekton cannot cancel its child run", func() {
		ns := shared.newNamespace()
		ns.configureTekton(map[string]string{"enable-api-fields": "alpha"}, nil)
		ns.queue("cpu=2 tekton.dev/pipelineruns=1")
		parent := ns.submit(ns.run("parent", testingrun.MakeChildPipeline("child", task("a", "cpu=1"))))
		ns.awaitRunning(ns.run("parent-child").Obj(), "a")
		next := ns.submit(ns.quickRun("next", task("a", "cpu=1")))
		ns.setSpecStatus(parent, tektonv1.PipelineRunSpecStatusCancelled)
		ns.expectEvent(parent, "NotEnded", "had errors trying to cancel")
		ns.expectSuccess(next)
	})

	ginkgo.It("stops its Pods and gives its quota back if it times out while Tekton is down", func() {
		ns := startCluster("", false).newNamespace()
		ns.queue("cpu=1")
		run := ns.submit(ns.run("run", task("a", "cpu=1")).Timeout(10 * time.Second))
		ns.awaitRunning(run, "a")
		must(ns.Stop(sandbox.Tekton))
		ns.expectEvent(run, "NotEnded", "See that Tekton is running")
		ns.expectReserved("0")
		gomega.Expect(ns.meter.Pods()).To(gomega.ConsistOf(gomega.HaveField("Ended", gomega.Not(gomega.BeZero()))))
		must(ns.Start(ctx, sandbox.Tekton))
		ns.expectFailure(run, "PipelineRunTimeout", "")
	})

	ginkgo.It("gives its quota back while a feature flag that it needs is off, and goes on when that is on again", func() {
		ns := shared.newNamespace()
		ns.configureTekton(map[string]string{"enable-param-enum": "true"}, nil)
		ns.queue("cpu=1 tekton.dev/pipelineruns=1")
		needsFlag := task("a", "cpu=1")
		needsFlag.TaskSpec.Params = tektonv1.ParamSpecs{{Name: "p", Enum: []string{"x"}, Default: tektonv1.NewStructuredValues("x")}}
		// Only the TaskRun of this run has the enum in its spec.
		ns.createPipeline("pipeline", needsFlag)
		started := ns.submit(ns.run("started").PipelineRef("pipeline"))
		ns.awaitRunning(started, "a")
		queued := ns.submit(ns.quickRun("queued", needsFlag))
		ns.workload(queued)
		plain := ns.submit(ns.quickRun("plain", task("a", "cpu=1")))

		ns.setTektonConfig(nil, nil)
		ns.finish(started, "a")
		ns.expectSuccess(plain)
		ns.expectExplained(started, "refuses every update of started-a")
		ns.expectExplained(queued, "refuses every update of queued")
		ns.expectReserved("0")

		ns.setTektonConfig(map[string]string{"enable-param-enum": "true"}, nil)
		ns.expectSuccess(started, queued)
		ns.expectNothingLeft()
		ns.expectPeak("cpu=1")
	})

	ginkgo.It("fails a task whose TaskRun Tekton refuses to update, and goes on to finally", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=1")
		ns.refuseRelease("taskruns", &tektonv1.TaskRun{
			ObjectMeta: ns.meta("run-b"), Spec: tektonv1.TaskRunSpec{TaskSpec: new(testingrun.TaskSpec("")), Status: tektonv1.TaskRunSpecStatusPending},
		})
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1"), task("b", "cpu=1").After("a").WithRetries(1)).Finally(task("last", "cpu=1")))
		ns.expectEvent(run, "Blocked", "not this one")
		ns.expectFailure(run, "Failed", "Failed: 1")
		ns.awaitTaskReason("run-b", "CouldntStart")
		ns.expectEvent(run, "EndingTaskRun", "not this one")
		gomega.Expect(ns.startedTasks(run)).To(gomega.Equal([]string{"a", "last"}))
		ns.expectNothingLeft()
	})
})

// refuseRelease has the API server refuse to change the spec of any object with the name of the probe, which must be Pending.
func (ns *namespace) refuseRelease(resource string, probe client.Object) {
	ginkgo.GinkgoHelper()
	policy := &admissionv1.ValidatingAdmissionPolicy{ObjectMeta: metav1.ObjectMeta{Name: ns.name}, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		MatchConstraints: &admissionv1.MatchResources{
			NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: ns.name}},
			ResourceRules: []admissionv1.NamedRuleWithOperations{{ResourceNames: []string{probe.GetName()}, RuleWithOperations: admissionv1.RuleWithOperations{
				Operations: []admissionv1.OperationType{admissionv1.Update},
				Rule:       admissionv1.Rule{APIGroups: []string{"tekton.dev"}, APIVersions: []string{"v1"}, Resources: []string{resource}},
			}}},
		},
		Validations: []admissionv1.Validation{{Expression: "object.spec == oldObject.spec", Message: "not this one", Reason: new(metav1.StatusReasonForbidden)}},
	}}
	ns.create(policy, &admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: ns.name}, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: ns.name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}})
	ginkgo.DeferCleanup(func() { must(ns.Delete(ctx, policy)) })
	ns.create(probe)
	gomega.Eventually(func() error {
		return ns.Patch(ctx, probe, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"status":null}}`)), dryRun)
	}).Should(gomega.MatchError(gomega.ContainSubstring("not this one")))
	must(ns.Delete(ctx, probe))
}
