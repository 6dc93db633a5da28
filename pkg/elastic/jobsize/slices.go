package jobsize

import (
	"context"
	"math"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
	"sigs.k8s.io/kueue/pkg/workloadslicing"
)

// This file stands in for Kueue's handling of workload slices while a job is shrunk. That would take the shrink for the job's own wish.

// KeepSlice returns the admitted slice of an autoscaled job that is shrunk, and ends its pending one. It returns nil if the job is not shrunk.
func KeepSlice(ctx context.Context, c client.Client, job PodOwner, kind schema.GroupVersionKind, clock clock.Clock) (*kueue.Workload, error) {
	admitted, err := workloadslicing.FindLatestActiveWorkload(ctx, c, job.Object(), kind)
	if err != nil || admitted == nil || !elastic.Is(admitted) || !workload.IsAdmitted(admitted) {
		return nil, err
	}
	owners, err := ownersOf(ctx, c, job)
	isLimited := len(elastic.Limits(admitted)) > 0
	if err != nil || !isLimited && !slices.ContainsFunc(owners, func(owner PodOwner) bool { return isShrunk(owner) }) {
		return nil, err
	}
	all, err := workloadslicing.FindNotFinishedWorkloads(ctx, c, job.Object(), kind)
	if err != nil {
		return nil, err
	}
	for i := range all {
		switch other := &all[i]; {
		case other.UID == admitted.UID:
		// Slices that were created in one second sort by UID, so the one that is being replaced can pass for the latest.
		case workload.HasQuotaReservation(other):
			return nil, nil
		// The scheduler refuses this one by now. Before that it might have been admitting it, and would end the other as well.
		case isLimited && isShrunk(job) && isSettled(job, clock.Now()):
			if err := workloadfinish.Finish(ctx, c, other, kueue.WorkloadFinishedReasonOutOfSync, "The job was shrunk by preemption before it could grow", clock); err != nil {
				return nil, err
			}
		}
	}
	if lowerToWanted(admitted, owners) {
		err = c.Update(ctx, admitted)
	}
	return admitted, err
}

// lowerToWanted gives up the quota of the Pods that an autoscaler has removed by itself, and reports whether there are any.
func lowerToWanted(wl *kueue.Workload, owners []PodOwner) (changed bool) {
	if elastic.Shrinking(wl) {
		return false
	}
	wanted := mostWanted(owners)
	for _, h := range elastic.Holdings(wl) {
		if most, isAutoscaled := wanted[h.Name]; isAutoscaled && most < h.PodSet.Count {
			h.PodSet.Count, changed = most, true
		}
	}
	return changed
}

// mostWanted returns, for each autoscaled PodSet, the most Pods that any owner may want.
func mostWanted(owners []PodOwner) map[kueue.PodSetReference]int32 {
	most := map[kueue.PodSetReference]int32{}
	for _, owner := range owners {
		lowered := recorded(owner).PodSets
		for _, podSet := range owner.ScalablePodSets() {
			switch _, isLowered := lowered[podSet.Name]; {
			case podSet.Wanted == nil:
			case isLowered && *podSet.Wanted >= podSet.Pods:
				// At a lowered ceiling, nothing shows that it wants fewer than before.
				most[podSet.Name] = math.MaxInt32
			default:
				most[podSet.Name] = max(most[podSet.Name], *podSet.Wanted)
			}
		}
	}
	return most
}
