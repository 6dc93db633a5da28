package pipelinerun

import (
	"cmp"
	"context"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmeta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// A child run takes no run slot, and has its parent's place in line. Anybody can write an owner reference, so a run
// counts as a child only if Tekton would make exactly that run for a task of its owner.

type kinship int

const (
	noChild kinship = iota
	// perhapsChild is for a run whose owner does not show its pipeline yet. Tekton may make a child before it stores that.
	perhapsChild
	trueChild
)

func kinshipOf(run, parent *tektonv1.PipelineRun) kinship {
	if !metav1.IsControlledBy(run, parent) || !isManaged(parent) || parent.IsPending() || plan.Over(parent) || dispatch.IsRemote(parent) ||
		jobframework.QueueNameForObject(run) != jobframework.QueueNameForObject(parent) {
		return noChild
	}
	spec := cmp.Or(parent.Status.PipelineSpec, parent.Spec.PipelineSpec)
	if spec == nil {
		return perhapsChild
	}
	for _, task := range slices.Concat(spec.Tasks, spec.Finally) {
		// The size of a matrix, and so its names, may depend on results.
		named := run.Name == kmeta.ChildName(parent.Name, "-"+task.Name) || task.IsMatrixed() && run.Labels[pipeline.PipelineTaskLabelKey] == task.Name
		if named && (task.PipelineRef != nil || task.PipelineSpec != nil) {
			return trueChild
		}
	}
	return noChild
}

// readKinship also returns the run's owner, which is empty if there is none.
func readKinship(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun) (kinship, *tektonv1.PipelineRun, error) {
	parent := &tektonv1.PipelineRun{}
	owner := tektonOwner(run, gvk.Kind)
	if owner == nil {
		return noChild, parent, nil
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: owner.Name}, parent); err != nil {
		return noChild, parent, client.IgnoreNotFound(err)
	}
	return kinshipOf(run, parent), parent, nil
}

// awaitedParent records in the memo whether the run is a child. It returns the name of the parent if the run
// cannot be sized yet: because that is not known, or because the parent is not admitted, and so may start nothing.
func (r *Reconciler) awaitedParent(ctx context.Context, run *tektonv1.PipelineRun, sized bool, m *memo) (string, error) {
	if m.isChild && sized || plan.Over(run) {
		return "", nil
	}
	kin, parent, err := readKinship(ctx, r.client, run)
	if m.isChild = kin == trueChild; err != nil || kin == noChild || sized {
		return "", err
	}
	workloads, err := listWorkloads(ctx, r.client, client.ObjectKeyFromObject(parent))
	if m.isChild && plan.Admitted(ownWorkload(parent, workloads.Items)) {
		return "", err
	}
	return parent.Name, err
}
