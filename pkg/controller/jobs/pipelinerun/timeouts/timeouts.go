// Package timeouts keeps the time that a run waits for quota out of its timeouts.
//
// Tekton's clock cannot be stopped: a run's spec is immutable, and Tekton undoes a later start time. It accepts an
// earlier one. So the timeouts are lengthened by an allowance when the run is created, and when the run has really
// used one up, its start time is moved back by that allowance. Tekton then times the run out in its own way.
package timeouts

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// Span is a stretch of time.
type Span struct{ From, To time.Time }

// Usage says when any of a run's tasks waited for quota, and when any ran.
type Usage struct{ Waiting, Running []Span }

// since returns the time from then to now, less that in which tasks waited and none ran.
func (u *Usage) since(then, now time.Time) time.Duration {
	return now.Sub(then) - covered(slices.Concat(u.Waiting, u.Running), then) + covered(slices.Clone(u.Running), then)
}

func covered(spans []Span, from time.Time) (total time.Duration) {
	slices.SortFunc(spans, func(a, b Span) int { return a.From.Compare(b.From) })
	for _, span := range spans {
		if span.From.After(from) {
			from = span.From
		}
		if span.To.After(from) {
			total, from = total+span.To.Sub(from), span.To
		}
	}
	return total
}

// Waited returns for how long any task waited.
func (u *Usage) Waited() time.Duration { return covered(slices.Clone(u.Waiting), time.Time{}) }

// The annotations of a run's status that have its true start times, for as long as those are moved.
const (
	trueStart        = "kueue.x-k8s.io/start-time"
	trueFinallyStart = "kueue.x-k8s.io/finally-start-time"
)

// Check returns the status that the run should have, or nil if it has it, and the least time until that changes.
func Check(run *tektonv1.PipelineRun, usage *Usage, now time.Time) (status *tektonv1.PipelineRunStatus, recheck time.Duration) {
	if run.Status.StartTime == nil || run.Spec.Timeouts == nil {
		return nil, 0
	}
	status = editable(&run.Status)
	// enforce moves a start time back if the timeout is used up.
	enforce := func(start *metav1.Time, key string, timeout *metav1.Duration, parts int) *metav1.Time {
		extra := extraOf(timeout, parts)
		if start == nil || extra == 0 {
			return start
		}
		actual := restored(run, start, status.Annotations[key])
		if left := timeout.Duration - extra - usage.since(actual.Time, now); left >= 0 {
			if left += time.Second; recheck == 0 || left < recheck {
				recheck = left
			}
		} else if moved := actual.Add(-extra); moved.Before(start.Time) {
			utilmaps.Copy(&status.Annotations, map[string]string{key: actual.UTC().Format(time.RFC3339)})
			return &metav1.Time{Time: moved}
		}
		return start
	}
	if run.IsDone() {
		status.StartTime, status.FinallyStartTime = restored(run, status.StartTime, status.Annotations[trueStart]), restored(run, status.FinallyStartTime, status.Annotations[trueFinallyStart])
		delete(status.Annotations, trueStart)
		delete(status.Annotations, trueFinallyStart)
		for i := range status.Conditions {
			nameOriginals(&status.Conditions[i], run)
		}
	} else {
		status.StartTime = enforce(status.StartTime, trueStart, run.Spec.Timeouts.Pipeline, 2)
		if status.FinallyStartTime = enforce(status.FinallyStartTime, trueFinallyStart, run.FinallyTimeout(), 1); status.FinallyStartTime == nil {
			status.StartTime = enforce(status.StartTime, trueStart, run.TasksTimeout(), 1)
		}
	}
	if status.StartTime.Equal(run.Status.StartTime) && status.FinallyStartTime.Equal(run.Status.FinallyStartTime) && slices.Equal(status.Conditions, run.Status.Conditions) {
		return nil, recheck
	}
	return status, recheck
}

// editable returns a copy of the status whose times, annotations and conditions may be changed.
func editable(status *tektonv1.PipelineRunStatus) *tektonv1.PipelineRunStatus {
	own := *status
	own.Annotations, own.Conditions = maps.Clone(own.Annotations), slices.Clone(own.Conditions)
	return &own
}

func restored(run *tektonv1.PipelineRun, start *metav1.Time, record string) *metav1.Time {
	if start == nil {
		return nil
	}
	if recorded, err := time.Parse(time.RFC3339, record); err == nil {
		return &metav1.Time{Time: recorded}
	}
	// An earlier release kept no record.
	return &metav1.Time{Time: start.Add(max(0, run.CreationTimestamp.Sub(start.Time).Round(fixedAllowance)))}
}

// nameOriginals corrects the timeout that Tekton quotes in its message.
func nameOriginals(condition *apis.Condition, run *tektonv1.PipelineRun) {
	for timeout, parts := range partsOf(&tektonv1.TimeoutFields{Pipeline: run.Spec.Timeouts.Pipeline, Tasks: run.TasksTimeout()}) {
		condition.Message = strings.Replace(condition.Message, strconv.Quote(timeout.Duration.String()), strconv.Quote((timeout.Duration - extraOf(timeout, parts)).String()), 1)
	}
}
