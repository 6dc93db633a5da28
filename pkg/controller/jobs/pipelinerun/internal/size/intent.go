package size

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/observe"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/supersede"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// This file gathers what the annotations of a run, its Pipeline and its tasks ask for.

// Intent is what sizing has found besides PodSets. It is filled in as far as the run's references have been resolved.
type Intent struct {
	// RunLocks is nil until the locks of the whole run are known.
	RunLocks  locks.Limits
	Supersede supersede.Rule
	// Warnings names what has no effect in the objects that the run refers to.
	Warnings []string
}

func annotationPath(owner, key string) *field.Path {
	return field.NewPath(owner + "metadata").Child("annotations").Key(key)
}

func noValue(path *field.Path, text string) *field.Error {
	return field.Invalid(path, text, "has a variable with no value; use a string param that is declared and has a value, as in $(params.environment)")
}

// readPipeline lays the run's settings over those of its Pipeline, which it returns.
func (s *sizer) readPipeline(tasks []tektonv1.PipelineTask) (inherited settings.Settings, errs field.ErrorList) {
	run, resolver := s.resolver.Run, s.resolver
	annotations := settings.Heeded(settings.OnPipeline, resolver.PipelineAnnotations)
	if !s.family.Inherits {
		maps.DeleteFunc(annotations, func(key, _ string) bool { return run.Annotations[key] != "" })
	}
	inherited, invalid := settings.Parse(annotations)
	for _, err := range slices.Concat(invalid, inherited.CheckTasks(tasks)) {
		// Runs of a Pipeline that has a slip in one of the others have always gone ahead.
		if err.Field = "the Pipeline's " + err.Field; slices.ContainsFunc([]string{tekton.StepRequestsAnnotation, tekton.LockAnnotation, tekton.SupersedeAnnotation},
			func(key string) bool { return strings.Contains(err.Field, key) }) {
			errs = append(errs, err)
		} else {
			s.Warnings = append(s.Warnings, err.Error())
		}
	}
	s.Warnings = append(s.Warnings, settings.Within("the Pipeline", settings.Unheeded(settings.OnPipeline, resolver.PipelineLabels, resolver.PipelineAnnotations))...)
	if run.Spec.PipelineSpec == nil {
		s.Warnings = slices.Concat(s.Warnings, settings.UnheededInTasks(tasks...), settings.UnheededInOverrides(run, tasks))
	}

	own := &s.settings
	utilmaps.Copy(&own.Requests, inherited.Requests)
	if own.MaxPods == 0 && own.MaxParallel == nil {
		own.MaxPods, own.MaxParallel = inherited.MaxPods, inherited.MaxParallel
	}
	if key := resolver.Expand(cmp.Or(own.Supersede, inherited.Supersede)); locks.HasVariable(key) && !s.family.Inherits {
		errs = append(errs, noValue(annotationPath("", tekton.SupersedeAnnotation), key))
	} else if !s.family.Inherits {
		s.Supersede = supersede.NewRule(key, cmp.Or(own.WhenStarted, inherited.WhenStarted))
	}
	named := own.Locks
	if named == nil || s.family.Inherits {
		named = inherited.Locks
	}
	if s.runLocks = named.Expand(resolver.Expand); !s.runLocks.IsFixed() || s.runLocks[""] > 0 {
		errs = append(errs, noValue(annotationPath("", tekton.LockAnnotation), strings.Join(named.Names(), ",")))
	}
	for name, limit := range s.family.Locks {
		s.runLocks.Add(name, limit)
	}
	if !s.liftsLocks() {
		s.RunLocks = s.runLocks
	}
	return inherited, errs
}

// liftsLocks reports whether the run takes the locks of its tasks as its own. Workers cannot agree on a lock among themselves, and a TaskRun has only one task.
func (s *sizer) liftsLocks() bool {
	return dispatch.IsRemote(s.resolver.Run) || lonetask.Is(s.resolver.Run)
}

