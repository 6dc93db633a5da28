package locks

import (
	"maps"
	"slices"
)

// This file gives a holder the standing of its waiters, so that work which could not pass them cannot pass it.

// inheritPriorities passes each waiter's priority on to the holders of its locks, and from there to those that they wait for.
func (d *decision) inheritPriorities() {
	for changed := true; changed; {
		changed = false
		raise := func(p *Party, priority int32) {
			if v := d.verdicts[p.UID]; priority > v.Priority {
				v.Priority, changed = priority, true
			}
		}
		urgent := map[string]int32{}
		d.each(Waiting, func(p *Party, i int) {
			for name := range d.needs(p, &p.Claims[i]) {
				if most, found := urgent[name]; !found || d.verdicts[p.UID].Priority > most {
					urgent[name] = d.verdicts[p.UID].Priority
				}
			}
		})
		d.each(Held, func(p *Party, i int) {
			for name := range p.Claims[i].Locks {
				if priority, found := urgent[name]; found {
					raise(p, priority)
				}
			}
		})
	}
}

// findHoldUps finds the holders that a started workflow waits for, also through the waiters that are ahead of it.
func (d *decision) findHoldUps() {
	needed := Limits{}
	for _, p := range slices.Backward(d.parties) {
		for i := range p.Claims {
			switch claim := &p.Claims[i]; {
			case claim.State != Waiting:
			case !claim.isOwn():
				maps.Copy(needed, d.needs(p, claim))
			case len(p.Ancestors) > 0 && !p.IsOrphan || claim.Locks.Overlaps(needed):
				// The locks that its tasks will need can keep it waiting too.
				for _, other := range p.Claims {
					maps.Copy(needed, d.needs(p, &other))
				}
			}
		}
	}
	d.each(Held, func(p *Party, i int) {
		if claim := &p.Claims[i]; claim.isOwn() {
			d.verdicts[p.UID].HoldsUpStarted = claim.Locks.Overlaps(needed)
		}
	})
}
