// Package pipelinerun builds Tekton objects for tests.
package pipelinerun

import (
	"strings"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/kmeta"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// Resources parses a list such as "cpu=1 memory=2Gi".
func Resources(list string) corev1.ResourceList {
	var resources corev1.ResourceList
	for entry := range strings.FieldsSeq(list) {
		if resources == nil {
			resources = corev1.ResourceList{}
		}
		name, quantity, _ := strings.Cut(entry, "=")
		resources[corev1.ResourceName(name)] = resource.MustParse(quantity)
	}
	return resources
}

// Requests makes requirements of a list in the form of Resources.
func Requests(list string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: Resources(list)}
}

// Image is that of every step. The sandbox's real node has it.
const Image = "localhost/busybox:1"

// Step makes a step that Tekton can turn into a container without asking a registry.
func Step(name string, resources corev1.ResourceRequirements) tektonv1.Step {
	return tektonv1.Step{Name: name, Image: Image, Command: []string{"true"}, ComputeResources: resources}
}

// TaskSpec makes a Task of one step.
func TaskSpec(requests string) tektonv1.TaskSpec {
	return tektonv1.TaskSpec{Steps: []tektonv1.Step{Step("main", Requests(requests))}}
}

// Param makes a string param.
func Param(name, value string) tektonv1.Param {
	return tektonv1.Param{Name: name, Value: *tektonv1.NewStructuredValues(value)}
}

// ArrayParam makes an array param.
func ArrayParam(name string, values ...string) tektonv1.Param {
	return tektonv1.Param{Name: name, Value: tektonv1.ParamValue{Type: tektonv1.ParamTypeArray, ArrayVal: append([]string{}, values...)}}
}

// TaskWrapper wraps a pipeline task.
type TaskWrapper struct{ tektonv1.PipelineTask }

// MakeTask makes an inline task of one step.
func MakeTask(name, requests string) *TaskWrapper { return MakeTaskOf(name, TaskSpec(requests)) }

// MakeTaskOf makes an inline task.
func MakeTaskOf(name string, spec tektonv1.TaskSpec) *TaskWrapper {
	return &TaskWrapper{tektonv1.PipelineTask{Name: name, TaskSpec: &tektonv1.EmbeddedTask{TaskSpec: spec}}}
}

// MakeTaskRef makes a task that names a Task.
func MakeTaskRef(name, task string) *TaskWrapper {
	return &TaskWrapper{tektonv1.PipelineTask{Name: name, TaskRef: &tektonv1.TaskRef{Name: task}}}
}

// MakeRemoteTask makes a task that goes through a resolver.
func MakeRemoteTask(name string, resolver tektonv1.ResolverName, params ...tektonv1.Param) *TaskWrapper {
	ref := tektonv1.ResolverRef{Resolver: resolver, Params: params}
	return &TaskWrapper{tektonv1.PipelineTask{Name: name, TaskRef: &tektonv1.TaskRef{ResolverRef: ref}}}
}

// MakeCustomTask makes a task that becomes a CustomRun.
func MakeCustomTask(name string) *TaskWrapper {
	return &TaskWrapper{tektonv1.PipelineTask{Name: name, TaskRef: &tektonv1.TaskRef{APIVersion: "example.com/v1", Kind: "Approval"}}}
}

// MakeChildPipeline makes a task that becomes a PipelineRun.
func MakeChildPipeline(name string, tasks ...*TaskWrapper) *TaskWrapper {
	return &TaskWrapper{tektonv1.PipelineTask{Name: name, PipelineSpec: &tektonv1.PipelineSpec{Tasks: Tasks(tasks...)}}}
}

// Tasks unwraps tasks.
func Tasks(wrappers ...*TaskWrapper) []tektonv1.PipelineTask {
	var tasks []tektonv1.PipelineTask
	for _, wrapper := range wrappers {
		tasks = append(tasks, *wrapper.DeepCopy())
	}
	return tasks
}

func (t *TaskWrapper) After(tasks ...string) *TaskWrapper {
	t.RunAfter = tasks
	return t
}

func (t *TaskWrapper) WithRetries(retries int) *TaskWrapper {
	t.Retries = retries
	return t
}

func (t *TaskWrapper) WithTimeout(timeout time.Duration) *TaskWrapper {
	t.Timeout = &metav1.Duration{Duration: timeout}
	return t
}

// Never gives the task a when expression that is false.
func (t *TaskWrapper) Never() *TaskWrapper {
	t.When = tektonv1.WhenExpressions{{Input: "no", Operator: "in", Values: []string{"yes"}}}
	return t
}

// WithMatrix fans the task out, and declares the params if it is inline.
func (t *TaskWrapper) WithMatrix(params ...tektonv1.Param) *TaskWrapper {
	t.Matrix = &tektonv1.Matrix{Params: params}
	for _, param := range params {
		if t.TaskSpec != nil {
			t.TaskSpec.Params = append(t.TaskSpec.Params, tektonv1.ParamSpec{Name: param.Name, Type: tektonv1.ParamTypeString})
		}
	}
	return t
}

// Include adds a combination to the matrix.
func (t *TaskWrapper) Include(params ...tektonv1.Param) *TaskWrapper {
	t.Matrix.Include = append(t.Matrix.Include, tektonv1.IncludeParams{Params: params})
	return t
}

// Workspace binds a workspace of the pipeline to an inline task.
func (t *TaskWrapper) Workspace(name string) *TaskWrapper {
	t.Workspaces = append(t.Workspaces, tektonv1.WorkspacePipelineTaskBinding{Name: "own-" + name, Workspace: name})
	t.TaskSpec.Workspaces = append(t.TaskSpec.Workspaces, tektonv1.WorkspaceDeclaration{Name: "own-" + name})
	return t
}

