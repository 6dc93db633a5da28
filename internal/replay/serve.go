package replay

import (
	"maps"
	"slices"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/pace"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
)

// This file stands in for the scheduling cycle.

// cohort has the queues that share quota, or one queue that shares none.
type cohort struct {
	queues []*queue
	// started sums up the paced runs, by queue and priority.
	started []*pace.Started
	// underWay counts the Pods that run and the tasks that are about to be ready.
	underWay int
	// wakeAt is when pacing looks again although nothing has changed.
	wakeAt time.Duration
}

type queue struct {
	*schdcache.ClusterQueueSnapshot
	cohort      *cohort
	isStrict    bool
	sizes       map[*Shape]*size
	needs       map[string]*need
	runs, tasks line
	// busyAt is when a task last waited, or a run last started.
	busyAt time.Duration
	// claim is what younger work must leave to a task, during one cycle.
	claim grant
}

func newQueues(cluster *Cluster) map[kueue.ClusterQueueReference]*queue {
	queues, cohorts := map[kueue.ClusterQueueReference]*queue{}, map[any]*cohort{}
	all := cluster.Snapshot.ClusterQueues()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		var root any = name
		if all[name].HasParent() {
			root = all[name].Parent().Root()
		}
		if cohorts[root] == nil {
			cohorts[root] = &cohort{}
		}
		queues[name] = &queue{
			ClusterQueueSnapshot: all[name], cohort: cohorts[root], isStrict: cluster.StrictFIFO[name],
			sizes: map[*Shape]*size{}, needs: map[string]*need{}, runs: newLine(), tasks: newLine(),
		}
		cohorts[root].queues = append(cohorts[root].queues, queues[name])
	}
	return queues
}

// waiting returns the queues whose line is not empty, that with the oldest waiter first.
func (c *cohort) waiting(of func(*queue) line) (queues []*queue) {
	for _, q := range c.queues {
		if !of(q).isEmpty() {
			queues = append(queues, q)
		}
	}
	slices.SortFunc(queues, func(a, b *queue) int { return of(a).head().rank.compare(of(b).head().rank) })
	return queues
}

// serve gives quota to the tasks of started runs, and then starts new runs. What needs no borrowing comes first.
func (c *cohort) serve(w *world) {
	withTasks := c.waiting(func(q *queue) line { return q.tasks })
	for i := 0; len(c.queues) > 1 && i < len(withTasks); i++ {
		withTasks[i].serveTasks(w, false)
	}
	for _, q := range withTasks {
		q.serveTasks(w, true)
	}
	claimants := slices.DeleteFunc(slices.Clone(withTasks), func(q *queue) bool { return q.claim == nil })
	for _, q := range claimants {
		q.giveBack(q.claim)
	}
	withRuns := c.waiting(func(q *queue) line { return q.runs })
	for i := 0; len(c.queues) > 1 && i < len(withRuns); i++ {
		withRuns[i].serveRuns(w, withoutBorrowing, claimants)
	}
	for _, q := range withRuns {
		q.serveRuns(w, mayBorrow, claimants)
	}
	for _, q := range claimants {
		q.claim = nil
	}
	// Only what idle runs keep is in the way. Kueue would pause them.
	for i := 0; c.underWay == 0 && i < len(withTasks); i++ {
		withTasks[i].tasks.pass(1, func(first *waiter) bool {
			if c.underWay > 0 {
				return false
			} else if first.isWaiting() {
				first.startPod(first.task, first.queue.seize(first.run.size.tasks[first.task].need))
			}
			return true
		})
	}
}

func (q *queue) serveTasks(w *world, borrows bool) {
	room, claimable, patience := limit(mayBorrow), limit(unlimited), claims.Patience
	policy := q.Preemption.WithinClusterQueue
	if !borrows {
		room, claimable, policy = withoutBorrowing, ownQuota, q.Preemption.ReclaimWithinCohort
	}
	q.tasks.pass(lookAhead, func(pod *waiter) bool {
		if !pod.isWaiting() {
			return true
		}
		waited, n := w.now-pod.since, pod.run.size.tasks[pod.task].need
		if waited >= pace.ShortWait {
			q.busyAt = w.now
		}
		if found := q.find(n, room); found != nil {
			q.take(found)
			pod.startPod(pod.task, found)
			return true
		}
		preempts := policy != "" && policy != kueue.PreemptionPolicyNever && (!borrows || q.hasStartedBelow(pod.Priority))
		if q.claim == nil && (waited >= patience || preempts) {
			q.claim = q.find(n, claimable)
			q.take(q.claim)
		}
		return false
	})
}

func (q *queue) hasStartedBelow(priority int64) bool {
	return slices.ContainsFunc(q.cohort.started, func(s *pace.Started) bool {
		return s.Queue == q.ClusterQueueSnapshot && s.Priority < priority && len(s.Holds) > 0
	})
}

func (q *queue) serveRuns(w *world, room limit, claimants []*queue) {
	mostStaying := lookAhead
	if q.isStrict {
		mostStaying = 1
	}
	// Those behind a run that waits its turn must not take the room that it waits for.
	var awaited []pace.Pool
	q.runs.pass(mostStaying, func(candidate *waiter) bool {
		r := candidate.run
		if r.load.Touches(awaited) {
			return false
		}
		for _, claimant := range claimants {
			claimant.take(claimant.claim)
		}
		own, reserved, fits := q.reserve(r.size, room)
		for _, claimant := range claimants {
			claimant.giveBack(claimant.claim)
		}
		if r.size.isPaced {
			// A paced run asks for a task's quota only to show that there is some.
			q.giveBack(append(slices.Concat(reserved...), own)...)
			if verdict := q.judge(w, r, fits); verdict.Excluded || len(verdict.Lacks) > 0 || !fits {
				awaited = append(awaited, verdict.Lacks...)
				return false
			}
			q.take(own)
			reserved = make([][]grant, len(r.Tasks))
		}
		if fits {
			r.admit(own, reserved, w.Admit)
		}
		return fits
	})
}

func (q *queue) judge(w *world, r *run, canGoOn bool) pace.Verdict {
	c, quiet := q.cohort, w.now-q.busyAt
	verdict := pace.Decide(&pace.Situation{
		Queue: q.ClusterQueueSnapshot, Priority: r.Priority, Load: r.load, Smallest: r.smallest, CanGoOn: canGoOn, Started: c.started, Quiet: quiet,
		Fits:              func() bool { return q.find(r.size.largest, mayBorrow) != nil },
		Preempts:          func() bool { return false },
		RemovePreemptible: func() func() { return func() {} },
	})
	// After this long, waiting longer changes no verdict.
	const longestPatience = 2 * pace.IdlePeriod
	if len(verdict.Lacks) > 0 && quiet < longestPatience && c.wakeAt <= w.now {
		c.wakeAt = w.now + pace.IdlePeriod - quiet%pace.IdlePeriod
		w.after(c.wakeAt-w.now, c, func() {})
	}
	return verdict
}

// sumOf returns the sum of the paced runs that have started in the queue with a priority.
func (q *queue) sumOf(priority int64) *pace.Started {
	c := q.cohort
	at := slices.IndexFunc(c.started, func(s *pace.Started) bool { return s.Queue == q.ClusterQueueSnapshot && s.Priority == priority })
	if at < 0 {
		at, c.started = len(c.started), append(c.started, &pace.Started{Queue: q.ClusterQueueSnapshot, Priority: priority, Load: pace.Load{}, Holds: resources.FlavorResourceQuantities{}})
	}
	return c.started[at]
}
