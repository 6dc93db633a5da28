package pipelinerun

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/installation"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/keepspec"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/multikueue"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/timeouts"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// The manifests are in config/components/pipelinerun, because markers cannot express their matchConditions.
const mutatePath = "/mutate-tekton-dev-v1-pipelinerun"

var (
	labelsPath      = field.NewPath("metadata", "labels")
	annotationsPath = field.NewPath("metadata", "annotations")
)

// Webhook decides which runs are managed, holds them, and refuses what could not be queued.
type Webhook struct {
	client client.Client
	// api reads a child run's parent, which may be too new for the cache.
	api                        client.Reader
	installation               *installation.Reader
	policy                     settings.Policy
	disabled                   bool
	manageJobsWithoutQueueName bool
	namespaceSelector          labels.Selector
	defaultQueueExists         func(namespace string) bool
}

var (
	_ admission.Handler                          = (*Webhook)(nil)
	_ admission.Validator[*tektonv1.PipelineRun] = (*Webhook)(nil)
)

// SetupWebhook registers the webhooks. It is called a second time if Tekton's CRDs arrive after the manager's start.
func SetupWebhook(mgr ctrl.Manager, opts ...jobframework.Option) error {
	options := jobframework.ProcessOptions(opts...)
	w := &Webhook{
		client:                     mgr.GetClient(),
		api:                        mgr.GetAPIReader(),
		installation:               installation.NewReader(mgr.GetAPIReader(), options.Clock),
		policy:                     policyOf(options),
		disabled:                   options.NoopWebhook,
		manageJobsWithoutQueueName: options.ManageJobsWithoutQueueName,
		namespaceSelector:          options.ManagedJobsNamespaceSelector,
		defaultQueueExists:         options.Queues.DefaultLocalQueueExist,
	}
	logs := jobframework.WebhookLogConstructor(runs.GVK, options.RoleTracker)
	if err := ctrl.NewWebhookManagedBy(mgr, &tektonv1.PipelineRun{}).WithValidator(w).WithLogConstructor(logs).Complete(); err != nil {
		return err
	}
	server := mgr.GetWebhookServer()
	if _, registered := server.WebhookMux().Handler(&http.Request{URL: &url.URL{Path: mutatePath}}); registered != mutatePath {
		server.Register(mutatePath, &admission.Webhook{Handler: w, LogConstructor: logs})
		server.Register(keepspec.Path, &admission.Webhook{Handler: keepspec.Handler(w.installation.TektonConfig), LogConstructor: logs})
	}
	return nil
}

// Handle is the mutating webhook. It patches only what it changed, where a
// Defaulter would also write every empty struct of Tekton's types into the run.
func (w *Webhook) Handle(ctx context.Context, req admission.Request) admission.Response {
	var run tektonv1.PipelineRun
	if err := json.Unmarshal(req.Object.Raw, &run); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	before, err := json.Marshal(&run)
	if err == nil {
		err = w.mutate(ctx, &run, req.Operation == admissionv1.Create)
	}
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	after, err := json.Marshal(&run)
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.PatchResponseFromRaw(before, after)
}

// mutate sees a run when it is created, and when one that waits for its owner is released or given a queue.
func (w *Webhook) mutate(ctx context.Context, run *tektonv1.PipelineRun, created bool) error {
	job := &PipelineRun{run: run}
	if !created && runs.IsManaged(run) {
		if run.Spec.Status == "" && !w.disabled {
			job.Suspend()
			metav1.SetMetaDataAnnotation(&run.ObjectMeta, tekton.ReleasedByOwnerAnnotation, "true")
		}
		return nil
	}
	// A copy of an earlier run carries that run's marks.
	delete(run.Annotations, tekton.ReleasedByOwnerAnnotation)
	delete(run.Annotations, tekton.FailureAnnotation)
	managed, err := w.manages(ctx, run)
	if err != nil || !managed {
		delete(run.Labels, tekton.HoldTasksLabel)
		return err
	}
	value := tekton.HoldTasksQueued
	// The hub creates a copy Pending so that it cannot start on a worker that would not queue it.
	if run.IsPending() && dispatch.HubUID(run) == "" {
		value = tekton.HoldTasksOwnerPending
	}
	metav1.SetMetaDataLabel(&run.ObjectMeta, tekton.HoldTasksLabel, value)
	if run.Spec.Status == "" {
		job.Suspend()
	}
	if created {
		return errors.Join(multikueue.SetManagedBy(ctx, w.client, w.api, run), w.extendTimeouts(ctx, run))
	}
	return nil
}

// extendTimeouts must happen at creation, because Tekton refuses any later change.
func (w *Webhook) extendTimeouts(ctx context.Context, run *tektonv1.PipelineRun) error {
	if runSettings, _ := settings.Parse(run.Annotations); !runSettings.TimeoutExcludesWait {
		return nil
	}
	run.Spec.Timeouts = cmp.Or(run.Spec.Timeouts, &tektonv1.TimeoutFields{})
	if run.Spec.Timeouts.Pipeline == nil {
		// Tekton's own webhook may come after this one.
		tektonConfig, err := w.installation.TektonConfig(ctx)
		if err != nil {
			return err
		}
		run.Spec.Timeouts.Pipeline = &metav1.Duration{Duration: time.Duration(tektonConfig.Defaults.DefaultTimeoutMinutes) * time.Minute}
	}
	timeouts.Extend(run.Spec.Timeouts)
	return nil
}

