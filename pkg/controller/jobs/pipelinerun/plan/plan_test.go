package plan

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// admittedRun has the tasks "a", "m" (a matrix with room for 2) and the finally task "z", of one CPU each.
func admittedRun() *State {
	run := testingrun.MakePipelineRun("run", "ns", testingrun.MakeTask("a", ""), testingrun.MakeTask("m", "")).Finally(testingrun.MakeTask("z", "")).Obj()
	run.Status.PipelineSpec = run.Spec.PipelineSpec
	s := &State{Now: now, Run: run, Reservation: tekton.AllTasks, Workload: &kueue.Workload{Spec: kueue.WorkloadSpec{PodSets: []kueue.PodSet{
		podSet("pipelinerun", 1, "0"), podSet("a", 1, "1"), podSet("m", 2, "1"), podSet("z", 1, "1"),
	}}}}
	s.admit()
	return s
}

// withAssistant gives the run an affinity assistant that the task "a" must share a node with.
func (s *State) withAssistant(phase corev1.PodPhase, pool string) {
	podSets := s.Workload.Spec.PodSets
	podSets[0].Template.Spec.Containers = append(podSets[0].Template.Spec.Containers, sizing.AssistantContainer(0, testingrun.Resources("cpu=50m")))
	for i := range 2 {
		podSets[i].TopologyRequest = &kueue.PodSetTopologyRequest{PodSetGroupName: new("group")}
	}
	assistant := taskPod("assistant", "cpu=50m", phase)
	if pool != "" {
		assistant.Spec.NodeSelector = map[string]string{"pool": pool}
	}
	if phase == corev1.PodRunning {
		assistant.Spec.NodeName = "node"
	}
	s.Assistants = append(s.Assistants, assistant)
}

// summary lists the plan's actions, one word each.
func summary(p *Plan) string {
	var words []string
	addTaskRuns := func(verb string, taskRuns []*tektonv1.TaskRun) {
		for _, taskRun := range taskRuns {
			words = append(words, verb+":"+taskRun.Name)
		}
	}
	addPods := func(verb string, pods ...*corev1.Pod) {
		for _, pod := range pods {
			words = append(words, verb+":"+pod.Name)
		}
	}
	addTaskRuns("release", p.Release)
	addTaskRuns("cancel", p.Cancel)
	addTaskRuns("clock", p.RestartClock)
	for _, ungating := range p.Ungate {
		addPods("ungate", ungating.Pod)
	}
	addPods("withdraw", p.Withdraw...)
	addTaskRuns("clear", p.ClearSteps)
	addTaskRuns("wake", p.Wake)
	addTaskRuns("again", p.AskAgain)
	for _, restoring := range p.Restore {
		addPods("restore", restoring.Pod)
	}
	for _, stopping := range p.Stop {
		words = append(words, fmt.Sprintf("stop:%s=%d", stopping.Pod.Name, stopping.DeadlineSeconds))
	}
	addPods("delete", p.Delete...)
	addPods("force", p.ForceDelete...)
	for _, failure := range p.Fail {
		words = append(words, fmt.Sprintf("fail:%s=%s", failure.TaskRun.Name, failure.Reason))
	}
	for _, awaited := range p.AwaitedPods {
		words = append(words, "await:"+awaited.Pod)
	}
	for _, topUp := range p.Ask {
		words = append(words, fmt.Sprintf("ask:%s=%d", topUp.Spec.PodSets[0].Name, topUp.Spec.PodSets[0].Count))
	}
	for _, topUp := range p.Drop {
		words = append(words, fmt.Sprint("drop:", topUp.Spec.PodSets[0].Name))
	}
	if p.Admission != nil {
		var held []string
		for _, a := range p.Admission.PodSetAssignments[1:] {
			if *a.Count > 0 {
				held = append(held, fmt.Sprintf("%s=%d/%d/%d", a.Name, *a.Count, ptr.Deref(a.BusyCount, 0), ptr.Deref(a.IdleCount, 0)))
			}
		}
		words = append(words, map[bool]string{false: "admit:", true: "later:"}[p.AdmissionCanWait]+strings.Join(held, ","))
	}
	if p.Move != nil {
		words = append(words, "avoid:"+p.Move.Avoided)
	}
	for _, wait := range p.Waits {
		words = append(words, "wait:"+wait.Task)
	}
	for _, entry := range p.Reclaimable {
		words = append(words, fmt.Sprintf("reclaim:%s=%d", entry.Name, entry.Count))
	}
	for i, set := range []bool{p.Resize != "", p.Stuck != "", p.Active, p.Ended} {
		if set {
			words = append(words, []string{"resize", "stuck", "active", "ended"}[i])
		}
	}
	return strings.Join(words, " ")
}

