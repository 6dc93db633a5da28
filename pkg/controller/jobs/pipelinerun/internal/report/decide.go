// Package report says what a run waits for. Decide finds that out, in one place, and
// a Reporter puts it in the Workload's condition, in events on the run and in the metrics.
package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/arrivals"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
)

// The reasons of events on a run.
const (
	ReasonInterrupted     = diagnosis.ReasonInterrupted
	ReasonStoppingPod     = "StoppingPod"
	ReasonEndingTaskRun   = "EndingTaskRun"
	ReasonChangingFlavor  = "ChangingFlavor"
	ReasonNotTrimmed      = "NotTrimmed"
	ReasonTimedOutWaiting = "TimedOutWaiting"

	ReasonSuperseded      = "Superseded"
	ReasonLockDisputed    = "LockLimitsDiffer"
	ReasonNoEffect        = "NoEffect"
	reasonWaitingForLock  = "WaitingForLock"
	reasonDeadlock        = "Deadlock"
	reasonWaitingForOwner = diagnosis.ReasonWaitingForOwner
	reasonQueued          = "Queued"
	reasonWaitingForQuota = "WaitingForQuota"
	reasonPaused          = "Paused"
	reasonResumed         = "Resumed"
	reasonWorkerLost      = "WorkerUnreachable"
)

const (
	// shortWait is how long a run may wait for quota before that is worth a write.
	shortWait = 2 * time.Second
	// blockedRetry is how often to try again where nothing wakes the run. An error would back off for minutes.
	blockedRetry = 10 * time.Second
)

// Facts is what one pass over a run has found and done.
type Facts struct {
	State *plan.State
	Plan  *plan.Plan
	// QueueName names the run's ClusterQueue. Queue returns what is known about it, or nil, and is called only for a run that waits.
	QueueName string
	Queue     func() *diagnosis.Queue
	// AwaitedParent names the parent of a child run that cannot be sized yet.
	AwaitedParent string
	// Older is set for a run that gets no Workload until an older one has its own.
	Older *arrivals.Wait
	// Frozen says why the run cannot be updated, or is empty.
	Frozen  string
	Workers Workers
	// ReadErr came before the plan, and WriteErr from applying it.
	ReadErr, WriteErr error
	// FailingSince is when the run first could not be sized or started, or zero.
	FailingSince time.Time
}

// Workers is what a hub knows about the workers of a run. Either field may be nil.
type Workers struct {
	// Check is the MultiKueue check of the run's queue.
	Check *kueue.AdmissionCheck
	// Connection is the condition Active of the worker that has the run.
	Connection *metav1.Condition
}

// Wait is one thing that a run, or one of its tasks, waits for.
type Wait struct {
	diagnosis.Finding
	// Reason is that of the event, and Warns says that the event is a warning.
	Reason string
	Warns  bool
	// Key tells apart the waits of an admitted run, which can have several. It is empty for a wait of the whole run.
	Key string
	// Pods is how many Pods of a task wait. Unanswered says that the scheduler has not said why.
	Pods       int32
	Unanswered bool
}

// Verdict is what to tell about a run, and what to do next.
type Verdict struct {
	Waits []Wait
	// Unchanged says that the pass learnt nothing, so that what was told before stands.
	Unchanged bool
	// Runs says that the run is admitted, and free to start tasks.
	Runs bool
	// Fail is what to fail the run with now, or nil. FailingSince is for the next Facts.
	Fail         *failure.Refusal
	FailingSince time.Time
	// RetryAfter is when to look again, or 0. Err is an error to retry on instead.
	RetryAfter time.Duration
	Err        error
}

func normal(kind diagnosis.Kind, reason, message string) []Wait {
	return []Wait{{Finding: diagnosis.Finding{Kind: kind, Cause: message}, Reason: reason}}
}

func warning(kind diagnosis.Kind, reason, message string) []Wait {
	return []Wait{{Finding: diagnosis.Finding{Kind: kind, Cause: message}, Reason: reason, Warns: true}}
}

