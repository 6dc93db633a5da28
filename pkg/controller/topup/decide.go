// Package topup gives a shrunk Workload its Pods back, and evicts one that does not shrink in time.
package topup

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

type action int

const (
	leave action = iota
	create
	fold
	remove
)

func running(wl *kueue.Workload) bool {
	return wl.DeletionTimestamp == nil && workload.IsActive(wl) && !workloadfinish.IsFinished(wl) && !workloadevict.IsEvicted(wl)
}

// leftToOwner reports whether the job's own controller looks after the Workload's top-ups. It may be gone once the Workload has ended.
func leftToOwner(wl *kueue.Workload) bool { return elastic.OwnsTopUps(wl) && running(wl) }

// stranded reports whether the Workload has lost every Pod. Without top-ups it would neither end nor be preempted.
func stranded(wl *kueue.Workload) bool {
	holdsPods := func(assignment kueue.PodSetAssignment) bool { return ptr.Deref(assignment.Count, 1) > 0 }
	return running(wl) && !leftToOwner(wl) && slices.ContainsFunc(elastic.Holdings(wl), func(h elastic.Holding) bool { return elastic.Lost(wl, h) > 0 }) &&
		!slices.ContainsFunc(wl.Status.Admission.PodSetAssignments, holdsPods)
}

// decide says what to do about the top-up of the PodSet at an index. topUp is nil if there is none.
func decide(parent *kueue.Workload, index int, topUp *kueue.Workload, enabled bool) action {
	h, holds := elastic.HoldingAt(parent, index)
	// While the parent shrinks, growing it would take back what the preemptor waits for.
	mayGrow := enabled && holds && running(parent) && workload.IsAdmitted(parent) && !elastic.Shrinking(parent)
	switch {
	case topUp == nil && mayGrow && elastic.Lost(parent, h) > 0:
		return create
	case topUp == nil:
		return leave
	case !mayGrow || !running(topUp) || !elastic.MadeFor(topUp, parent) || elastic.Folded(topUp, parent):
		return remove
	case workload.IsAdmitted(topUp) && topUp.Status.Admission.ClusterQueue == parent.Status.Admission.ClusterQueue:
		return fold
	case workload.IsAdmitted(topUp), !elastic.SamePriority(topUp, parent):
		return remove
	case elastic.IsRegaining(topUp) && topUp.Spec.PodSets[0].Count != elastic.Lost(parent, h):
		return remove
	}
	return leave
}

// nextDeadline returns the PodSet that must have shrunk first, and by when. The manager itself resizes
// jobs, so a job has its whole timeout from when the manager started, however long ago it was asked.
func nextDeadline(wl *kueue.Workload, started time.Time) (first elastic.Holding, deadline time.Time) {
	for _, h := range elastic.Holdings(wl) {
		if h.ReclaimDeadline == nil || !running(wl) {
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
