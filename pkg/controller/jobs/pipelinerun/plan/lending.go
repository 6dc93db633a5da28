package plan

import (
	"math"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/resources"
)

// A run has at most one lender: the task that admission reserved a Pod for. So no record of a loan
// is needed. Whatever runs beyond its own task's quota runs under the lender's.

// cost returns what one Pod is charged.
func (p *planner) cost(sh *share) map[corev1.ResourceName]int64 {
	cost := map[corev1.ResourceName]int64{}
	for name, quantity := range sizing.Requests(sh.PodSet) {
		cost[name] = resources.ResourceValue(name, quantity)
	}
	if p.CountsPods {
		cost[corev1.ResourcePods] = 1
	}
	return cost
}

// loanWith returns the loan with more Pods of a task added, and how many of the lender's Pods that takes.
func (p *planner) loanWith(sh *share, pods int32) (loan map[corev1.ResourceName]int64, lent int32) {
	loan = p.cost(sh)
	for name := range loan {
		loan[name] *= int64(pods)
	}
	for name, amount := range p.loan {
		loan[name] += amount
	}
	each := p.cost(p.lender)
	for name, amount := range loan {
		switch {
		case amount == 0:
		case each[name] == 0:
			return loan, math.MaxInt32
		default:
			lent = max(lent, int32(min(1+(amount-1)/each[name], math.MaxInt32)))
		}
	}
	return loan, lent
}

func (p *planner) lend(sh *share, pods int32) {
	p.loan, p.lender.lent = p.loanWith(sh, pods)
	p.lender.lent = min(p.lender.lent, p.lender.PodSet.Count)
}

// canLend reports whether one more Pod of the task can run under the lender's idle quota.
func (p *planner) canLend(sh *share) bool {
	lender := p.lender
	if lender == nil || sh == lender || !lender.moves || !sh.moves || !p.samePlacement(sh) {
		return false
	}
	_, lent := p.loanWith(sh, 1)
	return lent <= p.allowed(lender)-lender.running-int32(len(lender.starting))
}

func (p *planner) samePlacement(sh *share) bool {
	own, lenders := sh.PodSet.Template.Spec, p.lender.PodSet.Template.Spec
	own.Containers, lenders.Containers = nil, nil
	// A RuntimeClass's overhead is charged for each Pod, and is in no template.
	return own.RuntimeClassName == nil && equality.Semantic.DeepEqual(own, lenders) &&
		(sh.Held() == 0 && !sizing.SharesAssistantNode(sh.PodSet) || sameFlavors(sh.Flavors, p.lender.Flavors))
}

func sameFlavors(a, b map[corev1.ResourceName]kueue.ResourceFlavorReference) bool {
	for name, flavor := range a {
		if other, found := b[name]; found && other != flavor {
			return false
		}
	}
	return true
}

// lendIdleQuota lets waiting tasks run under the lender's quota until the lender needs it or has finished.
func (p *planner) lendIdleQuota() {
	lender := p.lender
	if lender == nil || len(lender.waiting) > 0 || lender.task.need(lender.PodSet.Count) == 0 || elastic.Shrinking(p.Workload) {
		return
	}
	placement, _ := p.placement(lender.index, true)
	for _, sh := range p.inExecutionOrder() {
		for len(sh.waiting) > 0 && p.canLend(sh) {
			m := sh.waiting[0]
			if len(m.gated) > 0 && p.contradicts(m.gated[0], placement) != "" {
				break
			}
			p.lend(sh, 1)
			sh.startingOnLoan, sh.waiting = append(sh.startingOnLoan, m), sh.waiting[1:]
		}
	}
}
