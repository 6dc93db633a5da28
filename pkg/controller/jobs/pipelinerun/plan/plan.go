package plan

import (
	"maps"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// ManagedByLabel is how Tekton finds its Pods. It does not see one that lacks the label.
const ManagedByLabel = "app.kubernetes.io/managed-by"

// Ungating lets a Pod be scheduled where its quota is.
type Ungating struct {
	Pod       *corev1.Pod
	Placement podset.PodSetInfo
}

// Plan is what to do about a State.
type Plan struct {
	Release []*tektonv1.TaskRun
	Cancel  []*tektonv1.TaskRun
	// RestartClock has TaskRuns whose wait for quota must not use up their timeout.
	RestartClock []*tektonv1.TaskRun
	Ungate       []Ungating
	// Withdraw has Pods that never started. They are hidden from Tekton and
	// then deleted, so that it makes new ones without using a retry.
	Withdraw []*corev1.Pod
	Delete   []*corev1.Pod

	// PodSets is what the Workload should ask for. It can take effect only while no quota is reserved.
	PodSets     []kueue.PodSet
	Reclaimable []kueue.ReclaimablePod
	// Resize says why the Workload must give up its quota and queue again, or is empty.
	Resize string
	// Stuck says why a Pod cannot be placed although no resize would help, or is empty.
	Stuck string

	// Active says that a task's Pod uses quota, or will once the plan is applied.
	Active bool
	// Ended says that the run is over, and that none of its task Pods goes on running.
	Ended     bool
	PodsReady bool
	// RecheckAfter is when to decide again even if nothing changes, or 0.
	RecheckAfter time.Duration
}

// Over reports whether Tekton will start no further task of the run. A finalizer can keep a deleted run, and its Pods, for long.
func Over(run *tektonv1.PipelineRun) bool { return run.IsDone() || run.DeletionTimestamp != nil }

// Admitted reports whether the Workload allows new tasks to start.
func Admitted(wl *kueue.Workload) bool {
	return !revoked(wl) && workload.IsAdmitted(wl) && !workloadevict.IsEvicted(wl)
}

// revoked reports whether the quota is gone, or is about to go, without waiting for the Pods.
func revoked(wl *kueue.Workload) bool {
	return wl == nil || wl.DeletionTimestamp != nil || !workload.IsActive(wl) || workloadfinish.IsFinished(wl)
}

type planner struct {
	*State
	Plan
	tasks tasks
}

// Decide returns what to do about the state.
func Decide(s *State) Plan {
	p := &planner{State: s, tasks: groupTasks(s)}
	p.observePods()
	p.sizePodSets()
	p.reclaim()
	p.stopTasks()
	switch {
	case revoked(s.Workload) || Over(s.Run):
	case reservedForEarlierSize(s.Workload):
		p.Resize = "it was admitted just as it was resized"
	case Admitted(s.Workload) && s.Placements != nil:
		p.checkPodSets()
		p.startTasks()
	}
	p.restartClocks()
	if p.PodSets != nil {
		// Last, because the steps above pair these PodSets with the Workload's by position.
		sizing.Order(p.PodSets)
	}
	return p.Plan
}

func (p *planner) eachMember(visit func(*task, *member)) {
	for _, name := range slices.Sorted(maps.Keys(p.tasks)) {
		for _, m := range p.tasks[name].members {
			visit(p.tasks[name], m)
		}
	}
}

func (p *planner) observePods() {
	p.Ended = Over(p.Run)
	var anyStarted bool
	for i := range p.TaskPods {
		pod := &p.TaskPods[i]
		p.Active = p.Active || IsLive(pod)
		p.Ended = p.Ended && (!IsLive(pod) || pod.DeletionTimestamp != nil)
		anyStarted = anyStarted || !IsGated(pod) && hasStarted(pod)
	}
	// Tasks that are not due yet have no Pod, and must not make a long pipeline look stuck.
	needsNoPod := len(p.Run.Status.ChildReferences) > 0 && !slices.ContainsFunc(p.TaskRuns, func(taskRun tektonv1.TaskRun) bool { return !taskRun.IsDone() })
	p.PodsReady = (anyStarted || needsNoPod) && !slices.ContainsFunc(p.TaskPods, isUnschedulable) && !slices.ContainsFunc(p.Assistants, isUnschedulable)
}

// Stops reports whether the run's owner wants the task not to start.
func Stops(run *tektonv1.PipelineRun, task string) bool {
	// Finally tasks are known only once Tekton has stored the pipeline.
	if spec := run.Status.PipelineSpec; spec != nil && task != "" && (run.IsGracefullyCancelled() || run.IsGracefullyStopped()) {
		return !slices.ContainsFunc(spec.Finally, func(last tektonv1.PipelineTask) bool { return last.Name == task })
	}
	return run.IsCancelled()
}

func (p *planner) stopTasks() {
	p.eachMember(func(t *task, m *member) {
		// Tekton counts a held TaskRun as running, and would leave it behind or wait for it.
		if m.held() && Stops(p.Run, t.name) || m.wantsToRun() && len(m.live) == 0 && Over(p.Run) {
			p.Cancel = append(p.Cancel, m.taskRun)
		}
		if m.taskRun != nil && m.taskRun.IsDone() {
			p.Delete = append(p.Delete, m.gated...)
		}
	})
	for i := range p.TaskPods {
		pod := &p.TaskPods[i]
		_, visible := pod.Labels[ManagedByLabel]
		switch {
		case !IsLive(pod) || pod.DeletionTimestamp != nil:
		case !visible:
			// A withdrawal that was cut short.
			p.Delete = append(p.Delete, pod)
		case !Admitted(p.Workload) && !hasStarted(pod):
			// A Pod that cannot be scheduled would never end, and would hold up the eviction for ever.
			p.Withdraw = append(p.Withdraw, pod)
		case revoked(p.Workload):
			p.Delete = append(p.Delete, pod)
		}
	}
	for i := range p.Assistants {
		if pod := &p.Assistants[i]; !Admitted(p.Workload) && IsLive(pod) && pod.DeletionTimestamp == nil && pod.Spec.NodeName == "" {
			p.Delete = append(p.Delete, pod)
		}
	}
}

// A shorter wait is not worth a write.
const negligibleWait = 5 * time.Second

// restartClocks looks after TaskRuns that were released and whose Pod is gated: a retry, a withdrawn Pod or an oversized one.
func (p *planner) restartClocks() {
	p.eachMember(func(_ *task, m *member) {
		taskRun := m.taskRun
		if !m.wantsToRun() || len(m.gated) == 0 || Over(p.Run) || taskRun.Status.StartTime == nil || taskRun.Spec.Timeout == nil || taskRun.Spec.Timeout.Duration <= 0 {
			return
		}
		// The start time is kept in whole seconds.
		allowed := max(taskRun.Spec.Timeout.Duration/2, time.Second)
		ungated := slices.ContainsFunc(p.Ungate, func(u Ungating) bool { return u.Pod == m.gated[0] })
		if ungated {
			allowed = min(allowed, negligibleWait)
		}
		left := allowed - p.Now.Sub(taskRun.Status.StartTime.Time)
		if left <= 0 {
			p.RestartClock = append(p.RestartClock, taskRun)
			left = allowed
		}
		if !ungated {
			p.recheck(left)
		}
	})
}

func (p *planner) recheck(after time.Duration) {
	if p.RecheckAfter == 0 || after < p.RecheckAfter {
		p.RecheckAfter = after
	}
}
