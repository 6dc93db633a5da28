// Package starvation keeps the small tasks of younger workflows from passing an older one's large task for ever.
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

// claim is a waiting top-up's right to the quota that younger workflows give back.
type claim struct {
	topUp   *kueue.Workload
	lacking []resources.FlavorResource
	// overStarted says that the claim also holds against the next tasks of started workflows. It does not
	// where the top-up needs what they keep until they end, because then they must be able to end.
	overStarted bool
}

// Claims has the claims in each ClusterQueue. The zero value is ready for use.
// A restart loses nothing, because every top-up is then tried again.
type Claims struct {
	queues map[kueue.ClusterQueueReference][]claim
}

// Prune drops the claims in a queue whose top-ups no longer wait.
func (c *Claims) Prune(queue kueue.ClusterQueueReference, waits func(*kueue.Workload) bool) {
	if left := slices.DeleteFunc(c.queues[queue], func(cl claim) bool { return !waits(cl.topUp) }); len(left) > 0 {
		c.queues[queue] = left
	} else {
		delete(c.queues, queue)
	}
}

// Note is told of each Workload that found no room. A top-up gets a claim if it has waited long and only younger
// workflows are in its way. try returns the quota that it would take from the snapshot as it stands, or nil.
func (c *Claims) Note(log logr.Logger, wl *workload.Info, snapshot *schdcache.Snapshot, now time.Time, try func() resources.FlavorResourceQuantities) {
	if !elastic.IsForTask(wl.Obj) || now.Sub(wl.Obj.CreationTimestamp.Time) < Patience {
		return
	}
	c.Prune(wl.ClusterQueue, func(topUp *kueue.Workload) bool { return topUp.UID != wl.Obj.UID })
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
		cl := claim{topUp: wl.Obj, overStarted: i == 0}
		for fr, amount := range quota {
			if amount.Cmp(cq.Available(fr)) > 0 {
				cl.lacking = append(cl.lacking, fr)
			}
		}
		slices.SortFunc(cl.lacking, func(a, b resources.FlavorResource) int { return cmp.Compare(a.Resource, b.Resource) })
		if c.queues == nil {
			c.queues = map[kueue.ClusterQueueReference][]claim{}
		}
		c.queues[cq.Name] = append(c.queues[cq.Name], cl)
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
func (c *Claims) Objection(log logr.Logger, wl *workload.Info, quota resources.FlavorResourceQuantities) string {
	for _, cl := range c.queues[wl.ClusterQueue] {
		if compare(log, cl.topUp, wl.Obj) >= 0 || elastic.Continues(wl.Obj) && !cl.overStarted {
			continue
		}
		for _, fr := range cl.lacking {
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
		cmp.Compare(identity(a), identity(b)),
	)
}
