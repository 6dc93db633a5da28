// Package arrivals has runs get their Workloads in the order of their creation, however long each takes to size.
// The queues and the lines of locks can order only the Workloads that exist. It lives in memory: a new manager finds the runs in its cache.
package arrivals

import (
	"reflect"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"sigs.k8s.io/kueue/fork/internal/locks"
)

// Progress says how a run is getting on towards its Workload.
type Progress int

const (
	// Prompt needs only the manager's time, Slow waits for Tekton's resolvers, and Stalled may never get there.
	Prompt Progress = iota
	Slow
	Stalled
)

// Arrival is a run that has no Workload yet.
type Arrival struct {
	Key types.NamespacedName
	// Order sorts as the runs were created.
	Order                string
	Queue, PriorityClass string
	Progress             Progress
	// Locks has those of the whole run. It is nil until they are known.
	Locks locks.Limits
	// HasStarted says that its Workload was deleted.
	HasStarted bool
}

type entry struct {
	Arrival
	// followers are woken when the entry changes or goes.
	followers sets.Set[types.NamespacedName]
}

// Book is safe for concurrent use.
type Book struct {
	// Wake must not block.
	Wake func(types.NamespacedName)

	mu         sync.Mutex
	namespaces map[string]map[string]*entry
}

// Arrive must be called in the order in which the API server has stored the runs, and before each is first reconciled.
func (b *Book) Arrive(a Arrival) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wakeFollowers(a.Key)
	if b.namespaces == nil {
		b.namespaces = map[string]map[string]*entry{}
	}
	if b.namespaces[a.Key.Namespace] == nil {
		b.namespaces[a.Key.Namespace] = map[string]*entry{}
	}
	b.namespaces[a.Key.Namespace][a.Key.Name] = &entry{Arrival: a, followers: sets.New[types.NamespacedName]()}
}

// Update ignores a run that is not in the book.
func (b *Book) Update(a Arrival) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if e := b.namespaces[a.Key.Namespace][a.Key.Name]; e != nil && !reflect.DeepEqual(e.Arrival, a) {
		e.Arrival = a
		b.wakeFollowers(a.Key)
	}
}

// Settle is for a run that has its Workload, or needs none.
func (b *Book) Settle(key types.NamespacedName) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.wakeFollowers(key)
	if delete(b.namespaces[key.Namespace], key.Name); len(b.namespaces[key.Namespace]) == 0 {
		delete(b.namespaces, key.Namespace)
	}
}

func (b *Book) wakeFollowers(key types.NamespacedName) {
	if e := b.namespaces[key.Namespace][key.Name]; e != nil {
		for follower := range e.followers {
			b.Wake(follower)
		}
		e.followers.Clear()
	}
}

// Wait is why a run cannot have its Workload yet.
type Wait struct {
	// Behind names an older run that is not Prompt. It is empty if all are.
	Behind string
	// ForLock says that an older run may want one of the same locks.
	ForLock bool
}

// Ahead returns nil if the run may have its Workload now, and otherwise has it woken when that may have changed.
// It waits for the older runs of its queue and priority whose progress is at most patience, and for all that may want its locks.
func (b *Book) Ahead(a Arrival, patience Progress) *Wait {
	b.mu.Lock()
	defer b.mu.Unlock()
	var nearest *entry
	var wait Wait
	for _, older := range b.namespaces[a.Key.Namespace] {
		forLock := len(a.Locks) > 0 && (older.Locks == nil || older.Locks.Overlaps(a.Locks))
		if older.Order >= a.Order || !forLock && (older.Queue != a.Queue || older.PriorityClass != a.PriorityClass || older.Progress > patience) {
			continue
		}
		// Following the nearest makes a chain, in which each Workload wakes one run.
		if nearest == nil || older.Order > nearest.Order {
			nearest = older
		}
		if older.Progress != Prompt && (wait.Behind == "" || older.Key.Name < wait.Behind) {
			wait.Behind = older.Key.Name
		}
		wait.ForLock = wait.ForLock || forLock && older.Progress != Prompt
	}
	if nearest == nil {
		return nil
	}
	nearest.followers.Insert(a.Key)
	return &wait
}

// MayMissHolder reports whether a started run of the namespace has lost its Workload, and has not said yet which locks it holds.
func (b *Book) MayMissHolder(namespace string) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, e := range b.namespaces[namespace] {
		if e.HasStarted && e.Locks == nil {
			return true
		}
	}
	return false
}
