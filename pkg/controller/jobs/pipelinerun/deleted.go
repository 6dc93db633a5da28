package pipelinerun

import (
	"context"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// lingers reports whether a run that is gone has task Pods left. Its Workload keeps their quota and their locks until they have stopped.
func (r *Reconciler) lingers(ctx context.Context, workloads []kueue.Workload) (bool, error) {
	for i := range workloads {
		if uses, err := r.hasLivePods(ctx, &workloads[i]); uses || err != nil {
			return uses, err
		}
	}
	return false, nil
}

// hasLivePods finds the Pods by the UID of the Workload's run, whose name may be another run's by now.
func (r *Reconciler) hasLivePods(ctx context.Context, wl *kueue.Workload) (bool, error) {
	owner := runs.RunOf(wl)
	if owner == nil || elastic.Held(wl) == nil && locks.RecordOf(wl) == nil {
		return false, nil
	}
	if dispatch.LocksLinger(wl, wl.DeletionTimestamp, r.clock.Now()) > 0 {
		return true, nil
	}
	var pods corev1.PodList
	err := r.client.List(ctx, &pods, client.InNamespace(wl.Namespace), client.MatchingLabels{runs.UIDLabel(owner.Kind): string(owner.UID)}, client.UnsafeDisableDeepCopy)
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		taskRun := runs.Owner(&pod, pipeline.TaskRunControllerName)
		// Only a run that was taken over from tekton-kueue has Pods that Kueue never held.
		return taskRun != nil && (runs.IsManaged(&pod) || runs.IsInherited(wl)) && plan.Occupies(&pod, wl, r.clock.Now()) &&
			!r.belongsToAnotherRun(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: taskRun.Name}, owner.UID)
	}), err
}

// belongsToAnotherRun is needed because whoever may edit a Pod of another run can put the deleted run's UID on it.
func (r *Reconciler) belongsToAnotherRun(ctx context.Context, key client.ObjectKey, deleted types.UID) bool {
	var taskRun tektonv1.TaskRun
	// The TaskRuns of the deleted run go before their Pods.
	if r.observer.Tekton.Get(ctx, key, &taskRun, client.UnsafeDisableDeepCopy) != nil {
		return false
	}
	owner := runs.Owner(&taskRun, runs.GVK.Kind)
	return taskRun.UID != deleted && (owner == nil || owner.UID != deleted)
}

// releaseEarlierRuns lets go of the Workloads left by earlier runs of the same name, and reports whether one has Pods still.
func (r *Reconciler) releaseEarlierRuns(ctx context.Context, run *tektonv1.PipelineRun, workloads []kueue.Workload) (lingers bool, err error) {
	for i := range workloads {
		wl := &workloads[i]
		if owner := runs.RunOf(wl); owner == nil || owner.UID == run.UID {
			continue
		}
		uses, err := r.hasLivePods(ctx, wl)
		if err == nil && !uses {
			err = workload.FinalizeOrphanedWorkload(ctx, r.client, r.clock, wl, !workloadfinish.IsFinished(wl))
		}
		if err != nil {
			return false, err
		}
		lingers = lingers || uses
	}
	return lingers, nil
}
