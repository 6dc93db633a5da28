// Package partial chooses preemption victims where some of them can shrink.
// It tries its choices on a snapshot, and leaves the snapshot as it found it.
package partial

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// supported reports whether the Workload's counts can move in this queue.
func supported(wl *kueue.Workload, cq *schdcache.ClusterQueueSnapshot) bool {
	return elasticity.Queue{HasAdmissionChecks: len(cq.AdmissionChecks) > 0, HasTopology: len(cq.TASFlavors) > 0}.LetsCountsMove(wl)
}

// CountsMove reports whether the Workload can give back a part of its quota in this queue, and take top-ups.
func CountsMove(wl *kueue.Workload, cq *schdcache.ClusterQueueSnapshot) bool {
	return features.Enabled(features.PartialPreemption) && elastic.Is(wl) && supported(wl, cq)
}

// InitialCounts returns the counts to admit the Workload with, or nil for those of its spec.
func InitialCounts(wl *kueue.Workload, cq *schdcache.ClusterQueueSnapshot) []int32 {
	if !CountsMove(wl, cq) {
		return nil
	}
	return elastic.InitialCounts(wl)
}

// victim is a candidate, and what has been taken from it so far.
type victim struct {
	info     *workload.Info
	cq       *schdcache.ClusterQueueSnapshot
	priority int64
	reason   string
	// podSets has those that can shrink and free something needed, in the order in which they go.
	podSets []*podSet
	evicted bool
}

type podSet struct {
	elastic.Holding
	// index is the PodSet's place in the victim's TotalRequests.
	index  int
	perPod resources.FlavorResourceQuantities
	held   int32
	floor  int32
	// leaving is how many Pods an earlier request is already stopping.
	leaving int32
	// awaited is how many of those this preemptor counts on, and taken how many more it asks for.
	awaited, taken int32
}

func (ps *podSet) step() int32 { return elastic.Step(ps.PodSet) }

func (ps *podSet) spareSteps() int32 {
	return max(0, ps.held-ps.leaving-ps.taken-ps.floor) / ps.step()
}

// idleSteps returns how many of the spare steps would stop no Pod.
func (ps *podSet) idleSteps() int32 {
	return min(ps.spareSteps(), max(0, ptr.Deref(ps.IdleCount, 0)-ps.leaving-ps.taken)/ps.step())
}

func (ps *podSet) usage(pods int32) workload.Usage {
	quota := make(resources.FlavorResourceQuantities, len(ps.perPod))
	for fr, amount := range ps.perPod {
		quota[fr] = resources.NewAmount(amount.Int64() * int64(pods))
	}
	return workload.Usage{Quota: quota}
}

// canShrink is true with the gate off only during a shrink, so that its preemptor waits for it and does not evict.
func canShrink(info *workload.Info, snapshot *schdcache.Snapshot) bool {
	return elastic.Is(info.Obj) && (features.Enabled(features.PartialPreemption) || elastic.Shrinking(info.Obj)) &&
		supported(info.Obj, snapshot.ClusterQueue(info.ClusterQueue)) && !workloadevict.IsEvicted(info.Obj)
}

func (r *Request) shrinkablePodSets(info *workload.Info) []*podSet {
	if !canShrink(info, r.Snapshot) {
		return nil
	}
	var podSets []*podSet
	// Backwards, so that the stable sort leaves ties to the later PodSet.
	for _, holding := range slices.Backward(elastic.Holdings(info.Obj)) {
		index := slices.IndexFunc(info.TotalRequests, func(total workload.PodSetResources) bool { return total.Name == holding.Name })
		total := &info.TotalRequests[index]
		if holding.PodSet.Downscale == nil || total.Count == 0 || total.Requests == nil {
			continue
		}
		ps := &podSet{
			Holding: holding, index: index, perPod: resources.FlavorResourceQuantities{},
			held: total.Count, floor: holding.Floor(), leaving: max(0, total.Count-holding.Allowed()),
		}
		if !features.Enabled(features.PartialPreemption) {
			ps.floor = ps.held
		}
		var needed bool
		total.Requests.ForEach(func(name corev1.ResourceName, value int64) {
			fr := resources.FlavorResource{Flavor: total.Flavors[name], Resource: name}
			ps.perPod[fr] = resources.NewAmount(value / int64(total.Count))
			needed = needed || value > 0 && r.Needed.Has(fr)
		})
		if needed {
			podSets = append(podSets, ps)
		}
	}
	slices.SortStableFunc(podSets, func(a, b *podSet) int { return cmp.Compare(a.PodSet.Downscale.Order, b.PodSet.Downscale.Order) })
	return podSets
}

// rest returns the usage that shrinking has not taken.
func (v *victim) rest() workload.Usage {
	usage := v.info.Usage()
	for _, ps := range v.podSets {
		for fr, amount := range ps.perPod {
			usage.Quota[fr] = usage.Quota[fr].SubInt64(amount.Int64() * int64(ps.awaited+ps.taken))
		}
	}
	return usage
}

// result returns what is taken from a victim that gives something.
func (v *victim) result() *workload.Info {
	if v.evicted {
		return v.info
	}
	counts := make([]int32, len(v.info.TotalRequests))
	for _, ps := range v.podSets {
		counts[ps.index] = ps.awaited + ps.taken
	}
	part := v.info.Part(counts)
	for _, ps := range v.podSets {
		if ps.taken > 0 {
			part.Partial.Targets[ps.Name] = ps.held - ps.leaving - ps.taken
		}
	}
	return part
}
