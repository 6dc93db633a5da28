package e2e

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/test/harness"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

func (a *admin) copyPlatform() {
	ginkgo.GinkgoHelper()
	must(os.CopyFS(filepath.Join(a.dir, "platform"), os.DirFS(filepath.Join(harness.Root(), "examples", "platform"))))
	a.must("sh", "-c", `rm -rf platform/charts && mkdir platform/charts && cp "$0" platform/charts`, a.chart)
}

var _ = ginkgo.Describe("The example platform", install, func() {
	ginkgo.It("renders nothing of Kueue when that is off, and has the same Pipelines as a kustomize base", func() {
		a := newAdmin()
		a.copyPlatform()
		objects := parseObjects(a.template("platform", "--set", "kueue.enabled=false"))
		gomega.Expect(objects).To(gomega.HaveEach(gomega.WithTransform((*unstructured.Unstructured).GetName, gomega.BeElementOf("kueue-runs", "checks"))))
		pipelines := slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool {
			object.SetNamespace("")
			return object.GetKind() != "Pipeline"
		})
		gomega.Expect(pipelines).To(gomega.And(gomega.HaveLen(1), gomega.Equal(parseObjects(a.try("kubectl", "kustomize", "platform/pipelines")))))
	})

	ginkgo.It("sends its runs to Tekton or through a queue, by one value", func() {
		b := startBareCluster()
		b.copyPlatform()
		ns := b.namespace("ci")
		var seen []string
		nextRun := func(enabled string) *tektonv1.PipelineRun {
			ginkgo.GinkgoHelper()
			b.must("helm", "upgrade", "--install", "platform", "platform", "--namespace", "platform", "--create-namespace",
				"--set", "controller.image="+platformImage+",runNamespace=ci,kueue-tekton.queues.namespaces={ci},kueue.enabled="+enabled)
			var runs tektonv1.PipelineRunList
			gomega.Eventually(func() ([]tektonv1.PipelineRun, error) {
				err := b.List(ctx, &runs, client.InNamespace(ns.name))
				runs.Items = slices.DeleteFunc(runs.Items, func(run tektonv1.PipelineRun) bool { return slices.Contains(seen, run.Name) })
				return runs.Items, err
			}).Should(gomega.HaveLen(1))
			seen = append(seen, runs.Items[0].Name)
			return &runs.Items[0]
		}
		expectDirect := func() {
			ginkgo.GinkgoHelper()
			run := nextRun("false")
			ns.expectSuccess(run)
			gomega.Expect(run.Labels).To(gomega.And(gomega.Not(gomega.HaveKey(constants.QueueLabel)), gomega.HaveKeyWithValue("app.kubernetes.io/version", "1.0.0")))
			gomega.Expect(b.must("kubectl", "get", "deployments", "--namespace", "platform", "-o", "name")).To(gomega.Equal("deployment.apps/platform-runs\n"))
		}

		expectDirect()
		gomega.Expect(b.must("kubectl", "get", "customresourcedefinitions")).NotTo(gomega.ContainSubstring("kueue"))
		gomega.Expect(ns.expectExactSize(nextRun("true")).Spec.QueueName).To(gomega.BeEquivalentTo("platform"))
		expectCleanLog(b.awaitManager("platform"))
		expectDirect()
	})
})
