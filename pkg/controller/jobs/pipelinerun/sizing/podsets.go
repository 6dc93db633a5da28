package sizing

import (
	"fmt"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmap"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	utilcmp "sigs.k8s.io/kueue/pkg/util/cmp"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// The layout of a run's Workload. Stored Workloads depend on it.
//
// The first PodSet stands for the run. Its first container asks for the run slot and the annotated
// requests, and each further one for an affinity assistant. Every other PodSet is named after a
// pipeline task, and has one container that asks for all that the task's Pod does.
const (
	runPodSetName = "pipelinerun"
	runContainer  = "run"
	taskContainer = "task"
	// defaultedContainer is for a task that requests nothing, and is charged the Configuration's default.
	defaultedContainer = "default"
	// The scheduler gives the PodSets of a group the same flavors.
	assistantGroup = "affinity-assistant"

	// MaxTasks counts ordinary and finally tasks together.
	MaxTasks = jobframework.MaxPodSets - 1
)

// Task is a pipeline task with its params substituted.
type Task struct {
	*tektonv1.PipelineTask
	// Spec is nil for a task that has no Pod of the run's: a CustomRun or a child pipeline.
	Spec    *tektonv1.TaskSpec
	Finally bool
	// Definition is the metadata of the Task that it refers to, or nil.
	Definition *metav1.ObjectMeta
}

// Annotations returns those of ours that the task has. The run's taskRunSpecs come before the task's own.
func (t *Task) Annotations(run *tektonv1.PipelineRun) map[string]string {
	var own, overrides map[string]string
	if t.Definition != nil {
		own = t.Definition.Annotations
	} else if t.TaskSpec != nil {
		own = t.TaskSpec.Metadata.Annotations
	}
	for _, spec := range run.Spec.TaskRunSpecs {
		if spec.PipelineTaskName == t.Name && spec.Metadata != nil {
			overrides = spec.Metadata.Annotations
		}
	}
	return settings.Heeded(settings.OnTask, kmap.Union(own, overrides))
}

// CheckTaskCount refuses a pipeline that does not fit a Workload.
func CheckTaskCount(tasks int) error {
	if tasks > MaxTasks {
		return fmt.Errorf("the pipeline has %d tasks, counting finally tasks, and Kueue can queue at most %d; split it, or turn similar tasks into a matrix", tasks, MaxTasks)
	}
	return nil
}

// PodSets returns the run's own PodSet, without the run slot, followed by one for each task.
func PodSets(run *tektonv1.PipelineRun, tasks []Task, s *settings.Settings, env Environment) ([]kueue.PodSet, error) {
	// Tekton's merge of Pod templates changes the run.
	run = &tektonv1.PipelineRun{Spec: *run.Spec.DeepCopy()}
	assistants := assistantsOf(run, env.Flags)

	template := run.Spec.TaskRunTemplate.PodTemplate
	if assistants.count > 0 {
		template = assistantTemplate(run, env.Defaults)
	}
	own := newPodSet(ownName(tasks), 1, template, assistants.count > 0)
	own.Template.Spec.RuntimeClassName = nil
	own.Template.Spec.Containers = append([]corev1.Container{container(runContainer, s.Requests.DeepCopy())}, assistants.containers(env.LimitRanges)...)

	podSets := []kueue.PodSet{own}
	for _, task := range tasks {
		overrides := run.GetTaskRunSpec(task.Name)
		var count int32
		var requests corev1.ResourceList
		if task.Spec != nil {
			var err error
			if requests, err = TaskRequests(task.Spec, &overrides, env); err != nil {
				return nil, fmt.Errorf("task %q: %w", task.Name, err)
			}
			// Sizing reports what is wrong with these.
			if annotated, _ := settings.Parse(task.Annotations(run)); len(annotated.Requests) > 0 {
				requests = utilresource.MergeResourceListKeepSum(requests, annotated.Requests)
			}
			count = podCount(task.PipelineTask, s.MostPods(task.Name))
		}
		podSet := newPodSet(task.Name, count, overrides.PodTemplate, task.Spec != nil && assistants.sharesNodeWith(task.PipelineTask))
		podSet.Template.Spec.Containers = []corev1.Container{container(taskContainer, requests)}
		env.confine(&podSet.Template.Spec, podSet.Template.Spec.RuntimeClassName, claimNames(bindingsOf(run, &task)))
		podSets = append(podSets, podSet)
	}
	if assistants.count == 0 {
		env.groupByVolume(run, tasks, taskquota.TaskPodSets(podSets))
	}
	Order(podSets)
	return podSets, nil
}

// Order puts the PodSets that share an assistant's node next to the run's own. The scheduler
// lists a group's assignments together, and then pairs assignments with PodSets by position.
func Order(podSets []kueue.PodSet) {
	slices.SortStableFunc(taskquota.TaskPodSets(podSets), func(a, b kueue.PodSet) int {
		return utilcmp.CompareBool(SharesAssistantNode(&a), SharesAssistantNode(&b))
	})
}

func ownName(tasks []Task) string {
	name := runPodSetName
	for i := 2; slices.ContainsFunc(tasks, func(task Task) bool { return task.Name == name }); i++ {
		name = fmt.Sprintf("%s-%d", runPodSetName, i)
	}
	return name
}

func newPodSet(name string, count int32, template *pod.Template, withAssistant bool) kueue.PodSet {
	podSet := kueue.PodSet{Name: kueue.PodSetReference(name), Count: count, Template: corev1.PodTemplateSpec{Spec: placement(template)}}
	if withAssistant {
		joinGroup(&podSet)
	}
	return podSet
}

func joinGroup(podSet *kueue.PodSet) {
	podSet.TopologyRequest = &kueue.PodSetTopologyRequest{PodSetGroupName: new(assistantGroup)}
}

func container(name string, requests corev1.ResourceList) corev1.Container {
	return corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Requests: requests}}
}

// AssistantContainer stands for an affinity assistant in the run's own PodSet.
func AssistantContainer(index int, requests corev1.ResourceList) corev1.Container {
	return container(fmt.Sprintf("%s-%d", assistantGroup, index), requests)
}

// Assistants returns the containers of the run's own PodSet that stand for affinity assistants.
func Assistants(own *kueue.PodSet) []corev1.Container { return own.Template.Spec.Containers[1:] }

// SharesAssistantNode reports whether the PodSet's Pods are in the group that shares nodes, for an affinity assistant or a volume.
func SharesAssistantNode(podSet *kueue.PodSet) bool { return taskquota.Grouped(podSet) }

// SetRunSlot makes the run's own PodSet ask for a run slot, or not.
func SetRunSlot(own *kueue.PodSet, wanted bool) {
	if run := &own.Template.Spec.Containers[0]; wanted {
		setRequest(run, tekton.RunResource, resource.MustParse("1"))
	} else {
		delete(run.Resources.Requests, tekton.RunResource)
	}
}

// SetDefaulted records whether a task's PodSet asks for the Configuration's default in place of what its Pod does.
func SetDefaulted(podSet *kueue.PodSet, defaulted bool) {
	if podSet.Template.Spec.Containers[0].Name = taskContainer; defaulted {
		podSet.Template.Spec.Containers[0].Name = defaultedContainer
	}
}

// IsDefaulted returns what SetDefaulted has recorded.
func IsDefaulted(podSet *kueue.PodSet) bool {
	return podSet.Template.Spec.Containers[0].Name == defaultedContainer
}