func TestDecide(t *testing.T) {
	running := func(name string) corev1.Pod { return taskPod(name, "cpu=1", corev1.PodRunning) }
	waiting := func(name string) corev1.Pod { return taskPod(name, "cpu=1", gated) }
	planCases{
		"nothing is due": {func(*State) {}, ""},
		"a matrix is released in order, within its count": {func(s *State) {
			s.addTaskRun(taskRun("m-10").Held())
			s.addTaskRun(taskRun("m-2").Held())
			s.addTaskRun(taskRun("m-1"), waiting("m-1"))
		}, "release:m-2 ungate:m-1 active"},
		"too many released TaskRuns do not become too many Pods": {func(s *State) {
			s.addTaskRun(taskRun("m-0"), waiting("m-0"))
			s.addTaskRun(taskRun("m-1"), waiting("m-1"))
			s.addTaskRun(taskRun("m-2"), running("m-2"))
		}, "ungate:m-0 active"},
		"a finished task keeps its quota while its sidecar runs": {func(s *State) { s.addTaskRun(taskRun("a").Done(), running("a")) }, "active"},
		"finished and skipped tasks give quota back": {func(s *State) {
			s.addTaskRun(taskRun("m-0").Done(), taskPod("m-0", "cpu=1", corev1.PodSucceeded))
			s.addTaskRun(taskRun("m-1"), running("m-1"))
			s.Run.Status.SkippedTasks = []tektonv1.SkippedTask{{Name: "a"}}
		}, "reclaim:a=1 reclaim:m=1 active"},
		"nothing goes back with the gate off": {func(s *State) {
			s.addTaskRun(taskRun("a").Done())
			s.KeepsQuota = true
		}, ""},
		"a matrix that the run does not list yet may have more members": {func(s *State) { s.TaskRuns = append(s.TaskRuns, taskRun("m-0").Done().TaskRun) }, ""},
		"a member that is not visible is not finished": {func(s *State) {
			s.addTaskRun(taskRun("a"))
			s.TaskRuns = nil
		}, ""},
		"an overridden label is not trusted": {func(s *State) {
			s.TaskRuns = append(s.TaskRuns, taskRun("a").Held().TaskRun)
			s.Run.Spec.TaskRunSpecs = []tektonv1.PipelineTaskRunSpec{{Metadata: &tektonv1.PipelineTaskMetadata{Labels: map[string]string{pipeline.PipelineTaskLabelKey: "a"}}}}
		}, ""},
		"a retry waits for the Pod before it": {func(s *State) { s.addTaskRun(taskRun("a"), running("a"), waiting("a")) }, "await:a active"},
		"the Pod of an earlier TaskRun of the same name stays gated": {func(s *State) {
			s.addTaskRun(taskRun("a"), waiting("a"))
			s.TaskRuns[0].UID = "new"
		}, ""},
		"eviction starts nothing, stops nothing that runs, and takes back what has not started": {func(s *State) {
			s.addTaskRun(taskRun("a").Held())
			s.addTaskRun(taskRun("m-0"), running("m-0"))
			s.addTaskRun(taskRun("m-1"), taskPod("m-1", "cpu=1", corev1.PodPending))
			s.evict()
		}, "withdraw:m-1 active"},
		"a withdrawal is finished after a crash": {func(s *State) {
			s.addTaskRun(taskRun("a"), taskPod("a", "cpu=1", corev1.PodPending))
			s.TaskPods[0].Labels = nil
		}, "delete:a active"},
		"deactivation deletes running Pods": {func(s *State) {
			s.addTaskRun(taskRun("a"), running("a"))
			s.Workload.Spec.Active = new(false)
		}, "delete:a active"},
		"so does the loss of the Workload": {func(s *State) {
			s.addTaskRun(taskRun("a"), running("a"))
			s.Workload = nil
		}, "delete:a active"},
		"an oversized Pod stops new tasks, but not Pods that fit": {func(s *State) {
			s.addTaskRun(taskRun("a"), taskPod("a", "cpu=1 memory=1", gated))
			s.addTaskRun(taskRun("m-0"), waiting("m-0"))
			s.addTaskRun(taskRun("m-1").Held())
		}, "ungate:m-0 resize active"},
		"a Pod that selects another flavor needs a resize": {func(s *State) {
			s.addTaskRun(taskRun("a"), waiting("a"))
			s.TaskPods[0].Spec.NodeSelector = map[string]string{"pool": "b"}
		}, "resize"},
		"but only once": {func(s *State) {
			s.addTaskRun(taskRun("a"), waiting("a"))
			s.TaskPods[0].Spec.NodeSelector = map[string]string{"pool": "b"}
			s.Workload.Spec.PodSets[1].Template.Spec.NodeSelector = map[string]string{"pool": "b"}
		}, "stuck"},
		"quota that went back is not used again": {func(s *State) {
			s.addTaskRun(taskRun("a").Held())
			s.Workload.Status.ReclaimablePods = []kueue.ReclaimablePod{{Name: "a", Count: 1}}
		}, "reclaim:a=1 resize"},
		"but is asked for again once the Workload has none": {func(s *State) {
			s.addTaskRun(taskRun("a").Held())
			s.Workload.Status.ReclaimablePods = []kueue.ReclaimablePod{{Name: "a", Count: 1}}
			s.dropQuota()
		}, ""},
		"a parent gives up idle quota for its child": {func(s *State) {
			s.addTaskRun(taskRun("a"), running("a"))
			s.delegate("PipelineRun")
			s.Demand.ForChild = true
		}, "reclaim:m=2 reclaim:z=1 active"},
		"but not for one that has no claim": {func(s *State) { s.delegate("PipelineRun") }, ""},
		"nor for the child of another run":  {func(s *State) { s.Demand.ForChild = true }, ""},
		"overhead that was not foreseen needs a resize": {func(s *State) {
			s.addTaskRun(taskRun("a"), waiting("a"))
			s.TaskPods[0].Spec.RuntimeClassName, s.TaskPods[0].Spec.Overhead = new("vm"), testingrun.Resources("cpu=1")
		}, "resize"},
		"nothing starts without a placement": {func(s *State) {
			s.addTaskRun(taskRun("a").Held())
			s.Placements = nil
		}, ""},
		"a run does not start without a slot that it now needs": {func(s *State) {
			s.WantsSlot, s.Run.Spec.Status = true, tektonv1.PipelineRunSpecStatusPending
		}, "resize"},
		"a started run is not paused for one": {func(s *State) { s.WantsSlot = true }, ""},
		"a graceful stop drops held tasks and runs finally tasks": {func(s *State) {
			s.addTaskRun(taskRun("a").Held())
			s.addTaskRun(taskRun("z").Held())
			s.Run.Spec.Status = tektonv1.PipelineRunSpecStatusStoppedRunFinally
		}, "release:z cancel:a"},
		"a failed run keeps quota only for the Pods that Tekton left running": {func(s *State) {
			s.addTaskRun(taskRun("a"), running("a"))
			s.addTaskRun(taskRun("m-0").Done(), waiting("m-0"))
			s.addTaskRun(taskRun("z").Held())
			s.Run.Status.MarkFailed("Failed", "")
		}, "cancel:z delete:m-0 reclaim:m=2 active"},
		"a deleted run has not ended while its Pods are stopping": {func(s *State) {
			s.addTaskRun(taskRun("a"), running("a"))
			s.Run.DeletionTimestamp, s.TaskPods[0].DeletionTimestamp = &metav1.Time{Time: now}, &metav1.Time{Time: now}
		}, "reclaim:m=2 reclaim:z=1 active"},
		"a gated Pod does not use up its task's timeout": {func(s *State) {
			s.addTaskRun(taskRun("m-0").Started(now.Add(-31*time.Second), time.Minute), waiting("m-0"))
			s.addTaskRun(taskRun("m-1").Started(now.Add(-29*time.Second), time.Minute), waiting("m-1"))
			s.dropQuota()
		}, "clock:m-0"},
		"and gets the whole of it when it starts": {func(s *State) {
			s.addTaskRun(taskRun("m-0").Started(now.Add(-10*time.Second), time.Minute), waiting("m-0"))
			s.addTaskRun(taskRun("m-1").Started(now.Add(-time.Second), time.Minute), waiting("m-1"))
		}, "clock:m-0 ungate:m-0 ungate:m-1 active"},
		"even if the first attempt to say so was lost": {func(s *State) {
			s.addTaskRun(taskRun("a").Started(now.Add(-time.Hour), 0), running("a"))
			s.TaskPods[0].Annotations = map[string]string{tekton.ReleasedAtAnnotation: now.Format(time.RFC3339)}
		}, "clock:a active"},
		"a Pod whose volume is out of its flavor's reach needs a resize": {func(s *State) {
			s.addTaskRun(taskRun("a"), waiting("a"))
			s.TaskPods[0].Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}}}}
			s.Reach = map[string]*corev1.NodeSelector{"disk": {NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: "pool", Operator: corev1.NodeSelectorOpIn, Values: []string{"b"}}},
			}}}}
		}, "resize"},
		"an assistant is ungated, and does not make the run active": {func(s *State) { s.withAssistant(gated, "") }, "ungate:assistant"},
		"tasks do not leave their assistant for another flavor": {func(s *State) {
			s.withAssistant(corev1.PodRunning, "b")
			s.addTaskRun(taskRun("a"), waiting("a"))
		}, "resize"},
		"an assistant that no selector can pin moves instead": {func(s *State) {
			s.withAssistant(corev1.PodRunning, "")
			s.addTaskRun(taskRun("a").Held())
		}, "delete:assistant"},
		"an unscheduled assistant does not tie an evicted run to its flavor": {func(s *State) {
			s.withAssistant(corev1.PodPending, "a")
			s.evict()
		}, "delete:assistant"},
		"an assistant that was not foreseen needs a resize": {func(s *State) { s.Assistants = []corev1.Pod{taskPod("assistant", "cpu=50m", gated)} }, "resize"},
	}.run(t)
}

