package simulate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// This file keeps the little that a replay needs of each run and TaskRun. What many have in common is kept once.

// records may be added to from several goroutines.
type records struct {
	mu       sync.Mutex
	runs     []*runRecord
	taskRuns []*taskRecord
	// others has the objects that are not Tekton's.
	others  []manifest.Object
	shared  map[string]any
	leftOut tally
}

// header is what both kinds of run have. A time that is not set is zero.
type header struct {
	types.NamespacedName
	uid            types.UID
	created, ended time.Time
	isDone         bool
}

// filing is what sorts a run into its queue and its pipeline.
type filing struct{ Queue, PriorityClass, Pipeline, HistoryKey string }

type runRecord struct {
	header
	// started is later than created if the run was Pending.
	started time.Time
	filing  *filing
	// graph is nil if the run's pipeline was never resolved.
	graph    *graph
	children []child
}

type child struct{ name, task string }

// graph is a pipeline without its Tasks.
type graph struct {
	// Each has its name, its workspaces, all that it comes after, and whether it is a matrix.
	Tasks, Finally []tektonv1.PipelineTask
	Workspaces     []tektonv1.WorkspaceBinding
	Annotations    map[string]string
	// HasRules says that the run has locks, supersedes others, or limits its Pods as a whole.
	HasRules bool
}

type taskRecord struct {
	header
	// run is the name of its PipelineRun, or empty. lone is then the run that stands for it.
	run    string
	runUID types.UID
	task   string
	lone   *runRecord
	// pod is nil if it had none. Its attempts took so long in all, the first from began on.
	pod      *podRecord
	began    time.Time
	duration time.Duration
}

// podRecord is what decides the requests and the nodes of a task's Pod.
type podRecord struct {
	Spec      tektonv1.TaskSpec
	Overrides tektonv1.PipelineTaskRunSpec
	Requests  map[string]string
}

func share[T any](r *records, value *T) *T {
	// These types have nothing that cannot be encoded.
	key, _ := json.Marshal(value)
	r.mu.Lock()
	defer r.mu.Unlock()
	if known, found := r.shared[string(key)].(*T); found {
		return known
	}
	r.shared[string(key)] = value
	return value
}

func (r *records) leaveOut(what, example string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.leftOut.add(what, example)
}

func (r *records) addOther(file string, kind schema.GroupVersionKind, object []byte) error {
	if kind.Group != "" && !strings.HasSuffix(kind.Group, "kueue.x-k8s.io") || kind.Kind == "Pod" || kind.Kind == "Workload" {
		return nil
	}
	found, err := manifest.Parse(object)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, other := range found {
		r.others = append(r.others, manifest.Object{Unstructured: other, File: file})
	}
	return err
}

