package locks

import "cmp"

// Entry is one claim in the line of a lock.
type Entry struct {
	Party *Party
	Claim *Claim
}

// Line is who holds one lock, and who waits for it, oldest first.
type Line struct {
	// Limit is the smallest that a holder names, or that of the first waiter if there is no holder.
	Limit            int32
	Holders, Waiters []Entry
}

// Lines returns the line of each lock that is held or waited for.
func Lines(parties []*Party) map[string]*Line {
	d, lines := newDecision(parties), map[string]*Line{}
	for _, state := range []State{Held, Waiting} {
		d.each(state, func(p *Party, i int) {
			for name, limit := range d.needs(p, &p.Claims[i]) {
				line := cmp.Or(lines[name], &Line{Limit: limit})
				if lines[name] = line; state == Held {
					line.Limit, line.Holders = min(line.Limit, limit), append(line.Holders, Entry{p, &p.Claims[i]})
				} else {
					line.Waiters = append(line.Waiters, Entry{p, &p.Claims[i]})
				}
			}
		})
	}
	return lines
}
