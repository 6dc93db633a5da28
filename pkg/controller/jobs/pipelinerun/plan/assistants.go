package plan

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/podset"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// assistants returns those that use quota or wait to, in the order of the containers that stand for them.
func (p *planner) assistants() []*corev1.Pod {
	var pods []*corev1.Pod
	for i := range p.Assistants {
		if pod := &p.Assistants[i]; IsLive(pod) || awaitsUngating(pod) {
			pods = append(pods, pod)
		}
	}
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	return pods
}

// fitAssistants makes room for the assistants as they are, and ties the run to the nodes that they
// are on. Their volumes may exist only there, so a paused run must come back to the same flavor.
func (p *planner) fitAssistants() {
	own := &p.PodSets[0]
	for i, pod := range p.assistants() {
		counted := p.Reservation != tekton.RunOnly
		if counted && i == len(sizing.Assistants(own)) {
			own.Template.Spec.Containers = append(own.Template.Spec.Containers, sizing.AssistantContainer(i, nil))
		}
		if counted {
			grow(&sizing.Assistants(own)[i], pod)
		}
		if pod.Spec.NodeName == "" {
			p.confine(own, pod)
			continue
		}
		for j := range p.PodSets {
			if sizing.SharesAssistantNode(&p.PodSets[j]) || !counted {
				utilmaps.Copy(&p.PodSets[j].Template.Spec.NodeSelector, pod.Spec.NodeSelector)
			}
		}
	}
}

// startAssistants ungates the assistants, and reports whether tasks can follow them to their nodes.
func (p *planner) startAssistants() bool {
	const who = "the affinity assistant"
	reserved := sizing.Assistants(&p.Workload.Spec.PodSets[0])
	placed := true
	for i, pod := range p.assistants() {
		placement, _ := p.placement(0, true)
		switch {
		case i >= len(reserved):
			p.noteMisfit(0, who, "holds no quota")
			placed = false
		case IsGated(pod):
			if problem := cmp.Or(exceeds(pod, &reserved[i]), p.contradicts(pod, placement)); problem != "" {
				p.noteMisfit(0, who, problem)
				placed = false
			} else {
				p.Ungate = append(p.Ungate, Ungating{Pod: pod, Placement: placement})
			}
		case !utilmaps.Contains(pod.Spec.NodeSelector, placement.NodeSelector):
			placed = false
			if p.changes(0) {
				p.Resize = cmp.Or(p.Resize, who+" is on the nodes of another flavor")
			} else if pod.DeletionTimestamp == nil {
				// No node selector can rule the new flavor out, so the assistant moves instead.
				p.Delete = append(p.Delete, pod)
			}
		}
	}
	return placed
}

// placement returns where the PodSet's Pods go, and whether they may go there now. Pods that share
// an assistant's node need the flavors of them all: a task's GPU, or the tolerations of a task that requests nothing.
func (p *planner) placement(index int, assistantsPlaced bool) (podset.PodSetInfo, bool) {
	podSets := p.Workload.Spec.PodSets
	placement := p.Placements[index]
	if !sizing.SharesAssistantNode(&podSets[index]) {
		return placement, true
	}
	placement.NodeSelector = maps.Clone(placement.NodeSelector)
	placement.Tolerations = slices.Clone(placement.Tolerations)
	for i := range podSets {
		stillToRun := podSets[i].Downscale != nil && elastic.Remaining(p.Workload, &podSets[i]) > 0
		if sizing.SharesAssistantNode(&podSets[i]) && (p.Placements[i].Count > 0 || stillToRun) {
			// Flavors of different resource groups that contradict each other leave the Pod with its own.
			_ = placement.Merge(podset.PodSetInfo{NodeSelector: p.Placements[i].NodeSelector, Tolerations: p.Placements[i].Tolerations})
		}
	}
	return placement, assistantsPlaced
}
