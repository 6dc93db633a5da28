// Package pace decides whether a paced workflow may start. The scheduler and the replay of recorded runs share it.
package pace

import (
	"maps"
	"slices"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/workload"
)

const (
	// IdlePeriod is how long quota may lie idle, with no task waiting, before a workflow starts whatever the estimates say.
	IdlePeriod = 10 * time.Second
	// ShortWait is how long a task may take to get quota that is there. Creation times are in whole seconds.
	ShortWait = 2 * time.Second
	// overbooking makes up for the time that workflows spend between their tasks, which a mean demand leaves out.
	overbooking = 1.1
	// idleShare is how much of a pool must be unused for the estimates to be overruled.
	idleShare = 0.25
)

// Started is an admitted workflow that is paced, or several of one queue and priority.
type Started struct {
	Queue    *schdcache.ClusterQueueSnapshot
	Priority int64
	Load     Load
	// Holds is the quota of its tasks, with that of its top-ups.
	Holds resources.FlavorResourceQuantities
}

// Situation is all that the verdict on one candidate depends on.
type Situation struct {
	Queue    *schdcache.ClusterQueueSnapshot
	Priority int64
	// Smallest has the candidate's smallest Pod in each pool of its load.
	Load, Smallest Load
	// CanGoOn says that the scheduler has found room for what the candidate needs at admission.
	CanGoOn bool
	// Fits reports whether the snapshot as it stands has room for that and for one Pod of its largest task, and Preempts whether preemption would make room.
	Fits, Preempts func() bool
	// RemovePreemptible takes the jobs that the candidate's tasks could preempt out of the snapshot, and returns how to undo that.
	RemovePreemptible func() func()
	// Started has those of all queues that share quota with the candidate's.
	Started []*Started
	// Quiet is how long no task of the queue has waited, and no workflow has started there.
	Quiet time.Duration
}

// Verdict is the zero value for a workflow that may start.
type Verdict struct {
	// Lacks has the pools that started workflows will keep busy.
	Lacks []Pool
	// Excluded says that the candidate would not fit even if they all ended.
	Excluded bool
}

// Decide leaves the snapshot as it found it.
func Decide(s *Situation) Verdict {
	lacks, fits := s.weigh()
	switch {
	case !fits && !s.Preempts():
		return Verdict{Excluded: true}
	case !s.CanGoOn:
		return Verdict{Lacks: slices.Collect(maps.Keys(s.Load))}
	case len(lacks) > 0 && s.isIdle(lacks):
		return Verdict{}
	}
	return Verdict{Lacks: lacks}
}

// weigh returns the pools that have no room for the candidate, and whether its largest task fits beside the work that is not paced.
func (s *Situation) weigh() (lacks []Pool, fits bool) {
	var undo []func()
	defer func() {
		for _, step := range undo {
			step()
		}
	}()
	ahead, all := map[*schdcache.ClusterQueueSnapshot]Load{s.Queue: {}}, map[*schdcache.ClusterQueueSnapshot]Load{}
	for _, w := range s.Started {
		undo = append(undo, w.Queue.SimulateUsageRemoval(workload.Usage{Quota: w.Holds}))
		if all[w.Queue] == nil {
			ahead[w.Queue], all[w.Queue] = Load{}, Load{}
		}
		if all[w.Queue].Add(w.Load); w.Priority >= s.Priority {
			ahead[w.Queue].Add(w.Load)
		}
	}
	// Another queue keeps what it has of its own, whatever the priorities.
	delete(all, s.Queue)
	var unborrow []func()
	for cq, demand := range all {
		unborrow = append(unborrow, place(cq, demand, func(fr resources.FlavorResource) resources.Amount { return unusedNominal(cq, fr) }))
	}
	fits = s.Fits()
	undo = append(undo, s.RemovePreemptible())
	capacity := s.gettableNominal()
	for _, step := range unborrow {
		step()
	}
	for cq, demand := range all {
		for p := range demand {
			demand[p] = max(ahead[cq][p], min(demand[p], p.total(cq, func(fr resources.FlavorResource) resources.Amount { return unusedNominal(cq, fr) })))
		}
		undo = append(undo, place(cq, demand, cq.Available))
	}
	for fr, amount := range capacity {
		capacity[fr] = resources.MaxAmount(amount, s.Queue.Available(fr))
	}
	return s.overloaded(ahead[s.Queue], capacity), fits
}

// overloaded looks at each pool that a task of the candidate's must be served from. One that nobody uses has room for any workflow.
// Otherwise room for one Pod is enough. To wait for room for all its mean demand would leave half a workflow's worth idle on average.
func (s *Situation) overloaded(ahead Load, capacity resources.FlavorResourceQuantities) (lacks []Pool) {
	pools := maps.Clone(ahead)
	pools.Add(s.Load)
	for p := range pools {
		own, others := min(s.Load.within(p), s.Smallest.within(p)), ahead.within(p)
		if own > 0 && others > 0 && others+own > overbooking*p.total(s.Queue, func(fr resources.FlavorResource) resources.Amount { return capacity[fr] }) {
			lacks = append(lacks, p)
		}
	}
	return lacks
}

func unusedNominal(cq *schdcache.ClusterQueueSnapshot, fr resources.FlavorResource) resources.Amount {
	return resources.MaxAmount(resources.NewAmount(0), cq.QuotaFor(fr).Nominal.Sub(cq.ResourceNode.Usage[fr]))
}

// place charges a queue a load, flavor by flavor and as far as there is room. It returns how to undo that.
func place(cq *schdcache.ClusterQueueSnapshot, demand Load, room func(resources.FlavorResource) resources.Amount) func() {
	placed := resources.FlavorResourceQuantities{}
	for p, amount := range demand {
		left := resources.NewAmount(int64(min(amount, 1<<62)))
		for fr := range p.members(cq) {
			part := resources.MinAmount(left, room(fr))
			cq.AddUsage(workload.Usage{Quota: resources.FlavorResourceQuantities{fr: part}})
			placed[fr], left = placed[fr].Add(part), left.Sub(part)
		}
	}
	return func() { cq.RemoveUsage(workload.Usage{Quota: placed}) }
}

// gettableNominal returns the queue's own quota that is unused, or that it would get back by preemption.
func (s *Situation) gettableNominal() resources.FlavorResourceQuantities {
	policy, nominal := s.Queue.Preemption.ReclaimWithinCohort, resources.FlavorResourceQuantities{}
	for fr := range s.Queue.ResourceNode.Quotas {
		if nominal[fr] = unusedNominal(s.Queue, fr); policy != kueue.PreemptionPolicyAny {
			nominal[fr] = resources.MinAmount(nominal[fr], s.Queue.Available(fr))
		}
	}
	return nominal
}

// isIdle reports whether the estimates are plainly too high: no task has waited for a while, and there is quota to be had.
func (s *Situation) isIdle(lacks []Pool) bool {
	patience := IdlePeriod
	for _, w := range s.Started {
		// Such a workflow may be about to use what is idle. While its engine is down, all are like that.
		if w.Queue == s.Queue && len(w.Load) > 0 && len(w.Holds) == 0 {
			patience += IdlePeriod
		}
	}
	if s.Quiet < patience {
		return false
	}
	return !slices.ContainsFunc(lacks, func(p Pool) bool {
		unused, held := p.total(s.Queue, s.Queue.Available), p.total(s.Queue, func(fr resources.FlavorResource) (held resources.Amount) {
			for _, w := range s.Started {
				held = held.Add(w.Holds[fr])
			}
			return held
		})
		return unused == 0 || unused < idleShare*(unused+held)
	}) || s.Preempts()
}
