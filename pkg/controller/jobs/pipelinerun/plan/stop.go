package plan

import (
	"cmp"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	utilcmp "sigs.k8s.io/kueue/pkg/util/cmp"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// isFinally is false for every task until Tekton has stored the pipeline.
func isFinally(run *tektonv1.PipelineRun, task string) bool {
	spec := run.Status.PipelineSpec
	return spec != nil && slices.ContainsFunc(spec.Finally, func(last tektonv1.PipelineTask) bool { return last.Name == task })
}

// Stops reports whether the run's owner wants the task not to start.
func Stops(run *tektonv1.PipelineRun, task string) bool {
	if run.Status.PipelineSpec != nil && task != "" && (run.IsGracefullyCancelled() || run.IsGracefullyStopped()) {
		return !isFinally(run, task)
	}
	return run.IsCancelled()
}

func (p *planner) interruptible(t *task) bool {
	return t.name != "" && p.Settings.Interrupts(t.name) && !isFinally(p.Run, t.name)
}

// interruptiblePods returns the task's running Pods that may be stopped, those with the least work done first.
func (p *planner) interruptiblePods(t *task) []*corev1.Pod {
	if !p.interruptible(t) || p.Run.Status.PipelineSpec == nil {
		return nil
	}
	var pods []*corev1.Pod
	for _, m := range slices.Backward(t.members) {
		for _, pod := range m.live {
			if m.wantsToRun() && pod.DeletionTimestamp == nil && !isHidden(pod) {
				pods = append(pods, pod)
			}
		}
	}
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int {
		since := func(pod *corev1.Pod) int64 { return cmp.Or(pod.Status.StartTime, &pod.CreationTimestamp).Unix() }
		return cmp.Or(utilcmp.CompareBool(!hasStarted(a), !hasStarted(b)), cmp.Compare(since(b), since(a)))
	})
	return pods
}

// interrupt stops as many of a task's Pods as a shrink needs, counting those that are ending anyway.
func (p *planner) interrupt(sh *share) {
	pods := p.interruptiblePods(sh.task)
	if more := int(sh.excess) - (int(sh.task.livePods()) - len(pods)); more > 0 {
		p.Withdraw = append(p.Withdraw, pods[:min(more, len(pods))]...)
	}
}

func (p *planner) stopTasks() {
	interruptible := sets.New[*corev1.Pod]()
	if !Admitted(p.Workload) {
		for _, t := range p.tasks {
			interruptible.Insert(p.interruptiblePods(t)...)
		}
	}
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
		switch pod := &p.TaskPods[i]; {
		case IsGated(pod) || pod.DeletionTimestamp != nil:
		case isHidden(pod):
			// A withdrawal that was cut short. Even an ended Pod must go, because its successor has its name.
			p.Delete = append(p.Delete, pod)
		case !IsLive(pod) || Admitted(p.Workload):
		case !hasStarted(pod) || interruptible.Has(pod):
			// A Pod that cannot be scheduled would never end, and would hold up the eviction for ever.
			p.Withdraw = append(p.Withdraw, pod)
		case revoked(p.Workload) || p.drainIsOver():
			p.Delete = append(p.Delete, pod)
		}
	}
	for i := range p.Assistants {
		if pod := &p.Assistants[i]; !Admitted(p.Workload) && IsLive(pod) && pod.DeletionTimestamp == nil && pod.Spec.NodeName == "" {
			p.Delete = append(p.Delete, pod)
		}
	}
}

func (p *planner) drainIsOver() bool {
	if p.DrainTimeout == nil || !workloadevict.IsEvicted(p.Workload) {
		return false
	}
	return p.elapsed(meta.FindStatusCondition(p.Workload.Status.Conditions, kueue.WorkloadEvicted).LastTransitionTime.Time, p.DrainTimeout.Duration)
}
