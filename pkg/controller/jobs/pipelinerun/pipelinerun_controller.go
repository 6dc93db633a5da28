package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/expectations"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/line"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
	workloadpatching "sigs.k8s.io/kueue/pkg/workload/patching"
)

// Reconciler is the only writer that starts a run's tasks or gives its quota back. Two would race.
type Reconciler struct {
	client      client.Client
	api         client.Reader
	tektonCache client.Reader
	recorder    events.EventRecorder
	clock       clock.Clock
	cluster     *cluster
	policy      settings.Policy
	resources   configapi.Resources
	namespaces  labels.Selector
	history     history
	line        *line.Line
	jobs        *jobframework.JobReconciler
	memos       *utilmaps.SyncMap[types.NamespacedName, *memo]
}

// NewReconciler returns the reconciler of PipelineRuns.
func NewReconciler(_ context.Context, c client.Client, _ client.FieldIndexer, recorder events.EventRecorder, opts ...jobframework.Option) (jobframework.JobReconcilerInterface, error) {
	options := jobframework.ProcessOptions(opts...)
	// The webhook decided which runs are managed. Their tasks are held, so no later change of a namespace may strand them.
	opts = append(slices.Clone(opts), jobframework.WithManageJobsWithoutQueueName(true), jobframework.WithManagedJobsNamespaceSelector(labels.Everything()))
	return &Reconciler{
		client:     c,
		recorder:   recorder,
		policy:     policyOf(options),
		resources:  resourcesOf(options),
		namespaces: options.ManagedJobsNamespaceSelector,
		clock:      options.Clock,
		line:       line.New(options.Clock),
		jobs:       jobframework.NewReconciler(c, recorder, opts...),
		memos:      utilmaps.NewSyncMap[types.NamespacedName, *memo](0),
	}, nil
}

// Reconcile observes a run, decides, applies the plan to its children, and then has the job framework apply it to the Workload.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	r.history.start(r.api, r.clock.Now())
	run := &tektonv1.PipelineRun{}
	err := r.client.Get(ctx, req.NamespacedName, run)
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	// Whoever orphans a run's children wants them left as they are.
	if err != nil || slices.Contains(run.Finalizers, metav1.FinalizerOrphanDependents) {
		r.forget(req.NamespacedName)
		if err != nil {
			if uses, err := r.stillUsesQuota(ctx, req); err != nil {
				return ctrl.Result{}, err
			} else if uses {
				return ctrl.Result{RequeueAfter: lostPodInterval}, nil
			}
		}
		return r.jobs.ReconcileGenericJob(ctx, req, &PipelineRun{run: run, gone: true})
	}
	workloads, err := listWorkloads(ctx, r.client, req.NamespacedName)
	if err != nil {
		return ctrl.Result{}, err
	}
	lingers, err := r.releaseEarlierRuns(ctx, run, workloads.Items)
	if err != nil {
		return ctrl.Result{}, err
	}
	result, err := r.reconcileRun(ctx, req, run, ownWorkload(run, workloads.Items))
	if lingers && err == nil {
		result.RequeueAfter = soonest(result.RequeueAfter, lostPodInterval)
	}
	return result, err
}

