package apply

import (
	"context"
	"errors"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/util/api"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
)

// This file has the single writes to TaskRuns and Pods. Each is conditional on what the plan was made for.

// +kubebuilder:rbac:groups="",resources=pods/resize,verbs=patch

// trim lowers the requests of a gated Pod, if the plan says so, and returns the Pod as it then is.
func trim(ctx context.Context, c client.Client, ungating plan.Ungating) (*corev1.Pod, error) {
	if ungating.Trimmed == nil {
		return ungating.Pod, nil
	}
	pod := ungating.Trimmed.DeepCopy()
	return pod, c.SubResource("resize").Patch(ctx, pod, client.StrategicMergeFrom(ungating.Pod, client.MergeFromWithOptimisticLock{}))
}

func ungate(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, pod *corev1.Pod, placement podset.PodSetInfo) error {
	pod = pod.DeepCopy()
	return clientutil.Patch(ctx, c, pod, func() (bool, error) {
		// These may have been inherited from a run that was copied, so they are overwritten.
		utilmaps.Copy(&pod.Labels, placement.Labels)
		utilmaps.Copy(&pod.Annotations, placement.Annotations)
		// The Pods of a deleted run are found by this label, which taskRunSpecs can override.
		metav1.SetMetaDataLabel(&pod.ObjectMeta, runs.UIDLabel(runs.KindOf(run).Kind), string(run.UID))
		err := podset.Merge(ctrl.LoggerFrom(ctx), &pod.ObjectMeta, &pod.Spec, podset.PodSetInfo{NodeSelector: placement.NodeSelector, Tolerations: placement.Tolerations})
		return utilpod.Ungate(pod, tekton.SchedulingGate), err
	})
}

func editPod(ctx context.Context, c client.Client, pod *corev1.Pod, edit func(*corev1.Pod)) error {
	pod = pod.DeepCopy()
	return clientutil.Patch(ctx, c, pod, func() (bool, error) {
		edit(pod)
		return true, nil
	})
}

func hide(ctx context.Context, c client.Client, pod *corev1.Pod, now time.Time) error {
	return editPod(ctx, c, pod, func(pod *corev1.Pod) {
		delete(pod.Labels, plan.ManagedByLabel)
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, tekton.WithdrawnAtAnnotation, now.UTC().Format(time.RFC3339))
	})
}

func restore(ctx context.Context, c client.Client, restoring plan.Restoring) error {
	return editPod(ctx, c, restoring.Pod, func(pod *corev1.Pod) {
		metav1.SetMetaDataLabel(&pod.ObjectMeta, plan.ManagedByLabel, restoring.ManagedBy)
		delete(pod.Annotations, tekton.WithdrawnAtAnnotation)
	})
}

func stop(ctx context.Context, c client.Client, stopping plan.Stopping) error {
	return editPod(ctx, c, stopping.Pod, func(pod *corev1.Pod) { pod.Spec.ActiveDeadlineSeconds = &stopping.DeadlineSeconds })
}

func editTaskRunStatus(ctx context.Context, c client.Client, taskRun *tektonv1.TaskRun, edit func(*tektonv1.TaskRunStatus)) error {
	taskRun = taskRun.DeepCopy()
	return clientutil.PatchStatus(ctx, c, taskRun, func() (bool, error) {
		edit(&taskRun.Status)
		return true, nil
	})
}

func restartClock(ctx context.Context, c client.Client, taskRun *tektonv1.TaskRun, now time.Time) error {
	return editTaskRunStatus(ctx, c, taskRun, func(status *tektonv1.TaskRunStatus) { status.StartTime = new(metav1.NewTime(now)) })
}

func clearSteps(status *tektonv1.TaskRunStatus) { status.Steps, status.Sidecars = nil, nil }

// wake has Tekton make the TaskRun's next Pod now, and restarts its timeout.
func (a *Applier) wake(ctx context.Context, taskRun *tektonv1.TaskRun) error {
	// The Pod may be too new for the cache.
	if err := a.API.Get(ctx, client.ObjectKey{Namespace: taskRun.Namespace, Name: taskRun.Status.PodName}, &corev1.Pod{}); !apierrors.IsNotFound(err) {
		return err
	}
	return editTaskRunStatus(ctx, a.Client, taskRun, func(status *tektonv1.TaskRunStatus) {
		clearSteps(status)
		status.PodName, status.StartTime = "", new(metav1.NewTime(a.Clock.Now()))
	})
}

func failTaskRun(ctx context.Context, c client.Client, failing plan.Failure) error {
	return editTaskRunStatus(ctx, c, failing.TaskRun, func(status *tektonv1.TaskRunStatus) {
		status.MarkResourceFailed(failing.Reason, errors.New(api.TruncateConditionMessage(failing.Message)))
	})
}
