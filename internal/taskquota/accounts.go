package taskquota

import (
	"slices"

	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/workload"
)

// account is one task's part of the Workload's quota, and what the decision does with it. All counts are Pods.
type account struct {
	// Holding points into the decision's own copy of the admission.
	elastic.Holding
	index int
	task  Task
	topUp *kueue.Workload
	// remaining is how many Pods of the PodSet have not been reported as reclaimable.
	remaining int32
	// moves says that the held count can change, and free that the task's Pods need no quota.
	moves, free bool
	// folded says that quota is being added, so that the stored Workload does not show the quota or its flavor yet.
	folded bool
	// stopped says that no further Pod may start under this quota, which goes back as it falls idle.
	stopped bool
	// unrecorded says that nothing may start under this quota until the new admission is written.
	unrecorded bool

	// running are the live Pods under the task's own quota. excess of them must stop for a shrink.
	running, excess int32
	// sponsored are the task's live Pods under the sponsor's quota. forGuests is how much of the sponsor's own quota all such Pods take.
	sponsored, forGuests int32
	// starting have quota of their own, startingSponsored the sponsor's, and waiting none.
	starting, startingSponsored, waiting []Member
}

// inUse returns how much of the held quota is not idle.
func (a *account) inUse() int32 { return a.running + int32(len(a.starting)) + a.forGuests }

// usable returns how many of the task's Pods there is quota for.
func (a *account) usable() int32 {
	if a.free {
		return a.PodSet.Count
	}
	return min(a.Held(), a.remaining)
}

// allowed is usable, less what a shrink is taking.
func (a *account) allowed() int32 {
	return min(a.usable(), ptr.Deref(a.ReclaimTargetCount, a.PodSet.Count))
}

func (d *decision) openAccounts() {
	next := *d.Workload
	next.Status.Admission = next.Status.Admission.DeepCopy()
	d.next = &next
	topUps := make(map[kueue.PodSetReference]*kueue.Workload, len(d.TopUps))
	for i := range d.TopUps {
		topUps[elastic.Asked(&d.TopUps[i]).Name] = &d.TopUps[i]
	}
	for i := FirstTask; i < len(next.Spec.PodSets); i++ {
		podSet := &next.Spec.PodSets[i]
		d.accounts = append(d.accounts, &account{
			Holding: elastic.Holding{PodSet: podSet, PodSetAssignment: &next.Status.Admission.PodSetAssignments[i]},
			index:   i, task: d.Tasks[podSet.Name], topUp: topUps[podSet.Name],
			remaining: elastic.Remaining(d.Workload, podSet), moves: d.Moves(podSet), free: d.isFree(podSet),
		})
	}
	if index, found := Sponsor(next.Spec.PodSets); found {
		d.sponsor = d.accounts[index-FirstTask]
	}
}

// markStopped spares quota that the scheduler has only just granted.
func (d *decision) markStopped() {
	for _, a := range d.accounts {
		a.stopped = !a.free && elastic.HasAvoidedFlavor(d.Workload, a.PodSetAssignment)
		if isFresh := a.topUp != nil && workload.IsAdmitted(a.topUp); a.moves && !a.free && !isFresh {
			for name, flavor := range a.Flavors {
				a.stopped = a.stopped || slices.Contains(d.Stops, resources.FlavorResource{Flavor: flavor, Resource: name}) && d.cost(a)[name] > 0
			}
		}
	}
}

// chargeLivePods finds the quota that each live Pod runs under.
func (d *decision) chargeLivePods() {
	for _, a := range d.accounts {
		a.running = min(a.task.Live, a.usable())
		if over := a.task.Live - a.running; over > 0 && d.sponsor != nil && a != d.sponsor {
			d.chargeSponsor(a, over)
			a.sponsored = over
		}
	}
	for _, a := range d.accounts {
		// A shrink need not stop a Pod that fits under the sponsor's idle quota.
		for a.running > a.allowed() && d.canSponsor(a) {
			d.chargeSponsor(a, 1)
			a.running, a.sponsored = a.running-1, a.sponsored+1
		}
	}
	for _, a := range d.accounts {
		if a.excess = max(0, a.inUse()-a.allowed()); a.excess > 0 {
			d.Excess = append(d.Excess, Excess{Task: string(a.PodSet.Name), Pods: a.excess})
		}
	}
}

// assignOwnQuota gives each task's quota to its members that are next.
func (d *decision) assignOwnQuota() {
	for _, a := range d.accounts {
		// Members beyond the PodSet's count wait for earlier ones to end, and not for quota.
		next := a.task.Next[:min(len(a.task.Next), int(max(0, a.PodSet.Count-a.task.Live)))]
		room := min(len(next), int(max(0, a.allowed()-a.inUse())))
		if a.stopped {
			room = 0
		}
		a.starting, a.waiting = next[:room], next[room:]
	}
}

func (d *decision) grant() {
	for _, a := range d.accounts {
		// A fold may have made room under the sponsor, by giving one of its guests quota of its own. That room is real only once the fold is written.
		if a.unrecorded || d.folds && (a == d.sponsor || len(a.startingSponsored) > 0) {
			continue
		}
		for _, m := range a.starting {
			d.Grants = append(d.Grants, Grant{Member: m.Name, Task: a.index, Payer: a.index})
		}
		for _, m := range a.startingSponsored {
			if !d.sponsor.unrecorded {
				d.Grants = append(d.Grants, Grant{Member: m.Name, Task: a.index, Payer: d.sponsor.index})
			}
		}
	}
}
