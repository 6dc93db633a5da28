// Package outage sees to the runs that the policy kueue-hold-runs accepted while Kueue was down. It takes the
// oldest first, so that quota which is free by then does not go to whichever run happens to be sized first.
package outage

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

const (
	// headStart is how long a run may take to get its Workload before the next one is checked.
	headStart    = 500 * time.Millisecond
	pollInterval = 10 * time.Millisecond
	// retryInterval is steady, because a backoff would outlast a long outage of Tekton's webhook by minutes.
	retryInterval = 2 * time.Second
)

// Check makes the changes that the mutating webhook would have made, and removes the run's mark.
type Check func(context.Context, *tektonv1.PipelineRun) error

type reconciler struct {
	client client.Client
	check  Check
}

// Setup adds the controller to the manager.
func Setup(mgr ctrl.Manager, check Check) error {
	return ctrl.NewControllerManagedBy(mgr).
		Named("unchecked_pipelinerun").
		Watches(&tektonv1.PipelineRun{}, handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request { return []ctrl.Request{{}} }),
			builder.WithPredicates(predicate.NewPredicateFuncs(runs.IsUnchecked))).
		Complete(&reconciler{client: mgr.GetClient(), check: check})
}

func (r *reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (result ctrl.Result, _ error) {
	var list tektonv1.PipelineRunList
	if err := r.client.List(ctx, &list, client.HasLabels{tekton.UncheckedLabel, tekton.HoldTasksLabel}, client.UnsafeDisableDeepCopy); err != nil {
		return result, err
	}
	slices.SortFunc(list.Items, func(a, b tektonv1.PipelineRun) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	for i := range list.Items {
		if err := r.checkRun(ctx, client.ObjectKeyFromObject(&list.Items[i])); client.IgnoreNotFound(err) != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Checking a run that was accepted while Kueue was down", "run", client.ObjectKeyFromObject(&list.Items[i]))
			result.RequeueAfter = retryInterval
		}
	}
	return result, nil
}

func (r *reconciler) checkRun(ctx context.Context, key client.ObjectKey) error {
	run := &tektonv1.PipelineRun{}
	if err := r.client.Get(ctx, key, run); err != nil || !runs.IsUnchecked(run) || plan.Over(run) || run.IsCancelled() || failure.Unfinished(run) != nil {
		return err
	}
	checked := run.DeepCopy()
	err := clientutil.Patch(ctx, runs.AsKueue(r.client), checked, func() (bool, error) { return true, r.check(ctx, checked) })
	if apierrors.IsInvalid(err) {
		_, err = failure.Begin(ctx, r.client, run, &failure.Refusal{
			Reason: failure.ReasonCannotQueue, Message: "The run was accepted while Kueue was down, and cannot be queued as it is. Create it again: " + err.Error(),
		})
		return err
	}
	if err != nil || !runs.IsManaged(checked) || runs.WaitsForOwner(checked) {
		return err
	}
	err = wait.PollUntilContextTimeout(ctx, pollInterval, headStart, false, func(ctx context.Context) (bool, error) {
		workloads, err := runs.ListWorkloads(ctx, r.client, key)
		return err == nil && len(workloads.Items) > 0, err
	})
	if errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	return err
}
