// Package elastic has the arithmetic of a Workload whose held counts move while it stays admitted.
// Kueue's own packages call it, so it imports only API types, constants and feature gates.
package elastic

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

const defaultTimeoutSeconds = 300

func moves(podSet *kueue.PodSet) bool { return podSet.Downscale != nil || podSet.InitialCount != nil }

// Is reports whether the held count of any of the Workload's PodSets can move.
func Is(wl *kueue.Workload) bool {
	for i := range wl.Spec.PodSets {
		if moves(&wl.Spec.PodSets[i]) {
			return true
		}
	}
	return false
}

// Step returns how many of the PodSet's Pods come and go together.
func Step(podSet *kueue.PodSet) int32 {
	if podSet.Downscale == nil {
		return 1
	}
	return max(1, ptr.Deref(podSet.Downscale.Step, 1))
}

// Timeout returns how long the job has to stop Pods of a PodSet that has the downscale flag.
func Timeout(podSet *kueue.PodSet) time.Duration {
	return time.Duration(ptr.Deref(podSet.Downscale.TimeoutSeconds, defaultTimeoutSeconds)) * time.Second
}

// Holding is one PodSet of an admitted Workload. It points into the Workload.
type Holding struct {
	PodSet *kueue.PodSet
	*kueue.PodSetAssignment
}

// Holdings returns the PodSets whose held count can move, or nothing if the Workload holds no quota.
func Holdings(wl *kueue.Workload) []Holding {
	var holdings []Holding
	for i := range wl.Spec.PodSets {
		if holding, found := HoldingAt(wl, i); found {
			holdings = append(holdings, holding)
		}
	}
	return holdings
}

// HoldingAt is Holdings for the PodSet at an index.
func HoldingAt(wl *kueue.Workload, index int) (Holding, bool) {
	podSet := &wl.Spec.PodSets[index]
	if wl.Status.Admission == nil || !moves(podSet) {
		return Holding{}, false
	}
	assignments := wl.Status.Admission.PodSetAssignments
	for offset := range assignments {
		// The assignments are nearly always in the order of the PodSets.
		if i := (index + offset) % len(assignments); assignments[i].Name == podSet.Name {
			return Holding{PodSet: podSet, PodSetAssignment: &assignments[i]}, true
		}
	}
	return Holding{}, false
}

// Held returns how many Pods there is quota for.
func (h Holding) Held() int32 { return ptr.Deref(h.Count, h.PodSet.Count) }

// Allowed returns how many Pods the job should run.
func (h Holding) Allowed() int32 {
	return min(h.Held(), ptr.Deref(h.ReclaimTargetCount, math.MaxInt32))
}

// Floor returns the count that shrinking must leave.
func (h Holding) Floor() int32 {
	if h.PodSet.Downscale == nil {
		return h.Held()
	}
	return max(h.PodSet.Downscale.MinCount, ptr.Deref(h.BusyCount, 0))
}

// RequestShrink asks the job to shrink to target. It never takes back an earlier request.
func (h Holding) RequestShrink(target int32, now time.Time) {
	if target < h.Allowed() {
		h.ReclaimTargetCount, h.ReclaimDeadline = &target, &metav1.Time{Time: now.Add(Timeout(h.PodSet))}
	}
}

// Lower gives back all quota above count, which must be at most Allowed. That completes any shrink.
func (h Holding) Lower(count int32) {
	h.ResourceUsage = scaled(h.ResourceUsage, h.Held(), count)
	h.Count, h.ReclaimTargetCount, h.ReclaimDeadline = &count, nil, nil
}

// Limits returns the number of Pods allowed for each PodSet that may not run all that it could use.
func Limits(wl *kueue.Workload) map[kueue.PodSetReference]int32 {
	limits := map[kueue.PodSetReference]int32{}
	for _, h := range Holdings(wl) {
		if h.Allowed() < Remaining(wl, h.PodSet) || h.ReclaimTargetCount != nil {
			limits[h.Name] = h.Allowed()
		}
	}
	return limits
}

// MarkBusy is MarkFloors for a job whose floors never rise.
func MarkBusy(wl *kueue.Workload, names []kueue.PodSetReference) (changed bool) {
	return MarkFloors(wl, names, nil)
}

