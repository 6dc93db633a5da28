package plan

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
)

// This file describes a run to the package taskquota, and turns its answer into writes to TaskRuns and Pods.

// Wait describes a ready task that has found no quota.
type Wait struct {
	Task string
	Pods int32
	// Requests is what each Pod needs.
	Requests corev1.ResourceList
	// Cause is the scheduler's message, if it has given one.
	Cause string
}

func (p *planner) rules() taskquota.Rules {
	return taskquota.Rules{FixedCounts: p.FixedCounts, CountsPods: p.CountsPods, NoPartialAdmission: p.NoPartialAdmission, KeepsQuota: p.KeepsQuota}
}

// divideQuota decides what to start, to interrupt, to ask for and to give back.
func (p *planner) divideQuota() {
	outdated := p.Workload != nil && reservedForEarlierSize(p.Workload)
	mayStart := Admitted(p.Workload) && !p.over() && p.Placements != nil && !outdated
	var assistantsPlaced bool
	switch {
	case outdated && !elasticity.Revoked(p.Workload) && !p.over():
		p.Resize = "it was admitted just as it was resized"
	case p.LacksFlavor && Admitted(p.Workload) && !p.over():
		p.Resize = "one of its flavors was deleted"
	case p.Held != "" && p.Workload != nil && workload.HasQuotaReservation(p.Workload) && !elasticity.Revoked(p.Workload):
		p.Resize = "it is held back"
	case mayStart && p.Reservation == tekton.RunOnly:
		p.checkPodSets()
		p.startUncounted()
	case mayStart:
		p.checkPodSets()
		assistantsPlaced = p.startAssistants()
	}
	rests := mayStart && p.Reservation != tekton.RunOnly && p.rests()
	paced := mayStart && p.Reservation == tekton.Paced && !p.FixedCounts
	request := &taskquota.Request{
		Rules: p.rules(), Now: p.Now, Workload: p.Workload, TopUps: p.TopUps, Tasks: p.describeTasks(mayStart),
		Outdated: outdated, MayStart: mayStart, Requeues: p.Resize != "", Ending: p.over() || p.Run.IsCancelled(), Ended: p.Ended, Active: p.Active,
		Rests: rests && p.Reservation != tekton.AllTasks || len(p.Refused) > 0, Yields: mayStart && p.Demand.ForChild && hasChildRun(p.Run), Stops: p.Demand.Stops,
		ReservesNothing: paced,
	}
	if paced {
		p.forecastStartedRun(rests && len(p.Refused) == 0)
	}
	if paced && !request.Requeues && !request.Ending && !elastic.Shrinking(p.Workload) {
		if request.Expects = p.expectsTask(); p.MovedTo == "" && !p.OthersWait {
			request.HandOverFlavors = p.FirstFlavors
		}
	}
	result := taskquota.Decide(request)
	p.Ask, p.Drop, p.Reclaimable, p.starved = result.Ask, result.Drop, result.Reclaimable, result.Starved || len(p.Refused) > 0
	p.Admission, p.AdmissionCanWait = result.Admission, result.AdmissionCanWait
	for _, wait := range result.Waits {
		p.Waits = append(p.Waits, Wait(wait))
	}
	p.followLocalQueue()
	p.pauseIfStuck(&result, rests)
	if result.RecheckAfter > 0 {
		p.recheck(result.RecheckAfter)
	}
	for _, grant := range result.Grants {
		p.startGranted(grant, assistantsPlaced)
	}
	if Admitted(p.Workload) && !p.Overdue {
		for _, excess := range result.Excess {
			p.interrupt(p.tasks.get(excess.Task), excess.Pods)
		}
	}
}

func (t *task) counts() taskquota.Task {
	return taskquota.Task{Live: t.livePods(), Unfinished: t.count(func(m *member) bool { return !m.finished() }), Complete: t.listed || t.skipped}
}

func (p *planner) describeTasks(mayStart bool) map[kueue.PodSetReference]taskquota.Task {
	described := map[kueue.PodSetReference]taskquota.Task{}
	for i := taskquota.FirstTask; p.Workload != nil && i < len(p.Workload.Spec.PodSets); i++ {
		name := p.Workload.Spec.PodSets[i].Name
		t := p.tasks.get(string(name))
		counts := t.counts()
		if counts.Interruptible = p.interruptible(t); mayStart && !p.Run.IsCancelled() {
			counts.Next = p.nextMembers(t, i)
		}
		described[name] = counts
	}
	return described
}

// nextMembers returns the members that want a live Pod and lack one, those that are nearest to one first.
func (p *planner) nextMembers(t *task, index int) (next []taskquota.Member) {
	for _, m := range t.members {
		switch {
		case !m.wantsToRun() || m.isHeld:
		case m.pending():
			if p.Resize == "" && !Stops(p.Run, t.name) {
				next = append(next, taskquota.Member{Name: m.name, State: taskquota.Pending})
			}
		case len(m.gated) > 0:
			// A Pod that fits starts even if a resize is due. Otherwise two members that need different flavors would each cause a resize, for ever.
			if p.misfitIn(index, m.gated[0]) == "" {
				next = append(next, taskquota.Member{Name: m.name, State: taskquota.Gated, AvoidsSponsor: p.avoidsSponsor(m.gated[0])})
			}
		case slices.ContainsFunc(m.pods, func(pod *corev1.Pod) bool { return m.waitsForLostPod(pod, p.Now) }):
		case m.lacksResourceQuota():
			if p.Resize == "" && !p.awaitsResourceQuota(m) {
				next = append(next, taskquota.Member{Name: m.name, State: taskquota.Refused})
			}
		case len(m.live) == 0:
			next = append(next, taskquota.Member{Name: m.name, State: taskquota.Released})
		}
	}
	slices.SortStableFunc(next, func(a, b taskquota.Member) int { return cmp.Compare(a.State, b.State) })
	return next
}

func (p *planner) avoidsSponsor(pod *corev1.Pod) bool {
	sponsor, found := taskquota.Sponsor(p.Workload.Spec.PodSets)
	return found && p.contradicts(pod, p.placement(sponsor)) != ""
}
