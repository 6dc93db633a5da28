package pipelinerun

import (
	"context"
	"errors"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/priorityqueue"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/core/indexer"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// This file says which runs a change of another object wakes.

func requestFor(namespace, name string) ctrl.Request {
	return ctrl.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}
}

// runsOfWorkload includes the ancestors of a child run, which cancel it if they have been stopped.
func (r *Reconciler) runsOfWorkload(ctx context.Context, wl client.Object) []ctrl.Request {
	if topUp, ok := wl.(*kueue.Workload); ok && elastic.IsForTask(topUp) {
		wl = &kueue.Workload{}
		// A parent that is gone has no owner either.
		_ = r.client.Get(ctx, client.ObjectKey{Namespace: topUp.Namespace, Name: elastic.ParentOf(topUp).Name}, wl, client.UnsafeDisableDeepCopy)
	}
	if owner := runs.Owner(wl, lonetask.GVK.Kind); owner != nil {
		return []ctrl.Request{{NamespacedName: runs.Key(wl.GetNamespace(), owner.Kind, owner.Name)}}
	}
	var requests []ctrl.Request
	for owner := runs.Owner(wl, runs.GVK.Kind); owner != nil; {
		request := requestFor(wl.GetNamespace(), owner.Name)
		var run tektonv1.PipelineRun
		// Owner references can form a cycle.
		if slices.Contains(requests, request) {
			break
		}
		if requests = append(requests, request); r.client.Get(ctx, request.NamespacedName, &run, client.UnsafeDisableDeepCopy) != nil {
			break
		}
		owner = runs.Owner(&run, runs.GVK.Kind)
	}
	return requests
}

// owningRuns returns the owners of a TaskRun or a ResolutionRequest.
func owningRuns(_ context.Context, object client.Object) (requests []ctrl.Request) {
	for _, owner := range object.GetOwnerReferences() {
		if owner.Kind == runs.GVK.Kind || owner.Kind == lonetask.GVK.Kind {
			requests = append(requests, ctrl.Request{NamespacedName: runs.Key(object.GetNamespace(), owner.Kind, owner.Name)})
		}
	}
	return requests
}

func loneTaskRun(_ context.Context, taskRun client.Object) []ctrl.Request {
	return []ctrl.Request{{NamespacedName: runs.Key(taskRun.GetNamespace(), lonetask.GVK.Kind, taskRun.GetName())}}
}

// descendants returns the child pipelines of a run, and theirs.
func (r *Reconciler) descendants(ctx context.Context, run client.Object) (requests []ctrl.Request) {
	// A child that cannot be read is not in the cache yet, and wakes when it gets there.
	children, _ := runs.Children(ctx, r.client, run.(*tektonv1.PipelineRun))
	for _, child := range children {
		if plan.Order(child) > plan.Order(run.(*tektonv1.PipelineRun)) {
			requests = append(append(requests, requestFor(child.Namespace, child.Name)), r.descendants(ctx, child)...)
		}
	}
	return requests
}

var pauseChanged = predicate.Funcs{
	CreateFunc: func(event.CreateEvent) bool { return false },
	UpdateFunc: func(e event.UpdateEvent) bool {
		return settings.IsPaused(e.ObjectOld.GetAnnotations()) || settings.IsPaused(e.ObjectNew.GetAnnotations())
	},
}

// watchMemory wakes a run when its turn at a lock or for a Workload has come, and when the scheduler asks something else of it.
func (r *Reconciler) watchMemory(ctx context.Context, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	// Others wait for such a run, so it goes before the rest of a burst.
	r.arrivals.Wake = func(key client.ObjectKey) {
		if urgent, ok := queue.(priorityqueue.PriorityQueue[ctrl.Request]); ok {
			urgent.AddWithOpts(priorityqueue.AddOpts{Priority: new(1)}, ctrl.Request{NamespacedName: key})
		} else {
			queue.Add(ctrl.Request{NamespacedName: key})
		}
	}
	r.desk.Wake = func(namespace string, party *locks.Party) {
		r.arrivals.Wake(runs.Key(namespace, party.Kind, party.Name))
	}
	r.observer.Demands.Watch(func(key client.ObjectKey) {
		var wl kueue.Workload
		// A Workload that is gone has no owner either.
		_ = r.client.Get(ctx, key, &wl, client.UnsafeDisableDeepCopy)
		if owner := runs.RunOf(&wl); owner != nil {
			queue.Add(ctrl.Request{NamespacedName: runs.Key(key.Namespace, owner.Kind, owner.Name)})
		}
	})
	return nil
}

// holdersFirst puts the runs that hold quota ahead of the rest of what a new leader must look at. Only they can start a task or make room.
func (r *Reconciler) holdersFirst() handler.EventHandler {
	return handler.Funcs{CreateFunc: func(ctx context.Context, e event.CreateEvent, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) {
		wl, isWorkload := e.Object.(*kueue.Workload)
		if queue, ok := queue.(priorityqueue.PriorityQueue[ctrl.Request]); ok && isWorkload && e.IsInInitialList && workload.HasQuotaReservation(wl) && !workloadfinish.IsFinished(wl) {
			queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(0)}, r.runsOfWorkload(ctx, wl)...)
		}
	}}
}

