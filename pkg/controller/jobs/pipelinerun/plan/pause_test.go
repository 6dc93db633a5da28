package plan

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/resources"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

// queueOf has a flavor of 2 CPUs for the pool "a", and one of so many for the pool "b".
func queueOf(b string) *diagnosis.Queue {
	quotas := func(name, cpu string) kueue.FlavorQuotas {
		return *utiltestingapi.MakeFlavorQuotas(name).Resource(corev1.ResourceCPU, cpu).Resource(corev1.ResourceMemory, "1Gi").Obj()
	}
	return &diagnosis.Queue{
		Local: &kueue.LocalQueue{}, Cluster: utiltestingapi.MakeClusterQueue("queue").ResourceGroup(quotas("a", "2"), quotas("b", b)).Obj(),
		Flavors: []kueue.ResourceFlavor{*utiltestingapi.MakeResourceFlavor("a").NodeLabel("pool", "a").Obj(), *utiltestingapi.MakeResourceFlavor("b").NodeLabel("pool", "b").Obj()},
	}
}

func (s *State) onPoolA(task string, count, busy int32) {
	s.hold(task, count, busy, 0).Flavors = map[corev1.ResourceName]kueue.ResourceFlavorReference{corev1.ResourceCPU: "a"}
}

func (cases planCases) runOnDemand(t *testing.T) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			s := onDemandRun()
			s.Workload.Spec.QueueName = "queue"
			tc.setup(s)
			expectPlan(t, s, tc.want)
		})
	}
}

func TestARunGivesWay(t *testing.T) {
	stop := func(s *State, name corev1.ResourceName) {
		s.Demand.Stops = []resources.FlavorResource{{Flavor: "a", Resource: name}}
		s.onPoolA("big", 1, 1)
		s.addTaskRun(taskRun("a").Held())
	}
	waits := func(s *State, age time.Duration) {
		s.Workload.Spec.PodSets[1].Template.Spec.Containers[0].Resources = testingrun.Requests("cpu=3")
		s.hold("big", 0, 0, 0)
		s.addTaskRun(taskRun("a").Held())
		s.addTopUp(age, false)
	}
	planCases{
		"it starts nothing more under quota that is claimed": {func(s *State) { stop(s, corev1.ResourceCPU) }, "ask:a=1 admit:"},
		"but goes on where another resource is":              {func(s *State) { stop(s, corev1.ResourceMemory) }, "release:a"},
		"it keeps no task's quota through a custom task":     {func(s *State) { s.delegate("CustomRun") }, "admit:"},
		"unless it reserves all":                             {func(s *State) { s.delegate("CustomRun"); s.Reservation = tekton.AllTasks }, ""},
		"or a task has only just ended": {func(s *State) {
			s.delegate("CustomRun")
			s.addTaskRun(failedA("Failed", 2))
		}, ""},
		"it pauses when it is asked to": {func(s *State) { waits(s, time.Minute); s.Demand.Pauses = true }, "wait:a resize"},
		"but not while a task runs": {func(s *State) {
			waits(s, time.Minute)
			s.Demand.Pauses = true
			s.hold("z", 1, 1, 0)
			s.addTaskRun(taskRun("z"), taskPod("z", "cpu=1", corev1.PodRunning))
		}, "wait:a active"},
		"it waits where its queue can serve its task":   {func(s *State) { waits(s, time.Minute); s.Queue = queueOf("3") }, "wait:a"},
		"and pauses where it cannot":                    {func(s *State) { waits(s, time.Minute); s.Queue = queueOf("2") }, "wait:a resize"},
		"but lets an admin finish an edit":              {func(s *State) { waits(s, 9*time.Second); s.Queue = queueOf("2") }, "wait:a"},
		"it follows its LocalQueue when it needs quota": {func(s *State) { waits(s, 0); s.MovedTo = "other" }, "drop:a resize"},
		"and not before":                                {func(s *State) { s.MovedTo = "other" }, ""},
		"it queues again if a flavor of it is gone":     {func(s *State) { s.Placements, s.LacksFlavor = nil, true }, "resize"},
	}.runOnDemand(t)
}

