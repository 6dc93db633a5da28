package observe

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/workload"
)

// A run is frozen when the API server refuses every write to its status, or to a TaskRun's. Tekton's webhook does that once
// a feature flag that the spec needs is turned off. Nobody can then go on with the run or end it, so it must give its quota back.
// The same goes for a run that Tekton leaves to another controller, if none starts it: not even its timeout runs.

// ProbeFrozen finds out with a dry run, whenever a run fails to start or has held quota for a while with no Pod. It returns when to look again, or 0.
func (o *Observer) ProbeFrozen(ctx context.Context, s *plan.State, m *Memory, isFailing bool) time.Duration {
	// A run that is held back for a pause or a lock is not probed until it queues again.
	onHold := s.Workload != nil && workload.IsOnHold(s.Workload) && !hints.IsHeld(s.Workload)
	if plan.Over(s.Run) || !onHold && !plan.HoldsQuotaForNoPod(s) {
		m.Frozen, m.probeAt = "", time.Time{}
		return 0
	}
	if m.probeAt.IsZero() && !onHold {
		m.probeAt = s.Now.Add(plan.EndPatience)
	}
	failsToStart := s.Run.IsPending() && isFailing && m.Frozen == ""
	if failsToStart || !s.Now.Before(m.probeAt) {
		if m.Frozen, m.probeAt = awaitsOtherController(s.Run), s.Now.Add(plan.EndPatience); m.Frozen == "" {
			m.Frozen = o.probeStatusWrites(ctx, s, m)
		}
	}
	s.Frozen = m.Frozen != ""
	return m.probeAt.Sub(s.Now)
}

func awaitsOtherController(run *tektonv1.PipelineRun) string {
	managedBy := cmp.Or(ptr.Deref(run.Spec.ManagedBy, ""), pipeline.ManagedBy)
	if managedBy == pipeline.ManagedBy || run.IsPending() || run.HasStarted() {
		return ""
	}
	return fmt.Sprintf("The run holds no quota, because its spec.managedBy is %q and no such controller has started it. Start that controller, or create the run without the field", managedBy)
}

// probeStatusWrites returns the first refusal, or "".
func (o *Observer) probeStatusWrites(ctx context.Context, s *plan.State, m *Memory) string {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: s.Run.Namespace, Name: name} }
	var objects []client.Object
	if !lonetask.Is(s.Run) {
		objects = append(objects, &tektonv1.PipelineRun{ObjectMeta: named(s.Run.Name)})
	}
	for i := range s.TaskRuns {
		taskRun := &s.TaskRuns[i]
		if _, refused := m.Refusals[taskRun.UID]; !taskRun.IsDone() && (refused || !taskRun.IsPending()) {
			objects = append(objects, &tektonv1.TaskRun{ObjectMeta: named(taskRun.Name)})
		}
	}
	for _, object := range objects {
		if err := o.Client.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, []byte("{}")), client.DryRunAll); runs.IsRefusal(err) {
			return fmt.Sprintf("The API server refuses every update of %s, so the run cannot go on and holds no quota. "+
				"It queues again once the feature flag or the policy behind that is restored; or else delete it. The refusal: %v", object.GetName(), err)
		}
	}
	return ""
}
