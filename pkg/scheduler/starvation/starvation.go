// Package starvation keeps the small tasks of younger workflows from passing an older one's large task for ever.
//
// Deprecated: the scheduler uses the package claims, which also covers jobs and cohorts.
package starvation

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/go-logr/logr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Patience is how long a top-up lets younger work pass. Until then, small tasks fill the gaps.
const Patience = 10 * time.Second

// starved is a top-up that has waited so long that the quota which younger workflows give back is kept for it.
type starved struct {
	topUp   *kueue.Workload
	lacking []resources.FlavorResource
	// blocksTasks says that the next tasks of younger workflows must wait too, and not only new Workloads. It is false
	// if the top-up needs quota that those workflows keep until they end, because then they must be able to end.
	blocksTasks bool
}

// Tracker has the starved top-ups of each ClusterQueue. The zero value is ready for use.
// A restart loses nothing, because every top-up is then tried again.
type Tracker struct {
	queues map[kueue.ClusterQueueReference][]starved
}

// Claims is an earlier name of Tracker.
type Claims = Tracker

// Prune forgets the top-ups of a queue that no longer wait.
func (t *Tracker) Prune(queue kueue.ClusterQueueReference, waits func(*kueue.Workload) bool) {
	if left := slices.DeleteFunc(t.queues[queue], func(waiter starved) bool { return !waits(waiter.topUp) }); len(left) > 0 {
		t.queues[queue] = left
	} else {
		delete(t.queues, queue)
	}
}

// Note is told of each Workload that found no room. A top-up is starved if it has waited long and only younger
// workflows are in its way. try returns the quota that it would take from the snapshot as it stands, or nil.
func (t *Tracker) Note(log logr.Logger, wl *workload.Info, snapshot *schdcache.Snapshot, now time.Time, try func() resources.FlavorResourceQuantities) {
	if !elastic.IsForTask(wl.Obj) || now.Sub(wl.Obj.CreationTimestamp.Time) < Patience {
		return
	}
	t.Prune(wl.ClusterQueue, func(topUp *kueue.Workload) bool { return topUp.UID != wl.Obj.UID })
	cq := snapshot.ClusterQueue(wl.ClusterQueue)
	var workflows, tasks []*workload.Info
	for _, other := range cq.Workloads {
		if (elastic.OwnsTopUps(other.Obj) || elastic.IsForTask(other.Obj)) && compare(log, wl.Obj, other.Obj) < 0 {
			workflows, tasks = append(workflows, other), append(tasks, tasksOf(other))
		}
	}
	for i, removed := range [][]*workload.Info{tasks, workflows} {
		restore := snapshot.SimulateWorkloadUsageRemoval(removed)
		quota := try()
		restore()
		if quota == nil {
			continue
		}
		waiter := starved{topUp: wl.Obj, blocksTasks: i == 0}
		for fr, amount := range quota {
			if amount.Cmp(cq.Available(fr)) > 0 {
				waiter.lacking = append(waiter.lacking, fr)
			}
		}
		slices.SortFunc(waiter.lacking, func(a, b resources.FlavorResource) int { return cmp.Compare(a.Resource, b.Resource) })
		if t.queues == nil {
			t.queues = map[kueue.ClusterQueueReference][]starved{}
		}
		t.queues[cq.Name] = append(t.queues[cq.Name], waiter)
		return
	}
}

// tasksOf returns the part of a workflow that goes back as its running tasks end.
func tasksOf(wl *workload.Info) *workload.Info {
	if elastic.IsTopUp(wl.Obj) {
		return wl
	}
	counts := make([]int32, len(wl.TotalRequests))
	for i := range counts {
		if wl.Obj.Spec.PodSets[i].Downscale != nil {
			counts[i] = wl.TotalRequests[i].Count
		}
	}
	return wl.Part(counts)
}

// Objection says why the Workload may not take this quota, or returns "".
func (t *Tracker) Objection(log logr.Logger, wl *workload.Info, quota resources.FlavorResourceQuantities) string {
	for _, waiter := range t.queues[wl.ClusterQueue] {
		if compare(log, waiter.topUp, wl.Obj) >= 0 || elastic.Continues(wl.Obj) && !waiter.blocksTasks {
			continue
		}
		for _, fr := range waiter.lacking {
			if quota[fr].Int64() > 0 {
				return fmt.Sprintf("the unused quota for %s in flavor %s is kept for a waiting task of an older workload", fr.Resource, fr.Flavor)
			}
		}
	}
	return ""
}

// compare is negative if a comes before b. A top-up has its parent's place.
func compare(log logr.Logger, a, b *kueue.Workload) int {
	identity := func(wl *kueue.Workload) string {
		if parent := elastic.ParentOf(wl); parent != nil {
			return string(parent.UID)
		}
		return string(wl.UID)
	}
	return cmp.Or(
		cmp.Compare(priority.EffectivePriority(log, b), priority.EffectivePriority(log, a)),
		hints.QueuedAt(a).Compare(hints.QueuedAt(b).Time),
		cmp.Compare(hints.CreatedAt(a), hints.CreatedAt(b)),
		cmp.Compare(identity(a), identity(b)),
	)
}