func (r *Reconciler) reconcileRun(ctx context.Context, req ctrl.Request, run *tektonv1.PipelineRun, wl *kueue.Workload) (ctrl.Result, error) {
	// A run that ended before it could be adopted still has a Workload to finish.
	if !isManaged(run) && (!isInherited(wl) || !plan.Over(run)) {
		return ctrl.Result{}, r.adopt(ctx, run, wl)
	}
	m := r.memoOf(run)
	if refused := unfinishedFailure(run); refused != nil {
		return r.finishFailing(ctx, run, m, refused)
	}
	if m.unseen.AwaitsWorkload(wl, r.clock.Now()) {
		return ctrl.Result{RequeueAfter: expectations.Timeout}, nil
	}
	if dispatch.IsRemote(run) {
		return r.reconcileRemote(ctx, req, run, wl, m)
	}
	if wl == nil {
		if adopting, err := r.adoptWorkload(ctx, run); adopting || err != nil {
			return ctrl.Result{}, err
		}
	}
	if parent, err := r.awaitedParent(ctx, run, wl != nil, m); err != nil {
		return ctrl.Result{}, err
	} else if parent != "" {
		r.event(run, m, corev1.EventTypeNormal, reasonWaitingForOwner, fmt.Sprintf("Waiting for its parent, run %s, to be admitted and to show its pipeline", parent))
		return ctrl.Result{RequeueAfter: time.Second}, nil
	}
	state, err := r.observe(ctx, run, wl, m)
	if err != nil {
		return ctrl.Result{}, err
	}

	probeAfter := r.observeFrozen(ctx, state, m)

	var placementErr, sizingErr error
	state.Placements, placementErr = r.placements(ctx, state)
	if needsSizing(state) {
		if state.Sized, sizingErr = r.size(ctx, state, m); sizingErr == nil {
			m.failingSince, sizingErr = time.Time{}, r.dropMissingPriorityClasses(ctx, state.Sized)
		}
	} else {
		r.line.Leave(req.NamespacedName)
	}
	job := &PipelineRun{run: run, isChild: m.isChild, workload: wl, reservation: state.Reservation, plan: plan.Decide(state), canStart: r.cluster.checkPolicies}
	if unheld, err := r.hasUnheldPods(ctx, run, wl); err != nil {
		return ctrl.Result{}, err
	} else if unheld {
		job.plan.Active, job.plan.RecheckAfter = true, soonest(job.plan.RecheckAfter, lostPodInterval)
	}
	// One child that cannot be written must not keep the quota from going back.
	applyErr := errors.Join(r.apply(ctx, run, &job.plan, m), r.cancelQueuedChildRuns(ctx, run, job.plan.Overdue))
	result, workloadErr := r.syncWorkload(ctx, req, job, m)

	retryAfter, err := r.report(ctx, job, m, errors.Join(placementErr, sizingErr, r.checkRoute(ctx, run, wl)), errors.Join(applyErr, workloadErr))
	measure(state, &job.plan, m)
	if err := errors.Join(err, r.tellHub(ctx, job, m)); err != nil {
		return ctrl.Result{}, err
	}
	if job.plan.Ended && plan.Over(run) {
		r.forget(req.NamespacedName)
	}
	if m.unseen.AwaitsTopUps() {
		retryAfter = soonest(retryAfter, expectations.Timeout)
	}
	return ctrl.Result{RequeueAfter: soonest(result.RequeueAfter, job.plan.RecheckAfter, retryAfter, probeAfter)}, nil
}

// ownWorkload returns the run's Workload, or nil. It goes by the owner's UID, because a run's metadata can change the name.
func ownWorkload(run *tektonv1.PipelineRun, workloads []kueue.Workload) (own *kueue.Workload) {
	for i := range workloads {
		if wl := &workloads[i]; metav1.IsControlledBy(wl, run) && (own == nil || wl.Name == workloadName(run)) {
			own = wl
		}
	}
	return own
}

// workloadName is the same for a run on the hub and for its copy on a worker.
func workloadName(run client.Object) string {
	return jobframework.GetWorkloadNameForOwnerWithGVK(run.GetName(), cmp.Or(dispatch.HubUID(run), run.GetUID()), gvk)
}

func (r *Reconciler) syncWorkload(ctx context.Context, req ctrl.Request, job *PipelineRun, m *memo) (ctrl.Result, error) {
	wl := job.workload
	switch {
	case wl == nil && job.plan.PodSets == nil:
		return ctrl.Result{}, nil
	case wl != nil && workloadfinish.IsFinished(wl) && len(wl.Finalizers) == 0:
		return ctrl.Result{}, nil
	}
	job.gone = job.run.DeletionTimestamp != nil && job.plan.Ended
	if err := r.liftHold(ctx, job, m); err != nil {
		return ctrl.Result{}, err
	}
	deferred, err := r.writeAdmission(ctx, job, m)
	if err != nil {
		return ctrl.Result{}, err
	}
	newClass, priorityErr := r.syncPriority(ctx, job.run, wl)
	job.view = frameworkView(job.run, wl, newClass)
	result, err := r.jobs.ReconcileGenericJob(ctx, req, job)
	result.RequeueAfter = soonest(result.RequeueAfter, deferred)
	if wl != nil {
		m.unseen.WroteWorkload(wl)
	} else if job.constructed && (err == nil || apierrors.IsAlreadyExists(err)) {
		m.unseen.CreatedWorkload(r.clock.Now())
	}
	if job.constructed && apierrors.IsInvalid(err) {
		err = &refusal{reason: reasonCannotQueue, message: err.Error()}
	}
	return result, cmp.Or(err, priorityErr)
}

// liftHold puts a Workload back in its queue once the framework has resized it.
func (r *Reconciler) liftHold(ctx context.Context, job *PipelineRun, m *memo) error {
	wl := job.workload
	if wl == nil || !workload.IsOnHold(wl) || m.frozen != "" || plan.PausedByHub(wl) || !workload.ReclaimablePodsAreEqual(wl.Status.ReclaimablePods, job.plan.Reclaimable) {
		return nil
	}
	if resized, err := job.EquivalentToWorkload(ctx, r.client, wl); err != nil || !resized {
		return err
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

// soonest returns the shortest delay that is not 0, or 0.
func soonest(delays ...time.Duration) time.Duration {
	if delays = slices.DeleteFunc(delays, func(delay time.Duration) bool { return delay <= 0 }); len(delays) == 0 {
		return 0
	}
	return slices.Min(delays)
}
