// Package plan decides, with no client, what happens next to a run's tasks and to its quota.
package plan

import (
	"cmp"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims/demand"
	"sigs.k8s.io/kueue/pkg/podset"
	utilslices "sigs.k8s.io/kueue/pkg/util/slices"
)

// State is all that the decisions depend on. Decide does not change it.
type State struct {
	Now time.Time
	Run *tektonv1.PipelineRun
	// Workload is nil if the run has none.
	Workload *kueue.Workload
	// Placements has an entry for each PodSet of an admitted Workload. It is nil if they cannot be told.
	Placements []podset.PodSetInfo
	// Sized is a fresh sizing of the run. It is needed where the Workload is missing or lacks a task.
	Sized []kueue.PodSet
	// Graph is nil unless the run has just been sized, or has started. Skipped has the tasks that the params rule out, and comes with Sized.
	Graph   []forecast.Task
	Skipped sets.Set[string]
	// Durations is what earlier runs of the pipeline have shown, or nil.
	Durations forecast.Durations

	// TopUps are those that the Workload owns.
	TopUps []kueue.Workload
	// Demand is what the scheduler asks of the run, for another that has waited long.
	Demand demand.Demand
	// Queue may be nil unless NeedsQueue.
	Queue *diagnosis.Queue
	// MovedTo is the ClusterQueue that the run's LocalQueue names, if another has admitted the run.
	MovedTo kueue.ClusterQueueReference
	// FirstFlavors has the flavor that the ClusterQueue lists first for each resource.
	FirstFlavors map[corev1.ResourceName]kueue.ResourceFlavorReference
	// OthersWait says that a task which ranks before the run's waits in that queue.
	OthersWait bool
	// LacksFlavor says that there are no Placements because a flavor of the admission was deleted.
	LacksFlavor bool

	TaskRuns   []tektonv1.TaskRun
	TaskPods   []corev1.Pod
	Assistants []corev1.Pod
	// HasUnlabelledPods says that task Pods from before the run was adopted use quota. They are not among TaskPods.
	HasUnlabelledPods bool
	// GoneNodes has the deleted nodes that Pods of interruptible tasks may be on.
	GoneNodes sets.Set[string]
	// Reach has, for the PersistentVolumeClaims of gated Pods, the nodes from which the volume can be reached.
	Reach map[string]*corev1.NodeSelector

	// LimitRanges is needed only where a gated Pod is to be trimmed. Untrimmable has the Pods for which that was refused.
	LimitRanges []corev1.LimitRange
	Untrimmable sets.Set[types.UID]

	// Locks is nil if the run has none. Decide needs it with the grants that LockVerdict came with.
	Locks       *locks.Record
	LockVerdict locks.Verdict
	// MemberLocks has what UnnamedLocks returned, with the names completed.
	MemberLocks map[string]locks.Limits
	// Paused says that the run's owner wants no further task to start for now.
	Paused bool
	// IsOrphan says that the run names a parent which is not running.
	IsOrphan bool
	Ageing   *configapi.PipelineRunAgeing

	// EndDueSince is since when EndIsDue has been true, or zero.
	EndDueSince time.Time
	// Refusals has the TaskRuns whose last release or cancel was refused.
	Refusals map[types.UID]Refusal
	// Frozen says that the API server lets nobody write the status of the run, or of one of its TaskRuns.
	Frozen bool

	Settings     settings.Settings
	Reservation  tekton.Reservation
	StepRequests tekton.StepRequests
	DrainTimeout *metav1.Duration
	// DefaultTaskRequests is the Configuration's, and ShortestFirst its order.
	DefaultTaskRequests corev1.ResourceList
	ShortestFirst       bool
	// UnschedulableTimeout is how long a Pod may find no node before its task moves to another flavor, or 0 for ever.
	UnschedulableTimeout time.Duration

	// WantsSlot says that the run must ask for tekton.RunResource.
	WantsSlot bool
	// KeepsQuota says that the ReclaimablePods gate is off.
	KeepsQuota bool
	// FixedCounts says that the ClusterQueue or the feature gate allows no top-ups.
	FixedCounts bool
	// CountsPods says that the ClusterQueue has a quota of "pods".
	CountsPods bool
	// NoPartialAdmission says that a top-up gets all that it asks for, or nothing.
	NoPartialAdmission bool

	// Deprecated: Demand has what was worked out from this.
	Neighbors []kueue.Workload
	// Deprecated: Demand has what was worked out from this.
	ChildQueued time.Time
}

// MayStall reports whether Decide needs State.Neighbors.
//
// Deprecated: it never does.
func MayStall(*State) bool { return false }

// member is one TaskRun of a task.
type member struct {
	name string
	// taskRun is nil if the run refers to it and it is not visible.
	taskRun *tektonv1.TaskRun
	// pods has all its Pods, live those that use quota, and gated those that wait to.
	pods, live, gated []*corev1.Pod
	// hasTopUp is set only if a ResourceQuota has refused its Pod, and says that its task has one.
	hasTopUp bool
	// isHeld says that it must start no Pod now, and awaitsLock that a lock is the reason.
	isHeld, awaitsLock bool
}

