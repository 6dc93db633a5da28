package plan

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
)

func (t *task) unfinished() int32 { return t.count(func(m *member) bool { return !m.finished() }) }

// need returns how many of the PodSet's count Pods the task may still use.
func (t *task) need(count int32) int32 {
	if t.listed || t.skipped {
		return min(count, max(t.unfinished(), t.livePods()))
	}
	return count
}

// needOf is what the task, and those that borrow from it, may still use.
func (p *planner) needOf(sh *share) int32 {
	need := sh.task.need(sh.PodSet.Count)
	if p.yields && !sh.moves || p.over() || p.Run.IsCancelled() {
		need = min(need, max(sh.task.unfinished(), sh.task.livePods()))
	}
	return min(sh.PodSet.Count, need+sh.lent)
}

// reclaim gives back what finished and skipped tasks no longer use.
func (p *planner) reclaim() {
	if p.Workload == nil || p.KeepsQuota {
		return
	}
	shares, current := p.shares, p.Workload.Status.ReclaimablePods
	if !workload.HasQuotaReservation(p.Workload) {
		current = nil
	}
	if shares == nil {
		for i := 1; i < len(p.Workload.Spec.PodSets); i++ {
			podSet := &p.Workload.Spec.PodSets[i]
			shares = append(shares, &share{Holding: elastic.Holding{PodSet: podSet}, task: p.tasks.get(string(podSet.Name))})
		}
	}
	for _, sh := range shares {
		// What was given back may belong to another Workload by now.
		if count := max(sh.PodSet.Count-p.needOf(sh), reclaimed(current, sh.PodSet.Name)); count > 0 {
			p.Reclaimable = append(p.Reclaimable, kueue.ReclaimablePod{Name: sh.PodSet.Name, Count: count})
		}
	}
	// The counts above take the new admission for granted, and that is another write.
	awaitsAdmission := p.Admission != nil && !p.AdmissionCanWait
	// A task that held nothing is not worth a write until the run is about to queue again.
	freesNothing := p.shares != nil && Admitted(p.Workload) && p.Resize == "" &&
		!slices.ContainsFunc(shares, func(sh *share) bool { return !sh.free && p.needOf(sh) < p.held(sh) })
	if awaitsAdmission || freesNothing {
		p.Reclaimable = current
	}
}

// childPatience is how long a child run may wait before it is taken not to fit.
const childPatience = 3 * time.Second

// yieldsToChild reports whether to give back the quota of tasks that are not
// due. Parents that sat on it could leave their children none for ever.
func (p *planner) yieldsToChild() bool {
	return !p.ChildQueued.IsZero() && Admitted(p.Workload) && p.elapsed(p.ChildQueued, childPatience)
}

// kept returns how much of a task's quota the run goes on holding.
func (p *planner) kept(sh *share) int32 {
	held := min(p.allowed(sh), p.needOf(sh))
	switch {
	case !sh.moves:
		return held
	case p.starved || p.yields || p.Resize != "" || !Admitted(p.Workload):
		// Two runs that each sat on what the other waits for would wait for ever.
		return min(held, sh.inUse())
	case sh.FoldedTopUp != nil:
		return min(held, max(sh.inUse(), ptr.Deref(sh.PodSet.InitialCount, sh.PodSet.Count)))
	}
	return held
}

// settleAdmission works out the held, busy and idle counts, and whether the Workload must be told.
func (p *planner) settleAdmission() {
	var differs, urgent bool
	for _, sh := range p.shares {
		shrinking := sh.ReclaimTargetCount != nil
		if sh.free || !sh.moves && !shrinking {
			continue
		}
		// What will be held once finished tasks have been reclaimed.
		held := p.held(sh)
		if !p.KeepsQuota {
			held = min(held, p.needOf(sh))
		}
		if kept := p.kept(sh); sh.excess == 0 && (shrinking || kept < held) {
			sh.Lower(kept)
			held, urgent = kept, true
		}
		busy := sh.inUse()
		if p.interruptible(sh.task) {
			busy = sh.lent
		}
		busy = min(busy, held, p.allowed(sh))
		idle := max(0, held-sh.inUse())
		wasBusy := min(ptr.Deref(sh.BusyCount, 0), held)
		wasIdle := min(ptr.Deref(sh.IdleCount, 0), held-wasBusy)
		sh.BusyCount, sh.IdleCount = positive(busy), positive(idle)

		sh.unrecorded = sh.folded || busy > wasBusy
		// Quota that has only fallen idle is usually needed again within moments.
		urgent = urgent || sh.unrecorded || idle < wasIdle || busy+idle < wasBusy+wasIdle
		differs = differs || busy != wasBusy || idle != wasIdle
	}
	// With no live Pod, a run that must queue again gives up its whole admission.
	leaves := !p.Active && (p.Resize != "" || !Admitted(p.Workload)) && !slices.ContainsFunc(p.shares, func(sh *share) bool { return len(sh.starting) > 0 })
	if (urgent || differs) && !leaves && !revoked(p.Workload) && !p.Ended {
		p.Admission, p.AdmissionCanWait = p.next.Status.Admission, !urgent
	}
}

func positive(count int32) *int32 {
	if count > 0 {
		return &count
	}
	return nil
}
