package explain

import (
	"errors"
	"strings"
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func newRun() *testingrun.RunWrapper {
	return testingrun.MakePipelineRun("run", "ns", testingrun.MakeTask("build", "cpu=1")).Queue("lq").Label(tekton.HoldTasksLabel, tekton.HoldTasksQueued)
}

func newWorkload() *utiltestingapi.WorkloadWrapper {
	return utiltestingapi.MakeWorkload("wl", "ns").Queue("lq").
		PodSets(*utiltestingapi.MakePodSet("pipelinerun", 1).Obj(), *utiltestingapi.MakePodSet("build", 3).Request(corev1.ResourceCPU, "1").Obj())
}

func said(reason string) []corev1.Event {
	return []corev1.Event{{Reason: reason, Action: reason + "-0"}}
}

func TestStateAndWait(t *testing.T) {
	pending := func() *testingrun.RunWrapper { return newRun().SpecStatus(tektonv1.PipelineRunSpecStatusPending) }
	ended := func(reason string) *tektonv1.PipelineRun {
		run := newRun().Obj()
		run.Status.MarkFailed(reason, "ended")
		return run
	}
	admitted := newWorkload().ReserveQuotaAt(utiltestingapi.MakeAdmission("cq").Obj(), time.Now()).AdmittedAt(true, time.Now()).Obj()
	waitsFor := func(kind diagnosis.Kind) *kueue.Workload {
		wl := admitted.DeepCopy()
		wl.Status.Conditions = append(wl.Status.Conditions, metav1.Condition{Type: tekton.WaitingCondition, Status: metav1.ConditionTrue, Reason: string(kind)})
		return wl
	}
	for name, tc := range map[string]struct {
		facts facts
		state string
		wait  diagnosis.Kind
	}{
		"not ours":            {facts{run: testingrun.MakePipelineRun("run", "ns").Obj()}, "Running", ""},
		"held by its owner":   {facts{run: pending().Label(tekton.HoldTasksLabel, tekton.HoldTasksOwnerPending).Obj()}, "Pending", diagnosis.Owner},
		"no manager":          {facts{run: pending().Obj()}, "Pending", diagnosis.Blocked},
		"resolving":           {facts{run: pending().Obj(), events: said(diagnosis.ReasonResolving)}, "Pending", diagnosis.Resolvers},
		"no Task":             {facts{run: pending().Obj(), events: said("CouldntGetTask")}, "Pending", diagnosis.MissingReference},
		"no queue":            {facts{run: pending().Obj(), workload: newWorkload().Obj(), queue: &diagnosis.Queue{}}, "Queued", diagnosis.MissingQueue},
		"unreadable queue":    {facts{run: pending().Obj(), workload: newWorkload().Obj()}, "Queued", diagnosis.Quota},
		"and behind its head": {facts{run: pending().Obj(), workload: newWorkload().Obj(), position: 2, expected: &tekton.Expectation{Behind: "Job ns/a"}}, "Queued", diagnosis.QueueHead},
		"running":             {facts{run: newRun().Obj(), workload: admitted}, "Running", ""},
		"cannot start":        {facts{run: pending().Obj(), workload: waitsFor(diagnosis.Blocked)}, "Queued", diagnosis.Blocked},
		"resizing":            {facts{run: newRun().Obj(), workload: waitsFor(diagnosis.Draining)}, "Running", diagnosis.Draining},
		"blocked no more":     {facts{run: newRun().Obj(), workload: admitted, events: said(diagnosis.ReasonBlocked)}, "Running", ""},
		"deactivated":         {facts{run: newRun().Obj(), workload: newWorkload().Active(false).Obj()}, "Paused", diagnosis.Deactivated},
		"being cancelled":     {facts{run: newRun().SpecStatus(tektonv1.PipelineRunSpecStatusCancelled).Obj()}, "Stopping", ""},
		"cancelled":           {facts{run: ended("Cancelled")}, "Cancelled", ""},
		"failed":              {facts{run: ended("TooManyTasks")}, "Failed", ""},
	} {
		t.Run(name, func(t *testing.T) {
			e := explain(&tc.facts)
			var wait diagnosis.Kind
			if len(e.Waits) > 0 {
				wait = e.Waits[0].Kind
			}
			if e.State != tc.state || wait != tc.wait {
				t.Errorf("got %s and %+v, want %s and %q", e.State, e.Waits, tc.state, tc.wait)
			}
		})
	}
}

func TestMembersOfATask(t *testing.T) {
	member := func(name string) *testingrun.TaskRunWrapper { return testingrun.MakeTaskRun(name, "build") }
	topUp := func(purpose string) []kueue.Workload {
		return []kueue.Workload{*utiltestingapi.MakeWorkload("top-up", "ns").Label(elasticapi.TopUpLabel, purpose).PodSets(*utiltestingapi.MakePodSet("build", 1).Obj()).Obj()}
	}
	first := member("a").Obj()
	first.UID = "a"
	gated := []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Name: "a-pod", OwnerReferences: []metav1.OwnerReference{{UID: first.UID, Controller: new(true)}}},
		Spec:       corev1.PodSpec{SchedulingGates: []corev1.PodSchedulingGate{{Name: tekton.SchedulingGate}}},
	}}
	inPhase := func(phase corev1.PodPhase) []corev1.Pod {
		return []corev1.Pod{{ObjectMeta: gated[0].ObjectMeta, Status: corev1.PodStatus{Phase: phase}}}
	}
	listed := tektonv1.TaskRunStatusFields{Steps: []tektonv1.StepState{{Name: "step"}}}
	hasRun := tektonv1.TaskRunStatusFields{Steps: []tektonv1.StepState{{Name: "step", ContainerState: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}}}
	retried := tektonv1.TaskRunStatusFields{Steps: hasRun.Steps, RetriesStatus: tektonv1.RetriesStatus{{}}}
	stopped := said(diagnosis.ReasonInterrupted)
	stopped[0].Related = &corev1.ObjectReference{Name: "a-pod"}
	resuming := facts{pods: gated, topUps: topUp(elasticapi.TopUpResume)}
	for name, tc := range map[string]struct {
		facts         facts
		first         tektonv1.TaskRunStatusFields
		refused       bool
		state, detail string
	}{
		"no Pod yet":               {facts: facts{}, state: starting, detail: "1 starting, 2 held"},
		"its Pod is pending":       {facts: facts{pods: inPhase(corev1.PodPending)}, first: hasRun, state: starting, detail: "1 starting, 2 held"},
		"and has been for long":    {facts: facts{pods: inPhase(corev1.PodPending), now: time.Now()}, state: waiting, detail: "1 waiting, 2 held"},
		"its Pod has ended":        {facts: facts{pods: inPhase(corev1.PodSucceeded)}, first: tektonv1.TaskRunStatusFields{PodName: "a-pod"}, state: ending, detail: "1 ending, 2 held"},
		"its Pod may not be read":  {facts: facts{}, first: hasRun, state: running, detail: "1 running, 2 held"},
		"between waves":            {facts: facts{pods: inPhase(corev1.PodRunning)}, state: running, detail: "1 running, 2 held"},
		"one lacks quota":          {facts: facts{pods: inPhase(corev1.PodRunning), topUps: topUp("ready")}, state: waiting, detail: "1 waiting, 1 running, 1 held, needs cpu=1"},
		"its Pod was refused":      {facts: facts{}, refused: true, state: held, detail: "3 held"},
		"a retry's Pod":            {facts: facts{pods: gated}, first: retried, state: held, detail: "3 held"},
		"interrupted":              {facts: facts{pods: gated, events: stopped}, state: interrupted, detail: "1 interrupted, 2 held"},
		"gated, and never stopped": {facts: resuming, first: listed, state: waiting, detail: "1 waiting, 2 held, needs cpu=1"},
		"after the event is gone":  {facts: resuming, first: hasRun, state: interrupted, detail: "1 interrupted, 2 held, needs cpu=1"},
	} {
		t.Run(name, func(t *testing.T) {
			f := tc.facts
			f.run, f.workload = newRun().Annotation(tekton.InterruptibleTasksAnnotation, "*").Obj(), newWorkload().Obj()
			f.taskRuns = []tektonv1.TaskRun{*first, *member("b").Held().Obj(), *member("c").Held().Obj()}
			f.taskRuns[0].Status.TaskRunStatusFields = tc.first
			if tc.refused {
				f.taskRuns[0].Status.MarkResourceOngoing("ExceededResourceQuota", "denied by "+tekton.RequireGatePolicy)
			}
			for _, taskRun := range f.taskRuns {
				f.run.Status.ChildReferences = append(f.run.Status.ChildReferences,
					tektonv1.ChildStatusReference{TypeMeta: runtime.TypeMeta{Kind: "TaskRun"}, Name: taskRun.Name, PipelineTaskName: "build"})
			}
			if got := f.task("build"); got.State != tc.state || got.detail() != tc.detail {
				t.Errorf("got %s (%s), want %s (%s)", got.State, got.detail(), tc.state, tc.detail)
			}
		})
	}
}

func TestAFailedTaskSaysWhy(t *testing.T) {
	f := facts{run: newRun().Obj(), taskRuns: []tektonv1.TaskRun{*testingrun.MakeTaskRun("a", "build").Obj()}}
	f.taskRuns[0].Status.MarkResourceFailed("PodCreationFailed", errors.New("failed quota: cpu\nmore"))
	f.run.Status.ChildReferences = []tektonv1.ChildStatusReference{{TypeMeta: runtime.TypeMeta{Kind: "TaskRun"}, Name: "a", PipelineTaskName: "build"}}
	if got := f.task("build"); got.State != failed || got.detail() != "failed quota: cpu" {
		t.Errorf("got %s (%s)", got.State, got.detail())
	}
}

func TestMessagesCannotControlTheTerminal(t *testing.T) {
	var out strings.Builder
	if err := (&Explanation{Message: "\x1b[2Jgone"}).print(&out); err != nil || strings.Contains(out.String(), "\x1b") || !strings.Contains(out.String(), "gone") {
		t.Errorf("printed %q, %v", &out, err)
	}
}
