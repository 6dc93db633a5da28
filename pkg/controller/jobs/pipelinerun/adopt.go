package pipelinerun

import (
	"context"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// This file takes over what the external controller tekton-kueue left. Its Workload has the layout
// of RunOnly under another name, so it is kept as it is, with its quota and its place in line.

// mayBeOurs is the filter on the runs that are watched.
func mayBeOurs(run client.Object) bool {
	return runs.IsManaged(run) || jobframework.QueueNameForObject(run) != ""
}

// adopt marks a run of tekton-kueue's as managed, which wakes it again.
func (r *Reconciler) adopt(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload) error {
	if plan.Over(run) || ptr.Deref(run.Spec.ManagedBy, pipeline.ManagedBy) != pipeline.ManagedBy {
		return nil
	}
	if left, err := r.leftByTektonKueue(ctx, run, wl); err != nil || !left {
		return err
	}
	err := clientutil.Patch(ctx, r.client, run, func() (bool, error) {
		metav1.SetMetaDataLabel(&run.ObjectMeta, tekton.HoldTasksLabel, tekton.HoldTasksQueued)
		return true, nil
	})
	if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
		r.reporter.Record(run, corev1.EventTypeWarning, diagnosis.ReasonBlocked, "Cannot take the run over from tekton-kueue; correct or delete it: "+err.Error())
	}
	return client.IgnoreNotFound(err)
}

func (r *Reconciler) leftByTektonKueue(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload) (bool, error) {
	if wl != nil {
		return runs.IsInherited(wl) && !workloadfinish.IsFinished(wl), nil
	}
	// Its webhook may have held a run that its controller never saw. That looks like one
	// that its owner holds, so it is taken only by a Kueue that is set up to replace tekton-kueue.
	if configured, _ := tekton.ParseReservation(r.observer.Policy.Reservation); configured != tekton.RunOnly || !run.IsPending() || jobframework.QueueNameForObject(run) == "" {
		return false, nil
	}
	var namespace corev1.Namespace
	err := r.client.Get(ctx, client.ObjectKey{Name: run.Namespace}, &namespace)
	managed := r.options.ManagedJobsNamespaceSelector
	return err == nil && (managed == nil || managed.Matches(labels.Set(namespace.Labels))), client.IgnoreNotFound(err)
}
