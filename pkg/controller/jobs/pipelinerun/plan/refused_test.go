package plan

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

func TestARefusedPodIsAskedForAgain(t *testing.T) {
	refused := func(by string, secondsAgo int) func(*State) {
		return func(s *State) {
			a := taskRun("a")
			a.Status = attempt(corev1.ConditionUnknown, "ExceededResourceQuota", secondsAgo)
			a.Status.PodName, a.Status.Conditions[0].Message = "", "forbidden: "+by+": exceeded quota"
			a.CreationTimestamp = *ago(100)
			s.addTaskRun(a)
		}
	}
	planCases{
		"if our policy refused it": {refused(tekton.RequireGatePolicy, 3), "again:a"},
		"but not at once":          {refused(tekton.RequireGatePolicy, 2), ""},
		// The TaskRun is 100 seconds old, so its last turn was 40 seconds ago.
		"if a ResourceQuota did, at its next turn":                          {refused("compute", 41), "again:a"},
		"and not between two turns":                                         {refused("compute", 2), ""},
		"a run that cannot give back a part of its quota pauses until then": {refused("compute", 39), "resize"},
	}.run(t)
}

func TestTheGateAloneKeepsAnUncountedMatrixToItsLimit(t *testing.T) {
	s := admittedRun()
	s.Reservation, s.Settings.MaxParallel = tekton.RunOnly, map[string]int32{"m": 2}
	s.Workload.Spec.PodSets, s.Workload.Status.Admission.PodSetAssignments = s.Workload.Spec.PodSets[:1], s.Workload.Status.Admission.PodSetAssignments[:1]
	s.addTaskRun(taskRun("m-0"), taskPod("m-0", "cpu=1", corev1.PodRunning))
	s.addTaskRun(taskRun("m-1"), taskPod("m-1", "cpu=1", gated))
	s.addTaskRun(taskRun("m-2"), taskPod("m-2", "cpu=1", gated))
	expectPlan(t, s, "ungate:m-1 active")
}

func TestATaskThatAResourceQuotaRefusesHoldsNothing(t *testing.T) {
	for want, secondsAgo := range map[string]int{"admit:": 39, "admit:big=1/1/0": 41} {
		s, a := onDemandRun(), taskRun("a")
		a.Status, a.CreationTimestamp = attempt(corev1.ConditionUnknown, "ExceededResourceQuota", secondsAgo), *ago(100)
		a.Status.PodName = ""
		s.addTaskRun(a)
		expectPlan(t, s, want)
	}
}
