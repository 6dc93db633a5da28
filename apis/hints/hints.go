// Package hints reads what a workflow integration tells Kueue about a Workload. Each hint is a field of the spec, or an
// annotation where the field cannot be used. Kueue's own packages call this one, so it imports only API types.
package hints

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

const (
	// FinalRequestsAnnotation, when "true", stands for spec.finalRequests.
	FinalRequestsAnnotation = "kueue.x-k8s.io/final-requests"
	// PodSetPodsAnnotation has the form "name=N", and stands for the podsPerMember of that PodSet.
	PodSetPodsAnnotation = "kueue.x-k8s.io/podset-pods"
	// QueuedAtAnnotation is an RFC 3339 time that stands for spec.queuedAt.
	QueuedAtAnnotation = "kueue.x-k8s.io/queued-at"

	// OwnPlaceAnnotation, when "true", says that spec.queuedAt is the Workload's own place in line, and not that of a parent.
	OwnPlaceAnnotation = "kueue.x-k8s.io/own-place"

	// CreatedAtAnnotation orders the workflows that have the same place in line, which is kept in whole seconds. Its values sort as text.
	CreatedAtAnnotation = "kueue.x-k8s.io/created-at"
	// HeldAnnotation keeps a Workload out of its queue, and says why. Unlike an admission gate, it may be added at any time.
	HeldAnnotation = "kueue.x-k8s.io/held-for"
	// HoldsUpAnnotation, when "true", says that a started workflow waits for a lock that this one holds.
	HoldsUpAnnotation = "kueue.x-k8s.io/holds-up-started"
	// AllChecksAnnotation, when "true", makes every admission check of the ClusterQueue apply.
	// Kueue picks checks by flavor, and a Workload that requests nothing has none.
	AllChecksAnnotation = "kueue.x-k8s.io/all-admission-checks"
)

// The values of HeldAnnotation.
const (
	HeldForLock  = "Lock"
	HeldForPause = "Pause"
)

// IsHeld reports whether the Workload has HeldAnnotation.
func IsHeld(wl *kueue.Workload) bool { return wl.Annotations[HeldAnnotation] != "" }

// HoldsUpStarted reports whether HoldsUpAnnotation is "true".
func HoldsUpStarted(wl *kueue.Workload) bool { return wl.Annotations[HoldsUpAnnotation] == "true" }

// CreatedAt returns the value of CreatedAtAnnotation, or "".
func CreatedAt(object metav1.Object) string { return object.GetAnnotations()[CreatedAtAnnotation] }

// Stamp returns a value for CreatedAtAnnotation.
func Stamp(at time.Time) string { return at.UTC().Format("2006-01-02T15:04:05.000000Z") }

// NeedsAllChecks reports whether AllChecksAnnotation is in force. On a worker's copy of a Workload it is not.
func NeedsAllChecks(wl *kueue.Workload) bool {
	return wl.Annotations[AllChecksAnnotation] == "true" && wl.Labels[kueue.MultiKueueOriginLabel] == ""
}

// SetFinalRequests sets FinalRequestsAnnotation.
func SetFinalRequests(wl *kueue.Workload) {
	metav1.SetMetaDataAnnotation(&wl.ObjectMeta, FinalRequestsAnnotation, "true")
}

// HasFinalRequests reports whether LimitRanges are already accounted for in the PodSets.
func HasFinalRequests(wl *kueue.Workload) bool {
	return ptr.Deref(wl.Spec.FinalRequests, wl.Annotations[FinalRequestsAnnotation] == "true")
}

// SetPods sets PodSetPodsAnnotation.
func SetPods(wl *kueue.Workload, podSet kueue.PodSetReference, pods int) {
	metav1.SetMetaDataAnnotation(&wl.ObjectMeta, PodSetPodsAnnotation, fmt.Sprintf("%s=%d", podSet, pods))
}

// Pods returns how many Pods are charged for count members of the PodSet.
func Pods(wl *kueue.Workload, podSet kueue.PodSetReference, count int32) int64 {
	for i := range wl.Spec.PodSets {
		if each := wl.Spec.PodSets[i].PodsPerMember; each != nil && wl.Spec.PodSets[i].Name == podSet {
			return int64(*each) * int64(count)
		}
	}
	name, value, _ := strings.Cut(wl.Annotations[PodSetPodsAnnotation], "=")
	if name != string(podSet) {
		return int64(count)
	}
	each, err := strconv.ParseUint(value, 10, 16)
	if err != nil {
		return int64(count)
	}
	return int64(each) * int64(count)
}

// SetQueuedAt sets QueuedAtAnnotation.
func SetQueuedAt(wl *kueue.Workload, at time.Time) {
	metav1.SetMetaDataAnnotation(&wl.ObjectMeta, QueuedAtAnnotation, at.UTC().Format(time.RFC3339))
}

// QueuedAt returns the time that gives the Workload its place in line.
func QueuedAt(wl *kueue.Workload) *metav1.Time {
	if wl.Spec.QueuedAt != nil {
		return wl.Spec.QueuedAt
	}
	if value, found := wl.Annotations[QueuedAtAnnotation]; found {
		if at, err := time.Parse(time.RFC3339, value); err == nil {
			return &metav1.Time{Time: at}
		}
	}
	return &wl.CreationTimestamp
}
