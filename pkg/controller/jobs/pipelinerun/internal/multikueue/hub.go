package multikueue

import (
	"cmp"
	"context"
	"fmt"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/features"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// This file has what the run's own reconciler does on a hub.

// CheckFollowed returns a refusal for a run that neither Tekton nor the adapter would ever end, or that would wait for a worker only to be cancelled there.
func CheckFollowed(run *tektonv1.PipelineRun, mayHaveFinally func() bool) error {
	switch {
	case plan.Over(run):
	case dispatch.AwaitsWorker(run) && (run.IsCancelled() || (run.IsGracefullyCancelled() || run.IsGracefullyStopped()) && !mayHaveFinally()):
		return &failure.Refusal{Reason: tektonv1.PipelineRunReasonCancelled.String(), Message: fmt.Sprintf("PipelineRun %q was cancelled", run.Name)}
	case dispatch.Cluster(run) != "" && !features.Enabled(features.MultiKueue):
		return &failure.Refusal{Reason: failure.ReasonCannotDispatch, Message: fmt.Sprintf("The feature gate MultiKueue was turned off; see how the run ends on worker %s", dispatch.Cluster(run))}
	}
	return nil
}

// Workers returns what the hub knows about the run's workers, for the report of its wait.
func Workers(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun) report.Workers {
	route, _ := routeOf(ctx, c, run)
	workers := report.Workers{Check: route.check}
	var cluster kueue.MultiKueueCluster
	if name := dispatch.Cluster(run); name != "" && c.Get(ctx, client.ObjectKey{Name: name}, &cluster) == nil {
		workers.Connection = meta.FindStatusCondition(cluster.Status.Conditions, kueue.MultiKueueClusterActive)
	}
	return workers
}

// ShowWait writes the status of a run that has no worker yet, which Tekton does not. From then on the adapter writes it.
func ShowWait(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, message string) error {
	if plan.Over(run) || !dispatch.AwaitsWorker(run) || failure.Unfinished(run) != nil {
		return nil //nolint:nilerr // The failure is the run's, and no error of this write.
	}
	// A conflict means that a newer run is on its way.
	if err := setStatus(ctx, c, run, dispatch.Pending("", cmp.Or(message, "Waiting for a worker"))); !apierrors.IsConflict(err) {
		return client.IgnoreNotFound(err)
	}
	return nil
}

// setStatus replaces the status of a hub's run, on condition that the run has not changed.
func setStatus(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, status tektonv1.PipelineRunStatus) error {
	return clientutil.PatchStatus(ctx, c, run, func() (bool, error) {
		for i := range status.Conditions {
			if at := &status.Conditions[i].LastTransitionTime.Inner; at.IsZero() {
				*at = metav1.Now()
			}
		}
		// The times of conditions are left out of the comparison.
		changed := !equality.Semantic.DeepEqual(run.Status, status)
		run.Status = status
		return changed, nil
	})
}
