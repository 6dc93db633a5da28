package diagnosis

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/resources"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// Capacity returns the most that the ClusterQueue could hold of a flavor's resource, if nothing else in its cohort held any.
func (q *Queue) Capacity(flavor kueue.ResourceFlavorReference, name corev1.ResourceName) resource.Quantity {
	t := cohortTree{Queue: q, flavor: flavor, name: name}
	own := t.quotaIn(q.Cluster.Spec.ResourceGroups)
	return t.potential(own, own.NominalQuota, q.Cluster.Spec.CohortName, nil)
}

// cohortTree is the cohorts' quota of one flavor's resource. A path lists the cohorts already entered, so that a cycle ends.
type cohortTree struct {
	*Queue
	flavor kueue.ResourceFlavorReference
	name   corev1.ResourceName
}

func (t cohortTree) quotaIn(groups []kueue.ResourceGroup) kueue.ResourceQuota {
	for _, group := range groups {
		for _, flavor := range group.Flavors {
			if i := slices.IndexFunc(flavor.Resources, func(quota kueue.ResourceQuota) bool { return quota.Name == t.name }); i >= 0 && flavor.Name == t.flavor {
				return flavor.Resources[i]
			}
		}
	}
	return kueue.ResourceQuota{}
}

// specOf returns an empty spec for a cohort that has no object.
func (t cohortTree) specOf(name kueue.CohortReference) kueue.CohortSpec {
	if i := slices.IndexFunc(t.Cohorts, func(cohort kueue.Cohort) bool { return cohort.Name == string(name) }); i >= 0 {
		return t.Cohorts[i].Spec
	}
	return kueue.CohortSpec{}
}

// pool returns a cohort's own quota, and what its members lend it.
func (t cohortTree) pool(name kueue.CohortReference, path []kueue.CohortReference) resource.Quantity {
	total := t.quotaIn(t.specOf(name).ResourceGroups).NominalQuota.DeepCopy()
	for i := range t.ClusterQueues {
		if spec := &t.ClusterQueues[i].Spec; spec.CohortName == name {
			quota := t.quotaIn(spec.ResourceGroups)
			total.Add(atMost(quota.NominalQuota, quota.LendingLimit))
		}
	}
	path = append(path, name)
	for i := range t.Cohorts {
		if child := &t.Cohorts[i]; child.Spec.ParentName == name && !slices.Contains(path, kueue.CohortReference(child.Name)) {
			total.Add(atMost(t.pool(kueue.CohortReference(child.Name), path), t.quotaIn(child.Spec.ResourceGroups).LendingLimit))
		}
	}
	return total
}

// potential returns what a member that has this much could hold: what it does not lend, and all that its parent could.
func (t cohortTree) potential(limits kueue.ResourceQuota, has resource.Quantity, parent kueue.CohortReference, path []kueue.CohortReference) resource.Quantity {
	if parent == "" || slices.Contains(path, parent) {
		return has
	}
	spec := t.specOf(parent)
	borrowed := t.potential(t.quotaIn(spec.ResourceGroups), t.pool(parent, nil), spec.ParentName, append(path, parent)).DeepCopy()
	borrowed.Sub(atMost(has, limits.LendingLimit))
	total := has.DeepCopy()
	total.Add(atMost(borrowed, limits.BorrowingLimit))
	return total
}

func atMost(amount resource.Quantity, limit *resource.Quantity) resource.Quantity {
	if limit != nil && limit.Cmp(amount) < 0 {
		return *limit
	}
	return amount
}

// Affords returns as much of what is wanted as each of so many Pods of the PodSet could ever have, beside some other requests.
func (q *Queue) Affords(podSet *kueue.PodSet, wanted, beside corev1.ResourceList, pods int32) (afforded corev1.ResourceList) {
	for _, group := range q.resourceGroups() {
		var best corev1.ResourceList
		var bestShare float64
		for _, quotas := range group.Flavors {
			offer, share := corev1.ResourceList{}, 0.0
			for name, amount := range utilmaps.FilterKeys(wanted, group.CoveredResources) {
				room := q.Capacity(quotas.Name, name).DeepCopy()
				room.Sub(beside[name])
				if each := min(resources.ResourceValue(name, amount), resources.ResourceValue(name, room)/int64(pods)); each > 0 {
					offer[name] = resources.NewResourceFormatter().ResourceQuantity(name, each)
					share += float64(each) / float64(resources.ResourceValue(name, amount))
				}
			}
			if share > bestShare && q.misfit(quotas.Name, podSet, nil) == "" {
				best, bestShare = offer, share
			}
		}
		utilmaps.Copy(&afforded, best)
	}
	return afforded
}
