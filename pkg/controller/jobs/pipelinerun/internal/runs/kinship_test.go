package runs

import (
	"testing"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmeta"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func TestKinship(t *testing.T) {
	type wrapper = *testingrun.RunWrapper
	member := func(name string, listed ...string) func(run, parent wrapper) {
		return func(run, parent wrapper) {
			run.Label(pipeline.PipelineTaskLabelKey, "each").Name = name
			for _, name := range listed {
				ref := tektonv1.ChildStatusReference{Name: name, PipelineTaskName: "each"}
				ref.Kind = GVK.Kind
				parent.Status.ChildReferences = append(parent.Status.ChildReferences, ref)
			}
		}
	}
	for name, tc := range map[string]struct {
		change func(run, parent wrapper)
		want   Kinship
	}{
		"the run of a child pipeline":              {func(_, _ wrapper) {}, TrueChild},
		"of one in finally":                        {func(run, _ wrapper) { run.Name = "parent-last" }, TrueChild},
		"a member of a matrix of them":             {member("parent-each-1", "parent-each-0", "parent-each-1"), TrueChild},
		"one that is not listed yet":               {member("parent-each-1"), PerhapsChild},
		"one more than the matrix has":             {member("parent-each-2", "parent-each-0", "parent-each-1"), NoChild},
		"a second run for one":                     {func(run, _ wrapper) { run.Label(pipeline.PipelineTaskLabelKey, "child").Name = "parent-child-1" }, NoChild},
		"a run for an ordinary task":               {func(run, _ wrapper) { run.Name = "parent-task" }, NoChild},
		"one in another queue":                     {func(run, _ wrapper) { run.Queue("other") }, NoChild},
		"the owner is an earlier run of that name": {func(_, parent wrapper) { parent.UID = "later" }, NoChild},
		"the owner is not queued":                  {func(_, parent wrapper) { delete(parent.Labels, tekton.HoldTasksLabel) }, NoChild},
		"the owner has not started":                {func(_, parent wrapper) { parent.SpecStatus(tektonv1.PipelineRunSpecStatusPending) }, NoChild},
		"the owner has ended":                      {func(_, parent wrapper) { parent.Status.MarkFailed("Failed", "") }, NoChild},
		"the owner runs on a worker":               {func(_, parent wrapper) { parent.Spec.ManagedBy = new(kueue.MultiKueueControllerName) }, NoChild},
		"the owner's pipeline has not been stored": {func(_, parent wrapper) { parent.Spec.PipelineSpec = nil }, PerhapsChild},
	} {
		child := testingrun.MakeChildPipeline
		parent := testingrun.MakePipelineRun("parent", "ns", testingrun.MakeTask("task", ""), child("child"), child("each").WithMatrix(testingrun.ArrayParam("p", "a", "b"))).
			Finally(child("last")).Queue("queue").Label(tekton.HoldTasksLabel, tekton.HoldTasksQueued)
		run := testingrun.MakePipelineRun("parent-child", "ns").Queue("queue")
		run.OwnerReferences = []metav1.OwnerReference{*kmeta.NewControllerRef(parent.Obj())}
		if tc.change(run, parent); kinshipOf(run.Obj(), parent.Obj()) != tc.want {
			t.Errorf("%s: got %d, want %d", name, kinshipOf(run.Obj(), parent.Obj()), tc.want)
		}
	}
}
