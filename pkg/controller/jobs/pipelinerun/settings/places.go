package settings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"knative.dev/pkg/kmap"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// This file warns of our keys where they have no effect, and of keys that are nearly ours.

// Place is a kind of object, or a part of one, that has labels and annotations.
type Place string

// The places. OnTask is a Task, or a pipeline task that has Pods.
const (
	OnRun      Place = "a PipelineRun"
	OnPipeline Place = "a Pipeline"
	OnTask     Place = "a task that has Pods"
	OnTaskRun  Place = "a TaskRun that no PipelineRun owns"
	// Nowhere is a custom task or a child pipeline.
	Nowhere Place = ""
)

// places says where each annotation has an effect.
var places = map[string][]Place{
	tekton.LockAnnotation:                {OnRun, OnPipeline, OnTask, OnTaskRun},
	tekton.RequestsAnnotationPrefix:      {OnRun, OnPipeline, OnTask, OnTaskRun},
	tekton.StepRequestsAnnotation:        {OnRun, OnPipeline, OnTaskRun},
	tekton.InterruptibleTasksAnnotation:  {OnRun, OnPipeline, OnTaskRun},
	tekton.MaxParallelAnnotation:         {OnRun, OnPipeline},
	tekton.SupersedeAnnotation:           {OnRun, OnPipeline},
	tekton.SupersedeStartedAnnotation:    {OnRun, OnPipeline},
	tekton.PausedAnnotation:              {OnRun, OnTaskRun},
	tekton.ReservationAnnotation:         {OnRun},
	tekton.TimeoutExcludesWaitAnnotation: {OnRun},
	tekton.ParentRunAnnotation:           {OnRun},
}

var labelKeys = []string{constants.QueueLabel, constants.WorkloadPriorityClassLabel}

func placesOf(key string) []Place {
	if strings.HasPrefix(key, tekton.RequestsAnnotationPrefix) {
		key = tekton.RequestsAnnotationPrefix
	}
	return places[key]
}

// Heeded returns the annotations that have an effect in the place.
func Heeded(place Place, annotations map[string]string) map[string]string {
	heeded := map[string]string{}
	for key, value := range annotations {
		if slices.Contains(placesOf(key), place) {
			heeded[key] = value
		}
	}
	return heeded
}

// Misplaced warns of each label that Parse would read if it were an annotation. That is an easy slip, since the queue is a label.
func Misplaced(labels map[string]string) (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if Owns(key) {
			warnings = append(warnings, key+" has no effect as a label; put it in metadata.annotations")
		}
	}
	return warnings
}

// Unheeded warns of what has no effect in the metadata of one place.
func Unheeded(place Place, labels, annotations map[string]string) []string {
	warnings := Misplaced(labels)
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if heeded := placesOf(key); heeded != nil && !slices.Contains(heeded, place) {
			var names []string
			for _, place := range heeded {
				names = append(names, string(place))
			}
			warnings = append(warnings, fmt.Sprintf("%s has no effect here; put it on %s", key, strings.Join(names, ", or ")))
		} else if slices.Contains(labelKeys, key) && annotations[key] != labels[key] {
			warnings = append(warnings, key+" has no effect as an annotation; put it in the run's metadata.labels")
		}
	}
	for _, key := range slices.Concat(slices.Sorted(maps.Keys(labels)), slices.Sorted(maps.Keys(annotations))) {
		if meant := meantKey(key); meant != "" {
			warnings = append(warnings, fmt.Sprintf("%s has no effect; did you mean %s?", key, meant))
		}
	}
	return warnings
}

// Within says where the warnings are from.
func Within(where string, warnings []string) []string {
	for i := range warnings {
		warnings[i] = where + ": " + warnings[i]
	}
	return warnings
}

// UnheededInTasks looks at the metadata that a pipeline gives its tasks.
func UnheededInTasks(tasks ...tektonv1.PipelineTask) (warnings []string) {
	for i := range tasks {
		if spec := tasks[i].TaskSpec; spec != nil {
			warnings = append(warnings, Within(fmt.Sprintf("task %q", tasks[i].Name), Unheeded(placeOf(&tasks[i]), spec.Metadata.Labels, spec.Metadata.Annotations))...)
		}
	}
	return warnings
}

