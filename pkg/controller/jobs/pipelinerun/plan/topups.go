package plan

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// Wait describes a ready task that has found no quota.
type Wait struct {
	Task string
	Pods int32
	// Requests is what each Pod needs.
	Requests corev1.ResourceList
	// Cause is the scheduler's message, if it has given one.
	Cause string
}

// topUpPatience is how long a top-up may go unanswered before it is taken not to fit.
// The scheduler sets one aside unseen if another of its shape has just failed.
const topUpPatience = 2 * time.Second

// mayGrow is false during a shrink, when growing would take back what the preemptor waits for.
func (p *planner) mayGrow() bool {
	return p.proceeds() && p.Resize == "" && !elastic.Shrinking(p.Workload)
}

// topUpOf returns the share's top-up if that can still be of use.
func (p *planner) topUpOf(sh *share) *kueue.Workload {
	for i := range p.TopUps {
		topUp := &p.TopUps[i]
		if topUp.Spec.PodSets[0].Name == sh.Name && sh.moves && p.mayGrow() && !revoked(topUp) && !workloadevict.IsEvicted(topUp) &&
			elastic.MadeFor(topUp, p.Workload) && !elastic.Folded(topUp, p.Workload) {
			return topUp
		}
	}
	return nil
}

// foldTopUps adds the quota of admitted top-ups to the plan's copy of the admission.
func (p *planner) foldTopUps() {
	for _, sh := range p.shares {
		topUp := p.topUpOf(sh)
		if topUp == nil || !workload.IsAdmitted(topUp) || topUp.Status.Admission.ClusterQueue != p.Workload.Status.Admission.ClusterQueue {
			continue
		}
		// A Pod may have started on loan since the top-up was made.
		if sameFlavors(p.pins(sh), topUp.Status.Admission.PodSetAssignments[0].Flavors) {
			elastic.Fold(p.next, sh.Holding, topUp)
			sh.folded = true
		}
	}
}

func (p *planner) folds() bool {
	return slices.ContainsFunc(p.shares, func(sh *share) bool { return sh.folded })
}

// pins returns the flavors that more quota for a task must have. All its Pods are on the same ones.
func (p *planner) pins(sh *share) map[corev1.ResourceName]kueue.ResourceFlavorReference {
	switch {
	case sh.Held() > 0 || sizing.SharesAssistantNode(sh.PodSet):
		return sh.Flavors
	case p.lender != nil && sh.task.livePods() > 0:
		return p.lender.Flavors
	}
	return nil
}

// lacking returns how many of a task's members wait for quota. One whose Pod has just ended probably wants no more.
func (sh *share) lacking() (pods int32) {
	for _, m := range sh.waiting {
		if m.held() || len(m.gated) > 0 {
			pods++
		}
	}
	return pods
}

// wanted returns how many more Pods to ask for. Borrowers get their own quota when the lender needs its back.
func (p *planner) wanted(sh *share) int32 {
	pods := sh.lacking()
	if p.lender != nil && p.lender.lacking() > 0 {
		pods += sh.borrowing
	}
	// Tekton makes a matrix one TaskRun at a time, and lists them when it is done.
	if !sh.moves || !p.mayGrow() || sh.PodSet.Count > 1 && !sh.task.listed {
		return 0
	}
	if p.NoPartialAdmission {
		pods = min(pods, 1)
	}
	return max(0, min(pods, elastic.Remaining(p.Workload, sh.PodSet)-p.held(sh)))
}

// askForQuota keeps one top-up for each task that lacks quota, and drops all others.
func (p *planner) askForQuota() {
	var kept []*kueue.Workload
	idle := !p.Active && !p.folds() && !slices.ContainsFunc(p.shares, func(sh *share) bool { return sh.inUse() > 0 })
	for _, sh := range p.shares {
		topUp, wanted := p.topUpOf(sh), p.wanted(sh)
		switch {
		case sh.folded:
			kept = append(kept, topUp)
		case topUp == nil:
			// The one before has the same name, and must be gone.
			if wanted > 0 && !slices.ContainsFunc(p.TopUps, func(old kueue.Workload) bool { return old.Spec.PodSets[0].Name == sh.Name }) {
				p.Ask = append(p.Ask, elastic.NewTopUp(p.Workload, sh.PodSet, wanted, sh.purpose(), maps.Clone(p.pins(sh))))
			}
		case topUp.Spec.PodSets[0].Count <= wanted && !workload.IsAdmitted(topUp) && elastic.SamePriority(topUp, p.Workload):
			kept = append(kept, topUp)
			if refusal(topUp) != "" || p.elapsed(topUp.CreationTimestamp.Time, topUpPatience) {
				p.noteWait(sh, topUp)
				if p.starved = idle; idle {
					p.checkStall(sh, topUp)
				}
			}
		}
	}
	for i := range p.TopUps {
		if !slices.Contains(kept, &p.TopUps[i]) {
			p.Drop = append(p.Drop, &p.TopUps[i])
		}
	}
}

func (sh *share) purpose() string {
	if slices.ContainsFunc(sh.waiting, func(m *member) bool { return len(m.gated) > 0 }) {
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

func (p *planner) noteWait(sh *share, topUp *kueue.Workload) {
	if sh.lacking() == 0 {
		// The top-up is to move a borrower out of the lender's way.
		sh = p.lender
	}
	if !slices.ContainsFunc(p.Waits, func(wait Wait) bool { return wait.Task == sh.task.name }) {
		p.Waits = append(p.Waits, Wait{Task: sh.task.name, Pods: sh.lacking(), Requests: sizing.Requests(sh.PodSet), Cause: refusal(topUp)})
	}
}
