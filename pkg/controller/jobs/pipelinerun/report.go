package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/util/api"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// The reasons of events on a run.
const (
	reasonWaitingForOwner = "WaitingForOwner"
	reasonResolving       = "ResolvingReferences"
	reasonQueued          = "Queued"
	reasonWaitingForQuota = "WaitingForQuota"
	reasonInterrupted     = "Interrupted"
	reasonPaused          = "Paused"
	reasonResizing        = "Resizing"
	reasonResumed         = "Resumed"
	reasonBlocked         = "Blocked"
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
	reasonCannotStart       = "CouldntStart"
	reasonCannotDispatch    = "CouldntDispatch"
	reasonDeletedOnWorker   = "DeletedOnWorker"
)

// retryWindow is how long a queued run may go on failing to be sized or started, unless its own timeout is shorter.
const retryWindow = 2 * time.Minute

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

// report tells the run's owner what it waits for, and fails a run that has nothing left to wait for.
// It returns when to look again, or the error to retry on.
func (r *Reconciler) report(ctx context.Context, job *PipelineRun, m *memo, readErr, writeErr error) (time.Duration, error) {
	err := errors.Join(readErr, writeErr)
	if refused := asRefusal(err); refused != nil {
		return r.refuse(ctx, job.run, m, refused)
	}
	switch {
	case apierrors.IsConflict(writeErr), apierrors.IsAlreadyExists(writeErr):
		// The newer object usually wakes the run sooner.
		return time.Second, nil
	case inProgress(readErr):
		if m.failingSince.IsZero() {
			r.event(job.run, m, corev1.EventTypeNormal, reasonResolving, "Waiting for Tekton's resolvers, so that the run can be sized")
		}
		// A request that Tekton made is not in our cache, and wakes nobody.
		return 5 * time.Second, writeErr
	case err != nil:
		r.event(job.run, m, corev1.EventTypeWarning, reasonBlocked, err.Error())
		if writeErr == nil {
			return policyCheckInterval, nil
		}
		return 0, writeErr
	}
	if dispatch.IsRemote(job.run) {
		return r.reportRemoteWait(ctx, job, m), nil
	}
	return r.reportWait(job, m), nil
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
	err := fail(ctx, r.client, run, refused)
	if apierrors.IsConflict(err) {
		return time.Second, nil
	}
	return 0, client.IgnoreNotFound(err)
}

// fail sets no start time: Tekton refuses every later update of a Pending run that has one.
func fail(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, refused *refusal) error {
	return clientutil.PatchStatus(ctx, c, run, func() (bool, error) {
		run.Status.MarkFailed(refused.reason, "%s", api.TruncateConditionMessage(refused.message))
		return true, nil
	})
}

// A Workload that is admitted within this time is not worth an event.
const silentWait = 2 * time.Second

func (r *Reconciler) reportWait(job *PipelineRun, m *memo) time.Duration {
	run, wl := job.run, job.workload
	switch {
	case plan.Over(run) || run.IsCancelled():
	case wl == nil:
		if waitsForOwner(run) {
			r.event(run, m, corev1.EventTypeNormal, reasonWaitingForOwner, "The run was created Pending, and is queued when its owner clears spec.status")
		}
	case job.plan.Resize != "":
		m.paused = true
		r.event(run, m, corev1.EventTypeNormal, reasonResizing, "The run queues again once its running tasks have finished, because "+job.plan.Resize)
	case job.plan.Stuck != "":
		r.event(run, m, corev1.EventTypeWarning, reasonBlocked, "The "+job.plan.Stuck+"; correct the Pod template, the flavor or the admission check")
	case plan.Admitted(wl):
		if m.paused {
			r.event(run, m, corev1.EventTypeNormal, reasonResumed, fmt.Sprintf("Admitted again by ClusterQueue %s", wl.Status.Admission.ClusterQueue))
		}
		m.paused, m.reported, m.said = false, "", ""
		r.reportTaskWaits(job, m)
	case workload.IsOnHold(wl):
	case !run.IsPending():
		m.paused = true
		r.event(run, m, corev1.EventTypeNormal, reasonPaused, "No task starts for now. "+cause(wl))
	default:
		if left := silentWait - r.clock.Since(wl.CreationTimestamp.Time); left > 0 && meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved) == nil {
			return left
		}
		r.event(run, m, corev1.EventTypeNormal, reasonQueued, cause(wl))
	}
	return 0
}

