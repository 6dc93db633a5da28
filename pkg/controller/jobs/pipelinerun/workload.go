package pipelinerun

import (
	"cmp"
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
	workloadpatching "sigs.k8s.io/kueue/pkg/workload/patching"
)

// syncWorkload applies the plan to the run's Workload, mostly through the job framework. It returns when to look again, or 0.
func (r *Reconciler) syncWorkload(ctx context.Context, state *plan.State, decided *plan.Plan, m *memo) (time.Duration, error) {
	run, wl := state.Run, state.Workload
	if wl == nil && decided.PodSets == nil {
		return 0, nil
	}
	// The framework would record the event FinishedWorkload a second time.
	if wl != nil && workloadfinish.IsFinished(wl) {
		return 0, client.IgnoreNotFound(workload.RemoveFinalizer(ctx, r.client, wl))
	}
	job := newJob(state, decided, r.observer.Policy)
	if job.queuedAt = m.Place; job.queuedAt == nil {
		job.queuedAt = plan.DelayedPlace(state, plan.OwnPlace(state, m.log.Wait.Kind == "" || m.log.Wait.Kind.Passes()), decided.Delay)
		// A started run whose Workload was deleted is served as a paused one is.
		job.hasOwnPlace = job.queuedAt != nil && (wl != nil || !plan.HasStarted(state))
	}
	if run.IsPending() && wl != nil && workload.IsAdmitted(wl) {
		job.cannotStart = r.sizer.Abilities.Check(ctx)
	}
	// The quota must go back even if this write is refused.
	marksErr := r.writeMarks(ctx, job)
	if marksErr != nil && !runs.IsRefusal(marksErr) {
		return 0, marksErr
	}
	if err := r.writeMove(ctx, job); err != nil {
		return 0, err
	}
	if err := r.liftHold(ctx, job, m); err != nil {
		return 0, err
	}
	deferred, err := r.writeAdmission(ctx, job, m)
	if err != nil {
		return 0, err
	}
	if err := r.writeCounts(ctx, job); err != nil {
		return 0, err
	}
	newClass, priorityErr := r.syncPriority(ctx, run, wl)
	job.view = frameworkView(run, wl, newClass)
	creates := wl == nil && !decided.Active && !decided.Ended
	resizes := wl != nil && !job.matches(wl)
	if resizes {
		if err := r.annotateForResize(ctx, job); err != nil {
			return 0, err
		}
	}

	result, err := r.jobs.ReconcileGenericJob(ctx, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(run)}, job)
	if creates && (err == nil || apierrors.IsAlreadyExists(err)) {
		m.Unseen.CreatedWorkload(r.clock.Now())
		// It must stand in the lines of its locks before the next run may have a Workload.
		if state.Locks != nil {
			marksErr = r.enterLines(ctx, state, false)
		}
	}
	if (creates || resizes) && apierrors.IsInvalid(err) {
		err = &failure.Refusal{Reason: failure.ReasonCannotQueue, Message: err.Error()}
	}
	return runs.Soonest(result.RequeueAfter, deferred), cmp.Or(err, priorityErr, marksErr)
}

// annotateForResize changes the Workload in memory only. The framework replaces its spec, and writes the whole object.
func (r *Reconciler) annotateForResize(ctx context.Context, job *PipelineRun) error {
	resized, err := job.ConstructComposableWorkload(ctx, r.client, nil, nil, nil)
	if err == nil {
		utilmaps.Copy(&job.workload.Annotations, resized.Annotations)
		plan.MarkResize(job.workload)
	}
	return err
}

// writeMove records which flavors the run's tasks avoid.
func (r *Reconciler) writeMove(ctx context.Context, job *PipelineRun) error {
	move := job.plan.Move
	if move == nil {
		return nil
	}
	updated := job.workload.DeepCopy()
	if err := clientutil.Patch(ctx, r.client, updated, func() (bool, error) {
		if metav1.SetMetaDataAnnotation(&updated.ObjectMeta, elasticapi.AvoidFlavorsAnnotation, move.Avoided); move.Avoided == "" {
			delete(updated.Annotations, elasticapi.AvoidFlavorsAnnotation)
		}
		return true, nil
	}); err != nil {
		return err
	}
	updated.DeepCopyInto(job.workload)
	for _, reason := range move.Reasons {
		r.reporter.Record(job.run, corev1.EventTypeNormal, report.ReasonChangingFlavor, reason)
	}
	return nil
}

