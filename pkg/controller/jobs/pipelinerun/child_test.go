package pipelinerun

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
	type runs = *testingrun.RunWrapper
	for name, tc := range map[string]struct {
		change func(run, parent runs)
		want   kinship
	}{
		"the run of a child pipeline": {func(_, _ runs) {}, trueChild},
		"of one in finally":           {func(run, _ runs) { run.Name = "parent-last" }, trueChild},
		"a member of a matrix of them": {func(run, _ runs) {
			run.Label(pipeline.PipelineTaskLabelKey, "each").Name = "parent-each-1"
		}, trueChild},
		"a second run for one":                     {func(run, _ runs) { run.Label(pipeline.PipelineTaskLabelKey, "child").Name = "parent-child-1" }, noChild},
		"a run for an ordinary task":               {func(run, _ runs) { run.Name = "parent-task" }, noChild},
		"one in another queue":                     {func(run, _ runs) { run.Queue("other") }, noChild},
		"the owner is an earlier run of that name": {func(_, parent runs) { parent.UID = "later" }, noChild},
		"the owner is not queued":                  {func(_, parent runs) { delete(parent.Labels, tekton.HoldTasksLabel) }, noChild},
		"the owner has not started":                {func(_, parent runs) { parent.SpecStatus(tektonv1.PipelineRunSpecStatusPending) }, noChild},
		"the owner has ended":                      {func(_, parent runs) { parent.Status.MarkFailed("Failed", "") }, noChild},
		"the owner runs on a worker":               {func(_, parent runs) { parent.Spec.ManagedBy = new(kueue.MultiKueueControllerName) }, noChild},
		"the owner's pipeline has not been stored": {func(_, parent runs) { parent.Spec.PipelineSpec = nil }, perhapsChild},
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
