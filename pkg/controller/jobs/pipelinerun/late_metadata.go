package pipelinerun

import (
	"context"
	"maps"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	kueueconstants "sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	utilpriority "sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadpatching "sigs.k8s.io/kueue/pkg/workload/patching"
)

// The webhook does not see the labels and annotations that a run gains once it has started, because Tekton must be able
// to copy a Pipeline's while Kueue is down. The job framework gives up at a value that it cannot apply, and would then
// neither finish the Workload nor let it be evicted. So it is shown a copy of the run that has no such value.

// frameworkView returns that copy. The Workload may be nil. Unless newClass is true, it keeps its priority class.
func frameworkView(run *tektonv1.PipelineRun, wl *kueue.Workload, newClass bool) *tektonv1.PipelineRun {
	view := *run
	view.Labels, view.Annotations = maps.Clone(run.Labels), maps.Clone(run.Annotations)
	delete(view.Labels, constants.PrebuiltWorkloadLabel)
	delete(view.Annotations, constants.PrebuiltWorkloadAnnotation)
	delete(view.Annotations, kueueconstants.ElasticJobAnnotation)
	if wl == nil {
		return &view
	}
	// A Workload can lose its gates, and cannot gain any.
	if !metav1.HasAnnotation(wl.ObjectMeta, kueueconstants.AdmissionGatedByAnnotation) {
		delete(view.Annotations, kueueconstants.AdmissionGatedByAnnotation)
	}
	switch {
	case newClass:
	case workload.IsWorkloadPriorityClass(wl):
		metav1.SetMetaDataLabel(&view.ObjectMeta, constants.WorkloadPriorityClassLabel, workloadpatching.PriorityClassName(wl))
	default:
		delete(view.Labels, constants.WorkloadPriorityClassLabel)
	}
	return &view
}

// syncPriority reports whether the run names a priority class that the framework is to give its Workload. Where the API
// lets nobody change the Workload's reference to a class, it sets only the value.
func (r *Reconciler) syncPriority(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload) (newClass bool, err error) {
	class := jobframework.WorkloadPriorityClassName(run)
	if wl == nil || class == "" || plan.Over(run) || workload.IsWorkloadPriorityClass(wl) && workloadpatching.PriorityClassName(wl) == class {
		return false, nil
	}
	_, value, err := utilpriority.GetPriorityFromWorkloadPriorityClass(ctx, r.client, class)
	if err != nil {
		return false, err
	}
	if workload.IsWorkloadPriorityClass(wl) || workload.HasNoPriority(wl) && !workload.HasQuotaReservation(wl) {
		return true, nil
	}
	if ptr.Deref(wl.Spec.Priority, 0) == value {
		return false, nil
	}
	return false, clientutil.Patch(ctx, r.client, wl, func() (bool, error) {
		wl.Spec.Priority = &value
		return true, nil
	})
}
