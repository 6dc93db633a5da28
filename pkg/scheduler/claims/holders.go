package claims

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/partial"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/workload"
)

// holder is an admitted Workload, with its quota divided by when that comes back.
type holder struct {
	*workload.Info
	cq   *schdcache.ClusterQueueSnapshot
	rank rank
	// tasks is the part of all that a workflow holds for its tasks. It keeps the rest until it ends, as a job keeps all.
	all, tasks resources.FlavorResourceQuantities
	// isWorkflow is false for a top-up, and for a workflow whose tasks are not counted.
	isWorkflow bool
	// moves says that the quota of a task can be given back and asked for again, with no pause. It is false for a workflow that was admitted with all its tasks, so that none would wait.
	moves bool
	// pods is how many Pods the tasks run, and idle how many more there is quota for.
	pods, idle int32
}

func newHolder(info *workload.Info, cq *schdcache.ClusterQueueSnapshot) *holder {
	wl := info.Obj
	h := &holder{Info: info, cq: cq, rank: rankOf(wl), all: info.FlavorResourceUsage(), isWorkflow: elastic.OwnsTopUps(wl) && len(wl.Spec.PodSets) > 1}
	if elastic.IsForTask(wl) {
		h.tasks, h.moves, h.pods = h.all, true, info.TotalRequests[0].Count
	}
	if !h.isWorkflow {
		return h
	}
	h.tasks, h.moves = resources.FlavorResourceQuantities{}, partial.CountsMove(wl, cq) && !slices.ContainsFunc(wl.Spec.PodSets[1:], func(podSet kueue.PodSet) bool { return podSet.InitialCount == nil })
	for i := 1; i < len(info.TotalRequests); i++ {
		total := &info.TotalRequests[i]
		if total.Count == 0 || total.Requests == nil || total.Requests.Len() == 0 {
			continue
		}
		total.Requests.ForEach(func(name corev1.ResourceName, value int64) {
			fr := resources.FlavorResource{Flavor: total.Flavors[name], Resource: name}
			h.tasks[fr] = h.tasks[fr].AddInt64(value)
		})
		idle := min(total.Count, ptr.Deref(wl.Status.Admission.PodSetAssignments[i].IdleCount, 0))
		h.pods, h.idle = h.pods+total.Count-idle, h.idle+idle
	}
	return h
}

// holdersIn returns the holders of some queues, youngest first.
func holdersIn(queues ...*schdcache.ClusterQueueSnapshot) (holders []*holder) {
	for _, cq := range queues {
		for info := range maps.Values(cq.Workloads) {
			holders = append(holders, newHolder(info, cq))
		}
	}
	slices.SortFunc(holders, func(a, b *holder) int { return b.rank.compare(a.rank) })
	return holders
}

// QueuesAround returns the queues that share quota with one, itself included.
func QueuesAround(cq *schdcache.ClusterQueueSnapshot) []*schdcache.ClusterQueueSnapshot {
	if cq.HasParent() {
		return cq.Parent().Root().SubtreeClusterQueues()
	}
	return []*schdcache.ClusterQueueSnapshot{cq}
}
