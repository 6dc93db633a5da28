package multikueue

import (
	"context"
	"errors"
	"fmt"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/util/api"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadpatching "sigs.k8s.io/kueue/pkg/workload/patching"
)

const (
	// workerTimeout bounds a read, so that a silent worker does not hold up the runs of the others.
	workerTimeout = 5 * time.Second
	// blockedRetry is how often a worker is asked again for what it has refused. Nothing reports that the cause is gone.
	blockedRetry    = 5 * time.Second
	staleRetry      = 100 * time.Millisecond
	parallelWorkers = 8
)

// The reasons of the adapter's events on a run.
const (
	reasonDispatched      = "Dispatched"
	reasonSecretNotCopied = "SecretNotCopied"
	reasonStartingOver    = "StartingOver"
)

// following is one pass over a hub's run.
type following struct {
	*adapter
	dispatch.State
	group *jobframework.MultiKueueGroup
	// worker is nil unless the run has one that is connected.
	worker client.Client
}

// Follow is the only writer to a run's workers, and to the status of a run that has one.
func (a *adapter) Follow(ctx context.Context, group *jobframework.MultiKueueGroup) (ctrl.Result, error) {
	wl := group.Workload
	owner := runs.Owner(wl, runs.GVK.Kind)
	if owner == nil || group.Check == nil && !hints.NeedsAllChecks(wl) {
		return ctrl.Result{}, nil
	}
	run := &tektonv1.PipelineRun{}
	// The Workload of a run that is gone is deleted next, and MultiKueue then cleans up.
	if err := a.client.Get(ctx, client.ObjectKey{Namespace: wl.Namespace, Name: owner.Name}, run); err != nil || run.UID != owner.UID {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	// The run's own reconciler is failing it, and nothing may overwrite its status meanwhile.
	if failure.Unfinished(run) != nil {
		return ctrl.Result{RequeueAfter: staleRetry}, nil //nolint:nilerr // The failure is the run's, and no error of this pass.
	}
	f := &following{adapter: a, group: group, State: dispatch.State{
		Now: a.clock.Now(), Run: run, Workload: wl, Check: group.Check, WorkerLostTimeout: group.WorkerLostTimeout, Retention: a.retention,
	}}
	after, err := f.reconcile(ctx)
	if refused := failure.AsRefusal(err); refused != nil {
		f.record(corev1.EventTypeWarning, refused.Reason, refused.Message)
		after, err = staleRetry, failure.Fail(ctx, a.client, run, refused)
	}
	if apierrors.IsConflict(err) {
		return ctrl.Result{RequeueAfter: staleRetry}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: after}, nil
}

func (f *following) reconcile(ctx context.Context) (time.Duration, error) {
	if !dispatch.IsRemote(f.Run) {
		// The run's queue gained the MultiKueue check after the run started in this cluster. It must pass that check to resume after a pause.
		if f.checkIsDue() && !f.Run.IsPending() {
			return 0, f.setCheck(ctx, kueue.CheckStateReady, "The run started in this cluster", nil)
		}
		return 0, nil
	}
	if err := f.observeWorker(ctx); err != nil {
		return 0, err
	}
	step, after := dispatch.Decide(&f.State)
	ctrl.LoggerFrom(ctx).V(3).Info("Following the run", "step", step, "cluster", dispatch.Cluster(f.Run))
	if step == dispatch.Choose {
		return f.choose(ctx)
	}
	sooner, err := f.take(ctx, step)
	if dispatch.Cluster(f.Run) == "" && step != dispatch.Withdraw {
		return runs.Soonest(after, sooner), err
	}
	// Last, so that trouble with another worker does not delay this one.
	return runs.Soonest(after, sooner), errors.Join(err, f.clearOthers(ctx))
}

func (f *following) observeWorker(ctx context.Context) (err error) {
	cluster := dispatch.Cluster(f.Run)
	if cluster == "" {
		return nil
	}
	if f.worker, f.LostSince = f.connection(cluster); f.worker == nil {
		return nil
	}
	if f.RemoteWorkload, err = f.workloadOn(ctx, f.worker); err == nil {
		f.Remote, err = f.copyOn(ctx, f.worker)
	}
	return err
}

// connection returns a worker's client, or nil and since when it has been unreachable.
func (f *following) connection(cluster string) (client.Client, time.Time) {
	worker, lostSince := f.group.Worker(cluster)
	if worker == nil && lostSince.IsZero() {
		since, _ := f.unknownSince.LoadOrStore(cluster, f.Now)
		return nil, since.(time.Time)
	}
	f.unknownSince.Delete(cluster)
	return worker, lostSince
}

// read reports whether the object exists on a worker.
func read(ctx context.Context, worker client.Client, key client.ObjectKey, into client.Object) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, workerTimeout)
	defer cancel()
	err := worker.Get(ctx, key, into)
	return err == nil, client.IgnoreNotFound(err)
}

