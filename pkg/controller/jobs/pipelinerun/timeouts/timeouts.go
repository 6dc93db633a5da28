// Package timeouts keeps the time that a run waits for quota out of its timeouts.
//
// Tekton's clock cannot be stopped: a run's spec is immutable, and Tekton undoes a later start time. It accepts an
// earlier one. So the timeouts are lengthened by an allowance when the run is created, and when the run has really
// used one up, its start time is moved back by that allowance. Tekton then times the run out in its own way.
package timeouts

import (
	"slices"
	"strconv"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
)

// allowance is round, so that the original can be read from a lengthened timeout. Runs in flight depend on its value.
const allowance = 10_000 * time.Hour

// Extend lengthens the timeouts. It leaves one that is long already, and 0, which means none.
func Extend(timeouts *tektonv1.TimeoutFields) {
	for timeout, extra := range extras(timeouts) {
		if timeout != nil && timeout.Duration > 0 && timeout.Duration < allowance {
			timeout.Duration += extra
		}
	}
}

// Restore undoes Extend, for a run that is made from the spec of another. It leaves a timeout that is too long to be one of ours.
func Restore(timeouts *tektonv1.TimeoutFields) {
	for timeout, extra := range extras(timeouts) {
		if timeout != nil && timeout.Duration > extra && timeout.Duration < extra+allowance/10 {
			timeout.Duration -= extra
		}
	}
}

// extras gives the pipeline's timeout twice the allowance, because it must cover the sum of the other two.
func extras(timeouts *tektonv1.TimeoutFields) map[*metav1.Duration]time.Duration {
	return map[*metav1.Duration]time.Duration{timeouts.Pipeline: 2 * allowance, timeouts.Tasks: allowance, timeouts.Finally: allowance}
}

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

// Check returns the status that the run should have, or nil if it has it, and the least time until that changes.
func Check(run *tektonv1.PipelineRun, usage *Usage, now time.Time) (status *tektonv1.PipelineRunStatus, recheck time.Duration) {
	if run.Status.StartTime == nil || run.Spec.Timeouts == nil {
		return nil, 0
	}
	start, finallyStart := run.Status.StartTime, run.Status.FinallyStartTime
	// enforce returns the start time, moved back if the timeout is used up.
	enforce := func(start *metav1.Time, timeout *metav1.Duration, extra time.Duration) *metav1.Time {
		if start == nil || timeout == nil || timeout.Duration <= extra {
			return start
		}
		actual := restored(run, start).Time
		if left := timeout.Duration - extra - usage.since(actual, now); left >= 0 {
			if left += time.Second; recheck == 0 || left < recheck {
				recheck = left
			}
		} else if moved := actual.Add(-extra); moved.Before(start.Time) {
			return &metav1.Time{Time: moved}
		}
		return start
	}
	if run.IsDone() {
		start, finallyStart = restored(run, start), restored(run, finallyStart)
	} else {
		start, finallyStart = enforce(start, run.Spec.Timeouts.Pipeline, 2*allowance), enforce(finallyStart, run.FinallyTimeout(), allowance)
		if finallyStart == nil {
			start = enforce(start, run.TasksTimeout(), allowance)
		}
	}
	if start.Equal(run.Status.StartTime) && finallyStart.Equal(run.Status.FinallyStartTime) {
		return nil, recheck
	}
	status = run.Status.DeepCopy()
	status.StartTime, status.FinallyStartTime = start, finallyStart
	for i := range status.Conditions {
		nameOriginals(&status.Conditions[i], run)
	}
	return status, recheck
}

func restored(run *tektonv1.PipelineRun, start *metav1.Time) *metav1.Time {
	if start == nil {
		return nil
	}
	return &metav1.Time{Time: start.Add(max(0, run.CreationTimestamp.Sub(start.Time).Round(allowance)))}
}

// nameOriginals corrects the timeout that Tekton quotes in its message.
func nameOriginals(condition *apis.Condition, run *tektonv1.PipelineRun) {
	for timeout, extra := range extras(&tektonv1.TimeoutFields{Pipeline: run.Spec.Timeouts.Pipeline, Tasks: run.TasksTimeout()}) {
		if timeout != nil {
			condition.Message = strings.Replace(condition.Message, strconv.Quote(timeout.Duration.String()), strconv.Quote((timeout.Duration - extra).String()), 1)
		}
	}
}
