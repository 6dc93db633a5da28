package plan

import (
	"cmp"
	"slices"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
)

// A started run keeps the quota of its own PodSet: its assistants and annotated requests.
// Several such runs can leave too little for any of their next tasks.

const stallPatience = 10 * time.Second

// MayStall reports whether Decide needs State.Neighbors.
func MayStall(s *State) bool {
	return Admitted(s.Workload) && len(sizing.Assistants(&s.Workload.Spec.PodSets[0]))+len(s.Settings.Requests) > 0 &&
		slices.ContainsFunc(s.TopUps, func(topUp kueue.Workload) bool { return s.Now.Sub(topUp.CreationTimestamp.Time) >= stallPatience })
}

// checkStall is for a run that has nothing running, and a task whose top-up was refused. If no task
// at all holds what that one needs, and the run itself holds some, it pauses. The oldest run stays.
func (p *planner) checkStall(sh *share, topUp *kueue.Workload) {
	needed := p.cost(sh)
	competes := func(wl *kueue.Workload, index int) bool {
		for name, quantity := range wl.Status.Admission.PodSetAssignments[index].ResourceUsage {
			if needed[name] > 0 && !quantity.IsZero() && elastic.Remaining(wl, &wl.Spec.PodSets[index]) > 0 {
				return true
			}
		}
		return false
	}
	if !competes(p.Workload, 0) || !p.elapsed(topUp.CreationTimestamp.Time, stallPatience) {
		return
	}
	// No event of this run's says that its neighbors have come to a stop.
	p.recheck(stallPatience)
	var older bool
	for i := range p.Neighbors {
		other := &p.Neighbors[i]
		for index := 0; workload.HasActiveQuotaReservation(other) && index < min(len(other.Spec.PodSets), len(other.Status.Admission.PodSetAssignments)); index++ {
			if !competes(other, index) {
				continue
			}
			// That quota goes back by itself.
			if index > 0 || !elastic.OwnsTopUps(other) || !elastic.Is(other) {
				return
			}
			older = older || cmp.Or(hints.QueuedAt(other).Compare(hints.QueuedAt(p.Workload).Time), cmp.Compare(other.UID, p.Workload.UID)) < 0
		}
	}
	if older {
		p.Resize = "no task fits the queue beside what the waiting runs hold, and an older run goes first"
	}
}
