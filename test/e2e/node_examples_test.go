package e2e

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// tektonExample is a file of Tekton's, with its shell images replaced by the node's.
type tektonExample struct {
	name    string
	objects []*unstructured.Unstructured
}

var (
	shellImage = regexp.MustCompile(`image: (mirror\.gcr\.io/(ubuntu|bash|alpine|busybox)(:\S+)?|cgr\.dev/chainguard/busybox\S*)(\s)`)
	// offlineKinds leave nothing outside their namespace.
	offlineKinds = []string{"ConfigMap", "LimitRange", "PersistentVolumeClaim", "Pipeline", "PipelineRun", "Secret", "ServiceAccount", "StepAction", "Task", "TaskRun"}
)

// needsMoreThanTheNode reports whether any part of an object names a resolver, another image or other nodes, or makes Tekton ask a registry for a command.
func needsMoreThanTheNode(part any) bool {
	switch part := part.(type) {
	case []any:
		return slices.ContainsFunc(part, needsMoreThanTheNode)
	case map[string]any:
		if image, found := part["image"]; part["resolver"] != nil || part["nodeSelector"] != nil || found && image != node.BashImage {
			return true
		}
		steps, _ := part["steps"].([]any)
		if part["kind"] == "StepAction" {
			steps = []any{part["spec"]}
		}
		for _, step := range steps {
			if fields, _ := step.(map[string]any); fields["command"] == nil && fields["script"] == nil && fields["ref"] == nil {
				return true
			}
		}
		for _, child := range part {
			if needsMoreThanTheNode(child) {
				return true
			}
		}
	}
	return false
}

// offlineExamples leaves out those that Tekton's own CI does, which need a cluster that was prepared for them.
func offlineExamples() (examples []tektonExample) {
	root := inBin("share", "tekton-examples")
	files, _ := filepath.Glob(root + "/*/*.yaml")
	deeper, _ := filepath.Glob(root + "/*/*a/*.yaml")
	for _, file := range append(files, deeper...) {
		text, err := os.ReadFile(file)
		if err != nil {
			panic(err)
		}
		objects, err := manifest.Parse(shellImage.ReplaceAll(text, []byte("image: "+node.BashImage+"$4")))
		if err != nil {
			panic(err)
		}
		if !slices.ContainsFunc(objects, func(object *unstructured.Unstructured) bool {
			return !slices.Contains(offlineKinds, object.GetKind()) || needsMoreThanTheNode(object.Object)
		}) {
			examples = append(examples, tektonExample{name: strings.TrimSuffix(file[len(root)+1:], ".yaml"), objects: objects})
		}
	}
	return examples
}

// asPipelineRun makes a run whose one task is the TaskRun, because a TaskRun by itself is not queued.
func asPipelineRun(object *unstructured.Unstructured) *unstructured.Unstructured {
	ginkgo.GinkgoHelper()
	var taskRun tektonv1.TaskRun
	must(runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &taskRun))
	spec := taskRun.Spec
	task := tektonv1.PipelineTask{Name: "task", TaskRef: spec.TaskRef, Params: spec.Params, Retries: spec.Retries, Timeout: spec.Timeout}
	if spec.TaskSpec != nil {
		task.TaskSpec = &tektonv1.EmbeddedTask{TaskSpec: *spec.TaskSpec}
	}
	pipeline := &tektonv1.PipelineSpec{}
	for _, binding := range spec.Workspaces {
		pipeline.Workspaces = append(pipeline.Workspaces, tektonv1.PipelineWorkspaceDeclaration{Name: binding.Name})
		task.Workspaces = append(task.Workspaces, tektonv1.WorkspacePipelineTaskBinding{Name: binding.Name})
	}
	pipeline.Tasks = []tektonv1.PipelineTask{task}
	run := &tektonv1.PipelineRun{ObjectMeta: taskRun.ObjectMeta, Spec: tektonv1.PipelineRunSpec{
		PipelineSpec: pipeline, Workspaces: spec.Workspaces,
		TaskRunTemplate: tektonv1.PipelineTaskRunTemplate{ServiceAccountName: spec.ServiceAccountName, PodTemplate: spec.PodTemplate},
		TaskRunSpecs:    []tektonv1.PipelineTaskRunSpec{{PipelineTaskName: task.Name, StepSpecs: spec.StepSpecs, SidecarSpecs: spec.SidecarSpecs, ComputeResources: spec.ComputeResources}},
	}}
	run.SetGroupVersionKind(run.GetGroupVersionKind())
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(run)
	must(err)
	return &unstructured.Unstructured{Object: content}
}

