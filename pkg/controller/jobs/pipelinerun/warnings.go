package pipelinerun

import (
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/report"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// warn records an event for each annotation that has no effect, and that the webhook could not see.
func (r *Reconciler) warn(state *plan.State, m *memo) {
	run := state.Run
	if plan.Over(run) || state.Workload == nil {
		return
	}
	warnings := slices.Clone(m.intent.Warnings)
	// A run that has outlived its parent has made no mistake.
	if m.Disowned != "" && len(ptr.Deref(locks.RecordOf(state.Workload), locks.Record{}).Ancestors) == 0 {
		warnings = append(warnings, m.Disowned)
	}
	if state.Settings.Locks != nil && state.Locks.Find("") == nil && dispatch.HubUID(run) == "" && !m.Inherits {
		warnings = append(warnings, tekton.LockAnnotation+" has no effect, because the run got it after it was sized; put it on the run when that is created")
	}
	if _, errs := settings.Parse(utilmaps.FilterKeys(run.Annotations, []string{tekton.PausedAnnotation})); len(errs) > 0 {
		warnings = append(warnings, errs[0].Error())
	}
	for _, warning := range warnings {
		r.warnOnce(run, m, report.ReasonNoEffect, warning)
	}
}

func (r *Reconciler) warnOnce(run *tektonv1.PipelineRun, m *memo, reason, message string) {
	if message != "" && !m.warned.Has(message) {
		m.warned.Insert(message)
		r.reporter.Record(run, corev1.EventTypeWarning, reason, message)
	}
}
