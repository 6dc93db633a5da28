package plan

import (
	"cmp"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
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
	own := taskquota.OwnPodSet(p.PodSets)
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
	reserved := sizing.Assistants(taskquota.OwnPodSet(p.Workload.Spec.PodSets))
	placed := true
	for i, pod := range p.assistants() {
		placement := p.placement(taskquota.OwnIndex)
		switch {
		case i >= len(reserved):
			p.noteMisfit(taskquota.OwnIndex, who, "holds no quota")
			placed = false
		case IsGated(pod):
			if problem := cmp.Or(exceeds(pod, &reserved[i]), p.contradicts(pod, placement)); problem != "" {
				p.noteMisfit(taskquota.OwnIndex, who, problem)
				placed = false
			} else {
				p.Ungate = append(p.Ungate, Ungating{Pod: pod, Placement: placement})
			}
		case !utilmaps.Contains(pod.Spec.NodeSelector, placement.NodeSelector):
			placed = false
			if p.changes(taskquota.OwnIndex) {
				p.Resize = cmp.Or(p.Resize, who+" is on the nodes of another flavor")
			} else if pod.DeletionTimestamp == nil {
				// A resize would not change the PodSet, and could get this flavor again. So the assistant is made anew, on this flavor.
				p.Delete = append(p.Delete, pod)
			}
		}
	}
	return placed
}

// placement returns where the PodSet's Pods go. Pods that share an assistant's node get the node selectors and
// tolerations of their whole group, because that node must suit each of them, such as the one task that needs a GPU.
func (p *planner) placement(index int) podset.PodSetInfo {
	podSets := p.Workload.Spec.PodSets
	placement := p.Placements[index]
	if !sizing.SharesAssistantNode(&podSets[index]) {
		return placement
	}
	placement.NodeSelector = maps.Clone(placement.NodeSelector)
	placement.Tolerations = slices.Clone(placement.Tolerations)
	for i := range podSets {
		stillToRun := podSets[i].Downscale != nil && elastic.Remaining(p.Workload, &podSets[i]) > 0
		if sizing.SharesAssistantNode(&podSets[i]) && (p.Placements[i].Count > 0 || stillToRun) {
			// If the node selectors of two flavors conflict, the Pod keeps that of its own.
			_ = placement.Merge(podset.PodSetInfo{NodeSelector: p.Placements[i].NodeSelector, Tolerations: p.Placements[i].Tolerations})
		}
	}
	return placement
}
