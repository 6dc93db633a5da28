package taskquota

import (
	"cmp"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/resources"
)

// The sponsor is the one task that admission reserved a Pod for. Until it is ready, the Pods of other tasks may run under its
// quota, as its guests. There is only one sponsor, so no record of the guests is needed: they are the Pods that exceed their own task's quota.

// cost returns what one Pod of the task is charged.
func (d *decision) cost(a *account) amounts {
	cost := amounts{}
	for name, quantity := range Requests(a.PodSet) {
		cost[name] = resources.ResourceValue(name, quantity)
	}
	if d.CountsPods {
		cost[corev1.ResourcePods] = 1
	}
	return cost
}

// guestsWith returns what the guests request with more Pods of a task among them, and how many of the sponsor's Pods that comes to.
func (d *decision) guestsWith(a *account, pods int32) (guests map[corev1.ResourceName]int64, taken int32) {
	guests = d.cost(a)
	for name := range guests {
		guests[name] *= int64(pods)
	}
	for name, amount := range d.guests {
		guests[name] += amount
	}
	each := d.cost(d.sponsor)
	for name, amount := range guests {
		switch {
		case amount == 0:
		case each[name] == 0:
			return guests, math.MaxInt32
		default:
			taken = max(taken, int32(min(1+(amount-1)/each[name], math.MaxInt32)))
		}
	}
	return guests, taken
}

func (d *decision) chargeSponsor(a *account, pods int32) {
	var taken int32
	d.guests, taken = d.guestsWith(a, pods)
	d.sponsor.forGuests = min(taken, d.sponsor.PodSet.Count)
}

// canSponsor reports whether one more Pod of the task can run under the sponsor's idle quota.
func (d *decision) canSponsor(a *account) bool {
	sponsor := d.sponsor
	if sponsor == nil || a == sponsor || !sponsor.moves || !a.moves {
		return false
	}
	_, taken := d.guestsWith(a, 1)
	return taken <= sponsor.allowed()-sponsor.running-int32(len(sponsor.starting)) && d.isPlacedLikeSponsor(a)
}

func (d *decision) isPlacedLikeSponsor(a *account) bool {
	return isPlacedAlike(a, d.sponsor) && (a.Held() == 0 && !Grouped(a.PodSet) || elasticity.SameFlavors(a.Flavors, d.sponsor.Flavors))
}

// isPlacedAlike reports whether quota that suits one task suits the other.
func isPlacedAlike(a, b *account) bool {
	x, y := a.PodSet.Template.Spec, b.PodSet.Template.Spec
	x.Containers, y.Containers = nil, nil
	// A RuntimeClass's overhead is charged for each Pod, and is in no template.
	return x.RuntimeClassName == nil && equality.Semantic.DeepEqual(x, y)
}

// assignSponsorsQuota lets waiting tasks become guests, earliest task first, until the sponsor needs its quota or has finished.
func (d *decision) assignSponsorsQuota() {
	sponsor := d.sponsor
	if sponsor == nil || d.ReservesNothing || sponsor.stopped || len(sponsor.waiting) > 0 || sponsor.task.Need(sponsor.PodSet.Count) == 0 || elastic.Shrinking(d.Workload) {
		return
	}
	// The tasks that run first are the last to be shrunk.
	order := func(a *account) int32 { return ptr.Deref(a.PodSet.Downscale, kueue.PodSetDownscale{}).Order }
	for _, a := range slices.SortedStableFunc(slices.Values(d.accounts), func(a, b *account) int { return cmp.Compare(order(b), order(a)) }) {
		for len(a.waiting) > 0 && !a.waiting[0].AvoidsSponsor && d.canSponsor(a) {
			d.chargeSponsor(a, 1)
			a.startingSponsored, a.waiting = append(a.startingSponsored, a.waiting[0]), a.waiting[1:]
		}
	}
}