// wantsToRun reports whether Tekton would run a Pod for the member, now or on a retry.
func (m *member) wantsToRun() bool {
	return m.taskRun != nil && !m.taskRun.IsDone() && !m.taskRun.IsCancelled() && m.taskRun.DeletionTimestamp == nil
}

func (m *member) pending() bool { return m.wantsToRun() && m.taskRun.IsPending() }

func (m *member) finished() bool { return m.taskRun != nil && !m.wantsToRun() && len(m.live) == 0 }

type task struct {
	name    string
	members []*member
	// listed says that the run's status refers to the task's TaskRuns, which Tekton creates all at once.
	listed  bool
	skipped bool
}

func (t *task) count(is func(*member) bool) int32 {
	var n int32
	for _, m := range t.members {
		if is(m) {
			n++
		}
	}
	return n
}

func (t *task) livePods() int32 {
	var n int
	for _, m := range t.members {
		n += len(m.live)
	}
	return int32(n)
}

type tasks map[string]*task

func (ts tasks) get(name string) *task {
	if ts[name] == nil {
		ts[name] = &task{name: name}
	}
	return ts[name]
}

// groupTasks sorts TaskRuns and Pods under their tasks. A TaskRun whose task cannot be told yet goes under "".
func groupTasks(s *State) tasks {
	ts := tasks{}
	members := map[string]*member{}
	add := func(taskName, name string) {
		members[name] = &member{name: name}
		ts.get(taskName).members = append(ts.get(taskName).members, members[name])
	}
	for _, ref := range s.Run.Status.ChildReferences {
		if ref.Kind == pipeline.TaskRunControllerName {
			add(ref.PipelineTaskName, ref.Name)
			ts[ref.PipelineTaskName].listed = true
		}
	}
	trustLabel := !overridesTaskLabel(s.Run)
	for i := range s.TaskRuns {
		taskRun := &s.TaskRuns[i]
		// Going by the label spares the wait for Tekton to list the TaskRun in the run's status.
		if members[taskRun.Name] == nil && trustLabel {
			add(taskRun.Labels[pipeline.PipelineTaskLabelKey], taskRun.Name)
		} else if members[taskRun.Name] == nil {
			add("", taskRun.Name)
		}
		members[taskRun.Name].taskRun = taskRun
	}
	for i := range s.TaskPods {
		pod := &s.TaskPods[i]
		owner := metav1.GetControllerOfNoCopy(pod)
		m := members[owner.Name]
		if m == nil {
			continue
		}
		m.pods = append(m.pods, pod)
		switch {
		case Occupies(pod, s.Workload, s.Now):
			m.live = append(m.live, pod)
		case awaitsUngating(pod) && m.taskRun != nil && m.taskRun.UID == owner.UID && m.endedAttempt(pod) == nil:
			m.gated = append(m.gated, pod)
		}
	}
	for _, skipped := range s.Run.Status.SkippedTasks {
		ts.get(skipped.Name).skipped = true
	}
	for _, t := range ts {
		// With a fixed order, a plan that is made from a stale cache starts the same members as the one before. "-2" sorts before "-10".
		slices.SortFunc(t.members, func(a, b *member) int { return cmp.Or(len(a.name)-len(b.name), cmp.Compare(a.name, b.name)) })
	}
	return ts
}

func overridesTaskLabel(run *tektonv1.PipelineRun) bool {
	return slices.ContainsFunc(run.Spec.TaskRunSpecs, func(spec tektonv1.PipelineTaskRunSpec) bool {
		if spec.Metadata == nil {
			return false
		}
		_, found := spec.Metadata.Labels[pipeline.PipelineTaskLabelKey]
		return found
	})
}

// Settled returns whether a task will have no further Pod, so that sizing can do without its reference.
func Settled(s *State) func(task string) bool {
	ts := groupTasks(s)
	return func(name string) bool {
		t := ts[name]
		return t != nil && t.counts().Need(1) == 0
	}
}

// UnsizedTask returns a task that the started run has and its Workload lacks, or "".
// Tekton reads a local Pipeline again at the start, and it may have been edited since the sizing.
func UnsizedTask(s *State) string {
	spec := s.Run.Status.PipelineSpec
	if spec == nil || s.Workload == nil || s.Reservation == tekton.RunOnly {
		return ""
	}
	sized := sets.New(utilslices.Map(taskquota.TaskPodSets(s.Workload.Spec.PodSets), func(podSet *kueue.PodSet) string { return string(podSet.Name) })...)
	for _, list := range [][]tektonv1.PipelineTask{spec.Tasks, spec.Finally} {
		for i := range list {
			if !sized.Has(list[i].Name) {
				return list[i].Name
			}
		}
	}
	return ""
}
