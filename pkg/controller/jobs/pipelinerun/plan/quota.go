package plan

import (
	"time"

	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

func (t *task) unfinished() int32 { return t.count(func(m *member) bool { return !m.finished() }) }

// need returns how many of the PodSet's count Pods the task may still use.
func (t *task) need(count int32) int32 {
	if t.listed || t.skipped {
		return min(count, max(t.unfinished(), t.livePods()))
	}
	return count
}

// reclaim gives back what finished and skipped tasks no longer use.
func (p *planner) reclaim() {
	if p.Workload == nil || p.KeepsQuota {
		return
	}
	yields := p.yieldsToChild()
	for _, podSet := range p.Workload.Spec.PodSets[1:] {
		t := p.tasks.get(string(podSet.Name))
		need := t.need(podSet.Count)
		if yields || Over(p.Run) || p.Run.IsCancelled() {
			need = min(need, max(t.unfinished(), t.livePods()))
		}
		count := podSet.Count - need
		if workload.HasQuotaReservation(p.Workload) {
			// What was given back may belong to another Workload by now.
			count = max(count, reclaimed(p.Workload.Status.ReclaimablePods, podSet.Name))
		}
		if count > 0 {
			p.Reclaimable = append(p.Reclaimable, kueue.ReclaimablePod{Name: podSet.Name, Count: count})
		}
	}
}

// childPatience is how long a child run may wait before it is taken not to fit.
const childPatience = 3 * time.Second

// yieldsToChild reports whether to give back the quota of tasks that are not
// due. Parents that sat on it could leave their children none for ever.
func (p *planner) yieldsToChild() bool {
	if p.ChildQueued.IsZero() || !Admitted(p.Workload) {
		return false
	}
	left := childPatience - p.Now.Sub(p.ChildQueued)
	if left > 0 {
		p.recheck(left)
	}
	return left <= 0
}

func reclaimed(reclaimable []kueue.ReclaimablePod, name kueue.PodSetReference) int32 {
	for _, entry := range reclaimable {
		if entry.Name == name {
			return entry.Count
		}
	}
	return 0
}

// held returns how many Pods of a PodSet the admitted Workload has quota for, once the plan is applied.
func (p *planner) held(index int) int32 {
	podSet := &p.Workload.Spec.PodSets[index]
	admitted := ptr.Deref(p.Workload.Status.Admission.PodSetAssignments[index].Count, podSet.Count)
	return min(admitted, podSet.Count-reclaimed(p.Reclaimable, podSet.Name))
}

// startTasks releases TaskRuns and ungates Pods within what is held. Counting
// Pods is what prevents an overrun. Counting TaskRuns keeps their timeouts from starting early.
func (p *planner) startTasks() {
	assistantsPlaced := p.startAssistants()
	for i := 1; i < len(p.Workload.Spec.PodSets); i++ {
		podSet := &p.Workload.Spec.PodSets[i]
		t := p.tasks.get(string(podSet.Name))
		if len(t.members) == 0 || p.Run.IsCancelled() {
			continue
		}
		placement, ok := p.placement(i, assistantsPlaced)
		if !ok {
			continue
		}
		freePods := p.held(i) - t.livePods()
		freeTaskRuns := p.held(i) - t.count(func(m *member) bool { return len(m.live) > 0 || m.wantsToRun() && !m.held() })
		for _, m := range t.members {
			switch {
			case m.held():
				if freeTaskRuns > 0 && p.Resize == "" && !Stops(p.Run, t.name) {
					p.Release = append(p.Release, m.taskRun)
					freeTaskRuns--
				}
			// Pods that fit start even before a resize, or members that need different flavors would take turns for ever.
			case m.wantsToRun() && len(m.gated) > 0 && freePods > 0 && misfit(m.gated[0], podSet, placement) == "":
				p.Ungate = append(p.Ungate, Ungating{Pod: m.gated[0], Placement: placement})
				p.Active = true
				freePods--
			}
		}
	}
}
