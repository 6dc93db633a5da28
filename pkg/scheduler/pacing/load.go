package pacing

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/scheduler/flavorassigner"
	"sigs.k8s.io/kueue/pkg/workload"
)

// pool is a resource in the flavors that can serve some task. It has a bit for each flavor of the resource's group, of which there are at most 64.
type pool struct {
	resource corev1.ResourceName
	flavors  uint64
}

func (p pool) contains(other pool) bool {
	return p.resource == other.resource && other.flavors&^p.flavors == 0
}

func (p pool) overlaps(other pool) bool {
	return p.resource == other.resource && other.flavors&p.flavors != 0
}

func (p pool) members(cq *schdcache.ClusterQueueSnapshot) iter.Seq[resources.FlavorResource] {
	return func(yield func(resources.FlavorResource) bool) {
		for i, flavor := range cq.RGByResource(p.resource).Flavors {
			if p.flavors&(1<<i) != 0 && !yield(resources.FlavorResource{Flavor: flavor, Resource: p.resource}) {
				return
			}
		}
	}
}

func (p pool) total(cq *schdcache.ClusterQueueSnapshot, amount func(resources.FlavorResource) resources.Amount) (total float64) {
	for fr := range p.members(cq) {
		total += float64(amount(fr).Int64())
	}
	return total
}

// load is a mean demand, in the units of quota.
type load map[pool]float64

func (l load) add(other load) {
	for p, amount := range other {
		l[p] += amount
	}
}

// within returns the demand that nothing outside the pool can serve.
func (l load) within(outer pool) (total float64) {
	for p, amount := range l {
		if outer.contains(p) {
			total += amount
		}
	}
	return total
}

func (l load) touches(pools []pool) bool {
	for p := range l {
		if slices.ContainsFunc(pools, p.overlaps) {
			return true
		}
	}
	return false
}

// profile is what stays the same about a workflow for one generation of its Workload.
type profile struct {
	hints.Pace
	// costs has what one Pod of each PodSet is charged.
	costs []map[corev1.ResourceName]int64
}

// newProfile needs the Info of the Workload as if it were pending, and had one Pod in each PodSet.
func newProfile(single *workload.Info) *profile {
	p := &profile{Pace: hints.PaceOf(single.Obj)}
	for _, total := range single.TotalRequests {
		cost := map[corev1.ResourceName]int64{corev1.ResourcePods: 1}
		if total.Requests != nil {
			maps.Insert(cost, total.Requests.Iter())
		}
		maps.DeleteFunc(cost, func(_ corev1.ResourceName, amount int64) bool { return amount == 0 })
		p.costs = append(p.costs, cost)
	}
	return p
}

// load returns the mean demand, and the smallest Pod in each pool. It leaves out the tasks that no flavor could ever take.
func (p *profile) load(snapshot *schdcache.Snapshot, info *workload.Info, pods hints.MeanPods) (demand, smallest load) {
	cq, demand, smallest := snapshot.ClusterQueue(info.ClusterQueue), load{}, load{}
	for i := taskquota.FirstTask; i < len(p.costs); i++ {
		mean := pods[info.Obj.Spec.PodSets[i].Name]
		for j := 0; j < len(cq.ResourceGroups) && mean > 0; j++ {
			group := &cq.ResourceGroups[j]
			var flavors uint64
			for k, flavor := range group.Flavors {
				if p.couldFit(cq, info.Obj, i, group, flavor) && (len(group.Flavors) == 1 || flavorassigner.Takes(snapshot, info, i, group, flavor)) {
					flavors |= 1 << k
				}
			}
			for name, amount := range p.costs[i] {
				if in, each := (pool{name, flavors}), float64(amount); flavors != 0 && group.CoveredResources.Has(name) && isOnNodes(name) {
					demand[in], smallest[in] = demand[in]+mean*each, min(each, cmp.Or(smallest[in], each))
				}
			}
		}
	}
	return demand, smallest
}

// isOnNodes is false for a resource that no Pod can request, such as a licence. The tasks that need one take turns, while the others go on.
func isOnNodes(name corev1.ResourceName) bool {
	return taskquota.IsCommon(name) || name == corev1.ResourcePods || strings.Contains(string(name), "/")
}

// neverFits reports whether the largest task would not fit even in an empty queue.
func (p *profile) neverFits(snapshot *schdcache.Snapshot, info *workload.Info) bool {
	index := slices.IndexFunc(info.Obj.Spec.PodSets, func(podSet kueue.PodSet) bool { return podSet.Name == p.Largest })
	if index < 0 {
		return false
	}
	cq := snapshot.ClusterQueue(info.ClusterQueue)
	for name := range p.costs[index] {
		group := cq.RGByResource(name)
		takes := func(flavor kueue.ResourceFlavorReference) bool {
			return p.couldFit(cq, info.Obj, index, group, flavor) && flavorassigner.Takes(snapshot, info, index, group, flavor)
		}
		if group == nil && name != corev1.ResourcePods || group != nil && !slices.ContainsFunc(group.Flavors, takes) {
			return true
		}
	}
	return false
}

func (p *profile) couldFit(cq *schdcache.ClusterQueueSnapshot, wl *kueue.Workload, index int, group *schdcache.ResourceGroup, flavor kueue.ResourceFlavorReference) bool {
	var fixed map[corev1.ResourceName]kueue.ResourceFlavorReference
	if h, holds := elastic.HoldingAt(wl, index); holds && taskquota.Grouped(h.PodSet) {
		fixed = h.Flavors
	}
	for name, amount := range p.costs[index] {
		if group.CoveredResources.Has(name) &&
			(fixed[name] != "" && fixed[name] != flavor || cq.PotentialAvailable(resources.FlavorResource{Flavor: flavor, Resource: name}).CmpInt64(amount) < 0) {
			return false
		}
	}
	return !elastic.Avoids(wl, flavor, index)
}
