package observe

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
)

// goneNodes returns the deleted nodes that live Pods are still bound to. Only a run with an interruptible task has a use for them.
func (o *Observer) goneNodes(ctx context.Context, s *plan.State) (sets.Set[string], error) {
	gone := sets.New[string]()
	for i := 0; i < len(s.TaskPods) && (s.Settings.AllInterruptible || len(s.Settings.Interruptible) > 0); i++ {
		key := client.ObjectKey{Name: s.TaskPods[i].Spec.NodeName}
		if key.Name == "" || !plan.IsLive(&s.TaskPods[i]) {
			continue
		}
		node := &metav1.PartialObjectMetadata{}
		node.SetGroupVersionKind(corev1.SchemeGroupVersion.WithKind("Node"))
		err := o.Client.Get(ctx, key, node, client.UnsafeDisableDeepCopy)
		if apierrors.IsNotFound(err) {
			// The node may be too new for the cache.
			err = o.API.Get(ctx, key, node)
		}
		if apierrors.IsNotFound(err) {
			gone.Insert(key.Name)
		} else if err != nil {
			return nil, err
		}
	}
	return gone, nil
}
