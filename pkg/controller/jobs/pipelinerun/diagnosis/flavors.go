package diagnosis

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// This file says where in its queue the task of a started run could still go. The queue may be nil.

func (q *Queue) resourceGroups() []kueue.ResourceGroup {
	if q == nil || q.Cluster == nil {
		return nil
	}
	return q.Cluster.Spec.ResourceGroups
}

// FlavorsOf returns the queue's flavors whose nodes the Pod selects.
func (q *Queue) FlavorsOf(pod *corev1.Pod) (names []kueue.ResourceFlavorReference) {
	for _, group := range q.resourceGroups() {
		for _, quotas := range group.Flavors {
			if flavor := q.flavor(quotas.Name); flavor != nil && len(flavor.NodeLabels) > 0 && utilmaps.Contains(pod.Spec.NodeSelector, flavor.NodeLabels) {
				names = append(names, quotas.Name)
			}
		}
	}
	return names
}

// Alternatives returns the other flavors of the flavor's resource group that could take a Pod of each PodSet.
func (q *Queue) Alternatives(name kueue.ResourceFlavorReference, podSets ...*kueue.PodSet) (others []kueue.ResourceFlavorReference) {
	for _, group := range q.resourceGroups() {
		wanted := func(podSet *kueue.PodSet) corev1.ResourceList {
			return utilmaps.FilterKeys(q.requestsOf(podSet), group.CoveredResources)
		}
		if !slices.ContainsFunc(group.Flavors, func(quotas kueue.FlavorQuotas) bool { return quotas.Name == name }) ||
			!slices.ContainsFunc(podSets, func(podSet *kueue.PodSet) bool { return len(wanted(podSet)) > 0 }) {
			continue
		}
		for _, other := range group.Flavors {
			if other.Name != name && !slices.ContainsFunc(podSets, func(podSet *kueue.PodSet) bool { return q.misfit(other.Name, podSet, wanted(podSet)) != "" }) {
				others = append(others, other.Name)
			}
		}
	}
	return others
}

// Refusal says why the queue could not admit an admitted Workload's top-up even if it had no other work, or returns "".
func (q *Queue) Refusal(wl, topUp *kueue.Workload) string {
	if q == nil {
		return ""
	}
	asked, own := elastic.Asked(topUp), &wl.Status.Admission.PodSetAssignments[taskquota.OwnIndex]
	if found := q.stateObstacles(wl); len(found) > 0 {
		return found[0].String()
	} else if found := q.podObstacles(asked, false); len(found) > 0 {
		return found[0].String()
	}
	for _, group := range q.resourceGroups() {
		wanted := utilmaps.FilterKeys(q.requestsOf(asked), group.CoveredResources)
		takes := func(quotas kueue.FlavorQuotas) bool {
			needed := wanted.DeepCopy()
			for name, amount := range needed {
				if !elastic.AllowsFlavor(topUp, name, quotas.Name) {
					return false
				} else if own.Flavors[name] == quotas.Name {
					amount.Add(own.ResourceUsage[name])
					needed[name] = amount
				}
			}
			return q.misfit(quotas.Name, asked, needed) == ""
		}
		if len(wanted) > 0 && !slices.ContainsFunc(group.Flavors, takes) {
			return fmt.Sprintf("task %q can never fit beside what the run holds, on the flavors that the run has", asked.Name)
		}
	}
	return ""
}
