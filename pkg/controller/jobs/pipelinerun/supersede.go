package pipelinerun

import (
	"context"
	"fmt"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/supersede"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// This file ends the runs that a newer one supersedes. Each run looks for a newer one itself, before it can be started.

const runsBySupersedeKey = "pipelinerun.supersede"

func indexSupersedeKey(run client.Object) []string {
	if key := supersede.RuleOf(run.(*tektonv1.PipelineRun)).Key; key != "" {
		return []string{key}
	}
	return nil
}

// rivalsOf returns the cache's own runs that have the run's key.
func (r *Reconciler) rivalsOf(ctx context.Context, run *tektonv1.PipelineRun) ([]tektonv1.PipelineRun, error) {
	key := supersede.RuleOf(run).Key
	if key == "" {
		return nil, nil
	}
	var rivals tektonv1.PipelineRunList
	err := r.client.List(ctx, &rivals, client.InNamespace(run.Namespace), client.MatchingFields{runsBySupersedeKey: key}, client.UnsafeDisableDeepCopy)
	return rivals.Items, err
}

// endIfSuperseded reports whether it has cancelled the run.
func (r *Reconciler) endIfSuperseded(ctx context.Context, run *tektonv1.PipelineRun) (bool, error) {
	if plan.Over(run) {
		return false, nil
	}
	rivals, err := r.rivalsOf(ctx, run)
	by, status := supersede.Decide(run, rivals)
	if by == "" {
		return false, err
	}
	ended := run.DeepCopy()
	err = clientutil.Patch(ctx, runs.AsKueue(r.client), ended, func() (bool, error) {
		ended.Spec.Status = status
		metav1.SetMetaDataAnnotation(&ended.ObjectMeta, tekton.SupersededByAnnotation, by)
		return true, nil
	})
	// A run that cannot be updated cannot be started either, and must still give its quota back.
	if runs.IsRefusal(err) {
		return false, nil
	} else if err == nil {
		r.reporter.Record(run, corev1.EventTypeNormal, report.ReasonSuperseded, fmt.Sprintf("Cancelled, because the newer run %s has the same key %q", by, supersede.RuleOf(run).Key))
	}
	return true, client.IgnoreNotFound(err)
}

// publishRule puts a rule on the run that cannot be read from the run alone, because it takes the Pipeline.
func (r *Reconciler) publishRule(ctx context.Context, run *tektonv1.PipelineRun, rule supersede.Rule) error {
	if rule.Key == "" || rule == supersede.RuleOf(run) || !needsWorkload(run) || runs.Owner(run, runs.GVK.Kind) != nil {
		return nil
	}
	published := run.DeepCopy()
	return clientutil.Patch(ctx, r.client, published, func() (bool, error) {
		metav1.SetMetaDataAnnotation(&published.ObjectMeta, tekton.ResolvedSupersedeAnnotation, rule.String())
		return true, nil
	}, clientutil.WithLoose())
}

// olderRivals wakes the runs that a run may supersede, when that first shows its key.
func (r *Reconciler) olderRivals() handler.EventHandler {
	wake := func(ctx context.Context, object client.Object, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) {
		rivals, err := r.rivalsOf(ctx, object.(*tektonv1.PipelineRun))
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Listing the runs that have the same key")
		}
		for i := range rivals {
			if !plan.Over(&rivals[i]) {
				queue.Add(ctrl.Request{NamespacedName: runs.KeyOf(&rivals[i])})
			}
		}
	}
	return handler.Funcs{
		CreateFunc: func(ctx context.Context, e event.CreateEvent, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) {
			// At start-up every run is reconciled anyway.
			if !e.IsInInitialList {
				wake(ctx, e.Object, queue)
			}
		},
		UpdateFunc: func(ctx context.Context, e event.UpdateEvent, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) {
			if e.ObjectOld.GetUID() != e.ObjectNew.GetUID() || supersede.RuleOf(e.ObjectOld.(*tektonv1.PipelineRun)) != supersede.RuleOf(e.ObjectNew.(*tektonv1.PipelineRun)) {
				wake(ctx, e.ObjectNew, queue)
			}
		},
	}
}
