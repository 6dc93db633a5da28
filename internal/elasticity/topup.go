package elasticity

import (
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// Revoked reports whether the Workload's quota is gone, or is about to go without waiting for its Pods. The Workload may be nil.
func Revoked(wl *kueue.Workload) bool {
	return wl == nil || wl.DeletionTimestamp != nil || !workload.IsActive(wl) || workloadfinish.IsFinished(wl)
}

// Alive reports whether the Workload is neither revoked nor evicted.
func Alive(wl *kueue.Workload) bool { return !Revoked(wl) && !workloadevict.IsEvicted(wl) }

// Admitted reports whether new Pods may start under the Workload.
func Admitted(wl *kueue.Workload) bool { return Alive(wl) && workload.IsAdmitted(wl) }

// MayGrow is false during a shrink, when growing would take back what the preemptor waits for.
func MayGrow(wl *kueue.Workload) bool { return Admitted(wl) && !elastic.Shrinking(wl) }

// Action is the next step in the life of a top-up.
type Action int

const (
	// Leave changes nothing. A top-up that exists goes on waiting.
	Leave Action = iota
	// Create makes a top-up for Need.Pods.
	Create
	// Fold adds the top-up's quota to its parent. The top-up is removed once the parent shows that.
	Fold
	// Remove deletes the top-up. Another of the same name can be made when it is gone.
	Remove
)

// Need is what one PodSet of an admitted Workload lacks.
type Need struct {
	// MayGrow says that the PodSet can take more quota now. It must imply MayGrow of the Workload.
	MayGrow bool
	Pods    int32
	// Flavors are those that the further quota must have.
	Flavors map[corev1.ResourceName]kueue.ResourceFlavorReference
}

// DecideTopUp says what to do about the top-up of one PodSet. The top-up is nil if there is none.
func DecideTopUp(parent, topUp *kueue.Workload, need Need) Action {
	switch {
	case topUp == nil && need.MayGrow && need.Pods > 0:
		return Create
	case topUp == nil:
		return Leave
	case !need.MayGrow || !Alive(topUp) || !elastic.MadeFor(topUp, parent) || elastic.Folded(topUp, parent):
		return Remove
	case workload.IsAdmitted(topUp):
		if granted := topUp.Status.Admission; granted.ClusterQueue == parent.Status.Admission.ClusterQueue && SameFlavors(need.Flavors, granted.PodSetAssignments[0].Flavors) {
			return Fold
		}
		return Remove
	case !elastic.SamePriority(topUp, parent) || hasWrongCount(topUp, need.Pods) || hasWrongFlavors(topUp, parent, need):
		return Remove
	}
	return Leave
}

// hasWrongCount lets a task's top-up stay while more of its Pods become ready, because a new top-up would start its wait afresh.
func hasWrongCount(topUp *kueue.Workload, needed int32) bool {
	if elastic.IsForTask(topUp) {
		return elastic.Asked(topUp).Count > needed
	}
	return elastic.IsRegaining(topUp) && elastic.Asked(topUp).Count != needed
}

// hasWrongFlavors frees a task from the flavors of Pods that have ended, which may be full or gone.
func hasWrongFlavors(topUp, parent *kueue.Workload, need Need) bool {
	return elastic.IsForTask(topUp) && (len(need.Flavors) == 0 && len(elastic.Asked(topUp).RequiredFlavors) > 0 || !elastic.AvoidsTheSame(topUp, parent))
}

// SameFlavors reports whether no resource has one flavor in a and another in b.
func SameFlavors(a, b map[corev1.ResourceName]kueue.ResourceFlavorReference) bool {
	return utilmaps.HaveConflict(a, b) == nil
}