// unscheduled gives the task "z" a Pod that has found no node of the pool "a" for so long.
func (s *State) unscheduled(seconds int) {
	pod, z := taskPod("z", "cpu=1", corev1.PodPending), taskRun("z")
	pod.Spec.NodeSelector, pod.Annotations = map[string]string{"pool": "a"}, map[string]string{tekton.ReleasedAtAnnotation: ago(seconds).Format(time.RFC3339)}
	pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	z.CreationTimestamp = *ago(1000)
	s.addTaskRun(z, pod)
	s.onPoolA("z", 1, 1)
	s.onPoolA("big", 0, 0)
	s.Queue, s.UnschedulableTimeout = queueOf("1"), time.Minute
}

func (s *State) avoid(value string) {
	s.Workload.Annotations[elasticapi.AvoidFlavorsAnnotation] = value
}

func TestATaskMovesToAnotherFlavor(t *testing.T) {
	planCases{
		"not before its time": {func(s *State) { s.unscheduled(59) }, "active"},
		// The task "big" does not fit the other flavor.
		"with the later tasks that can": {func(s *State) { s.unscheduled(60) }, "avoid:a=a,m=a,z=a active"},
		"at once after a PodsReady timeout": {func(s *State) {
			s.unscheduled(5)
			s.Workload.Status.Conditions = append(s.Workload.Status.Conditions, metav1.Condition{Type: kueue.WorkloadEvicted, Status: metav1.ConditionTrue, Reason: kueue.WorkloadEvictedByPodsReadyTimeout})
		}, "withdraw:z avoid:a=a,m=a,z=a active"},
		"never if that is turned off":            {func(s *State) { s.unscheduled(600); s.UnschedulableTimeout = 0 }, "active"},
		"nor if no other flavor can take it":     {func(s *State) { s.unscheduled(600); s.Queue = queueOf("0") }, "active"},
		"its Pod goes once the Workload says so": {func(s *State) { s.unscheduled(60); s.avoid("z=a") }, "withdraw:z active"},
		"and then its quota": {func(s *State) {
			s.Queue = queueOf("1")
			s.onPoolA("z", 1, 1)
			s.onPoolA("big", 0, 0)
			s.addTaskRun(taskRun("z"), taskPod("z", "cpu=1", gated))
			s.avoid("z=a")
		}, "admit:"},
		"it backs off when it has tried all":     {func(s *State) { s.unscheduled(499); s.avoid("z=b") }, "active"},
		"and then starts over":                   {func(s *State) { s.unscheduled(500); s.avoid("z=b") }, "avoid:a=a,m=a,z=a active"},
		"it comes back if the other flavor goes": {func(s *State) { s.Queue = queueOf("0"); s.avoid("z=a") }, "avoid:"},
	}.runOnDemand(t)
}

func TestAnInterruptibleTaskOutlivesItsNode(t *testing.T) {
	drained := func(s *State, containers string, interruptible bool) {
		pod := deleted(podOfA(corev1.PodRunning, containers), -30)
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue}}
		s.addTaskRun(taskRun("a"), pod)
		s.Settings.AllInterruptible = interruptible
	}
	planCases{
		"through a drain":                {func(s *State) { drained(s, "step-a=running", true) }, "withdraw:a active"},
		"unless its steps have finished": {func(s *State) { drained(s, "step-a=0 sidecar-db=running", true) }, "active"},
		"another task is left to Tekton": {func(s *State) { drained(s, "step-a=running", false) }, "active"},
		"when the node is deleted": {func(s *State) {
			s.addTaskRun(taskRun("a"), podOfA(corev1.PodRunning, "step-a=running"))
			s.Settings.AllInterruptible, s.GoneNodes = true, sets.New("node")
		}, "withdraw:a active"},
	}.run(t)
}
