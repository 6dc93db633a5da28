package taskquota

import (
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
)

// topUpPatience is how long a top-up may go unanswered before it is taken not to fit.
// The scheduler skips a Workload, and writes no status, if another of the same size has just failed.
const topUpPatience = 2 * time.Second

// needOfTopUp describes the task to elasticity.DecideTopUp.
func (d *decision) needOfTopUp(a *account) elasticity.Need {
	need := elasticity.Need{MayGrow: d.mayGrow && a.moves, Pods: d.wanted(a)}
	// All the Pods of a task are on the same flavors.
	switch {
	case a.Held() > 0 || Grouped(a.PodSet):
		need.Flavors = a.Flavors
	case d.sponsor != nil && a.task.Live > 0:
		need.Flavors = d.sponsor.Flavors
	}
	return need
}

// foldTopUps adds the quota of admitted top-ups to the decision's copy of the admission.
func (d *decision) foldTopUps() {
	for _, a := range d.accounts {
		if a.topUp != nil && workload.IsAdmitted(a.topUp) && elasticity.DecideTopUp(d.Workload, a.topUp, d.needOfTopUp(a)) == elasticity.Fold {
			elastic.Fold(d.next, a.Holding, a.topUp)
			a.folded, d.folds = true, true
		}
	}
}

// lacking returns how many of a task's members wait for quota. It leaves out the released ones, most of which have just ended for good.
func (a *account) lacking() (pods int32) {
	for _, m := range a.waiting {
		if m.State != Released {
			pods++
		}
	}
	return pods
}

// wanted returns how many more Pods to ask for.
func (d *decision) wanted(a *account) int32 {
	// Waiting for all members to appear spares a top-up for each.
	if a.PodSet.Count > 1 && !a.task.Complete {
		return 0
	}
	pods := a.lacking()
	// When the sponsor needs its quota, its guests get their own.
	if d.sponsor != nil && d.sponsor.lacking() > 0 {
		pods += a.sponsored
	}
	if d.NoPartialAdmission {
		pods = min(pods, 1)
	}
	return max(0, min(pods, a.remaining-a.usable()))
}

// syncTopUps keeps one top-up for each task that lacks quota, and drops all others.
func (d *decision) syncTopUps() {
	kept := sets.New[*kueue.Workload]()
	idle := !d.Active && !d.folds && !slices.ContainsFunc(d.accounts, func(a *account) bool { return a.inUse() > 0 })
	for _, a := range d.accounts {
		if a.folded {
			kept.Insert(a.topUp)
			continue
		}
		need := d.needOfTopUp(a)
		switch action := elasticity.DecideTopUp(d.Workload, a.topUp, need); {
		case action == elasticity.Create && !d.Expects:
			d.Ask = append(d.Ask, elastic.NewTopUp(d.Workload, a.PodSet, need.Pods, a.purpose(), need.Flavors))
		case action == elasticity.Leave && a.topUp != nil:
			kept.Insert(a.topUp)
			if refusal(a.topUp) != "" || d.elapsed(a.topUp.CreationTimestamp.Time, topUpPatience) {
				d.noteWait(a)
				d.Starved = idle
			}
		}
	}
	for i := range d.TopUps {
		if !kept.Has(&d.TopUps[i]) {
			d.Drop = append(d.Drop, &d.TopUps[i])
		}
	}
}

// purpose limits whom the top-up may preempt. A Pod may also be gated as a retry, or because the engine could not hold its task.
func (a *account) purpose() string {
	has := func(state MemberState) bool {
		return slices.ContainsFunc(a.waiting, func(m Member) bool { return m.State == state })
	}
	switch {
	case has(Refused):
		return elasticapi.TopUpRetry
	case has(Gated) && a.task.Interruptible:
		return elasticapi.TopUpResume
	}
	return elasticapi.TopUpReady
}

func refusal(topUp *kueue.Workload) string {
	if condition := meta.FindStatusCondition(topUp.Status.Conditions, kueue.WorkloadQuotaReserved); condition != nil && !workload.HasQuotaReservation(topUp) {
		return condition.Message
	}
	return ""
}

func (d *decision) noteWait(a *account) {
	cause := refusal(a.topUp)
	if a.lacking() == 0 {
		// The top-up is for a guest that runs already, so it is the sponsor that waits.
		a, cause = d.sponsor, fmt.Sprintf("task %q is using the quota that was reserved for it, and has found no other", a.PodSet.Name)
	}
	if task := string(a.PodSet.Name); !slices.ContainsFunc(d.Waits, func(wait Wait) bool { return wait.Task == task }) {
		d.Waits = append(d.Waits, Wait{Task: task, Pods: a.lacking(), Requests: Requests(a.PodSet), Cause: cause})
	}
}
