// Package observe gathers the state that the plan for a run is made from.
package observe

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/expectations"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/history"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims/demand"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Observer reads a run's surroundings.
type Observer struct {
	Client client.Client
	// API reads past the caches, and Tekton is the cache of Tekton's kinds.
	API, Tekton client.Reader
	Clock       clock.Clock
	Policy      settings.Policy
	// Resources is the Configuration's, and Demands the scheduler's.
	Resources configapi.Resources
	Demands   *demand.Board
	// Waiters returns what started runs wait for, and History has the durations of earlier runs. Either may be nil.
	Waiters func() []*workload.Info
	History *history.Store
}

// Memory has what the cluster's objects do not show about one run. A restart may lose all of it.
type Memory struct {
	Unseen *expectations.Writes
	Family
	// StrictFIFO is the strategy of the run's ClusterQueue.
	StrictFIFO bool
	// Queue names the run's ClusterQueue, if that exists.
	Queue string
	// Refusals has the TaskRuns whose last release or cancel was refused.
	Refusals map[types.UID]plan.Refusal
	// Frozen says why no status of the run can be written, or is empty. probeAt is when to find out again.
	Frozen  string
	probeAt time.Time
	// Untrimmable has the Pods whose requests the API server has refused to lower.
	Untrimmable sets.Set[types.UID]
	// Pipeline and graph are set once the run has started.
	Pipeline forecast.Key
	graph    []forecast.Task
	// endDueSince is when the run was first seen cancelled or timed out, and not ended.
	endDueSince time.Time
	// boundClaims has the PersistentVolumeClaims that were found to have a volume, which they keep.
	boundClaims map[string]sizing.Claim
}

// NewMemory returns the memory of a run that has not been seen before.
func NewMemory() *Memory {
	return &Memory{Unseen: expectations.New(), Refusals: map[types.UID]plan.Refusal{}, Untrimmable: sets.New[types.UID]()}
}

// State gathers the state of a run. Its TaskRuns and Pods share their fields with the cache, and must be copied before they are changed.
func (o *Observer) State(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload, m *Memory) (*plan.State, error) {
	s := &plan.State{
		Now: o.Clock.Now(), Run: run, Workload: wl, DrainTimeout: o.Policy.DrainTimeout, Untrimmable: m.Untrimmable,
		DefaultTaskRequests: ptr.Deref(o.Policy.DefaultTaskRequests, nil), ShortestFirst: o.Policy.IsShortestFirst(),
		UnschedulableTimeout: ptr.Deref(o.Policy.UnschedulableTimeout, metav1.Duration{Duration: tekton.DefaultUnschedulableTimeout}).Duration,
		Locks:                locks.RecordOf(wl), Ageing: o.Policy.Ageing, Paused: o.isPaused(ctx, run), IsOrphan: m.Disowned != "",
		KeepsQuota: !features.Enabled(features.ReclaimablePods), NoPartialAdmission: !features.Enabled(features.PartialAdmission),
	}
	if plan.EndIsDue(run, s.Now) {
		s.EndDueSince = cmp.Or(m.endDueSince, s.Now)
	}
	m.endDueSince, s.Refusals = s.EndDueSince, m.Refusals
	// Sizing reports what is wrong with these.
	s.Settings, _ = settings.Parse(run.Annotations)
	s.Reservation, _ = o.Policy.ReservationFor(&s.Settings)
	if runs.IsInherited(wl) {
		s.Reservation = tekton.RunOnly
	} else if wl != nil {
		s.Reservation = cmp.Or(tekton.Reservation(wl.Annotations[tekton.ReservationAnnotation]), tekton.AllTasks)
		s.StepRequests = cmp.Or(tekton.StepRequests(wl.Annotations[tekton.StepRequestsAnnotation]), tekton.SumOfSteps)
	}
	o.observeGraph(s, m)
	err := o.observeQueue(ctx, s, m)
	if err != nil {
		return nil, err
	}
	if s.TaskRuns, err = o.taskRunsOf(ctx, run, m); err != nil {
		return nil, err
	}
	if err := o.observePods(ctx, s, m); err != nil {
		return nil, err
	}
	if s.Reach, err = o.reachOfGatedPods(ctx, s, m); err != nil {
		return nil, err
	}
	if s.StepRequests == tekton.LargestStep && slices.ContainsFunc(s.TaskPods, func(pod corev1.Pod) bool { return plan.IsGated(&pod) }) {
		if s.LimitRanges, err = o.limitRanges(ctx, run.Namespace); err != nil {
			return nil, err
		}
	}
	if s.HasUnlabelledPods, err = o.hasUnlabelledPods(ctx, run, wl); err != nil {
		return nil, err
	}
	if s.GoneNodes, err = o.goneNodes(ctx, s); err != nil {
		return nil, err
	}
	if plan.NeedsQueue(s) {
		if s.Queue, err = diagnosis.ReadQueue(ctx, o.Client, run.Namespace, jobframework.QueueNameForObject(run)); err != nil {
			return nil, err
		}
		s.Queue.Resources = o.Resources
	}
	return s, nil
}

