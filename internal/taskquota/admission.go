package taskquota

import (
	"slices"

	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
)

// need returns how many Pods' worth of its quota the task and its guests may still use.
func (d *decision) need(a *account) int32 {
	need := a.task.Need(a.PodSet.Count)
	// Parents that kept the quota of tasks that are not due could leave their child workflows none for ever.
	if d.Yields && !a.moves || d.Ending {
		need = min(need, max(a.task.Unfinished, a.task.Live))
	}
	return min(a.PodSet.Count, need+a.forGuests)
}

// kept returns how much of a task's quota the workflow goes on holding.
func (d *decision) kept(a *account) int32 {
	held := min(a.allowed(), d.need(a))
	switch {
	case !a.moves:
		return held
	case d.Starved || d.Rests || d.ReservesNothing && !d.Expects || d.Yields || a.stopped || d.Requeues || !elasticity.Admitted(d.Workload):
		// Two workflows that each kept idle what the other waits for would wait for ever.
		return min(held, a.inUse())
	case a.FoldedTopUp != nil:
		return min(held, max(a.inUse(), ptr.Deref(a.PodSet.InitialCount, a.PodSet.Count)))
	}
	return held
}

// settleAdmission works out the held, busy and idle counts, and whether the Workload must be told.
func (d *decision) settleAdmission() {
	var differs, urgent bool
	for _, a := range d.accounts {
		shrinking := a.ReclaimTargetCount != nil
		if a.free || !a.moves && !shrinking {
			continue
		}
		// This is what will be held once finished tasks have been reported as reclaimable.
		held := a.usable()
		if !d.KeepsQuota {
			held = min(held, d.need(a))
		}
		if kept := d.kept(a); a.excess == 0 && (shrinking || kept < held) {
			a.Lower(kept)
			held, urgent = kept, true
		}
		busy := a.inUse()
		if a.task.Interruptible {
			busy = a.forGuests
		}
		busy = min(busy, held, a.allowed())
		idle := max(0, held-a.inUse())
		wasBusy := min(ptr.Deref(a.BusyCount, 0), held)
		wasIdle := min(ptr.Deref(a.IdleCount, 0), held-wasBusy)
		a.BusyCount, a.IdleCount = positive(busy), positive(idle)

		a.unrecorded = a.folded || busy > wasBusy
		// Quota that has only fallen idle is usually needed again within moments, so that write can wait.
		urgent = urgent || a.unrecorded || idle < wasIdle || busy+idle < wasBusy+wasIdle
		differs = differs || busy != wasBusy || idle != wasIdle
	}
	// A workflow that must queue again and has no live Pod gives up its whole admission, so its counts do not matter.
	leaves := !d.Active && (d.Requeues || !elasticity.Admitted(d.Workload)) && !slices.ContainsFunc(d.accounts, func(a *account) bool { return len(a.starting) > 0 })
	if (urgent || differs) && !leaves && !elasticity.Revoked(d.Workload) && !d.Ended {
		d.Admission, d.AdmissionCanWait = d.next.Status.Admission, !urgent
	}
}

func positive(count int32) *int32 {
	if count > 0 {
		return &count
	}
	return nil
}

// reclaim reports as reclaimable what finished and skipped tasks no longer use.
func (d *decision) reclaim() {
	if d.Workload == nil || d.KeepsQuota {
		return
	}
	accounts, reserved := d.accounts, workload.HasQuotaReservation(d.Workload)
	for i := FirstTask; d.next == nil && i < len(d.Workload.Spec.PodSets); i++ {
		podSet := &d.Workload.Spec.PodSets[i]
		accounts = append(accounts, &account{Holding: elastic.Holding{PodSet: podSet}, task: d.Tasks[podSet.Name], remaining: elastic.Remaining(d.Workload, podSet)})
	}
	for _, a := range accounts {
		left := d.need(a)
		if reserved {
			// What was given back may belong to another Workload by now.
			left = min(left, a.remaining)
		}
		if left < a.PodSet.Count {
			d.Reclaimable = append(d.Reclaimable, kueue.ReclaimablePod{Name: a.PodSet.Name, Count: a.PodSet.Count - left})
		}
	}
	// The counts above assume the new admission, which is a separate write and must come first.
	awaitsAdmission := d.Admission != nil && !d.AdmissionCanWait
	// Reporting a task that held no quota frees none, so it is put off until the workflow is about to queue again.
	freesNothing := d.next != nil && elasticity.Admitted(d.Workload) && !d.Requeues &&
		!slices.ContainsFunc(accounts, func(a *account) bool { return !a.free && d.need(a) < a.usable() })
	if awaitsAdmission || freesNothing || d.Expects {
		d.Reclaimable = d.Workload.Status.ReclaimablePods
	}
}
