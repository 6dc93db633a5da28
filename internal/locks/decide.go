package locks

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// Verdict is what a party is to know. It does not change as the party moves up a line, so that a handover concerns no other waiter.
type Verdict struct {
	// Grants has the positions of the waiting claims that may be held now.
	Grants []int
	// Priority is the party's own, or that of the most urgent party that waits for it.
	Priority int32
	// HoldsUpStarted says that a workflow that has started cannot go on until the party's own claim ends.
	HoldsUpStarted bool
	// Disputed has the locks for which another party names a different limit.
	Disputed []string
	// Deadlock names the holders that wait for each other, if the party waits for them.
	Deadlock []string
}

func (v *Verdict) equal(other *Verdict) bool {
	return v.Priority == other.Priority && v.HoldsUpStarted == other.HoldsUpStarted &&
		slices.Equal(v.Grants, other.Grants) && slices.Equal(v.Disputed, other.Disputed) && slices.Equal(v.Deadlock, other.Deadlock)
}

// seats counts some holders or waiters of one lock. Their limit is the smallest that any of them names, or 0 if there are none.
type seats struct{ taken, limit int32 }

func (s *seats) take(limit int32) { s.taken, s.limit = s.taken+1, min(limit, cmp.Or(s.limit, limit)) }

// hasRoom reports whether a claim with this limit fits beside them all.
func hasRoom(limit int32, others ...seats) bool {
	var taken int32
	for _, s := range others {
		taken, limit = taken+s.taken, min(limit, cmp.Or(s.limit, limit))
	}
	return taken < limit
}

// tally is one lock's part of a decision.
type tally struct {
	// pinned are the holders that may themselves wait for a lock, and passing the others.
	pinned, passing seats
	// stuck are the waiters so far that need a pinned holder to end, and ahead the others.
	stuck, ahead seats
	// first is the first limit that was seen.
	first    int32
	disputed bool
}

type decision struct {
	// parties are copies, oldest first, in which the grants so far are Held.
	parties  []*Party
	byUID    map[types.UID]*Party
	verdicts map[types.UID]*Verdict
	tallies  map[string]*tally
	// awaits has the parties whose running task waits for another party.
	awaits map[types.UID]bool
}

func newDecision(parties []*Party) *decision {
	d := &decision{byUID: map[types.UID]*Party{}, verdicts: map[types.UID]*Verdict{}, tallies: map[string]*tally{}, awaits: map[types.UID]bool{}}
	for _, party := range parties {
		own := *party
		own.Record = party.Clone()
		d.parties, d.byUID[own.UID], d.verdicts[own.UID] = append(d.parties, &own), &own, &Verdict{Priority: own.Priority}
		for _, ancestor := range own.Ancestors {
			d.awaits[ancestor] = d.awaits[ancestor] || own.Awaited
		}
	}
	slices.SortFunc(d.parties, func(a, b *Party) int { return cmp.Or(cmp.Compare(a.Order, b.Order), cmp.Compare(a.UID, b.UID)) })
	return d
}

// Decide serves the waiters of each lock in the order of their workflows' creation. It does not change the parties.
func Decide(parties []*Party) map[types.UID]*Verdict {
	d := newDecision(parties)
	d.each(Held, d.seatHolder)
	doomed := d.unableToEnd(Later, Waiting)
	d.each(Waiting, func(p *Party, i int) { d.serve(p, i, doomed[p.UID]) })
	d.findDisputes()
	d.findDeadlock()
	d.inheritPriorities()
	d.findHoldUps()
	return d.verdicts
}

func (d *decision) each(state State, visit func(p *Party, claim int)) {
	for _, p := range d.parties {
		for i := range p.Claims {
			if p.Claims[i].State == state {
				visit(p, i)
			}
		}
	}
}

func (d *decision) tally(name string) *tally {
	if d.tallies[name] == nil {
		d.tallies[name] = &tally{}
	}
	return d.tallies[name]
}

