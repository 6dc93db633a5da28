package replay

import (
	"cmp"
	"time"

	"sigs.k8s.io/kueue/pkg/util/heap"
)

// lookAhead is how many sizes that do not fit are passed in a line. It keeps the time of a replay linear.
const lookAhead = 32

// rank is a run's place in line.
type rank struct {
	priority int64
	place    time.Duration
	number   int
}

func (a rank) compare(b rank) int {
	return cmp.Or(cmp.Compare(b.priority, a.priority), cmp.Compare(a.place, b.place), a.number-b.number)
}

// waiter is a run that waits for admission, or one of its Pods that waits for quota.
type waiter struct {
	*run
	task   int
	since  time.Duration
	number int
	// size is the same for waiters of which none fits if the first does not.
	size any
}

func (a *waiter) before(b *waiter) bool { return cmp.Or(a.rank.compare(b.rank), a.number-b.number) < 0 }

// class has the waiters of one size.
type class struct {
	first  *waiter
	others *heap.Heap[waiter, *waiter]
}

// line has waiters in order. Like the scheduler, it tries only the first of each size.
type line struct {
	classes *heap.Heap[class, any]
}

func newLine() line {
	return line{heap.New(func(c *class) any { return c.first.size }, func(a, b *class) bool { return a.first.before(b.first) })}
}

func (l line) isEmpty() bool { return l.classes.Len() == 0 }

func (l line) add(w *waiter) {
	c := l.classes.GetByKey(w.size)
	if c == nil {
		l.classes.PushOrUpdate(&class{first: w})
		return
	}
	if c.others == nil {
		c.others = heap.New(func(w *waiter) *waiter { return w }, (*waiter).before)
	}
	if w.before(c.first) {
		w, c.first = c.first, w
	}
	c.others.PushOrUpdate(w)
	l.classes.PushOrUpdate(c)
}

// head returns the first waiter of a line that is not empty.
func (l line) head() *waiter {
	c := l.classes.Pop()
	l.classes.PushOrUpdate(c)
	return c.first
}

// pass offers quota to the waiters in order, until so many have stayed. Those for which leaves is true are taken out. It must add none.
func (l line) pass(mostStaying int, leaves func(*waiter) bool) {
	var staying []*class
	for !l.isEmpty() && len(staying) < mostStaying {
		switch c := l.classes.Pop(); {
		case !leaves(c.first):
			staying = append(staying, c)
		case c.others != nil && c.others.Len() > 0:
			c.first = c.others.Pop()
			l.classes.PushOrUpdate(c)
		}
	}
	for _, c := range staying {
		l.classes.PushOrUpdate(c)
	}
}
