package partial

import (
	"sigs.k8s.io/kueue/pkg/scheduler/preemption/classical"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// Classical chooses among the candidates of classical preemption, in their order. It returns nil if no choice makes room.
func Classical(r *Request, candidates []classical.Candidate, allowBorrowing bool) []Victim {
	return r.choose(func(r *Request) []Victim { return searchClassical(r, candidates, allowBorrowing) })
}

func searchClassical(r *Request, candidates []classical.Candidate, allowBorrowing bool) []Victim {
	var victims []*victim
	groups := map[int][]*victim{}
	sources := make(map[*victim]*classical.Candidate, len(candidates))
	for i := range candidates {
		candidate := &candidates[i]
		if !candidate.Valid(allowBorrowing) {
			continue
		}
		if v := r.newVictim(candidate.Info, candidate.Reason); v != nil {
			victims, groups[candidate.Group], sources[v] = append(victims, v), append(groups[candidate.Group], v), candidate
		}
	}
	pools := map[int]pool{}
	for group, members := range groups {
		pools[group] = newPool(members)
	}

	mayBorrow := allowBorrowing && !r.regains()
	s := &search{fits: func() bool { return r.Fits(mayBorrow) }}
	if s.await(victims) {
		return s.finish()
	}
	for _, v := range victims {
		source := sources[v]
		// Once for each group: idle quota goes before any Pod, whoever holds it.
		for _, member := range groups[source.Group] {
			if len(member.podSets) > 0 && s.shrinkBy((*podSet).idleSteps, member, func() bool { return sources[member].Valid(allowBorrowing) }) {
				return s.finish()
			}
		}
		delete(groups, source.Group)
		// A Workload that is being evicted goes anyway, and costs nothing more.
		for !workloadevict.IsEvicted(v.info.Obj) && pools[source.Group].before(v) != nil {
			next := pools[source.Group][0]
			pools[source.Group] = pools[source.Group][1:]
			nextSource := sources[next]
			if s.shrinkAll(next, func() bool { return nextSource.Valid(allowBorrowing) }) {
				return s.finish()
			}
		}
		if source.Valid(allowBorrowing) && s.evict(v) {
			return s.finish()
		}
	}
	s.undo(0)
	return nil
}