// needs leaves out the locks that the claim shares, because its workflow or an ancestor holds them as a whole.
// Awaited workflows take turns instead, at a lock that stands for the nearest ancestor's share.
func (d *decision) needs(p *Party, claim *Claim) Limits {
	needed := claim.Locks
	share := func(holder *Party) {
		if holder == nil || !holder.Is("", Held) || !holder.Find("").Locks.Overlaps(needed) {
			return
		}
		needed = maps.Clone(needed)
		for name := range holder.Find("").Locks {
			if limit := needed[name]; limit > 0 && p.Awaited && holder != p {
				needed[name+" within "+holder.Name] = limit
			}
			delete(needed, name)
		}
	}
	if !claim.isOwn() {
		share(p)
	}
	for _, ancestor := range slices.Backward(p.Ancestors) {
		share(d.byUID[ancestor])
	}
	return needed
}

// isPinned reports whether the claim may be held while its party waits for another lock. A task's is not: the task needs only quota to end.
func (d *decision) isPinned(p *Party, claim *Claim) bool {
	return claim.State == Held && (claim.isOwn() || d.awaits[p.UID])
}

// pins reports whether the party, or an ancestor, has a pinned claim.
func (d *decision) pins(p *Party) bool {
	has := func(uid types.UID) bool {
		party := d.byUID[uid]
		return party != nil && slices.ContainsFunc(party.Claims, func(claim Claim) bool { return d.isPinned(party, &claim) })
	}
	return has(p.UID) || slices.ContainsFunc(p.Ancestors, has)
}

func (d *decision) seatHolder(p *Party, i int) {
	for name, limit := range d.needs(p, &p.Claims[i]) {
		if d.isPinned(p, &p.Claims[i]) {
			d.tally(name).pinned.take(limit)
		} else {
			d.tally(name).passing.take(limit)
		}
	}
}

// serve grants a claim if each of its locks has room for it and for all who are ahead. Otherwise it takes its place in their lines.
func (d *decision) serve(p *Party, i int, isDoomed bool) {
	claim, pins := &p.Claims[i], d.pins(p)
	needed, isFree, isStuck := d.needs(p, claim), true, false
	for name, limit := range needed {
		t := d.tally(name)
		stuck := t.stuck
		if pins {
			// Those waiters may be waiting for this very party.
			stuck = seats{}
		}
		isFree, isStuck = isFree && hasRoom(limit, t.pinned, stuck, t.passing, t.ahead), isStuck || !hasRoom(limit, t.pinned, stuck)
	}
	if claim.State = Held; !isStuck && claim.isOwn() && len(p.Claims) > 1 && !isDoomed && d.unableToEnd(Later, Waiting)[p.UID] {
		// Its tasks need locks of workflows whose tasks need this one.
		isFree, isStuck = false, true
	}
	if isFree {
		d.verdicts[p.UID].Grants = append(d.verdicts[p.UID].Grants, i)
		d.seatHolder(p, i)
		return
	}
	claim.State = Waiting
	for name, limit := range needed {
		if isStuck {
			d.tally(name).stuck.take(limit)
		} else {
			d.tally(name).ahead.take(limit)
		}
	}
}

func (d *decision) findDisputes() {
	note := func(p *Party, i int) {
		for name, limit := range d.needs(p, &p.Claims[i]) {
			t := d.tally(name)
			t.first = cmp.Or(t.first, limit)
			t.disputed = t.disputed || limit != t.first
		}
	}
	tell := func(p *Party, i int) {
		v := d.verdicts[p.UID]
		for name := range d.needs(p, &p.Claims[i]) {
			if at, found := slices.BinarySearch(v.Disputed, name); d.tally(name).disputed && !found {
				v.Disputed = slices.Insert(v.Disputed, at, name)
			}
		}
	}
	for _, visit := range []func(*Party, int){note, tell} {
		d.each(Held, visit)
		d.each(Waiting, visit)
	}
}
