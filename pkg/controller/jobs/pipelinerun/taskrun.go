package pipelinerun

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/multikueue"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/size"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// This file is the framework for TaskRuns that no PipelineRun owns. It decides which are queued. The reconciler of PipelineRuns then serves each as a run of one task.

const mutateTaskRunPath = "/mutate-tekton-dev-v1-taskrun"

// The framework names no kind of job. Kueue's Pod integration would otherwise leave the Pods of every TaskRun alone, also of one that is not queued.
func init() {
	utilruntime.Must(jobframework.RegisterIntegration(tekton.TaskRunFrameworkName, jobframework.IntegrationCallbacks{
		JobType:                         &tektonv1.TaskRun{},
		SetupIndexes:                    func(context.Context, client.FieldIndexer) error { return nil },
		SetupWebhook:                    func(ctrl.Manager, ...jobframework.Option) error { return nil },
		ImplicitlyEnabledFrameworkNames: []string{tekton.FrameworkName},
		NewReconciler: func(context.Context, client.Client, client.FieldIndexer, events.EventRecorder, ...jobframework.Option) (jobframework.JobReconcilerInterface, error) {
			return noReconciler{}, nil
		},
	}))
}

type noReconciler struct{}

func (noReconciler) Reconcile(context.Context, ctrl.Request) (ctrl.Result, error) {
	return ctrl.Result{}, nil
}

func (noReconciler) SetupWithManager(ctrl.Manager) error { return nil }

// handleTaskRun is the webhook for new TaskRuns that no PipelineRun owns. Those that it labels are then held like a run's.
func (w *Webhook) handleTaskRun(ctx context.Context, req admission.Request) admission.Response {
	var taskRun tektonv1.TaskRun
	if err := json.Unmarshal(req.Object.Raw, &taskRun); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	if !w.queuesTaskRuns {
		return admission.Allowed("")
	}
	held := taskRun.DeepCopy()
	if err := w.holdTaskRun(ctx, held); err != nil {
		return admission.Errored(http.StatusInternalServerError, err)
	}
	warnings := settings.Unheeded(settings.OnTaskRun, held.Labels, held.Annotations)
	if !runs.IsManaged(held) {
		return patchResponse(&taskRun, held).WithWarnings(append(warnings, settings.Unqueued(settings.Heeded(settings.OnTaskRun, held.Annotations))...)...)
	}
	if errs := w.validateTaskRun(ctx, held); len(errs) > 0 {
		var response admission.Response
		response.Result = &apierrors.NewInvalid(lonetask.GVK.GroupKind(), held.Name, errs).ErrStatus
		return response
	}
	// The copy of a run's TaskRun must not pass for its orphan.
	delete(held.Labels, pipeline.PipelineRunUIDLabelKey)
	metav1.SetMetaDataAnnotation(&held.ObjectMeta, hints.CreatedAtAnnotation, hints.Stamp(w.clock.Now()))
	return patchResponse(&taskRun, held).WithWarnings(warnings...)
}

// holdTaskRun decides whether the TaskRun is managed, and marks it so.
func (w *Webhook) holdTaskRun(ctx context.Context, taskRun *tektonv1.TaskRun) error {
	// The policies come before the webhook. Their mark says whether the TaskRun was created Pending.
	byOwner := taskRun.IsPending() && taskRun.Labels[tekton.UncheckedLabel] != tekton.HoldTasksQueued
	run := &tektonv1.PipelineRun{ObjectMeta: *taskRun.ObjectMeta.DeepCopy()}
	delete(run.Labels, tekton.UncheckedLabel)
	delete(run.Labels, tekton.HoldTasksLabel)
	managed, err := w.manages(ctx, run)
	switch taskRun.Labels = run.Labels; {
	case managed && byOwner:
		metav1.SetMetaDataLabel(&taskRun.ObjectMeta, tekton.HoldTasksLabel, tekton.HoldTasksOwnerPending)
	case managed:
		metav1.SetMetaDataLabel(&taskRun.ObjectMeta, tekton.HoldTasksLabel, tekton.HoldTasksQueued)
	case taskRun.IsPending() && !byOwner:
		taskRun.Spec.Status = ""
	}
	return err
}

func (w *Webhook) validateTaskRun(ctx context.Context, taskRun *tektonv1.TaskRun) field.ErrorList {
	run := lonetask.AsRun(taskRun, nil)
	_, errs := settings.Parse(run.Annotations)
	if len(multikueue.ValidateRoute(ctx, w.client, run)) > 0 {
		errs = append(errs, field.Forbidden(labelsPath.Key(constants.QueueLabel), "names a queue that dispatches runs to workers, which a TaskRun cannot use; name a local queue, or run the task in a PipelineRun"))
	}
	return slices.Concat(errs, jobframework.ValidateJobOnCreate(&PipelineRun{run: run}), size.CheckInline(ctx, run))
}

// loadTaskRun returns the TaskRun as a run. It is not found once Kueue has let go of it.
func (r *Reconciler) loadTaskRun(ctx context.Context, key client.ObjectKey, workloads []kueue.Workload) (*tektonv1.PipelineRun, error) {
	var taskRun tektonv1.TaskRun
	err := r.observer.Tekton.Get(ctx, key, &taskRun)
	if err == nil && runs.IsUnchecked(&taskRun) {
		// It was accepted while Kueue was down.
		err = clientutil.Patch(ctx, r.client, &taskRun, func() (bool, error) { return true, r.webhook.holdTaskRun(ctx, &taskRun) })
	}
	if err == nil && (!r.webhook.queuesTaskRuns || !lonetask.IsLone(&taskRun) || !runs.IsManaged(&taskRun)) {
		err = apierrors.NewNotFound(tektonv1.Resource("taskruns"), key.Name)
	}
	return lonetask.AsRun(&taskRun, runs.OwnWorkload(lonetask.AsRun(&taskRun, nil), workloads)), err
}