// Annotation annotates the Pod of an inline task.
func (t *TaskWrapper) Annotation(key, value string) *TaskWrapper {
	t.TaskSpec.Metadata.Annotations = kmeta.UnionMaps(t.TaskSpec.Metadata.Annotations, map[string]string{key: value})
	return t
}

// RunWrapper wraps a PipelineRun.
type RunWrapper struct{ tektonv1.PipelineRun }

// MakePipelineRun makes a run. Its pipeline is inline if tasks are given.
func MakePipelineRun(name, namespace string, tasks ...*TaskWrapper) *RunWrapper {
	r := &RunWrapper{tektonv1.PipelineRun{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: namespace}}}
	if len(tasks) > 0 {
		r.Spec.PipelineSpec = &tektonv1.PipelineSpec{Tasks: Tasks(tasks...)}
	}
	return r
}

func (r *RunWrapper) Obj() *tektonv1.PipelineRun { return &r.PipelineRun }

func (r *RunWrapper) Label(key, value string) *RunWrapper {
	metav1.SetMetaDataLabel(&r.ObjectMeta, key, value)
	return r
}

func (r *RunWrapper) Annotation(key, value string) *RunWrapper {
	metav1.SetMetaDataAnnotation(&r.ObjectMeta, key, value)
	return r
}

func (r *RunWrapper) Queue(name string) *RunWrapper { return r.Label(constants.QueueLabel, name) }

func (r *RunWrapper) Priority(class string) *RunWrapper {
	return r.Label(constants.WorkloadPriorityClassLabel, class)
}

func (r *RunWrapper) Reservation(reservation tekton.Reservation) *RunWrapper {
	return r.Annotation(tekton.ReservationAnnotation, string(reservation))
}

func (r *RunWrapper) SpecStatus(status tektonv1.PipelineRunSpecStatus) *RunWrapper {
	r.Spec.Status = status
	return r
}

func (r *RunWrapper) Finally(tasks ...*TaskWrapper) *RunWrapper {
	r.Spec.PipelineSpec.Finally = Tasks(tasks...)
	return r
}

func (r *RunWrapper) PipelineRef(name string) *RunWrapper {
	r.Spec.PipelineRef = &tektonv1.PipelineRef{Name: name}
	return r
}

func (r *RunWrapper) RemotePipeline(resolver tektonv1.ResolverName, params ...tektonv1.Param) *RunWrapper {
	r.Spec.PipelineRef = &tektonv1.PipelineRef{ResolverRef: tektonv1.ResolverRef{Resolver: resolver, Params: params}}
	return r
}

// Params sets the run's params, and declares them if the pipeline is inline.
func (r *RunWrapper) Params(params ...tektonv1.Param) *RunWrapper {
	r.Spec.Params = params
	for _, param := range params {
		if spec := r.Spec.PipelineSpec; spec != nil {
			spec.Params = append(spec.Params, tektonv1.ParamSpec{Name: param.Name, Type: param.Value.Type})
		}
	}
	return r
}

func (r *RunWrapper) Timeout(timeout time.Duration) *RunWrapper {
	r.Spec.Timeouts = &tektonv1.TimeoutFields{Pipeline: &metav1.Duration{Duration: timeout}}
	return r
}

func (r *RunWrapper) PodTemplate(template pod.Template) *RunWrapper {
	r.Spec.TaskRunTemplate.PodTemplate = &template
	return r
}

func (r *RunWrapper) TaskRunSpec(spec tektonv1.PipelineTaskRunSpec) *RunWrapper {
	r.Spec.TaskRunSpecs = append(r.Spec.TaskRunSpecs, spec)
	return r
}

// ClaimTemplate declares a workspace of the inline pipeline and backs it with a volumeClaimTemplate.
func (r *RunWrapper) ClaimTemplate(name string) *RunWrapper {
	r.Spec.PipelineSpec.Workspaces = append(r.Spec.PipelineSpec.Workspaces, tektonv1.PipelineWorkspaceDeclaration{Name: name})
	r.Spec.Workspaces = append(r.Spec.Workspaces, tektonv1.WorkspaceBinding{Name: name, VolumeClaimTemplate: &corev1.PersistentVolumeClaim{
		Spec: corev1.PersistentVolumeClaimSpec{
			AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
			Resources:   corev1.VolumeResourceRequirements{Requests: Resources("storage=1Gi")},
		},
	}})
	return r
}

// TaskRunWrapper wraps a TaskRun.
type TaskRunWrapper struct{ tektonv1.TaskRun }

// MakeTaskRun makes a released TaskRun of a pipeline task. Its UID is its name.
func MakeTaskRun(name, task string) *TaskRunWrapper {
	return &TaskRunWrapper{tektonv1.TaskRun{ObjectMeta: metav1.ObjectMeta{
		Name: name, UID: types.UID(name), Labels: map[string]string{pipeline.PipelineTaskLabelKey: task},
	}}}
}

func (t *TaskRunWrapper) Obj() *tektonv1.TaskRun { return &t.TaskRun }

func (t *TaskRunWrapper) Held() *TaskRunWrapper {
	t.Spec.Status = tektonv1.TaskRunSpecStatusPending
	return t
}

func (t *TaskRunWrapper) Done() *TaskRunWrapper {
	t.Status.SetCondition(&apis.Condition{Type: apis.ConditionSucceeded, Status: corev1.ConditionTrue})
	return t
}

func (t *TaskRunWrapper) Started(at time.Time, timeout time.Duration) *TaskRunWrapper {
	t.Status.StartTime, t.Spec.Timeout = &metav1.Time{Time: at}, &metav1.Duration{Duration: timeout}
	return t
}
