package plan

import (
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/podset"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// taskRun makes a TaskRun of the task that its name starts with.
func taskRun(name string) *testingrun.TaskRunWrapper {
	task, _, _ := strings.Cut(name, "-")
	return testingrun.MakeTaskRun(name, task)
}

const gated corev1.PodPhase = "Gated"

func taskPod(taskRun, requests string, phase corev1.PodPhase) corev1.Pod {
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: taskRun, Labels: map[string]string{ManagedByLabel: "tekton"},
			OwnerReferences: []metav1.OwnerReference{{Name: taskRun, UID: types.UID(taskRun), Controller: new(true)}},
		},
		Spec:   corev1.PodSpec{Containers: []corev1.Container{{Resources: testingrun.Requests(requests)}}},
		Status: corev1.PodStatus{Phase: phase},
	}
	if phase == gated {
		pod.Status.Phase, pod.Spec.SchedulingGates = corev1.PodPending, []corev1.PodSchedulingGate{{Name: tekton.SchedulingGate}}
	}
	return pod
}

func podSet(name string, count int, cpu string) kueue.PodSet {
	return *utiltestingapi.MakePodSet(kueue.PodSetReference(name), count).Request(corev1.ResourceCPU, cpu).Obj()
}

// addTaskRun adds a TaskRun and the run's reference to it.
func (s *State) addTaskRun(wrapper *testingrun.TaskRunWrapper, pods ...corev1.Pod) {
	task, _, _ := strings.Cut(wrapper.Name, "-")
	s.TaskRuns, s.TaskPods = append(s.TaskRuns, wrapper.TaskRun), append(s.TaskPods, pods...)
	s.Run.Status.ChildReferences = append(s.Run.Status.ChildReferences,
		tektonv1.ChildStatusReference{TypeMeta: runtime.TypeMeta{Kind: "TaskRun"}, Name: wrapper.Name, PipelineTaskName: task})
}

// delegate has the run start a task that has no Pod of its own.
func (s *State) delegate(kind string) {
	s.Run.Status.ChildReferences = append(s.Run.Status.ChildReferences, tektonv1.ChildStatusReference{TypeMeta: runtime.TypeMeta{Kind: kind}, Name: "other", PipelineTaskName: "other"})
}

// admit gives the Workload what it asks for, in the pool "a".
func (s *State) admit() {
	wl := s.Workload
	wl.Status.Admission, s.Placements = &kueue.Admission{}, nil
	wl.Status.Conditions = []metav1.Condition{
		{Type: kueue.WorkloadQuotaReserved, Status: metav1.ConditionTrue, ObservedGeneration: wl.Generation},
		{Type: kueue.WorkloadAdmitted, Status: metav1.ConditionTrue},
	}
	for _, podSet := range wl.Spec.PodSets {
		count := elastic.Remaining(wl, &podSet)
		wl.Status.Admission.PodSetAssignments = append(wl.Status.Admission.PodSetAssignments, kueue.PodSetAssignment{Name: podSet.Name, Count: &count})
		s.Placements = append(s.Placements, podset.PodSetInfo{Name: podSet.Name, Count: count, NodeSelector: map[string]string{"pool": "a"}})
	}
}

func (s *State) evict() {
	s.Workload.Status.Conditions = append(s.Workload.Status.Conditions, metav1.Condition{Type: kueue.WorkloadEvicted, Status: metav1.ConditionTrue})
}

func (s *State) dropQuota() {
	s.Workload.Status.Admission, s.Workload.Status.Conditions, s.Placements = nil, nil, nil
}
