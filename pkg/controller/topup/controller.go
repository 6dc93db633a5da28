package topup

import (
	"context"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	elasticmetrics "sigs.k8s.io/kueue/fork/pkg/elastic/metrics"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/controller/core/indexer"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/metrics"
	"sigs.k8s.io/kueue/pkg/util/roletracker"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadpatching "sigs.k8s.io/kueue/pkg/workload/patching"
)

const (
	controllerName = "top_up"
	workers        = 5
	// missedDeadline is the underlying cause of the eviction of a Workload that did not shrink in time.
	missedDeadline kueue.EvictionUnderlyingCause = "ReclaimDeadlineExceeded"
)

type reconciler struct {
	client       client.Client
	recorder     events.EventRecorder
	cache        *schdcache.Cache
	roles        *roletracker.RoleTracker
	customLabels *metrics.CustomLabels
	clock        clock.Clock
	// started is when this replica first reconciled, which is when it became the leader.
	started func() time.Time
}

// Setup adds the controller. It runs with the feature gate off too, to clear up after the time when it was on.
func Setup(mgr ctrl.Manager, cache *schdcache.Cache, roles *roletracker.RoleTracker, customLabels *metrics.CustomLabels) error {
	r := &reconciler{
		client: mgr.GetClient(), recorder: mgr.GetEventRecorder("kueue-top-up-controller"),
		cache: cache, roles: roles, customLabels: customLabels, clock: clock.RealClock{},
	}
	r.started = sync.OnceValue(r.clock.Now)
	return ctrl.NewControllerManagedBy(mgr).
		Named(controllerName).
		Watches(&kueue.Workload{}, handler.EnqueueRequestsFromMapFunc(toParent)).
		Watches(&kueue.LocalQueue{}, handler.EnqueueRequestsFromMapFunc(r.parentsIn), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers, LogConstructor: roletracker.NewLogConstructor(roles, controllerName)}).
		Complete(r)
}

func toParent(_ context.Context, object client.Object) []ctrl.Request {
	wl, ok := object.(*kueue.Workload)
	switch {
	case ok && (elastic.IsForTask(wl) || leftToOwner(wl) && !elastic.Shrinking(wl)):
	case ok && elastic.IsTopUp(wl):
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Namespace: wl.Namespace, Name: elastic.ParentOf(wl).Name}}}
	case ok && elastic.Is(wl):
		return []ctrl.Request{{NamespacedName: client.ObjectKeyFromObject(wl)}}
	}
	return nil
}

func (r *reconciler) parentsIn(ctx context.Context, queue client.Object) (requests []ctrl.Request) {
	var list kueue.WorkloadList
	if err := r.client.List(ctx, &list, client.InNamespace(queue.GetNamespace()), client.MatchingFields{indexer.WorkloadQueueKey: queue.GetName()}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing the Workloads of a LocalQueue")
	}
	for i := range list.Items {
		requests = append(requests, toParent(ctx, &list.Items[i])...)
	}
	return requests
}

// Reconcile looks after one parent. The top-ups of one that is gone are left to the garbage collector.
func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	started := r.started()
	parent := &kueue.Workload{}
	if err := r.client.Get(ctx, req.NamespacedName, parent); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	var result ctrl.Result
	var err error
	for i := 0; i < len(parent.Spec.PodSets) && err == nil && !leftToOwner(parent); i++ {
		err = r.syncTopUp(ctx, parent, i)
	}
	if late, deadline := nextDeadline(parent, started); err == nil && !deadline.IsZero() {
		if result.RequeueAfter = max(0, deadline.Sub(r.clock.Now())); result.RequeueAfter == 0 {
			err = r.evictLate(ctx, parent, late)
		}
	}
	if err == nil && !features.Enabled(features.PartialPreemption) && stranded(parent) {
		err = r.evict(ctx, parent, "Requeued, because preemption took all its Pods and the gate PartialPreemption is off", "")
	}
	if err == nil && features.Enabled(features.PartialPreemption) && stranded(parent) {
		var movedTo kueue.ClusterQueueReference
		if movedTo, err = MovedTo(ctx, r.client, parent); movedTo != "" {
			err = r.evict(ctx, parent, fmt.Sprintf("Requeued, because preemption took all its Pods and its LocalQueue now names ClusterQueue %s", movedTo), "")
		}
	}
	// Each of these means that the cache lags, and the event that ends that brings us back.
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		return ctrl.Result{RequeueAfter: time.Second}, nil
	} else if err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}