// UnheededInOverrides looks at the metadata that a run gives tasks. Those that are not among the given ones are taken to have Pods.
func UnheededInOverrides(run *tektonv1.PipelineRun, tasks []tektonv1.PipelineTask) (warnings []string) {
	for _, spec := range run.Spec.TaskRunSpecs {
		place := OnTask
		if i := slices.IndexFunc(tasks, func(task tektonv1.PipelineTask) bool { return task.Name == spec.PipelineTaskName }); i >= 0 {
			place = placeOf(&tasks[i])
		}
		if spec.Metadata != nil {
			warnings = append(warnings, Within(fmt.Sprintf("taskRunSpecs of %q", spec.PipelineTaskName), Unheeded(place, spec.Metadata.Labels, spec.Metadata.Annotations))...)
		}
	}
	return warnings
}

// UnheededInRun looks at all the metadata that a run has in it.
func UnheededInRun(run *tektonv1.PipelineRun) []string {
	var tasks []tektonv1.PipelineTask
	if spec := run.Spec.PipelineSpec; spec != nil {
		tasks = slices.Concat(spec.Tasks, spec.Finally)
	}
	return slices.Concat(Unheeded(OnRun, run.Labels, run.Annotations), UnheededInTasks(tasks...), UnheededInOverrides(run, tasks))
}

func placeOf(task *tektonv1.PipelineTask) Place {
	if task.TaskRef == nil && task.TaskSpec == nil || task.TaskRef.IsCustomTask() || task.TaskSpec.IsCustomTask() {
		return Nowhere
	}
	return OnTask
}

// AllAnnotations returns those of a run, and of the tasks that it has in it.
func AllAnnotations(run *tektonv1.PipelineRun) map[string]string {
	all := []map[string]string{run.Annotations}
	for _, spec := range run.Spec.TaskRunSpecs {
		if spec.Metadata != nil {
			all = append(all, spec.Metadata.Annotations)
		}
	}
	if spec := run.Spec.PipelineSpec; spec != nil {
		for _, task := range slices.Concat(spec.Tasks, spec.Finally) {
			if task.TaskSpec != nil {
				all = append(all, task.TaskSpec.Metadata.Annotations)
			}
		}
	}
	return kmap.Union(all...)
}

// Unqueued warns of the annotations of a run that Kueue leaves alone.
func Unqueued(annotations map[string]string) (warnings []string) {
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if Owns(key) {
			warnings = append(warnings, fmt.Sprintf("%s has no effect, because Kueue does not queue this run; give it the label %s, in a namespace that Kueue manages", key, constants.QueueLabel))
		}
	}
	return warnings
}

// IsNearlyKueues reports whether the key's prefix is one of Kueue's, or a slip for one.
func IsNearlyKueues(key string) bool {
	const mostSlips = 2
	prefix, _, _ := strings.Cut(strings.ToLower(key), "/")
	return strings.Contains(prefix, "kueue") || strings.Contains(prefix, "k8s") && distance(prefix, "kueue.x-k8s.io") <= mostSlips
}

// meantKey returns the key of ours that another is a slip for, or "".
func meantKey(key string) string {
	if !IsNearlyKueues(key) || Owns(key) || slices.Contains(labelKeys, key) {
		return ""
	}
	name := strings.ToLower(key[strings.Index(key, "/")+1:])
	if word, resource, found := strings.Cut(name, "-"); found && distance(word, "requests") <= 1 {
		return tekton.RequestsAnnotationPrefix + resource
	}
	for _, known := range slices.Concat(labelKeys, slices.Sorted(maps.Keys(places))) {
		if _, meant, _ := strings.Cut(known, "/"); distance(name, meant) <= min(2, len(meant)/3) || strings.HasPrefix(meant, name+"-") {
			return known
		}
	}
	return ""
}

// distance is how many letters must be added, removed or replaced to turn one word into the other.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0]++
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
