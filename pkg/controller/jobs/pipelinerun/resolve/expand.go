package resolve

import (
	"maps"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
)

// This file replaces the variables in our annotations, which Tekton leaves as they are. Those that have no value stay.

func (r *Resolver) variables() *variables {
	if r.known != nil {
		return r.known
	}
	vars := runVariables(r.Run, "")
	delete(vars.strings, "context.pipeline.name")
	return vars
}

// Expand uses the run's params. Once Pipeline has been called, it also uses the defaults of the pipeline.
func (r *Resolver) Expand(text string) string { return r.variables().applyString(text) }

// ExpandIn uses the params of a task that has its spec, and then the run's. It also reports whether all that is left is for
// the task's TaskRuns to fill in, because it comes from a result or a matrix.
func (r *Resolver) ExpandIn(task *sizing.Task, text string) (expanded string, isComplete bool) {
	outer := r.variables()
	inner, err := outer.within(task.Spec.Params, task.Params)
	if err != nil {
		return text, false
	}
	if task.TaskSpec != nil {
		// Tekton hands a pipeline's params down to an embedded task, over its defaults.
		maps.Copy(inner.strings, outer.strings)
		inner.set(outer.apply(task.Params))
	}
	late := slices.Concat(task.Matrix.GetAllParams(), slices.DeleteFunc(outer.apply(task.Params), func(param tektonv1.Param) bool { return !strings.Contains(allText(param.Value), "$(") }))
	isLate := func(variable string) bool {
		return refersToAny(tektonv1.Param{Value: tektonv1.ParamValue{StringVal: variable}}, late)
	}
	maps.DeleteFunc(inner.strings, func(key, _ string) bool { return isLate("$(" + key + ")") })
	expanded = inner.applyString(text)
	return expanded, !slices.ContainsFunc(strings.Split(expanded, "$(")[1:], func(rest string) bool { return !isLate("$(" + rest) })
}

// ExpandParams uses the params of a TaskRun.
func ExpandParams(params tektonv1.Params, text string) string {
	return runVariables(&tektonv1.PipelineRun{Spec: tektonv1.PipelineRunSpec{Params: params}}, "").applyString(text)
}
