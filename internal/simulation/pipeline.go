package simulation

import (
	"fmt"
	"slices"
	"time"

	tektonpipeline "github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
)

// pipeline plays Tekton and the kubelets for one run.
type pipeline struct {
	*world
	*Record
	state  plan.State
	topUps []string
	// began has when each task became ready, and children the runs of those that are child pipelines.
	began    map[string]time.Duration
	children map[string]*Record
	// members has the task and the present attempt of each TaskRun, at the same index. Its Pod has its name.
	members []member
}

type member struct {
	task    *Task
	attempt *Pod
}

func newPipeline(w *world, record *Record) *pipeline {
	run := &tektonv1.PipelineRun{Spec: tektonv1.PipelineRunSpec{Status: tektonv1.PipelineRunSpecStatusPending}}
	return &pipeline{world: w, Record: record, state: plan.State{Run: run}, began: map[string]time.Duration{}, children: map[string]*Record{}}
}

func (p *pipeline) isDone(name string) bool {
	task := &p.Tasks[slices.IndexFunc(p.Tasks, func(task Task) bool { return task.Name == name })]
	switch began, found := p.began[name]; {
	case !found:
		return false
	case task.Child != nil:
		return p.children[name] != nil && p.children[name].Ended != Never
	case task.Pods == 0:
		return began+task.Duration <= p.now
	}
	return !slices.ContainsFunc(p.members, func(m member) bool { return m.task == task && !m.attempt.Succeeded })
}

// advance ends the Pods that are due, and begins the tasks that are ready. It returns when something is next due, or Never.
func (p *pipeline) advance() time.Duration {
	run, isAdmitted := p.state.Run, plan.Admitted(p.workloads[p.Name])
	if run.IsCancelled() {
		p.cancel()
		return p.advancePods()
	}
	if run.IsPending() {
		if !isAdmitted && !p.QueuesPods {
			return Never
		}
		p.Started, run.Spec.Status, run.Status.PipelineSpec = p.now, "", &tektonv1.PipelineSpec{}
	}
	due, allDone := p.advancePods(), true
	for i := range p.Tasks {
		task := &p.Tasks[i]
		if _, found := p.began[task.Name]; !found && !slices.ContainsFunc(task.After, func(name string) bool { return !p.isDone(name) }) {
			p.begin(task)
		}
		began, found := p.began[task.Name]
		switch done := p.isDone(task.Name); {
		case done:
			continue
		case found && task.Child != nil && p.children[task.Name] == nil && plan.LetsChildrenStart(p.workloads[p.Name]):
			child := *task.Child
			child.Name, child.Queue, child.At, child.Priority = p.Name+"-"+task.Name, p.Queue, p.At, p.Priority
			p.children[task.Name] = p.submit(child, p.Record)
		case found && task.Child == nil && task.Pods == 0:
			due = sooner(due, began+task.Duration)
		}
		allDone = false
	}
	if allDone {
		run.Status.MarkSucceeded("Succeeded", "")
	}
	return due
}

func (p *pipeline) begin(task *Task) {
	p.began[task.Name] = p.now
	refer := func(kind, name string) {
		p.state.Run.Status.ChildReferences = append(p.state.Run.Status.ChildReferences, tektonv1.ChildStatusReference{TypeMeta: runtime.TypeMeta{Kind: kind}, Name: name, PipelineTaskName: task.Name})
	}
	if task.Child != nil {
		refer(tektonpipeline.PipelineRunControllerName, task.Name)
	} else if task.Pods == 0 {
		refer(tektonpipeline.CustomRunControllerName, task.Name)
	}
	for i := range task.Pods {
		name := fmt.Sprint(task.Name, "-", i)
		refer(tektonpipeline.TaskRunControllerName, name)
		p.state.TaskRuns = append(p.state.TaskRuns, tektonv1.TaskRun{
			ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(p.clock.Now())},
			Spec:       tektonv1.TaskRunSpec{Status: tektonv1.TaskRunSpecStatusPending},
		})
		p.members = append(p.members, member{task: task, attempt: p.newAttempt(task, name)})
	}
}

