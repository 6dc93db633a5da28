package e2e

import (
	"fmt"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// unevenSteps makes a task "a" that requests 3 CPUs and 3Gi, and its largest step of each has two thirds of that.
func unevenSteps() *testingrun.TaskWrapper {
	return testingrun.MakeTaskOf("a", tektonv1.TaskSpec{Steps: []tektonv1.Step{
		testingrun.Step("compile", testingrun.Requests("cpu=2 memory=1Gi")), testingrun.Step("link", testingrun.Requests("cpu=1 memory=2Gi")),
	}})
}

func largestStep(run *testingrun.RunWrapper) *testingrun.RunWrapper {
	return run.Annotation(tekton.StepRequestsAnnotation, string(tekton.LargestStep))
}

var _ = ginkgo.Describe("Asking for the largest step", anyVersion, func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })
	expectSize := func(run *tektonv1.PipelineRun, want string) {
		ginkgo.GinkgoHelper()
		gomega.Expect(requestsOf(podSet(ns.expectExactSize(run), "a"))).To(equalResources(resources(want)))
	}

	ginkgo.It("fits a task and its retry in a queue that their sum would not, if the Pipeline says so", func() {
		ns.queue("cpu=2 memory=2Gi")
		pipeline := &tektonv1.Pipeline{ObjectMeta: ns.meta("ci"), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(unevenSteps().WithRetries(1))}}
		pipeline.Annotations = map[string]string{tekton.StepRequestsAnnotation: "Largest"}
		ns.create(pipeline)
		run := ns.submit(ns.run("run").PipelineRef("ci"))
		ns.finishPod(ns.awaitRunning(run, "a"), "1")
		ns.finish(run, "a")
		expectSize(run, "cpu=2 memory=2Gi")
	})

	ginkgo.It("keeps to a LimitRange's ratio", func() {
		ns.queue(plenty)
		ns.limitRange(corev1.LimitRangeItem{Default: resources("cpu=2400m"), DefaultRequest: resources("cpu=1200m"), MaxLimitRequestRatio: resources("cpu=2")})
		heavy := unevenSteps()
		heavy.TaskSpec.Steps[1].ComputeResources = testingrun.Requests("cpu=2 memory=2Gi")
		expectSize(ns.submit(largestStep(ns.quickRun("run", heavy))), "cpu=2400m memory=2Gi")
	})

	ginkgo.It("charges a Guaranteed Pod its sum", func() {
		ns.queue(plenty)
		ns.limitRange(corev1.LimitRangeItem{Default: resources("cpu=1 memory=1Gi")})
		guaranteed := unevenSteps()
		for i := range guaranteed.TaskSpec.Steps {
			step := &guaranteed.TaskSpec.Steps[i].ComputeResources
			step.Limits = step.Requests
		}
		expectSize(ns.submit(largestStep(ns.quickRun("run", guaranteed))), "cpu=3 memory=3Gi")
	})

	ginkgo.It("charges the sum, and says why, if a policy forbids resizing", func() {
		ns.queue("cpu=3 memory=3Gi")
		ns.createYAML(fmt.Sprintf(`
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}
    resourceRules: [{operations: [UPDATE, CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/resize, configmaps]}]
  validations: [{expression: "false", message: no resizing here}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec: {policyName: %[1]s, validationActions: [Deny]}`, ns.name))
		gomega.Eventually(func() error { return ns.Create(ctx, &corev1.ConfigMap{ObjectMeta: ns.meta("probe")}, dryRun) }).ShouldNot(gomega.Succeed())
		run := ns.submit(largestStep(ns.quickRun("run", unevenSteps())))
		ns.expectSuccess(run)
		ns.expectEvent(run, "NotTrimmed", "no resizing here")
		gomega.Expect(requestsOf(podSet(ns.workload(run), "a"))).To(equalResources(ns.started(run, "a")[0].Requests()))
	})
})

var _ = ginkgo.Describe("On the real node, a trimmed step", realNode, inCI, func() {
	ginkgo.It("can use its own full request, and reaches its own limit", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=300m memory=100Mi")
		const (
			fill  = `dd if=/dev/zero of=/dev/null bs=%dM count=1`
			quota = `cat /sys/fs/cgroup/cpu/cpu.cfs_quota_us /sys/fs/cgroup/cpu.max 2>/dev/null; `
		)
		steps := scripted("a", quota+fmt.Sprintf(fill, 95), fmt.Sprintf(fill, 160), fmt.Sprintf(fill, 400))
		for i := range steps.TaskSpec.Steps {
			steps.TaskSpec.Steps[i].ComputeResources = corev1.ResourceRequirements{Requests: resources("cpu=300m memory=100Mi"), Limits: resources("cpu=500m memory=200Mi")}
		}
		run := ns.submit(largestStep(ns.run("run", steps)))
		ns.expectFailure(run, "Failed", "")
		// The trimmed requests are in bytes, and so is their sum.
		ns.expectPeak(fmt.Sprint("cpu=300m memory=", 100<<20))
		gomega.Eventually(func() (codes []int32) {
			for _, status := range ns.started(run, "a")[0].Status.ContainerStatuses {
				if ended := status.State.Terminated; ended != nil {
					codes = append(codes, min(ended.ExitCode, 1))
				}
			}
			return codes
		}).WithPolling(time.Second).Should(gomega.Equal([]int32{0, 0, 1}))
		log, err := ns.kubectl("logs", "run-a-pod", "--container", "step-s0")
		must(err)
		gomega.Expect(strings.Fields(log)).To(gomega.ContainElement("50000"), "the step's CPU limit")
	})
})
