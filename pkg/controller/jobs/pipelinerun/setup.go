package pipelinerun

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/keepspec"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/features"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	"sigs.k8s.io/kueue/pkg/util/roletracker"
)

// +kubebuilder:rbac:groups=tekton.dev,resources=pipelineruns,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups=tekton.dev,resources=pipelineruns/status;taskruns/status,verbs=patch
// +kubebuilder:rbac:groups=tekton.dev,resources=pipelineruns/finalizers,verbs=update
// +kubebuilder:rbac:groups=tekton.dev,resources=taskruns,verbs=get;list;watch;patch
// +kubebuilder:rbac:groups=tekton.dev,resources=pipelines;tasks,verbs=get;list;watch
// +kubebuilder:rbac:groups=tekton.dev,resources=stepactions,verbs=get
// +kubebuilder:rbac:groups=resolution.tekton.dev,resources=resolutionrequests,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups="",resources=configmaps,resourceNames=config-defaults;feature-flags,verbs=get
// +kubebuilder:rbac:groups=apiextensions.k8s.io,resources=customresourcedefinitions,resourceNames=pipelineruns.tekton.dev,verbs=get
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingadmissionpolicies;mutatingadmissionpolicybindings,resourceNames=kueue-hold-taskruns;kueue-gate-task-pods,verbs=get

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
		utilmaps.Copy(&options.IntegrationOptions, map[string]any{gvk.String(): config})
	}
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

func policyOf(options jobframework.Options) settings.Policy {
	config, _ := options.IntegrationOptions[gvk.String()].(*configapi.PipelineRunIntegration)
	return settings.Policy{PipelineRunIntegration: ptr.Deref(config, configapi.PipelineRunIntegration{}), Elastic: features.Enabled(features.PartialPreemption)}
}

// Starting a task waits on a few API calls, so one worker would make runs wait for each other.
const defaultWorkers = 5

const installTimeout = 5 * time.Minute

// SetupWithManager is called once the PipelineRun CRD exists, which may be long after the manager started.
func (r *Reconciler) SetupWithManager(mgr ctrl.Manager) error {
	awaitOtherKinds(mgr)
	tektonCache, err := newTektonCache(mgr)
	if err != nil {
		return err
	}
	r.tektonCache, r.api = tektonCache, mgr.GetAPIReader()
	r.cluster = &cluster{api: r.api, clock: r.clock}
	name := strings.ToLower(gvk.Kind)
	if err := r.cluster.checkPolicies(context.Background()); err != nil {
		mgr.GetLogger().WithName(name).Error(err, "No PipelineRun will be started")
	}

	options := controller.Options{LogConstructor: roletracker.NewLogConstructor(r.jobs.RoleTracker(), name)}
	if mgr.GetControllerOptions().GroupKindConcurrency[gvk.GroupKind().String()] == 0 {
		options.MaxConcurrentReconciles = defaultWorkers
	}
	managed := builder.WithPredicates(predicate.NewPredicateFuncs(isManaged))
	toOwner := handler.EnqueueRequestForOwner(mgr.GetScheme(), mgr.GetRESTMapper(), &tektonv1.PipelineRun{})
	err = ctrl.NewControllerManagedBy(mgr).
		For(&tektonv1.PipelineRun{}, builder.WithPredicates(predicate.NewPredicateFuncs(mayBeOurs))).
		Watches(&kueue.Workload{}, handler.EnqueueRequestsFromMapFunc(r.runsOfWorkload)).
		Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(r.runOfPod), managed).
		Watches(&kueue.LocalQueue{}, handler.EnqueueRequestsFromMapFunc(r.runsOfQueue), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&kueue.ClusterQueue{}, handler.EnqueueRequestsFromMapFunc(r.runsOfQueue), builder.WithPredicates(queueChanged)).
		Watches(&kueue.ClusterQueue{}, queueSeries()).
		Watches(&kueue.AdmissionCheck{}, handler.EnqueueRequestsFromMapFunc(r.remoteRuns)).
		WatchesRawSource(source.Kind[client.Object](tektonCache, &tektonv1.TaskRun{}, toOwner)).
		WatchesRawSource(source.Kind[client.Object](tektonCache, &resolutionv1beta1.ResolutionRequest{}, toOwner)).
		WatchesRawSource(source.Kind(tektonCache, &resolutionv1beta1.ResolutionRequest{}, r.openRequests())).
		WatchesRawSource(r.turns()).
		WithOptions(options).
		Complete(r)
	if err != nil {
		return err
	}
	if err := keepspec.SetupCACopy(mgr); err != nil {
		return err
	}
	return (&strayReconciler{client: r.client, api: r.api, tektonCache: tektonCache}).setupWithManager(mgr, r.jobs.RoleTracker())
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

