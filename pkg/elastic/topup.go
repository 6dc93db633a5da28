package elastic

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

var workloadKind = kueue.SchemeGroupVersion.WithKind("Workload")

// ParentOf returns the owner of a top-up, or nil for any other Workload.
func ParentOf(wl *kueue.Workload) *metav1.OwnerReference {
	if _, labelled := wl.Labels[elasticapi.TopUpLabel]; labelled {
		if owner := metav1.GetControllerOfNoCopy(wl); owner != nil && owner.Kind == workloadKind.Kind {
			return owner
		}
	}
	return nil
}

// IsTopUp reports whether the Workload only asks for more quota for another.
func IsTopUp(wl *kueue.Workload) bool { return ParentOf(wl) != nil }

// Asked returns the one PodSet of a top-up, which has the name of the parent's PodSet that it is for.
func Asked(topUp *kueue.Workload) *kueue.PodSet { return &topUp.Spec.PodSets[0] }

// CountsAs returns what the Workload adds to a count of Workloads. A top-up is a part of one that is counted already.
func CountsAs(wl *kueue.Workload) int {
	if IsTopUp(wl) {
		return 0
	}
	return 1
}

// IsListed reports whether a listing shows the Workload. It shows top-ups only if its selector asks about them.
func IsListed(wl *kueue.Workload, selector string) bool {
	return !IsTopUp(wl) || strings.Contains(selector, elasticapi.TopUpLabel)
}

// IsRegaining reports whether the Workload is a top-up for Pods that preemption took.
func IsRegaining(wl *kueue.Workload) bool {
	purpose := wl.Labels[elasticapi.TopUpLabel]
	return (purpose == elasticapi.TopUpRegain || purpose == elasticapi.TopUpResume) && IsTopUp(wl)
}

// TopUpName is fixed, so that a PodSet never has two top-ups.
func TopUpName(parent *kueue.Workload, podSet kueue.PodSetReference) string {
	const longestPrefix = 200
	prefix := strings.TrimRight(parent.Name[:min(len(parent.Name), longestPrefix)], ".-")
	return fmt.Sprintf("%s-top-up-%.5x", prefix, sha256.Sum256([]byte(string(parent.UID)+"/"+string(podSet))))
}

// NewRegainingTopUp returns a top-up for Pods that preemption took from a job.
func NewRegainingTopUp(parent *kueue.Workload, h Holding, count int32) *kueue.Workload {
	// Pinned even if nothing is held, because the job's Pod template already selects the flavor's nodes.
	return NewTopUp(parent, h.PodSet, count, elasticapi.TopUpRegain, h.Flavors)
}

// NewTopUp returns a Workload that asks for up to count more Pods of a PodSet, and at least one step.
func NewTopUp(parent *kueue.Workload, of *kueue.PodSet, count int32, purpose string, flavors map[corev1.ResourceName]kueue.ResourceFlavorReference) *kueue.Workload {
	podSet := kueue.PodSet{Name: of.Name, Template: *of.Template.DeepCopy(), Count: count, RequiredFlavors: maps.Clone(flavors)}
	if step := Step(of); step < count {
		podSet.MinCount = &step
	}
	topUp := &kueue.Workload{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: parent.Namespace, Name: TopUpName(parent, of.Name),
			Labels:      map[string]string{elasticapi.TopUpLabel: purpose},
			Annotations: map[string]string{elasticapi.TopUpAdmissionAnnotation: admissionID(parent), elasticapi.TopUpForAnnotation: fmt.Sprintf("%s/%s", jobOf(parent), of.Name)},
			OwnerReferences: []metav1.OwnerReference{{
				APIVersion: workloadKind.GroupVersion().String(), Kind: workloadKind.Kind, Name: parent.Name, UID: parent.UID, Controller: new(true),
			}},
		},
		Spec: kueue.WorkloadSpec{
			PodSets: []kueue.PodSet{podSet}, QueueName: parent.Spec.QueueName, QueuedAt: hints.QueuedAt(parent).DeepCopy(),
			Priority: parent.Spec.Priority, PriorityClassRef: parent.Spec.PriorityClassRef,
		},
	}
	for _, key := range []string{constants.PriorityBoostAnnotationKey, hints.CreatedAtAnnotation} {
		if value, found := parent.Annotations[key]; found {
			topUp.Annotations[key] = value
		}
	}
	if avoided := avoidedFor(parent, of.Name); avoided != "" {
		topUp.Annotations[elasticapi.AvoidFlavorsAnnotation] = avoided
	}
	if hints.HasFinalRequests(parent) {
		topUp.Spec.FinalRequests = new(true)
	}
	return topUp
}

