package partial

import (
	"cmp"
	"iter"
	"slices"
	"sort"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/util/sets"

	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Request describes a Workload that needs room.
type Request struct {
	Log       logr.Logger
	Snapshot  *schdcache.Snapshot
	Preemptor *workload.Info
	Queue     *schdcache.ClusterQueueSnapshot
	// Needed has the resources that there is too little of.
	Needed sets.Set[resources.FlavorResource]
	Usage  workload.Usage
	// Fits reports whether the preemptor fits the snapshot as it stands.
	Fits func(allowBorrowing bool) bool

	// lowerOnly says that only Workloads of a lower priority may be victims.
	lowerOnly bool
}

// Victim is a Workload to evict, or a part of one to ask for.
type Victim struct {
	Info   *workload.Info
	Reason string
}

// Applies reports whether the choice is this package's. If not, it is upstream's, unchanged.
func (r *Request) Applies(candidates iter.Seq[*workload.Info]) bool {
	for info := range candidates {
		if canShrink(info, r.Snapshot) {
			return true
		}
	}
	return elastic.IsTopUp(r.Preemptor.Obj)
}

// regains reports whether the preemptor must not preempt in order to borrow. Two queues that could each borrow back what they lost would trade Pods for ever.
func (r *Request) regains() bool { return elastic.IsRegaining(r.Preemptor.Obj) && !r.lowerOnly }

// choose gives a workflow's interrupted task a second try, among lower priorities. Those cannot take its quota back.
func (r *Request) choose(search func(*Request) []Victim) []Victim {
	wl := r.Preemptor.Obj
	if elastic.IsTopUp(wl) && wl.Labels[elasticapi.TopUpLabel] == elasticapi.TopUpRetry {
		return nil
	}
	if victims := search(r); len(victims) > 0 || !r.regains() || !elastic.IsForTask(wl) {
		return victims
	}
	again := *r
	again.lowerOnly = true
	return search(&again)
}

// newVictim returns nil for the owner of a top-up, which would gain nothing from preempting it.
func (r *Request) newVictim(info *workload.Info, reason string) *victim {
	level := priority.EffectivePriority(r.Log, info.Obj)
	if parent := elastic.ParentOf(r.Preemptor.Obj); parent != nil && parent.UID == info.Obj.UID || r.lowerOnly && level >= priority.EffectivePriority(r.Log, r.Preemptor.Obj) {
		return nil
	}
	return &victim{info: info, cq: r.Snapshot.ClusterQueue(info.ClusterQueue), reason: reason, priority: level, podSets: r.shrinkablePodSets(info)}
}

// move takes a number of equal units from a victim: steps of a PodSet, Pods that are leaving anyway, or all the rest.
type move struct {
	victim *victim
	// podSet is nil for an eviction.
	podSet   *podSet
	awaiting bool
	units    int32
}

// set changes the snapshot to what it would be if the move took this many units.
func (m *move) set(units int32) {
	v, change := m.victim, units-m.units
	if change == 0 {
		return
	}
	m.units = units
	var usage workload.Usage
	switch ps := m.podSet; {
	case ps == nil:
		v.evicted, usage = units > 0, v.rest()
	case m.awaiting:
		ps.awaited += change
		usage = ps.usage(max(change, -change))
	default:
		ps.taken += change * ps.step()
		usage = ps.usage(max(change, -change) * ps.step())
	}
	if change > 0 {
		v.cq.RemoveUsage(usage)
	} else {
		v.cq.AddUsage(usage)
	}
}

// search makes moves until the preemptor fits. Its methods report whether it does.
type search struct {
	fits  func() bool
	moves []*move
}

func (s *search) add(m *move) *move {
	s.moves = append(s.moves, m)
	return m
}

// await counts on the Pods that are leaving anyway, so that nobody is preempted twice for one need.
func (s *search) await(victims []*victim) bool {
	for _, v := range victims {
		for _, ps := range v.podSets {
			if ps.leaving == 0 {
				continue
			}
			if s.add(&move{victim: v, podSet: ps, awaiting: true}).set(ps.leaving); s.fits() {
				return true
			}
		}
	}
	return false
}

func (s *search) evict(v *victim) bool {
	s.add(&move{victim: v}).set(1)
	return s.fits()
}

// shrink takes up to the given steps, the first of which must be allowed, and stops when the preemptor fits
// or the next step is not allowed. Both change only once, so the cost does not follow the number of Pods.
func (s *search) shrink(v *victim, ps *podSet, steps int32, nextAllowed func() bool) bool {
	m := s.add(&move{victim: v, podSet: ps})
	stopsAt := func(units int32) bool {
		m.set(units)
		return s.fits() || !nextAllowed()
	}
	if steps > 1 && stopsAt(steps-1) {
		steps = 1 + int32(sort.Search(int(steps-2), func(i int) bool { return stopsAt(int32(i + 1)) }))
	}
	m.set(steps)
	return s.fits()
}

// shrinkAll takes all that is allowed from a victim: idle quota, and then Pods in the order of its PodSets.
func (s *search) shrinkAll(v *victim, nextAllowed func() bool) bool {
	return s.shrinkBy((*podSet).idleSteps, v, nextAllowed) || s.shrinkBy((*podSet).spareSteps, v, nextAllowed)
}

func (s *search) shrinkBy(available func(*podSet) int32, v *victim, nextAllowed func() bool) bool {
	for _, ps := range v.podSets {
		if steps := available(ps); steps > 0 && nextAllowed() && s.shrink(v, ps, steps, nextAllowed) {
			return true
		}
	}
	return false
}

// undo takes back the moves from the given one on.
func (s *search) undo(from int) {
	for _, m := range slices.Backward(s.moves[from:]) {
		m.set(0)
	}
	s.moves = s.moves[:from]
}

// finish gives back all that the preemptor can do without, last move first, and restores the snapshot.
func (s *search) finish() []Victim {
	for _, m := range slices.Backward(s.moves) {
		// Pods that are already leaving go before those that this search takes, so they cannot be given back while any is taken.
		if m.podSet != nil && (m.victim.evicted || m.awaiting && m.podSet.taken > 0) {
			continue
		}
		fitsWith := func(units int32) bool {
			m.set(units)
			return s.fits()
		}
		units := m.units
		if fitsWith(units - 1) {
			if units--; units > 0 && fitsWith(0) {
				continue
			}
			units = int32(sort.Search(int(units), func(i int) bool { return fitsWith(int32(i)) }))
		}
		m.set(units)
	}
	var victims []Victim
	seen := sets.New[*victim]()
	for _, m := range s.moves {
		if v := m.victim; m.units > 0 && !seen.Has(v) {
			seen.Insert(v)
			victims = append(victims, Victim{Info: v.result(), Reason: v.reason})
		}
	}
	s.undo(0)
	return victims
}

// pool holds candidates that can shrink, lowest priority first, and otherwise in the order of the policies.
type pool []*victim

func newPool(victims []*victim) pool {
	shrinkable := slices.DeleteFunc(slices.Clone(victims), func(v *victim) bool { return len(v.podSets) == 0 })
	slices.SortStableFunc(shrinkable, func(a, b *victim) int { return cmp.Compare(a.priority, b.priority) })
	return shrinkable
}

// before returns the next candidate to shrink before v may be evicted, or nil.
func (p pool) before(v *victim) *victim {
	if len(p) > 0 && p[0].priority <= v.priority {
		return p[0]
	}
	return nil
}
