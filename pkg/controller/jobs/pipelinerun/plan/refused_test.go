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
			s.addTaskRun(a)
		}
	}
	planCases{
		"if our policy refused it":      {refused(tekton.RequireGatePolicy, 3), "again:a"},
		"but not at once":               {refused(tekton.RequireGatePolicy, 2), ""},
		"nor if a ResourceQuota did it": {refused("compute", 60), ""},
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
