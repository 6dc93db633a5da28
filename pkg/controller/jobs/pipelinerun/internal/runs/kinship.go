package runs

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmeta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// Kinship says whether a run is a child, which takes no run slot and has its parent's place in line. Anybody can write
// an owner reference, so a run counts as a child only if Tekton would make exactly that run for a task of its owner.
type Kinship int

const (
	NoChild Kinship = iota
	// PerhapsChild is for a run whose owner does not show its pipeline, or its matrix, yet. Tekton makes a child before it stores those.
	PerhapsChild
	TrueChild
)

func kinshipOf(run, parent *tektonv1.PipelineRun) Kinship {
	if !metav1.IsControlledBy(run, parent) || !IsManaged(parent) || parent.IsPending() || plan.Over(parent) || dispatch.IsRemote(parent) ||
		jobframework.QueueNameForObject(run) != jobframework.QueueNameForObject(parent) {
		return NoChild
	}
	spec := cmp.Or(parent.Status.PipelineSpec, parent.Spec.PipelineSpec)
	if spec == nil {
		return PerhapsChild
	}
	for _, task := range slices.Concat(spec.Tasks, spec.Finally) {
		isListed := func(ref tektonv1.ChildStatusReference) bool { return ref.PipelineTaskName == task.Name }
		switch {
		case task.PipelineRef == nil && task.PipelineSpec == nil:
		case run.Name == kmeta.ChildName(parent.Name, "-"+task.Name):
			return TrueChild
		case !task.IsMatrixed() || run.Labels[pipeline.PipelineTaskLabelKey] != task.Name:
		// The size of a matrix may depend on results. Tekton lists all its members at once, just after it has made them.
		case !slices.ContainsFunc(parent.Status.ChildReferences, isListed):
			return PerhapsChild
		case slices.Contains(ChildNames(parent, GVK.Kind), run.Name):
			return TrueChild
		}
	}
	return NoChild
}

// ReadKinship also returns the run's owner, which is empty if there is none.
func ReadKinship(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun) (Kinship, *tektonv1.PipelineRun, error) {
	parent := &tektonv1.PipelineRun{}
	owner := Owner(run, GVK.Kind)
	if owner == nil {
		return NoChild, parent, nil
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: owner.Name}, parent); err != nil {
		return NoChild, parent, client.IgnoreNotFound(err)
	}
	return kinshipOf(run, parent), parent, nil
}

// NamedParent returns the run that the annotation names, if that can be the run's parent. Otherwise it returns a warning that says why not.
func NamedParent(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun) (*tektonv1.PipelineRun, string, error) {
	parent := &tektonv1.PipelineRun{}
	own, _ := settings.Parse(run.Annotations)
	if own.Parent == "" {
		return nil, "", nil
	}
	switch err := c.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: own.Parent}, parent, client.UnsafeDisableDeepCopy); {
	case client.IgnoreNotFound(err) != nil:
		return nil, "", err
	case apierrors.IsNotFound(err) || parent.IsPending() || dispatch.AwaitsWorker(parent) || plan.Over(parent) || !run.CreationTimestamp.IsZero() && plan.Order(parent) >= plan.Order(run):
		return nil, Disowned(fmt.Sprintf("no older run %s is running in this namespace", own.Parent)), nil
	case !IsManaged(parent) || jobframework.QueueNameForObject(parent) != jobframework.QueueNameForObject(run):
		return nil, Disowned(fmt.Sprintf("run %s is not in the same LocalQueue", own.Parent)), nil
	}
	return parent, "", nil
}

// Disowned returns the warning for a run that names a parent to no avail.
func Disowned(because string) string {
	return fmt.Sprintf("%s has no effect, because %s; the run waits for a slot like any other", tekton.ParentRunAnnotation, because)
}
