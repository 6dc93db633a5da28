package locks

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"
)

// unableToEnd returns the parties that could never get their claims in these states, in whatever order the holders end.
// It is the banker's algorithm. Only parties that pin a lock, and their descendants, can be part of a cycle.
func (d *decision) unableToEnd(states ...State) map[types.UID]bool {
	type holder struct {
		uid   types.UID
		limit int32
	}
	var candidates []*Party
	left, holders, descendants := map[types.UID]bool{}, map[string][]holder{}, map[types.UID]int{}
	for _, p := range d.parties {
		if !d.pins(p) {
			continue
		}
		candidates, left[p.UID] = append(candidates, p), true
		for _, ancestor := range p.Ancestors {
			descendants[ancestor]++
		}
		for i := range p.Claims {
			for name, limit := range d.needs(p, &p.Claims[i]) {
				if d.isPinned(p, &p.Claims[i]) {
					holders[name] = append(holders[name], holder{p.UID, limit})
				}
			}
		}
	}
	isBlocked := func(p *Party, claim *Claim) bool {
		for name, limit := range d.needs(p, claim) {
			var pinned seats
			for _, h := range holders[name] {
				if left[h.uid] {
					pinned.take(h.limit)
				}
			}
			if !hasRoom(limit, pinned) {
				return true
			}
		}
		return false
	}
	for before := -1; before != len(left); {
		before = len(left)
		for _, p := range candidates {
			if left[p.UID] && descendants[p.UID] == 0 && !slices.ContainsFunc(p.Claims, func(claim Claim) bool { return slices.Contains(states, claim.State) && isBlocked(p, &claim) }) {
				delete(left, p.UID)
				for _, ancestor := range p.Ancestors {
					descendants[ancestor]--
				}
			}
		}
	}
	return left
}

// findDeadlock finds what could not be foreseen: a cycle through the lock of a child workflow, or through one that is named by a result.
func (d *decision) findDeadlock() {
	stuck := d.unableToEnd(Waiting)
	var names []string
	for _, p := range d.parties {
		if stuck[p.UID] {
			names = append(names, p.Name)
		}
	}
	d.each(Waiting, func(p *Party, _ int) {
		if stuck[p.UID] {
			d.verdicts[p.UID].Deadlock = names
		}
	})
}