// cause says why a Workload lets no task start.
func cause(wl *kueue.Workload) string {
	message := func(conditionType string) string {
		if condition := meta.FindStatusCondition(wl.Status.Conditions, conditionType); condition != nil {
			return ": " + condition.Message
		}
		return ""
	}
	switch {
	case workloadfinish.IsFinished(wl):
		return fmt.Sprintf("Workload %s has finished, and must be deleted for the run to queue again%s", wl.Name, message(kueue.WorkloadFinished))
	case wl.DeletionTimestamp != nil:
		return fmt.Sprintf("Workload %s was deleted, and will be made again", wl.Name)
	case !workload.IsActive(wl):
		return fmt.Sprintf("Workload %s is inactive until its spec.active is set to true%s", wl.Name, message(kueue.WorkloadEvicted))
	case wl.Spec.QueueName == "":
		return fmt.Sprintf("The run names no queue; add the label %s", constants.QueueLabel)
	case workloadevict.IsEvicted(wl) && workload.HasQuotaReservation(wl):
		return "The quota goes back once the running tasks have finished" + message(kueue.WorkloadEvicted)
	case workload.HasQuotaReservation(wl):
		return fmt.Sprintf("Waiting for the admission checks of Workload %s", wl.Name)
	}
	return fmt.Sprintf("Waiting for quota in LocalQueue %s%s", wl.Spec.QueueName, message(kueue.WorkloadQuotaReserved))
}

// reportTaskWaits records one event for each wait of a task, and another if its cause changes or more of its Pods wait.
func (r *Reconciler) reportTaskWaits(job *PipelineRun, m *memo) {
	waiting := make(map[string]plan.Wait, len(job.plan.Waits))
	for _, wait := range job.plan.Waits {
		said, found := m.waiting[wait.Task]
		if found && wait.Pods <= said.Pods && (wait.Cause == "" || elastic.Gist(wait.Cause) == elastic.Gist(said.Cause)) {
			waiting[wait.Task] = said
			continue
		}
		waiting[wait.Task] = wait
		message := describeWait(job.workload, wait)
		if wait.Cause != "" {
			message += ": " + wait.Cause
		}
		r.record(job.run, corev1.EventTypeNormal, reasonWaitingForQuota, message)
	}
	m.waiting = waiting
}

func describeWait(wl *kueue.Workload, wait plan.Wait) string {
	var amounts []string
	for _, name := range slices.Sorted(maps.Keys(wait.Requests)) {
		amount := wait.Requests[name]
		amounts = append(amounts, fmt.Sprintf("%s of %s", &amount, name))
	}
	return fmt.Sprintf("Task %q waits for quota in LocalQueue %s: %d Pod(s) with %s",
		wait.Task, wl.Spec.QueueName, wait.Pods, cmp.Or(strings.Join(amounts, " and "), "no requests"))
}

// event records an event unless it repeats the last one.
func (r *Reconciler) event(run *tektonv1.PipelineRun, m *memo, eventType, reason, message string) {
	if action := actionOf(reason, message); m.reported != action {
		m.reported, m.said = action, message
		r.record(run, eventType, reason, message)
	}
}

func (r *Reconciler) record(run *tektonv1.PipelineRun, eventType, reason, message string) {
	r.recorder.Eventf(run, nil, eventType, reason, actionOf(reason, message), "%s", api.TruncateEventMessage(message))
}

// actionOf tells events apart, because the recorder folds those that differ only in their message.
func actionOf(reason, message string) string {
	return fmt.Sprintf("%s-%08x", reason, crc32.ChecksumIEEE([]byte(elastic.Gist(message))))
}