// disruptionsFirst puts a run ahead of all others when one of its Pods is evicted. That must be withdrawn before the kubelet reports its failure.
func (r *Reconciler) disruptionsFirst() handler.EventHandler {
	return handler.Funcs{UpdateFunc: func(ctx context.Context, e event.UpdateEvent, queue workqueue.TypedRateLimitingInterface[ctrl.Request]) {
		pod, isPod := e.ObjectNew.(*corev1.Pod)
		if queue, ok := queue.(priorityqueue.PriorityQueue[ctrl.Request]); ok && isPod && plan.IsDisruptionTarget(pod) && plan.IsLive(pod) {
			queue.AddWithOpts(priorityqueue.AddOpts{Priority: new(1)}, r.runOfPod(ctx, pod)...)
		}
	}}
}

// runOfPod prefers the owners to the label, which taskRunSpecs can override.
func (r *Reconciler) runOfPod(ctx context.Context, pod client.Object) []ctrl.Request {
	name := pod.GetLabels()[pipeline.PipelineRunLabelKey]
	if owner := runs.Owner(pod, pipeline.TaskRunControllerName); owner != nil {
		var taskRun tektonv1.TaskRun
		if r.observer.Tekton.Get(ctx, client.ObjectKey{Namespace: pod.GetNamespace(), Name: owner.Name}, &taskRun, client.UnsafeDisableDeepCopy) == nil {
			if run := runs.Owner(&taskRun, runs.GVK.Kind); run != nil {
				name = run.Name
			} else {
				return loneTaskRun(ctx, &taskRun)
			}
		} else if name == "" {
			return []ctrl.Request{{NamespacedName: runs.Key(pod.GetNamespace(), owner.Kind, owner.Name)}}
		}
	}
	if name == "" {
		return nil
	}
	return []ctrl.Request{requestFor(pod.GetNamespace(), name)}
}

// runsOfLocalQueue returns the unfinished runs whose route, size or reason to wait the queue may have changed.
func (r *Reconciler) runsOfLocalQueue(ctx context.Context, queue client.Object) []ctrl.Request {
	requests := r.unfinishedRuns(ctx, queue.GetNamespace(), func(run *tektonv1.PipelineRun) bool {
		return string(jobframework.QueueNameForObject(run)) == queue.GetName()
	})
	// The cache keeps this label only for the TaskRuns that no PipelineRun owns.
	var taskRuns tektonv1.TaskRunList
	if err := r.observer.Tekton.List(ctx, &taskRuns, client.InNamespace(queue.GetNamespace()), client.MatchingLabels{constants.QueueLabel: queue.GetName()}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing TaskRuns")
	}
	for i := range taskRuns.Items {
		if !taskRuns.Items[i].IsDone() {
			requests = append(requests, loneTaskRun(ctx, &taskRuns.Items[i])...)
		}
	}
	return requests
}

// runsOfClusterQueue returns those of its LocalQueues, and those that it admitted before a LocalQueue was made to name another.
func (r *Reconciler) runsOfClusterQueue(ctx context.Context, queue client.Object) (requests []ctrl.Request) {
	var localQueues kueue.LocalQueueList
	var admitted kueue.WorkloadList
	if err := errors.Join(
		r.client.List(ctx, &localQueues, client.MatchingFields{indexer.QueueClusterQueueKey: queue.GetName()}, client.UnsafeDisableDeepCopy),
		r.client.List(ctx, &admitted, client.MatchingFields{indexer.WorkloadClusterQueueKey: queue.GetName()}, client.UnsafeDisableDeepCopy),
	); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing what a ClusterQueue serves")
	}
	for i := range localQueues.Items {
		requests = append(requests, r.runsOfLocalQueue(ctx, &localQueues.Items[i])...)
	}
	for i := range admitted.Items {
		wl := &admitted.Items[i]
		if owner := runs.RunOf(wl); owner != nil && !workloadfinish.IsFinished(wl) {
			requests = append(requests, ctrl.Request{NamespacedName: runs.Key(wl.Namespace, owner.Kind, owner.Name)})
		}
	}
	return requests
}

// remoteRuns returns those that a MultiKueue check may have news for. Its condition names the unreachable workers.
func (r *Reconciler) remoteRuns(ctx context.Context, _ client.Object) []ctrl.Request {
	return r.unfinishedRuns(ctx, "", dispatch.IsRemote)
}

func (r *Reconciler) unfinishedRuns(ctx context.Context, namespace string, match func(*tektonv1.PipelineRun) bool) []ctrl.Request {
	var list tektonv1.PipelineRunList
	if err := r.client.List(ctx, &list, client.InNamespace(namespace), client.HasLabels{tekton.HoldTasksLabel}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing PipelineRuns")
	}
	var requests []ctrl.Request
	for i := range list.Items {
		if run := &list.Items[i]; !run.IsDone() && match(run) {
			requests = append(requests, requestFor(run.Namespace, run.Name))
		}
	}
	return requests
}

var queueChanged = predicate.Funcs{
	// At start-up every run is reconciled anyway.
	CreateFunc: func(e event.CreateEvent) bool { return !e.IsInInitialList },
	UpdateFunc: func(e event.UpdateEvent) bool {
		return e.ObjectOld.GetGeneration() != e.ObjectNew.GetGeneration() || activity(e.ObjectOld) != activity(e.ObjectNew)
	},
}

func activity(object client.Object) metav1.Condition {
	if queue, ok := object.(*kueue.ClusterQueue); ok {
		return ptr.Deref(meta.FindStatusCondition(queue.Status.Conditions, kueue.ClusterQueueActive), metav1.Condition{})
	}
	return metav1.Condition{}
}
