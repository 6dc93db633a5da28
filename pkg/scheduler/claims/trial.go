package claims

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims/demand"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/workload"
)

// trial finds out what is in the way of one waiter, by taking quota out of the snapshot until it fits.
type trial struct {
	*decision
	claim   *Claim
	cq      *schdcache.ClusterQueueSnapshot
	around  []*holder
	isChild bool
	// gone has what the snapshot does not count at the moment.
	gone map[*holder]resources.FlavorResourceQuantities
}

// judge fills in the claim, makes its demands, and reports whether there is one. It tries the quickest remedy first.
func (t *trial) judge() bool {
	defer t.restore()
	t.claim.kind = againstAll
	switch {
	case t.fits():
		t.setShare()
	case t.fitsWithout(t.tasksOf, false):
		t.stopTasks()
	case t.isDeadlocked():
		t.pause()
	case t.fitsWithout(func(h *holder) resources.FlavorResourceQuantities { return h.all }, true):
		t.claim.kind = againstNew
	default:
		return false
	}
	for h := range t.gone {
		if h.isWorkflow && t.mayBeAncestor(h) {
			t.ask(h, func(d *demand.Demand) { d.ForChild = true })
		}
	}
	return true
}

func (t *trial) fits() bool {
	quota, borrows := t.assign(t.claim.Info)
	if quota != nil {
		t.claim.Quota, t.claim.nominal = quota, !borrows && t.cq.HasParent()
	}
	return quota != nil
}

// take leaves this much of a holder's quota out of the snapshot, in place of what was left out before.
func (t *trial) take(h *holder, quota resources.FlavorResourceQuantities) {
	h.cq.AddUsage(workload.Usage{Quota: t.gone[h]})
	h.cq.RemoveUsage(workload.Usage{Quota: quota})
	if t.gone[h] = quota; quota == nil {
		delete(t.gone, h)
	}
}

func (t *trial) restore() {
	for h := range t.gone {
		t.take(h, nil)
	}
}

// mayBeAncestor goes by the place in line, which a child workflow has from its parent. The holder's controller knows for sure.
func (t *trial) mayBeAncestor(h *holder) bool {
	return t.isChild && h.cq == t.cq && h.rank.owner != t.claim.rank.owner && h.rank.place.Equal(t.claim.rank.place) && h.Obj.Namespace == t.claim.Info.Obj.Namespace
}

// tasksOf returns what the holder gives back within the time of one task.
func (t *trial) tasksOf(h *holder) resources.FlavorResourceQuantities {
	if h.moves || t.mayBeAncestor(h) {
		return h.tasks
	}
	return nil
}

// canPause reports whether the holder runs nothing, and either comes after the claim or cannot go on by itself.
// Nominal quota does not protect such a workflow, or those of several queues could each keep what the others need.
func (t *trial) canPause(h *holder) bool {
	return h.isWorkflow && h.pods == 0 && h.rank.owner != t.claim.rank.owner && !t.served.Has(h.rank.owner) &&
		(t.claim.rank.before(h.rank) || t.mayBeAncestor(h) || t.waiting.Has(h.rank.owner))
}

// takeOutranked takes a part of each holder that the claim would hold back. Another queue keeps what is its own.
func (t *trial) takeOutranked(part func(*holder) resources.FlavorResourceQuantities) {
	for _, h := range t.around {
		if h.cq == t.cq && t.gone[h] == nil && h.rank.owner != t.claim.rank.owner && (t.claim.rank.before(h.rank) || t.mayBeAncestor(h)) {
			t.take(h, part(h))
		}
	}
	t.setShare()
	for _, h := range t.around {
		if quota := part(h); h.cq != t.cq && t.gone[h] == nil && len(quota) > 0 {
			if t.take(h, quota); !t.claim.outranks(t.snapshot, taker{cq: h.cq, rank: h.rank, quota: quota}) {
				t.take(h, nil)
			}
		}
	}
}