func (p *pipeline) newAttempt(task *Task, member string) *Pod {
	attempt := &Pod{Task: task.Name, Member: member, Requests: task.Requests, Ready: p.now, Started: Never, Ended: Never}
	p.Pods = append(p.Pods, attempt)
	return attempt
}

func (p *pipeline) memberIndex(name string) int {
	return slices.IndexFunc(p.state.TaskRuns, func(taskRun tektonv1.TaskRun) bool { return taskRun.Name == name })
}

// advancePods takes a second to stop a deleted Pod. A TaskRun that is released and lacks a Pod gets a gated one.
func (p *pipeline) advancePods() time.Duration {
	due, hasPod := Never, map[string]bool{}
	p.state.TaskPods = slices.DeleteFunc(p.state.TaskPods, func(pod corev1.Pod) bool {
		index := p.memberIndex(pod.Name)
		m, ends := &p.members[index], Never
		if pod.DeletionTimestamp != nil {
			ends = pod.DeletionTimestamp.Sub(start)
		} else if plan.IsLive(&pod) {
			ends = m.attempt.Started + m.task.Duration
		}
		if ends == Never || ends > p.now {
			due, hasPod[pod.Name] = sooner(due, ends), true
			return false
		}
		if m.attempt.Ended, m.attempt.Succeeded = p.now, pod.DeletionTimestamp == nil; m.attempt.Succeeded {
			status := &p.state.TaskRuns[index].Status
			status.StartTime, status.CompletionTime = new(metav1.NewTime(start.Add(m.attempt.Started))), new(metav1.NewTime(p.clock.Now()))
			status.Conditions = []apis.Condition{{
				Type: apis.ConditionSucceeded, Status: corev1.ConditionTrue, LastTransitionTime: apis.VolatileTime{Inner: metav1.NewTime(p.clock.Now())},
			}}
		} else {
			m.attempt = p.newAttempt(m.task, pod.Name)
		}
		return true
	})
	for i := range p.state.TaskRuns {
		if taskRun := &p.state.TaskRuns[i]; !taskRun.IsPending() && !taskRun.IsDone() && !hasPod[taskRun.Name] {
			pod := corev1.Pod{Spec: podSpecOf(p.members[i].task.Requests), Status: corev1.PodStatus{Phase: corev1.PodPending}, ObjectMeta: metav1.ObjectMeta{
				Name: taskRun.Name, CreationTimestamp: metav1.NewTime(p.clock.Now()), Labels: map[string]string{plan.ManagedByLabel: "tekton"},
				OwnerReferences: []metav1.OwnerReference{{Name: taskRun.Name, UID: taskRun.UID, Controller: new(true)}},
			}}
			pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: tekton.SchedulingGate}}
			p.state.TaskPods = append(p.state.TaskPods, pod)
		}
	}
	return due
}

// apply makes the plan's writes to TaskRuns and Pods, which point into the state. It reports whether there was one.
func (p *pipeline) apply(decided *plan.Plan) bool {
	for _, taskRun := range decided.Release {
		taskRun.Spec.Status = ""
	}
	for _, ungating := range decided.Ungate {
		pod, attempt := ungating.Pod, p.members[p.memberIndex(ungating.Pod.Name)].attempt
		pod.Spec.SchedulingGates, pod.Spec.NodeSelector, pod.Status.Phase = nil, ungating.Placement.NodeSelector, corev1.PodRunning
		attempt.Started, attempt.Flavor = p.now, kueue.ResourceFlavorReference(pod.Spec.NodeSelector[poolLabel])
	}
	for _, pod := range decided.Withdraw {
		pod.Labels = nil
	}
	for _, pod := range decided.Delete {
		pod.DeletionTimestamp = &metav1.Time{Time: p.clock.Now().Add(time.Second)}
	}
	return len(decided.Release)+len(decided.Ungate)+len(decided.Withdraw)+len(decided.Delete) > 0
}
