package pipelinerun

import (
	"context"
	"errors"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/apply"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/arrivals"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/expectations"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/line"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/multikueue"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/observe"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/size"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims/demand"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/pacing/estimate"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// Reconciler is the only writer that starts a run's tasks or gives its quota back. Two would race.
type Reconciler struct {
	client client.Client
	clock  clock.Clock
	// options are as Kueue gave them.
	options jobframework.Options

	observer *observe.Observer
	sizer    *size.Sizer
	applier  *apply.Applier
	reporter *report.Reporter
	jobs     *jobframework.JobReconciler
	memos    *utilmaps.SyncMap[types.NamespacedName, *memo]
	takeover takeover
	desk     *locks.Desk
	arrivals *arrivals.Book
	webhook  *Webhook
	// estimates is the scheduler's.
	estimates *estimate.Board
}

// memo is what the reconciler remembers about a run. A restart may lose all of it.
type memo struct {
	*observe.Memory
	run      types.UID
	log      report.Log
	finisher failure.Finisher
	// idleSince is when the plan first had quota to mark as idle.
	idleSince time.Time
	// restsUntil is the earliest time for the next pass.
	restsUntil time.Time
	// estimated is the Workload whose estimate the scheduler has been given.
	estimated types.UID
	// learned says that the history has the run's durations.
	learned bool
	// intent and progress are from the last try to size the run. sized is the state that this left, while the run waits for an older one.
	intent   size.Intent
	progress arrivals.Progress
	sized    *plan.State
	// warned has the warnings that were recorded.
	warned sets.Set[string]
}

// NewReconciler returns the reconciler of PipelineRuns.
func NewReconciler(_ context.Context, c client.Client, _ client.FieldIndexer, recorder events.EventRecorder, opts ...jobframework.Option) (jobframework.JobReconcilerInterface, error) {
	options := jobframework.ProcessOptions(opts...)
	// The webhook decided which runs are managed. Their tasks are held, so no later change of a namespace may strand them.
	opts = append(slices.Clone(opts), jobframework.WithManageJobsWithoutQueueName(true), jobframework.WithManagedJobsNamespaceSelector(labels.Everything()))
	observer := &observe.Observer{Client: c, Clock: options.Clock, Policy: policyOf(options), Resources: resourcesOf(options), Demands: &demand.Board{}}
	estimates := &estimate.Board{}
	reporter := &report.Reporter{Client: c, Recorder: report.Recorder{Events: recorder}, Resources: resourcesOf(options)}
	if options.Queues != nil {
		reporter.Pending = options.Queues.PendingWorkloadsInfo
		observer.Demands, observer.Waiters, estimates = &options.Queues.Demands, options.Queues.Continuing, &options.Queues.Estimates
	}
	return &Reconciler{
		client:   c,
		clock:    options.Clock,
		options:  options,
		observer: observer,
		sizer:    &size.Sizer{Observer: observer, Line: line.New(options.Clock)},
		applier:  &apply.Applier{Client: c, Clock: options.Clock, Recorder: report.Recorder{Events: recorder}},
		reporter: reporter,
		jobs:     jobframework.NewReconciler(c, recorder, opts...),
		memos:    utilmaps.NewSyncMap[types.NamespacedName, *memo](0),

		estimates: estimates,
		desk:      &locks.Desk{},
		arrivals:  &arrivals.Book{},
	}, nil
}

// Reconcile observes a run, decides, applies the plan to its children, and then has the job framework apply it to the Workload.
func (r *Reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	r.reporter.Start(r.observer.API, r.clock.Now())
	if m, found := r.memos.Get(req.NamespacedName); found {
		if left := m.restsUntil.Sub(r.clock.Now()); left > 0 {
			return ctrl.Result{RequeueAfter: left}, nil
		}
	}
	workloads, err := runs.ListWorkloads(ctx, r.client, req.NamespacedName)
	if err != nil {
		return ctrl.Result{}, err
	}
	run := &tektonv1.PipelineRun{}
	kind, key := runs.Split(req.NamespacedName)
	if kind == lonetask.GVK {
		run, err = r.loadTaskRun(ctx, key, workloads.Items)
	} else {
		err = r.client.Get(ctx, key, run)
	}
	if client.IgnoreNotFound(err) != nil {
		return ctrl.Result{}, err
	}
	// Whoever orphans a run's children wants them left as they are.
	if err != nil || run.DeletionTimestamp != nil && slices.Contains(run.Finalizers, metav1.FinalizerOrphanDependents) {
		r.forget(req.NamespacedName)
		r.arrivals.Settle(req.NamespacedName)
		if err != nil {
			if lingers, err := r.lingers(ctx, workloads.Items); err != nil {
				return ctrl.Result{}, err
			} else if lingers {
				return ctrl.Result{RequeueAfter: plan.PollInterval}, nil
			}
		}
		r.releaseLocks(req.NamespacedName, "")
		return r.jobs.ReconcileGenericJob(ctx, ctrl.Request{NamespacedName: key}, &PipelineRun{run: run, gone: true})
	}
	lingers, err := r.releaseEarlierRuns(ctx, run, workloads.Items)
	if err != nil {
		return ctrl.Result{}, err
	}
	if !lingers {
		r.releaseLocks(req.NamespacedName, run.UID)
	}
	wl := runs.OwnWorkload(run, workloads.Items)
	result, err := r.reconcileRun(ctx, run, wl)
	r.noteProgress(run, wl != nil && err == nil)
	if lingers && err == nil {
		result.RequeueAfter = runs.Soonest(result.RequeueAfter, plan.PollInterval)
	}
	return result, err
}

func (r *Reconciler) reconcileRun(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload) (ctrl.Result, error) {
	// A run that ended before it could be adopted still has a Workload to finish.
	if !runs.IsManaged(run) && (!runs.IsInherited(wl) || !plan.Over(run)) {
		return ctrl.Result{}, r.adopt(ctx, run, wl)
	}
	m := r.memoOf(run)
	m.progress = arrivals.Stalled
	if ended, err := r.endIfSuperseded(ctx, run); apierrors.IsConflict(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil
	} else if ended || err != nil {
		return ctrl.Result{}, err
	}
	if delay := r.takeover.delay(ctx, r.client, run, wl, r.clock.Now()); delay > 0 {
		return ctrl.Result{RequeueAfter: delay}, nil
	}
	if refused := failure.Unfinished(run); refused != nil {
		after, err := m.finisher.Step(ctx, r.client, run, refused, r.clock.Now())
		return ctrl.Result{RequeueAfter: after}, err
	}
	// The package outage checks such a run first, which wakes it again.
	if runs.IsUnchecked(run) && run.IsPending() && wl == nil {
		m.progress = arrivals.Slow
		return ctrl.Result{}, nil
	}
	if m.Unseen.AwaitsWorkload(wl, r.clock.Now()) {
		return ctrl.Result{RequeueAfter: expectations.Timeout}, nil
	}
	reconcile := r.reconcileLocal
	if dispatch.IsRemote(run) {
		reconcile = r.reconcileRemote
	}
	after, err := reconcile(ctx, run, wl, m)
	if wl != nil {
		m.Unseen.WroteWorkload(wl)
	}
	if err != nil {
		return ctrl.Result{}, err
	}
	return ctrl.Result{RequeueAfter: after}, nil
}

// reconcileLocal is for a run whose tasks run in this cluster. It returns when to look again, or 0.
func (r *Reconciler) reconcileLocal(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload, m *memo) (time.Duration, error) {
	if wl == nil {
		if adopting, err := multikueue.AdoptWorkload(ctx, r.client, run); adopting || err != nil {
			return 0, err
		}
	}
	if parent, err := r.observer.AwaitedParent(ctx, run, wl != nil, m.Memory); err != nil {
		return 0, err
	} else if parent != "" {
		return r.reporter.Report(ctx, &report.Facts{State: &plan.State{Now: r.clock.Now(), Run: run}, Plan: &plan.Plan{}, AwaitedParent: parent}, &m.log)
	}
	state, err := r.observer.State(ctx, run, wl, m.Memory)
	if err != nil {
		return 0, err
	}
	probeAfter := r.observer.ProbeFrozen(ctx, state, m.Memory, !m.log.FailingSince.IsZero())
	var placementErr error
	state.Placements, placementErr = r.observer.Placements(ctx, state)
	state.LacksFlavor = apierrors.IsNotFound(placementErr)
	sizingErr := r.size(ctx, state, m)
	if after, waits, err := r.awaitOlderRun(ctx, state, m); waits {
		return after, err
	}
	lockAfter, err := r.askForLocks(ctx, state, m)
	if err != nil {
		return 0, err
	}

	decided := plan.Decide(state)
	r.endLocks(state, &decided)
	r.warn(state, m)
	r.shareForecast(state, &decided, m)
	applyErr := r.applier.Apply(ctx, run, &decided, m.Memory)
	usageAfter := r.writeUsage(ctx, state, &decided)
	syncAfter, workloadErr := r.syncWorkload(ctx, state, &decided, m)
	m.restsUntil = r.clock.Now().Add(plan.Rest(state))

	retryAfter, err := r.reporter.Report(ctx, &report.Facts{
		State: state, Plan: &decided, QueueName: m.Queue, Frozen: m.Frozen,
		ReadErr: errors.Join(placementErr, sizingErr, multikueue.CheckRoute(ctx, r.client, run, wl)), WriteErr: errors.Join(applyErr, workloadErr),
	}, &m.log)
	if err = errors.Join(err, multikueue.RepeatWait(ctx, r.client, run, wl)); err == nil && decided.Ended && plan.Over(run) {
		r.forget(runs.KeyOf(run))
	}
	if m.Unseen.AwaitsTopUps() {
		retryAfter = runs.Soonest(retryAfter, expectations.Timeout)
	}
	return runs.Soonest(syncAfter, decided.RecheckAfter, retryAfter, probeAfter, lockAfter, usageAfter), err
}

// shareForecast tells the scheduler what the run now expects to use, and the history what it has used.
func (r *Reconciler) shareForecast(state *plan.State, decided *plan.Plan, m *memo) {
	wl := state.Workload
	if decided.MeanPods == nil || wl.UID != m.estimated {
		r.estimates.Forget(m.estimated)
	}
	if decided.MeanPods != nil {
		m.estimated = wl.UID
		r.estimates.Set(wl, decided.MeanPods)
	}
	if decided.Ended && wl != nil && !workloadfinish.IsFinished(wl) && state.Graph != nil && !m.learned && !lonetask.Is(state.Run) {
		m.learned = true
		r.observer.History.Learn(plan.LessonOf(state, m.Pipeline))
	}
}

// reconcileRemote keeps the hub's Workload of a run that is for a worker. It returns when to look again, or 0.
func (r *Reconciler) reconcileRemote(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload, m *memo) (time.Duration, error) {
	if _, err := r.observer.AwaitedParent(ctx, run, wl != nil, m.Memory); err != nil {
		return 0, err
	}
	// The tasks in its status are the worker's, and have no part in the hub's quota.
	state, err := r.observer.State(ctx, &tektonv1.PipelineRun{ObjectMeta: run.ObjectMeta, Spec: run.Spec}, wl, m.Memory)
	if err != nil {
		return 0, err
	}
	readErr := errors.Join(multikueue.CheckFollowed(run, func() bool { return r.sizer.MayHaveFinally(ctx, run) }), multikueue.CheckRoute(ctx, r.client, run, wl))
	if readErr == nil && !plan.Over(run) {
		readErr = r.size(ctx, state, m)
	} else {
		r.sizer.Line.Leave(client.ObjectKeyFromObject(run))
	}
	if after, waits, err := r.awaitOlderRun(ctx, state, m); waits {
		return after, errors.Join(err, multikueue.ShowWait(ctx, r.client, run, m.log.Wait.Cause))
	}
	if own := state.Locks.Find(""); own != nil && wl == nil && dispatch.Cluster(run) != "" {
		// Its Workload was deleted.
		own.State = locks.Held
	}
	lockAfter, err := r.askForLocks(ctx, state, m)
	if err != nil {
		return 0, err
	}
	decided := dispatch.HubPlan(run, state)
	r.endLocks(state, &decided)
	r.warn(state, m)
	state.Run = run
	syncAfter, workloadErr := r.syncWorkload(ctx, state, &decided, m)
	retryAfter, err := r.reporter.Report(ctx, &report.Facts{
		State: state, Plan: &decided, QueueName: m.Queue, Workers: multikueue.Workers(ctx, r.client, run), ReadErr: readErr, WriteErr: workloadErr,
	}, &m.log)
	if plan.Over(run) {
		r.forget(client.ObjectKeyFromObject(run))
	}
	return runs.Soonest(syncAfter, decided.RecheckAfter, retryAfter, lockAfter), errors.Join(err, multikueue.ShowWait(ctx, r.client, run, m.log.Wait.Cause))
}

// size fills in the state's PodSets, if the plan needs them.
func (r *Reconciler) size(ctx context.Context, state *plan.State, m *memo) (err error) {
	if !size.Needed(state) {
		r.sizer.Line.Leave(runs.KeyOf(state.Run))
		return nil
	}
	if last := m.sized; last != nil && state.Now.Sub(last.Now) < resolverPatience {
		state.Sized, state.Graph, state.Skipped, state.StepRequests, state.Durations, state.Locks = last.Sized, last.Graph, last.Skipped, last.StepRequests, last.Durations, last.Locks
		return nil
	}
	m.sized = nil
	if state.Sized, m.intent, err = r.sizer.PodSets(ctx, state, m.Memory, failure.RetryDelay(m.log.FailingSince, state.Now)); err == nil {
		m.log.FailingSince = time.Time{}
	} else if failure.InProgress(err) && m.log.FailingSince.IsZero() {
		m.progress = arrivals.Slow
	}
	if publishErr := r.publishRule(ctx, state.Run, m.intent.Supersede); publishErr != nil {
		state.Sized = nil
		return publishErr
	}
	return err
}

func (r *Reconciler) memoOf(run *tektonv1.PipelineRun) *memo {
	key := runs.KeyOf(run)
	m, found := r.memos.Get(key)
	if found && m.run != run.UID {
		r.estimates.Forget(m.estimated)
	}
	if !found || m.run != run.UID {
		m = &memo{Memory: observe.NewMemory(), run: run.UID, warned: sets.New[string]()}
		r.memos.Add(key, m)
	}
	return m
}

// forget drops all that is kept in memory about a run.
func (r *Reconciler) forget(run types.NamespacedName) {
	if m, found := r.memos.Get(run); found {
		r.estimates.Forget(m.estimated)
	}
	r.memos.Delete(run)
	r.sizer.Line.Leave(run)
	metrics.ForgetRun(run)
}