// MovedTo returns the ClusterQueue that the Workload's LocalQueue names, if another has admitted the Workload.
// Its top-ups would be admitted there, where they are of no use.
func MovedTo(ctx context.Context, c client.Reader, wl *kueue.Workload) (kueue.ClusterQueueReference, error) {
	if wl.Status.Admission == nil {
		return "", nil
	}
	var queue kueue.LocalQueue
	err := c.Get(ctx, client.ObjectKey{Namespace: wl.Namespace, Name: string(wl.Spec.QueueName)}, &queue, client.UnsafeDisableDeepCopy)
	if err != nil || queue.Spec.ClusterQueue == wl.Status.Admission.ClusterQueue {
		return "", client.IgnoreNotFound(err)
	}
	return queue.Spec.ClusterQueue, nil
}

func (r *reconciler) syncTopUp(ctx context.Context, parent *kueue.Workload, index int) error {
	topUp := &kueue.Workload{}
	key := client.ObjectKey{Namespace: parent.Namespace, Name: elastic.TopUpName(parent, parent.Spec.PodSets[index].Name)}
	if err := r.client.Get(ctx, key, topUp); apierrors.IsNotFound(err) {
		topUp = nil
	} else if err != nil {
		return err
	}
	movedTo, err := MovedTo(ctx, r.client, parent)
	if err != nil {
		return err
	}
	switch decide(parent, index, topUp, features.Enabled(features.PartialPreemption) && movedTo == "") {
	case elasticity.Create:
		h, _ := elastic.HoldingAt(parent, index)
		return r.client.Create(ctx, elastic.NewRegainingTopUp(parent, h, elastic.Lost(parent, h)))
	case elasticity.Fold:
		return r.fold(ctx, parent, index, topUp)
	case elasticity.Remove:
		return r.client.Delete(ctx, topUp, client.Preconditions{UID: &topUp.UID, ResourceVersion: &topUp.ResourceVersion})
	}
	return nil
}

// fold leaves the top-up in place. The next reconcile finds its UID in the parent, and deletes it.
func (r *reconciler) fold(ctx context.Context, parent *kueue.Workload, index int, topUp *kueue.Workload) error {
	var gained, held int32
	queue, podSet := parent.Status.Admission.ClusterQueue, parent.Spec.PodSets[index].Name
	err := workloadpatching.PatchAdmissionStatus(ctx, r.client, parent, r.clock, func(wl *kueue.Workload) (bool, error) {
		h, _ := elastic.HoldingAt(wl, index)
		gained = elastic.Fold(wl, h, topUp)
		held = h.Held()
		return true, nil
	})
	if err == nil && gained > 0 {
		elasticmetrics.PodsRegained.WithLabelValues(string(queue)).Add(float64(gained))
		r.recorder.Eventf(parent, nil, corev1.EventTypeNormal, elasticapi.ReasonRegained, elasticapi.ReasonRegained,
			"Gained %d Pod(s) of PodSet %s, which now holds %d", gained, podSet, held)
	}
	return err
}

func (r *reconciler) evictLate(ctx context.Context, wl *kueue.Workload, late elastic.Holding) error {
	queue := wl.Status.Admission.ClusterQueue
	err := r.evict(ctx, wl, fmt.Sprintf("Preempted whole, because PodSet %s did not shrink from %d to %d Pod(s) within %s",
		late.Name, late.Held(), late.Allowed(), elastic.Timeout(late.PodSet)), missedDeadline)
	if err == nil {
		elasticmetrics.MissedDeadlines.WithLabelValues(string(queue)).Inc()
	}
	return err
}

func (r *reconciler) evict(ctx context.Context, wl *kueue.Workload, message string, cause kueue.EvictionUnderlyingCause) error {
	localQueueMetrics := r.cache.ShouldExposeLocalQueueMetricsForWorkload(ctrl.LoggerFrom(ctx), wl)
	return workloadevict.Evict(ctx, r.client, r.recorder, wl, kueue.WorkloadEvictedByPreemption, message, cause, r.clock, localQueueMetrics, r.roles, r.customLabels)
}
