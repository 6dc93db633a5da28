package plan

import (
	"strings"
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func ago(seconds int) *metav1.Time {
	return &metav1.Time{Time: now.Add(-time.Duration(seconds) * time.Second)}
}

// podOfA has been on a node for 100 seconds. Each container is given as "name=state", where the state is running, an exit code or a reason to wait.
func podOfA(phase corev1.PodPhase, containers string) corev1.Pod {
	pod := taskPod("a", "cpu=1", phase)
	pod.Spec.NodeName, pod.Status.StartTime = "node", ago(100)
	for container := range strings.FieldsSeq(containers) {
		name, state, _ := strings.Cut(container, "=")
		status := corev1.ContainerStatus{Name: name}
		switch state {
		case "running":
			status.State.Running = &corev1.ContainerStateRunning{}
		case "0", "1":
			status.State.Terminated = &corev1.ContainerStateTerminated{ExitCode: int32(state[0] - '0')}
		default:
			status.State.Waiting = &corev1.ContainerStateWaiting{Reason: state}
		}
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, status)
	}
	return pod
}

func attempt(status corev1.ConditionStatus, reason string, secondsAgo int) (attempt tektonv1.TaskRunStatus) {
	attempt.PodName = "a"
	attempt.Conditions = []apis.Condition{{Type: apis.ConditionSucceeded, Status: status, Reason: reason, LastTransitionTime: apis.VolatileTime{Inner: *ago(secondsAgo)}}}
	return attempt
}

func failedA(reason string, secondsAgo int) *testingrun.TaskRunWrapper {
	a := taskRun("a")
	a.Status = attempt(corev1.ConditionFalse, reason, secondsAgo)
	return a
}

// retried gives the task "a" an attempt that failed in this Pod, and a gated Pod for the next.
func (s *State) retried(first corev1.Pod, secondsAgo int) {
	a, retry := taskRun("a"), taskPod("a", "cpu=1", gated)
	a.Status.RetriesStatus = []tektonv1.TaskRunStatus{attempt(corev1.ConditionFalse, "Failed", secondsAgo)}
	retry.Name, retry.CreationTimestamp = "a-retry1", *ago(secondsAgo)
	s.addTaskRun(a, first, retry)
}

func deleted(pod corev1.Pod, graceEndedAgo int) corev1.Pod {
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = ago(graceEndedAgo), new(int64(30))
	return pod
}

type planCases map[string]struct {
	setup func(*State)
	want  string
}

func (cases planCases) run(t *testing.T) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			s := admittedRun()
			tc.setup(s)
			expectPlan(t, s, tc.want)
		})
	}
}

