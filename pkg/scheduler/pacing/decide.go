package pacing

import (
	"maps"
	"slices"
	"time"

	"github.com/go-logr/logr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
)

const (
	// overbooking makes up for the time that workflows spend between their tasks, which a mean demand leaves out.
	overbooking = 1.1
	// idleShare is how much of a pool must be unused for the estimates to be overruled.
	idleShare = 0.25
)

// started is an admitted workflow that is paced.
type started struct {
	cq       *schdcache.ClusterQueueSnapshot
	priority int64
	load     load
	// holds is the quota of its tasks, with that of its top-ups.
	holds resources.FlavorResourceQuantities
}

// situation is all that the verdict on one candidate depends on.
type situation struct {
	*Cycle
	cq *schdcache.ClusterQueueSnapshot
	// largest is the candidate, asking for one Pod of its largest task too.
	largest  *workload.Info
	priority int64
	// smallest has its smallest Pod in each pool of its load.
	load, smallest load
	// canGoOn says that the scheduler has found room for what the candidate needs at admission.
	canGoOn bool
	// started has those of all queues that share quota with the candidate's.
	started []*started
	// quiet is how long no task of the queue has waited, and no workflow has started there.
	quiet time.Duration
}

// verdict is the zero value for a workflow that may start.
type verdict struct {
	// lacks has the pools that started workflows will keep busy.
	lacks []pool
	// excluded says that the candidate would not fit even if they all ended.
	excluded bool
}

// decide leaves the snapshot as it found it.
func decide(s *situation) verdict {
	lacks, fits := s.weigh()
	switch {
	case !fits && !s.Preempts(s.largest):
		return verdict{excluded: true}
	case !s.canGoOn:
		return verdict{lacks: slices.Collect(maps.Keys(s.load))}
	case len(lacks) > 0 && s.isIdle(lacks):
		return verdict{}
	}
	return verdict{lacks: lacks}
}

// weigh returns the pools that have no room for the candidate, and whether its largest task fits beside the work that is not paced.
func (s *situation) weigh() (lacks []pool, fits bool) {
	var undo []func()
	defer func() {
		for _, step := range undo {
			step()
		}
	}()
	ahead, all := map[*schdcache.ClusterQueueSnapshot]load{s.cq: {}}, map[*schdcache.ClusterQueueSnapshot]load{}
	for _, w := range s.started {
		undo = append(undo, w.cq.SimulateUsageRemoval(workload.Usage{Quota: w.holds}))
		if all[w.cq] == nil {
			ahead[w.cq], all[w.cq] = load{}, load{}
		}
		if all[w.cq].add(w.load); w.priority >= s.priority {
			ahead[w.cq].add(w.load)
		}
	}
	// Another queue keeps what it has of its own, whatever the priorities.
	delete(all, s.cq)
	var unborrow []func()
	for cq, demand := range all {
		unborrow = append(unborrow, place(cq, demand, func(fr resources.FlavorResource) resources.Amount { return unusedNominal(cq, fr) }))
	}
	fits = s.Fits(s.largest)
	undo = append(undo, s.removePreemptible())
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
		capacity[fr] = resources.MaxAmount(amount, s.cq.Available(fr))
	}
	return s.overloaded(ahead[s.cq], capacity), fits
}

// overloaded looks at each pool that a task of the candidate's must be served from. One that nobody uses has room for any workflow.
// Otherwise room for one Pod is enough. To wait for room for all its mean demand would leave half a workflow's worth idle on average.
func (s *situation) overloaded(ahead load, capacity resources.FlavorResourceQuantities) (lacks []pool) {
	pools := maps.Clone(ahead)
	pools.add(s.load)
	for p := range pools {
		own, others := min(s.load.within(p), s.smallest.within(p)), ahead.within(p)
		if own > 0 && others > 0 && others+own > overbooking*p.total(s.cq, func(fr resources.FlavorResource) resources.Amount { return capacity[fr] }) {
			lacks = append(lacks, p)
		}
	}
	return lacks
}

func unusedNominal(cq *schdcache.ClusterQueueSnapshot, fr resources.FlavorResource) resources.Amount {
	return resources.MaxAmount(resources.NewAmount(0), cq.QuotaFor(fr).Nominal.Sub(cq.ResourceNode.Usage[fr]))
}

// place charges a queue a load, flavor by flavor and as far as there is room. It returns how to undo that.
func place(cq *schdcache.ClusterQueueSnapshot, demand load, room func(resources.FlavorResource) resources.Amount) func() {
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

// removePreemptible takes out the jobs of the queue that the candidate's tasks could preempt, and returns how to undo that.
func (s *situation) removePreemptible() func() {
	var victims []*workload.Info
	if policy := s.cq.Preemption.WithinClusterQueue; policy != "" && policy != kueue.PreemptionPolicyNever {
		for _, info := range s.cq.Workloads {
			if pacedOwner(s.cq, info) == nil && priority.EffectivePriority(logr.Discard(), info.Obj) < s.priority {
				victims = append(victims, info)
			}
		}
	}
	return s.Snapshot.SimulateWorkloadUsageRemoval(victims)
}

// gettableNominal returns the queue's own quota that is unused, or that it would get back by preemption.
func (s *situation) gettableNominal() resources.FlavorResourceQuantities {
	policy, nominal := s.cq.Preemption.ReclaimWithinCohort, resources.FlavorResourceQuantities{}
	for fr := range s.cq.ResourceNode.Quotas {
		if nominal[fr] = unusedNominal(s.cq, fr); policy != kueue.PreemptionPolicyAny {
			nominal[fr] = resources.MinAmount(nominal[fr], s.cq.Available(fr))
		}
	}
	return nominal
}

// isIdle reports whether the estimates are plainly too high: no task has waited for a while, and there is quota to be had.
func (s *situation) isIdle(lacks []pool) bool {
	patience := IdlePeriod
	for _, w := range s.started {
		// Such a workflow may be about to use what is idle. While its engine is down, all are like that.
		if w.cq == s.cq && len(w.load) > 0 && len(w.holds) == 0 {
			patience += IdlePeriod
		}
	}
	if s.quiet < patience {
		return false
	}
	return !slices.ContainsFunc(lacks, func(p pool) bool {
		unused, held := p.total(s.cq, s.cq.Available), p.total(s.cq, func(fr resources.FlavorResource) (held resources.Amount) {
			for _, w := range s.started {
				held = held.Add(w.holds[fr])
			}
			return held
		})
		return unused == 0 || unused < idleShare*(unused+held)
	}) || s.Preempts(s.largest)
}
