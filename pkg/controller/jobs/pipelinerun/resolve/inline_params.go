package resolve

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"
)

// typeOf returns the type of a param, or "" if there is none of that name.
func (v *variables) typeOf(name string) tektonv1.ParamType {
	key := "params." + name
	if _, found := v.arrays[key]; found {
		return tektonv1.ParamTypeArray
	}
	if _, found := v.objects[key]; found {
		return tektonv1.ParamTypeObject
	}
	if _, found := v.strings[key]; found {
		return tektonv1.ParamTypeString
	}
	return ""
}

// isolateParams renames the params of newly embedded Tasks that would otherwise be confused with others of their name.
func isolateParams(run *tektonv1.PipelineRun, embedded, others []*tektonv1.PipelineTask, pipeline *variables) error {
	// Tekton validates all embedded tasks against one list of params.
	types := map[string]tektonv1.ParamType{}
	for _, task := range others {
		for _, passed := range task.Params {
			types[passed.Name] = passed.Value.Type
		}
		for _, param := range ptr.Deref(task.TaskSpec, tektonv1.EmbeddedTask{}).Params {
			types[param.Name] = param.Type
		}
	}
	for _, task := range embedded {
		for _, param := range task.TaskSpec.Params {
			clashes := func(name string) bool {
				other, found := types[name]
				return found && (other != param.Type || other == tektonv1.ParamTypeObject)
			}
			name := param.Name
			if clashes(name) || overwritten(task, &param, pipeline) {
				for clashes(name) || pipeline.typeOf(name) != "" || slices.Contains(task.TaskSpec.Params.GetNames(), name) {
					name += "-task"
				}
				if err := renameParam(run, task, param.Name, name); err != nil {
					return err
				}
			}
			types[name] = param.Type
		}
	}
	return nil
}

// overwritten reports whether Tekton would write a different param of the pipeline into the embedded task.
// It lets the task's own win only if that is a string that is known at the start.
func overwritten(task *tektonv1.PipelineTask, param *tektonv1.ParamSpec, pipeline *variables) bool {
	outerType := pipeline.typeOf(param.Name)
	return outerType != "" && (outerType != param.Type || !slices.ContainsFunc(task.Params, func(passed tektonv1.Param) bool {
		value := strings.TrimSpace(allText(passed.Value))
		handedOn := value == "$(params."+param.Name+"[*])"
		return passed.Name == param.Name && (handedOn || param.Type == tektonv1.ParamTypeString && !strings.Contains(value, "$(tasks."))
	}))
}

// renameInPodTemplate gives the task a Pod template of its own if the one that it has uses the param.
func renameInPodTemplate(run *tektonv1.PipelineRun, task string, rename func(string) string) error {
	// Tekton's merge of Pod templates changes the run.
	specs := &tektonv1.PipelineRun{Spec: tektonv1.PipelineRunSpec{TaskRunTemplate: run.Spec.TaskRunTemplate, TaskRunSpecs: run.Spec.TaskRunSpecs}}
	before := specs.DeepCopy().GetTaskRunSpec(task).PodTemplate
	after := before
	if err := replaceText(&after, rename); err != nil || equality.Semantic.DeepEqual(before, after) {
		return err
	}
	i := slices.IndexFunc(run.Spec.TaskRunSpecs, func(spec tektonv1.PipelineTaskRunSpec) bool { return spec.PipelineTaskName == task })
	if i < 0 {
		i, run.Spec.TaskRunSpecs = len(run.Spec.TaskRunSpecs), append(run.Spec.TaskRunSpecs, tektonv1.PipelineTaskRunSpec{PipelineTaskName: task})
	}
	run.Spec.TaskRunSpecs[i].PodTemplate = after
	return nil
}

func renameParam(run *tektonv1.PipelineRun, task *tektonv1.PipelineTask, from, to string) error {
	spec := &task.TaskSpec.TaskSpec
	reference := regexp.MustCompile(fmt.Sprintf(`(\$\((?:inputs\.)?params(?:\.|\['|\[\\"))%s([.\[)'\\])`, regexp.QuoteMeta(from)))
	rename := func(text string) string { return reference.ReplaceAllString(text, "${1}"+to+"${2}") }
	if err := errors.Join(replaceText(spec, rename), renameInPodTemplate(run, task.Name, rename)); err != nil {
		return err
	}
	spec.Params[slices.Index(spec.Params.GetNames(), from)].Name = to
	lists := []tektonv1.Params{task.Params}
	if task.Matrix != nil {
		lists = append(lists, task.Matrix.Params)
		for _, include := range task.Matrix.Include {
			lists = append(lists, include.Params)
		}
	}
	for _, params := range lists {
		for i := range params {
			if params[i].Name == from {
				params[i].Name = to
			}
		}
	}
	return nil
}
