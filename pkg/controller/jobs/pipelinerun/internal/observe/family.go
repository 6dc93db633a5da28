package observe

import (
	"context"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/workload"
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

// childQueued returns since when any run below this one has been waiting for quota, for itself or for a task.
func (o *Observer) childQueued(ctx context.Context, run *tektonv1.PipelineRun) (earliest time.Time, err error) {
	note := func(since time.Time) {
		if earliest.IsZero() || !since.IsZero() && since.Before(earliest) {
			earliest = since
		}
	}
	children, err := runs.Children(ctx, o.Client, run)
	for _, child := range children {
		var wl kueue.Workload
		if err := o.Client.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: runs.WorkloadName(child)}, &wl); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return earliest, err
		}
		topUps, err := runs.TopUps(ctx, o.Client, &wl)
		if err != nil {
			return earliest, err
		}
		for _, one := range append(topUps, wl) {
			if workload.IsAdmissible(&one) {
				note(one.CreationTimestamp.Time)
			}
		}
		below, err := o.childQueued(ctx, child)
		if err != nil {
			return earliest, err
		}
		note(below)
	}
	return earliest, err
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
