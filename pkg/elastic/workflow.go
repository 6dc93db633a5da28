package elastic

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/hints"
	utilcmp "sigs.k8s.io/kueue/pkg/util/cmp"
)

// OwnsTopUps reports whether the Workload is a workflow's, whose controller asks for top-ups as tasks become ready.
func OwnsTopUps(wl *kueue.Workload) bool {
	return ptr.Deref(wl.Spec.OwnTopUps, wl.Annotations[elasticapi.OwnTopUpsAnnotation] == "true")
}

// IsForTask reports whether the Workload is a top-up that a workflow cannot finish without.
func IsForTask(wl *kueue.Workload) bool {
	purpose := wl.Labels[elasticapi.TopUpLabel]
	return (purpose == elasticapi.TopUpReady || purpose == elasticapi.TopUpResume || purpose == elasticapi.TopUpRetry) && IsTopUp(wl)
}

// IsOfWorkflow reports whether the Workload is a workflow's own, or a top-up for one of its tasks.
func IsOfWorkflow(wl *kueue.Workload) bool { return OwnsTopUps(wl) || IsForTask(wl) }

// ReportsOwnWaits reports whether the Workload's controller records an event when it waits. Waiting is ordinary for a workflow, and no cause for a warning.
func ReportsOwnWaits(wl *kueue.Workload) bool { return IsOfWorkflow(wl) }

// IsChild reports whether the Workload has the place in line of a started workflow, as that of a child workflow has.
func IsChild(wl *kueue.Workload) bool {
	hasPlace := wl.Spec.QueuedAt != nil || metav1.HasAnnotation(wl.ObjectMeta, hints.QueuedAtAnnotation)
	return hasPlace && !IsTopUp(wl) && wl.Annotations[hints.OwnPlaceAnnotation] != "true"
}

// WasAdmitted reports whether the Workload is a workflow's that has given up an admission. While it is pending, the workflow is paused.
func WasAdmitted(wl *kueue.Workload) bool {
	return wl.Status.AccumulatedPastExecutionTimeSeconds != nil && OwnsTopUps(wl)
}

// Continues reports whether a started workflow waits for the Workload: a task's top-up, a child workflow, its own after a pause,
// or that of a lock's holder.
func Continues(wl *kueue.Workload) bool {
	return IsForTask(wl) || IsChild(wl) || WasAdmitted(wl) || hints.HoldsUpStarted(wl)
}

// ContinuingFirst orders two Workloads that have the same place in line, as those of a burst do. Places are kept in whole seconds.
// The top-ups of one workflow stay together, in the order of their tasks' names.
func ContinuingFirst(a, b *kueue.Workload) int {
	key := func(wl *kueue.Workload) string {
		if IsForTask(wl) {
			return string(ParentOf(wl).UID) + "/" + string(Asked(wl).Name)
		}
		return string(wl.UID)
	}
	if order := cmp.Or(utilcmp.CompareBool(Continues(a), Continues(b)), cmp.Compare(hints.CreatedAt(a), hints.CreatedAt(b))); order != 0 || !Continues(a) {
		return order
	}
	return cmp.Compare(key(a), key(b))
}

// StatusBatchPeriod returns how long a LocalQueue's status may lag behind a change of the Workload. It is longer for
// a workflow, whose Workload changes with every task.
func StatusBatchPeriod(wl *kueue.Workload, usual time.Duration) time.Duration {
	if IsOfWorkflow(wl) {
		return 10 * usual
	}
	return usual
}

// MoveHintsToAnnotations is for a Workload that cannot have the fields: because the gate is off, or because it is
// copied to workers, which may have the gate off or an earlier release.
func MoveHintsToAnnotations(wl *kueue.Workload) {
	spec := &wl.Spec
	if spec.QueuedAt != nil {
		hints.SetQueuedAt(wl, spec.QueuedAt.Time)
	}
	if hints.HasFinalRequests(wl) {
		hints.SetFinalRequests(wl)
	}
	if OwnsTopUps(wl) {
		metav1.SetMetaDataAnnotation(&wl.ObjectMeta, elasticapi.OwnTopUpsAnnotation, "true")
	}
	spec.QueuedAt, spec.FinalRequests, spec.OwnTopUps = nil, nil, nil
	for i := range spec.PodSets {
		if podSet := &spec.PodSets[i]; podSet.PodsPerMember != nil {
			hints.SetPods(wl, podSet.Name, int(*podSet.PodsPerMember))
			podSet.PodsPerMember = nil
		}
	}
}
