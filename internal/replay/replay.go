// Package replay plays workflows whose durations are known through a snapshot of Kueue's queues, on a virtual clock.
//
// It takes some microseconds for a task, where the whole scheduler takes milliseconds. The quota of cohorts, the flavors that
// suit a Pod, pacing, history and the order of a line are decided by the scheduler's own code. The rest is simplified: a task that
// could preempt is next in line but stops no Pod, and there are no locks and no fair sharing. A test holds it to the package simulation.
package replay

import (
	"cmp"
	"slices"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/util/heap"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Never is the time of what did not happen.
const Never time.Duration = -1

// Cluster is what the workflows share.
type Cluster struct {
	// Snapshot is used up by the replay. What it counts as taken stays taken.
	Snapshot *schdcache.Snapshot
	// NewInfo applies the Configuration's rules for resources.
	NewInfo    func(*kueue.Workload) *workload.Info
	StrictFIFO map[kueue.ClusterQueueReference]bool
	// IgnoresUncovered says that a resource of which a queue has no quota is free there.
	IgnoresUncovered bool
	ShortestFirst    bool
	// History is what earlier workflows have shown. The replay adds to it.
	History forecast.History
	// Start is the time from which all others count.
	Start time.Time
	Latency
}

// Latency is the time that Kueue itself takes.
type Latency struct {
	// Admit is added to a workflow, and Ask to each task. GiveBack is how long the quota of a Pod that has ended is out of use.
	Admit, Ask, GiveBack time.Duration
}

// Measured is the latency on the sandbox.
var Measured = Latency{Admit: 300 * time.Millisecond, Ask: 250 * time.Millisecond, GiveBack: 700 * time.Millisecond}

// Shape is what workflows of one size have in common. The replay is fast where many share one.
type Shape struct {
	// Workload has a PodSet for the workflow itself, and one for each task that is counted.
	Workload *kueue.Workload
	Graph    []forecast.Task
}

// Run is one workflow.
type Run struct {
	*Shape
	Queue    kueue.ClusterQueueReference
	Pipeline forecast.Key
	Priority int64
	// At is when it arrives. Runs of one priority that arrive together are served in the order in which they are given.
	At time.Duration
	// Since is how long it has been in line by then.
	Since time.Duration
	// Admitted says that it has its quota when it arrives, whether or not there is any.
	Admitted bool
	// Tasks has an entry for each task of the Graph.
	Tasks []Task
	// Tail is the time from the end of its last task to its own.
	Tail time.Duration
}

// Task is what one task of a run does.
type Task struct {
	// Delay is the time from the end of the tasks before it until it is ready.
	Delay time.Duration
	// Pods has how long each takes. So many of them as are Running have their quota already.
	Pods    []time.Duration
	Running int
}

// Outcome is what became of one run. Its times are Never if it cannot fit its queue.
type Outcome struct {
	// Started is when its first Pod started, or when it was admitted if it has none.
	Started, Ended time.Duration
	Pods           []Pod
}

// Pod is when one Pod of the task at an index ran.
type Pod struct {
	Task     int
	From, To time.Duration
}

type event struct {
	at     time.Duration
	number int
	// cohort is looked at again once all that is due at this time has been done.
	cohort *cohort
	do     func()
}

type world struct {
	*Cluster
	now     time.Duration
	events  *heap.Heap[event, int]
	numbers int
	queues  map[kueue.ClusterQueueReference]*queue
}

func (w *world) after(delay time.Duration, c *cohort, do func()) {
	w.numbers++
	w.events.PushOrUpdate(&event{at: w.now + delay, number: w.numbers, cohort: c, do: do})
}

// Play returns the outcome of each run. The same input always gives the same outcomes.
func Play(cluster *Cluster, runs []Run) []Outcome {
	w := &world{Cluster: cluster, queues: newQueues(cluster), events: heap.New(
		func(e *event) int { return e.number },
		func(a, b *event) bool { return cmp.Or(cmp.Compare(a.at, b.at), a.number-b.number) < 0 },
	)}
	outcomes := make([]Outcome, len(runs))
	var arrivals []*run
	for i := range runs {
		outcomes[i] = Outcome{Started: Never, Ended: Never}
		if q := w.queues[runs[i].Queue]; q != nil {
			// Whether a run can fit is judged before any has taken quota.
			if s := q.sizeOf(cluster, runs[i].Shape); s.canFit || runs[i].Admitted {
				arrivals = append(arrivals, &run{world: w, Run: &runs[i], outcome: &outcomes[i], queue: q, size: s, rank: rank{runs[i].Priority, runs[i].At - runs[i].Since, i}})
			}
		}
	}
	slices.SortStableFunc(arrivals, func(a, b *run) int { return cmp.Compare(a.At, b.At) })
	var arrive func()
	arrive = func() {
		if len(arrivals) > 0 {
			r := arrivals[0]
			arrivals[0], arrivals = nil, arrivals[1:]
			w.after(r.At-w.now, r.queue.cohort, func() { r.arrive(); arrive() })
		}
	}
	arrive()
	var changed []*cohort
	for w.events.Len() > 0 || len(changed) > 0 {
		var e *event
		if w.events.Len() > 0 {
			e = w.events.Pop()
		}
		if e == nil || e.at > w.now && len(changed) > 0 {
			for _, c := range changed {
				c.serve(w)
			}
			if changed = changed[:0]; e != nil {
				w.events.PushOrUpdate(e)
			}
			continue
		}
		if w.now = e.at; !slices.Contains(changed, e.cohort) {
			changed = append(changed, e.cohort)
		}
		e.do()
	}
	return outcomes
}