func TestLeftovers(t *testing.T) {
	stuck, sidecarOnly := podOfA(corev1.PodRunning, "step-a=1 step-b=running"), podOfA(corev1.PodRunning, "step-a=1 sidecar-db=running")
	stoppedAt := func(seconds int64) corev1.Pod {
		pod := *stuck.DeepCopy()
		pod.Spec.ActiveDeadlineSeconds = &seconds
		return pod
	}
	planCases{
		"a step that waits for one that was killed is stopped, and counts meanwhile": {func(s *State) { s.addTaskRun(failedA("StepOOM", 5), stuck) }, "stop:a=100 active"},
		"but not before the Pod could have shown its own end":                        {func(s *State) { s.addTaskRun(failedA("StepOOM", 1), stuck) }, "active"},
		"Tekton's own deadline is lowered":                                           {func(s *State) { s.addTaskRun(failedA("StepOOM", 5), stoppedAt(5400)) }, "stop:a=100 active"},
		"a Pod that was told to stop has its grace":                                  {func(s *State) { s.addTaskRun(failedA("StepOOM", 50), stoppedAt(60)) }, "active"},
		"and is deleted if its node does not answer":                                 {func(s *State) { s.addTaskRun(failedA("StepOOM", 50), stoppedAt(55)) }, "delete:a active"},
		"Tekton gets to stop the sidecar of a last attempt":                          {func(s *State) { s.addTaskRun(failedA("Failed", 44), sidecarOnly) }, "active"},
		"but not for ever":                           {func(s *State) { s.addTaskRun(failedA("Failed", 45), sidecarOnly) }, "stop:a=100 active"},
		"it leaves that of a timed-out Pod it keeps": {func(s *State) { s.addTaskRun(failedA("TaskRunTimeout", 5), sidecarOnly) }, "stop:a=100 active"},
		"and that of an attempt that it retries":     {func(s *State) { s.retried(sidecarOnly, 5) }, "stop:a=100 await:a active"},
		"a Pod whose containers have all ended needs no help": {func(s *State) {
			s.retried(podOfA(corev1.PodRunning, "step-a=1"), 5)
		}, "await:a active"},
		"one that no kubelet has taken up is deleted": {func(s *State) {
			s.addTaskRun(failedA("TaskRunTimeout", 5), taskPod("a", "cpu=1", corev1.PodPending))
		}, "delete:a active"},
		"the gated Pod of an attempt that timed out never starts": {func(s *State) { s.retried(taskPod("a", "cpu=1", gated), 5) }, "ungate:a-retry1 delete:a active"},
		"a leftover is stopped, and not withdrawn, when the run is evicted": {func(s *State) {
			s.retried(podOfA(corev1.PodRunning, "step-a=running"), 5)
			s.Settings.Interruptible = []string{"a"}
			s.evict()
		}, "stop:a=100 await:a active"},
		"a deleted Pod counts through its grace period":     {func(s *State) { s.retried(deleted(stuck, 14), 50) }, "await:a active"},
		"and no longer once its node must be taken as lost": {func(s *State) { s.retried(deleted(stuck, 15), 50) }, "ungate:a-retry1 active"},
	}.run(t)
}

func TestATaskWhosePodIsLostDoesNotHoldUpItsMatrix(t *testing.T) {
	for graceEndedAgo, want := range map[int]string{14: "active", 15: "release:m-2 active"} {
		s := admittedRun()
		s.addTaskRun(taskRun("m-0"), deleted(taskPod("m-0", "cpu=1", corev1.PodRunning), graceEndedAgo))
		s.addTaskRun(taskRun("m-1"), taskPod("m-1", "cpu=1", corev1.PodRunning))
		s.addTaskRun(taskRun("m-2").Held())
		expectPlan(t, s, want)
	}
}

