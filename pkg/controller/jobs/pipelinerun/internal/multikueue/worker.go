package multikueue

import (
	"context"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// AdoptWorkload gives a hub's copy the Workload that the hub made for it, and reports whether there is one.
// The change of the Workload wakes the run again. It is not a prebuilt Workload, which the framework would never resize.
func AdoptWorkload(ctx context.Context, c client.Client, run *tektonv1.PipelineRun) (bool, error) {
	if dispatch.HubUID(run) == "" || run.DeletionTimestamp != nil {
		return false, nil
	}
	var wl kueue.Workload
	err := c.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: runs.WorkloadName(run)}, &wl)
	if err != nil || len(wl.OwnerReferences) > 0 || wl.Labels[kueue.MultiKueueOriginLabel] == "" {
		return false, client.IgnoreNotFound(err)
	}
	controllerutil.AddFinalizer(&wl, kueue.ResourceInUseFinalizerName)
	return true, jobframework.EnsurePrebuiltWorkloadOwnership(ctx, c, &wl, run)
}

// RepeatWait copies the message of a worker's WaitingCondition to an annotation, which is what a hub of an earlier release reads.
func RepeatWait(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, wl *kueue.Workload) error {
	if dispatch.HubUID(run) == "" || wl == nil || plan.Over(run) {
		return nil
	}
	wait, _ := diagnosis.Recorded(wl)
	if wl.Annotations[tekton.WaitsForAnnotation] == wait.Cause {
		return nil
	}
	return client.IgnoreNotFound(runs.Annotate(ctx, c, wl, tekton.WaitsForAnnotation, wait.Cause))
}
