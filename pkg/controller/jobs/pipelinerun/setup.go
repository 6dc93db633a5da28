package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/history"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/hooks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/installation"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/multikueue"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/observe"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/outage"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/stray"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/features"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	"sigs.k8s.io/kueue/pkg/util/roletracker"
)

// +kubebuilder:rbac:groups=tekton.dev,resources=pipelineruns,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=tekton.dev,resources=pipelineruns/status;taskruns/status,verbs=patch
// +kubebuilder:rbac:groups=tekton.dev,resources=pipelineruns/finalizers;taskruns/finalizers,verbs=update
// +kubebuilder:rbac:groups=tekton.dev,resources=taskruns,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=tekton.dev,resources=pipelines;tasks,verbs=get;list;watch
// +kubebuilder:rbac:groups=tekton.dev,resources=stepactions,verbs=get
// +kubebuilder:rbac:groups=resolution.tekton.dev,resources=resolutionrequests,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups="",resources=configmaps,resourceNames=config-defaults;feature-flags,verbs=get
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,resourceNames=pipelineruns.tekton.dev,verbs=get

func init() {
	schemeBuilder := runtime.NewSchemeBuilder(tektonv1.AddToScheme, resolutionv1beta1.AddToScheme, resolve.AddStepActionToScheme)
	utilruntime.Must(jobframework.RegisterIntegration(tekton.FrameworkName, jobframework.IntegrationCallbacks{
		NewJob:        NewJob,
		JobType:       &tektonv1.PipelineRun{},
		AddToScheme:   schemeBuilder.AddToScheme,
		SetupIndexes:  SetupIndexes,
		SetupWebhook:  SetupWebhook,
		NewReconciler: NewReconciler,
	}))
}

// WithConfiguration hands integrations.pipelineRun, which may be nil, to the reconciler and the webhook.
func WithConfiguration(config *configapi.PipelineRunIntegration) jobframework.Option {
	return func(options *jobframework.Options) {
		utilmaps.Copy(&options.IntegrationOptions, map[string]any{runs.GVK.String(): config})
	}
}

// SetupIndexes sets up the indexes that need none of Tekton's CRDs.
func SetupIndexes(ctx context.Context, indexer client.FieldIndexer) error {
	return errors.Join(observe.IndexPods(ctx, indexer), jobframework.SetupWorkloadOwnerIndex(ctx, indexer, runs.GVK), jobframework.SetupWorkloadOwnerIndex(ctx, indexer, lonetask.GVK))
}

// AddMultiKueueAdapter adds the adapter if the framework is enabled. It cannot be registered as
// the others are, because it needs the Configuration and reads objects that the manager does not cache.
func AddMultiKueueAdapter(adapters map[string]jobframework.MultiKueueAdapter, mgr ctrl.Manager, integrations *configapi.Integrations) {
	if slices.Contains(integrations.Frameworks, tekton.FrameworkName) || slices.Contains(integrations.Frameworks, tekton.TaskRunFrameworkName) {
		adapters[runs.GVK.String()] = multikueue.NewAdapter(mgr, ptr.Deref(integrations.PipelineRun, configapi.PipelineRunIntegration{}))
	}
}

// ReadTektonConfig returns the defaults and feature flags of a cluster's Tekton.
func ReadTektonConfig(ctx context.Context, api client.Reader) (*config.Config, error) {
	return installation.NewReader(api).TektonConfig(ctx)
}

const resourcesOption = "pipelinerun/resources"

// WithResources hands the Configuration's resources, which may be nil, to the reconciler. It needs them to explain a wait.
func WithResources(resources *configapi.Resources) jobframework.Option {
	return func(options *jobframework.Options) {
		utilmaps.Copy(&options.IntegrationOptions, map[string]any{resourcesOption: resources})
	}
}

func resourcesOf(options jobframework.Options) configapi.Resources {
	resources, _ := options.IntegrationOptions[resourcesOption].(*configapi.Resources)
	return ptr.Deref(resources, configapi.Resources{})
}

const namespaceOption = "pipelinerun/namespace"

// WithNamespace names Kueue's own namespace, in which the reconciler keeps the durations of tasks.
func WithNamespace(namespace string) jobframework.Option {
	return func(options *jobframework.Options) {
		utilmaps.Copy(&options.IntegrationOptions, map[string]any{namespaceOption: namespace})
	}
}

func namespaceOf(options jobframework.Options) string {
	namespace, _ := options.IntegrationOptions[namespaceOption].(string)
	return cmp.Or(namespace, configapi.DefaultNamespace)
}

func policyOf(options jobframework.Options) settings.Policy {
	config, _ := options.IntegrationOptions[runs.GVK.String()].(*configapi.PipelineRunIntegration)
	return settings.Policy{PipelineRunIntegration: ptr.Deref(config, configapi.PipelineRunIntegration{}), Elastic: features.Enabled(features.PartialPreemption)}
}

// Starting a task waits on a few API calls, so one worker would make runs wait for each other.
const defaultWorkers = 5

const installTimeout = 5 * time.Minute

