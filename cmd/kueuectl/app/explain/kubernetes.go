package explain

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"github.com/tektoncd/pipeline/pkg/workspace"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"

	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
)

// foreignWaits returns what Kubernetes holds up, also for a run that Kueue does not manage. It has one finding for each task and kind.
func (f *facts) foreignWaits() (waits []diagnosis.Finding) {
	add := func(found diagnosis.Finding) {
		if !slices.ContainsFunc(waits, func(wait diagnosis.Finding) bool { return wait.Task == found.Task && wait.Kind == found.Kind }) {
			waits = append(waits, found)
		}
	}
	taskOf := func(labels map[string]string) string {
		return cmp.Or(labels[pipeline.PipelineTaskLabelKey], lonetask.Task)
	}
	if found, waits := diagnosis.OfClaim(f.run); waits {
		add(found)
	}
	if event := f.latest(f.isOpenRefusal); event != nil && strings.Contains(event.Message, "exceeded quota") {
		add(diagnosis.OfResourceQuota("", event.Message))
	} else if event != nil {
		add(diagnosis.Finding{Kind: diagnosis.Blocked, Cause: "Tekton cannot go on: " + event.Message, Remedy: "mend what that names, and Tekton tries again by itself"})
	}
	for i := range f.taskRuns {
		if status := &f.taskRuns[i].Status; plan.LacksResourceQuota(status) {
			add(diagnosis.OfResourceQuota(taskOf(f.taskRuns[i].Labels), status.GetCondition(apis.ConditionSucceeded).GetMessage()))
		}
	}
	for i := range f.pods {
		if found := f.holdUp(&f.pods[i], taskOf(f.pods[i].Labels)); found != nil && f.pods[i].Labels[workspace.LabelComponent] != workspace.ComponentNameAffinityAssistant {
			add(*found)
		}
	}
	return waits
}

// isOpenRefusal reports whether Tekton says in the event that it could not create a child which the run still lacks.
func (f *facts) isOpenRefusal(event *corev1.Event) bool {
	return event.InvolvedObject.UID == f.run.UID && strings.HasSuffix(event.Reason, "RunsCreationFailed") &&
		!slices.ContainsFunc(f.run.Status.ChildReferences, func(child tektonv1.ChildStatusReference) bool {
			return strings.Contains(event.Message, strconv.Quote(child.Name))
		})
}

// holdUp returns nil for a Pod that runs, has ended, waits for quota or is merely starting.
func (f *facts) holdUp(pod *corev1.Pod, task string) *diagnosis.Finding {
	assistant := pod.Annotations[workspace.AnnotationAffinityAssistantName]
	if cause := plan.UnschedulableCause(pod); cause != "" {
		hasAssistant := slices.ContainsFunc(f.pods, func(other corev1.Pod) bool { return other.Labels[workspace.LabelInstance] == assistant })
		if refused := f.latest(func(event *corev1.Event) bool {
			return event.InvolvedObject.Name == assistant && strings.Contains(event.Message, "exceeded quota")
		}); refused != nil && !hasAssistant {
			return new(diagnosis.OfResourceQuota(task, refused.Message))
		}
		return new(diagnosis.OfNode(task, cause))
	}
	cause, recheck := plan.HoldUp(pod, f.now)
	// The kubelet's warning is more exact than what the Pod's status shows, and comes sooner.
	if mount := f.latest(func(event *corev1.Event) bool {
		return event.InvolvedObject.UID == pod.UID && slices.Contains([]string{"FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox"}, event.Reason)
	}); mount != nil && (recheck > 0 || cause != "") && !slices.ContainsFunc(pod.Status.InitContainerStatuses, func(status corev1.ContainerStatus) bool { return status.State.Waiting == nil }) {
		cause = mount.Message
	}
	if cause == "" {
		return nil
	}
	return new(diagnosis.OfPod(task, pod.Name, cause))
}
