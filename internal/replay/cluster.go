package replay

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Queues describes a cluster that does not exist.
type Queues struct {
	ClusterQueues []kueue.ClusterQueue
	Cohorts       []kueue.Cohort
	// A flavor that is not among Flavors suits every Pod.
	Flavors   []kueue.ResourceFlavor
	Resources configapi.Resources
}

// emptyCluster has no LocalQueues and no Workloads for a cache to find.
type emptyCluster struct{ client.Client }

func (emptyCluster) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }

// NewCluster returns the queues empty and open, with no admission checks. It reports Kueue's metrics, so it is not for the manager.
func NewCluster(ctx context.Context, queues *Queues) (*Cluster, error) {
	ctx = logr.NewContext(ctx, logr.Discard())
	cache := schdcache.New(emptyCluster{})
	cluster := &Cluster{
		StrictFIFO: map[kueue.ClusterQueueReference]bool{}, History: forecast.History{}, Latency: Measured,
		IgnoresUncovered: ptr.Deref(queues.Resources.QuotaCheckStrategy, "") == configapi.QuotaCheckIgnoreUndeclared,
		NewInfo: func(wl *kueue.Workload) *workload.Info {
			return workload.NewInfo(wl, workload.WithExcludedResourcePrefixes(queues.Resources.ExcludeResourcePrefixes), workload.WithResourceTransformations(queues.Resources.Transformations))
		},
	}
	for _, queue := range queues.ClusterQueues {
		for _, group := range queue.Spec.ResourceGroups {
			for _, quotas := range group.Flavors {
				cache.AddOrUpdateResourceFlavor(logr.Discard(), &kueue.ResourceFlavor{ObjectMeta: metav1.ObjectMeta{Name: string(quotas.Name)}})
			}
		}
	}
	for _, flavor := range queues.Flavors {
		flavor.Spec.TopologyName = nil
		cache.AddOrUpdateResourceFlavor(logr.Discard(), &flavor)
	}
	for i := range queues.Cohorts {
		if err := cache.AddOrUpdateCohort(&queues.Cohorts[i]); err != nil {
			return nil, fmt.Errorf("cohort %s: %w", queues.Cohorts[i].Name, err)
		}
	}
	for _, queue := range queues.ClusterQueues {
		queue.Spec.StopPolicy, queue.Spec.AdmissionChecksStrategy = nil, nil
		if err := cache.AddClusterQueue(ctx, &queue); err != nil {
			return nil, fmt.Errorf("ClusterQueue %s: %w", queue.Name, err)
		}
		cluster.StrictFIFO[kueue.ClusterQueueReference(queue.Name)] = queue.Spec.QueueingStrategy == kueue.StrictFIFO
	}
	var err error
	cluster.Snapshot, err = cache.Snapshot(ctx)
	return cluster, err
}
