// Package minruntime keeps a ClusterQueue from reclaiming Pods that have only just started, for as long as its reclaimMinRuntimeSeconds says.
package minruntime

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	qcache "sigs.k8s.io/kueue/pkg/cache/queue"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/scheduler/flavorassigner"
	"sigs.k8s.io/kueue/pkg/scheduler/preemption"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// memory is how long after its deadline a preemptor that was never admitted is remembered.
const memory = time.Hour

// Chooser is the scheduler's preemptor.
type Chooser interface {
	GetTargets(ctx context.Context, wl workload.Info, assignment flavorassigner.Assignment, snapshot *schdcache.Snapshot) []*preemption.Target
}

// Guard remembers the preemptors that it has held back.
type Guard struct {
	clock clock.PassiveClock
	wake  func(sets.Set[kueue.ClusterQueueReference])
	mu    sync.Mutex
	held  map[types.UID]hold
}

type hold struct {
	queue kueue.ClusterQueueReference
	// From the deadline on, nothing is spared from this preemptor. retryAt is zero once it has been woken.
	deadline, retryAt time.Time
}

// New returns a Guard, which needs Run.
func New(queues *qcache.Manager, clock clock.PassiveClock) *Guard {
	return &Guard{clock: clock, held: map[types.UID]hold{}, wake: func(names sets.Set[kueue.ClusterQueueReference]) { qcache.NotifyRetryInadmissible(queues, names) }}
}

// GetTargets returns the chooser's targets, among those that are not spared.
func (g *Guard) GetTargets(ctx context.Context, chooser Chooser, preemptor *workload.Info, assignment flavorassigner.Assignment, snapshot *schdcache.Snapshot) []*preemption.Target {
	targets, own := chooser.GetTargets(ctx, *preemptor, assignment, snapshot), snapshot.ClusterQueue(preemptor.ClusterQueue)
	minimum := time.Duration(ptr.Deref(own.Preemption.ReclaimMinRuntimeSeconds, 0)) * time.Second
	if minimum == 0 || !features.Enabled(features.PartialPreemption) {
		return targets
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.clock.Now()
	h, wasHeld := g.held[preemptor.Obj.UID]
	if latest := now.Add(minimum); !wasHeld || h.deadline.After(latest) {
		h.deadline = latest
	}
	isSpared := func(info *workload.Info) bool {
		return info.ClusterQueue != own.Name && !workloadevict.IsEvicted(info.Obj) && now.Before(sparedUntil(info.Obj, minimum))
	}
	if !now.Before(h.deadline) || !slices.ContainsFunc(targets, func(t *preemption.Target) bool { return isSpared(t.WorkloadInfo) && stopsPods(t.WorkloadInfo) }) {
		return targets
	}
	// A Workload that its queue does not list is no candidate, and still uses its quota.
	h.queue, h.retryAt = own.Name, h.deadline
	for _, cq := range snapshot.ClusterQueues() {
		if !cq.HasParent() || cq.Parent().Root() != own.Parent().Root() {
			continue
		}
		all := cq.Workloads
		defer func() { cq.Workloads = all }()
		cq.Workloads = maps.Clone(all)
		for key, info := range all {
			if isSpared(info) {
				delete(cq.Workloads, key)
				h.retryAt = slices.MinFunc([]time.Time{h.retryAt, sparedUntil(info.Obj, minimum)}, time.Time.Compare)
			}
		}
	}
	if targets = chooser.GetTargets(ctx, *preemptor, assignment, snapshot); len(targets) == 0 {
		g.held[preemptor.Obj.UID] = h
	}
	return targets
}

// sparedUntil counts from when the Workload last got quota. It adds the second that a stored time may have lost.
func sparedUntil(wl *kueue.Workload, minimum time.Duration) time.Time {
	times := []time.Time{{}}
	for _, condition := range wl.Status.Conditions {
		if (condition.Type == kueue.WorkloadQuotaReserved || condition.Type == kueue.WorkloadAdmitted) && condition.Status == metav1.ConditionTrue {
			times = append(times, condition.LastTransitionTime.Time)
		}
	}
	for _, h := range elastic.Holdings(wl) {
		if h.GrownAt != nil && h.Held() > 0 {
			times = append(times, h.GrownAt.Time)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare).Add(minimum + time.Second)
}

// stopsPods is false for a target of which only idle quota is taken, or Pods that are already leaving.
func stopsPods(target *workload.Info) bool {
	return target.Partial.Targets == nil || slices.ContainsFunc(elastic.Holdings(target.Obj), func(h elastic.Holding) bool {
		count, isTaken := target.Partial.Targets[h.Name]
		return isTaken && min(h.Held(), elastic.Remaining(target.Obj, h.PodSet))-count > ptr.Deref(h.IdleCount, 0)
	})
}

// Note returns what to add to the message of a Workload that is being held back, or "".
func (g *Guard) Note(wl *kueue.Workload) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	if h := g.held[wl.UID]; !h.retryAt.IsZero() {
		return elastic.MinRuntimeMark + h.deadline.Add(time.Second).UTC().Format(time.RFC3339)
	}
	return ""
}

// Forget is for a Workload that has been admitted.
func (g *Guard) Forget(wl *kueue.Workload) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.held, wl.UID)
}

// Run has a preemptor tried again when a Workload is no longer spared, which no event announces.
func (g *Guard) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { g.step() }, time.Second/4)
}

func (g *Guard) step() {
	g.mu.Lock()
	now, due := g.clock.Now(), sets.New[kueue.ClusterQueueReference]()
	for uid, h := range g.held {
		if !h.retryAt.IsZero() && !now.Before(h.retryAt) {
			g.held[uid] = hold{deadline: h.deadline}
			due.Insert(h.queue)
		} else if now.Sub(h.deadline) > memory {
			delete(g.held, uid)
		}
	}
	g.mu.Unlock()
	if len(due) > 0 {
		g.wake(due)
	}
}
