package sizing

import (
	"cmp"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"github.com/tektoncd/pipeline/pkg/workspace"
	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// workspacesOf returns the names that the pipeline has for the workspaces that a task uses.
func workspacesOf(task *tektonv1.PipelineTask) sets.Set[string] {
	used := sets.New[string]()
	if task.TaskSpec != nil {
		// An inline task may use a workspace without binding it. Tekton fails the run on the same error.
		propagated, _ := workspace.FindWorkspacesUsedByTask(task.TaskSpec.TaskSpec)
		used.Insert(propagated.UnsortedList()...)
	}
	for _, binding := range task.Workspaces {
		used.Delete(binding.Name)
	}
	for _, binding := range task.Workspaces {
		used.Insert(cmp.Or(binding.Workspace, binding.Name))
	}
	return used
}

// bindingsOf returns the run's workspaces that a task uses.
func bindingsOf(run *tektonv1.PipelineRun, task *Task) []tektonv1.WorkspaceBinding {
	if len(run.Spec.Workspaces) == 0 || task.Spec == nil {
		return nil
	}
	used := workspacesOf(task.PipelineTask)
	return slices.DeleteFunc(slices.Clone(run.Spec.Workspaces), func(binding tektonv1.WorkspaceBinding) bool { return !used.Has(binding.Name) })
}

func claimNames(bindings []tektonv1.WorkspaceBinding) (names []string) {
	for _, binding := range bindings {
		if binding.PersistentVolumeClaim != nil {
			names = append(names, binding.PersistentVolumeClaim.ClaimName)
		}
	}
	return names
}

// isOnOneNode reports whether the workspace is a volume that one node uses at a time, such as a disk in one zone.
func (e *Environment) isOnOneNode(binding tektonv1.WorkspaceBinding) bool {
	if template := binding.VolumeClaimTemplate; template != nil {
		return !ManyNodes(template.Spec.AccessModes)
	}
	return binding.PersistentVolumeClaim != nil && !e.Claims[binding.PersistentVolumeClaim.ClaimName].ManyNodes
}

// groupByVolume gives the tasks that use such volumes one flavor where no affinity assistant does, because the first
// of them may decide where a volume is made. A task that is placed differently is left to find its own flavor.
func (e *Environment) groupByVolume(run *tektonv1.PipelineRun, tasks []Task, podSets []kueue.PodSet) {
	var group []*kueue.PodSet
	for i := range tasks {
		differs := func(member *kueue.PodSet) bool {
			return !canShareFlavor(&member.Template.Spec, &podSets[i].Template.Spec)
		}
		if slices.ContainsFunc(bindingsOf(run, &tasks[i]), e.isOnOneNode) && !slices.ContainsFunc(group, differs) {
			group = append(group, &podSets[i])
		}
	}
	if len(group) > 1 {
		for _, podSet := range group {
			joinGroup(podSet)
		}
	}
}