// manages applies Kueue's default queue and priority, and reports whether the run is to be queued.
func (w *Webhook) manages(ctx context.Context, run *tektonv1.PipelineRun) (bool, error) {
	if w.disabled {
		return false, nil
	}
	// A child inherits the label, and is queued like its parent even if the namespace has changed since.
	if kin, _, err := runs.ReadKinship(ctx, w.api, run); err != nil || kin != runs.NoChild && runs.IsManaged(run) {
		return true, err
	}
	// Kueue leaves a job alone whose owner it queues, but no owner's quota covers a run's tasks.
	owners := run.OwnerReferences
	run.OwnerReferences = nil
	defer func() { run.OwnerReferences = owners }()
	if w.namespaceSelector != nil {
		var namespace corev1.Namespace
		if err := w.client.Get(ctx, client.ObjectKey{Name: run.Namespace}, &namespace); err != nil || !w.namespaceSelector.Matches(labels.Set(namespace.Labels)) {
			return false, err
		}
	}
	jobframework.ApplyDefaultLocalQueue(run, w.defaultQueueExists)
	managed, err := jobframework.WorkloadShouldBeSuspended(ctx, run, w.client, w.manageJobsWithoutQueueName, nil)
	if managed {
		jobframework.ApplyDefaultWorkloadPriorityClass(ctx, w.client, run)
	}
	return managed, err
}

func (w *Webhook) ValidateCreate(ctx context.Context, run *tektonv1.PipelineRun) (admission.Warnings, error) {
	if w.disabled || !runs.IsManaged(run) {
		return nil, nil
	}
	errs := jobframework.ValidateJobOnCreate(&PipelineRun{run: run})
	runSettings, settingsErrs := settings.Parse(run.Annotations)
	reservation, reservationErr := w.policy.ReservationFor(&runSettings)
	var tasks []tektonv1.PipelineTask
	if spec := run.Spec.PipelineSpec; spec != nil {
		tasks = slices.Concat(spec.Tasks, spec.Finally)
		if err := sizing.CheckTaskCount(len(tasks)); err != nil && reservation != tekton.RunOnly {
			errs = append(errs, field.Forbidden(field.NewPath("spec", "pipelineSpec", "tasks"), err.Error()))
		}
	}
	// A child's annotations are its parent's.
	if kin, _, err := runs.ReadKinship(ctx, w.api, run); err != nil || kin != runs.NoChild {
		return nil, cmp.Or(err, invalid(run, errs))
	}
	errs = append(errs, multikueue.ValidateRoute(ctx, w.client, run)...)
	errs = append(errs, settingsErrs...)
	if tasks != nil {
		errs = append(errs, runSettings.CheckTasks(tasks)...)
	}
	if reservationErr != nil {
		errs = append(errs, reservationErr)
	}
	return w.policy.Warnings(&runSettings), invalid(run, errs)
}

func (w *Webhook) ValidateUpdate(ctx context.Context, old, run *tektonv1.PipelineRun) (admission.Warnings, error) {
	// The adoption of a run that is under way must not fail on what the run was created with.
	if !runs.IsManaged(old) && !old.IsPending() {
		return nil, nil
	}
	if w.disabled || !runs.IsManaged(old) {
		return w.ValidateCreate(ctx, run)
	}
	var errs field.ErrorList
	if !runs.IsManaged(run) || run.Labels[tekton.HoldTasksLabel] != old.Labels[tekton.HoldTasksLabel] {
		errs = append(errs, field.Forbidden(labelsPath.Key(tekton.HoldTasksLabel),
			"is immutable, because it keeps the run's tasks within their quota; cancel or delete the run instead"))
	}
	if err := validateQueueChange(old, run); err != nil {
		errs = append(errs, err)
	} else {
		errs = append(errs, jobframework.ValidateJobOnUpdate(&PipelineRun{run: old}, &PipelineRun{run: run}, w.defaultQueueExists)...)
		errs = append(errs, jobframework.ValidateQueueName(run)...)
		if jobframework.QueueNameForObject(old) != jobframework.QueueNameForObject(run) {
			errs = append(errs, multikueue.ValidateRoute(ctx, w.client, run)...)
		}
	}
	for _, key := range sets.List(sets.KeySet(old.Annotations).Insert(slices.Collect(maps.Keys(run.Annotations))...)) {
		if (settings.Owns(key) || key == tekton.DispatchedFromAnnotation) && old.Annotations[key] != run.Annotations[key] {
			errs = append(errs, field.Forbidden(annotationsPath.Key(key), "is immutable, because the run is sized once; create a new run with the new value"))
		}
	}
	return nil, invalid(run, errs)
}

func validateQueueChange(old, run *tektonv1.PipelineRun) *field.Error {
	path := labelsPath.Key(constants.QueueLabel)
	switch from, to := jobframework.QueueNameForObject(old), jobframework.QueueNameForObject(run); {
	case from == to:
		return nil
	case !run.IsPending():
		return field.Forbidden(path, "is immutable once the run has started; cancel the run and create it in the other queue")
	case to == "":
		return field.Forbidden(path, "cannot be removed from a queued run; name another queue, or cancel the run")
	}
	return nil
}

func (w *Webhook) ValidateDelete(context.Context, *tektonv1.PipelineRun) (admission.Warnings, error) {
	return nil, nil
}

// invalid makes a 422, on which Tekton fails the parent of a refused child run. It would retry a 403 for ever.
func invalid(run *tektonv1.PipelineRun, errs field.ErrorList) error {
	if len(errs) == 0 {
		return nil
	}
	return apierrors.NewInvalid(runs.GVK.GroupKind(), run.Name, errs)
}
