package ray

import (
	"cmp"
	"maps"
	"slices"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	rayutils "github.com/ray-project/kuberay/ray-operator/controllers/ray/utils"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic/jobsize"
	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
)

// This file chooses the workers that stop.

// cluster is a Job that is a RayCluster, and so has Pods.
type cluster struct{ *Job }

var (
	_ jobsize.Chooser    = cluster{}
	_ jobsize.Autoscaled = cluster{}
)

func (c cluster) PodLabelSelector() string {
	return rayutils.RayClusterLabelKey + "=" + c.object.GetName()
}

// PodSetOf goes by KubeRay's label. Kueue's is lost when a user applies a new template.
func (cluster) PodSetOf(pod *corev1.Pod) kueue.PodSetReference {
	return kueue.NewPodSetReference(pod.Labels[rayutils.RayNodeGroupLabelKey])
}

func (c cluster) SetWanted(name kueue.PodSetReference, pods int32) {
	if group := c.group(name); group != nil {
		group.Replicas = replicasFor(group, pods)
	}
}

func (c cluster) ChooseSurplus(pods []corev1.Pod) (changed bool) {
	for i := range c.spec.WorkerGroupSpecs {
		group := &c.spec.WorkerGroupSpecs[i]
		if names := surplus(group, pods); !slices.Equal(names, group.ScaleStrategy.WorkersToDelete) {
			group.ScaleStrategy.WorkersToDelete, changed = names, true
		}
	}
	return changed
}

// surplus returns the group's workersToDelete. A name stays until its Pod is gone, because KubeRay
// counts a terminating Pod that is not named as a worker, and would stop another in its place.
func surplus(group *rayv1.WorkerGroupSpec, pods []corev1.Pod) (names []string) {
	replicas, extra := map[string][]*corev1.Pod{}, -int(max(podsIn(group, group.Replicas, 1), podsIn(group, group.MinReplicas, 0)))
	for i := range pods {
		if pod := &pods[i]; pod.Labels[rayutils.RayNodeGroupLabelKey] == group.GroupName && pod.Labels[rayutils.RayNodeTypeLabelKey] == string(rayv1.WorkerNode) {
			key := cmp.Or(pod.Labels[rayutils.RayWorkerReplicaNameKey], pod.Name)
			replicas[key], extra = append(replicas[key], pod), extra+1
		}
	}
	rank := func(key string) int {
		return slices.IndexFunc([]func(*corev1.Pod) bool{
			func(pod *corev1.Pod) bool { return slices.Contains(group.ScaleStrategy.WorkersToDelete, pod.Name) },
			func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil || utilpod.IsTerminated(pod) },
			func(pod *corev1.Pod) bool { return len(pod.Spec.SchedulingGates) > 0 },
			func(pod *corev1.Pod) bool { return pod.Spec.NodeName == "" },
			func(pod *corev1.Pod) bool { return !rayutils.IsRunningAndReady(pod) },
			func(*corev1.Pod) bool { return true },
		}, func(is func(*corev1.Pod) bool) bool { return slices.ContainsFunc(replicas[key], is) })
	}
	ranks, starts := map[string]int{}, map[string]time.Time{}
	for key, hosts := range replicas {
		ranks[key], starts[key] = rank(key), startOf(hosts)
	}
	for _, key := range slices.SortedFunc(maps.Keys(replicas), func(a, b string) int {
		return cmp.Or(ranks[a]-ranks[b], starts[b].Compare(starts[a]), cmp.Compare(a, b))
	}) {
		if extra <= 0 && ranks[key] > 0 {
			break
		}
		for _, pod := range replicas[key] {
			names, extra = append(names, pod.Name), extra-1
		}
	}
	// The autoscaler writes this list too, and its order means nothing.
	if slices.Sort(names); slices.Equal(names, slices.Sorted(slices.Values(group.ScaleStrategy.WorkersToDelete))) {
		return group.ScaleStrategy.WorkersToDelete
	}
	return names
}

// startOf returns since when all the hosts of a replica have been ready, or else there.
func startOf(hosts []*corev1.Pod) (start time.Time) {
	for _, pod := range hosts {
		since := pod.CreationTimestamp.Time
		for _, condition := range pod.Status.Conditions {
			if condition.Type == corev1.PodReady && condition.Status == corev1.ConditionTrue {
				since = condition.LastTransitionTime.Time
			}
		}
		if since.After(start) {
			start = since
		}
	}
	return start
}
