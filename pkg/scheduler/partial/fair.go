package partial

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/scheduler/preemption/fairsharing"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// Queues take turns by their shares. A turn per step would be exact, but would cost in proportion to the Pods.
const turnsPerPodSet = 8

type fairSearch struct {
	*Request
	search
	clock    clock.Clock
	strategy fairsharing.Strategy
	// entitled says that the preemptor stays within its nominal quota, so that shares do not matter.
	entitled bool
	// regaining top-ups only shrink. One victim's steps can take it below its nominal quota, and if it could
	// then evict the preemptor, the preemptor would return and shrink it again.
	regaining bool
	takeTurns bool
	ancestors sets.Set[*schdcache.CohortSnapshot]
}

// Fair chooses among the sorted candidates of fair-sharing preemption. It returns nil if no choice makes room.
func Fair(r *Request, candidates []*workload.Info, strategies []fairsharing.Strategy, clk clock.Clock) []Victim {
	return r.choose(func(r *Request) []Victim { return searchFair(r, candidates, strategies, clk) })
}

func searchFair(r *Request, candidates []*workload.Info, strategies []fairsharing.Strategy, clk clock.Clock) []Victim {
	f := &fairSearch{
		Request: r, clock: clk, strategy: strategies[0], regaining: r.regains(),
		ancestors: sets.New(slices.Collect(r.Queue.PathParentToRoot())...),
	}
	// Fair shares are computed with the preemptor's usage added. The test of whether it fits takes that out again.
	defer r.Queue.SimulateUsageAddition(r.Usage)()
	f.fits = func() bool {
		defer r.Queue.SimulateUsageRemoval(r.Usage)()
		return r.Fits(!f.regaining)
	}
	f.entitled = features.Enabled(features.FairSharingPreemptWithinNominal) && schdcache.IsWithinNominalInResources(r.Queue, r.Needed)

	var victims []*victim
	for _, info := range candidates {
		if v := r.newVictim(info, f.reasonFor(info)); v != nil {
			victims = append(victims, v)
		}
	}
	if f.await(victims) {
		return f.finish()
	}
	fits, refused := f.firstStrategy(victims)
	if fits || len(strategies) > 1 && f.secondStrategy(refused) {
		return f.finish()
	}
	f.undo(0)
	return nil
}

func (f *fairSearch) reasonFor(info *workload.Info) string {
	switch {
	case info.ClusterQueue == f.Queue.Name:
		return kueue.InClusterQueueReason
	case f.entitled:
		return kueue.InCohortReclamationReason
	}
	return kueue.InCohortFairSharingReason
}

// line is one queue's candidates that have yet to be evicted or refused, and those that have yet to shrink.
type line struct {
	victims []*victim
	pool    pool
	// idle has the candidates that may still hold idle quota.
	idle pool
}

func (f *fairSearch) order(victims []*victim) (fairsharing.TargetClusterQueueOrdering, map[*schdcache.ClusterQueueSnapshot]*line) {
	infos := make([]*workload.Info, len(victims))
	lines := map[*schdcache.ClusterQueueSnapshot]*line{}
	for i, v := range victims {
		if lines[v.cq] == nil {
			lines[v.cq] = &line{}
		}
		infos[i], lines[v.cq].victims = v.info, append(lines[v.cq].victims, v)
	}
	for _, l := range lines {
		l.pool = newPool(l.victims)
		l.idle = l.pool
	}
	return fairsharing.MakeClusterQueueOrdering(f.Queue, infos, f.Log, f.clock), lines
}

// firstStrategy reports whether the preemptor fits, and returns the candidates that the strategy did not let it evict.
func (f *fairSearch) firstStrategy(victims []*victim) (fits bool, refused []*victim) {
	ordering, lines := f.order(victims)
	f.takeTurns = len(lines) > 1
	for queue := range ordering.Iter() {
		l := lines[queue.GetTargetCq()]
		head := l.victims[0]
		if !workloadevict.IsEvicted(head.info.Obj) {
			if moved, fits := f.shrinkOnce(queue, l); fits {
				return true, nil
			} else if moved {
				continue
			}
		}
		queue.PopWorkload()
		l.victims = l.victims[1:]
		switch {
		case f.regaining && !queue.InClusterQueuePreemption() && !workloadevict.IsEvicted(head.info.Obj):
		case !f.allows(queue, head.rest()):
			refused = append(refused, head)
		case f.evict(head):
			return true, nil
		}
	}
	return false, refused
}

