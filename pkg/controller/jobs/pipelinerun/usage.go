package pipelinerun

import (
	"context"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
)

// writeUsage puts the summary on a run that has ended. The run's quota must go back whatever becomes of that, so it returns only when to try again, or 0.
func (r *Reconciler) writeUsage(ctx context.Context, state *plan.State, decided *plan.Plan) time.Duration {
	const patience, retry = 2 * time.Second, 10 * time.Second
	usage := plan.UsageToRecord(state, decided)
	if usage == nil {
		return 0
	}
	// Neither has anything that cannot be encoded.
	value, _ := json.Marshal(usage)
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"uid": usage.UID, "annotations": map[string]string{tekton.UsageAnnotation: string(value)}}})
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: state.Run.Namespace, Name: state.Run.Name}}
	target.SetGroupVersionKind(runs.KindOf(state.Run))
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	err := client.IgnoreNotFound(r.client.Patch(ctx, target, client.RawPatch(types.MergePatchType, patch)))
	if err == nil {
		return 0
	}
	if ctrl.LoggerFrom(ctx).V(2).Info("Could not write the run's usage", "error", err); runs.IsRefusal(err) {
		return 0
	}
	return retry
}
