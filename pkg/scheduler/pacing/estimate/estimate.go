// Package estimate carries what admitted workflows now expect to use from their controllers to the scheduler, which runs in the
// same process. Nothing is stored. After a restart the scheduler goes by each Workload's first estimate, until it is told again.
package estimate

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
)

// Board has the present estimates, by Workload. The zero value is ready for use.
type Board struct {
	mu        sync.Mutex
	estimates map[types.UID]hints.MeanPods
	changed   sets.Set[kueue.ClusterQueueReference]
}

// Of returns a Workload's estimate, and whether it has one.
func (b *Board) Of(wl types.UID) (hints.MeanPods, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	pods, found := b.estimates[wl]
	return pods, found
}

// Set replaces the estimate of an admitted Workload. The caller must not change the map afterwards.
func (b *Board) Set(wl *kueue.Workload, pods hints.MeanPods) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.estimates == nil {
		b.estimates, b.changed = map[types.UID]hints.MeanPods{}, sets.New[kueue.ClusterQueueReference]()
	}
	if before, found := b.estimates[wl.UID]; !found || !maps.Equal(before, pods) {
		b.estimates[wl.UID] = pods
		b.changed.Insert(wl.Status.Admission.ClusterQueue)
	}
}

// Forget drops a Workload's estimate, if it has one.
func (b *Board) Forget(wl types.UID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.estimates, wl)
}

// Changed returns the ClusterQueues in which an estimate has changed since the last call.
func (b *Board) Changed() sets.Set[kueue.ClusterQueueReference] {
	b.mu.Lock()
	defer b.mu.Unlock()
	changed := b.changed
	b.changed = sets.New[kueue.ClusterQueueReference]()
	return changed
}
