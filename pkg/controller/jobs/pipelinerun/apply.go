package pipelinerun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/podset"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
)

const parallelWrites = 8

// apply makes the plan's writes to TaskRuns, Pods, top-ups and the run. None depends on another.
func (r *Reconciler) apply(ctx context.Context, run *tektonv1.PipelineRun, p *plan.Plan, m *memo) error {
	var writes []func() error
	add := func(action string, object client.Object, write func() error) {
		writes = append(writes, func() error {
			ctrl.LoggerFrom(ctx).V(3).Info("Applying the plan", "action", action, "object", klog.KObj(object))
			if err := client.IgnoreNotFound(write()); err != nil {
				return fmt.Errorf("%s %s: %w", action, object.GetName(), err)
			}
			return nil
		})
	}
	for _, ungating := range p.Ungate {
		// Before the write, which may take effect even if it returns an error.
		m.ungated.Insert(ungating.Pod.UID)
		add("ungating Pod", ungating.Pod, func() error { return ungate(ctx, r.client, ungating.Pod, ungating.Placement) })
	}
	var mu sync.Mutex
	for _, taskRun := range p.Release {
		add("releasing TaskRun", taskRun, func() error {
			released, err := replaceSpecStatus(ctx, r.client, taskRun, tektonv1.TaskRunSpecStatusPending, "")
			if released {
				mu.Lock()
				defer mu.Unlock()
				m.released.Insert(taskRun.UID)
				metrics.TaskWait.WithLabelValues(m.queue).Observe(r.clock.Since(taskRun.CreationTimestamp.Time).Seconds())
			}
			return err
		})
	}
	// remember runs a write, and takes note if that succeeds.
	remember := func(write func() error, note func()) func() error {
		return func() error {
			err := write()
			if err == nil {
				mu.Lock()
				defer mu.Unlock()
				note()
			}
			return err
		}
	}
	for _, topUp := range p.Ask {
		if now := r.clock.Now(); now.Sub(m.asked[topUp.Name]) > cacheLagLimit {
			add("creating the top-up", topUp, remember(func() error { return r.client.Create(ctx, topUp) }, func() { m.asked[topUp.Name] = now }))
		}
	}
	for _, topUp := range p.Drop {
		add("deleting the top-up", topUp, remember(func() error {
			return r.client.Delete(ctx, topUp, client.Preconditions{UID: &topUp.UID})
		}, func() { m.dropped.Insert(topUp.UID) }))
	}
	if p.RunStatus != nil {
		add("moving the start time of PipelineRun", run, func() error {
			moved := run.DeepCopy()
			return clientutil.PatchStatus(ctx, r.client, moved, func() (bool, error) {
				moved.Status = *p.RunStatus
				return true, nil
			})
		})
	}
	for _, taskRun := range p.Cancel {
		add("cancelling TaskRun", taskRun, func() error {
			_, err := replaceSpecStatus(ctx, r.client, taskRun, string(taskRun.Spec.Status), tektonv1.TaskRunSpecStatusCancelled)
			return err
		})
	}
	for _, taskRun := range p.RestartClock {
		add("restarting the timeout of TaskRun", taskRun, func() error {
			restarted := taskRun.DeepCopy()
			return clientutil.PatchStatus(ctx, r.client, restarted, func() (bool, error) {
				restarted.Status.StartTime = new(metav1.NewTime(r.clock.Now()))
				return true, nil
			})
		})
	}
	for _, pod := range p.Withdraw {
		add("withdrawing Pod", pod, remember(func() error { return withdraw(ctx, r.client, pod) }, func() {
			metrics.Interruptions.WithLabelValues(m.queue).Inc()
			r.record(run, corev1.EventTypeNormal, reasonInterrupted, fmt.Sprintf("Pod %s was stopped to give its quota back. It runs again later, and uses no retry", pod.Name))
		}))
	}
	for _, pod := range p.Delete {
		add("deleting Pod", pod, func() error { return deletePod(ctx, r.client, pod) })
	}
	errs := make([]error, len(writes))
	workqueue.ParallelizeUntil(ctx, parallelWrites, len(writes), func(i int) { errs[i] = writes[i]() })
	return errors.Join(errs...)
}

// cancelQueuedChildRuns keeps us from starting a child of a run that was stopped. Tekton does not cancel child runs.
func (r *Reconciler) cancelQueuedChildRuns(ctx context.Context, run *tektonv1.PipelineRun) error {
	children, err := r.childRuns(ctx, run)
	for _, child := range children {
		if child.IsPending() && (plan.Over(run) || plan.Stops(run, child.Labels[pipeline.PipelineTaskLabelKey])) {
			_, cancelErr := replaceSpecStatus(ctx, r.client, child, tektonv1.PipelineRunSpecStatusPending, tektonv1.PipelineRunSpecStatusCancelled)
			err = errors.Join(err, cancelErr)
		}
	}
	return err
}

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

func isRefusal(err error) bool { return apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) }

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

func withdraw(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	pod = pod.DeepCopy()
	// The resource version makes sure that the Pod has not started, or ended, since the plan was made.
	err := clientutil.Patch(ctx, c, pod, func() (bool, error) {
		delete(pod.Labels, plan.ManagedByLabel)
		return true, nil
	})
	if err != nil {
		return err
	}
	return deletePod(ctx, c, pod)
}

// deletePod names the UID, because Tekton gives a Pod's successor the same name.
func deletePod(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	return c.Delete(ctx, pod, client.Preconditions{UID: &pod.UID})
}