func (r *records) add(object runtime.Object) error {
	var runs []*runRecord
	var taskRuns []*taskRecord
	switch object := object.(type) {
	case *tektonv1.PipelineRun:
		runs = append(runs, r.recordRun(object, object.Status.CompletionTime))
	case *tektonv1.TaskRun:
		taskRuns = append(taskRuns, r.recordTaskRun(object))
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.runs, r.taskRuns = append(r.runs, runs...), append(r.taskRuns, taskRuns...); len(r.runs) > maxRuns || len(r.taskRuns) > maxTaskRuns {
		return fmt.Errorf("there are more than %d PipelineRuns or %d TaskRuns; export a shorter period, or fewer namespaces", maxRuns, maxTaskRuns)
	}
	return nil
}

func timeOf(at *metav1.Time) time.Time { return ptr.Deref(at, metav1.Time{}).Time }

func headerOf(object metav1.Object, verdict *apis.Condition, completed *metav1.Time) header {
	h := header{
		NamespacedName: types.NamespacedName{Namespace: cmp.Or(object.GetNamespace(), metav1.NamespaceDefault), Name: object.GetName()},
		uid:            object.GetUID(), created: object.GetCreationTimestamp().Time, ended: timeOf(completed),
	}
	if h.ended.IsZero() && !verdict.IsUnknown() {
		h.ended = verdict.LastTransitionTime.Inner.Time
	}
	h.isDone = !h.ended.IsZero()
	return h
}

func (r *records) recordRun(run *tektonv1.PipelineRun, completed *metav1.Time) *runRecord {
	record := &runRecord{header: headerOf(run, run.Status.GetCondition(apis.ConditionSucceeded), completed)}
	if record.created.IsZero() {
		record.created = timeOf(run.Status.StartTime)
	}
	record.started = later(record.created, timeOf(run.Status.StartTime))
	for _, ref := range run.Status.ChildReferences {
		if ref.Kind == pipeline.TaskRunControllerName || ref.Kind == "" {
			record.children = append(record.children, child{ref.Name, ref.PipelineTaskName})
		}
	}
	var tasks []sizing.Task
	if spec := cmp.Or(run.Status.PipelineSpec, run.Spec.PipelineSpec); spec != nil {
		record.graph = share(r, graphOf(run, spec))
		for _, task := range slices.Concat(record.graph.Tasks, record.graph.Finally) {
			tasks = append(tasks, sizing.Task{PipelineTask: &task})
		}
	}
	record.filing = share(r, &filing{
		Queue: run.Labels[constants.QueueLabel], PriorityClass: run.Labels[constants.WorkloadPriorityClassLabel],
		Pipeline: runclient.PipelineName(run), HistoryKey: pipelinerun.HistoryKey(run, tasks),
	})
	return record
}

func annotatedRequests(annotations map[string]string) map[string]string {
	requests := map[string]string{}
	for key, value := range annotations {
		if strings.HasPrefix(key, tekton.RequestsAnnotationPrefix) {
			requests[key] = value
		}
	}
	return requests
}

func graphOf(run *tektonv1.PipelineRun, spec *tektonv1.PipelineSpec) *graph {
	g := &graph{Annotations: annotatedRequests(run.Annotations)}
	for _, key := range []string{tekton.ReservationAnnotation, tekton.StepRequestsAnnotation, tekton.MaxParallelAnnotation} {
		if value, found := run.Annotations[key]; found {
			g.Annotations[key] = value
		}
	}
	parsed, _ := settings.Parse(g.Annotations)
	g.HasRules = parsed.MaxPods > 0 || run.Annotations[tekton.LockAnnotation]+run.Annotations[tekton.SupersedeAnnotation] != ""
	outline := func(tasks []tektonv1.PipelineTask) (bare []tektonv1.PipelineTask) {
		for i := range tasks {
			bare = append(bare, tektonv1.PipelineTask{Name: tasks[i].Name, RunAfter: tasks[i].Deps(), Workspaces: tasks[i].Workspaces})
			for j := range bare[i].Workspaces {
				bare[i].Workspaces[j].SubPath = ""
			}
			if tasks[i].IsMatrixed() {
				bare[i].Matrix = matrixOf(1)
			}
		}
		return bare
	}
	g.Tasks, g.Finally = outline(spec.Tasks), outline(spec.Finally)
	// These bring affinity assistants. The name of a claim differs from run to run.
	for _, binding := range run.Spec.Workspaces {
		if binding.PersistentVolumeClaim != nil || binding.VolumeClaimTemplate != nil {
			g.Workspaces = append(g.Workspaces, tektonv1.WorkspaceBinding{Name: binding.Name, VolumeClaimTemplate: &corev1.PersistentVolumeClaim{}})
		}
	}
	return g
}

func matrixOf(members int) *tektonv1.Matrix {
	return &tektonv1.Matrix{Params: tektonv1.Params{{Name: "member", Value: tektonv1.ParamValue{Type: tektonv1.ParamTypeArray, ArrayVal: make([]string, members)}}}}
}

func (r *records) recordTaskRun(taskRun *tektonv1.TaskRun) *taskRecord {
	status := &taskRun.Status
	record := &taskRecord{
		header: headerOf(taskRun, status.GetCondition(apis.ConditionSucceeded), status.CompletionTime),
		run:    taskRun.Labels[pipeline.PipelineRunLabelKey], runUID: types.UID(taskRun.Labels[pipeline.PipelineRunUIDLabelKey]), task: taskRun.Labels[pipeline.PipelineTaskLabelKey],
	}
	if owner := metav1.GetControllerOfNoCopy(taskRun); owner != nil && owner.Kind == pipeline.PipelineRunControllerName {
		record.run, record.runUID = owner.Name, owner.UID
	}
	for _, attempt := range append(slices.Clone(status.RetriesStatus), *status) {
		from, to := timeOf(attempt.StartTime), cmp.Or(timeOf(attempt.CompletionTime), record.ended)
		// Tekton fails a TaskRun that is not valid, or is cancelled early, before it makes a Pod.
		hadPod := attempt.PodName != "" || !attempt.GetCondition(apis.ConditionSucceeded).IsFalse()
		if hadPod && foundNoNode(&attempt) {
			r.leaveOut("tasks that timed out or were cancelled before their Pod had a node", record.String())
		} else if hadPod && !from.IsZero() && !to.IsZero() {
			record.began, record.duration = cmp.Or(record.began, from), record.duration+max(0, to.Sub(from))
		}
	}
	if record.created.IsZero() {
		record.created = record.began
	}
	if spec := cmp.Or(status.TaskSpec, taskRun.Spec.TaskSpec); spec != nil && !record.began.IsZero() {
		record.pod = share(r, podOf(taskRun, spec))
	}
	if record.run == "" {
		record.lone, record.task = r.recordRun(lonetask.AsRun(taskRun, nil), status.CompletionTime), lonetask.Task
		record.lone.header, record.lone.started = record.header, later(record.created, record.began)
	}
	return record
}

// foundNoNode goes by the steps, which get their state from the kubelet.
func foundNoNode(attempt *tektonv1.TaskRunStatus) bool {
	reason := tektonv1.TaskRunReason(attempt.GetCondition(apis.ConditionSucceeded).GetReason())
	return (reason == tektonv1.TaskRunReasonTimedOut || reason == tektonv1.TaskRunReasonCancelled) &&
		!slices.ContainsFunc(attempt.Steps, func(step tektonv1.StepState) bool { return step.ContainerState != corev1.ContainerState{} })
}

func podOf(taskRun *tektonv1.TaskRun, spec *tektonv1.TaskSpec) *podRecord {
	p := &podRecord{Requests: annotatedRequests(taskRun.Annotations), Overrides: tektonv1.PipelineTaskRunSpec{
		StepSpecs: taskRun.Spec.StepSpecs, SidecarSpecs: taskRun.Spec.SidecarSpecs, ComputeResources: taskRun.Spec.ComputeResources,
	}}
	if template := taskRun.Spec.PodTemplate; template != nil {
		p.Overrides.PodTemplate = &pod.Template{NodeSelector: template.NodeSelector, Tolerations: template.Tolerations, Affinity: template.Affinity}
	}
	for i := range spec.Steps {
		step := &spec.Steps[i]
		// Any script brings the same init container.
		p.Spec.Steps = append(p.Spec.Steps, tektonv1.Step{Name: step.Name, ComputeResources: step.ComputeResources, Script: strings.Repeat("#", min(1, len(step.Script)))})
	}
	for i := range spec.Sidecars {
		p.Spec.Sidecars = append(p.Spec.Sidecars, tektonv1.Sidecar{Name: spec.Sidecars[i].Name, ComputeResources: spec.Sidecars[i].ComputeResources})
	}
	if spec.StepTemplate != nil {
		p.Spec.StepTemplate = &tektonv1.StepTemplate{ComputeResources: spec.StepTemplate.ComputeResources}
	}
	p.Spec.Results = make([]tektonv1.TaskResult, min(1, len(spec.Results)))
	return p
}

// Count is how often something was so, with one case of it.
type Count struct {
	What    string `json:"what"`
	Count   int    `json:"count"`
	Example string `json:"example"`
}

// tally counts by what.
type tally map[string]*Count

func (t tally) add(what, example string) {
	if t[what] == nil {
		t[what] = &Count{What: what, Example: example}
	}
	t[what].Count, t[what].Example = t[what].Count+1, min(t[what].Example, example)
}

func (t tally) sorted() []Count {
	counts := []Count{}
	for _, what := range slices.Sorted(maps.Keys(t)) {
		counts = append(counts, *t[what])
	}
	return counts
}
