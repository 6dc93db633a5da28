package locks

import (
	"maps"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
)

// Desk hands out locks, one decision at a time in each namespace. It is safe for concurrent use.
//
// It knows of a grant before the Workload does, so no cache can make it grant a lock twice. A grant counts for
// its holder only once the Workload records it, so a new desk that starts from the Workloads misses no holder.
type Desk struct {
	// Wake is called for a party whose verdict has changed. It must not block.
	Wake func(namespace string, party *Party)

	namespaces sync.Map
}

type ledger struct {
	mu sync.Mutex
	// parties is nil until it has been loaded.
	parties  map[types.UID]*Party
	verdicts map[types.UID]*Verdict
}

// Sync takes note of a party's claims, and returns its record and its verdict. If mayGrant is true, the record has the new grants.
// The first call for a namespace calls load, which must return the parties as they are stored, and not as a cache has them.
func (d *Desk) Sync(namespace string, party *Party, mayGrant bool, load func() ([]*Party, error)) (*Record, Verdict, error) {
	found, _ := d.namespaces.LoadOrStore(namespace, &ledger{})
	l := found.(*ledger)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.parties == nil {
		stored, err := load()
		if err != nil {
			return nil, Verdict{}, err
		}
		l.parties = map[types.UID]*Party{}
		for _, other := range stored {
			l.parties[other.UID] = other
		}
	}
	own, known := *party, l.parties[party.UID]
	own.Record = party.Clone()
	for i := range own.Claims {
		// The write of a grant may have failed, or may not be seen yet.
		if claim := &own.Claims[i]; known != nil && (claim.isOwn() || claim.Member != "") && known.Is(claim.Member, Held) {
			claim.State = Held
		}
	}
	if l.parties[own.UID] = &own; l.verdicts == nil || !reflect.DeepEqual(known, &own) {
		d.decide(namespace, l, own.UID)
	}
	verdict := l.verdicts[own.UID]
	if mayGrant && len(verdict.Grants) > 0 {
		for _, i := range verdict.Grants {
			own.Claims[i].State = Held
		}
		d.decide(namespace, l, own.UID)
	}
	return own.Clone(), *l.verdicts[own.UID], nil
}

// Leave forgets the parties that have ended.
func (d *Desk) Leave(namespace string, hasEnded func(*Party) bool) {
	found, isKnown := d.namespaces.Load(namespace)
	if !isKnown {
		return
	}
	l := found.(*ledger)
	l.mu.Lock()
	defer l.mu.Unlock()
	before := len(l.parties)
	if maps.DeleteFunc(l.parties, func(_ types.UID, party *Party) bool { return hasEnded(party) }); len(l.parties) < before {
		d.decide(namespace, l, "")
	}
}

func (d *Desk) decide(namespace string, l *ledger, caller types.UID) {
	before := l.verdicts
	l.verdicts = Decide(slices.Collect(maps.Values(l.parties)))
	for uid, v := range l.verdicts {
		old := before[uid]
		if old == nil {
			old = &Verdict{Priority: l.parties[uid].Priority}
		}
		if uid != caller && !v.equal(old) {
			d.Wake(namespace, l.parties[uid])
		}
	}
}
