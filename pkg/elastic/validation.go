package elastic

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/features"
)

var assignmentsPath = field.NewPath("status", "admission", "podSetAssignments")

// Validate checks the elastic fields of a Workload. old is nil on creation.
// The checks of an admission do not depend on the feature gate, so that a shrink can complete after it is turned off.
func Validate(wl, old *kueue.Workload) field.ErrorList {
	errs := append(validatePodSets(wl), validateHints(wl, old)...)
	if wl.Status.Admission == nil {
		return errs
	}
	hasGrown := sync.OnceValue(func() bool { return holdsMore(wl, old) })
	for i := range wl.Status.Admission.PodSetAssignments {
		assignment, path := &wl.Status.Admission.PodSetAssignments[i], assignmentsPath.Index(i)
		switch h, found := holdingNamed(wl, assignment.Name); {
		case found:
			before, existed := holdingNamed(old, assignment.Name)
			errs = append(errs, validateHolding(h, path)...)
			if existed {
				errs = append(errs, validateChange(h, before, path, hasGrown)...)
			}
		case assignment.BusyCount != nil || assignment.IdleCount != nil || assignment.ReclaimTargetCount != nil || assignment.ReclaimDeadline != nil || assignment.FoldedTopUp != nil || assignment.GrownAt != nil:
			errs = append(errs, field.Forbidden(path, "busyCount, idleCount, reclaimTargetCount, reclaimDeadline, foldedTopUp and grownAt need a podSet with downscale or initialCount"))
		}
	}
	return errs
}

// validateHints lets a Workload keep the fields that it got while the gate was on.
func validateHints(wl, old *kueue.Workload) field.ErrorList {
	var errs field.ErrorList
	if !features.Enabled(features.PartialPreemption) && (old == nil || len(hintFields(old)) == 0) {
		for _, path := range hintFields(wl) {
			errs = append(errs, field.Forbidden(path, "needs the feature gate PartialPreemption; turn that on, or remove the field"))
		}
	}
	for i := range wl.Spec.PodSets {
		if len(wl.Spec.PodSets[i].RequiredFlavors) > 0 && len(wl.Spec.PodSets) > 1 {
			errs = append(errs, field.Forbidden(field.NewPath("spec", "podSets").Index(i).Child("requiredFlavors"), "is for top-ups, which have one podSet; remove the field"))
		}
	}
	return errs
}

func hintFields(wl *kueue.Workload) (paths []*field.Path) {
	spec := field.NewPath("spec")
	note := func(isSet bool, parent *field.Path, name string) {
		if isSet {
			paths = append(paths, parent.Child(name))
		}
	}
	note(wl.Spec.QueuedAt != nil, spec, "queuedAt")
	note(wl.Spec.FinalRequests != nil, spec, "finalRequests")
	note(wl.Spec.OwnTopUps != nil, spec, "ownTopUps")
	for i := range wl.Spec.PodSets {
		podSet, path := &wl.Spec.PodSets[i], spec.Child("podSets").Index(i)
		note(podSet.PodsPerMember != nil, path, "podsPerMember")
		note(len(podSet.RequiredFlavors) > 0, path, "requiredFlavors")
	}
	return paths
}

func holdingNamed(wl *kueue.Workload, name kueue.PodSetReference) (Holding, bool) {
	for i := 0; wl != nil && i < len(wl.Spec.PodSets); i++ {
		if wl.Spec.PodSets[i].Name == name {
			return HoldingAt(wl, i)
		}
	}
	return Holding{}, false
}

func validatePodSets(wl *kueue.Workload) field.ErrorList {
	if !Is(wl) {
		return nil
	}
	var errs field.ErrorList
	for i := range wl.Spec.PodSets {
		podSet, path := &wl.Spec.PodSets[i], field.NewPath("spec", "podSets").Index(i)
		initialCount := ptr.Deref(podSet.InitialCount, podSet.Count)
		if initialCount > podSet.Count {
			errs = append(errs, field.Invalid(path.Child("initialCount"), initialCount, fmt.Sprintf("must be at most count (%d)", podSet.Count)))
		}
		// An autoscaler may take the count of a slice below its floor.
		if podSet.Downscale != nil && podSet.Downscale.MinCount > podSet.Count && wl.Annotations[constants.ElasticJobAnnotation] == "" {
			errs = append(errs, field.Invalid(path.Child("downscale", "minCount"), podSet.Downscale.MinCount, fmt.Sprintf("must be at most count (%d)", podSet.Count)))
		}
		if podSet.MinCount != nil {
			errs = append(errs, field.Forbidden(path.Child("minCount"), "partial admission cannot be combined with downscale or initialCount; remove one of them"))
		}
	}
	return errs
}