// submitExample returns the names of the example's runs.
func (ns *namespace) submitExample(e tektonExample, queued bool) (runs []string) {
	ginkgo.GinkgoHelper()
	for i, object := range e.objects {
		if object = object.DeepCopy(); object.GetKind() == "TaskRun" {
			object = asPipelineRun(object)
		}
		object.SetNamespace(ns.name)
		object.SetName(cmp.Or(object.GetName(), fmt.Sprint(object.GetGenerateName(), i)))
		if object.GetKind() == "PipelineRun" {
			if runs = append(runs, object.GetName()); queued {
				meta := metav1.ObjectMeta{Labels: object.GetLabels()}
				metav1.SetMetaDataLabel(&meta, constants.QueueLabel, queueName)
				object.SetLabels(meta.Labels)
			}
		}
		gomega.Expect(ns.Create(ctx, object)).To(gomega.Succeed(), e.name)
	}
	return runs
}

var _ = ginkgo.Describe("On the real node, Tekton's own examples end as they do with no queue:", realNode, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	const atOnce = 6
	var runs, succeeded int
	examples := offlineExamples()
	ginkgo.BeforeAll(func() {
		shared.newNamespace().configureTekton(map[string]string{
			"enable-api-fields": "alpha", "enable-artifacts": "true", "enable-cel-in-whenexpression": "true", "enable-param-enum": "true",
		}, nil)
	})

	for batch := range slices.Chunk(examples, atOnce) {
		var names []string
		for _, e := range batch {
			names = append(names, e.name)
		}
		ginkgo.It(strings.Join(names, ", "), func() {
			var queued, plain []*namespace
			var runNames [][]string
			for i, e := range batch {
				queued, plain = append(queued, shared.newNamespace()), append(plain, shared.newNamespace())
				queued[i].queue(plenty)
				plain[i].submitExample(e, false)
				runNames = append(runNames, queued[i].submitExample(e, true))
			}
			going := slices.Concat(queued, plain)
			gomega.Eventually(func() int {
				going = slices.DeleteFunc(going, (*namespace).allEnded)
				return len(going)
			}).WithTimeout(4*time.Minute).WithPolling(time.Second).Should(gomega.BeZero(), "some runs do not end")
			for i, e := range batch {
				for _, name := range runNames[i] {
					want := plain[i].outcomeOf(name)
					ginkgo.By(fmt.Sprintf("%s, %s: %s", e.name, name, want.Verdict))
					gomega.Expect(queued[i].outcomeOf(name)).To(gomega.BeComparableTo(want))
					if runs++; strings.HasPrefix(want.Verdict, "True") {
						succeeded++
					}
					queued[i].followLogs(name)()
				}
				queued[i].expectNothingLeft()
			}
		})
	}

	ginkgo.It("and nearly all succeed, so that the comparison is not one of two broken runs", func() {
		ginkgo.AddReportEntry(fmt.Sprintf("%d examples, with %d runs, of which %d succeeded", len(examples), runs, succeeded))
		gomega.Expect(len(examples)).To(gomega.BeNumerically(">=", 55))
		gomega.Expect(succeeded).To(gomega.BeNumerically(">=", runs*9/10))
	})
})
