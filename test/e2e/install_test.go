package e2e

import (
	"os"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingpod "sigs.k8s.io/kueue/pkg/util/testingjobs/pod"
)

var _ = ginkgo.Describe("Installation", func() {
	ginkgo.It("works before Tekton is installed, picks Tekton up later, and says when a policy is missing", func() {
		needsPolicies()
		c := startCluster("", true)
		ns := c.newNamespace()
		ns.queue("cpu=1")
		job := ns.occupy("1")
		ns.awaitOccupant(job)
		ns.vacate(job)

		must(c.Delete(ctx, &admissionv1.MutatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: tekton.GatePodsPolicy}}))
		binding := &admissionv1.ValidatingAdmissionPolicyBinding{}
		must(c.Get(ctx, client.ObjectKey{Name: tekton.RequireGatePolicy}, binding))
		must(c.Delete(ctx, binding))
		// Kueue can notice this CRD before an install has created the others.
		gomega.Expect(ns.kubectl("create", "-f", filepath.Join(c.Bin, "share", "tekton", "300-crds", "300-pipelinerun.yaml"))).To(gomega.ContainSubstring("created"))
		gomega.Eventually(os.ReadFile).WithArguments(c.Log(sandbox.Kueue)).Should(gomega.ContainSubstring("API now available"))
		must(c.Start(ctx, sandbox.Tekton))
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1")))
		ns.expectEvent(run, "Blocked", tekton.GatePodsPolicy+" or its binding is missing")
		gomega.Expect(os.ReadFile(c.Log(sandbox.Kueue))).To(gomega.ContainSubstring("No PipelineRun will be started"))
		gomega.Expect(ns.workloads()).To(gomega.HaveLen(1), "only the Job has one")

		binding.ObjectMeta = metav1.ObjectMeta{Name: binding.Name}
		ns.create(binding)
		ns.expectExactSize(run)
	})

	ginkgo.It("leaves runs to Tekton while the framework is off, and their Pods to the Pod framework", func() {
		ns := startCluster("integrations: {frameworks: [batch/job]}", false).newNamespace()
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1")).Label(tekton.HoldTasksLabel, "true"))
		ns.expectSuccess(run)
		gomega.Expect(ns.workloads()).To(gomega.BeEmpty())

		must(ns.Stop(sandbox.Kueue))
		must(os.WriteFile(ns.Config, []byte("integrations: {frameworks: [pod]}"), 0o600))
		must(ns.Start(ctx, sandbox.Kueue))
		ns.queue("cpu=1")
		ns.create(utiltestingapi.MakeLocalQueue("default", ns.name).ClusterQueue(ns.name).Obj())
		gomega.Eventually(func() ([]corev1.PodSchedulingGate, error) {
			pod := testingpod.MakePod("task", ns.name).Label(pipeline.TaskRunLabelKey, "task").Obj()
			err := ns.Create(ctx, pod, dryRun)
			return pod.Spec.SchedulingGates, err
		}).ShouldNot(gomega.BeEmpty())
	})
})