func validateHolding(h Holding, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	if busy := ptr.Deref(h.BusyCount, 0); busy > h.Held() {
		errs = append(errs, field.Invalid(path.Child("busyCount"), busy, fmt.Sprintf("must be at most count (%d)", h.Held())))
	}
	if idle, most := ptr.Deref(h.IdleCount, 0), h.Held()-ptr.Deref(h.BusyCount, 0); idle > max(0, most) {
		errs = append(errs, field.Invalid(path.Child("idleCount"), idle, fmt.Sprintf("must be at most count less busyCount (%d)", most)))
	}
	if (h.ReclaimTargetCount == nil) != (h.ReclaimDeadline == nil) {
		errs = append(errs, field.Required(path, "reclaimTargetCount and reclaimDeadline must be set and cleared together"))
	}
	if target := h.ReclaimTargetCount; target != nil && (h.PodSet.Downscale == nil || *target < h.Floor() || *target > h.Held()) {
		errs = append(errs, field.Invalid(path.Child("reclaimTargetCount"), *target,
			fmt.Sprintf("needs a podSet with downscale, and must be between its floor (%d) and count (%d)", h.Floor(), h.Held())))
	}
	return errs
}

func validateChange(h, before Holding, path *field.Path, holdsMore func() bool) field.ErrorList {
	var errs field.ErrorList
	if h.Held() > before.Held() && (h.Held() > h.PodSet.Count || ptr.Equal(h.FoldedTopUp, before.FoldedTopUp) && holdsMore()) {
		errs = append(errs, field.Invalid(path.Child("count"), h.Held(),
			fmt.Sprintf("may rise only with a new foldedTopUp or with the quota of another podSet, and to at most the podSet's count (%d)", h.PodSet.Count)))
	}
	if before.Held() == 0 {
		return errs
	}
	if !equality.Semantic.DeepEqual(h.Flavors, before.Flavors) {
		errs = append(errs, field.Forbidden(path.Child("flavors"), "cannot change while any Pod is held"))
	}
	if !equality.Semantic.DeepEqual(h.ResourceUsage, scaled(before.ResourceUsage, before.Held(), h.Held())) {
		errs = append(errs, field.Invalid(path.Child("resourceUsage"), h.ResourceUsage, "must change in proportion to count"))
	}
	return errs
}

// holdsMore reports whether the PodSets together hold more of any flavor's resource than before, or one has gained Pods that are charged nothing.
func holdsMore(wl, old *kueue.Workload) bool {
	gained := map[[2]string]resource.Quantity{}
	for _, h := range Holdings(wl) {
		before, existed := holdingNamed(old, h.Name)
		if !existed || h.Held() > before.Held() && len(h.ResourceUsage) == 0 {
			return true
		}
		for name, amount := range scaled(h.ResourceUsage, h.Held(), min(h.Held(), Remaining(wl, h.PodSet))) {
			key := [2]string{string(h.Flavors[name]), string(name)}
			amount.Add(gained[key])
			gained[key] = amount
		}
		for name, amount := range scaled(before.ResourceUsage, before.Held(), min(before.Held(), Remaining(old, before.PodSet))) {
			key := [2]string{string(before.Flavors[name]), string(name)}
			total := gained[key]
			total.Sub(amount)
			gained[key] = total
		}
	}
	return slices.ContainsFunc(slices.Collect(maps.Values(gained)), func(amount resource.Quantity) bool { return amount.Sign() > 0 })
}

// AdmissionToCompare returns the old admission with the changes that Validate judges, for the check that nothing else has changed.
func AdmissionToCompare(wl, old *kueue.Workload) *kueue.Admission {
	if !Is(old) || old.Status.Admission == nil {
		return old.Status.Admission
	}
	old = old.DeepCopy()
	for _, before := range Holdings(old) {
		if h, found := holdingNamed(wl, before.Name); found {
			before.Count, before.ResourceUsage, before.Flavors, before.IdleCount = h.Count, h.ResourceUsage, h.Flavors, h.IdleCount
			before.BusyCount, before.ReclaimTargetCount, before.ReclaimDeadline, before.FoldedTopUp = h.BusyCount, h.ReclaimTargetCount, h.ReclaimDeadline, h.FoldedTopUp
			before.GrownAt = h.GrownAt
		}
	}
	return old.Status.Admission
}

// PodSetsToCompare returns the PodSets that an update must leave as they are while the Workload holds quota. A PodSet that has an
// initial count may raise its count, which changes nothing that it holds. An evicted Workload may change its initial
// counts: the scheduler sees it as soon as its quota is back, so they must be right by then.
func PodSetsToCompare(wl, old *kueue.Workload) []kueue.PodSet {
	if len(wl.Spec.PodSets) != len(old.Spec.PodSets) || !Is(old) {
		return old.Spec.PodSets
	}
	podSets, isEvicted := slices.Clone(old.Spec.PodSets), meta.IsStatusConditionTrue(old.Status.Conditions, kueue.WorkloadEvicted)
	for i := range podSets {
		podSet := &wl.Spec.PodSets[i]
		if podSet.InitialCount == nil || podSets[i].InitialCount == nil {
			continue
		}
		if isEvicted {
			podSets[i].InitialCount = podSet.InitialCount
		}
		if h, holds := HoldingAt(old, i); holds && h.Count != nil && Remaining(old, h.PodSet) == h.PodSet.Count {
			podSets[i].Count = max(podSets[i].Count, podSet.Count)
		}
	}
	return podSets
}
