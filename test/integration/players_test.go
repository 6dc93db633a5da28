package integration

import (
	"cmp"
	"maps"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/kmeta"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// This file has the steps that Tekton and the kubelet would take. Each waits for what they would wait for.

func isReleased(run *tektonv1.PipelineRun) bool { return !run.IsPending() }

func (ns *namespace) startRun(run *tektonv1.PipelineRun) *tektonv1.PipelineRun {
	ginkgo.GinkgoHelper()
	await(ns, run, "released", isReleased)
	ns.setStatus(run, func() {
		run.Status.StartTime, run.Status.PipelineSpec = new(metav1.Now()), cmp.Or(run.Status.PipelineSpec, run.Spec.PipelineSpec)
		run.Status.MarkRunning("Running", "")
	})
	return run
}

func (ns *namespace) endRun(run *tektonv1.PipelineRun) {
	ginkgo.GinkgoHelper()
	ns.setStatus(run, func() { run.Status.MarkSucceeded("Succeeded", "") })
}

// childMeta is what Tekton gives the TaskRun or the child run of a task.
func childMeta(run *tektonv1.PipelineRun, task string) metav1.ObjectMeta {
	child := metav1.ObjectMeta{
		Namespace: run.Namespace, Name: run.Name + "-" + task, OwnerReferences: []metav1.OwnerReference{*kmeta.NewControllerRef(run)},
		Annotations: maps.Clone(run.Annotations), Labels: map[string]string{
			pipeline.PipelineRunLabelKey: run.Name, pipeline.PipelineRunUIDLabelKey: string(run.UID), plan.ManagedByLabel: "tekton-pipelines",
		},
	}
	maps.Copy(child.Labels, run.Labels)
	child.Labels[pipeline.PipelineTaskLabelKey] = task
	return child
}

func (ns *namespace) createTaskRun(run *tektonv1.PipelineRun, task string) *tektonv1.TaskRun {
	ginkgo.GinkgoHelper()
	tasks := slices.Concat(run.Status.PipelineSpec.Tasks, run.Status.PipelineSpec.Finally)
	i := slices.IndexFunc(tasks, func(one tektonv1.PipelineTask) bool { return one.Name == task })
	taskRun := &tektonv1.TaskRun{ObjectMeta: childMeta(run, task), Spec: tektonv1.TaskRunSpec{TaskSpec: &tasks[i].TaskSpec.TaskSpec}}
	ns.create(taskRun)
	ns.setStatus(run, func() {
		run.Status.ChildReferences = append(run.Status.ChildReferences, tektonv1.ChildStatusReference{
			TypeMeta: runtime.TypeMeta{Kind: pipeline.TaskRunControllerName}, Name: taskRun.Name, PipelineTaskName: task,
		})
	})
	return taskRun
}

func (ns *namespace) createPod(taskRun *tektonv1.TaskRun) *corev1.Pod {
	ginkgo.GinkgoHelper()
	await(ns, taskRun, "released", func(taskRun *tektonv1.TaskRun) bool { return !taskRun.IsPending() })
	pod := &corev1.Pod{ObjectMeta: ns.meta(taskRun.Name + "-pod"), Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever,
		Containers:    []corev1.Container{{Name: "step-a", Image: testingrun.Image, Resources: taskRun.Spec.TaskSpec.Steps[0].ComputeResources}},
	}}
	pod.Labels, pod.OwnerReferences = maps.Clone(taskRun.Labels), []metav1.OwnerReference{*kmeta.NewControllerRef(taskRun)}
	metav1.SetMetaDataLabel(&pod.ObjectMeta, pipeline.TaskRunLabelKey, taskRun.Name)
	ns.create(pod)
	ns.setStatus(taskRun, func() { taskRun.Status.PodName, taskRun.Status.StartTime = pod.Name, new(metav1.Now()) })
	return pod
}

func (ns *namespace) runPod(pod *corev1.Pod) *corev1.Pod {
	ginkgo.GinkgoHelper()
	await(ns, pod, "ungated", plan.IsLive)
	must(ns.SubResource("binding").Create(ctx, pod.DeepCopy(), &corev1.Binding{ObjectMeta: ns.meta(pod.Name), Target: corev1.ObjectReference{Name: "node"}}))
	ns.setStatus(pod, func() { pod.Status.Phase, pod.Status.StartTime = corev1.PodRunning, new(metav1.Now()) })
	return pod
}

// startTask takes a task from ready to running.
func (ns *namespace) startTask(run *tektonv1.PipelineRun, task string) *corev1.Pod {
	ginkgo.GinkgoHelper()
	return ns.runPod(ns.createPod(ns.createTaskRun(run, task)))
}

func (ns *namespace) endPod(pod *corev1.Pod) {
	ginkgo.GinkgoHelper()
	ns.setStatus(pod, func() { pod.Status.Phase = corev1.PodSucceeded })
}

func (ns *namespace) endTaskRun(pod *corev1.Pod) {
	ginkgo.GinkgoHelper()
	taskRun := &tektonv1.TaskRun{ObjectMeta: ns.meta(pod.OwnerReferences[0].Name)}
	ns.setStatus(taskRun, func() {
		taskRun.Status.SetCondition(&apis.Condition{Type: apis.ConditionSucceeded, Status: corev1.ConditionTrue, Reason: "Succeeded"})
	})
}

func (ns *namespace) endTask(pod *corev1.Pod) {
	ginkgo.GinkgoHelper()
	ns.endPod(pod)
	ns.endTaskRun(pod)
}
