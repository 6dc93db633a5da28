package plan

import (
	"cmp"
	"slices"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
)

// A started run keeps the quota of its own PodSet: its assistants and annotated requests.
// Several such runs can leave too little for any of their next tasks.

const stallPatience = 10 * time.Second

// MayStall reports whether Decide needs State.Neighbors.
func MayStall(s *State) bool {
	return Admitted(s.Workload) && keepsQuota(s.Workload) &&
		slices.ContainsFunc(s.TopUps, func(topUp kueue.Workload) bool { return s.Now.Sub(topUp.CreationTimestamp.Time) >= stallPatience })
}

func keepsQuota(wl *kueue.Workload) bool {
	for name, quantity := range wl.Status.Admission.PodSetAssignments[0].ResourceUsage {
		if name != tekton.RunResource && !quantity.IsZero() {
			return true
		}
	}
	return false
}

// checkStall pauses a run that waits, with nothing running, in a queue where no task runs at all. The oldest run stays.
func (p *planner) checkStall(refused []*kueue.Workload) {
	if !keepsQuota(p.Workload) || !slices.ContainsFunc(refused, func(topUp *kueue.Workload) bool { return p.elapsed(topUp.CreationTimestamp.Time, stallPatience) }) {
		return
	}
	// No event of this run's says that its neighbors have come to a stop.
	p.recheck(stallPatience)
	var older bool
	for i := range p.Neighbors {
		other := &p.Neighbors[i]
		if !workload.HasActiveQuotaReservation(other) {
			continue
		}
		if !holdsNoTask(other) {
			return
		}
		older = older || cmp.Or(hints.QueuedAt(other).Compare(hints.QueuedAt(p.Workload).Time), cmp.Compare(other.UID, p.Workload.UID)) < 0
	}
	if older {
		p.Resize = "no task fits the queue beside what the waiting runs hold, and an older run goes first"
	}
}

func holdsNoTask(wl *kueue.Workload) bool {
	holdings := elastic.Holdings(wl)
	return elastic.OwnsTopUps(wl) && len(holdings) > 0 && !slices.ContainsFunc(holdings, func(h elastic.Holding) bool {
		return min(h.Held(), elastic.Remaining(wl, h.PodSet)) > 0 && len(h.ResourceUsage) > 0
	})
}
