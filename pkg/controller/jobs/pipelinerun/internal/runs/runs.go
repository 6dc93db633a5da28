// Package runs has what all parts of the PipelineRun integration need to know about a run and its Workload.
package runs

import (
	"context"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

// GVK is the kind of a run.
var GVK = tektonv1.SchemeGroupVersion.WithKind(pipeline.PipelineRunControllerName)

// IsManaged reports whether a run, or one of its TaskRuns or Pods, is under Kueue's control.
func IsManaged(object client.Object) bool {
	_, found := object.GetLabels()[tekton.HoldTasksLabel]
	return found
}

// IsUnchecked reports whether the run was accepted while Kueue was down, and has not been seen since.
func IsUnchecked(run client.Object) bool {
	_, found := run.GetLabels()[tekton.UncheckedLabel]
	return found
}

// WaitsForOwner reports whether a run that was created Pending has not been released yet.
func WaitsForOwner(run *tektonv1.PipelineRun) bool {
	return run.IsPending() && run.Labels[tekton.HoldTasksLabel] == tekton.HoldTasksOwnerPending &&
		!metav1.HasAnnotation(run.ObjectMeta, tekton.ReleasedByOwnerAnnotation)
}

// Owner returns the object's controller if that is of the given Tekton kind.
func Owner(object client.Object, kind string) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil || schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != (schema.GroupKind{Group: GVK.Group, Kind: kind}) {
		return nil
	}
	return owner
}

// ChildNames returns the children of one kind that the run's status lists.
func ChildNames(run *tektonv1.PipelineRun, kind string) []string {
	var names []string
	for i := range run.Status.ChildReferences {
		if ref := &run.Status.ChildReferences[i]; ref.Kind == kind {
			names = append(names, ref.Name)
		}
	}
	return names
}

// Children returns the run's child runs that have not ended.
func Children(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun) ([]*tektonv1.PipelineRun, error) {
	var children []*tektonv1.PipelineRun
	for _, name := range ChildNames(run, GVK.Kind) {
		child := &tektonv1.PipelineRun{}
		if err := c.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: name}, child); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if metav1.IsControlledBy(child, run) && !child.IsDone() {
			children = append(children, child)
		}
	}
	return children, nil
}

// Soonest returns the shortest delay that is not 0, or 0.
func Soonest(delays ...time.Duration) time.Duration {
	if delays = slices.DeleteFunc(delays, func(delay time.Duration) bool { return delay <= 0 }); len(delays) == 0 {
		return 0
	}
	return slices.Min(delays)
}
