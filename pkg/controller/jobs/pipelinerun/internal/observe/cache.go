package observe

import (
	"context"
	"errors"
	"maps"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	"github.com/tektoncd/pipeline/pkg/resolution/common"
	"github.com/tektoncd/pipeline/pkg/workspace"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"knative.dev/pkg/apis"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// Indexes over the children of managed runs, by the name of what they belong to.
const (
	PodsByTaskRun   = "pipelinerun.taskRun"
	assistantsByRun = "pipelinerun.assistantOf"
	taskRunsByRun   = "pipelinerun.run"
)

// IndexPods sets up the indexes of Pods.
func IndexPods(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(
		indexer.IndexField(ctx, &corev1.Pod{}, PodsByTaskRun, indexByOwner(pipeline.TaskRunControllerName)),
		indexer.IndexField(ctx, &corev1.Pod{}, assistantsByRun, indexAssistant),
	)
}

func indexByOwner(kind string) client.IndexerFunc {
	return func(object client.Object) []string {
		if owner := runs.Owner(object, kind); owner != nil && runs.IsManaged(object) {
			return []string{owner.Name}
		}
		return nil
	}
}

// indexTaskRun returns the name in the key of the TaskRun's run. One that no PipelineRun owns is its own run.
func indexTaskRun(taskRun client.Object) []string {
	if lonetask.IsLone(taskRun) {
		return []string{runs.Key("", lonetask.GVK.Kind, taskRun.GetName()).Name}
	}
	return indexByOwner(runs.GVK.Kind)(taskRun)
}

func indexAssistant(pod client.Object) []string {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind != "StatefulSet" || !runs.IsManaged(pod) || pod.GetLabels()[workspace.LabelComponent] != workspace.ComponentNameAffinityAssistant {
		return nil
	}
	return []string{pod.GetLabels()[pipeline.PipelineRunLabelKey]}
}

// NewTektonCache returns a cache of TaskRuns, ResolutionRequests, Pipelines and Tasks.
// The manager's cache cannot serve: its filters are fixed at start-up, when the CRDs may be absent.
// It also has the manager's cache read the runs.
func NewTektonCache(mgr ctrl.Manager) (cache.Cache, error) {
	managed, err := labels.Parse(tekton.HoldTasksLabel)
	if err != nil {
		return nil, err
	}
	tektonCache, err := cache.New(mgr.GetConfig(), cache.Options{
		HTTPClient: mgr.GetHTTPClient(), Scheme: mgr.GetScheme(), Mapper: mgr.GetRESTMapper(),
		DefaultTransform: slim,
		ByObject: map[client.Object]cache.ByObject{
			&tektonv1.TaskRun{}:                    {Label: managed},
			&resolutionv1beta1.ResolutionRequest{}: {Label: managed},
		},
	})
	if err != nil {
		return nil, err
	}
	// The cache has not started, so these calls do not block.
	ctx := context.Background()
	if err := tektonCache.IndexField(ctx, &tektonv1.TaskRun{}, taskRunsByRun, indexTaskRun); err != nil {
		return nil, err
	}
	for _, definition := range []client.Object{&tektonv1.Pipeline{}, &tektonv1.Task{}} {
		if _, err := tektonCache.GetInformer(ctx, definition); err != nil {
			return nil, err
		}
	}
	if _, err := tektonCache.GetInformer(ctx, &resolutionv1beta1.ResolutionRequest{}); err != nil {
		return nil, err
	}
	if _, err := mgr.GetCache().GetInformer(ctx, &tektonv1.PipelineRun{}, cache.BlockUntilSynced(false)); err != nil {
		return nil, err
	}
	return tektonCache, mgr.Add(onEveryReplica{tektonCache})
}

// onEveryReplica fills a cache before its manager leads, so that a new leader has nothing to read first.
type onEveryReplica struct{ manager.Runnable }

func (onEveryReplica) NeedLeaderElection() bool { return false }

// slim drops what is never read. So an object from this cache must only ever be patched, never updated.
func slim(object any) (any, error) {
	switch object := object.(type) {
	case *tektonv1.Pipeline, *tektonv1.Task:
		definition := object.(client.Object)
		definition.SetManagedFields(nil)
		for _, keys := range []map[string]string{definition.GetLabels(), definition.GetAnnotations()} {
			maps.DeleteFunc(keys, func(key, _ string) bool { return !settings.IsNearlyKueues(key) })
		}
	case client.Object:
		object.SetManagedFields(nil)
		// It is sized from its own spec.
		if taskRun, ok := object.(*tektonv1.TaskRun); ok && lonetask.IsLone(taskRun) {
			taskRun.Status.TaskSpec = nil
			return taskRun, nil
		}
		object.SetAnnotations(utilmaps.FilterKeys(object.GetAnnotations(), []string{tekton.SecondTryAnnotation}))
		object.SetLabels(utilmaps.FilterKeys(object.GetLabels(), []string{
			tekton.HoldTasksLabel, pipeline.PipelineTaskLabelKey, pipeline.PipelineRunUIDLabelKey, plan.ManagedByLabel, common.LabelKeyResolverType,
		}))
	}
	switch object := object.(type) {
	case *tektonv1.TaskRun:
		object.Spec = tektonv1.TaskRunSpec{Status: object.Spec.Status, Timeout: object.Spec.Timeout}
		status := outlineOf(&object.Status)
		for i := range object.Status.RetriesStatus {
			status.RetriesStatus = append(status.RetriesStatus, outlineOf(&object.Status.RetriesStatus[i]))
		}
		if plan.ShowsPullBackOff(object) {
			status.Steps, status.Sidecars = object.Status.Steps, object.Status.Sidecars
		}
		object.Status = status
	case *resolutionv1beta1.ResolutionRequest:
		object.Spec = resolutionv1beta1.ResolutionRequestSpec{}
		object.Status.ResolutionRequestStatusFields = resolutionv1beta1.ResolutionRequestStatusFields{}
		object.Status.Annotations = nil
	}
	return object, nil
}

// outlineOf keeps the Pod, the times and the outcome of one attempt.
func outlineOf(attempt *tektonv1.TaskRunStatus) (outline tektonv1.TaskRunStatus) {
	outline.PodName, outline.StartTime, outline.CompletionTime = attempt.PodName, attempt.StartTime, attempt.CompletionTime
	if c := attempt.GetCondition(apis.ConditionSucceeded); c != nil {
		outline.Conditions = []apis.Condition{{Type: c.Type, Status: c.Status, Reason: c.Reason, LastTransitionTime: c.LastTransitionTime}}
		if plan.PodWasRefused(attempt) || plan.LacksResourceQuota(attempt) {
			outline.Conditions[0].Message = c.Message
		}
	}
	return outline
}
