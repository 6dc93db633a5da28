package pipelinerun

import (
	"context"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
)

// lostPodInterval is how often to look at Pods that are stopping. One on a lost node causes no event when it stops counting.
const lostPodInterval = 5 * time.Second

// stillUsesQuota reports whether a run that is gone has task Pods left. Its Workload keeps their quota until they have stopped.
func (r *Reconciler) stillUsesQuota(ctx context.Context, req ctrl.Request) (bool, error) {
	workloads, err := listWorkloads(ctx, r.client, req.NamespacedName)
	if err != nil {
		return false, err
	}
	for i := range workloads.Items {
		owner := tektonOwner(&workloads.Items[i], gvk.Kind)
		if owner == nil || elastic.Held(&workloads.Items[i]) == nil {
			continue
		}
		var pods corev1.PodList
		if err := r.client.List(ctx, &pods, client.InNamespace(req.Namespace), client.MatchingLabels{pipeline.PipelineRunUIDLabelKey: string(owner.UID)}, client.UnsafeDisableDeepCopy); err != nil {
			return false, err
		}
		if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			return tektonOwner(&pod, pipeline.TaskRunControllerName) != nil && plan.UsesQuota(&pod, r.clock.Now())
		}) {
			return true, nil
		}
	}
	return false, nil
}
