package simulation

import (
	"context"
	"maps"
	"slices"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	qcache "sigs.k8s.io/kueue/pkg/cache/queue"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/controller/core"
	"sigs.k8s.io/kueue/pkg/scheduler"
	"sigs.k8s.io/kueue/pkg/util/expectations"
)

// poolLabel is the node label of every flavor, with the flavor's name for its value.
const poolLabel = "pool"

// manager has the real parts of Kueue.
type manager struct {
	*store
	queues    *qcache.Manager
	scheduler scheduler.Stepper
	// requeue sends the Workloads that may fit by now to the scheduler again. Kueue does that once a second.
	requeue func(context.Context) int

	onWorkload     *core.WorkloadReconciler
	onClusterQueue *core.ClusterQueueReconciler
	onLocalQueue   *core.LocalQueueReconciler
}

func newManager(ctx context.Context, s *store, scenario *Scenario) (*manager, error) {
	cache, preempting, recorder := schdcache.New(s, schdcache.WithFairSharing(scenario.FairSharing)), expectations.NewStore("preemptions"), &events.FakeRecorder{}
	queues, requeuer := qcache.NewManagerForUnitTestsWithRequeuer(s, cache, qcache.WithPreemptionExpectations(preempting))
	options := []scheduler.Option{scheduler.WithClock(nil, s.clock), scheduler.WithPreemptionExpectations(preempting)}
	if scenario.FairSharing {
		options = append(options, scheduler.WithFairSharing(&configapi.FairSharing{}))
	}
	m := &manager{
		store: s, queues: queues, scheduler: scheduler.NewStepper(scheduler.New(queues, cache, s, recorder, options...)), requeue: requeuer.ProcessRequeues,
		onWorkload:     core.NewWorkloadReconciler(s, queues, cache, recorder, core.WithPreemptionExpectations(preempting)),
		onClusterQueue: core.NewClusterQueueReconciler(s, queues, cache), onLocalQueue: core.NewLocalQueueReconciler(s, queues, cache),
	}
	for i := range scenario.Cohorts {
		if err := cache.AddOrUpdateCohort(&scenario.Cohorts[i]); err != nil {
			return nil, err
		}
		queues.AddOrUpdateCohort(ctx, &scenario.Cohorts[i])
	}
	s.cohorts = scenario.Cohorts
	for i := range scenario.Queues {
		queue := &scenario.Queues[i]
		for _, group := range queue.Spec.ResourceGroups {
			for _, quotas := range group.Flavors {
				flavor := kueue.ResourceFlavor{ObjectMeta: metav1.ObjectMeta{Name: string(quotas.Name)}, Spec: kueue.ResourceFlavorSpec{NodeLabels: map[string]string{poolLabel: string(quotas.Name)}}}
				s.flavors = append(s.flavors, flavor)
				cache.AddOrUpdateResourceFlavor(logr.Discard(), &flavor)
			}
		}
		m.edit(ctx, &Edit{ClusterQueue: queue})
		m.edit(ctx, &Edit{LocalQueue: LocalQueue(queue.Name, queue.Name)})
	}
	return m, nil
}

// LocalQueue returns one for an Edit.
func LocalQueue(name, clusterQueue string) *kueue.LocalQueue {
	return &kueue.LocalQueue{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Spec: kueue.LocalQueueSpec{ClusterQueue: kueue.ClusterQueueReference(clusterQueue)}}
}

func (m *manager) edit(ctx context.Context, edit *Edit) {
	if queue := edit.ClusterQueue; queue != nil {
		before := m.clusterQueues[queue.Name]
		if m.clusterQueues[queue.Name] = queue; before == nil {
			m.onClusterQueue.Create(event.TypedCreateEvent[*kueue.ClusterQueue]{Object: queue})
		} else {
			m.onClusterQueue.Update(event.TypedUpdateEvent[*kueue.ClusterQueue]{ObjectOld: before, ObjectNew: queue})
		}
	}
	if queue := edit.LocalQueue; queue != nil {
		before := m.localQueues[queue.Name]
		// A LocalQueue can name another ClusterQueue only by being made again.
		if before != nil && (edit.Deletes || before.Spec.ClusterQueue != queue.Spec.ClusterQueue) {
			delete(m.localQueues, queue.Name)
			m.onLocalQueue.Delete(event.TypedDeleteEvent[*kueue.LocalQueue]{Object: before})
			before = nil
		}
		if !edit.Deletes {
			if m.localQueues[queue.Name] = queue; before == nil {
				m.onLocalQueue.Create(event.TypedCreateEvent[*kueue.LocalQueue]{Object: queue})
			} else {
				m.onLocalQueue.Update(event.TypedUpdateEvent[*kueue.LocalQueue]{ObjectOld: before, ObjectNew: queue})
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(m.workloads)) {
		m.reconcile(ctx, m.workloads[name])
	}
}

// reconcile has Kueue evict the Workload from a queue that drains, and requeue it when the queue is open again.
func (m *manager) reconcile(ctx context.Context, wl *kueue.Workload) {
	if _, err := m.onWorkload.Reconcile(ctx, ctrl.Request{NamespacedName: client.ObjectKeyFromObject(wl)}); err != nil && m.invalid == nil {
		m.invalid = err
	}
}

// deliver tells Kueue and the caller of each change.
func (m *manager) deliver(ctx context.Context, changed func(*kueue.Workload)) {
	for len(m.changes) > 0 {
		c := m.changes[0]
		switch m.changes = m.changes[1:]; {
		case c.before == nil:
			m.onWorkload.Create(event.TypedCreateEvent[*kueue.Workload]{Object: c.after})
		case c.after == nil:
			m.onWorkload.Delete(event.TypedDeleteEvent[*kueue.Workload]{Object: c.before})
			c.after = c.before
		default:
			m.onWorkload.Update(event.TypedUpdateEvent[*kueue.Workload]{ObjectOld: c.before, ObjectNew: c.after})
			if meta.IsStatusConditionFalse(c.after.Status.Conditions, kueue.WorkloadRequeued) {
				m.reconcile(ctx, c.after)
			}
		}
		changed(c.after)
	}
}
