package sizing

import (
	"cmp"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"
)

// assistants describes the affinity assistants that Tekton will make for a run.
type assistants struct {
	count int
	// everyTask is set where all tasks share the assistant's node. Otherwise those that use these workspaces do.
	everyTask  bool
	workspaces []string
}

func assistantsOf(run *tektonv1.PipelineRun, flags *config.FeatureFlags) assistants {
	switch flags.Coschedule {
	case config.CoscheduleDisabled:
		return assistants{}
	case config.CoschedulePipelineRuns, config.CoscheduleIsolatePipelineRun:
		return assistants{count: 1, everyTask: true}
	}
	var a assistants
	claims := sets.New[string]()
	for _, binding := range run.Spec.Workspaces {
		switch {
		case binding.PersistentVolumeClaim != nil:
			claims.Insert(binding.PersistentVolumeClaim.ClaimName)
		case binding.VolumeClaimTemplate != nil:
			a.count++
		default:
			continue
		}
		a.workspaces = append(a.workspaces, binding.Name)
	}
	a.count += claims.Len()
	return a
}

func (a assistants) sharesNodeWith(task *tektonv1.PipelineTask) bool {
	return a.everyTask || len(a.workspaces) > 0 && workspacesOf(task).HasAny(a.workspaces...)
}

// containers returns one container for each assistant.
func (a assistants) containers(limitRanges []corev1.LimitRange) []corev1.Container {
	spec := corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("50m"),
		corev1.ResourceMemory: resource.MustParse("100Mi"),
	}}}}}
	applyAPIServerDefaults(&spec, limitRanges)
	containers := make([]corev1.Container, a.count)
	for i := range containers {
		containers[i] = AssistantContainer(i, PodRequests(&spec))
	}
	return containers
}

func assistantTemplate(run *tektonv1.PipelineRun, defaults *config.Defaults) *pod.Template {
	template := cmp.Or(run.Spec.TaskRunTemplate.PodTemplate, &pod.Template{})
	merged := pod.MergeAAPodTemplateWithDefault(template.ToAffinityAssistantTemplate(), defaults.DefaultAAPodTemplate)
	// The priority class is the run's, because Kueue takes a Workload's priority from the first PodSet that has one.
	return &pod.Template{
		NodeSelector: merged.NodeSelector, Tolerations: merged.Tolerations,
		Affinity: template.Affinity, PriorityClassName: template.PriorityClassName,
	}
}
