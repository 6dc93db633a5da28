// Package line decides whose turn it is at Tekton's resolvers.
//
// A resolver answers a few requests at a time, and a request fails a minute after it was made, even if it is still
// waiting. So a burst of runs would fail itself if all asked at once. The line keeps only as many requests open as a
// resolver answers in good time. It lives in memory: a new manager finds the open requests in its cache.
package line

import (
	"cmp"
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
)

const (
	// A resolver's limit of open requests grows by one with each quick answer, and halves with each slow one.
	firstLimit, maxLimit    = 4, 32
	quickAnswer, slowAnswer = 10 * time.Second, 30 * time.Second

	// maxExcuses bounds the tries of a request that would also time out alone.
	maxExcuses = 3
	// memory is how long a request counts as open if no end of it is ever seen, and how long an unused resolver is remembered.
	memory = 10 * time.Minute
)

// Ticket gives a run its place.
type Ticket struct {
	Run      types.NamespacedName
	Queue    string
	Priority int32
	Created  time.Time
}

// Line is safe for concurrent use.
type Line struct {
	clock clock.PassiveClock

	mu    sync.Mutex
	wake  func(run types.NamespacedName)
	lanes map[string]*lane
	runs  map[types.NamespacedName]*Turn
}

// lane is the line of one resolver.
type lane struct {
	limit int
	// open has the time at which each open request was made.
	open    map[types.NamespacedName]time.Time
	waiting sets.Set[*Turn]
	// served says when each LocalQueue last had a turn.
	served map[types.NamespacedName]time.Time
	used   time.Time
}

// New returns an empty line.
func New(clock clock.PassiveClock) *Line {
	return &Line{clock: clock, wake: func(types.NamespacedName) {}, lanes: map[string]*lane{}, runs: map[types.NamespacedName]*Turn{}}
}

// OnTurn sets what is called when a run's turn has come. It must not block.
func (l *Line) OnTurn(wake func(run types.NamespacedName)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.wake = wake
}

func (l *Line) lane(resolver string) *lane {
	now := l.clock.Now()
	maps.DeleteFunc(l.lanes, func(_ string, old *lane) bool { return now.Sub(old.used) > memory })
	if l.lanes[resolver] == nil {
		l.lanes[resolver] = &lane{
			limit: firstLimit, open: map[types.NamespacedName]time.Time{}, waiting: sets.New[*Turn](), served: map[types.NamespacedName]time.Time{},
		}
	}
	found := l.lanes[resolver]
	found.used = now
	maps.DeleteFunc(found.open, func(_ types.NamespacedName, made time.Time) bool { return now.Sub(made) > memory })
	return found
}

// next returns the run that may make a request now, or nil. Within a priority the LocalQueues take turns,
// so that one team's burst does not hold up another team's run.
func (a *lane) next() (first *Turn) {
	if len(a.open) >= a.limit {
		return nil
	}
	for turn := range a.waiting {
		if first == nil || cmp.Or(
			cmp.Compare(first.Priority, turn.Priority), a.served[turn.queue()].Compare(a.served[first.queue()]),
			turn.Created.Compare(first.Created), cmp.Compare(turn.Run.Name, first.Run.Name),
		) < 0 {
			first = turn
		}
	}
	return first
}

func (l *Line) wakeNext(a *lane) {
	if turn := a.next(); turn != nil {
		l.wake(turn.Run)
	}
}

// Opened takes note of a request that has no answer yet.
func (l *Line) Opened(resolver string, request types.NamespacedName, made time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a := l.lane(resolver); a.open[request].IsZero() {
		a.open[request] = made
	}
}

// Answered takes note of a request that has succeeded, failed or timed out.
func (l *Line) Answered(resolver string, request types.NamespacedName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.lane(resolver)
	made, open := a.open[request]
	switch took := l.clock.Since(made); {
	case !open:
		return
	case took < quickAnswer:
		a.limit = min(maxLimit, a.limit+1)
	case took > slowAnswer:
		a.limit = max(1, a.limit/2)
	}
	delete(a.open, request)
	l.wakeNext(a)
}

// Gone takes note of a request that was deleted.
func (l *Line) Gone(resolver string, request types.NamespacedName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.lane(resolver)
	delete(a.open, request)
	l.wakeNext(a)
}

// Leave forgets a run that needs the resolvers no more.
func (l *Line) Leave(run types.NamespacedName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if turn := l.runs[run]; turn != nil {
		turn.denied = nil
		turn.settle()
		delete(l.runs, run)
	}
}