// readTasks returns the record of the run's locks, or nil if it has none.
func (s *sizer) readTasks(tasks []sizing.Task) (*locks.Record, field.ErrorList) {
	run, lifted := s.resolver.Run, locks.Limits{}
	record := &locks.Record{Order: plan.Order(run), Ancestors: s.family.Ancestors, Awaited: s.family.IsNamed, Generation: s.family.Generation, Tasks: map[string]locks.Limits{}}
	var errs field.ErrorList
	for i := range tasks {
		task, where := &tasks[i], fmt.Sprintf("task %q", tasks[i].Name)
		if task.Spec == nil {
			continue
		}
		if task.Definition != nil {
			s.Warnings = append(s.Warnings, settings.Within("the Task of "+where, settings.Unheeded(settings.OnTask, task.Definition.Labels, task.Definition.Annotations))...)
		}
		limits, invalid := s.readTask(task, where)
		if errs = append(errs, invalid...); len(limits) == 0 {
			continue
		}
		if !lonetask.Is(run) {
			record.Tasks[task.Name] = limits
		}
		if s.liftsLocks() && !limits.IsFixed() {
			errs = append(errs, field.Invalid(annotationPath(where+": ", tekton.LockAnnotation), strings.Join(limits.Names(), ","),
				"must be known before a run goes to a worker, so it cannot come from a result or a matrix; use a param of the run"))
		}
		for name, limit := range limits {
			// The run counts as one holder, so it must be the only one if several of its Pods can have the lock at once.
			if task.IsMatrixed() || lifted[name] > 0 {
				limit = 1
			}
			lifted.Add(name, limit)
		}
	}
	if s.liftsLocks() {
		maps.Copy(lifted, s.runLocks)
		s.runLocks = lifted
	}
	if s.RunLocks = s.runLocks; len(s.runLocks) > 0 {
		record.Claims = []locks.Claim{{Locks: s.runLocks, State: locks.Waiting}}
	} else if len(record.Tasks) == 0 {
		return nil, errs
	}
	return record, errs
}

func (s *sizer) readTask(task *sizing.Task, where string) (locks.Limits, field.ErrorList) {
	own, errs := settings.Parse(task.Annotations(s.resolver.Run))
	for _, err := range errs {
		err.Field = where + ": " + err.Field
	}
	if len(own.Requests) > 0 && s.reservation == tekton.RunOnly {
		s.Warnings = append(s.Warnings, fmt.Sprintf("%s: %s* has no effect: under the reservation %s, Kueue does not size the tasks", where, tekton.RequestsAnnotationPrefix, tekton.RunOnly))
	}
	limits := own.Locks.Expand(func(name string) string {
		expanded, isComplete := s.resolver.ExpandIn(task, name)
		if !isComplete || strings.TrimSpace(expanded) == "" {
			errs = append(errs, noValue(annotationPath(where+": ", tekton.LockAnnotation), name))
		}
		return expanded
	})
	return limits, errs
}

// CheckInline returns what is wrong with the annotations of a new run, as far as that can be told without reading another object.
func CheckInline(ctx context.Context, run *tektonv1.PipelineRun) field.ErrorList {
	var errs field.ErrorList
	for i, spec := range run.Spec.TaskRunSpecs {
		if spec.Metadata != nil && run.Spec.PipelineSpec == nil {
			_, invalid := settings.Parse(settings.Heeded(settings.OnTask, spec.Metadata.Annotations))
			for _, err := range invalid {
				err.Field = fmt.Sprintf("spec.taskRunSpecs[%d].%s", i, err.Field)
			}
			errs = append(errs, invalid...)
		}
	}
	if run.Spec.PipelineSpec == nil {
		return errs
	}
	s := newSizer(&resolve.Resolver{Run: run}, settings.Policy{}, observe.Family{})
	tasks, err := s.resolver.Pipeline(ctx)
	if err != nil {
		return nil
	}
	for i := range tasks {
		switch task := &tasks[i]; {
		case task.TaskSpec != nil && !task.TaskSpec.IsCustomTask():
			task.Spec = &task.TaskSpec.TaskSpec
		case task.TaskRef != nil:
			_, invalid := settings.Parse(task.Annotations(run))
			errs = append(errs, invalid...)
		}
	}
	_, inPipeline := s.readPipeline(nil)
	_, inTasks := s.readTasks(tasks)
	return slices.Concat(errs, inPipeline, inTasks)
}
