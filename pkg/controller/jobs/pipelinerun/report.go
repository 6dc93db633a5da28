package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/pkg/workload"
)

// The reasons of events on a run.
const (
	reasonWaitingForOwner = "WaitingForOwner"
	reasonResolving       = diagnosis.ReasonResolving
	reasonQueued          = "Queued"
	reasonWaitingForQuota = "WaitingForQuota"
	reasonInterrupted     = diagnosis.ReasonInterrupted
	reasonStoppingPod     = "StoppingPod"
	reasonWaitingForPod   = diagnosis.ReasonWaitingForPod
	reasonEndingTaskRun   = "EndingTaskRun"
	reasonNotEnded        = diagnosis.ReasonNotEnded
	reasonPaused          = "Paused"
	reasonResizing        = diagnosis.ReasonResizing
	reasonResumed         = "Resumed"
	reasonBlocked         = diagnosis.ReasonBlocked
	reasonDispatched      = "Dispatched"
	reasonWorkerLost      = "WorkerUnreachable"
	reasonSecretNotCopied = "SecretNotCopied"
	reasonStartingOver    = "StartingOver"
)

// The reasons that we fail a run with, besides Tekton's own for references.
const (
	reasonTooManyTasks      = "TooManyTasks"
	reasonInvalidAnnotation = "InvalidAnnotation"
	reasonCannotQueue       = "CouldntQueue"
	reasonCannotStart       = diagnosis.ReasonCannotStart
	reasonCannotDispatch    = "CouldntDispatch"
	reasonDeletedOnWorker   = "DeletedOnWorker"
)

// retryWindow is how long a queued run may go on failing to be sized or started, unless its own timeout is shorter.
const retryWindow = 2 * time.Minute

// tektonGrace is how long a run that must fail waits for Tekton to have seen it.
const tektonGrace = 5 * time.Second

// refusal is a fault of the run itself. It ends the run: at once, or after the retry window if it may pass.
type refusal struct {
	reason  string
	message string
	mayPass bool
}

func (r *refusal) Error() string { return r.message }

func asRefusal(err error) *refusal {
	if failure, ok := errors.AsType[*resolve.Error](err); ok {
		return &refusal{reason: failure.Reason.String(), message: failure.Message, mayPass: !failure.Permanent}
	}
	if errors.Is(err, errStartRefused) {
		return &refusal{reason: reasonCannotStart, message: err.Error(), mayPass: true}
	}
	found, _ := errors.AsType[*refusal](err)
	return found
}

func lacksPriorityClass(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(status) && status.ErrStatus.Details != nil && strings.HasSuffix(status.ErrStatus.Details.Kind, "PriorityClass")
}

// report tells the run's owner what it waits for, and fails a run that has nothing left to wait for.
// It returns when to look again, or the error to retry on.
func (r *Reconciler) report(ctx context.Context, job *PipelineRun, m *memo, readErr, writeErr error) (time.Duration, error) {
	if job.plan.Overdue {
		// What fails now is the cancel of its TaskRuns, which the plan deals with.
		m.cause = ""
		r.event(job.run, m, corev1.EventTypeWarning, reasonNotEnded, fmt.Sprintf(
			"Tekton has not ended the run %s after its cancel or timeout, so Kueue stops its Pods and takes its quota back. See that Tekton is running, or delete the run. Its status says: %s",
			plan.EndPatience, job.run.Status.GetCondition(apis.ConditionSucceeded).GetMessage()))
		return retryWrite(writeErr)
	}
	if m.frozen != "" {
		m.cause, m.failingSince = diagnosis.Blocked, time.Time{}
		r.event(job.run, m, corev1.EventTypeWarning, reasonBlocked, m.frozen)
		return retryWrite(writeErr)
	}
	err := errors.Join(readErr, writeErr)
	if refused := asRefusal(err); refused != nil {
		if m.cause = diagnosis.Blocked; slices.Contains(sizingReasons, refused.reason) {
			m.cause = diagnosis.MissingReference
		}
		return r.refuse(ctx, job.run, m, refused)
	}
	switch {
	case apierrors.IsConflict(writeErr), apierrors.IsAlreadyExists(writeErr):
		// The newer object usually wakes the run sooner.
		return time.Second, nil
	case errors.Is(readErr, errInLine):
		m.cause = diagnosis.Resolvers
		r.event(job.run, m, corev1.EventTypeNormal, reasonResolving, "Waiting for Tekton's resolvers, which are busy with runs that are ahead of this one")
		// The line wakes the run when its turn comes.
		return time.Minute, writeErr
	case inProgress(readErr):
		if m.failingSince.IsZero() {
			m.cause = diagnosis.Resolvers
			r.event(job.run, m, corev1.EventTypeNormal, reasonResolving, "Waiting for Tekton's resolvers, so that the run can be sized")
		}
		// A request that Tekton made is not in our cache, and wakes nobody.
		return 5 * time.Second, writeErr
	case lacksPriorityClass(writeErr):
		m.cause = diagnosis.Blocked
		r.event(job.run, m, corev1.EventTypeWarning, reasonBlocked, err.Error()+"; create that class, or have the run name one that exists")
		// Nothing wakes the run when the class appears, and an error would back off for minutes.
		return policyCheckInterval, nil
	case err != nil:
		m.cause = diagnosis.Blocked
		r.event(job.run, m, corev1.EventTypeWarning, reasonBlocked, err.Error())
		if writeErr == nil {
			return policyCheckInterval, nil
		}
		return retryWrite(writeErr)
	}
	if m.cause = ""; dispatch.IsRemote(job.run) {
		return r.reportRemoteWait(ctx, job, m), nil
	}
	return r.reportWait(ctx, job, m), nil
}

