package multikueue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/util/admissioncheck"
	"sigs.k8s.io/kueue/pkg/util/api"
	"sigs.k8s.io/kueue/pkg/workload"
)

// eachOther visits the connected workers, except the run's own, and their Workloads, which may be nil.
func (f *following) eachOther(ctx context.Context, visit func(i int, worker client.Client, wl *kueue.Workload) error) error {
	clusters := f.group.Candidates
	errs := make([]error, len(clusters))
	workqueue.ParallelizeUntil(ctx, parallelWorkers, len(clusters), func(i int) {
		if worker, _ := f.group.Worker(clusters[i]); worker != nil && clusters[i] != dispatch.Cluster(f.Run) {
			wl, err := f.workloadOn(ctx, worker)
			if err == nil {
				err = visit(i, worker, wl)
			}
			if err != nil {
				errs[i] = fmt.Errorf("worker %s: %w", clusters[i], err)
			}
		}
	})
	return errors.Join(errs...)
}

// clearOthers stops what the run has left on other workers, such as one that was lost and has returned.
func (f *following) clearOthers(ctx context.Context) error {
	return f.eachOther(ctx, func(_ int, worker client.Client, wl *kueue.Workload) error { return f.removeStale(ctx, worker, wl) })
}

func (f *following) removeStale(ctx context.Context, worker client.Client, wl *kueue.Workload) error {
	if wl == nil {
		return nil
	}
	// To a cache that lags, the current copy would look stale.
	var current tektonv1.PipelineRun
	if err := f.api.Get(ctx, client.ObjectKeyFromObject(f.Run), &current); err != nil {
		return client.IgnoreNotFound(err)
	}
	if dispatch.Cluster(&current) != dispatch.Cluster(f.Run) {
		return apierrors.NewConflict(tektonv1.Resource("pipelineruns"), f.Run.Name, errors.New("its worker has changed"))
	}
	remote, err := f.copyOn(ctx, worker)
	if err != nil {
		return err
	}
	return remove(ctx, worker, remote, wl)
}

// remove deletes the run first, which would otherwise make its Workload again. Either may be nil.
func remove(ctx context.Context, worker client.Client, remote *tektonv1.PipelineRun, wl *kueue.Workload) error {
	if remote != nil {
		if err := deleteExactly(ctx, worker, remote); err != nil {
			return err
		}
	}
	if wl == nil || wl.DeletionTimestamp != nil {
		return nil
	}
	return deleteExactly(ctx, worker, wl)
}

// choose has MultiKueue offer the Workload to the workers, and says on its check why none has taken it.
func (f *following) choose(ctx context.Context) (time.Duration, error) {
	// A worker that has nothing of the run's sends no event when it connects.
	var nextOffer time.Duration
	if lost := f.latestLoss(); !lost.IsZero() && f.checkIsDue() {
		nextOffer = min(time.Second/2+f.Now.Sub(lost)/4, time.Minute)
		// If it were called now, MultiKueue would drop the worker's nomination, and the run would lose its place in that worker's queue.
		if f.Now.Sub(lost) < connectGrace {
			return nextOffer, nil
		}
	}
	reasons := make([]string, len(f.group.Candidates))
	stale := make([]string, len(reasons))
	err := f.eachOther(ctx, func(i int, worker client.Client, wl *kueue.Workload) error {
		switch cluster, status := f.group.Candidates[i], &f.Workload.Status; {
		case wl == nil:
		case metav1.GetControllerOfNoCopy(wl) != nil:
			// MultiKueue would choose the Workload of an earlier attempt, because it was admitted first.
			stale[i], reasons[i] = cluster, fmt.Sprintf("on %s: an earlier attempt has not stopped yet", cluster)
			return f.removeStale(ctx, worker, wl)
		case workload.IsAdmitted(wl) && status.ClusterName == nil && !slices.Contains(status.NominatedClusterNames, cluster):
			// A worker loses its nomination while it reconnects. MultiKueue would choose it, and be refused that for ever.
			stale[i] = cluster
			return f.removeStale(ctx, worker, wl)
		case meta.IsStatusConditionFalse(wl.Status.Conditions, kueue.WorkloadQuotaReserved):
			reasons[i] = fmt.Sprintf("on %s: %s", cluster, meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved).Message)
		}
		return nil
	})
	if apierrors.IsConflict(err) {
		return 0, err
	}
	result, dispatchErr := f.group.Dispatch(ctx, stale)
	if err = errors.Join(err, dispatchErr); errors.Is(err, jobframework.ErrRemoteObjectNotOwnedByMultiKueue) && !plan.Over(f.Run) {
		return 0, nameTaken(f.Run)
	}
	result.RequeueAfter = runs.Soonest(result.RequeueAfter, nextOffer)
	check := admissioncheck.FindAdmissionCheck(f.Workload.Status.AdmissionChecks, f.Check.Name)
	if apierrors.IsConflict(err) || check == nil || check.State != kueue.CheckStatePending || !workload.HasQuotaReservation(f.Workload) {
		return result.RequeueAfter, err
	}
	given := slices.DeleteFunc(reasons, func(reason string) bool { return reason == "" })
	if err != nil {
		// The errors come in random order, and sorting keeps the message from changing.
		causes := slices.Compact(slices.Sorted(strings.SplitSeq(err.Error(), "\n")))
		given, result.RequeueAfter = append(given, "a worker does not take the Workload: "+strings.Join(causes, ", ")), blockedRetry
	}
	if message := strings.Join(given, "; "); message != "" && api.TruncateConditionMessage(message) != check.Message {
		return result.RequeueAfter, f.setCheck(ctx, kueue.CheckStatePending, message, nil)
	}
	return result.RequeueAfter, nil
}

// connectGrace is how long a worker is given to connect, as after a restart of the hub.
const connectGrace = 3 * time.Second

// latestLoss returns when the last of the unreachable candidates became so, or zero.
func (f *following) latestLoss() (latest time.Time) {
	for _, cluster := range f.group.Candidates {
		if _, lostSince := f.connection(cluster); lostSince.After(latest) {
			latest = lostSince
		}
	}
	return latest
}

func nameTaken(run *tektonv1.PipelineRun) error {
	return &failure.Refusal{Reason: failure.ReasonCannotDispatch, Message: fmt.Sprintf("The worker that admitted the run has a PipelineRun %s of its own; create the run under another name", run.Name)}
}