func requestFor(namespace, name string) ctrl.Request {
	return ctrl.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}
}

// runsOfWorkload includes the ancestors of a child run, which give up their idle quota when the child finds none.
func (r *Reconciler) runsOfWorkload(ctx context.Context, wl client.Object) []ctrl.Request {
	if topUp, ok := wl.(*kueue.Workload); ok && elastic.IsForTask(topUp) {
		wl = &kueue.Workload{}
		// A parent that is gone has no owner either.
		_ = r.client.Get(ctx, client.ObjectKey{Namespace: topUp.Namespace, Name: elastic.ParentOf(topUp).Name}, wl, client.UnsafeDisableDeepCopy)
	}
	var requests []ctrl.Request
	for owner := tektonOwner(wl, gvk.Kind); owner != nil; {
		request := requestFor(wl.GetNamespace(), owner.Name)
		var run tektonv1.PipelineRun
		// Owner references can form a cycle.
		if slices.Contains(requests, request) {
			break
		}
		if requests = append(requests, request); r.client.Get(ctx, request.NamespacedName, &run, client.UnsafeDisableDeepCopy) != nil {
			break
		}
		owner = tektonOwner(&run, gvk.Kind)
	}
	return requests
}

// runOfPod prefers the owners to the label, which taskRunSpecs can override.
func (r *Reconciler) runOfPod(ctx context.Context, pod client.Object) []ctrl.Request {
	name := pod.GetLabels()[pipeline.PipelineRunLabelKey]
	if owner := tektonOwner(pod, pipeline.TaskRunControllerName); owner != nil {
		var taskRun tektonv1.TaskRun
		if r.tektonCache.Get(ctx, client.ObjectKey{Namespace: pod.GetNamespace(), Name: owner.Name}, &taskRun, client.UnsafeDisableDeepCopy) == nil {
			if run := tektonOwner(&taskRun, gvk.Kind); run != nil {
				name = run.Name
			}
		}
	}
	if name == "" {
		return nil
	}
	return []ctrl.Request{requestFor(pod.GetNamespace(), name)}
}

// runsOfQueue returns the unfinished runs whose route, size or reason to wait a queue may have changed.
func (r *Reconciler) runsOfQueue(ctx context.Context, queue client.Object) []ctrl.Request {
	return r.unfinishedRuns(ctx, queue.GetNamespace(), func(*tektonv1.PipelineRun) bool { return true })
}

// remoteRuns returns those that a MultiKueue check may have news for. Its condition names the unreachable workers.
func (r *Reconciler) remoteRuns(ctx context.Context, _ client.Object) []ctrl.Request {
	return r.unfinishedRuns(ctx, "", dispatch.IsRemote)
}

func (r *Reconciler) unfinishedRuns(ctx context.Context, namespace string, match func(*tektonv1.PipelineRun) bool) []ctrl.Request {
	var runs tektonv1.PipelineRunList
	if err := r.client.List(ctx, &runs, client.InNamespace(namespace), client.HasLabels{tekton.HoldTasksLabel}, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Listing PipelineRuns")
	}
	var requests []ctrl.Request
	for i := range runs.Items {
		if run := &runs.Items[i]; !run.IsDone() && match(run) {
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
