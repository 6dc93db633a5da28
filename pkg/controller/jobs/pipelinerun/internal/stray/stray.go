// Package stray takes the hold label off TaskRuns that belong to no managed run, such as a copy of a managed TaskRun.
// The admission policies would hold them for ever. Without the label, they are like any other TaskRun.
package stray

import (
	"context"
	"errors"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/observe"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	"sigs.k8s.io/kueue/pkg/util/roletracker"
)

type reconciler struct {
	client      client.Client
	api         client.Reader
	tektonCache cache.Cache
	// queuesTaskRuns says that a TaskRun needs no run to be managed.
	queuesTaskRuns bool
}

// Setup adds the controller to the manager.
func Setup(mgr ctrl.Manager, tektonCache cache.Cache, roles *roletracker.RoleTracker, queuesTaskRuns bool) error {
	r := &reconciler{client: mgr.GetClient(), api: mgr.GetAPIReader(), tektonCache: tektonCache, queuesTaskRuns: queuesTaskRuns}
	const name = "stray_taskrun"
	return ctrl.NewControllerManagedBy(mgr).
		Named(name).
		WatchesRawSource(source.Kind[client.Object](r.tektonCache, &tektonv1.TaskRun{}, &handler.EnqueueRequestForObject{})).
		Watches(&corev1.Pod{}, handler.EnqueueRequestForOwner(mgr.GetScheme(), mgr.GetRESTMapper(), &tektonv1.TaskRun{}),
			builder.WithPredicates(predicate.NewPredicateFuncs(runs.IsManaged))).
		WithOptions(controller.Options{LogConstructor: roletracker.NewLogConstructor(roles, name)}).
		Complete(r)
}

func (r *reconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var taskRun tektonv1.TaskRun
	if err := r.tektonCache.Get(ctx, req.NamespacedName, &taskRun); apierrors.IsNotFound(err) {
		return ctrl.Result{}, r.replaceGatedPods(ctx, req.NamespacedName)
	} else if err != nil || taskRun.IsDone() || r.queuesTaskRuns && lonetask.IsLone(&taskRun) {
		return ctrl.Result{}, err
	}
	if owner := runs.Owner(&taskRun, runs.GVK.Kind); owner != nil {
		var run tektonv1.PipelineRun
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: req.Namespace, Name: owner.Name}, &run, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
		if run.UID != owner.UID {
			// Either the cache lags, or the run is gone and the TaskRun is about to follow.
			return ctrl.Result{RequeueAfter: 5 * time.Second}, nil
		}
		if runs.IsManaged(&run) {
			return ctrl.Result{}, nil
		}
	}
	return ctrl.Result{}, client.IgnoreNotFound(clientutil.Patch(ctx, r.client, &taskRun, func() (bool, error) {
		delete(taskRun.Labels, tekton.UncheckedLabel)
		if delete(taskRun.Labels, tekton.HoldTasksLabel); taskRun.IsPending() {
			taskRun.Spec.Status = ""
		}
		return true, nil
	}))
}

// replaceGatedPods has Tekton make a Pod again whose TaskRun has lost the label. To ungate it would let it past the Pod integration.
func (r *reconciler) replaceGatedPods(ctx context.Context, key client.ObjectKey) error {
	pods, err := observe.ListPods(ctx, r.client, key.Namespace, observe.PodsByTaskRun, key.Name)
	if pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !plan.IsGated(&pod) }); len(pods) == 0 {
		return err
	}
	// The cache may only lag.
	var taskRun tektonv1.TaskRun
	if err := r.api.Get(ctx, key, &taskRun); err != nil || runs.IsManaged(&taskRun) {
		return client.IgnoreNotFound(err)
	}
	for i := range pods {
		if metav1.IsControlledBy(&pods[i], &taskRun) {
			err = errors.Join(err, client.IgnoreNotFound(runs.DeletePod(ctx, r.client, &pods[i])))
		}
	}
	return err
}