// shrinkOnce takes one turn's steps: of idle quota, or else from a candidate that must shrink before the head of the line is evicted.
func (f *fairSearch) shrinkOnce(queue *fairsharing.TargetClusterQueue, l *line) (moved, fits bool) {
	for ; len(l.idle) > 0; l.idle = l.idle[1:] {
		if moved, fits := f.takeTurn(queue, l.idle[0], (*podSet).idleSteps); moved {
			return true, fits
		}
	}
	for ; l.pool.before(l.victims[0]) != nil; l.pool = l.pool[1:] {
		if moved, fits := f.takeTurn(queue, l.pool[0], (*podSet).spareSteps); moved {
			return true, fits
		}
	}
	return false, false
}

func (f *fairSearch) takeTurn(queue *fairsharing.TargetClusterQueue, v *victim, available func(*podSet) int32) (moved, fits bool) {
	index := slices.IndexFunc(v.podSets, func(ps *podSet) bool { return available(ps) > 0 })
	if index < 0 {
		return false, false
	}
	ps := v.podSets[index]
	step := ps.usage(ps.step())
	nextAllowed := func() bool { return f.stillBorrows(v.cq) && f.allows(queue, step) }
	if !nextAllowed() {
		return false, false
	}
	steps := available(ps)
	if f.takeTurns {
		steps = min(steps, 1+(steps+ps.taken/ps.step()-1)/turnsPerPodSet)
	}
	return true, f.shrink(v, ps, steps, nextAllowed)
}

// allows reports whether the strategy lets the preemptor take this much more from the queue.
func (f *fairSearch) allows(queue *fairsharing.TargetClusterQueue, usage workload.Usage) bool {
	if f.entitled || queue.InClusterQueuePreemption() {
		return true
	}
	preemptorShare, shareBefore := queue.ComputeShares()
	defer queue.GetTargetCq().SimulateUsageRemoval(usage)()
	_, shareAfter := queue.ComputeShares()
	return f.strategy(preemptorShare, shareBefore, fairsharing.TargetNewShare(shareAfter))
}

// stillBorrows reports whether the queue, and each cohort that it does not share with the preemptor, is above its quota.
func (f *fairSearch) stillBorrows(cq *schdcache.ClusterQueueSnapshot) bool {
	if cq == f.Queue {
		return true
	}
	for cohort := range cq.PathParentToRoot() {
		if f.ancestors.Has(cohort) {
			break
		}
		if !cohort.DominantResourceShare().IsBorrowing() {
			return false
		}
	}
	return !schdcache.IsWithinNominalInResources(cq, f.Needed)
}

// secondStrategy allows one victim per queue, of any size. All the steps of one Workload are that one victim.
func (f *fairSearch) secondStrategy(refused []*victim) bool {
	ordering, lines := f.order(refused)
	always := func() bool { return true }
	for queue := range ordering.Iter() {
		ordering.DropQueue(queue)
		l := lines[queue.GetTargetCq()]
		head := l.victims[0]
		for ; l.pool.before(head) != nil; l.pool = l.pool[1:] {
			mark := len(f.moves)
			if v := l.pool[0]; f.beatsInitialShare(queue, v) && f.shrinkAll(v, always) {
				return true
			}
			f.undo(mark)
		}
		// Shrinking first lets the eviction be given back if another queue makes up the rest.
		if f.beatsInitialShare(queue, head) && (f.shrinkAll(head, always) || f.evict(head)) {
			return true
		}
	}
	return false
}

// beatsInitialShare compares with the queue's share before any of the victim's steps.
func (f *fairSearch) beatsInitialShare(queue *fairsharing.TargetClusterQueue, v *victim) bool {
	for _, ps := range v.podSets {
		defer v.cq.SimulateUsageAddition(ps.usage(ps.taken))()
	}
	preemptorShare, share := queue.ComputeShares()
	return fairsharing.LessThanInitialShare(preemptorShare, share, fairsharing.TargetNewShare{})
}
