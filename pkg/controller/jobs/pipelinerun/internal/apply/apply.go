// Package apply makes the writes that a plan asks for to a run's TaskRuns, Pods, top-ups and child runs.
package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/observe"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

const parallelWrites = 8

// Applier applies plans.
type Applier struct {
	Client client.Client
	// API reads past the cache.
	API      client.Reader
	Clock    clock.Clock
	Recorder report.Recorder
	// GateAlone reports whether tasks wait as gated Pods, and not as Pending TaskRuns.
	GateAlone func() bool
}

// Apply makes all the writes that it can, so that one object that cannot be written does not keep the quota from going back.
func (a *Applier) Apply(ctx context.Context, run *tektonv1.PipelineRun, p *plan.Plan, m *observe.Memory) error {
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
	var mu sync.Mutex
	for _, ungating := range p.Ungate {
		m.Unseen.WillUngate(ungating.Pod)
		add("ungating Pod", ungating.Pod, func() error {
			pod, err := trim(ctx, a.Client, ungating)
			// The Pod may be gone, or the API server may lack the subresource.
			if runs.IsRefusal(err) || apierrors.IsNotFound(err) {
				mu.Lock()
				defer mu.Unlock()
				m.Untrimmable.Insert(pod.UID)
				a.Recorder.RecordAbout(run, pod, corev1.EventTypeWarning, report.ReasonNotTrimmed, fmt.Sprintf("Pod %s is charged the sum of its steps, because it cannot be resized: %v", pod.Name, err))
				p.RecheckAfter = time.Millisecond
				return nil
			} else if err != nil {
				return err
			}
			err = ungate(ctx, a.Client, run, pod, ungating.Placement)
			if err == nil && a.GateAlone() && runs.Owner(ungating.Pod, pipeline.TaskRunControllerName) != nil {
				metrics.TaskWait.WithLabelValues(m.Queue).Observe(a.Clock.Since(ungating.Pod.CreationTimestamp.Time).Seconds())
			}
			return err
		})
	}
	// setSpecStatus takes note of how long the API server has been refusing.
	setSpecStatus := func(taskRun *tektonv1.TaskRun, from, to tektonv1.TaskRunSpecStatus) (bool, error) {
		changed, err := runs.ReplaceSpecStatus(ctx, a.Client, taskRun, string(from), string(to))
		mu.Lock()
		defer mu.Unlock()
		if runs.IsRefusal(err) {
			now := a.Clock.Now()
			m.Refusals[taskRun.UID] = plan.Refusal{First: cmp.Or(m.Refusals[taskRun.UID].First, now), Last: now, Message: err.Error()}
		} else if err == nil {
			delete(m.Refusals, taskRun.UID)
		}
		return changed, err
	}
	for _, taskRun := range p.Release {
		add("releasing TaskRun", taskRun, func() error {
			released, err := setSpecStatus(taskRun, tektonv1.TaskRunSpecStatusPending, "")
			if released {
				mu.Lock()
				defer mu.Unlock()
				m.Unseen.Released(taskRun)
				metrics.TaskWait.WithLabelValues(m.Queue).Observe(a.Clock.Since(taskRun.CreationTimestamp.Time).Seconds())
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
	// One after another, so that where there is room for only some tasks, the first in the pipeline get it.
	if asks := slices.DeleteFunc(slices.Clone(p.Ask), m.Unseen.AwaitsTopUp); len(asks) > 0 {
		add("creating the top-ups of PipelineRun", run, func() (err error) {
			for _, topUp := range asks {
				err = errors.Join(err, remember(func() error { return a.Client.Create(ctx, topUp) }, func() { m.Unseen.CreatedTopUp(topUp, a.Clock.Now()) })())
			}
			return err
		})
	}
	for _, topUp := range p.Drop {
		add("deleting the top-up", topUp, remember(func() error {
			return a.Client.Delete(ctx, topUp, client.Preconditions{UID: &topUp.UID})
		}, func() { m.Unseen.DeletedTopUp(topUp) }))
	}
	if p.RunStatus != nil {
		add("correcting the status of PipelineRun", run, remember(func() error {
			moved := run.DeepCopy()
			return clientutil.PatchStatus(ctx, a.Client, moved, func() (bool, error) {
				p.RunStatus.DeepCopyInto(&moved.Status)
				return true, nil
			})
		}, func() {
			if p.TimeoutNote != "" {
				a.Recorder.Record(run, corev1.EventTypeWarning, report.ReasonTimedOutWaiting, "The run has timed out. "+p.TimeoutNote)
			}
		}))
	}
	for _, taskRun := range p.Cancel {
		add("cancelling TaskRun", taskRun, func() error {
			_, err := setSpecStatus(taskRun, taskRun.Spec.Status, tektonv1.TaskRunSpecStatusCancelled)
			return err
		})
	}
	for _, failing := range p.Fail {
		add("ending TaskRun", failing.TaskRun, remember(func() error { return failTaskRun(ctx, a.Client, failing) }, func() {
			a.Recorder.Record(run, corev1.EventTypeWarning, report.ReasonEndingTaskRun, failing.TaskRun.Name+": "+failing.Message)
		}))
	}
	for _, taskRun := range p.RestartClock {
		add("restarting the timeout of TaskRun", taskRun, func() error { return restartClock(ctx, a.Client, taskRun, a.Clock.Now()) })
	}
	for _, taskRun := range p.ClearSteps {
		add("clearing the steps of TaskRun", taskRun, func() error { return editTaskRunStatus(ctx, a.Client, taskRun, clearSteps) })
	}
	for _, taskRun := range p.Wake {
		add("waking TaskRun", taskRun, func() error { return a.wake(ctx, taskRun) })
	}
	for _, taskRun := range p.AskAgain {
		add("asking again for the Pod of TaskRun", taskRun, func() error {
			return editTaskRunStatus(ctx, a.Client, taskRun, func(status *tektonv1.TaskRunStatus) { status.Conditions = nil })
		})
	}
	for _, pod := range p.Withdraw {
		add("withdrawing Pod", pod, remember(func() error { return hide(ctx, a.Client, pod, a.Clock.Now()) }, func() {
			metrics.Interruptions.WithLabelValues(m.Queue).Inc()
			a.Recorder.RecordAbout(run, pod, corev1.EventTypeNormal, report.ReasonInterrupted, fmt.Sprintf("Pod %s %s. It runs again later, and uses no retry", pod.Name, whyWithdrawn(p, pod)))
		}))
	}
	for _, restoring := range p.Restore {
		add("restoring Pod", restoring.Pod, func() error { return restore(ctx, a.Client, restoring) })
	}
	for _, stopping := range p.Stop {
		add("stopping Pod", stopping.Pod, remember(func() error { return stop(ctx, a.Client, stopping) }, func() {
			a.Recorder.Record(run, corev1.EventTypeNormal, report.ReasonStoppingPod, fmt.Sprintf("Pod %s is stopped to give its quota back, because no attempt needs it any more. Its logs stay", stopping.Pod.Name))
		}))
	}
	for _, pod := range p.Delete {
		add("deleting Pod", pod, func() error { return runs.DeletePod(ctx, a.Client, pod) })
	}
	for _, pod := range p.ForceDelete {
		add("deleting the lost Pod", pod, func() error { return runs.DeletePod(ctx, a.Client, pod, client.GracePeriodSeconds(0)) })
	}
	errs := make([]error, len(writes))
	workqueue.ParallelizeUntil(ctx, parallelWrites, len(writes), func(i int) { errs[i] = writes[i]() })
	return errors.Join(errors.Join(errs...), a.cancelQueuedChildRuns(ctx, run, p.Overdue))
}

func whyWithdrawn(p *plan.Plan, pod *corev1.Pod) string {
	if slices.Contains(p.Disrupted, pod) {
		return "is losing its node"
	}
	return "was stopped to give its quota back"
}

// cancelQueuedChildRuns keeps us from starting a child of a run that was stopped. Tekton does not cancel child runs.
func (a *Applier) cancelQueuedChildRuns(ctx context.Context, run *tektonv1.PipelineRun, overdue bool) error {
	children, err := runs.Children(ctx, a.Client, run)
	for _, child := range children {
		if child.IsPending() && (plan.Over(run) || overdue || plan.Stops(run, child.Labels[pipeline.PipelineTaskLabelKey])) {
			_, cancelErr := runs.ReplaceSpecStatus(ctx, a.Client, child, tektonv1.PipelineRunSpecStatusPending, tektonv1.PipelineRunSpecStatusCancelled)
			err = errors.Join(err, cancelErr)
		}
	}
	return err
}
