package resolve

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"github.com/tektoncd/pipeline/pkg/substitution"
)

// variables holds what $(...) stands for in a run. A ResolutionRequest's
// name depends on its substituted params, so the result must be Tekton's.
type variables struct {
	strings map[string]string
	arrays  map[string][]string
	objects map[string]map[string]string
}

func runVariables(run *tektonv1.PipelineRun, pipelineName string) *variables {
	v := &variables{
		strings: map[string]string{
			"context.pipeline.name":         pipelineName,
			"context.pipelineRun.name":      run.Name,
			"context.pipelineRun.namespace": run.Namespace,
			"context.pipelineRun.uid":       string(run.UID),
		},
		arrays:  map[string][]string{},
		objects: map[string]map[string]string{},
	}
	v.set(run.Spec.Params)
	return v
}

// within returns the variables inside a task or a child pipeline that is given these params.
func (v *variables) within(specs tektonv1.ParamSpecs, given tektonv1.Params) (*variables, error) {
	inner := &variables{strings: maps.Clone(v.strings), arrays: maps.Clone(v.arrays), objects: maps.Clone(v.objects)}
	inner.set(v.apply(given))
	return inner, inner.addDefaults(specs, given)
}

var paramFormats = []string{"params.%s", "params[%q]", "params['%s']"}

func (v *variables) set(params tektonv1.Params) {
	for _, param := range params {
		for _, format := range paramFormats {
			key := fmt.Sprintf(format, param.Name)
			switch param.Value.Type {
			case tektonv1.ParamTypeArray:
				v.arrays[key] = param.Value.ArrayVal
				for i, element := range param.Value.ArrayVal {
					v.strings[fmt.Sprintf("%s[%d]", key, i)] = element
				}
			case tektonv1.ParamTypeObject:
				v.objects[key] = param.Value.ObjectVal
				for field, value := range param.Value.ObjectVal {
					v.strings["params."+param.Name+"."+field] = value
				}
			default:
				v.strings[key] = param.Value.StringVal
			}
		}
	}
}

// maxValueBytes stops defaults that refer to each other from growing without bound. No API object is larger.
const maxValueBytes = 1 << 20

// addDefaults adds the defaults of the params that the run leaves out. A default may
// refer to other params, so it is substituted once all that it refers to are known.
func (v *variables) addDefaults(specs tektonv1.ParamSpecs, given tektonv1.Params) error {
	givenNames := given.ExtractNames()
	var waiting tektonv1.Params
	for _, spec := range specs {
		if spec.Default != nil && !givenNames.Has(spec.Name) {
			waiting = append(waiting, tektonv1.Param{Name: spec.Name, Value: *spec.Default})
		}
	}
	for len(waiting) > 0 {
		next := slices.IndexFunc(waiting, func(param tektonv1.Param) bool { return !refersToAny(param, waiting) })
		if next < 0 {
			return fmt.Errorf("the default of the param %q is part of a cycle", waiting[0].Name)
		}
		resolved := v.apply(waiting[next : next+1])
		if len(allText(resolved[0].Value)) > maxValueBytes {
			return fmt.Errorf("the default of the param %q expands to more than 1 MiB", waiting[next].Name)
		}
		v.set(resolved)
		waiting = slices.Delete(waiting, next, next+1)
	}
	return nil
}

var paramReference = regexp.MustCompile(`\$\(params(?:\.([\w-]+)|\[["']([\w.-]+)["']\])`)

func refersToAny(param tektonv1.Param, others tektonv1.Params) bool {
	for _, match := range paramReference.FindAllStringSubmatch(allText(param.Value), -1) {
		if slices.ContainsFunc(others, func(other tektonv1.Param) bool { return other.Name == match[1]+match[2] }) {
			return true
		}
	}
	return false
}

func allText(value tektonv1.ParamValue) string {
	return strings.Join(slices.Concat([]string{value.StringVal}, value.ArrayVal, slices.Collect(maps.Values(value.ObjectVal))), " ")
}

func (v *variables) apply(params tektonv1.Params) tektonv1.Params {
	return params.ReplaceVariables(v.strings, v.arrays, v.objects)
}

func (v *variables) applyString(text string) string {
	return substitution.ApplyReplacements(text, v.strings)
}

// applyToTask returns a copy of the task with the fields substituted that its size depends on.
func (v *variables) applyToTask(task tektonv1.PipelineTask) *tektonv1.PipelineTask {
	if task.TaskRef != nil {
		task.TaskRef = task.TaskRef.DeepCopy()
		task.TaskRef.Name = v.applyString(task.TaskRef.Name)
		task.TaskRef.Params = v.apply(task.TaskRef.Params)
	}
	task.When = task.When.DeepCopy().ReplaceVariables(v.strings, v.arrays)
	if task.IsMatrixed() {
		task.Matrix = task.Matrix.DeepCopy()
		task.Matrix.Params = v.apply(task.Matrix.Params)
		for i := range task.Matrix.Include {
			task.Matrix.Include[i].Params = v.apply(task.Matrix.Include[i].Params)
		}
	}
	return &task
}