// liftHold puts a Workload back in its queue once the framework has resized it.
func (r *Reconciler) liftHold(ctx context.Context, job *PipelineRun, m *memo) error {
	wl := job.workload
	if wl == nil || !workload.IsOnHold(wl) || m.Frozen != "" || plan.PausedByHub(wl) || job.plan.StaysOnHold || job.plan.Held != "" || !workload.ReclaimablePodsAreEqual(wl.Status.ReclaimablePods, job.plan.Reclaimable) || !job.matches(wl) {
		return nil
	}
	return workloadpatching.PatchAdmissionStatus(ctx, r.client, wl, r.clock, func(wl *kueue.Workload) (bool, error) {
		// The checks passed for the old size, and perhaps for another flavor.
		for i, check := range wl.Status.AdmissionChecks {
			wl.Status.AdmissionChecks[i] = kueue.AdmissionCheckState{
				Name: check.Name, State: kueue.CheckStatePending, LastTransitionTime: metav1.NewTime(r.clock.Now()), Message: "The Workload was resized",
			}
		}
		reason := workload.UnadmittedWorkloadReasonWithFallback(
			kueue.WorkloadQuotaReservedReasonPendingEvaluation,
			kueue.WorkloadPending, //nolint:staticcheck // The reason that Kueue uses with its default gates.
		)
		return workload.UnsetQuotaReservationWithCondition(wl, reason, "The Workload was resized", r.clock.Now()), nil
	})
}

// writeCounts makes the changes to PodSets that are allowed while they hold quota. An evicted Workload gets its initial counts before it gives
// its quota back. The scheduler could otherwise admit it again at once for what it asked at first, which may be nothing.
func (r *Reconciler) writeCounts(ctx context.Context, job *PipelineRun) error {
	wl := job.workload
	if !job.plan.WriteInitialCounts && !job.plan.WriteCounts {
		return nil
	}
	updated := wl.DeepCopy()
	err := clientutil.Patch(ctx, r.client, updated, func() (bool, error) {
		for i := range updated.Spec.PodSets {
			podSet := &updated.Spec.PodSets[i]
			switch wanted := utilpodset.FindPodSetByName(job.plan.PodSets, podSet.Name); {
			case wanted == nil || wanted.InitialCount == nil || podSet.InitialCount == nil:
			case job.plan.WriteCounts:
				podSet.Count = wanted.Count
			default:
				podSet.InitialCount = new(min(*wanted.InitialCount, podSet.Count))
			}
		}
		return !equality.Semantic.DeepEqual(updated.Spec.PodSets, wl.Spec.PodSets), nil
	})
	// The quota must go back even if the write is refused, as it is by the webhook of an earlier release.
	if runs.IsRefusal(err) {
		return nil
	} else if err == nil {
		updated.DeepCopyInto(wl)
	}
	return err
}

// idleDelay spares two writes of the Workload where one task follows another under the same quota.
const idleDelay = time.Second

// writeAdmission returns how soon to look again if it has put the write off.
func (r *Reconciler) writeAdmission(ctx context.Context, job *PipelineRun, m *memo) (time.Duration, error) {
	admission, now := job.plan.Admission, r.clock.Now()
	if admission == nil || m.idleSince.IsZero() {
		m.idleSince = now
	}
	if left := idleDelay - now.Sub(m.idleSince); admission != nil && job.plan.AdmissionCanWait && left > 0 {
		return left, nil
	}
	if m.idleSince = (time.Time{}); admission == nil {
		return 0, nil
	}
	// The write is conditional on the version that the plan was made for.
	return 0, workloadpatching.PatchAdmissionStatus(ctx, r.client, job.workload, r.clock, func(wl *kueue.Workload) (bool, error) {
		wl.Status.Admission = admission
		return true, nil
	})
}
