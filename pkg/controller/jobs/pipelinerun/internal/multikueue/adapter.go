// Package multikueue sends runs from a hub to its workers, and follows them there. The package dispatch makes the decisions.
package multikueue

import (
	"context"
	"errors"
	"sync"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/installation"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

const defaultRetention = time.Hour

// adapter lets MultiKueue choose a run's worker, and then follows the run there itself.
type adapter struct {
	client       client.Client
	api          client.Reader
	installation *installation.Reader
	recorder     report.Recorder
	clock        clock.Clock
	copySecrets  bool
	retention    time.Duration
	// unknownSince has when each worker was first found to have no connection at all, as when its MultiKueueCluster is deleted.
	unknownSince sync.Map
}

var (
	_ jobframework.MultiKueueAdapter         = (*adapter)(nil)
	_ jobframework.MultiKueueFollower        = (*adapter)(nil)
	_ jobframework.MultiKueueWatcher         = (*adapter)(nil)
	_ jobframework.MultiKueueLocalJobWatcher = (*adapter)(nil)
)

// NewAdapter returns the adapter for PipelineRuns.
func NewAdapter(mgr ctrl.Manager, config configapi.PipelineRunIntegration) jobframework.MultiKueueAdapter {
	realClock := clock.RealClock{}
	return &adapter{
		client: mgr.GetClient(), api: mgr.GetAPIReader(), installation: installation.NewReader(mgr.GetAPIReader()), clock: realClock,
		recorder:    report.Recorder{Events: mgr.GetEventRecorder(constants.KueueName + "-pipelinerun-dispatcher")},
		copySecrets: config.CopySecrets, retention: ptr.Deref(config.RemoteRetention, metav1.Duration{Duration: defaultRetention}).Duration,
	}
}

func (a *adapter) GVK() schema.GroupVersionKind { return runs.GVK }

func (a *adapter) GetEmptyList() client.ObjectList { return &tektonv1.PipelineRunList{} }

func (a *adapter) NewEmptyLocalJob() client.Object { return &tektonv1.PipelineRun{} }

func (a *adapter) WorkloadKeysFor(object runtime.Object) ([]types.NamespacedName, error) {
	remote, ok := object.(*tektonv1.PipelineRun)
	if !ok {
		return nil, errors.New("not a PipelineRun")
	}
	// A child run inherits the label that the watch selects.
	if dispatch.HubUID(remote) == "" {
		return nil, nil
	}
	return []types.NamespacedName{{Namespace: remote.Namespace, Name: runs.WorkloadName(remote)}}, nil
}

func (a *adapter) IsJobManagedByKueue(ctx context.Context, c client.Client, key types.NamespacedName) (bool, string, error) {
	var run tektonv1.PipelineRun
	if err := c.Get(ctx, key, &run, client.UnsafeDisableDeepCopy); err != nil || dispatch.IsRemote(&run) {
		return err == nil, "", err
	}
	return false, "spec.managedBy is not " + kueue.MultiKueueControllerName, nil
}

// SyncJob is called just before MultiKueue records its choice. Follow creates the copy after that.
func (a *adapter) SyncJob(context.Context, client.Client, client.Client, types.NamespacedName, string, string) (bool, error) {
	return false, nil
}

// DeleteRemoteObject is called when a Workload goes. That may be a deleted Workload of a run that goes on, or one of an earlier run of the same name.
func (a *adapter) DeleteRemoteObject(ctx context.Context, _, worker client.Client, key types.NamespacedName) error {
	remote := runMetadata()
	if err := worker.Get(ctx, key, remote); err != nil {
		return client.IgnoreNotFound(err)
	}
	var run tektonv1.PipelineRun
	if err := a.api.Get(ctx, key, &run); client.IgnoreNotFound(err) != nil {
		return err
	}
	if !plan.Over(&run) && dispatch.IsCurrentCopy(remote, &run) {
		return nil
	}
	return deleteExactly(ctx, worker, remote)
}

func runMetadata() *metav1.PartialObjectMetadata {
	object := &metav1.PartialObjectMetadata{}
	object.SetGroupVersionKind(runs.GVK)
	return object
}

// deleteExactly deletes this object, and not a later one of its name.
func deleteExactly(ctx context.Context, c client.Client, object client.Object) error {
	return client.IgnoreNotFound(c.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}, client.PropagationPolicy(metav1.DeletePropagationBackground)))
}
