package claims

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/scheduler/flavorassigner"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// This file keeps the preemptions that involve a workflow from repeating with no work done.

// IsFutile reports whether the preemptor would run no Pod, or would borrow quota that a victim can have back at once as its queue's own.
func IsFutile(snapshot *schdcache.Snapshot, e Entry) bool {
	if len(e.Victims) == 0 || !elastic.IsOfWorkflow(e.Info.Obj) &&
		!slices.ContainsFunc(e.Victims, func(victim *workload.Info) bool { return elastic.OwnsTopUps(victim.Obj) }) {
		return false
	}
	if e.resumesIdle() {
		return true
	}
	defer snapshot.SimulateWorkloadUsageRemoval(e.Victims)()
	own := snapshot.ClusterQueue(e.Info.ClusterQueue)
	return slices.ContainsFunc(e.Victims, func(victim *workload.Info) bool {
		cq := snapshot.ClusterQueue(victim.ClusterQueue)
		return cq != own && !victim.IsPartial() && !workloadevict.IsEvicted(victim.Obj) && isOwn(cq, own, victim.FlavorResourceUsage()) && !isOwn(own, cq, e.Quota)
	})
}

// Awaiting returns what a preemptor will get when the workflows that it has evicted have drained, if that is enough. Kueue chooses
// victims anew in each cycle, and fair sharing may no longer allow the last one when the others have gone. Those would then come back.
// A newcomer can also change the choice of flavors, and be evicted for nothing each time that it is admitted.
func (a *Arbiter) Awaiting(ctx context.Context, snapshot *schdcache.Snapshot, preemptor workload.Info) (e Entry, fits bool) {
	e.Info, preemptor.LastAssignment = &preemptor, nil
	for _, cq := range QueuesAround(snapshot.ClusterQueue(preemptor.ClusterQueue)) {
		for _, info := range cq.Workloads {
			if elastic.OwnsTopUps(info.Obj) && isEvictedFor(info.Obj, preemptor.Obj) {
				e.Victims = append(e.Victims, info)
			}
		}
	}
	if len(e.Victims) == 0 && !elastic.OwnsTopUps(preemptor.Obj) {
		return e, false
	}
	defer snapshot.SimulateWorkloadUsageRemoval(e.Victims)()
	// The scheduler tries one choice of flavors in each cycle, and the first can fail where the one that made room does not.
	for range snapshot.ResourceFlavors {
		assignment := a.assignLeast(ctx, snapshot, &preemptor)
		if assignment.RepresentativeMode() == flavorassigner.Fit {
			e.Quota = assignment.Usage.Quota
			return e, true
		}
		if preemptor.LastAssignment = &assignment.LastState; !preemptor.LastAssignment.PendingFlavors() {
			break
		}
	}
	return e, false
}

// isEvictedFor reads the condition's message, which is the only record of who preempted a Workload.
func isEvictedFor(victim, preemptor *kueue.Workload) bool {
	evicted := meta.FindStatusCondition(victim.Status.Conditions, kueue.WorkloadEvicted)
	return workloadevict.IsEvicted(victim) && strings.Contains(evicted.Message, fmt.Sprintf("(UID: %s,", preemptor.UID))
}

// Spare takes one task of each queue out of the candidates of a fair-sharing preemption: the only one of the queue's oldest workflow
// that runs any, if the preemptor is younger and would borrow. A task that is larger than its queue's fair share could otherwise never finish.
func Spare(snapshot *schdcache.Snapshot, preemptor *workload.Info, quota resources.FlavorResourceQuantities, candidates []*workload.Info) []*workload.Info {
	own := snapshot.ClusterQueue(preemptor.ClusterQueue)
	spared := map[*schdcache.ClusterQueueSnapshot][]*holder{own: nil}
	return slices.DeleteFunc(candidates, func(candidate *workload.Info) bool {
		if !elastic.OwnsTopUps(candidate.Obj) && !elastic.IsForTask(candidate.Obj) {
			return false
		}
		cq := snapshot.ClusterQueue(candidate.ClusterQueue)
		if _, known := spared[cq]; !known {
			if spared[cq] = nil; !isOwn(own, cq, quota) {
				spared[cq] = onlyTaskOfOldest(cq)
			}
		}
		return slices.ContainsFunc(spared[cq], func(h *holder) bool {
			return h.Obj == candidate.Obj && h.idle == 0 && rankOf(preemptor.Obj).compare(h.rank) > 0
		})
	})
}

// onlyTaskOfOldest returns the queue's oldest workflow that runs a Pod, with its top-ups, if it runs no other.
// An older one may be waiting for that very workflow, as a parent does for its child.
func onlyTaskOfOldest(cq *schdcache.ClusterQueueSnapshot) []*holder {
	holders := holdersIn(cq)
	for _, oldest := range slices.Backward(holders) {
		if oldest.pods == 0 {
			continue
		}
		var pods int32
		parts := slices.DeleteFunc(slices.Clone(holders), func(h *holder) bool { return h.rank.owner != oldest.rank.owner })
		for _, h := range parts {
			pods += h.pods
		}
		if pods == 1 {
			return parts
		}
		break
	}
	return nil
}