// admissionID differs between any two admissions of a Workload. A top-up records it, because an eviction
// erases foldedTopUp, and the top-up's quota could otherwise be added to the next admission as well.
func admissionID(wl *kueue.Workload) string {
	var reserved, evictions int64
	if condition := meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved); condition != nil {
		reserved = condition.LastTransitionTime.Unix()
	}
	if wl.Status.SchedulingStats != nil {
		for _, entry := range wl.Status.SchedulingStats.Evictions {
			evictions += int64(entry.Count)
		}
	}
	return fmt.Sprintf("%s/%d/%d", wl.UID, reserved, evictions)
}

// MadeFor reports whether the top-up was made for the parent's present admission.
func MadeFor(topUp, parent *kueue.Workload) bool {
	return topUp.Annotations[elasticapi.TopUpAdmissionAnnotation] == admissionID(parent)
}

// SamePriority reports whether the top-up still has its parent's priority.
func SamePriority(topUp, parent *kueue.Workload) bool {
	return ptr.Equal(topUp.Spec.Priority, parent.Spec.Priority) &&
		topUp.Annotations[constants.PriorityBoostAnnotationKey] == parent.Annotations[constants.PriorityBoostAnnotationKey]
}

// Folded reports whether the parent's counts include the top-up's quota.
func Folded(topUp, parent *kueue.Workload) bool {
	uid := string(topUp.UID)
	return parent.Status.Admission != nil && slices.ContainsFunc(parent.Status.Admission.PodSetAssignments, func(assignment kueue.PodSetAssignment) bool {
		return ptr.Equal(assignment.FoldedTopUp, &uid)
	})
}

// Fold adds an admitted top-up to the holding, in whole steps or up to all that the job can use. It returns the Pods gained.
func Fold(parent *kueue.Workload, h Holding, topUp *kueue.Workload) int32 {
	granted := &topUp.Status.Admission.PodSetAssignments[0]
	grantedCount, held := ptr.Deref(granted.Count, Asked(topUp).Count), h.Held()
	gained := max(0, Remaining(parent, h.PodSet)-held)
	if grantedCount < gained {
		gained = grantedCount - grantedCount%Step(h.PodSet)
	}
	if held == 0 {
		h.Flavors, h.ResourceUsage = granted.Flavors, scaled(granted.ResourceUsage, grantedCount, gained)
	} else {
		h.ResourceUsage = scaled(h.ResourceUsage, held, held+gained)
	}
	h.Count, h.FoldedTopUp = new(held+gained), new(string(topUp.UID))
	if reserved := meta.FindStatusCondition(topUp.Status.Conditions, kueue.WorkloadQuotaReserved); reserved != nil && gained > 0 {
		h.GrownAt = reserved.LastTransitionTime.DeepCopy()
	}
	return gained
}

// RoundToStep lowers the count that partial admission tries for a top-up, so that nobody is preempted for a part of a step.
func RoundToStep(wl *kueue.Workload, counts []int32) []int32 {
	if step := ptr.Deref(Asked(wl).MinCount, 0); step > 1 && IsTopUp(wl) {
		return []int32{counts[0] - counts[0]%step}
	}
	return counts
}

// AllowsFlavor reports whether the Workload may take the resource from the flavor.
func AllowsFlavor(wl *kueue.Workload, name corev1.ResourceName, flavor kueue.ResourceFlavorReference) bool {
	if required, found := Asked(wl).RequiredFlavors[name]; found {
		return required == flavor
	}
	for pin := range strings.SplitSeq(wl.Annotations[elasticapi.TopUpFlavorsAnnotation], ",") {
		if pinned, found := strings.CutPrefix(pin, string(name)+"="); found {
			return pinned == string(flavor)
		}
	}
	return true
}

// AddSchedulingShape adds what makes the scheduler treat the Workload differently from another with the same PodSets.
func AddSchedulingShape(shape map[string]any, wl *kueue.Workload) {
	if counts := InitialCounts(wl); counts != nil {
		shape["initialCounts"] = counts
	}
	// A claim holds a new Workload back where it lets a started workflow through.
	if Continues(wl) {
		shape["continues"] = true
	}
	if hints.IsPaced(wl) {
		shape["paced"] = true
	}
	if avoided := wl.Annotations[elasticapi.AvoidFlavorsAnnotation]; avoided != "" {
		shape["avoided"] = avoided
	}
	if IsTopUp(wl) {
		shape["topUp"] = []any{wl.Labels[elasticapi.TopUpLabel], Asked(wl).RequiredFlavors, wl.Annotations[elasticapi.TopUpFlavorsAnnotation]}
	}
	// Where one task does not fit, the scheduler then skips the others of its size. It would try each whenever any task ends.
	if podSets, ok := shape["podSets"].([]map[string]any); ok && IsForTask(wl) {
		delete(podSets[0], "name")
	}
}