func expectPlan(t *testing.T, s *State, want string) {
	t.Helper()
	before, err := json.Marshal(s)
	if err != nil {
		t.Fatal(err)
	}
	if got := summary(new(Decide(s))); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if after, _ := json.Marshal(s); !bytes.Equal(before, after) {
		t.Errorf("the state was changed:\n%s", cmp.Diff(before, after))
	}
}

func TestPodsReady(t *testing.T) {
	unschedulable := taskPod("m-0", "cpu=1", corev1.PodPending)
	unschedulable.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, Reason: corev1.PodReasonUnschedulable}}
	finishA := func(s *State) { s.addTaskRun(taskRun("a").Done(), taskPod("a", "cpu=1", corev1.PodSucceeded)) }
	cases := map[string]struct {
		setup func(*State)
		want  bool
	}{
		"before the first Pod starts":     {func(s *State) { s.addTaskRun(taskRun("a"), taskPod("a", "cpu=1", corev1.PodPending)) }, false},
		"between two tasks":               {finishA, true},
		"while a Pod cannot be scheduled": {func(s *State) { finishA(s); s.addTaskRun(taskRun("m-0"), unschedulable) }, false},
		"while only a CustomRun runs":     {func(s *State) { s.Run.Status.ChildReferences = []tektonv1.ChildStatusReference{{Name: "approve"}} }, true},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			s := admittedRun()
			tc.setup(s)
			if got := Decide(s).PodsReady; got != tc.want {
				t.Errorf("got %t, want %t", got, tc.want)
			}
		})
	}
}
