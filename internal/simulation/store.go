package simulation

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/core/indexer"
)

const namespace = "simulation"

// change is an event of a Workload. One side is nil for a creation or a deletion.
type change struct{ before, after *kueue.Workload }

// store is the API server, as far as the scheduler uses one. controller-runtime's fake client would take most of the time
// of a simulation, to encode objects. A stored object is never changed, only replaced.
type store struct {
	client.Client
	clock clock.Clock

	// The scheduler preempts from several goroutines.
	mu            sync.Mutex
	workloads     map[string]*kueue.Workload
	clusterQueues map[string]*kueue.ClusterQueue
	localQueues   map[string]*kueue.LocalQueue
	flavors       []kueue.ResourceFlavor
	cohorts       []kueue.Cohort
	changes       []change
	// version counts the writes, and moves those that are more than a new reason for a job to wait. Kueue rewrites that without end.
	version, moves int
	// invalid is the first write that Kueue's webhook would have refused.
	invalid error
}

func (s *store) create(wl *kueue.Workload) {
	wl.Namespace, wl.UID, wl.Generation, wl.CreationTimestamp = namespace, types.UID(fmt.Sprint(s.version*7919%1009, "-", s.version)), 1, metav1.NewTime(s.clock.Now())
	s.put(wl)
}

func (s *store) put(wl *kueue.Workload) {
	before := s.workloads[wl.Name]
	errs := elastic.Validate(wl, before)
	if admission := wl.Status.Admission; admission != nil && len(admission.PodSetAssignments) != len(wl.Spec.PodSets) {
		errs = append(errs, field.Invalid(field.NewPath("status", "admission"), admission, "must have an assignment for each PodSet"))
	}
	if len(errs) > 0 && s.invalid == nil {
		s.invalid = fmt.Errorf("the Workload %s is not valid: %w", wl.Name, errs.ToAggregate())
	}
	if s.version++; before == nil || before.Status.Admission != nil || wl.Status.Admission != nil || elastic.OwnsTopUps(wl) || elastic.IsTopUp(wl) {
		s.moves++
	}
	wl.ResourceVersion, s.workloads[wl.Name], s.changes = strconv.Itoa(s.version), wl, append(s.changes, change{before, wl})
}

func (s *store) update(wl *kueue.Workload, edit func(*kueue.Workload)) {
	wl = wl.DeepCopy()
	edit(wl)
	s.put(wl)
}

func (s *store) remove(name string) {
	if wl := s.workloads[name]; wl != nil {
		delete(s.workloads, name)
		s.moves, s.changes = s.moves+1, append(s.changes, change{before: wl})
	}
}

func copyOut[T any](stored map[string]*T, name string, copyInto func(in, out *T), out *T) error {
	if stored[name] == nil {
		return apierrors.NewNotFound(kueue.Resource(fmt.Sprintf("%T", out)), name)
	}
	copyInto(stored[name], out)
	return nil
}

func (s *store) Get(_ context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch object := object.(type) {
	case *corev1.Namespace:
		return nil
	case *kueue.Workload:
		return copyOut(s.workloads, key.Name, (*kueue.Workload).DeepCopyInto, object)
	case *kueue.ClusterQueue:
		return copyOut(s.clusterQueues, key.Name, (*kueue.ClusterQueue).DeepCopyInto, object)
	case *kueue.LocalQueue:
		return copyOut(s.localQueues, key.Name, (*kueue.LocalQueue).DeepCopyInto, object)
	}
	return fmt.Errorf("a simulation has no %T", object)
}

func (s *store) List(_ context.Context, list client.ObjectList, options ...client.ListOption) error {
	matches := func(key, value string) bool {
		return !slices.ContainsFunc(options, func(option client.ListOption) bool {
			fields, _ := option.(client.MatchingFields)
			wanted, selects := fields[key]
			return selects && wanted != value
		})
	}
	switch list := list.(type) {
	case *corev1.LimitRangeList:
	case *kueue.ResourceFlavorList:
		list.Items = s.flavors
	case *kueue.CohortList:
		list.Items = s.cohorts
	case *kueue.ClusterQueueList:
		for _, queue := range s.clusterQueues {
			list.Items = append(list.Items, *queue)
		}
	case *kueue.LocalQueueList:
		for _, queue := range s.localQueues {
			if matches(indexer.QueueClusterQueueKey, string(queue.Spec.ClusterQueue)) {
				list.Items = append(list.Items, *queue)
			}
		}
	case *kueue.WorkloadList:
		for _, wl := range s.workloads {
			admittedBy := ""
			if wl.Status.Admission != nil {
				admittedBy = string(wl.Status.Admission.ClusterQueue)
			}
			if matches(indexer.WorkloadQueueKey, string(wl.Spec.QueueName)) && matches(indexer.WorkloadClusterQueueKey, admittedBy) {
				list.Items = append(list.Items, *wl.DeepCopy())
			}
		}
	default:
		return fmt.Errorf("a simulation has no %T", list)
	}
	return nil
}

func (s *store) Status() client.SubResourceWriter { return statusWriter{store: s} }

type statusWriter struct {
	client.SubResourceWriter
	store *store
}

// Patch applies the fields of a status that admission manages, which are all but reclaimablePods.
func (w statusWriter) Patch(_ context.Context, object client.Object, _ client.Patch, _ ...client.SubResourcePatchOption) error {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	patch, isWorkload := object.(*kueue.Workload)
	stored := w.store.workloads[object.GetName()]
	switch {
	case !isWorkload || stored == nil || stored.UID != patch.UID:
		return apierrors.NewNotFound(kueue.Resource("workloads"), object.GetName())
	case patch.ResourceVersion != "" && patch.ResourceVersion != stored.ResourceVersion:
		return apierrors.NewConflict(kueue.Resource("workloads"), patch.Name, nil)
	}
	next := *stored
	next.Status = *patch.Status.DeepCopy()
	next.Status.ReclaimablePods = stored.Status.ReclaimablePods
	w.store.put(&next)
	next.DeepCopyInto(patch)
	return nil
}
