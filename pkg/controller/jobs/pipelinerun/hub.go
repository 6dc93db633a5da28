package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/util/admissioncheck"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// reconcileRemote keeps the hub's Workload of a run that is for a worker. Until the run has a worker it also
// writes the run's status, which Tekton does not. From then on the MultiKueue adapter does.
func (r *Reconciler) reconcileRemote(ctx context.Context, req ctrl.Request, run *tektonv1.PipelineRun, wl *kueue.Workload, m *memo) (ctrl.Result, error) {
	// The mirrored tasks have no part in the hub's quota.
	unstarted := &tektonv1.PipelineRun{ObjectMeta: run.ObjectMeta, Spec: run.Spec}
	state, err := r.observe(ctx, unstarted, wl, m)
	if err != nil {
		return ctrl.Result{}, err
	}
	readErr := errors.Join(checkFollowed(run), r.checkRoute(ctx, run, wl))
	if wl == nil && readErr == nil && !plan.Over(run) && !waitsForOwner(run) {
		if state.Sized, readErr = r.size(ctx, state, m); readErr == nil {
			m.failingSince, readErr = time.Time{}, r.dropMissingPriorityClasses(ctx, state.Sized)
		}
	} else {
		r.line.Leave(req.NamespacedName)
	}
	job := &PipelineRun{
		run: run, workload: wl, reservation: state.Reservation, canStart: func(context.Context) error { return nil },
		// The worker has its own timeout for Pods that do not get ready.
		plan: plan.Plan{PodSets: plan.PodSets(state), Active: dispatch.UsesWorkerQuota(run) && wl != nil, Ended: plan.Over(run), PodsReady: dispatch.Cluster(run) != ""},
	}
	result, workloadErr := r.syncWorkload(ctx, req, job, m)
	retryAfter, err := r.report(ctx, job, m, readErr, workloadErr)
	if measure(state, &job.plan, m); plan.Over(run) {
		r.forget(req.NamespacedName)
	} else if dispatch.AwaitsWorker(run) && unfinishedFailure(run) == nil {
		statusErr := setStatus(ctx, r.client, run, dispatch.Pending("", cmp.Or(m.said, "Waiting for a worker")))
		// A conflict means that a newer run is on its way.
		if !apierrors.IsConflict(statusErr) {
			err = errors.Join(err, client.IgnoreNotFound(statusErr))
		}
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: soonest(result.RequeueAfter, retryAfter)}, nil
}

// checkFollowed ends a run that nothing else would end.
func checkFollowed(run *tektonv1.PipelineRun) error {
	switch {
	case plan.Over(run):
	case dispatch.AwaitsWorker(run) && run.IsCancelled():
		return &refusal{reason: tektonv1.PipelineRunReasonCancelled.String(), message: fmt.Sprintf("PipelineRun %q was cancelled", run.Name)}
	case dispatch.Cluster(run) != "" && !features.Enabled(features.MultiKueue):
		return &refusal{reason: reasonCannotDispatch, message: fmt.Sprintf("The feature gate MultiKueue was turned off; see how the run ends on worker %s", dispatch.Cluster(run))}
	}
	return nil
}

func (r *Reconciler) reportRemoteWait(ctx context.Context, job *PipelineRun, m *memo) time.Duration {
	run, wl := job.run, job.workload
	if wl == nil || plan.Over(run) {
		return r.reportWait(ctx, job, m)
	}
	cluster := dispatch.Cluster(run)
	switch lost := r.unreachable(ctx, cluster); {
	case lost != nil:
		m.cause = diagnosis.Blocked
		r.event(run, m, corev1.EventTypeWarning, reasonWorkerLost,
			fmt.Sprintf("Worker %s cannot be reached, and the run starts over unless it returns within multiKueue.workerLostTimeout: %s", cluster, lost.Message))
	case cluster != "" && !plan.Admitted(wl):
		r.reportPause(run, m, r.diagnose(ctx, wl))
	case plan.Admitted(wl):
		m.told, m.said, m.paused, m.hasRun = told{}, "", false, true
	default:
		found, telling := r.remoteCause(ctx, run, wl)
		if left := silentWait - r.clock.Since(wl.CreationTimestamp.Time); left > 0 && !telling {
			return left
		}
		r.reportQueued(run, m, found)
	}
	return m.lapsesIn(r.clock.Now())
}

// unreachable returns the condition of a worker that is not connected, or nil.
func (r *Reconciler) unreachable(ctx context.Context, name string) *metav1.Condition {
	var cluster kueue.MultiKueueCluster
	if name == "" || r.client.Get(ctx, client.ObjectKey{Name: name}, &cluster) != nil || !meta.IsStatusConditionFalse(cluster.Status.Conditions, kueue.MultiKueueClusterActive) {
		return nil
	}
	return meta.FindStatusCondition(cluster.Status.Conditions, kueue.MultiKueueClusterActive)
}

// remoteCause says why a run has no worker, and whether that is more than the usual short wait.
func (r *Reconciler) remoteCause(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload) (diagnosis.Finding, bool) {
	route, _ := routeOf(ctx, r.client, run)
	if route.check == nil || !workload.IsActive(wl) {
		return r.diagnose(ctx, wl), true
	}
	if active := meta.FindStatusCondition(route.check.Status.Conditions, kueue.AdmissionCheckActive); active != nil && active.Status == metav1.ConditionFalse {
		return diagnosis.Finding{Kind: diagnosis.InactiveQueue, Cause: fmt.Sprintf("Waiting for a worker: AdmissionCheck %s has none that it can reach: %s", route.check.Name, active.Message)}, true
	}
	check := admissioncheck.FindAdmissionCheck(wl.Status.AdmissionChecks, kueue.AdmissionCheckReference(route.check.Name))
	if workload.HasQuotaReservation(wl) && !workloadevict.IsEvicted(wl) && check != nil && check.State == kueue.CheckStatePending && check.Message != "" {
		return diagnosis.Finding{Kind: diagnosis.AdmissionChecks, Cause: "Waiting for a worker: " + check.Message}, true
	}
	return r.diagnose(ctx, wl), meta.IsStatusConditionFalse(wl.Status.Conditions, kueue.WorkloadQuotaReserved)
}

// setStatus replaces the status of a hub's run, on condition that the run has not changed.
func setStatus(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, status tektonv1.PipelineRunStatus) error {
	return clientutil.PatchStatus(ctx, c, run, func() (bool, error) {
		for i := range status.Conditions {
			if at := &status.Conditions[i].LastTransitionTime.Inner; at.IsZero() {
				*at = metav1.Now()
			}
		}
		// The times of conditions are left out of the comparison.
		changed := !equality.Semantic.DeepEqual(run.Status, status)
		run.Status = status
		return changed, nil
	})
}
