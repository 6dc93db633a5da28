// Package demand carries what the scheduler asks of admitted workflows to their controllers, which run in the same process.
// Nothing is stored, because the scheduler works every demand out again after a restart.
package demand

import (
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sigs.k8s.io/kueue/pkg/resources"
)

// Demand is what a workflow must do so that another, which has waited long, can go on. The zero value asks nothing.
type Demand struct {
	// Stops has the resources under which it must start no further Pod. It gives them back as its Pods end.
	Stops []resources.FlavorResource
	// ForChild says that a child workflow, which may be its own, needs what it holds for later tasks.
	ForChild bool
	// Pauses says that it must give back all its quota, and queue again, if none of its tasks can run.
	Pauses bool
}

// Equal reports whether the two ask the same.
func (d Demand) Equal(other Demand) bool {
	return d.ForChild == other.ForChild && d.Pauses == other.Pauses && sets.New(d.Stops...).Equal(sets.New(other.Stops...))
}

// Board has the present demands, by Workload. The zero value is ready for use.
type Board struct {
	mu       sync.RWMutex
	demands  map[types.NamespacedName]Demand
	watchers []func(types.NamespacedName)
}

// Of returns what is asked of a Workload. The board may be nil.
func (b *Board) Of(wl types.NamespacedName) Demand {
	if b == nil {
		return Demand{}
	}
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.demands[wl]
}

// Watch has the function called for each Workload of which something is asked now, and whenever that changes.
func (b *Board) Watch(changed func(types.NamespacedName)) {
	b.mu.Lock()
	b.watchers = append(b.watchers, changed)
	present := b.demands
	b.mu.Unlock()
	for wl := range present {
		changed(wl)
	}
}

// Replace sets all demands. The caller must not change the map afterwards.
func (b *Board) Replace(demands map[types.NamespacedName]Demand) {
	b.mu.Lock()
	before, watchers := b.demands, b.watchers
	b.demands = demands
	b.mu.Unlock()
	all := map[types.NamespacedName]Demand{}
	maps.Copy(all, before)
	maps.Copy(all, demands)
	for wl := range all {
		for i := 0; i < len(watchers) && !before[wl].Equal(demands[wl]); i++ {
			watchers[i](wl)
		}
	}
}
