package taskquota

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// A workflow's Workload has one PodSet for the workflow itself, followed by one for each task.
// The first container of a task's PodSet asks for all that one of its Pods does.

// OwnIndex is the position of the workflow's own PodSet, and FirstTask that of the first task's.
const (
	OwnIndex  = 0
	FirstTask = 1
)

// OwnPodSet returns the PodSet for what the workflow keeps from its start to its end.
func OwnPodSet(podSets []kueue.PodSet) *kueue.PodSet { return &podSets[OwnIndex] }

// TaskPodSets returns the PodSets of the tasks.
func TaskPodSets(podSets []kueue.PodSet) []kueue.PodSet { return podSets[FirstTask:] }

// Requests returns what one Pod of a task's PodSet asks for.
func Requests(podSet *kueue.PodSet) corev1.ResourceList {
	return podSet.Template.Spec.Containers[0].Resources.Requests
}

// Grouped reports whether the PodSet is in the group whose Pods share nodes. Admission fixes that group's flavors.
func Grouped(podSet *kueue.PodSet) bool {
	return podSet.TopologyRequest != nil && podSet.TopologyRequest.PodSetGroupName != nil
}

// Sponsor returns the position of the task that admission reserves a Pod for, and whether there is one.
func Sponsor(podSets []kueue.PodSet) (int, bool) {
	i := slices.IndexFunc(TaskPodSets(podSets), func(podSet kueue.PodSet) bool { return ptr.Deref(podSet.InitialCount, 0) > 0 })
	return FirstTask + i, i >= 0
}

// IsCommon reports whether every node has the resource. A GPU or a licence is not common.
func IsCommon(name corev1.ResourceName) bool {
	return name == corev1.ResourceCPU || name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage || strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}