func (f *following) workloadOn(ctx context.Context, worker client.Client) (*kueue.Workload, error) {
	var wl kueue.Workload
	if found, err := read(ctx, worker, client.ObjectKeyFromObject(f.Workload), &wl); !found {
		return nil, err
	}
	return &wl, nil
}

func (f *following) copyOn(ctx context.Context, worker client.Client) (*tektonv1.PipelineRun, error) {
	var remote tektonv1.PipelineRun
	if found, err := read(ctx, worker, client.ObjectKeyFromObject(f.Run), &remote); !found || dispatch.HubUID(&remote) != f.Run.UID {
		return nil, err
	}
	return &remote, nil
}

// take returns how soon the next step may be due. A write to the run's status does not wake MultiKueue.
func (f *following) take(ctx context.Context, step dispatch.Step) (time.Duration, error) {
	cluster := dispatch.Cluster(f.Run)
	switch step {
	case dispatch.Place:
		cluster = workload.ClusterName(f.Workload)
		if err := setStatus(ctx, f.client, f.Run, dispatch.Pending(cluster, "Starting on worker "+cluster)); err != nil {
			return 0, err
		}
		f.record(corev1.EventTypeNormal, reasonDispatched, "Dispatched to worker "+cluster)
		return f.reconcile(ctx)
	case dispatch.Create:
		return f.create(ctx)
	case dispatch.Retain:
		return 0, f.syncSecrets(ctx, f.Remote)
	case dispatch.Sync:
		return 0, f.sync(ctx)
	case dispatch.Evict:
		if hints.IsHeld(f.Workload) {
			return 0, f.setCheck(ctx, kueue.CheckStateRetry, "The run is paused", nil)
		}
		return 0, f.setCheck(ctx, kueue.CheckStateRetry, fmt.Sprintf("The run left worker %s", cluster), nil)
	case dispatch.Unplace:
		if err := setStatus(ctx, f.client, f.Run, dispatch.Pending("", "Waiting for a worker")); err != nil {
			return 0, err
		}
		if !f.LostSince.IsZero() {
			f.record(corev1.EventTypeWarning, reasonStartingOver, fmt.Sprintf("Worker %s was lost, so the run starts over", cluster))
		}
		return staleRetry, nil
	case dispatch.FailDeleted:
		return 0, &failure.Refusal{Reason: failure.ReasonDeletedOnWorker, Message: fmt.Sprintf("The run was deleted on worker %s before the hub saw it end; create it again if it must run", cluster)}
	case dispatch.FailUnqueued:
		return 0, &failure.Refusal{Reason: failure.ReasonCannotDispatch, Message: fmt.Sprintf(
			"Kueue on worker %s does not manage PipelineRuns in namespace %s; enable the framework there, and check its managedJobsNamespaceSelector", cluster, f.Run.Namespace)}
	case dispatch.FailOverdue:
		reason := tektonv1.PipelineRunReasonTimedOut
		if f.Remote.IsCancelled() {
			reason = tektonv1.PipelineRunReasonCancelled
		}
		return 0, &failure.Refusal{Reason: reason.String(), Message: fmt.Sprintf("Tekton on worker %s did not end the run after its cancel or timeout, so Kueue stopped its Pods there", cluster)}
	case dispatch.Remove:
		return 0, remove(ctx, f.worker, f.Remote, f.RemoteWorkload)
	}
	return 0, nil
}

// checkIsDue reports whether the hub's Workload has quota and waits for its MultiKueue check.
func (f *following) checkIsDue() bool {
	return f.Check != nil && f.Check.State == kueue.CheckStatePending && workload.HasQuotaReservation(f.Workload) && !workloadevict.IsEvicted(f.Workload)
}

// setCheck writes the state of the hub's MultiKueue check, together with a change that may be nil.
func (f *following) setCheck(ctx context.Context, state kueue.CheckState, message string, change func(*kueue.Workload)) error {
	return workloadpatching.PatchAdmissionStatus(ctx, f.client, f.Workload, f.clock, func(wl *kueue.Workload) (bool, error) {
		if change != nil {
			change(wl)
		}
		check := kueue.AdmissionCheckState{Name: f.Check.Name, State: state, Message: api.TruncateConditionMessage(message)}
		return workloadpatching.SetAdmissionCheckState(&wl.Status.AdmissionChecks, check, f.clock), nil
	})
}

func (f *following) record(eventType, reason, message string) {
	f.recorder.Record(f.Run, eventType, reason, message)
}
