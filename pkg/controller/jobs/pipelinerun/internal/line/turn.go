package line

import (
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

// Turn is one run's dealings with the line. The run keeps its place from one pass over its references to the next.
type Turn struct {
	Ticket
	line *Line
	// denied has the resolvers that had no room for the run in this pass.
	denied  sets.Set[string]
	sitsOut bool
	tries   map[string]*tries
}

// tries is the history of a request that is made again under the same name.
type tries struct {
	// crowded says that the last try had to wait for other requests of ours.
	crowded bool
	excused sets.Set[types.UID]
}

func (t *Turn) queue() types.NamespacedName {
	return types.NamespacedName{Namespace: t.Run.Namespace, Name: t.Queue}
}

// Begin starts a pass over a run's references. End must follow.
func (l *Line) Begin(ticket Ticket) *Turn {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.runs[ticket.Run] == nil {
		l.runs[ticket.Run] = &Turn{line: l, tries: map[string]*tries{}}
	}
	turn := l.runs[ticket.Run]
	turn.Ticket, turn.denied, turn.sitsOut = ticket, sets.New[string](), false
	return turn
}

// Take reports whether the request may be made now. If it then is not, Return must follow.
func (t *Turn) Take(resolver, request string) bool {
	t.line.mu.Lock()
	defer t.line.mu.Unlock()
	a, key := t.line.lane(resolver), types.NamespacedName{Namespace: t.Run.Namespace, Name: request}
	if _, open := a.open[key]; open {
		return true
	}
	if t.sitsOut {
		return false
	}
	if a.waiting.Insert(t); t.denied.Has(resolver) || a.next() != t {
		t.denied.Insert(resolver)
		return false
	}
	if t.tries[request] == nil {
		t.tries[request] = &tries{excused: sets.New[types.UID]()}
	}
	t.tries[request].crowded = len(a.open) > 0
	a.open[key], a.served[t.queue()] = a.used, a.used
	return true
}

// Return gives back the room that Take granted. The run is not woken for it, or a request that cannot be made would be tried in a loop.
func (t *Turn) Return(resolver, request string) {
	t.line.mu.Lock()
	defer t.line.mu.Unlock()
	a := t.line.lane(resolver)
	delete(a.open, types.NamespacedName{Namespace: t.Run.Namespace, Name: request})
	a.waiting.Delete(t)
	t.line.wakeNext(a)
}

// SitOut keeps the run out of the line for the rest of this pass. Runs whose requests are refused would otherwise wake each other without end.
func (t *Turn) SitOut() {
	t.line.mu.Lock()
	defer t.line.mu.Unlock()
	t.sitsOut, t.denied = true, sets.New[string]()
}

// Excuses reports whether a request's timeout may be due to our other requests, and so is not the run's fault.
func (t *Turn) Excuses(request string, uid types.UID) bool {
	t.line.mu.Lock()
	defer t.line.mu.Unlock()
	past := t.tries[request]
	if past != nil && past.crowded && len(past.excused) < maxExcuses {
		past.excused.Insert(uid)
	}
	return past != nil && past.excused.Has(uid)
}

// End ends a pass, and reports whether the run has yet to get its first turn.
func (t *Turn) End() bool {
	t.line.mu.Lock()
	defer t.line.mu.Unlock()
	t.settle()
	return len(t.denied) > 0 && len(t.tries) == 0
}

// settle keeps the run waiting only where it was denied, and lets whoever is next go on.
func (t *Turn) settle() {
	for resolver, a := range t.line.lanes {
		if !a.waiting.Has(t) {
			continue
		}
		if !t.denied.Has(resolver) {
			a.waiting.Delete(t)
		}
		t.line.wakeNext(a)
	}
}
