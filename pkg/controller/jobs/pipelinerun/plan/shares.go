package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// share is one task's part of the Workload's quota, and what the plan does with it. All counts are Pods.
type share struct {
	// Holding points into the plan's own copy of the admission.
	elastic.Holding
	index int
	task  *task
	// moves says that the held count can change, and free that the task's Pods need no quota.
	moves, free bool
	// folded says that a top-up is being added, so that the Workload does not show the quota or its flavor yet.
	folded bool
	// unrecorded says that nothing may start under this quota until the new admission is written.
	unrecorded bool

	// running are the live Pods under the task's own quota. excess of them must stop for a shrink.
	running, excess int32
	// borrowing are the live Pods under the lender's quota, and lent what the lender has given for all of them.
	borrowing, lent int32
	// starting and startingOnLoan have quota and no live Pod yet. waiting have neither.
	starting, startingOnLoan, waiting []*member
}

func (sh *share) order() int32 {
	if sh.PodSet.Downscale == nil {
		return 0
	}
	return sh.PodSet.Downscale.Order
}

// inUse returns how much of the held quota is not idle.
func (sh *share) inUse() int32 { return sh.running + int32(len(sh.starting)) + sh.lent }

// held returns how many of the share's Pods there is quota for.
func (p *planner) held(sh *share) int32 {
	if sh.free {
		return sh.PodSet.Count
	}
	return min(sh.Held(), elastic.Remaining(p.Workload, sh.PodSet))
}

// allowed is held, less what a shrink is taking.
func (p *planner) allowed(sh *share) int32 {
	return min(p.held(sh), ptr.Deref(sh.ReclaimTargetCount, sh.PodSet.Count))
}

// listShares makes a share for each task of a Workload that has quota.
func (p *planner) listShares() {
	next := *p.Workload
	next.Status.Admission = next.Status.Admission.DeepCopy()
	p.next = &next
	for i := 1; i < len(next.Spec.PodSets); i++ {
		podSet := &next.Spec.PodSets[i]
		sh := &share{
			Holding: elastic.Holding{PodSet: podSet, PodSetAssignment: &next.Status.Admission.PodSetAssignments[i]},
			index:   i, task: p.tasks.get(string(podSet.Name)), moves: podSet.Downscale != nil && !p.FixedCounts,
		}
		sh.free = podSet.Downscale != nil && !p.CountsPods && utilresource.IsZero(sizing.Requests(podSet)) && podSet.Template.Spec.RuntimeClassName == nil
		if p.lender == nil && ptr.Deref(podSet.InitialCount, 0) > 0 {
			p.lender = sh
		}
		p.shares = append(p.shares, sh)
	}
}

// inExecutionOrder returns the shares, earliest task first.
func (p *planner) inExecutionOrder() []*share {
	return slices.SortedStableFunc(slices.Values(p.shares), func(a, b *share) int { return cmp.Compare(b.order(), a.order()) })
}

// chargeLivePods finds the quota that each live Pod runs under.
func (p *planner) chargeLivePods() {
	for _, sh := range p.shares {
		sh.running = min(sh.task.livePods(), p.held(sh))
		if over := sh.task.livePods() - sh.running; over > 0 && p.lender != nil && sh != p.lender {
			p.lend(sh, over)
			sh.borrowing = over
		}
	}
	for _, sh := range p.shares {
		// A Pod that the lender can take over need not stop.
		for sh.running > p.allowed(sh) && p.canLend(sh) {
			p.lend(sh, 1)
			sh.running, sh.borrowing = sh.running-1, sh.borrowing+1
		}
	}
	for _, sh := range p.shares {
		sh.excess = max(0, sh.inUse()-p.allowed(sh))
	}
}

// assignOwnQuota gives each task's quota to its members that are next.
func (p *planner) assignOwnQuota() {
	for _, sh := range p.shares {
		next := p.nextMembers(sh)
		// A matrix runs in waves, and later waves do not wait for quota.
		next = next[:min(len(next), int(max(0, sh.PodSet.Count-sh.task.livePods())))]
		room := min(len(next), int(max(0, p.allowed(sh)-sh.inUse())))
		sh.starting, sh.waiting = next[:room], next[room:]
	}
}

// nextMembers returns those that want a live Pod and lack one: with a gated Pod, released, and then held.
func (p *planner) nextMembers(sh *share) []*member {
	var gated, released, held []*member
	for _, m := range sh.task.members {
		switch {
		case !m.wantsToRun() || p.Run.IsCancelled():
		case m.held():
			if p.Resize == "" && !Stops(p.Run, sh.task.name) {
				held = append(held, m)
			}
		case len(m.gated) > 0:
			// Pods that fit start even before a resize, or members that need different flavors would take turns for ever.
			if p.misfitIn(sh, m.gated[0]) == "" {
				gated = append(gated, m)
			}
		case slices.ContainsFunc(m.pods, func(pod *corev1.Pod) bool { return m.waitsForLostPod(pod, p.Now) }):
		case len(m.live) == 0:
			// Its Pod is being made, or has just ended and may be retried.
			released = append(released, m)
		}
	}
	return slices.Concat(gated, released, held)
}

func reclaimed(reclaimable []kueue.ReclaimablePod, name kueue.PodSetReference) int32 {
	for _, entry := range reclaimable {
		if entry.Name == name {
			return entry.Count
		}
	}
	return 0
}
