package diagnosis

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// Queue is a LocalQueue and all that limits it. The objects may be a cache's own.
type Queue struct {
	// Local and Cluster are nil if they do not exist.
	Local   *kueue.LocalQueue
	Cluster *kueue.ClusterQueue

	NamespaceLabels map[string]string
	Flavors         []kueue.ResourceFlavor
	// ClusterQueues and Cohorts are needed only if Cluster is in a cohort.
	ClusterQueues []kueue.ClusterQueue
	Cohorts       []kueue.Cohort
	// Resources is from Kueue's Configuration.
	Resources configapi.Resources
	// Head is from DescribeHead, for a run that waits behind another in a StrictFIFO queue.
	Head string
}

// ReadQueue reads a LocalQueue, which need not exist.
func ReadQueue(ctx context.Context, c client.Reader, namespace string, name kueue.LocalQueueName) (*Queue, error) {
	var localQueue kueue.LocalQueue
	var clusterQueue kueue.ClusterQueue
	if name == "" {
		return &Queue{}, nil
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: string(name)}, &localQueue, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(err) {
		return &Queue{}, nil
	} else if err != nil {
		return nil, err
	}
	if err := c.Get(ctx, client.ObjectKey{Name: string(localQueue.Spec.ClusterQueue)}, &clusterQueue, client.UnsafeDisableDeepCopy); apierrors.IsNotFound(err) {
		return &Queue{Local: &localQueue}, nil
	} else if err != nil {
		return nil, err
	}
	var (
		own           corev1.Namespace
		flavors       kueue.ResourceFlavorList
		clusterQueues kueue.ClusterQueueList
		cohorts       kueue.CohortList
	)
	err := errors.Join(c.Get(ctx, client.ObjectKey{Name: namespace}, &own, client.UnsafeDisableDeepCopy), c.List(ctx, &flavors, client.UnsafeDisableDeepCopy))
	if clusterQueue.Spec.CohortName != "" {
		err = errors.Join(err, c.List(ctx, &clusterQueues, client.UnsafeDisableDeepCopy), c.List(ctx, &cohorts, client.UnsafeDisableDeepCopy))
	}
	if err != nil {
		return nil, err
	}
	return &Queue{
		Local: &localQueue, Cluster: &clusterQueue, NamespaceLabels: own.Labels,
		Flavors: flavors.Items, ClusterQueues: clusterQueues.Items, Cohorts: cohorts.Items,
	}, nil
}
