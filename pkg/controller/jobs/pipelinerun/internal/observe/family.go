package observe

import (
	"context"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
)

// AwaitedParent records in the memory whether the run is a child. It returns the name of the parent if the run
// cannot be sized yet: because that is not known, or because the parent is not admitted, and so may start nothing.
func (o *Observer) AwaitedParent(ctx context.Context, run *tektonv1.PipelineRun, sized bool, m *Memory) (string, error) {
	if m.IsChild && sized || plan.Over(run) {
		return "", nil
	}
	kin, parent, err := runs.ReadKinship(ctx, o.Client, run)
	if m.IsChild = kin == runs.TrueChild; err != nil || kin == runs.NoChild || sized {
		return "", err
	}
	workloads, err := runs.ListWorkloads(ctx, o.Client, client.ObjectKeyFromObject(parent))
	if m.IsChild && plan.Admitted(runs.OwnWorkload(parent, workloads.Items)) {
		return "", err
	}
	return parent.Name, err
}

// ParentQueuedAt returns the place in line that a child run takes from its parent, or nil.
func (o *Observer) ParentQueuedAt(ctx context.Context, run *tektonv1.PipelineRun, m *Memory) (*metav1.Time, error) {
	parent := runs.Owner(run, runs.GVK.Kind)
	if !m.IsChild || parent == nil {
		return nil, nil
	}
	workloads, err := runs.ListWorkloads(ctx, o.Client, client.ObjectKey{Namespace: run.Namespace, Name: parent.Name})
	if err != nil || len(workloads.Items) == 0 {
		return nil, err
	}
	return hints.QueuedAt(&workloads.Items[0]), nil
}
