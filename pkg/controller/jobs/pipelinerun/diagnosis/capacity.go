package diagnosis

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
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
