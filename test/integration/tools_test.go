package integration

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/workload"
)

// These specs make the writes that the tools around Tekton make.

const pac = "pipelinesascode.tekton.dev/"

var _ = ginkgo.Describe("A release by Pipelines-as-Code", func() {
	ginkgo.It("does not erase the cancel of a run that waited for it", func() {
		ns := newNamespace("cpu=1")
		run := ns.submit(ns.run("run", task("a", "")).SpecStatus(tektonv1.PipelineRunSpecStatusPending))
		ns.update(run, func() { run.Spec.Status = tektonv1.PipelineRunSpecStatusCancelledRunFinally })
		must(ns.Patch(ctx, run, client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"labels":{"`+pac+`state":"started"}},"spec":{"status":""}}`))))
		gomega.Expect(run.IsGracefullyCancelled()).To(gomega.BeTrue())
		gomega.Expect(run.Labels).To(gomega.HaveKeyWithValue(pac+"state", "started"))
	})
})

var _ = ginkgo.Describe("A hub with the tools around Tekton", func() {
	var ns, there *namespace
	ginkgo.BeforeEach(func() {
		ns = newNamespace("cpu=1", sandbox.MultiKueueCheck)
		there = worker.createNamespace(metav1.ObjectMeta{Name: ns.name}, "cpu=2")
	})
	withGitSecret := func(name string) (*testingrun.RunWrapper, *corev1.Secret) {
		secret := &corev1.Secret{ObjectMeta: ns.meta("pac-gitauth-" + name), StringData: map[string]string{"git-provider-token": "token"}}
		ns.create(secret)
		run := ns.run(name, task("a", "")).Annotation(pac+"git-auth-secret", secret.Name)
		run.Spec.Workspaces = []tektonv1.WorkspaceBinding{{Name: "basic-auth", Secret: &corev1.SecretVolumeSource{SecretName: secret.Name}}}
		return run, secret
	}
	give := func(secret *corev1.Secret, to *tektonv1.PipelineRun) {
		ns.update(secret, func() { must(controllerutil.SetOwnerReference(to, secret, ns.Scheme())) })
	}
	copyOf := func(run *tektonv1.PipelineRun) *tektonv1.PipelineRun {
		remote := &tektonv1.PipelineRun{ObjectMeta: there.meta(run.Name)}
		await(there, remote, "released", isReleased)
		return remote
	}

	ginkgo.It("sends the git Secret of Pipelines-as-Code ahead of the run that comes to own it, and no other", func() {
		wrapper, secret := withGitSecret("owner")
		run := ns.submit(wrapper)
		await(ns, ns.workloadOf(run), "admitted", workload.IsAdmitted)
		give(secret, run)
		copyOf(run)
		must(there.Get(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{}))

		wrapper, secret = withGitSecret("thief")
		give(secret, run)
		copyOf(ns.submit(wrapper))
		gomega.Expect(there.Get(ctx, client.ObjectKeyFromObject(secret), &corev1.Secret{})).To(gomega.Satisfy(apierrors.IsNotFound))
	})

	ginkgo.It("keeps from the worker what would have its tools claim the copy, and names the run's Pipeline for tkn", func() {
		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("build"), Spec: *ns.run("", task("a", "")).Spec.PipelineSpec})
		claims := []string{pac + "state", "results.tekton.dev/record", "pruner.tekton.dev/ttlSecondsAfterFinished"}
		wrapper := ns.run("run").PipelineRef("build").Label(pac+"state", "started").Annotation(pac+"sha", "abc")
		for _, key := range claims {
			wrapper.Annotation(key, "1")
		}
		run := ns.submit(wrapper)
		gomega.Expect(run.Labels).To(gomega.HaveKeyWithValue(pipeline.PipelineLabelKey, "build"))
		remote := copyOf(run)
		gomega.Expect(remote.Annotations).To(gomega.And(gomega.HaveKey(pac+"sha"), gomega.Not(gomega.HaveKey(gomega.BeElementOf(claims)))))
		gomega.Expect(remote.Labels).NotTo(gomega.HaveKey(pac + "state"))
	})

	ginkgo.It("ends a queued run at a graceful cancel, unless it has finally tasks to run", func() {
		plain, tidy := ns.submit(ns.run("plain", task("a", "cpu=2"))), ns.submit(ns.run("tidy", task("a", "cpu=2")).Finally(task("last", "cpu=2")))
		for _, run := range []*tektonv1.PipelineRun{tidy, plain} {
			ns.workloadOf(run)
			ns.update(run, func() { run.Spec.Status = tektonv1.PipelineRunSpecStatusCancelledRunFinally })
		}
		ns.expectVerdict(plain, "Cancelled", "")
		expectToStay(ns, tidy, "queued", func(run *tektonv1.PipelineRun) bool { return !run.IsDone() })
	})
})
