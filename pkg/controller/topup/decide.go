// Package topup gives a shrunk Workload its Pods back, and evicts one that does not shrink in time.
package topup

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
)

// leftToOwner reports whether the job's own controller looks after the Workload's top-ups. It may be gone once the Workload has ended.
func leftToOwner(wl *kueue.Workload) bool { return elastic.OwnsTopUps(wl) && elasticity.Alive(wl) }

// stranded reports whether the Workload has lost every Pod. Without top-ups it would neither end nor be preempted.
func stranded(wl *kueue.Workload) bool {
	holdsPods := func(assignment kueue.PodSetAssignment) bool { return ptr.Deref(assignment.Count, 1) > 0 }
	return elasticity.Alive(wl) && !leftToOwner(wl) && slices.ContainsFunc(elastic.Holdings(wl), func(h elastic.Holding) bool { return elastic.Lost(wl, h) > 0 }) &&
		!slices.ContainsFunc(wl.Status.Admission.PodSetAssignments, holdsPods)
}

// decide says what to do about the top-up of the PodSet at an index. topUp is nil if there is none.
func decide(parent *kueue.Workload, index int, topUp *kueue.Workload, enabled bool) elasticity.Action {
	var need elasticity.Need
	if h, holds := elastic.HoldingAt(parent, index); holds {
		need = elasticity.Need{MayGrow: enabled && elasticity.MayGrow(parent), Pods: elastic.Lost(parent, h)}
	}
	return elasticity.DecideTopUp(parent, topUp, need)
}

// nextDeadline returns the PodSet that must have shrunk first, and by when. The manager itself resizes
// jobs, so a job has its whole timeout from when the manager started, however long ago it was asked.
func nextDeadline(wl *kueue.Workload, started time.Time) (first elastic.Holding, deadline time.Time) {
	for _, h := range elastic.Holdings(wl) {
		if h.ReclaimDeadline == nil || !elasticity.Alive(wl) {
			continue
		}
		due := started.Add(elastic.Timeout(h.PodSet))
		if h.ReclaimDeadline.After(due) {
			due = h.ReclaimDeadline.Time
		}
		if deadline.IsZero() || due.Before(deadline) {
			first, deadline = h, due
		}
	}
	return first, deadline
}
