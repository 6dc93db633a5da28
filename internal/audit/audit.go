// Package audit measures what a namespace asks of the cluster from its Pods alone. It never reads a Workload.
package audit

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	resourcehelper "k8s.io/component-helpers/resource"

	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// Pod is the life of one Pod, in the times at which the meter saw it change.
type Pod struct {
	// Pod is the last version seen.
	*corev1.Pod
	// Schedulable is when it had no gate left, or zero.
	Schedulable time.Time
	// Stopping is when it was told to stop, or zero.
	Stopping time.Time
	// Exited is when none of its containers was left running, or zero. A real kubelet reports the Pod's end a little later.
	Exited time.Time
	// Ended is when it finished or was gone, or zero.
	Ended time.Time
}

// Run is the name of the Pod's PipelineRun.
func (p Pod) Run() string { return p.Labels[pipeline.PipelineRunLabelKey] }

// Task is the name of the Pod's pipeline task. It is empty for an affinity assistant.
func (p Pod) Task() string { return p.Labels[pipeline.PipelineTaskLabelKey] }

// Requests is what the scheduler charges a node for the Pod.
func (p Pod) Requests() corev1.ResourceList {
	return resourcehelper.PodRequests(p.Pod, resourcehelper.PodResourcesOptions{})
}

// Live reports whether the Pod may be scheduled and has not ended.
func (p Pod) Live() bool { return !p.Schedulable.IsZero() && p.Ended.IsZero() }

// Meter follows one watch, which delivers changes in the order in which they were stored. So it misses no peak, however short.
type Meter struct {
	mu    sync.Mutex
	pods  []Pod
	index map[types.UID]int
	inUse corev1.ResourceList
	peak  corev1.ResourceList
}

// Watch starts a meter on a namespace. It stops with the context.
func Watch(ctx context.Context, config *rest.Config, namespace string) (*Meter, error) {
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	m := &Meter{}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(client.RESTClient(), "pods", namespace, fields.Everything()),
		ObjectType:    &corev1.Pod{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(pod any) { m.record(pod, false, time.Now()) },
			UpdateFunc: func(_, pod any) { m.record(pod, false, time.Now()) },
			DeleteFunc: func(pod any) { m.record(pod, true, time.Now()) },
		},
	})
	go informer.RunWithContext(ctx)
	if !cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
		return nil, ctx.Err()
	}
	return m, nil
}

func (m *Meter) record(object any, gone bool, now time.Time) {
	if tombstone, ok := object.(cache.DeletedFinalStateUnknown); ok {
		object = tombstone.Obj
	}
	seen, ok := object.(*corev1.Pod)
	if !ok {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.index == nil {
		m.index = map[types.UID]int{}
	}
	if _, known := m.index[seen.UID]; !known {
		m.index[seen.UID] = len(m.pods)
		m.pods = append(m.pods, Pod{})
	}
	pod := &m.pods[m.index[seen.UID]]
	wasLive := pod.Live()
	pod.Pod = seen
	if pod.Schedulable.IsZero() && len(seen.Spec.SchedulingGates) == 0 {
		pod.Schedulable = now
	}
	if pod.Stopping.IsZero() && seen.DeletionTimestamp != nil {
		pod.Stopping = now
	}
	if statuses := seen.Status.ContainerStatuses; pod.Exited.IsZero() && len(statuses) > 0 &&
		!slices.ContainsFunc(statuses, func(status corev1.ContainerStatus) bool { return status.State.Terminated == nil }) {
		pod.Exited = now
	}
	if pod.Ended.IsZero() && (gone || utilpod.IsTerminated(seen)) {
		pod.Ended = now
	}
	if pod.Live() == wasLive {
		return
	}
	change := pod.Requests()
	change[corev1.ResourcePods] = resource.MustParse("1")
	if wasLive {
		for name, quantity := range change {
			quantity.Neg()
			change[name] = quantity
		}
	}
	m.inUse = utilresource.MergeResourceListKeepSum(m.inUse, change)
	m.peak = utilresource.MergeResourceListKeepMax(m.peak, m.inUse)
}

// Pods returns every Pod seen so far, oldest first.
func (m *Meter) Pods() []Pod {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.pods)
}

// InUse returns what the live Pods request, and their number as "pods".
func (m *Meter) InUse() corev1.ResourceList {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.inUse.DeepCopy()
}

// Peak returns the highest value so far of each resource in InUse.
func (m *Meter) Peak() corev1.ResourceList {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.peak.DeepCopy()
}

// PeakRuns returns the most runs that were under way at once, each from its first task's Pod to its last.
func (m *Meter) PeakRuns() int {
	return MostAtOnce(Spans(m.Pods(), func(pod Pod) string {
		if pod.Task() == "" {
			return ""
		}
		return pod.Run()
	}))
}
