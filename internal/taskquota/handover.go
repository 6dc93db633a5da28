package taskquota

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Quota that tasks have finished with can go straight to the next ones. That takes one write of the Workload, where giving it back and
// asking for it again takes five for each task. The Workload then holds no more than before, so the scheduler need not be asked.

type amounts map[corev1.ResourceName]int64

func (total amounts) add(each amounts, times int32) {
	for name, amount := range each {
		total[name] += amount * int64(times)
	}
}

// handOver gives the spare quota of all tasks to those that wait, and the rest back.
func (d *decision) handOver() {
	// The API server accepts a handover only in a write that adds no quota, so not beside a top-up's.
	if !d.mayGrow || d.folds || d.Ending || d.Expects || len(d.HandOverFlavors) == 0 {
		return
	}
	takers := slices.DeleteFunc(slices.Clone(d.accounts), func(a *account) bool { return !d.canTake(a) })
	if len(takers) == 0 {
		return
	}
	// The largest come first, since they are the least likely to get a top-up.
	slices.SortStableFunc(takers, func(a, b *account) int {
		return cmp.Compare(d.cost(b)[corev1.ResourceCPU], d.cost(a)[corev1.ResourceCPU])
	})
	first := takers[0]
	takers = slices.DeleteFunc(takers, func(a *account) bool { return !isPlacedAlike(a, first) })
	givers := slices.DeleteFunc(slices.Clone(d.accounts), func(a *account) bool { return !d.canGive(a) || !isPlacedAlike(a, first) })
	spare := amounts{}
	for _, a := range givers {
		spare.add(d.cost(a), a.usable()-a.inUse())
	}
	var gave bool
	for _, a := range takers {
		gave = d.give(a, spare) || gave
	}
	for i := 0; gave && i < len(givers); i++ {
		givers[i].Lower(givers[i].inUse())
	}
}

// lacks returns how many more Pods the task could start if it had the quota.
func (a *account) lacks() int32 { return min(int32(len(a.waiting)), a.remaining-a.Held()) }

// give moves as much of the spare quota to the task as it can use, and reports whether that is any.
func (d *decision) give(a *account, spare amounts) bool {
	cost, pods := d.cost(a), a.lacks()
	for name, amount := range cost {
		pods = min(pods, int32(min(spare[name]/max(1, amount), math.MaxInt32)))
	}
	if pods <= 0 {
		return false
	}
	spare.add(cost, -pods)
	a.Count, a.Flavors, a.ResourceUsage = new(a.Held()+pods), map[corev1.ResourceName]kueue.ResourceFlavorReference{}, corev1.ResourceList{}
	for name, amount := range cost {
		a.Flavors[name], a.ResourceUsage[name] = d.HandOverFlavors[name], resources.NewResourceFormatter().ResourceQuantity(name, amount*int64(a.Held()))
	}
	a.starting, a.waiting = slices.Concat(a.starting, a.waiting[:pods]), a.waiting[pods:]
	a.folded, d.folds = true, true
	return true
}

func (d *decision) canGive(a *account) bool {
	return a.usable() > a.inUse() && a.moves && !a.free && !a.stopped && !a.folded && len(a.waiting) == 0 && d.holdsPlainly(a)
}

func (d *decision) canTake(a *account) bool {
	if a.lacks() <= 0 || !a.moves || a.free || a.stopped || a.folded || a.topUp != nil && workload.HasQuotaReservation(a.topUp) {
		return false
	}
	for name := range d.cost(a) {
		if flavor := d.HandOverFlavors[name]; flavor == "" || elastic.Avoids(d.Workload, flavor, a.index) {
			return false
		}
	}
	return (a.Held() == 0 || d.holdsPlainly(a)) && elasticity.SameFlavors(d.needOfTopUp(a).Flavors, d.HandOverFlavors)
}

// holdsPlainly reports whether the task's quota is on the right flavors, and is just what its Pods request.
// It is not where the Configuration excludes or transforms a resource.
func (d *decision) holdsPlainly(a *account) bool {
	cost := d.cost(a)
	for name, amount := range cost {
		if resources.ResourceValue(name, a.ResourceUsage[name]) != amount*int64(a.Held()) || a.Flavors[name] != d.HandOverFlavors[name] {
			return false
		}
	}
	return len(cost) == len(a.ResourceUsage)
}