func TestWithdrawal(t *testing.T) {
	ready := func(pod corev1.Pod) corev1.Pod {
		pod.Annotations = map[string]string{readyAnnotation: "READY"}
		return pod
	}
	hidden := func(pod corev1.Pod, secondsAgo int) corev1.Pod {
		pod.Labels = nil
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, tekton.WithdrawnAtAnnotation, ago(secondsAgo).Format(time.RFC3339))
		return pod
	}
	evicted := func(interruptible bool, a *testingrun.TaskRunWrapper, pods ...corev1.Pod) func(*State) {
		return func(s *State) {
			if s.addTaskRun(a, pods...); interruptible {
				s.Settings.Interruptible = []string{"a"}
			}
			s.evict()
		}
	}
	backingOff := func(reason string) *testingrun.TaskRunWrapper {
		a := taskRun("a")
		a.Status = attempt(corev1.ConditionUnknown, reason, 0)
		a.Status.Steps = []tektonv1.StepState{{ContainerState: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ImagePullBackOff"}}}}
		return a
	}
	a := taskRun("a")
	creating, pulling := podOfA(corev1.PodPending, "step-a=ContainerCreating"), podOfA(corev1.PodPending, "step-a=ImagePullBackOff")
	running := podOfA(corev1.PodRunning, "step-a=running")
	planCases{
		"a Pod whose steps wait for Tekton's signal is withdrawn": {evicted(false, a, creating), "withdraw:a active"},
		"one whose first step may run unseen is not":              {evicted(false, a, ready(creating)), "active"},
		"unless it has no node":                                   {evicted(false, a, ready(taskPod("a", "cpu=1", corev1.PodPending))), "withdraw:a active"},
		"one that got a node while it was hidden comes back":      {evicted(false, a, hidden(ready(creating), 0)), "restore:a active"},
		"unless it may be interrupted":                            {evicted(true, a, hidden(ready(creating), 0)), "delete:a active"},
		"one that finished while it was hidden comes back too":    {evicted(true, a, hidden(podOfA(corev1.PodSucceeded, "step-a=0"), 60)), "restore:a"},
		"a task whose steps have finished is not interrupted":     {evicted(true, a, podOfA(corev1.PodRunning, "step-a=0 sidecar-db=running")), "active"},
		"nor is one whose step has failed":                        {evicted(true, a, podOfA(corev1.PodRunning, "step-a=1 step-b=running")), "active"},
		"nor one that Tekton is about to fail":                    {evicted(true, a, podOfA(corev1.PodPending, "step-a=CreateContainerError")), "active"},
		"a Pod that cannot pull its image is withdrawn":           {evicted(false, backingOff(pullFailed), pulling), "withdraw:a active"},
		"and stays until Tekton has noticed":                      {evicted(false, backingOff(pullFailed), hidden(pulling, 9)), "active"},
		"then its steps are forgotten before it goes":             {evicted(false, backingOff("Pending"), hidden(pulling, 0)), "clear:a active"},
		"as they are if Tekton is down":                           {evicted(false, backingOff(pullFailed), hidden(pulling, 10)), "clear:a active"},
		"a withdrawn Pod on a lost node makes way":                {evicted(true, a, deleted(hidden(running, 45), 15)), "force:a"},
		"Tekton is woken when the Pod has gone": {func(s *State) {
			gone := taskRun("a").Started(now, time.Minute)
			gone.Status.PodName = "a"
			s.addTaskRun(gone)
		}, "wake:a"},
	}.run(t)
}

func TestEndingWhatTektonDoesNot(t *testing.T) {
	cancelled := func(secondsAgo int, pod corev1.Pod) func(*State) {
		return func(s *State) {
			s.Run.Spec.Status, s.EndDueSince = tektonv1.PipelineRunSpecStatusCancelled, ago(secondsAgo).Time
			s.addTaskRun(taskRun("a"), pod)
		}
	}
	refused := func(forSeconds int, status tektonv1.PipelineRunSpecStatus) func(*State) {
		return func(s *State) {
			s.addTaskRun(taskRun("a").Held())
			s.Run.Spec.Status, s.Refusals = status, map[types.UID]Refusal{"a": {First: ago(100).Time, Last: ago(100 - forSeconds).Time}}
		}
	}
	planCases{
		"Tekton has time to end a run": {cancelled(29, podOfA(corev1.PodRunning, "step-a=running")), "reclaim:m=2 reclaim:z=1 active"},
		"then its Pods are stopped":    {cancelled(30, podOfA(corev1.PodRunning, "step-a=running")), "cancel:a stop:a=100 reclaim:m=2 reclaim:z=1 active"},
		"and its Workload finishes":    {cancelled(30, podOfA(corev1.PodFailed, "step-a=1")), "cancel:a reclaim:m=2 reclaim:z=1 ended"},
		"a run that cannot be updated gives up its quota": {func(s *State) {
			s.addTaskRun(taskRun("a"), podOfA(corev1.PodSucceeded, "step-a=0"))
			s.Frozen = true
		}, "resize"},
		"a refused release is tried again":      {refused(29, ""), "release:a"},
		"until the TaskRun is failed instead":   {refused(30, ""), "fail:a=CouldntStart"},
		"and a refused cancel ends the TaskRun": {refused(30, tektonv1.PipelineRunSpecStatusStoppedRunFinally), "fail:a=TaskRunCancelled"},
	}.run(t)
}

func TestRunIsLookedAtWhenItTimesOut(t *testing.T) {
	s := admittedRun()
	s.Run.Status.StartTime, s.Run.Spec.Timeouts = ago(40), &tektonv1.TimeoutFields{Pipeline: &metav1.Duration{Duration: time.Minute}}
	after := Decide(s).RecheckAfter
	if after != 20*time.Second || EndIsDue(s.Run, now.Add(after-time.Second)) || !EndIsDue(s.Run, now.Add(after)) {
		t.Errorf("the run is looked at after %s, and times out after 20s", after)
	}
}
