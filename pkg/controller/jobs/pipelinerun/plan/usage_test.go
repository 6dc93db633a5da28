package plan

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func TestUsageToRecord(t *testing.T) {
	second := func(n int64) *metav1.Time { return new(metav1.NewTime(time.Unix(1e9+n, 0))) }
	attempt := func(pod string, from, to int64) (status tektonv1.TaskRunStatus) {
		status.PodName, status.StartTime, status.CompletionTime = pod, second(from), second(to)
		return status
	}
	summary := func(wait, taskWait int64, cpu float64) *tekton.Usage {
		return &tekton.Usage{UID: "run", WaitSeconds: wait, TaskWaitSeconds: taskWait, ResourceSeconds: map[corev1.ResourceName]float64{corev1.ResourceCPU: cpu}}
	}
	for name, tc := range map[string]struct {
		edit func(*State)
		want *tekton.Usage
	}{
		"one attempt": {func(*State) {}, summary(10, 5, 2*85+9)},
		"a retry that waited": {func(s *State) {
			s.TaskRuns[0].Status = attempt("retry", 50, 100)
			s.TaskRuns[0].Status.RetriesStatus = tektonv1.RetriesStatus{attempt("first", 15, 45)}
		}, summary(10, 10, 2*80+9)},
		"a Pod that was gated": {func(s *State) {
			s.TaskPods = []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{
				Name: "pod", OwnerReferences: []metav1.OwnerReference{{Name: "build", Controller: new(true)}},
				Annotations: map[string]string{tekton.ReleasedAtAnnotation: second(60).UTC().Format(time.RFC3339)},
			}}}
		}, summary(10, 50, 2*40+9)},
		"the summary of its original": {func(s *State) { s.Run.Annotations = map[string]string{tekton.UsageAnnotation: `{"uid": "other"}`} }, summary(10, 5, 2*85+9)},
		"its own summary":             {func(s *State) { s.Run.Annotations = map[string]string{tekton.UsageAnnotation: `{"uid": "run"}`} }, nil},
		"ended long ago": {func(s *State) {
			s.Workload.Status.Conditions = []metav1.Condition{{Type: kueue.WorkloadFinished, Status: metav1.ConditionTrue, LastTransitionTime: *second(-3600)}}
		}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			run, taskRun := testingrun.MakePipelineRun("run", "ns").Obj(), testingrun.MakeTaskRun("build", "build").Obj()
			run.Status.MarkSucceeded("Succeeded", "")
			run.UID, run.CreationTimestamp, run.Status.StartTime, run.Status.CompletionTime = "run", *second(0), second(10), second(100)
			run.Status.ChildReferences = []tektonv1.ChildStatusReference{{Name: "build"}}
			taskRun.CreationTimestamp, taskRun.Status = *second(10), attempt("pod", 15, 100)
			s := &State{Now: second(101).Time, Run: run, TaskRuns: []tektonv1.TaskRun{*taskRun}, Workload: utiltestingapi.MakeWorkload("wl", "ns").PodSets(
				*utiltestingapi.MakePodSet("run", 1).Request(corev1.ResourceCPU, "100m").Request(tekton.RunResource, "1").Obj(),
				*utiltestingapi.MakePodSet("build", 1).Request(corev1.ResourceCPU, "2").Obj(),
			).Obj()}
			tc.edit(s)
			if diff := cmp.Diff(tc.want, UsageToRecord(s, &Plan{Ended: true})); diff != "" {
				t.Error(diff)
			}
		})
	}
}
