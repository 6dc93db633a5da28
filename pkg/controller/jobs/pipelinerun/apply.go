package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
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
		m.unseen.WillUngate(ungating.Pod)
		add("ungating Pod", ungating.Pod, func() error { return ungate(ctx, r.client, ungating.Pod, ungating.Placement) })
	}
	var mu sync.Mutex
	// setSpecStatus takes note of how long the API server has been refusing.
	setSpecStatus := func(taskRun *tektonv1.TaskRun, from, to tektonv1.TaskRunSpecStatus) (bool, error) {
		changed, err := replaceSpecStatus(ctx, r.client, taskRun, string(from), string(to))
		mu.Lock()
		defer mu.Unlock()
		if isRefusal(err) {
			now := r.clock.Now()
			m.refusals[taskRun.UID] = plan.Refusal{First: cmp.Or(m.refusals[taskRun.UID].First, now), Last: now, Message: err.Error()}
		} else if err == nil {
			delete(m.refusals, taskRun.UID)
		}
		return changed, err
	}
	for _, taskRun := range p.Release {
		add("releasing TaskRun", taskRun, func() error {
			released, err := setSpecStatus(taskRun, tektonv1.TaskRunSpecStatusPending, "")
			if released {
				mu.Lock()
				defer mu.Unlock()
				m.unseen.Released(taskRun)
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
		if !m.unseen.AwaitsTopUp(topUp) {
			add("creating the top-up", topUp, remember(func() error { return r.client.Create(ctx, topUp) }, func() { m.unseen.CreatedTopUp(topUp, r.clock.Now()) }))
		}
	}
	for _, topUp := range p.Drop {
		add("deleting the top-up", topUp, remember(func() error {
			return r.client.Delete(ctx, topUp, client.Preconditions{UID: &topUp.UID})
		}, func() { m.unseen.DeletedTopUp(topUp) }))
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
			_, err := setSpecStatus(taskRun, taskRun.Spec.Status, tektonv1.TaskRunSpecStatusCancelled)
			return err
		})
	}
	for _, failure := range p.Fail {
		add("ending TaskRun", failure.TaskRun, remember(func() error { return failTaskRun(ctx, r.client, failure) }, func() {
			r.record(run, corev1.EventTypeWarning, reasonEndingTaskRun, failure.TaskRun.Name+": "+failure.Message)
		}))
	}
	for _, taskRun := range p.RestartClock {
		add("restarting the timeout of TaskRun", taskRun, func() error { return restartClock(ctx, r.client, taskRun, r.clock.Now()) })
	}
	for _, taskRun := range p.ClearSteps {
		add("clearing the steps of TaskRun", taskRun, func() error { return editTaskRunStatus(ctx, r.client, taskRun, clearSteps) })
	}
	for _, taskRun := range p.Wake {
		add("waking TaskRun", taskRun, func() error { return r.wake(ctx, taskRun) })
	}
	for _, pod := range p.Withdraw {
		add("withdrawing Pod", pod, remember(func() error { return hide(ctx, r.client, pod, r.clock.Now()) }, func() {
			metrics.Interruptions.WithLabelValues(m.queue).Inc()
			r.record(run, corev1.EventTypeNormal, reasonInterrupted, fmt.Sprintf("Pod %s was stopped to give its quota back. It runs again later, and uses no retry", pod.Name))
		}))
	}
	for _, restoring := range p.Restore {
		add("restoring Pod", restoring.Pod, func() error { return restore(ctx, r.client, restoring) })
	}
	for _, stopping := range p.Stop {
		add("stopping Pod", stopping.Pod, remember(func() error { return stop(ctx, r.client, stopping) }, func() {
			r.record(run, corev1.EventTypeNormal, reasonStoppingPod, fmt.Sprintf("Pod %s is stopped to give its quota back, because no attempt needs it any more. Its logs stay", stopping.Pod.Name))
		}))
	}
	for _, pod := range p.Delete {
		add("deleting Pod", pod, func() error { return deletePod(ctx, r.client, pod) })
	}
	for _, pod := range p.ForceDelete {
		add("deleting the lost Pod", pod, func() error { return deletePod(ctx, r.client, pod, client.GracePeriodSeconds(0)) })
	}
	errs := make([]error, len(writes))
	workqueue.ParallelizeUntil(ctx, parallelWrites, len(writes), func(i int) { errs[i] = writes[i]() })
	return errors.Join(errs...)
}

// cancelQueuedChildRuns keeps us from starting a child of a run that was stopped. Tekton does not cancel child runs.
func (r *Reconciler) cancelQueuedChildRuns(ctx context.Context, run *tektonv1.PipelineRun, overdue bool) error {
	children, err := r.childRuns(ctx, run)
	for _, child := range children {
		if child.IsPending() && (plan.Over(run) || overdue || plan.Stops(run, child.Labels[pipeline.PipelineTaskLabelKey])) {
			_, cancelErr := replaceSpecStatus(ctx, r.client, child, tektonv1.PipelineRunSpecStatusPending, tektonv1.PipelineRunSpecStatusCancelled)
			err = errors.Join(err, cancelErr)
		}
	}
	return err
}
