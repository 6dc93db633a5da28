package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
)

// This file says what can be told from one Pod alone.

// These are Tekton's. Its own constants are in a package that imports registry clients.
const (
	stepPrefix      = "step-"
	sidecarPrefix   = "sidecar-"
	readyAnnotation = "tekton.dev/ready"
)

// kubeletMargin is how long after a Pod's grace period a kubelet that is alive may take to report the Pod's end.
const kubeletMargin = 15 * time.Second

// IsGated reports whether the Pod still has our scheduling gate.
func IsGated(pod *corev1.Pod) bool { return utilpod.HasGate(pod, tekton.SchedulingGate) }

// IsLive reports whether the Pod may be scheduled, and has not ended.
func IsLive(pod *corev1.Pod) bool { return !IsGated(pod) && !utilpod.IsTerminated(pod) }

// UsesQuota is IsLive, except for a deleted Pod whose grace period is over. Its node is lost, and may never report its end.
func UsesQuota(pod *corev1.Pod, now time.Time) bool { return IsLive(pod) && !isLost(pod, now) }

// Occupies reports whether a Pod of the Workload's run counts as running. Under a lock a lost Pod does, because it may still be at work.
func Occupies(pod *corev1.Pod, wl *kueue.Workload, now time.Time) bool {
	return UsesQuota(pod, now) || IsLive(pod) && locks.RecordOf(wl) != nil
}

// A deletion timestamp is the end of the grace period.
func isLost(pod *corev1.Pod, now time.Time) bool {
	return pod.DeletionTimestamp != nil && now.Sub(pod.DeletionTimestamp.Time) >= kubeletMargin
}

// timeToStop is the longest that a kubelet that is alive takes to stop the Pod and say so.
func timeToStop(pod *corev1.Pod) time.Duration {
	return time.Duration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))*time.Second + kubeletMargin
}

// ClaimsOf returns the names of the Pod's PersistentVolumeClaims.
func ClaimsOf(pod *corev1.Pod) (names []string) {
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			names = append(names, volume.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// isHidden reports whether the Pod is being withdrawn.
func isHidden(pod *corev1.Pod) bool {
	_, visible := pod.Labels[ManagedByLabel]
	return !visible
}

func awaitsUngating(pod *corev1.Pod) bool {
	return IsGated(pod) && pod.DeletionTimestamp == nil && !utilpod.IsTerminated(pod)
}

// hasStarted reports whether the Pod's status shows a container that has started.
func hasStarted(pod *corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodPending || slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
		return status.State.Running != nil || status.State.Terminated != nil
	})
}

// stepsMayRun reports whether nothing holds the first step back. The status cannot tell: a kubelet reports only once it has
// started every container. Tekton marks a Pod as ready when it runs, or from the beginning under some feature flags.
func stepsMayRun(pod *corev1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Annotations[readyAnnotation] != ""
}

// anyContainer reports whether a step, or a sidecar, is in such a state.
func anyContainer(statuses []corev1.ContainerStatus, prefix string, is func(corev1.ContainerState) bool) bool {
	return slices.ContainsFunc(statuses, func(status corev1.ContainerStatus) bool {
		return strings.HasPrefix(status.Name, prefix) && is(status.State)
	})
}

func goesOn(state corev1.ContainerState) bool { return state.Terminated == nil }

func stepsEnded(pod *corev1.Pod) bool {
	return len(pod.Status.ContainerStatuses) > 0 && !anyContainer(pod.Status.ContainerStatuses, stepPrefix, goesOn)
}

// hasVerdict reports whether the Pod already shows how its attempt ends. Tekton must get to see that.
func hasVerdict(pod *corev1.Pod) bool {
	failed := func(state corev1.ContainerState) bool {
		return state.Terminated != nil && (state.Terminated.ExitCode != 0 || state.Terminated.Reason == "OOMKilled")
	}
	cannotStart := func(state corev1.ContainerState) bool {
		return state.Waiting != nil && slices.Contains([]string{"CreateContainerConfigError", "CreateContainerError", "InvalidImageName"}, state.Waiting.Reason)
	}
	all := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	return stepsEnded(pod) || anyContainer(all, stepPrefix, failed) || anyContainer(all, stepPrefix, cannotStart) || anyContainer(all, sidecarPrefix, cannotStart)
}

// IsDisruptionTarget reports whether Kubernetes is stopping the Pod, as for a drain.
func IsDisruptionTarget(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue
	})
}

// UnschedulableCause says why a Pod that may be scheduled has no node, or returns "".
func UnschedulableCause(pod *corev1.Pod) string {
	for _, c := range pod.Status.Conditions {
		if IsLive(pod) && c.Type == corev1.PodScheduled && c.Reason == corev1.PodReasonUnschedulable {
			return cmp.Or(c.Message, c.Reason)
		}
	}
	return ""
}

func isUnschedulable(pod corev1.Pod) bool { return UnschedulableCause(&pod) != "" }

// startPatience is how long a Pod may take to start with no sign of what it waits for. Most of that is the pull of its images.
const startPatience = time.Minute

// HoldUp says why a Pod that has quota and is not unschedulable has not started, or returns "" and how long that stays so by itself.
func HoldUp(pod *corev1.Pod, now time.Time) (cause string, recheck time.Duration) {
	if !IsLive(pod) || pod.DeletionTimestamp != nil || isUnschedulable(*pod) {
		return "", 0
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := status.State.Waiting; waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason) {
			return strings.TrimSuffix(fmt.Sprintf("container %s is in %s: %s", status.Name, waiting.Reason, waiting.Message), ": "), 0
		}
	}
	released, err := time.Parse(time.RFC3339, pod.Annotations[tekton.ReleasedAtAnnotation])
	if err != nil {
		released = pod.CreationTimestamp.Time
	}
	switch left := startPatience - now.Sub(released); {
	case pod.Status.Phase != corev1.PodPending:
		return "", 0
	case len(pod.Spec.SchedulingGates) > 0:
		return "it has the scheduling gate " + pod.Spec.SchedulingGates[0].Name, 0
	case left > 0:
		return "", left
	case pod.Spec.NodeName == "":
		return fmt.Sprintf("the scheduler %q has not looked at it", pod.Spec.SchedulerName), 0
	}
	return fmt.Sprintf("node %s is still pulling its images, mounting its volumes or running its init containers", pod.Spec.NodeName), 0
}