// observeGraph reads the order of a started run's tasks once, since that means searching them for references to results.
func (o *Observer) observeGraph(s *plan.State, m *Memory) {
	if spec := s.Run.Status.PipelineSpec; m.graph == nil && spec != nil && s.Reservation != tekton.RunOnly {
		var tasks []sizing.Task
		for i, task := range slices.Concat(spec.Tasks, spec.Finally) {
			tasks = append(tasks, sizing.Task{PipelineTask: &task, Finally: i >= len(spec.Tasks)})
		}
		m.graph = sizing.Graph(tasks)
		m.Pipeline = history.KeyOf(s.Run, m.graph)
	}
	if s.Graph = m.graph; s.Graph != nil && s.Reservation == tekton.Paced {
		s.Durations = o.History.Of(m.Pipeline)
	}
}

func (o *Observer) limitRanges(ctx context.Context, namespace string) ([]corev1.LimitRange, error) {
	var list corev1.LimitRangeList
	err := o.Client.List(ctx, &list, client.InNamespace(namespace))
	return list.Items, err
}

// NameLocks completes the names of locks that come from a result or a matrix. The cache does not have a TaskRun's params.
func (o *Observer) NameLocks(ctx context.Context, s *plan.State) error {
	s.MemberLocks = map[string]locks.Limits{}
	for name, limits := range plan.UnnamedLocks(s) {
		var taskRun tektonv1.TaskRun
		if err := o.API.Get(ctx, client.ObjectKey{Namespace: s.Run.Namespace, Name: name}, &taskRun); err == nil {
			s.MemberLocks[name] = limits.Expand(func(lock string) string { return resolve.ExpandParams(taskRun.Spec.Params, lock) })
		} else if !apierrors.IsNotFound(err) {
			return err
		}
	}
	return nil
}

// Placements returns where the Pods of each PodSet go. It is apart from State because it may fail for good, as when
// a flavor was deleted, and the run must still give its quota back.
func (o *Observer) Placements(ctx context.Context, s *plan.State) ([]podset.PodSetInfo, error) {
	if !plan.Admitted(s.Workload) || plan.Over(s.Run) {
		return nil, nil
	}
	placements, err := jobframework.PodSetsInfoFromStatus(ctx, o.Client, s.Workload)
	if podset.IsPermanent(err) {
		return nil, &failure.Refusal{Reason: failure.ReasonCannotStart, Message: err.Error()}
	} else if err != nil {
		return nil, fmt.Errorf("no task can be placed on its flavor: %w", err)
	}
	return placements, nil
}

func (o *Observer) taskRunsOf(ctx context.Context, run *tektonv1.PipelineRun, m *Memory) ([]tektonv1.TaskRun, error) {
	var list tektonv1.TaskRunList
	if err := o.Tekton.List(ctx, &list, client.InNamespace(run.Namespace), client.MatchingFields{taskRunsByRun: runs.KeyOf(run).Name}, client.UnsafeDisableDeepCopy); err != nil {
		return nil, err
	}
	taskRuns := slices.DeleteFunc(list.Items, func(taskRun tektonv1.TaskRun) bool {
		return taskRun.UID != run.UID && !metav1.IsControlledBy(&taskRun, run)
	})
	m.Unseen.CorrectTaskRuns(taskRuns)
	return taskRuns, nil
}

func (o *Observer) observePods(ctx context.Context, s *plan.State, m *Memory) error {
	// The run's own references find the Pod of a TaskRun that was just deleted.
	taskRuns := sets.New(runs.ChildNames(s.Run, pipeline.TaskRunControllerName)...)
	for i := range s.TaskRuns {
		taskRuns.Insert(s.TaskRuns[i].Name)
	}
	for _, name := range sets.List(taskRuns) {
		pods, err := ListPods(ctx, o.Client, s.Run.Namespace, PodsByTaskRun, name)
		if err != nil {
			return err
		}
		s.TaskPods = append(s.TaskPods, pods...)
	}
	var err error
	if s.Assistants, err = ListPods(ctx, o.Client, s.Run.Namespace, assistantsByRun, runs.KeyOf(s.Run).Name); err != nil {
		return err
	}
	return m.Unseen.CorrectPods(func(cached *corev1.Pod) (*corev1.Pod, error) {
		current := &corev1.Pod{}
		return current, client.IgnoreNotFound(o.API.Get(ctx, client.ObjectKeyFromObject(cached), current))
	}, s.TaskPods, s.Assistants)
}

// ListPods returns the cache's own Pods, by one of this package's indexes.
func ListPods(ctx context.Context, c client.Reader, namespace, index, value string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.List(ctx, &pods, client.InNamespace(namespace), client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy)
	return pods.Items, err
}

// hasUnlabelledPods reports whether tasks still run that started before the run was taken over from tekton-kueue.
func (o *Observer) hasUnlabelledPods(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload) (bool, error) {
	if !runs.IsInherited(wl) || run.IsPending() || plan.Over(run) {
		return false, nil
	}
	var pods corev1.PodList
	err := o.Client.List(ctx, &pods, client.InNamespace(run.Namespace), client.MatchingLabels{pipeline.PipelineRunLabelKey: run.Name}, client.UnsafeDisableDeepCopy)
	return slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
		return runs.Owner(&pod, pipeline.TaskRunControllerName) != nil && !runs.IsManaged(&pod) && plan.UsesQuota(&pod, o.Clock.Now())
	}), err
}
