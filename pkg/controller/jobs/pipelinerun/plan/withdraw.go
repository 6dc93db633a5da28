package plan

import (
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

// Withdrawing a Pod takes its quota back without failing its task. One plan hides the Pod from Tekton, a later one
// deletes it, and a last one tells Tekton that it is gone. Tekton then makes a new Pod, and uses no retry.

// Restoring shows a hidden Pod to Tekton again.
type Restoring struct {
	Pod *corev1.Pod
	// ManagedBy is the value of the label that was removed.
	ManagedBy string
}

const (
	// pullFailed is the TaskRun's reason for as long as Tekton sees a Pod that cannot pull its image.
	pullFailed = "PullImageFailed"
	// tektonPatience is how long Tekton may take to notice that a Pod is hidden. After that it is taken to be down.
	tektonPatience = 10 * time.Second
)

// canWithdraw reports whether the Pod is one that is still to decide how its attempt ends.
func (m *member) canWithdraw(pod *corev1.Pod) bool {
	return IsLive(pod) && pod.DeletionTimestamp == nil && !isHidden(pod) && m.endedAttempt(pod) == nil && !hasVerdict(pod)
}

// finishWithdrawal takes the next step with a hidden Pod. It cannot stay hidden, because its successor has its name.
func (p *planner) finishWithdrawal(t *task, m *member, pod *corev1.Pod) {
	wanted := m.wantsToRun() && m.endedAttempt(pod) == nil
	switch {
	case pod.DeletionTimestamp != nil:
		if (isLost(pod, p.Now) || p.GoneNodes.Has(pod.Spec.NodeName)) && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 {
			p.ForceDelete = append(p.ForceDelete, pod)
		}
	case wanted && (hasVerdict(pod) || stepsMayRun(pod) && !p.interruptible(t)):
		// The Pod got a node, or ended, after it was hidden and before it could be deleted.
		p.Restore = append(p.Restore, Restoring{Pod: pod, ManagedBy: m.taskRun.Labels[ManagedByLabel]})
	case wanted && ShowsPullBackOff(m.taskRun):
		// Until Tekton has noticed that the Pod is hidden, it may write the states of the steps again.
		hiddenAt, _ := time.Parse(time.RFC3339, pod.Annotations[tekton.WithdrawnAtAnnotation])
		if reasonOf(&m.taskRun.Status) != pullFailed || p.elapsed(hiddenAt, tektonPatience) {
			p.ClearSteps = append(p.ClearSteps, m.taskRun)
		}
	default:
		p.Delete = append(p.Delete, pod)
	}
}

// ShowsPullBackOff reports whether the TaskRun's status has a container that waits to pull its image again.
// For as long as it does, Tekton looks the Pod up, and fails the task if that is gone.
func ShowsPullBackOff(taskRun *tektonv1.TaskRun) bool {
	backsOff := func(state corev1.ContainerState) bool {
		return state.Waiting != nil && state.Waiting.Reason == "ImagePullBackOff"
	}
	return slices.ContainsFunc(taskRun.Status.Steps, func(step tektonv1.StepState) bool { return backsOff(step.ContainerState) }) ||
		slices.ContainsFunc(taskRun.Status.Sidecars, func(sidecar tektonv1.SidecarState) bool { return backsOff(sidecar.ContainerState) })
}

// awaitsNewPod reports whether the TaskRun names a Pod that is gone. Tekton does not see a hidden Pod go, and by then
// it has tried so often to create the next one that it would not try again for up to a minute.
func (m *member) awaitsNewPod() bool {
	return m.wantsToRun() && m.taskRun.Status.PodName != "" &&
		!slices.ContainsFunc(m.pods, func(pod *corev1.Pod) bool { return pod.Name == m.taskRun.Status.PodName })
}
