package taskquota

import (
	"cmp"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
)

// A started workflow keeps the quota of its own PodSet until it ends.
// Several such workflows can so leave too little for any of their next tasks.

// StallPatience is how long a top-up waits before its workflow looks for such a stall.
const StallPatience = 10 * time.Second

// isStalled is for a workflow that has nothing running, and a task whose top-up was refused. It reports whether all that the task
// needs is held by the own PodSets of workflows, this one and an older one among them. The oldest workflow is never stalled.
func (d *decision) isStalled(a *account) bool {
	needed := d.cost(a)
	competes := func(wl *kueue.Workload, index int) bool {
		for name, quantity := range wl.Status.Admission.PodSetAssignments[index].ResourceUsage {
			if needed[name] > 0 && !quantity.IsZero() && elastic.Remaining(wl, &wl.Spec.PodSets[index]) > 0 {
				return true
			}
		}
		return false
	}
	if !competes(d.Workload, OwnIndex) || !d.elapsed(a.topUp.CreationTimestamp.Time, StallPatience) {
		return false
	}
	// A change of a neighbor does not wake this workflow, so it looks again by itself.
	d.elapsed(d.Now, StallPatience)
	var older bool
	for i := range d.Neighbors {
		other := &d.Neighbors[i]
		for index := 0; workload.HasActiveQuotaReservation(other) && index < min(len(other.Spec.PodSets), len(other.Status.Admission.PodSetAssignments)); index++ {
			if !competes(other, index) {
				continue
			}
			// The quota of a task or of an ordinary job comes back by itself.
			if index != OwnIndex || !elastic.OwnsTopUps(other) || !elastic.Is(other) {
				return false
			}
			older = older || cmp.Or(hints.QueuedAt(other).Compare(hints.QueuedAt(d.Workload).Time), cmp.Compare(other.UID, d.Workload.UID)) < 0
		}
	}
	return older
}
