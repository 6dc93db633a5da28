package plan

import (
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
)

// A leftover is a Pod that has not ended although its attempt has. Tekton leaves one behind when a container cannot be
// configured, when a step is killed while later ones wait for it, and when a task with a sidecar is retried or cancelled.

// Stopping ends a Pod by lowering its activeDeadlineSeconds, which keeps its logs and its status.
type Stopping struct {
	Pod             *corev1.Pod
	DeadlineSeconds int64
}

// settleTime lets a Pod that ends with its attempt show that, in a cache that may lag behind the TaskRun's.
const settleTime = 3 * time.Second

// endedAttempt returns the status of the Pod's attempt if that has ended, or nil.
func (m *member) endedAttempt(pod *corev1.Pod) *tektonv1.TaskRunStatus {
	if m.taskRun == nil || !metav1.IsControlledBy(pod, m.taskRun) {
		return nil
	}
	status := &m.taskRun.Status
	for i := range status.RetriesStatus {
		if status.RetriesStatus[i].PodName == pod.Name {
			return &status.RetriesStatus[i]
		}
	}
	if m.taskRun.IsDone() {
		return status
	}
	return nil
}

// waitsForLostPod reports whether the attempt's Pod is on a lost node. Tekton makes no other for as long as that one exists.
func (m *member) waitsForLostPod(pod *corev1.Pod, now time.Time) bool {
	return IsLive(pod) && isLost(pod, now) && !isHidden(pod) && metav1.IsControlledBy(pod, m.taskRun) && m.endedAttempt(pod) == nil
}

// endLeftover ends the Pod if it is a leftover, and reports whether it is one.
func (p *planner) endLeftover(m *member, pod *corev1.Pod) bool {
	attempt := m.endedAttempt(pod)
	switch {
	case attempt == nil && !p.Overdue:
		return false
	case pod.DeletionTimestamp != nil:
	case awaitsUngating(pod):
		p.Delete = append(p.Delete, pod)
	case !IsLive(pod):
	case attempt == nil || p.elapsed(endOf(attempt), m.patienceWith(pod, attempt)):
		p.stop(pod)
	}
	return true
}

// endOf does not go by the completion time, which Tekton leaves out for some failures.
func endOf(attempt *tektonv1.TaskRunStatus) time.Time {
	if condition := attempt.GetCondition(apis.ConditionSucceeded); condition != nil {
		return condition.LastTransitionTime.Inner.Time
	}
	return time.Time{}
}

// patienceWith lets a Pod end by itself where it is about to. Tekton stops the sidecars of a TaskRun's last attempt only.
func (m *member) patienceWith(pod *corev1.Pod, attempt *tektonv1.TaskRunStatus) time.Duration {
	tektonStopsSidecars := attempt == &m.taskRun.Status && !m.taskRun.IsCancelled() && reasonOf(attempt) != tektonv1.TaskRunReasonTimedOut.String()
	if stepsEnded(pod) && (tektonStopsSidecars || !anyContainer(pod.Status.ContainerStatuses, sidecarPrefix, goesOn)) {
		return timeToStop(pod)
	}
	return settleTime
}

func reasonOf(status *tektonv1.TaskRunStatus) string {
	return status.GetCondition(apis.ConditionSucceeded).GetReason()
}

// stop sets the deadline to the present, so that the Pod itself records when it was told to stop.
func (p *planner) stop(pod *corev1.Pod) {
	start, deadline := pod.Status.StartTime, pod.Spec.ActiveDeadlineSeconds
	if start == nil {
		// No kubelet has taken the Pod up, so it has no log to keep, and a deadline would not stop it.
		p.Delete = append(p.Delete, pod)
		return
	}
	if age := max(1, int64(p.Now.Sub(start.Time).Seconds())); deadline == nil || *deadline > age {
		p.Stop = append(p.Stop, Stopping{Pod: pod, DeadlineSeconds: age})
	} else if p.elapsed(start.Add(time.Duration(*deadline)*time.Second), timeToStop(pod)) {
		// The Pod is still there after its deadline, so its node does not answer.
		p.Delete = append(p.Delete, pod)
	}
}

// noteAwaitedPods finds the Pods that a retry has waited for, for long enough to say so.
func (p *planner) noteAwaitedPods() {
	p.eachMember(func(t *task, m *member) {
		if len(m.gated) > 0 && len(m.live) > 0 && !p.starts(m) && p.elapsed(m.gated[0].CreationTimestamp.Time, settleTime) {
			p.AwaitedPods = append(p.AwaitedPods, AwaitedPod{Task: t.name, Pod: m.live[0].Name})
		}
	})
}

// AwaitedPod is the Pod of an earlier attempt, which has the quota that the task's retry needs.
type AwaitedPod struct{ Task, Pod string }
