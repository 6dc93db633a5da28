package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/installation"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/multikueue"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/size"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

var (
	labelsPath      = field.NewPath("metadata", "labels")
	annotationsPath = field.NewPath("metadata", "annotations")
)

func (w *Webhook) ValidateCreate(ctx context.Context, run *tektonv1.PipelineRun) (admission.Warnings, error) {
	if w.disabled || !runs.IsManaged(run) {
		return nil, nil
	}
	errs := jobframework.ValidateJobOnCreate(&PipelineRun{run: run})
	if err := w.versions.Check(ctx); errors.Is(err, installation.ErrTooOld) {
		errs = append(errs, field.Forbidden(labelsPath.Key(constants.QueueLabel), err.Error()))
	}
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
	warnings := append(w.policy.Warnings(&runSettings), settings.UnheededInRun(run)...)
	if runSettings.WhenStarted != "" && runSettings.Supersede == "" && run.Spec.PipelineRef == nil {
		warnings = append(warnings, tekton.SupersedeStartedAnnotation+" has no effect without "+tekton.SupersedeAnnotation)
	}
	// A parent that cannot be read now gets its warning in an event.
	if _, whyNot, _ := runs.NamedParent(ctx, w.api, run); whyNot != "" {
		warnings = append(warnings, whyNot)
	}
	return warnings, invalid(run, append(errs, size.CheckInline(ctx, run)...))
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
	switch checked := runs.IsUnchecked(old) && !runs.IsUnchecked(run); {
	case checked && old.IsPending():
		if stands, err := w.standsAsNew(ctx, run); err != nil {
			return nil, err
		} else if stands {
			return w.ValidateCreate(ctx, run)
		}
	case checked:
		errs = jobframework.ValidateJobOnCreate(&PipelineRun{run: run})
		// It may get the default queue although it has started.
		old = old.DeepCopy()
		metav1.SetMetaDataLabel(&old.ObjectMeta, constants.QueueLabel, cmp.Or(old.Labels[constants.QueueLabel], run.Labels[constants.QueueLabel]))
	case runs.IsUnchecked(run) && !runs.IsUnchecked(old):
		errs = append(errs, field.Forbidden(labelsPath.Key(tekton.UncheckedLabel), "is only for a run that is created while Kueue is down; leave it out"))
	}
	if !runs.IsManaged(run) || run.Labels[tekton.HoldTasksLabel] != old.Labels[tekton.HoldTasksLabel] {
		errs = append(errs, field.Forbidden(labelsPath.Key(tekton.HoldTasksLabel),
			"is immutable, because it keeps the run's tasks within their quota; cancel or delete the run instead"))
	}
	if err := validateQueueChange(old, run); err != nil {
		errs = append(errs, err)
	} else {
		// The framework asks about a default queue only to refuse the removal of a queue's name, which is never allowed here.
		errs = append(errs, jobframework.ValidateJobOnUpdate(&PipelineRun{run: old}, &PipelineRun{run: run}, func(string) bool { return false })...)
		errs = append(errs, jobframework.ValidateQueueName(run)...)
		if jobframework.QueueNameForObject(old) != jobframework.QueueNameForObject(run) {
			errs = append(errs, multikueue.ValidateRoute(ctx, w.client, run)...)
		}
	}
	for _, key := range sets.List(sets.KeySet(old.Annotations).Insert(slices.Collect(maps.Keys(run.Annotations))...)) {
		if key == tekton.PausedAnnotation {
			_, invalid := settings.Parse(utilmaps.FilterKeys(run.Annotations, []string{key}))
			errs = append(errs, invalid...)
		} else if (settings.Owns(key) || key == tekton.DispatchedFromAnnotation) && old.Annotations[key] != run.Annotations[key] {
			errs = append(errs, field.Forbidden(annotationsPath.Key(key), "is immutable, because the run is sized once; create a new run with the new value"))
		}
	}
	return nil, invalid(run, errs)
}

// standsAsNew reports whether a run that was accepted while Kueue was down could have been created as it is now.
func (w *Webhook) standsAsNew(ctx context.Context, run *tektonv1.PipelineRun) (bool, error) {
	workloads, err := runs.ListWorkloads(ctx, w.client, client.ObjectKeyFromObject(run))
	if err != nil || runs.OwnWorkload(run, workloads.Items) != nil {
		return false, err
	}
	managed, err := w.manages(ctx, run.DeepCopy())
	return managed == runs.IsManaged(run), err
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