// retryWrite tries a refused write at a steady pace. An error would back off for longer than the plan's deadlines allow.
func retryWrite(err error) (time.Duration, error) {
	if isRefusal(err) {
		return policyCheckInterval, nil
	}
	return 0, err
}

func (r *Reconciler) refuse(ctx context.Context, run *tektonv1.PipelineRun, m *memo, refused *refusal) (time.Duration, error) {
	now := r.clock.Now()
	if m.failingSince.IsZero() {
		m.failingSince = now
	}
	window := retryWindow
	if timeout := run.PipelineTimeout(ctx); timeout > 0 {
		window = min(window, timeout)
	}
	// A started run has Tekton's timeout running, and Tekton's own view of its references.
	if left := window - now.Sub(m.failingSince); refused.mayPass && (left > 0 || !run.IsPending() && !dispatch.AwaitsWorker(run)) {
		r.event(run, m, corev1.EventTypeWarning, refused.reason, "Will try again: "+refused.message)
		return soonest(left, retryDelay(m, now)), nil
	}
	r.event(run, m, corev1.EventTypeWarning, refused.reason, refused.message)
	// Tekton writes the status of a new run once or twice, and would overwrite ours.
	grace := time.Second
	if len(run.Status.Conditions) == 0 {
		grace = tektonGrace
	}
	if left := grace - now.Sub(m.failingSince); left > 0 && !dispatch.IsRemote(run) {
		return left, nil
	}
	err := fail(ctx, r.client, run, refused)
	if apierrors.IsConflict(err) {
		return time.Second, nil
	} else if err == nil {
		countFailure(refused.reason)
	}
	return 0, client.IgnoreNotFound(err)
}

// A Workload that is admitted within this time is not worth an event.
const silentWait = 2 * time.Second

func (r *Reconciler) reportWait(ctx context.Context, job *PipelineRun, m *memo) time.Duration {
	run, wl := job.run, job.workload
	switch {
	case plan.Over(run) || run.IsCancelled():
	case wl == nil:
		if waitsForOwner(run) {
			m.cause = diagnosis.Owner
			r.event(run, m, corev1.EventTypeNormal, reasonWaitingForOwner, diagnosis.HeldByOwner.String())
		}
	case job.plan.Resize != "":
		m.cause = diagnosis.Draining
		if r.event(run, m, corev1.EventTypeNormal, reasonResizing, "The run queues again once its running tasks have finished, because "+job.plan.Resize) && !m.paused {
			metrics.Resizes.WithLabelValues(m.queue).Inc()
		}
		m.paused = true
	case job.plan.Stuck != "":
		m.cause = diagnosis.Blocked
		r.event(run, m, corev1.EventTypeWarning, reasonBlocked, "The "+job.plan.Stuck+"; correct the Pod template, the flavor or the admission check")
	case plan.Admitted(wl):
		if m.paused {
			r.record(run, corev1.EventTypeNormal, reasonResumed, fmt.Sprintf("Admitted again by ClusterQueue %s", wl.Status.Admission.ClusterQueue))
		}
		m.paused, m.told, m.said = false, told{}, ""
		r.reportTaskWaits(ctx, job, m)
		r.reportAwaitedPods(job, m)
		m.hasRun = true
	case workload.IsOnHold(wl):
	case !run.IsPending():
		r.reportPause(run, m, r.diagnose(ctx, wl))
	default:
		if left := silentWait - r.clock.Since(wl.CreationTimestamp.Time); left > 0 && meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved) == nil {
			return left
		}
		r.reportQueued(run, m, r.diagnose(ctx, wl))
	}
	return m.lapsesIn(r.clock.Now())
}