// SetupWithManager is called once the PipelineRun CRD exists, which may be long after the manager started.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	awaitOtherKinds(mgr)
	tektonCache, err := observe.NewTektonCache(mgr)
	if err != nil {
		return err
	}
	webhook, err := newWebhook(mgr, r.options)
	if err != nil {
		return err
	}
	if err := mgr.GetFieldIndexer().IndexField(context.Background(), &tektonv1.PipelineRun{}, runsBySupersedeKey, indexSupersedeKey); err != nil {
		return err
	}
	r.webhook, r.observer.Tekton, r.observer.API, r.applier.API = webhook, tektonCache, webhook.api, webhook.api
	r.sizer.Installation, r.sizer.Abilities = webhook.installation, &installation.Abilities{Versions: webhook.versions, Client: r.client}
	r.observer.History = history.NewStore(r.client, webhook.api, r.clock, namespaceOf(r.options))
	r.applier.GateAlone = r.sizer.Abilities.GateAlone
	name := strings.ToLower(runs.GVK.Kind)
	if err := r.sizer.Abilities.FindMode(context.Background()); err != nil {
		mgr.GetLogger().WithName(name).Error(err, "No PipelineRun will be started while this lasts")
	}

	options := controller.Options{LogConstructor: roletracker.NewLogConstructor(r.jobs.RoleTracker(), name)}
	if mgr.GetControllerOptions().GroupKindConcurrency[runs.GVK.GroupKind().String()] == 0 {
		options.MaxConcurrentReconciles = defaultWorkers
	}
	managed := builder.WithPredicates(predicate.NewPredicateFuncs(runs.IsManaged))
	toOwner := handler.EnqueueRequestsFromMapFunc(owningRuns)
	lone := predicate.NewPredicateFuncs(func(taskRun client.Object) bool { return lonetask.IsLone(taskRun) })
	err = ctrl.NewControllerManagedBy(mgr).
		For(&tektonv1.PipelineRun{}, builder.WithPredicates(predicate.NewPredicateFuncs(mayBeOurs), r.noteArrivals())).
		Watches(&tektonv1.PipelineRun{}, r.olderRivals()).
		Watches(&tektonv1.PipelineRun{}, handler.EnqueueRequestsFromMapFunc(r.descendants), builder.WithPredicates(pauseChanged)).
		Watches(&kueue.Workload{}, handler.EnqueueRequestsFromMapFunc(r.runsOfWorkload)).
		Watches(&kueue.Workload{}, r.holdersFirst()).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(r.runOfPod), managed).
		Watches(&corev1.Pod{}, r.disruptionsFirst(), managed).
		Watches(&kueue.LocalQueue{}, handler.EnqueueRequestsFromMapFunc(r.runsOfLocalQueue), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&kueue.ClusterQueue{}, handler.EnqueueRequestsFromMapFunc(r.runsOfClusterQueue), builder.WithPredicates(queueChanged)).
		Watches(&kueue.ClusterQueue{}, report.QueueSeries()).
		Watches(&kueue.AdmissionCheck{}, handler.EnqueueRequestsFromMapFunc(r.remoteRuns)).
		WatchesRawSource(source.Kind[client.Object](tektonCache, &tektonv1.TaskRun{}, toOwner, predicate.Not(lone))).
		WatchesRawSource(source.Kind[client.Object](tektonCache, &tektonv1.TaskRun{}, handler.EnqueueRequestsFromMapFunc(loneTaskRun), lone, r.noteArrivals())).
		WatchesRawSource(source.Kind[client.Object](tektonCache, &resolutionv1beta1.ResolutionRequest{}, toOwner)).
		WatchesRawSource(source.Kind(tektonCache, &resolutionv1beta1.ResolutionRequest{}, r.sizer.OpenRequests())).
		WatchesRawSource(r.sizer.Turns()).
		WatchesRawSource(source.Func(r.watchMemory)).
		WithOptions(options).
		Complete(r)
	if err != nil {
		return err
	}
	return errors.Join(
		hooks.Setup(mgr, hooks.Scope{Namespaces: r.options.ManagedJobsNamespaceSelector, WithoutQueueName: r.options.ManageJobsWithoutQueueName, TaskRuns: webhook.queuesTaskRuns}),
		mgr.Add(r.observer.History),
		outage.Setup(mgr, webhook.checkLate),
		stray.Setup(mgr, tektonCache, r.jobs.RoleTracker(), webhook.queuesTaskRuns),
	)
}

// awaitOtherKinds lets an install of Tekton create the rest of its CRDs. Kueue does not repeat a setup that failed.
func awaitOtherKinds(mgr ctrl.Manager) {
	ctx, cancel := context.WithTimeout(context.Background(), installTimeout)
	defer cancel()
	for _, kind := range []schema.GroupVersionKind{
		tektonv1.SchemeGroupVersion.WithKind(pipeline.PipelineControllerName),
		tektonv1.SchemeGroupVersion.WithKind(pipeline.TaskControllerName),
		tektonv1.SchemeGroupVersion.WithKind(pipeline.TaskRunControllerName),
		resolutionv1beta1.SchemeGroupVersion.WithKind("ResolutionRequest"),
	} {
		jobframework.WaitForAPI(ctx, mgr, mgr.GetLogger(), kind, func() {})
	}
}
