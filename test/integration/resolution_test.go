package integration

import (
	"encoding/base64"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// answer plays a resolver, for the one request that is open.
func (ns *namespace) answer(content string) {
	ginkgo.GinkgoHelper()
	var request *resolutionv1beta1.ResolutionRequest
	gomega.Eventually(func() (open int) {
		var list resolutionv1beta1.ResolutionRequestList
		must(ns.List(ctx, &list, client.InNamespace(ns.name)))
		for i := range list.Items {
			if !list.Items[i].IsDone() {
				request, open = &list.Items[i], open+1
			}
		}
		return open
	}).Should(gomega.Equal(1))
	ns.setStatus(request, func() {
		request.Status.Data = base64.StdEncoding.EncodeToString([]byte(content))
		request.Status.Source, request.Status.RefSource = &tektonv1.RefSource{}, &tektonv1.RefSource{} //nolint:staticcheck // The CRD requires both.
		request.Status.MarkSucceeded()
	})
}

var _ = ginkgo.Describe("Remote resolution", func() {
	var (
		ns  *namespace
		run *tektonv1.PipelineRun
	)
	ginkgo.BeforeEach(func() {
		ns = newNamespace("cpu=4")
		run = ns.submit(ns.run("run").RemotePipeline("git", testingrun.Param("pathInRepo", "pipeline.yaml")))
		ns.answer(`{apiVersion: tekton.dev/v1, kind: Pipeline, spec: {tasks: [{name: a, taskRef: {resolver: git, params: [{name: pathInRepo, value: a.yaml}]}}]}}`)
	})

	ginkgo.It("sizes a run from the answers, and holds no quota before the last", func() {
		ns.expectEvent(run, "ResolvingReferences", "resolvers")
		gomega.Consistently(ns.workloadsOf).WithArguments(run).Should(gomega.BeEmpty())
		ns.answer(`{apiVersion: tekton.dev/v1, kind: Task, spec: {steps: [{image: step, computeResources: {requests: {cpu: 3}}}]}}`)
		podSet := ns.workloadOf(run).Spec.PodSets[1]
		gomega.Expect(podSet.Name).To(gomega.BeEquivalentTo("a"))
		gomega.Expect(podSet.Template.Spec.Containers[0].Resources.Requests.Cpu().Value()).To(gomega.BeEquivalentTo(3))
		await(ns, run, "released", isReleased)
	})

	ginkgo.It("fails a run whose answer is of another kind", func() {
		ns.answer(`{apiVersion: v1, kind: ConfigMap}`)
		ns.expectFailure(run, "CouldntGetTask", "did not return a Task")
	})
})
