package pipelinerun

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/hooks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/installation"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/keepspec"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/multikueue"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/timeouts"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// The manifests are in config/components/pipelinerun, because markers cannot express their matchConditions.
const mutatePath = "/mutate-tekton-dev-v1-pipelinerun"

// Webhook decides which runs are managed, holds them, and refuses what could not be queued.
type Webhook struct {
	client client.Client
	// api reads a child run's parent, which may be too new for the cache.
	api                        client.Reader
	installation               *installation.Reader
	versions                   *installation.Versions
	policy                     settings.Policy
	clock                      clock.Clock
	disabled, queuesTaskRuns   bool
	manageJobsWithoutQueueName bool
	namespaceSelector          labels.Selector
}

var (
	_ admission.Handler                          = (*Webhook)(nil)
	_ admission.Validator[*tektonv1.PipelineRun] = (*Webhook)(nil)
)

func newWebhook(mgr ctrl.Manager, options jobframework.Options) (*Webhook, error) {
	versions, err := installation.NewVersions(mgr, options.Clock)
	return &Webhook{
		client:                     mgr.GetClient(),
		api:                        mgr.GetAPIReader(),
		installation:               installation.NewReader(mgr.GetAPIReader()),
		versions:                   versions,
		policy:                     policyOf(options),
		clock:                      options.Clock,
		queuesTaskRuns:             options.EnabledFrameworks.Has(tekton.TaskRunFrameworkName),
		disabled:                   options.NoopWebhook,
		manageJobsWithoutQueueName: options.ManageJobsWithoutQueueName,
		namespaceSelector:          options.ManagedJobsNamespaceSelector,
	}, err
}

