package pipelinerun

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// This file takes a run's claims to the desk that hands out locks, and records the answer on its Workload.

// askForLocks puts the desk's answer in the state. It returns when to ask again, or 0.
func (r *Reconciler) askForLocks(ctx context.Context, state *plan.State, m *memo) (time.Duration, error) {
	run, wl := state.Run, state.Workload
	if state.Locks == nil || wl != nil && workloadfinish.IsFinished(wl) {
		return 0, nil
	}
	if err := r.observer.NameLocks(ctx, state); err != nil {
		return 0, err
	}
	if !dispatch.IsRemote(run) {
		state.Locks = plan.Claims(state)
	}
	if dispatch.HubUID(run) != "" {
		// The hub holds the locks of the whole run.
		state.Locks.Claims = slices.DeleteFunc(state.Locks.Claims, func(claim locks.Claim) bool { return claim.Task == "" })
	}
	// A run that may never get a Workload must not stand in a line, where nobody could see it.
	if wl == nil && !state.Locks.Is("", locks.Held) && !plan.HasStarted(state) {
		return 0, nil
	}
	mayMissHolder := r.arrivals.MayMissHolder(run.Namespace)
	if err := r.enterLines(ctx, state, !mayMissHolder && !plan.Over(run)); err != nil {
		return 0, err
	}
	for _, name := range state.LockVerdict.Disputed {
		r.warnOnce(run, m, report.ReasonLockDisputed, fmt.Sprintf("Runs name different numbers of holders for lock %q, so the smallest applies; give them all the same in %s", name, tekton.LockAnnotation))
	}
	if mayMissHolder {
		return time.Second, nil
	}
	return 0, nil
}

func (r *Reconciler) enterLines(ctx context.Context, state *plan.State, mayGrant bool) error {
	run := state.Run
	priority, _ := plan.Priority(state)
	party := &locks.Party{Record: state.Locks, UID: run.UID, Kind: runs.KindOf(run).Kind, Name: run.Name, Priority: priority, IsOrphan: state.IsOrphan}
	record, verdict, err := r.desk.Sync(run.Namespace, party, mayGrant, func() ([]*locks.Party, error) {
		var workloads kueue.WorkloadList
		err := r.observer.API.List(ctx, &workloads, client.InNamespace(run.Namespace))
		return locks.PartiesOf(workloads.Items), err
	})
	if err != nil {
		return fmt.Errorf("reading who holds the locks of the namespace: %w", err)
	}
	state.Locks, state.LockVerdict = record, verdict
	return nil
}

// endLocks lets the next waiter go on before the Workload has finished. If the manager stops in between, the next one finds that the run has ended.
func (r *Reconciler) endLocks(state *plan.State, decided *plan.Plan) {
	if wl := state.Workload; decided.Ended || wl != nil && workloadfinish.IsFinished(wl) && !decided.Active {
		r.desk.Leave(state.Run.Namespace, func(party *locks.Party) bool { return party.UID == state.Run.UID })
	}
}

// releaseLocks is for the runs that have had a key, except the one that is spared. Their Pods must have ended.
func (r *Reconciler) releaseLocks(key types.NamespacedName, spared types.UID) {
	kind, object := runs.Split(key)
	r.desk.Leave(key.Namespace, func(party *locks.Party) bool {
		return party.Name == object.Name && party.Kind == kind.Kind && party.UID != spared
	})
}

// writeMarks makes no write for a run that has ended, since the end of its Workload says it all.
func (r *Reconciler) writeMarks(ctx context.Context, job *PipelineRun) error {
	wl := job.workload
	if wl == nil || job.plan.Ended {
		return nil
	}
	marked := job.plan.Mark(wl.Annotations)
	if maps.Equal(marked, wl.Annotations) {
		return nil
	}
	updated := wl.DeepCopy()
	err := clientutil.Patch(ctx, r.client, updated, func() (bool, error) {
		updated.Annotations = marked
		return true, nil
	})
	if err == nil {
		updated.DeepCopyInto(wl)
	}
	return err
}
