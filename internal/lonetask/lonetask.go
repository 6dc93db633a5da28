// Package lonetask presents a TaskRun that no PipelineRun owns as a run of one task, so that all that is decided about runs holds for it too.
package lonetask

import (
	"maps"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	"sigs.k8s.io/kueue/pkg/workload"
)

// GVK is the kind of a TaskRun.
var GVK = tektonv1.SchemeGroupVersion.WithKind(pipeline.TaskRunControllerName)

// Task names the one task, and its PodSet.
const Task = "task"

// IsLone reports whether no PipelineRun controls the TaskRun, or did. The orphan of a run keeps the label with its UID, and is left as it is.
func IsLone(taskRun metav1.Object) bool {
	owner := metav1.GetControllerOfNoCopy(taskRun)
	return (owner == nil || owner.Kind != pipeline.PipelineRunControllerName) && taskRun.GetLabels()[pipeline.PipelineRunUIDLabelKey] == ""
}

// Is reports whether the run was made by AsRun. No such PipelineRun exists, so it must not be written.
func Is(run *tektonv1.PipelineRun) bool { return run.Kind == GVK.Kind }

// AsRun returns a run with the TaskRun's kind and metadata, so that its events are the TaskRun's. The run is Pending until its Workload, which may be nil, is admitted.
func AsRun(taskRun *tektonv1.TaskRun, wl *kueue.Workload) *tektonv1.PipelineRun {
	run := &tektonv1.PipelineRun{ObjectMeta: *taskRun.ObjectMeta.DeepCopy(), Spec: specOf(taskRun)}
	run.SetGroupVersionKind(GVK)
	run.Status.Conditions = slices.Clone(taskRun.Status.Conditions)
	run.Status.ChildReferences = []tektonv1.ChildStatusReference{{TypeMeta: runtime.TypeMeta{Kind: GVK.Kind}, Name: taskRun.Name, PipelineTaskName: Task}}
	if wl != nil && (workload.IsAdmitted(wl) || elastic.WasAdmitted(wl)) {
		run.Status.PipelineSpec = run.Spec.PipelineSpec
	} else {
		run.Spec.Status = tektonv1.PipelineRunSpecStatusPending
	}
	if taskRun.IsCancelled() {
		run.Spec.Status = tektonv1.PipelineRunSpecStatusCancelled
	}
	// The lock is the task's, where it overrides that of the Task and can use its params.
	maps.DeleteFunc(run.Annotations, func(key, _ string) bool {
		return slices.Contains([]string{
			tekton.LockAnnotation, tekton.ReservationAnnotation, tekton.MaxParallelAnnotation, tekton.TimeoutExcludesWaitAnnotation,
			tekton.SupersedeAnnotation, tekton.SupersedeStartedAnnotation, tekton.ResolvedSupersedeAnnotation, tekton.ParentRunAnnotation,
			tekton.FailureAnnotation, tekton.ReleasedByOwnerAnnotation, tekton.DispatchedFromAnnotation,
		}, key)
	})
	// With one task, there is nothing to gain by asking for its quota later.
	metav1.SetMetaDataAnnotation(&run.ObjectMeta, tekton.ReservationAnnotation, string(tekton.AllTasks))
	if !taskRun.IsPending() {
		metav1.SetMetaDataAnnotation(&run.ObjectMeta, tekton.ReleasedByOwnerAnnotation, "true")
	}
	return run
}

// View returns a PipelineRun as it is, and a TaskRun as AsRun does.
func View(object metav1.Object, wl *kueue.Workload) *tektonv1.PipelineRun {
	if taskRun, isTaskRun := object.(*tektonv1.TaskRun); isTaskRun {
		return AsRun(taskRun, wl)
	}
	return object.(*tektonv1.PipelineRun)
}

func specOf(taskRun *tektonv1.TaskRun) tektonv1.PipelineRunSpec {
	spec := taskRun.Spec.DeepCopy()
	task := tektonv1.PipelineTask{Name: Task, TaskRef: spec.TaskRef, Params: spec.Params}
	if spec.TaskSpec != nil {
		task.TaskSpec = &tektonv1.EmbeddedTask{TaskSpec: *spec.TaskSpec}
	}
	for _, binding := range spec.Workspaces {
		task.Workspaces = append(task.Workspaces, tektonv1.WorkspacePipelineTaskBinding{Name: binding.Name})
	}
	return tektonv1.PipelineRunSpec{
		PipelineSpec: &tektonv1.PipelineSpec{Tasks: []tektonv1.PipelineTask{task}}, Params: spec.Params, Workspaces: spec.Workspaces,
		TaskRunTemplate: tektonv1.PipelineTaskRunTemplate{PodTemplate: spec.PodTemplate},
		TaskRunSpecs: []tektonv1.PipelineTaskRunSpec{{
			PipelineTaskName: Task, StepSpecs: spec.StepSpecs, SidecarSpecs: spec.SidecarSpecs, ComputeResources: spec.ComputeResources,
			Metadata: &tektonv1.PipelineTaskMetadata{Annotations: utilmaps.FilterKeys(taskRun.Annotations, []string{tekton.LockAnnotation})},
		}},
	}
}
