package plan

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// A task whose Pod finds no node moves to another flavor. One plan records on the Workload that the task avoids its flavor.
// Later ones withdraw the Pod and give its quota back, and the scheduler then picks among the flavors that are left.

// Move changes which flavors a run's tasks avoid.
type Move struct {
	// Avoided is the new value of the Workload's annotation, and Reasons has a sentence for each task that moves.
	Avoided string
	Reasons []string
}

// Unscheduled is a task whose Pod has quota and no node.
type Unscheduled struct{ Task, Cause string }

// avoidFlavors must come after sizePodSets, which ties the PodSets to the nodes of their assistants and volumes.
func (p *planner) avoidFlavors() {
	if p.Workload == nil || p.over() {
		return
	}
	stored, avoided, move := elastic.AvoidedBy(p.Workload), elastic.AvoidedBy(p.Workload), &Move{}
	for i := taskquota.FirstTask; i < len(p.Workload.Spec.PodSets); i++ {
		name := p.PodSets[i].Name
		var noted bool
		for _, m := range p.tasks.get(string(name)).members {
			for _, pod := range m.live {
				cause := UnschedulableCause(pod)
				if cause == "" || !m.wantsToRun() || !m.canWithdraw(pod) {
					continue
				}
				if !noted && p.elapsed(m.releasedAt(), settleTime) {
					p.Unscheduled, noted = append(p.Unscheduled, Unscheduled{Task: string(name), Cause: cause}), true
				}
				for _, flavor := range p.Queue.FlavorsOf(pod) {
					if slices.Contains(stored[name], flavor) {
						p.withdraw(pod)
					} else if !slices.Contains(avoided[name], flavor) && p.leaveFlavor(avoided, i, m, flavor) {
						move.Reasons = append(move.Reasons, fmt.Sprintf("Task %q moves to another flavor, because its Pod has found no node of flavor %s: %s", name, flavor, cause))
					}
				}
			}
		}
	}
	// A queue edit, or a volume that was bound since, may have left a task no other flavor.
	for i := 0; p.Queue != nil && i < len(p.PodSets); i++ {
		name := p.PodSets[i].Name
		if slices.ContainsFunc(avoided[name], func(flavor kueue.ResourceFlavorReference) bool { return !p.hasUntried(avoided, i, flavor) }) {
			for _, podSet := range p.together(i) {
				delete(avoided, podSet.Name)
			}
		}
	}
	if move.Avoided = avoided.String(); move.Avoided != p.Workload.Annotations[elasticapi.AvoidFlavorsAnnotation] {
		p.Move = move
	}
}

// together returns the PodSet at an index, and those that must have the same flavor.
func (p *planner) together(index int) (podSets []*kueue.PodSet) {
	for i := range p.PodSets {
		if podSet := &p.PodSets[i]; i == index || taskquota.Grouped(podSet) && taskquota.Grouped(&p.PodSets[index]) {
			podSets = append(podSets, podSet)
		}
	}
	return podSets
}

func (p *planner) alternatives(index int, flavor kueue.ResourceFlavorReference) []kueue.ResourceFlavorReference {
	return p.Queue.Alternatives(flavor, slices.DeleteFunc(p.together(index), func(podSet *kueue.PodSet) bool { return elastic.Remaining(p.Workload, podSet) == 0 })...)
}

func (p *planner) hasUntried(avoided elastic.Avoided, index int, flavor kueue.ResourceFlavorReference) bool {
	return slices.ContainsFunc(p.alternatives(index, flavor), func(other kueue.ResourceFlavorReference) bool {
		return !slices.Contains(avoided[p.PodSets[index].Name], other)
	})
}

// canMove is false while a Pod has a node, since all Pods of a task are on the same flavors. When that Pod ends, its node has room.
func (p *planner) canMove(index int) bool {
	return !slices.ContainsFunc(p.together(index), func(podSet *kueue.PodSet) bool {
		return p.tasks.get(string(podSet.Name)).count(func(m *member) bool {
			return slices.ContainsFunc(m.live, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })
		}) > 0
	})
}

// leaveFlavor has the task avoid the flavor if its member has waited long enough, and reports whether it does.
func (p *planner) leaveFlavor(avoided elastic.Avoided, index int, m *member, flavor kueue.ResourceFlavorReference) bool {
	if p.UnschedulableTimeout <= 0 || len(p.alternatives(index, flavor)) == 0 || !p.canMove(index) {
		return false
	}
	patience, startsOver := p.UnschedulableTimeout, !p.hasUntried(avoided, index, flavor)
	if _, timedOut := workloadevict.IsEvictedByPodsReadyTimeout(p.Workload); timedOut {
		patience = 0
	} else if startsOver {
		// Every flavor has been tried. The task stays for as long as it has waited so far, so that its moves back off.
		patience = max(patience, m.releasedAt().Sub(m.taskRun.CreationTimestamp.Time))
	}
	if !p.elapsed(m.releasedAt(), patience) {
		return false
	}
	for _, podSet := range p.together(index) {
		if startsOver {
			delete(avoided, podSet.Name)
		}
		avoided.Add(podSet.Name, flavor)
	}
	// Later tasks need not find out for themselves.
	for i := taskquota.FirstTask; i < len(p.PodSets); i++ {
		if podSet := &p.PodSets[i]; !taskquota.Grouped(podSet) && p.canMove(i) && p.hasUntried(avoided, i, flavor) {
			avoided.Add(podSet.Name, flavor)
		}
	}
	return true
}

// mustQueueToMove reports whether the task at an index has a flavor that it avoids, and that only a new admission can change.
func (p *planner) mustQueueToMove(index int) bool {
	podSet := &p.Workload.Spec.PodSets[index]
	return (taskquota.Grouped(podSet) || !p.rules().Moves(podSet)) && elastic.HasAvoidedFlavor(p.Workload, &p.Workload.Status.Admission.PodSetAssignments[index])
}

// NeedsQueue reports whether Decide needs State.Queue.
func NeedsQueue(s *State) bool {
	if chargesDefaults(s) && len(s.DefaultTaskRequests) > 0 && !Over(s.Run) {
		return true
	}
	return s.Workload != nil && !Over(s.Run) && (s.Workload.Annotations[elasticapi.AvoidFlavorsAnnotation] != "" || slices.ContainsFunc(s.TaskPods, isUnschedulable) ||
		slices.ContainsFunc(s.TopUps, func(topUp kueue.Workload) bool { return s.Now.Sub(topUp.CreationTimestamp.Time) >= editPatience }))
}

// editPatience lets an admin make several edits of a queue, before a run whose task the queue cannot serve leaves it.
const editPatience = 10 * time.Second
