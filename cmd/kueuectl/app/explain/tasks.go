package explain

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
	"sigs.k8s.io/kueue/pkg/workload"
)

// The states of a task.
const (
	interrupted = "interrupted"
	waiting     = "waiting"
	held        = "held"
	running     = "running"
	// starting has quota, and no step of its Pod runs yet. ending has a Pod that has ended, which Tekton has not seen yet.
	starting = "starting"
	ending   = "ending"
	failed   = "failed"
	done     = "done"
	skipped  = "skipped"
	notDue   = "not due"
	// delegated is a CustomRun or a child pipeline that has been created.
	delegated = "delegated"
)

// memberStates are those of a TaskRun. A task takes the first that any of its TaskRuns has.
var memberStates = []string{interrupted, waiting, running, starting, ending, held, failed, done}

// Task is the state of one pipeline task.
type Task struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Members counts the task's TaskRuns by state.
	Members map[string]int32 `json:"members,omitempty"`
	// Requests is what each Pod needs, and Lacks what the Pods that wait for quota need together.
	Requests corev1.ResourceList `json:"requests,omitempty"`
	Lacks    corev1.ResourceList `json:"lacks,omitempty"`
	// Failure is Tekton's message for one of its TaskRuns that has failed.
	Failure string `json:"failure,omitempty"`
}

func (f *facts) taskNames() []string {
	var names []string
	if spec := cmp.Or(f.run.Status.PipelineSpec, f.run.Spec.PipelineSpec); spec != nil {
		for _, task := range slices.Concat(spec.Tasks, spec.Finally) {
			names = append(names, task.Name)
		}
	} else if f.workload != nil {
		for _, podSet := range taskquota.TaskPodSets(f.workload.Spec.PodSets) {
			names = append(names, string(podSet.Name))
		}
	}
	return names
}

func (f *facts) tasks() []Task {
	var tasks []Task
	for _, name := range f.taskNames() {
		tasks = append(tasks, f.task(name))
	}
	return tasks
}

// awaited returns the task that waits for a top-up, and how many of its Pods do. A top-up may be for Pods that
// run already, under the quota of the task that admission reserved. It is then that task that waits.
func (f *facts) awaited(topUp *kueue.Workload) (*kueue.PodSet, int32) {
	asked := elastic.Asked(topUp)
	sponsor, found := taskquota.Sponsor(f.workload.Spec.PodSets)
	if members := f.membersOf(string(asked.Name)).Members; !found || members[running]+members[starting] == 0 || members[held]+members[interrupted]+members[waiting] > 0 {
		return asked, asked.Count
	}
	return &f.workload.Spec.PodSets[sponsor], 1
}

func (f *facts) membersOf(name string) Task {
	t := Task{Name: name, State: notDue, Members: map[string]int32{}}
	for _, child := range f.run.Status.ChildReferences {
		i := slices.IndexFunc(f.taskRuns, func(taskRun tektonv1.TaskRun) bool { return taskRun.Name == child.Name })
		switch {
		case child.PipelineTaskName != name:
		case child.Kind != pipeline.TaskRunControllerName:
			t.State = delegated
		case i < 0:
			t.State = "unknown"
		default:
			state := f.memberState(&f.taskRuns[i])
			if t.Members[state]++; state == failed {
				t.Failure, _, _ = strings.Cut(f.taskRuns[i].Status.GetCondition(apis.ConditionSucceeded).GetMessage(), "\n")
			}
		}
	}
	return t
}

func (f *facts) task(name string) Task {
	t := f.membersOf(name)
	var asked int32
	if f.workload != nil {
		if podSet := utilpodset.FindPodSetByName(taskquota.TaskPodSets(f.workload.Spec.PodSets), kueue.PodSetReference(name)); podSet != nil {
			t.Requests = sizing.Requests(podSet)
		}
		for i := range f.topUps {
			if podSet, pods := f.awaited(&f.topUps[i]); string(podSet.Name) == name && !workload.HasQuotaReservation(&f.topUps[i]) {
				asked = max(asked, pods)
				t.Lacks = sizing.Times(t.Requests, asked)
			}
		}
	}
	for _, claim := range f.claims() {
		if claim.Task == name && claim.State == locks.Waiting {
			asked++
		}
	}
	// The rest of a matrix waits for its wave, and not for quota.
	if lacking := min(t.Members[held], asked-t.Members[interrupted]); lacking > 0 {
		if t.Members[waiting], t.Members[held] = lacking, t.Members[held]-lacking; t.Members[held] == 0 {
			delete(t.Members, held)
		}
	}
	if i := slices.IndexFunc(memberStates, func(state string) bool { return t.Members[state] > 0 }); i >= 0 {
		t.State = memberStates[i]
	} else if slices.ContainsFunc(f.run.Status.SkippedTasks, func(task tektonv1.SkippedTask) bool { return task.Name == name }) {
		t.State = skipped
	}
	return t
}

func (f *facts) memberState(taskRun *tektonv1.TaskRun) string {
	switch {
	case taskRun.IsSuccessful():
		return done
	case taskRun.IsDone():
		return failed
	case taskRun.IsPending() || plan.PodWasRefused(&taskRun.Status):
		return held
	case plan.LacksResourceQuota(&taskRun.Status):
		return waiting
	}
	state := starting
	// The Pods may be hidden from the user.
	if f.pods == nil && slices.ContainsFunc(taskRun.Status.Steps, func(step tektonv1.StepState) bool { return step.Running != nil }) {
		state = running
	}
	for i := range f.pods {
		pod := &f.pods[i]
		switch {
		case !metav1.IsControlledBy(pod, taskRun):
			continue
		case f.holdUp(pod, "") != nil:
			return waiting
		case pod.Status.Phase == corev1.PodRunning:
			state = running
		case utilpod.IsTerminated(pod) && pod.Name == taskRun.Status.PodName && state == starting:
			state = ending
		}
		if !plan.IsGated(pod) && pod.DeletionTimestamp == nil {
			continue
		}
		stopped := f.latest(func(event *corev1.Event) bool {
			return event.Reason == diagnosis.ReasonInterrupted && event.Related != nil && event.Related.Name == pod.Name
		})
		// The event expires. A gated Pod has started no step, so a step that has a state is an earlier Pod's.
		hasRun := slices.ContainsFunc(taskRun.Status.Steps, func(step tektonv1.StepState) bool { return step.ContainerState != corev1.ContainerState{} })
		if stopped != nil || plan.IsGated(pod) && hasRun && len(taskRun.Status.RetriesStatus) == 0 {
			return interrupted
		} else if plan.IsGated(pod) {
			return held
		}
	}
	return state
}