// setShare leaves out what workflows keep until they end. That would count against the queue for as long as they waited.
func (t *trial) setShare() {
	if !t.fairSharing || !t.cq.HasParent() {
		return
	}
	for _, h := range t.around {
		if h.cq == t.cq && h.isWorkflow && !t.isAllGone(h) {
			defer t.cq.SimulateUsageRemoval(workload.Usage{Quota: h.all.Sub(h.tasks)})()
		}
	}
	t.claim.share = new(t.cq.DominantResourceShare())
}

func (t *trial) isAllGone(h *holder) bool {
	for fr, amount := range h.all {
		if t.gone[h][fr].Cmp(amount) < 0 {
			return false
		}
	}
	return true
}

// fitsWithout tries twice in a cohort. A claim within the nominal quota holds back every borrower, and another only the younger ones.
func (t *trial) fitsWithout(part func(*holder) resources.FlavorResourceQuantities, inTheEnd bool) bool {
	for _, nominal := range []bool{true, false} {
		if nominal && !t.cq.HasParent() {
			continue
		}
		t.restore()
		if t.claim.nominal = nominal; inTheEnd {
			t.takePausable()
			t.takeLatecomers()
		}
		if t.takeOutranked(part); t.fits() && (t.claim.nominal || !nominal) {
			return true
		}
	}
	return false
}

func (t *trial) takePausable() {
	for _, h := range t.around {
		if t.canPause(h) {
			t.take(h, h.all)
		}
	}
}

// takeLatecomers takes the work of a higher priority that has passed the claim. If that ended the claim,
// a short urgent job now and then would let younger work fill the queue again each time.
func (t *trial) takeLatecomers() {
	for _, h := range t.around {
		admitted := meta.FindStatusCondition(h.Obj.Status.Conditions, kueue.WorkloadQuotaReserved)
		if t.gone[h] == nil && h.rank.priority > t.claim.rank.priority && admitted != nil && !admitted.LastTransitionTime.Time.Before(claimsFrom(t.claim.Info.Obj)) {
			if t.take(h, h.all); h.cq != t.cq && isOwn(h.cq, t.cq, h.all) {
				t.take(h, nil)
			}
		}
	}
}

// isDeadlocked reports whether the waiter would not fit when the tasks around it have ended, and would fit now if some workflows paused.
// A job is not waited for, since it may never end.
func (t *trial) isDeadlocked() bool {
	if !slices.ContainsFunc(t.around, t.canPause) {
		return false
	}
	t.restore()
	t.claim.nominal = false
	t.takeOutranked(t.tasksOf)
	for _, h := range t.around {
		if h.cq == t.cq && h.pods > 0 {
			t.take(h, h.tasks)
		}
	}
	if t.fits() {
		return false
	}
	t.restore()
	t.takePausable()
	return t.fits()
}

// pause asks that of as few workflows as will do, and of the youngest.
func (t *trial) pause() {
	for _, h := range slices.Backward(t.around) {
		if t.gone[h] == nil {
			continue
		}
		if t.take(h, nil); !t.fits() {
			t.take(h, h.all)
			t.pausing.Insert(h.rank.owner)
			t.ask(h, func(d *demand.Demand) { d.Pauses = true })
		}
	}
}

// stopTasks asks that of each workflow that would not get its quota now, beside the claim. It would pass the claim by using that quota again.
func (t *trial) stopTasks() {
	for h, quota := range t.gone {
		defer h.cq.SimulateUsageAddition(workload.Usage{Quota: quota})()
	}
	defer t.cq.SimulateUsageAddition(workload.Usage{Quota: t.claim.Quota})()
	for h, quota := range t.gone {
		if !h.isWorkflow || !h.moves || h.cq == t.cq && !t.claim.rank.before(h.rank) {
			continue
		}
		undo := h.cq.SimulateUsageRemoval(workload.Usage{Quota: quota})
		for fr, amount := range quota {
			if t.claim.Quota[fr].CmpInt64(0) > 0 && amount.Cmp(h.cq.Available(fr)) > 0 {
				t.ask(h, func(d *demand.Demand) { d.Stops = append(d.Stops, fr) })
			}
		}
		undo()
	}
}
