package observe

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func TestSlimDropsBulkyFieldsOfTaskRuns(t *testing.T) {
	const bulk = "bulk"
	spec := &tektonv1.TaskSpec{Steps: []tektonv1.Step{{Script: bulk}}}
	taskRun := testingrun.MakeTaskRun("run-a", "a").Held().Done().Started(time.Now(), time.Minute).Obj()
	taskRun.Labels["other"], taskRun.Annotations = bulk, map[string]string{"other": bulk}
	taskRun.OwnerReferences = []metav1.OwnerReference{{Kind: "PipelineRun", Name: "run", Controller: new(true)}}
	taskRun.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: bulk}}
	taskRun.Spec.TaskSpec, taskRun.Spec.Params = spec, tektonv1.Params{testingrun.Param("x", bulk)}
	taskRun.Status.TaskSpec, taskRun.Status.Steps, taskRun.Status.Conditions[0].Message = spec, []tektonv1.StepState{{Name: bulk}}, bulk

	if _, err := slim(taskRun); err != nil {
		t.Fatal(err)
	}
	kept, err := json.Marshal(taskRun)
	if err != nil || strings.Contains(string(kept), bulk) {
		t.Errorf("kept %s, %v", kept, err)
	}
	if !taskRun.IsPending() || !taskRun.IsDone() || !taskRun.HasStarted() || taskRun.Spec.Timeout == nil || len(taskRun.Labels) != 1 {
		t.Errorf("lost what the plan reads: %s", kept)
	}
}
