// Package elasticity decides where the held counts of a Workload can move, and what becomes of a top-up.
// The scheduler, the top-up controller, the PipelineRun integration and kueuectl all go by it.
package elasticity

import (
	"slices"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Queue has the traits of a ClusterQueue that keep counts from moving. An admission check and
// a topology assignment each give their answer once, for a fixed count.
type Queue struct {
	HasAdmissionChecks, HasTopology bool
}

// QueueOf reads the traits from the API objects. The flavors may include some that the queue does not use.
func QueueOf(queue *kueue.ClusterQueue, flavors []kueue.ResourceFlavor) Queue {
	uses := func(flavor *kueue.ResourceFlavor) bool {
		return slices.ContainsFunc(queue.Spec.ResourceGroups, func(group kueue.ResourceGroup) bool {
			return slices.ContainsFunc(group.Flavors, func(quotas kueue.FlavorQuotas) bool { return string(quotas.Name) == flavor.Name })
		})
	}
	checks := queue.Spec.AdmissionChecksStrategy
	return Queue{
		HasAdmissionChecks: checks != nil && len(checks.AdmissionChecks) > 0,
		HasTopology: features.Enabled(features.TopologyAwareScheduling) &&
			slices.ContainsFunc(flavors, func(flavor kueue.ResourceFlavor) bool { return flavor.Spec.TopologyName != nil && uses(&flavor) }),
	}
}

// LetsCountsMove reports whether the Workload can be admitted with its initial counts, shrink and take top-ups in this queue.
func (q Queue) LetsCountsMove(wl *kueue.Workload) bool {
	return !q.HasAdmissionChecks && !q.HasTopology && !workload.IsAdmittedByTAS(wl)
}
