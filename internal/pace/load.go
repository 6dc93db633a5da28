package pace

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

// Pool is a resource in the flavors that can serve some task. It has a bit for each flavor of the resource's group, of which there are at most 64.
type Pool struct {
	Resource corev1.ResourceName
	flavors  uint64
}

func (p Pool) contains(other Pool) bool {
	return p.Resource == other.Resource && other.flavors&^p.flavors == 0
}

func (p Pool) overlaps(other Pool) bool {
	return p.Resource == other.Resource && other.flavors&p.flavors != 0
}

func (p Pool) members(cq *schdcache.ClusterQueueSnapshot) iter.Seq[resources.FlavorResource] {
	return func(yield func(resources.FlavorResource) bool) {
		for i, flavor := range cq.RGByResource(p.Resource).Flavors {
			if p.flavors&(1<<i) != 0 && !yield(resources.FlavorResource{Flavor: flavor, Resource: p.Resource}) {
				return
			}
		}
	}
}

func (p Pool) total(cq *schdcache.ClusterQueueSnapshot, amount func(resources.FlavorResource) resources.Amount) (total float64) {
	for fr := range p.members(cq) {
		total += float64(amount(fr).Int64())
	}
	return total
}

// Load is a mean demand, in the units of quota.
type Load map[Pool]float64

// Add changes the receiver.
func (l Load) Add(other Load) {
	for p, amount := range other {
		l[p] += amount
	}
}

// within returns the demand that nothing outside the pool can serve.
func (l Load) within(outer Pool) (total float64) {
	for p, amount := range l {
		if outer.contains(p) {
			total += amount
		}
	}
	return total
}

// Touches reports whether any of the load could be served from one of the pools.
func (l Load) Touches(pools []Pool) bool {
	for p := range l {
		if slices.ContainsFunc(pools, p.overlaps) {
			return true
		}
	}
	return false
}

// Profile is what stays the same about a workflow for one generation of its Workload.
type Profile struct {
	hints.Pace
	// Costs has what one Pod of each PodSet is charged.
	Costs []map[corev1.ResourceName]int64
}

// NewProfile takes a function that applies the Configuration's rules for resources.
func NewProfile(wl *kueue.Workload, newInfo func(*kueue.Workload) *workload.Info) *Profile {
	single := &kueue.Workload{ObjectMeta: wl.ObjectMeta, Spec: wl.Spec}
	single.Spec.PodSets = slices.Clone(wl.Spec.PodSets)
	for i := range single.Spec.PodSets {
		single.Spec.PodSets[i].Count = 1
	}
	p := &Profile{Pace: hints.PaceOf(wl)}
	for _, total := range newInfo(single).TotalRequests {
		cost := map[corev1.ResourceName]int64{corev1.ResourcePods: 1}
		if total.Requests != nil {
			maps.Insert(cost, total.Requests.Iter())
		}
		maps.DeleteFunc(cost, func(_ corev1.ResourceName, amount int64) bool { return amount == 0 })
		p.Costs = append(p.Costs, cost)
	}
	return p
}

// Load returns the mean demand, and the smallest Pod in each pool. It leaves out the tasks that no flavor could ever take.
func (p *Profile) Load(snapshot *schdcache.Snapshot, info *workload.Info, pods hints.MeanPods) (demand, smallest Load) {
	cq, demand, smallest := snapshot.ClusterQueue(info.ClusterQueue), Load{}, Load{}
	for i := taskquota.FirstTask; i < len(p.Costs); i++ {
		mean := pods[info.Obj.Spec.PodSets[i].Name]
		for j := 0; j < len(cq.ResourceGroups) && mean > 0; j++ {
			group := &cq.ResourceGroups[j]
			var flavors uint64
			for k, flavor := range group.Flavors {
				if p.couldFit(cq, info.Obj, i, group, flavor) && (len(group.Flavors) == 1 || flavorassigner.Takes(snapshot, info, i, group, flavor)) {
					flavors |= 1 << k
				}
			}
			for name, amount := range p.Costs[i] {
				if in, each := (Pool{name, flavors}), float64(amount); flavors != 0 && group.CoveredResources.Has(name) && isOnNodes(name) {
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

// NeverFits reports whether the largest task would not fit even in an empty queue.
func (p *Profile) NeverFits(snapshot *schdcache.Snapshot, info *workload.Info) bool {
	index := slices.IndexFunc(info.Obj.Spec.PodSets, func(podSet kueue.PodSet) bool { return podSet.Name == p.Largest })
	if index < 0 {
		return false
	}
	cq := snapshot.ClusterQueue(info.ClusterQueue)
	for name := range p.Costs[index] {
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

func (p *Profile) couldFit(cq *schdcache.ClusterQueueSnapshot, wl *kueue.Workload, index int, group *schdcache.ResourceGroup, flavor kueue.ResourceFlavorReference) bool {
	var fixed map[corev1.ResourceName]kueue.ResourceFlavorReference
	if h, holds := elastic.HoldingAt(wl, index); holds && taskquota.Grouped(h.PodSet) {
		fixed = h.Flavors
	}
	for name, amount := range p.Costs[index] {
		if group.CoveredResources.Has(name) &&
			(fixed[name] != "" && fixed[name] != flavor || cq.PotentialAvailable(resources.FlavorResource{Flavor: flavor, Resource: name}).CmpInt64(amount) < 0) {
			return false
		}
	}
	return !elastic.Avoids(wl, flavor, index)
}
