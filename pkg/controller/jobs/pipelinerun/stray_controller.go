package pipelinerun

import (
	"context"
	"errors"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/util/roletracker"
)

// strayReconciler releases TaskRuns that carry the hold label and belong to no managed run,
// such as a copy of a managed TaskRun. The policies hold them, and nothing else would let them go.
type strayReconciler struct {
	client      client.Client
	tektonCache cache.Cache
}

func (r *strayReconciler) setupWithManager(mgr ctrl.Manager, roles *roletracker.RoleTracker) error {
	const name = "stray_taskrun"
	return ctrl.NewControllerManagedBy(mgr).
		Named(name).
		WatchesRawSource(source.Kind[client.Object](r.tektonCache, &tektonv1.TaskRun{}, &handler.EnqueueRequestForObject{})).
		Watches(&corev1.Pod{}, handler.EnqueueRequestForOwner(mgr.GetScheme(), mgr.GetRESTMapper(), &tektonv1.TaskRun{}),
			builder.WithPredicates(predicate.NewPredicateFuncs(isManaged))).
		WithOptions(controller.Options{LogConstructor: roletracker.NewLogConstructor(roles, name)}).
		Complete(r)
}

func (r *strayReconciler) Reconcile(ctx context.Context, req ctrl.Request) (ctrl.Result, error) {
	var taskRun tektonv1.TaskRun
	if err := r.tektonCache.Get(ctx, req.NamespacedName, &taskRun); err != nil || taskRun.IsDone() {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	if owner := tektonOwner(&taskRun, gvk.Kind); owner != nil {
		var run tektonv1.PipelineRun
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: req.Namespace, Name: owner.Name}, &run, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return ctrl.Result{}, err
		}
		if run.UID != owner.UID {
			// Either the cache lags, or the run is gone and the TaskRun is about to follow.
			return ctrl.Result{RequeueAfter: 5 * time.Second}, nil
		}
		if isManaged(&run) {
			return ctrl.Result{}, nil
		}
	}
	if taskRun.IsPending() {
		_, err := replaceSpecStatus(ctx, r.client, &taskRun, tektonv1.TaskRunSpecStatusPending, "")
		return ctrl.Result{}, err
	}
	pods, err := listPods(ctx, r.client, req.Namespace, podsByTaskRun, req.Name)
	for i := range pods {
		if pod := &pods[i]; plan.IsGated(pod) && metav1.IsControlledBy(pod, &taskRun) {
			err = errors.Join(err, client.IgnoreNotFound(ungate(ctx, r.client, pod, podset.PodSetInfo{})))
		}
	}
	return ctrl.Result{}, err
}
