package plan

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"github.com/tektoncd/pipeline/pkg/reconciler/pipeline/dag"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
)

// checkGraph refuses what Tekton would fail the run for.
func checkGraph(tasks []sizing.Task, maxCombinations int) error {
	if len(tasks) == 0 {
		return errors.New("the pipeline has no tasks; add them under spec.tasks")
	}
	var all tektonv1.PipelineTaskList
	for _, task := range tasks {
		if problems := validation.IsDNS1123Label(task.Name); len(problems) > 0 {
			return fmt.Errorf("the task name %q is not valid: %s", task.Name, strings.Join(problems, "; "))
		}
		if task.TaskRef == nil && task.TaskSpec == nil && task.PipelineRef == nil && task.PipelineSpec == nil {
			return fmt.Errorf("task %q has nothing to run; give it a taskRef or a taskSpec", task.Name)
		}
		// A float cannot overflow.
		combinations := 1.0
		for _, param := range ptr.Deref(task.Matrix, tektonv1.Matrix{}).Params {
			combinations *= float64(max(1, len(param.Value.ArrayVal)))
		}
		if task.IsMatrixed() && combinations <= float64(maxCombinations) {
			combinations = float64(task.Matrix.CountCombinations())
		}
		if combinations > float64(maxCombinations) {
			return fmt.Errorf("task %q: its matrix has %.0f combinations, and Tekton allows %d; split it, or raise default-max-matrix-combinations-count", task.Name, combinations, maxCombinations)
		}
		all = append(all, *task.PipelineTask)
	}
	if _, err := dag.Build(all, all.Deps()); err != nil {
		return fmt.Errorf("%w; correct the tasks' names, runAfter and result references", err)
	}
	return nil
}

var paramReference = regexp.MustCompile(`\$\((?:params|tt\.params|template)\.([\w-]+)`)

// unsetParam returns a param that decides whether the task runs or how often, and that was not substituted.
func unsetParam(task *tektonv1.PipelineTask) string {
	deciding := []any{task.When}
	for _, param := range ptr.Deref(task.Matrix, tektonv1.Matrix{}).Params {
		deciding = append(deciding, param.Value.StringVal, param.Value.ArrayVal)
	}
	if match := paramReference.FindStringSubmatch(fmt.Sprint(deciding...)); match != nil {
		return match[1]
	}
	return ""
}
