package pipelinerun

import (
	"cmp"
	"context"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/arrivals"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// This file keeps the book of the runs that have no Workload yet, so that none passes an older one.

// resolverPatience is how long a run waits for an older one's resolvers, unless its queue is StrictFIFO. One slow git server must not stop a whole queue.
const resolverPatience = 30 * time.Second

func arrivalOf(run *tektonv1.PipelineRun) arrivals.Arrival {
	return arrivals.Arrival{
		Key: runs.KeyOf(run), Order: plan.Order(run), Queue: string(jobframework.QueueNameForObject(run)), PriorityClass: jobframework.WorkloadPriorityClassName(run),
		HasStarted: run.HasStarted() && !dispatch.IsRemote(run),
	}
}

// needsWorkload is false for a worker's copy, whose Workload the hub has made.
func needsWorkload(run *tektonv1.PipelineRun) bool {
	return runs.IsManaged(run) && !plan.Over(run) && !run.IsCancelled() && !runs.WaitsForOwner(run) && dispatch.HubUID(run) == ""
}

// noteArrivals sees each run in the order of the watch, and before its event wakes it. It filters nothing out.
func (r *Reconciler) noteArrivals() predicate.Predicate {
	arrive := func(run *tektonv1.PipelineRun) {
		if !needsWorkload(run) {
			return
		}
		// With no list, the run's first pass takes it out of the book again.
		if workloads, _ := runs.ListWorkloads(context.Background(), r.client, runs.KeyOf(run)); runs.OwnWorkload(run, workloads.Items) == nil {
			r.arrivals.Arrive(arrivalOf(run))
		}
	}
	return predicate.Funcs{
		CreateFunc: func(e event.CreateEvent) bool {
			arrive(lonetask.View(e.Object, nil))
			return true
		},
		UpdateFunc: func(e event.UpdateEvent) bool {
			if e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || !needsWorkload(lonetask.View(e.ObjectOld, nil)) {
				arrive(lonetask.View(e.ObjectNew, nil))
			}
			return true
		},
	}
}

// awaitOlderRun reports whether a run that has been sized cannot have its Workload yet, and then when to look again. A started run and a child are not new work, and wait for nobody.
func (r *Reconciler) awaitOlderRun(ctx context.Context, state *plan.State, m *memo) (after time.Duration, waits bool, err error) {
	run, sized := state.Run, cmp.Or(m.sized, state)
	if m.sized = nil; state.Workload != nil || state.Sized == nil || !needsWorkload(run) || run.HasStarted() || m.IsChild() {
		return 0, false, nil
	}
	own, patience := arrivalOf(run), arrivals.Prompt
	left := resolverPatience - state.Now.Sub(run.CreationTimestamp.Time)
	if own.Locks = m.intent.RunLocks; m.StrictFIFO || left > 0 {
		patience = arrivals.Slow
	}
	older := r.arrivals.Ahead(own, patience)
	if older == nil {
		return 0, false, nil
	}
	// Whoever waits for a lock must hold up no run that does not want it.
	if m.sized = sized; !older.ForLock {
		m.progress = arrivals.Prompt
	}
	after, err = r.reporter.Report(ctx, &report.Facts{State: state, Plan: &plan.Plan{}, QueueName: m.Queue, Older: older}, &m.log)
	return runs.Soonest(after, left), true, err
}

// noteProgress tells the book how far the pass has brought a run that may still need a Workload.
func (r *Reconciler) noteProgress(run *tektonv1.PipelineRun, hasWorkload bool) {
	m, found := r.memos.Get(runs.KeyOf(run))
	if hasWorkload || !found || !needsWorkload(run) || m.Unseen.AwaitsWorkload(nil, r.clock.Now()) {
		r.arrivals.Settle(runs.KeyOf(run))
		return
	}
	arrival := arrivalOf(run)
	arrival.Progress, arrival.Locks = m.progress, m.intent.RunLocks
	r.arrivals.Update(arrival)
}