func (r *Reconciler) reportQueued(run *tektonv1.PipelineRun, m *memo, found diagnosis.Finding) {
	m.cause = found.Kind
	r.event(run, m, eventTypeOf(found), reasonQueued, found.String())
}

func (r *Reconciler) reportPause(run *tektonv1.PipelineRun, m *memo, found diagnosis.Finding) {
	if r.event(run, m, eventTypeOf(found), reasonPaused, "No task starts for now. "+found.String()) && !m.paused {
		metrics.Pauses.WithLabelValues(m.queue).Inc()
	}
	m.cause, m.paused = found.Kind, true
}

func eventTypeOf(found diagnosis.Finding) string {
	if found.Kind.Passes() {
		return corev1.EventTypeNormal
	}
	return corev1.EventTypeWarning
}

func (r *Reconciler) diagnose(ctx context.Context, wl *kueue.Workload) diagnosis.Finding {
	return diagnosis.OfRun(wl, r.queueOf(ctx, wl))
}

// queueOf returns nil if the queue cannot be read. The scheduler's message then stands alone.
func (r *Reconciler) queueOf(ctx context.Context, wl *kueue.Workload) *diagnosis.Queue {
	queue, _ := diagnosis.ReadQueue(ctx, r.client, wl.Namespace, wl.Spec.QueueName)
	if queue != nil {
		queue.Resources = r.resources
	}
	return queue
}

func (r *Reconciler) reportAwaitedPods(job *PipelineRun, m *memo) {
	for _, awaited := range job.plan.AwaitedPods {
		if m.cause = cmp.Or(m.cause, diagnosis.Draining); !slices.Contains(m.awaitedPods, awaited) {
			r.recordUnlessInherited(job.run, m, corev1.EventTypeNormal, reasonWaitingForPod,
				fmt.Sprintf("The retry of task %q waits for Pod %s to stop, which has the task's quota until then", awaited.Task, awaited.Pod))
		}
	}
	m.awaitedPods = job.plan.AwaitedPods
}

// taskWait is what has been said about one wait of a task.
type taskWait struct {
	told
	// pods is the most that have waited, so that a matrix is not reported again as each member starts.
	pods int32
}

// reportTaskWaits records one event for each wait of a task, and another if its cause changes or more of its Pods wait.
func (r *Reconciler) reportTaskWaits(ctx context.Context, job *PipelineRun, m *memo) {
	waiting := make(map[string]*taskWait, len(job.plan.Waits))
	queue := sync.OnceValue(func() *diagnosis.Queue { return r.queueOf(ctx, job.workload) })
	for _, wait := range job.plan.Waits {
		said, isOld := m.waiting[wait.Task]
		if !isOld {
			said = &taskWait{}
		}
		waiting[wait.Task] = said
		grew := wait.Pods > said.pods
		said.pods = max(said.pods, wait.Pods)
		found := diagnosis.OfTask(job.workload, queue(), wait.Task, said.pods, wait.Requests, wait.Cause)
		if m.cause == "" || !found.Kind.Passes() {
			m.cause = found.Kind
		}
		saysLess := isOld && !grew && wait.Cause == "" && found.Kind.Passes()
		if !saysLess && said.isNews(eventTypeOf(found), reasonWaitingForQuota, found.String(), r.clock.Now()) {
			r.recordUnlessInherited(job.run, m, eventTypeOf(found), reasonWaitingForQuota, found.String())
		}
	}
	m.waiting = waiting
}