// SetupWebhook registers the webhooks. It is called a second time if Tekton's CRDs arrive after the manager's start.
func SetupWebhook(mgr ctrl.Manager, opts ...jobframework.Option) error {
	options := jobframework.ProcessOptions(opts...)
	w, err := newWebhook(mgr, options)
	if err != nil {
		return err
	}
	logs := jobframework.WebhookLogConstructor(runs.GVK, options.RoleTracker)
	if err := ctrl.NewWebhookManagedBy(mgr, &tektonv1.PipelineRun{}).WithValidator(w).WithLogConstructor(logs).Complete(); err != nil {
		return err
	}
	server := mgr.GetWebhookServer()
	if _, registered := server.WebhookMux().Handler(&http.Request{URL: &url.URL{Path: mutatePath}}); registered != mutatePath {
		server.Register(mutatePath, hooks.FailCallOnError(&admission.Webhook{Handler: w, LogConstructor: logs}))
		server.Register(mutateTaskRunPath, hooks.FailCallOnError(&admission.Webhook{Handler: admission.HandlerFunc(w.handleTaskRun), LogConstructor: logs}))
		server.Register(keepspec.Path, &admission.Webhook{Handler: keepspec.Handler(w.installation.TektonConfig), LogConstructor: logs})
		server.Register(hooks.HoldTaskRunPath, &admission.Webhook{Handler: hooks.HoldTaskRun(w.client), LogConstructor: logs})
		server.Register(hooks.GatePodPath, &admission.Webhook{Handler: admission.HandlerFunc(hooks.GatePod), LogConstructor: logs})
	}
	if w.disabled {
		return hooks.SetupWhileOff(mgr)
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
	var warnings []string
	var err error
	before := run.DeepCopy()
	switch {
	case req.Operation == admissionv1.Create:
		// The validating webhook sees only the runs that are managed.
		if err = w.mutateNew(ctx, &run); !runs.IsManaged(&run) && !w.disabled && runs.Owner(&run, runs.GVK.Kind) == nil {
			warnings = append(settings.UnheededInRun(&run), settings.Unqueued(settings.AllAnnotations(&run))...)
		}
	case !runs.IsManaged(&run):
		// A run that its owner made Pending is released, or given a queue.
		err = w.hold(ctx, &run)
	case run.Spec.Status == "" && !w.disabled:
		warnings, err = undoRelease(&run, req.OldObject.Raw)
	}
	if err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return patchResponse(before, &run).WithWarnings(warnings...)
}

func patchResponse(before, after client.Object) admission.Response {
	from, fromErr := json.Marshal(before)
	to, toErr := json.Marshal(after)
	if err := errors.Join(fromErr, toErr); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	return admission.PatchResponseFromRaw(from, to)
}

// undoRelease is for a release by anybody but Kueue, which would start the run's timeout while it waits in its queue.
// It may also erase a cancel, as when Pipelines-as-Code gives a cancelled run its turn while the finally tasks wait for quota.
func undoRelease(run *tektonv1.PipelineRun, oldRun []byte) (warnings []string, err error) {
	var old tektonv1.PipelineRun
	if err := json.Unmarshal(oldRun, &old); err != nil {
		return nil, err
	}
	if run.Spec.Status = old.Spec.Status; runs.WaitsForOwner(run) {
		metav1.SetMetaDataAnnotation(&run.ObjectMeta, tekton.ReleasedByOwnerAnnotation, "true")
	} else if run.IsPending() {
		warnings = []string{"The run stays Pending until Kueue admits it. To see what it waits for, run: kueuectl explain pipelinerun " + run.Name}
	}
	return warnings, nil
}

// mutateNew also makes the changes to the spec that Tekton would refuse later.
func (w *Webhook) mutateNew(ctx context.Context, run *tektonv1.PipelineRun) error {
	if err := w.hold(ctx, run); err != nil || w.disabled {
		return err
	}
	// "tkn pipeline start --last" copies only the spec of an earlier run, with what was put there for that one.
	if run.Spec.Timeouts != nil {
		timeouts.Restore(run.Spec.Timeouts)
	}
	if !runs.IsManaged(run) {
		multikueue.ClearManagedBy(run)
		return nil
	}
	metav1.SetMetaDataAnnotation(&run.ObjectMeta, hints.CreatedAtAnnotation, hints.Stamp(w.clock.Now()))
	err := errors.Join(multikueue.SetManagedBy(ctx, w.client, w.api, run), w.extendTimeouts(ctx, run))
	multikueue.MarkRemote(run)
	return err
}

// checkLate is for a run that was accepted while Kueue was down. The update that follows is validated as a creation is.
func (w *Webhook) checkLate(ctx context.Context, run *tektonv1.PipelineRun) error {
	if !run.IsPending() {
		// A graceful cancel has started it, so its finally tasks are held already.
		delete(run.Labels, tekton.UncheckedLabel)
		return w.applyDefaultQueue(ctx, run)
	}
	multikueue.MarkRemote(run)
	return w.hold(ctx, run)
}

// hold decides whether the run is managed, and marks it so.
func (w *Webhook) hold(ctx context.Context, run *tektonv1.PipelineRun) error {
	// The policy kueue-hold-runs comes before the webhook. Its mark says whether the run was created Pending.
	released := runs.IsUnchecked(run) && metav1.HasAnnotation(run.ObjectMeta, tekton.ReleasedByOwnerAnnotation)
	if run.IsPending() && (released || run.Labels[tekton.UncheckedLabel] == tekton.HoldTasksQueued) {
		run.Spec.Status = ""
	}
	delete(run.Labels, tekton.UncheckedLabel)
	// A copy of an earlier run carries that run's marks.
	for _, mark := range []string{tekton.ReleasedByOwnerAnnotation, tekton.FailureAnnotation, tekton.SupersededByAnnotation, tekton.ResolvedSupersedeAnnotation, hints.CreatedAtAnnotation} {
		delete(run.Annotations, mark)
	}
	// A child pipeline is paused for as long as its parent is, and no longer.
	if runs.Owner(run, runs.GVK.Kind) != nil {
		delete(run.Annotations, tekton.PausedAnnotation)
	}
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
	run.Spec.Status = cmp.Or(run.Spec.Status, tektonv1.PipelineRunSpecStatusPending)
	return nil
}

// extendTimeouts must happen at creation, because Tekton refuses any later change.
func (w *Webhook) extendTimeouts(ctx context.Context, run *tektonv1.PipelineRun) error {
	// The run keeps the choice, so that it holds on a worker and after the Configuration has changed.
	if w.policy.TimeoutExcludesWait && !metav1.HasAnnotation(run.ObjectMeta, tekton.TimeoutExcludesWaitAnnotation) {
		metav1.SetMetaDataAnnotation(&run.ObjectMeta, tekton.TimeoutExcludesWaitAnnotation, "true")
	}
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
	timeouts.ExtendBy(run.Spec.Timeouts, ptr.Deref(w.policy.TimeoutAllowance, metav1.Duration{Duration: tekton.DefaultTimeoutAllowance}).Duration)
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
	if err := w.applyDefaultQueue(ctx, run); err != nil {
		return false, err
	}
	managed, err := jobframework.WorkloadShouldBeSuspended(ctx, run, w.client, w.manageJobsWithoutQueueName, nil)
	if managed {
		jobframework.ApplyDefaultWorkloadPriorityClass(ctx, w.client, run)
	}
	return managed, err
}

// applyDefaultQueue asks the cache, because Kueue's own list of queues is still empty for a moment after a start.
func (w *Webhook) applyDefaultQueue(ctx context.Context, run *tektonv1.PipelineRun) (err error) {
	jobframework.ApplyDefaultLocalQueue(run, func(namespace string) bool {
		err = w.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: string(constants.DefaultLocalQueueName)}, &kueue.LocalQueue{}, client.UnsafeDisableDeepCopy)
		return err == nil
	})
	return client.IgnoreNotFound(err)
}
