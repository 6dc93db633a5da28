package dispatch

import (
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// State is all that the decision depends on.
type State struct {
	Now time.Time
	// Run, Workload and Check are the hub's. Check is nil if the queue has no MultiKueue check.
	Run      *tektonv1.PipelineRun
	Workload *kueue.Workload
	Check    *kueue.AdmissionCheckState

	// LostSince is when the run's worker became unreachable, or zero.
	LostSince time.Time
	// Remote and RemoteWorkload are on the run's worker. Each is nil if it is not there.
	Remote         *tektonv1.PipelineRun
	RemoteWorkload *kueue.Workload

	WorkerLostTimeout, Retention time.Duration
}

// Step is the next thing to do.
type Step string

const (
	// Wait does nothing.
	Wait Step = "Wait"
	// Choose lets MultiKueue look for a worker, or clean up after a run that never had one.
	Choose Step = "Choose"
	// Withdraw takes the Workload back from all workers, where MultiKueue no longer would.
	Withdraw Step = "Withdraw"
	// Place records MultiKueue's choice on the run. It precedes Create, so that no copy exists that the hub does not know of.
	Place Step = "Place"
	// Create makes the copy.
	Create Step = "Create"
	// Sync forwards what changed on the hub, and mirrors the copy's status.
	Sync Step = "Sync"
	// Evict has the hub's Workload give up MultiKueue's choice. It precedes Unplace, or the run would be placed there again.
	Evict Step = "Evict"
	// Unplace has the run start over.
	Unplace Step = "Unplace"
	// FailDeleted ends a run whose copy is gone. It may have finished, so it must not start over.
	FailDeleted Step = "FailDeleted"
	// FailUnqueued ends a run whose worker does not queue it.
	FailUnqueued Step = "FailUnqueued"
	// FailOverdue ends a run whose copy is cancelled or has timed out, and which the worker's Tekton does not end.
	FailOverdue Step = "FailOverdue"
	// Retain keeps the copy of a run that has ended, for its logs. It removes the copied Secrets, if that failed as the run ended.
	Retain Step = "Retain"
	// Remove deletes the copy and its Workload.
	Remove Step = "Remove"
)

// Pauses reports whether the copy must start no further task.
func (s *State) Pauses() bool { return !plan.Admitted(s.Workload) || hints.IsHeld(s.Workload) }

// mustYield reports whether the run is held back and has quota on the hub. An eviction drains its copy, and then takes that quota.
func (s *State) mustYield() bool {
	return s.Check != nil && s.Check.State != kueue.CheckStateRetry && hints.IsHeld(s.Workload) && !plan.Over(s.Run) &&
		workload.HasQuotaReservation(s.Workload) && !workloadevict.IsEvicted(s.Workload)
}

// overdue reports whether Kueue on the worker has stopped waiting for Tekton to end the copy.
func (s *State) overdue() bool {
	return s.RemoteWorkload != nil && workloadfinish.IsFinished(s.RemoteWorkload) && plan.EndIsDue(s.Remote, s.Now)
}

// Decide returns the next step, and when to decide again even if nothing changes, or 0.
func Decide(s *State) (Step, time.Duration) {
	switch {
	case s.mustYield():
		return Evict, 0
	case Cluster(s.Run) == "":
		return choose(s), 0
	case plan.Over(s.Run):
		return retain(s)
	case !s.LostSince.IsZero():
		if left := s.WorkerLostTimeout - s.Now.Sub(s.LostSince); left > 0 {
			return Wait, left
		}
		// A second copy would be a second holder.
		if HoldsLocks(s.Workload) && s.Run.Spec.Status == "" {
			return Wait, s.WorkerLostTimeout
		}
		return startOver(s), 0
	}
	// Nothing reports a lost connection, so the timeout is noticed by looking again.
	return follow(s), s.WorkerLostTimeout
}

func choose(s *State) Step {
	switch {
	case s.Check == nil && !plan.Over(s.Run):
		return Wait
	case s.Check == nil || s.Check.State == kueue.CheckStateRejected:
		return Withdraw
	case s.Check.State == kueue.CheckStateReady && workload.ClusterName(s.Workload) != "" && !s.Pauses() && !plan.Over(s.Run) && !s.Run.IsCancelled():
		return Place
	}
	return Choose
}

func retain(s *State) (Step, time.Duration) {
	if s.Remote == nil && s.RemoteWorkload == nil {
		return Wait, 0
	}
	left := s.Retention - s.Now.Sub(ptr.Deref(s.Run.Status.CompletionTime, metav1.Time{}).Time)
	if s.Run.DeletionTimestamp == nil && s.Remote != nil && (s.Remote.IsDone() || s.overdue()) && left > 0 {
		if s.Remote.IsDone() {
			return Retain, left
		}
		return Wait, left
	}
	return Remove, 0
}

func follow(s *State) Step {
	remote := s.Remote
	if remote != nil && (remote.IsDone() || remote.DeletionTimestamp == nil) {
		if _, queued := remote.Labels[tekton.HoldTasksLabel]; !queued {
			return FailUnqueued
		}
		if s.overdue() {
			return FailOverdue
		}
		return Sync
	}
	_, seen := s.Run.Status.Annotations[tekton.RemoteUIDAnnotation]
	switch {
	case seen || s.RemoteWorkload != nil && metav1.GetControllerOfNoCopy(s.RemoteWorkload) != nil:
		return FailDeleted
	case s.RemoteWorkload == nil || s.Pauses() || s.Run.IsCancelled():
		return startOver(s)
	}
	return Create
}

func startOver(s *State) Step {
	switch {
	case s.Check == nil || workload.ClusterName(s.Workload) == "" || s.Pauses() && s.Check.State != kueue.CheckStateRetry:
		return Unplace
	case s.Check.State == kueue.CheckStateRetry:
		return Wait
	}
	return Evict
}

// HubPlan returns the plan for a hub's Workload. The state must be that of the run without its status, since its tasks use a worker's quota.
func HubPlan(run *tektonv1.PipelineRun, s *plan.State) plan.Plan {
	p := plan.Size(s)
	p.Active, p.Ended = UsesWorkerQuota(run) && s.Workload != nil, plan.Over(run)
	if left := LocksLinger(s.Workload, run.DeletionTimestamp, s.Now); left > 0 && run.DeletionTimestamp != nil {
		p.Ended, p.RecheckAfter = false, left
	}
	// The worker has its own timeout for Pods that do not get ready.
	p.PodsReady = Cluster(run) != ""
	return p
}
