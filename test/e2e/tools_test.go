package e2e

import (
	"fmt"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// These specs make the writes of Triggers, Chains and Results, so that they need none of those built.

// markAsResults gives a run or a TaskRun the finalizers of Results and Chains, and an annotation, with a server-side apply as they do.
func (ns *namespace) markAsResults(kind, name string) {
	ginkgo.GinkgoHelper()
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(tektonv1.SchemeGroupVersion.WithKind(kind))
	object.SetNamespace(ns.name)
	object.SetName(name)
	object.SetFinalizers([]string{"results.tekton.dev/" + strings.ToLower(kind), "chains.tekton.dev/" + strings.ToLower(kind)})
	object.SetAnnotations(map[string]string{"results.tekton.dev/record": ns.name + "/results/a/records/" + name})
	must(ns.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), client.FieldOwner("tekton-results-watcher")))
}

var _ = ginkgo.Describe("Beside the tools around Tekton,", long, inCI, func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=1")
	})

	ginkgo.It("runs that are deleted while queued or running hold up no other, although finalizers keep them", func() {
		running := ns.submit(ns.run("running", matrix("a", "cpu=1", 2)))
		ns.awaitRunning(running, "a")
		ns.awaitHeld(running, "a-1")
		queued := ns.submit(ns.run("queued", task("a", "cpu=1")))
		ns.workload(queued)
		next := ns.submit(ns.quickRun("next", task("a", "cpu=1")))
		for _, run := range []*tektonv1.PipelineRun{queued, running, next} {
			ns.markAsResults("PipelineRun", run.Name)
		}
		ns.markAsResults("TaskRun", "running-a-0")
		ns.markAsResults("TaskRun", "running-a-1")
		ns.expectNoStart(running, "a")

		must(ns.Delete(ctx, queued))
		must(ns.Delete(ctx, running))
		ns.finish(running, "a")
		ns.expectSuccess(next)
		gomega.Expect(ns.startedTasks(queued)).To(gomega.BeEmpty())
		gomega.Expect(ns.startedTasks(running)).To(gomega.ConsistOf("a"))
		ns.expectPeak("cpu=1")
		ns.expectReserved("0")
	})

	ginkgo.DescribeTable("the run of a TriggerTemplate is queued", func(version string) {
		ns.createTask("build", testingrun.TaskSpec("cpu=1"))
		ns.createYAML(fmt.Sprintf(`
apiVersion: tekton.dev/%s
kind: PipelineRun
metadata:
  generateName: push-
  labels: {%s: %s, triggers.tekton.dev/eventlistener: hooks, triggers.tekton.dev/trigger: push, triggers.tekton.dev/triggers-eventid: "1"}
  annotations: {%s: 1ms}
spec: {pipelineSpec: {tasks: [{name: a, taskRef: {name: build}}]}}`, version, constants.QueueLabel, queueName, sandbox.DurationAnnotation))
		var list tektonv1.PipelineRunList
		must(ns.List(ctx, &list, client.InNamespace(ns.name)))
		ns.expectExactSize(&list.Items[0])
	},
		ginkgo.Entry("as v1", "v1"),
		ginkgo.Entry("as v1beta1", "v1beta1"),
	)
})
