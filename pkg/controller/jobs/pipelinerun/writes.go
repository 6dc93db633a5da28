package pipelinerun

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/util/api"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
)

// This file has the single writes to TaskRuns and Pods. Each is conditional on what the plan was made for.

// replaceSpecStatus changes spec.status of a PipelineRun or TaskRun, and reports whether it did. Pending and cancellation
// share that field, so the write is conditional on its value. The resource version would conflict with every status update.
func replaceSpecStatus(ctx context.Context, c client.Client, object client.Object, from, to string) (bool, error) {
	operations := []map[string]any{{"op": "test", "path": "/metadata/uid", "value": object.GetUID()}}
	if from != "" {
		operations = append(operations, map[string]any{"op": "test", "path": "/spec/status", "value": from})
	}
	if to == "" {
		operations = append(operations, map[string]any{"op": "remove", "path": "/spec/status"})
	} else {
		operations = append(operations, map[string]any{"op": "add", "path": "/spec/status", "value": to})
	}
	patch, err := json.Marshal(operations)
	if err != nil {
		return false, err
	}
	// The answer is not needed, and decoding a large run is not cheap.
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName()}}
	kind, err := c.GroupVersionKindFor(object)
	if err != nil {
		return false, err
	}
	target.SetGroupVersionKind(kind)
	err = c.Patch(ctx, target, client.RawPatch(types.JSONPatchType, patch))
	if isFailedTest(err) || apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// isFailedTest tells a failed JSON patch, which names no cause, from a failed validation.
func isFailedTest(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsInvalid(err) && (status.ErrStatus.Details == nil || status.ErrStatus.Details.Name == "")
}

// isRefusal reports whether a write was denied, by validation or by a policy. Webhooks differ in the code that they deny with.
func isRefusal(err error) bool {
	return apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) || apierrors.IsForbidden(err)
}

func ungate(ctx context.Context, c client.Client, pod *corev1.Pod, placement podset.PodSetInfo) error {
	pod = pod.DeepCopy()
	return clientutil.Patch(ctx, c, pod, func() (bool, error) {
		// These may have been inherited from a run that was copied, so they are overwritten.
		utilmaps.Copy(&pod.Labels, placement.Labels)
		utilmaps.Copy(&pod.Annotations, placement.Annotations)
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

// deletePod names the UID, because Tekton gives a Pod's successor the same name, and the version, because the Pod may have got a node.
func deletePod(ctx context.Context, c client.Client, pod *corev1.Pod, options ...client.DeleteOption) error {
	return c.Delete(ctx, pod, append(options, client.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion})...)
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
func (r *Reconciler) wake(ctx context.Context, taskRun *tektonv1.TaskRun) error {
	// The Pod may be too new for the cache.
	if err := r.api.Get(ctx, client.ObjectKey{Namespace: taskRun.Namespace, Name: taskRun.Status.PodName}, &corev1.Pod{}); !apierrors.IsNotFound(err) {
		return err
	}
	return editTaskRunStatus(ctx, r.client, taskRun, func(status *tektonv1.TaskRunStatus) {
		clearSteps(status)
		status.PodName, status.StartTime = "", new(metav1.NewTime(r.clock.Now()))
	})
}

func failTaskRun(ctx context.Context, c client.Client, failure plan.Failure) error {
	return editTaskRunStatus(ctx, c, failure.TaskRun, func(status *tektonv1.TaskRunStatus) {
		status.MarkResourceFailed(failure.Reason, errors.New(api.TruncateConditionMessage(failure.Message)))
	})
}