// Decide returns the verdict on a run. The context must carry Tekton's configuration, or its defaults apply.
func Decide(ctx context.Context, f *Facts) Verdict {
	v := Verdict{FailingSince: f.FailingSince}
	err := errors.Join(f.ReadErr, f.WriteErr)
	switch refused := failure.AsRefusal(err); {
	case f.AwaitedParent != "":
		v.RetryAfter = time.Second
		v.Waits = normal(diagnosis.Owner, reasonWaitingForOwner, fmt.Sprintf("Waiting for its parent, run %s, to be admitted and to show this run as one of its children", f.AwaitedParent))
	case f.Older != nil:
		// In a burst nearly every run waits a moment for the one before it, which is not worth an event.
		if v.RetryAfter = blockedRetry; f.Older.Behind != "" {
			v.Waits = normal(diagnosis.Resolvers, diagnosis.ReasonWaitingForOlderRun, fmt.Sprintf("Waiting for the older run %s to be sized, so as not to pass it", f.Older.Behind))
		}
	case f.Plan.Overdue:
		v.retry(f.WriteErr)
		v.Waits = warning(diagnosis.Blocked, diagnosis.ReasonNotEnded, fmt.Sprintf(
			"Tekton has not ended the run %s after its cancel or timeout, so Kueue stops its Pods and takes its quota back. See that Tekton is running, or delete the run. Its status says: %s",
			plan.EndPatience, f.State.Run.Status.GetCondition(apis.ConditionSucceeded).GetMessage()))
	case f.Frozen != "":
		v.retry(f.WriteErr)
		v.Waits, v.FailingSince = warning(diagnosis.Blocked, diagnosis.ReasonBlocked, f.Frozen), time.Time{}
	case refused != nil:
		v.refuse(ctx, f, refused)
	case apierrors.IsConflict(f.WriteErr), apierrors.IsAlreadyExists(f.WriteErr):
		// The newer object usually wakes the run sooner.
		v.Unchanged, v.RetryAfter = true, time.Second
	case errors.Is(f.ReadErr, failure.ErrInLine):
		// The line wakes the run when its turn comes.
		v.RetryAfter, v.Err = time.Minute, f.WriteErr
		v.Waits = normal(diagnosis.Resolvers, diagnosis.ReasonResolving, "Waiting for Tekton's resolvers, which are busy with runs that are ahead of this one")
	case failure.InProgress(f.ReadErr):
		// A request that Tekton made is not in our cache, so its answer does not wake the run.
		v.RetryAfter, v.Err = 5*time.Second, f.WriteErr
		// While a failed request is being made again, the failure is the better explanation.
		if v.Unchanged = !f.FailingSince.IsZero(); !v.Unchanged {
			v.Waits = normal(diagnosis.Resolvers, diagnosis.ReasonResolving, "Waiting for Tekton's resolvers, so that the run can be sized")
		}
	case failure.LacksPriorityClass(f.WriteErr):
		missing := warning(diagnosis.Blocked, diagnosis.ReasonBlocked, err.Error()+"; create that class, or have the run name one that exists")
		// A started run goes on with the priority that it has, and may wait for other things too.
		if run := f.State.Run; !run.IsPending() && !dispatch.IsRemote(run) && f.State.Workload != nil {
			v.waitHere(f)
			missing[0].Key = "priority"
		}
		v.Waits, v.RetryAfter = append(v.Waits, missing...), blockedRetry
	case err != nil:
		v.RetryAfter, v.Waits = blockedRetry, warning(diagnosis.Blocked, diagnosis.ReasonBlocked, err.Error())
		v.retry(f.WriteErr)
	case dispatch.IsRemote(f.State.Run) && f.State.Workload != nil && !plan.Over(f.State.Run):
		v.waitOnHub(f)
	default:
		v.waitHere(f)
	}
	return v
}

// retry tries a refused write at a steady pace. An error would back off for longer than the plan's deadlines allow.
func (v *Verdict) retry(writeErr error) {
	if runs.IsRefusal(writeErr) {
		v.RetryAfter = blockedRetry
	} else {
		v.Err = writeErr
	}
}

func (v *Verdict) refuse(ctx context.Context, f *Facts, refused *failure.Refusal) {
	run, now, kind := f.State.Run, f.State.Now, diagnosis.Blocked
	if slices.Contains(failure.SizingReasons, refused.Reason) {
		kind = diagnosis.MissingReference
	}
	v.FailingSince = cmp.Or(f.FailingSince, now)
	window := failure.RetryWindow
	if timeout := run.PipelineTimeout(ctx); timeout > 0 {
		window = min(window, timeout)
	}
	// A run that has started is left to Tekton, which has its timeout running and reads its references itself.
	if left := window - now.Sub(v.FailingSince); refused.MayPass && (left > 0 || !run.IsPending() && !dispatch.AwaitsWorker(run)) {
		v.Waits, v.RetryAfter = warning(kind, refused.Reason, "Will try again: "+refused.Message), runs.Soonest(left, failure.RetryDelay(v.FailingSince, now))
		return
	}
	v.Waits = warning(kind, refused.Reason, refused.Message)
	// Tekton writes the status of a new run once or twice, and would overwrite ours.
	grace := time.Second
	if len(run.Status.Conditions) == 0 {
		grace = failure.TektonGrace
	}
	if left := grace - now.Sub(v.FailingSince); left > 0 && !dispatch.IsRemote(run) {
		v.RetryAfter = left
	} else {
		v.Fail = refused
	}
}