// MarkFloors makes all the Pods of some PodSets busy, and those of a floor that has risen above the PodSet's minCount.
// No others stay busy. It reports whether that is a change.
func MarkFloors(wl *kueue.Workload, allBusy []kueue.PodSetReference, floors map[kueue.PodSetReference]int32) (changed bool) {
	for _, h := range Holdings(wl) {
		var busy *int32
		if floor := min(floors[h.Name], h.Allowed()); slices.Contains(allBusy, h.Name) {
			busy = new(h.Allowed())
		} else if h.PodSet.Downscale != nil && floor > h.PodSet.Downscale.MinCount {
			busy = &floor
		}
		changed = changed || !ptr.Equal(busy, h.BusyCount)
		h.BusyCount = busy
	}
	return changed
}

// CompleteShrinks gives back the quota of each PodSet whose live Pods are down to their target, and reports whether there was one.
func CompleteShrinks(wl *kueue.Workload, live map[kueue.PodSetReference]int32) (changed bool) {
	for _, h := range Holdings(wl) {
		if target := h.Allowed(); h.ReclaimTargetCount != nil && live[h.Name] <= target {
			h.Lower(target)
			changed = true
		}
	}
	return changed
}

// scaled turns the usage of from Pods into that of to Pods.
func scaled(usage corev1.ResourceList, from, to int32) corev1.ResourceList {
	if from == 0 || usage == nil {
		return usage
	}
	result := make(corev1.ResourceList, len(usage))
	for name, total := range usage {
		// Kueue counts CPU in thousandths and all else in units, and each total is a multiple of its count.
		if name == corev1.ResourceCPU {
			result[name] = *resource.NewMilliQuantity(total.MilliValue()/int64(from)*int64(to), total.Format)
		} else {
			result[name] = *resource.NewQuantity(total.Value()/int64(from)*int64(to), total.Format)
		}
	}
	return result
}

// Shrinking reports whether the scheduler waits for any of the Workload's Pods to stop.
func Shrinking(wl *kueue.Workload) bool {
	return slices.ContainsFunc(Holdings(wl), func(h Holding) bool { return h.ReclaimTargetCount != nil })
}

// MadeRoom reports whether an update freed quota or lowered a floor, so that waiting Workloads may now fit.
func MadeRoom(old, wl *kueue.Workload) bool {
	before, after := Holdings(old), Holdings(wl)
	for i := range min(len(before), len(after)) {
		if after[i].Held() < before[i].Held() || after[i].Floor() < before[i].Floor() {
			return true
		}
	}
	return false
}

// Remaining returns how many of the PodSet's Pods the job may still use.
func Remaining(wl *kueue.Workload, podSet *kueue.PodSet) int32 {
	for _, reclaimable := range wl.Status.ReclaimablePods {
		if reclaimable.Name == podSet.Name {
			return max(0, podSet.Count-reclaimable.Count)
		}
	}
	return podSet.Count
}

func initial(wl *kueue.Workload, podSet *kueue.PodSet) int32 {
	return min(Remaining(wl, podSet), ptr.Deref(podSet.InitialCount, podSet.Count))
}

// InitialCounts returns what admission needs of each PodSet, or nil if no PodSet has an initialCount.
func InitialCounts(wl *kueue.Workload) []int32 {
	var counts []int32
	for i := range wl.Spec.PodSets {
		if wl.Spec.PodSets[i].InitialCount != nil {
			counts = make([]int32, len(wl.Spec.PodSets))
			break
		}
	}
	for i := range counts {
		counts[i] = initial(wl, &wl.Spec.PodSets[i])
	}
	return counts
}

// Lost returns how many Pods of a PodSet preemption has taken that the job could still use.
func Lost(wl *kueue.Workload, h Holding) int32 { return max(0, initial(wl, h.PodSet)-h.Held()) }

// Held returns all the quota that a Workload holds, or nil if it holds none. The Workload may be nil.
func Held(wl *kueue.Workload) corev1.ResourceList {
	if wl == nil || wl.Status.Admission == nil || !ptr.Deref(wl.Spec.Active, true) || meta.IsStatusConditionTrue(wl.Status.Conditions, kueue.WorkloadFinished) {
		return nil
	}
	total := corev1.ResourceList{}
	assignments := wl.Status.Admission.PodSetAssignments
	for i := range min(len(assignments), len(wl.Spec.PodSets)) {
		h := Holding{PodSet: &wl.Spec.PodSets[i], PodSetAssignment: &assignments[i]}
		if h.Held() == 0 {
			continue
		}
		for name, amount := range scaled(h.ResourceUsage, h.Held(), min(h.Held(), Remaining(wl, h.PodSet))) {
			amount.Add(total[name])
			total[name] = amount
		}
	}
	return total
}
