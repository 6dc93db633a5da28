package plan

import (
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
)

// This file ends what Tekton should end and does not: because it is down, because it cannot cancel a child run,
// or because it or an admission policy refuses every update of a TaskRun.

// EndPatience is how long Tekton has to end a run, or to accept an update of a TaskRun.
const EndPatience = 30 * time.Second

// Refusal is the API server's lasting answer to a release or a cancel.
type Refusal struct {
	First, Last time.Time
	Message     string
}

// Failure ends a TaskRun through its status, which Tekton does not refuse. Tekton then goes on with the run as after any failed task.
type Failure struct {
	TaskRun *tektonv1.TaskRun
	Reason  tektonv1.TaskRunReason
	Message string
}

const reasonCannotStart tektonv1.TaskRunReason = "CouldntStart"

// timesOutAt returns when the run's own timeout is used up, or zero.
func timesOutAt(run *tektonv1.PipelineRun) time.Time {
	if run.Status.StartTime == nil || run.Spec.Timeouts == nil || run.Spec.Timeouts.Pipeline == nil || run.Spec.Timeouts.Pipeline.Duration <= 0 {
		return time.Time{}
	}
	return run.Status.StartTime.Add(run.Spec.Timeouts.Pipeline.Duration)
}

// EndIsDue reports whether the run is cancelled or has timed out, and Tekton has not ended it yet.
func EndIsDue(run *tektonv1.PipelineRun, now time.Time) bool {
	at := timesOutAt(run)
	return !Over(run) && (run.IsCancelled() || !at.IsZero() && !now.Before(at))
}

// HoldsQuotaForNoPod reports whether the run is admitted, and no Pod of a task uses its quota.
func HoldsQuotaForNoPod(s *State) bool {
	return Admitted(s.Workload) && !slices.ContainsFunc(s.TaskPods, func(pod corev1.Pod) bool { return Occupies(&pod, s.Workload, s.Now) })
}

func (p *planner) checkOverdue() {
	if !p.EndDueSince.IsZero() {
		p.Overdue = p.elapsed(p.EndDueSince, EndPatience)
	} else if left := timesOutAt(p.Run).Sub(p.Now); left > 0 && !Over(p.Run) {
		// If Tekton is down, nothing else will wake the run.
		p.recheck(left)
	}
}

// over reports whether no further task of the run is to start.
func (p *planner) over() bool { return Over(p.Run) || p.Overdue }

// failRefusedTaskRuns takes those out of the plan's releases and cancels that have been refused for long enough.
func (p *planner) failRefusedTaskRuns() {
	sift := func(taskRuns []*tektonv1.TaskRun, reason tektonv1.TaskRunReason, what string) (kept []*tektonv1.TaskRun) {
		for _, taskRun := range taskRuns {
			if refusal, found := p.Refusals[taskRun.UID]; found && refusal.Last.Sub(refusal.First) >= EndPatience {
				p.Fail = append(p.Fail, Failure{TaskRun: taskRun, Reason: reason, Message: what + ": " + refusal.Message})
			} else {
				kept = append(kept, taskRun)
			}
		}
		return kept
	}
	p.Release = sift(p.Release, reasonCannotStart, "Kueue could not start the TaskRun, because the API server refuses to update it; create the run again")
	p.Cancel = sift(p.Cancel, tektonv1.TaskRunReasonCancelled, "Kueue ended the TaskRun, because it could not be cancelled")
}
