package plan

import (
	"cmp"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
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

// canInterrupt waits for Tekton to have stored the pipeline, which tells the finally tasks apart.
func (p *planner) canInterrupt(t *task, m *member, pod *corev1.Pod) bool {
	return p.interruptible(t) && p.Run.Status.PipelineSpec != nil && m.wantsToRun() && m.canWithdraw(pod)
}

// interruptiblePods returns the task's running Pods that may be stopped, those with the least work done first.
func (p *planner) interruptiblePods(t *task) []*corev1.Pod {
	var pods []*corev1.Pod
	for _, m := range slices.Backward(t.members) {
		for _, pod := range m.live {
			if p.canInterrupt(t, m, pod) {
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
func (p *planner) interrupt(t *task, excess int32) {
	pods := p.interruptiblePods(t)
	if more := int(excess) - (int(t.livePods()) - len(pods)); more > 0 {
		p.withdraw(pods[:min(more, len(pods))]...)
	}
}

func (p *planner) withdraw(pods ...*corev1.Pod) {
	for _, pod := range pods {
		if !slices.Contains(p.Withdraw, pod) {
			p.Withdraw = append(p.Withdraw, pod)
		}
	}
}

// nodeCheck is how often to look for deleted nodes. Kubernetes fails their Pods after 40 seconds.
const nodeCheck = 15 * time.Second

// isDisrupted reports whether an interruptible task is losing its Pod to a drain, or with its node. Tekton must not see that Pod fail.
func (p *planner) isDisrupted(t *task, m *member, pod *corev1.Pod) bool {
	if !p.interruptible(t) || p.Run.Status.PipelineSpec == nil || !m.wantsToRun() || !IsLive(pod) || hasVerdict(pod) {
		return false
	}
	p.recheck(nodeCheck)
	return p.GoneNodes.Has(pod.Spec.NodeName) || IsDisruptionTarget(pod)
}

func (p *planner) stopTasks() {
	p.eachMember(func(t *task, m *member) {
		// Tekton counts a Pending TaskRun as running. It would wait for one for ever, or leave it behind.
		if m.pending() && Stops(p.Run, t.name) || m.wantsToRun() && (len(m.live) == 0 && Over(p.Run) || p.Overdue) {
			p.Cancel = append(p.Cancel, m.taskRun)
		}
		for _, pod := range m.pods {
			switch {
			case isHidden(pod) && !IsGated(pod):
				p.finishWithdrawal(t, m, pod)
			case p.endLeftover(m, pod):
			case p.isDisrupted(t, m, pod):
				p.withdraw(pod)
				p.Disrupted = append(p.Disrupted, pod)
			case !IsLive(pod) || pod.DeletionTimestamp != nil || Admitted(p.Workload):
			case m.canWithdraw(pod) && !hasStarted(pod) && !stepsMayRun(pod), p.canInterrupt(t, m, pod):
				// A Pod that cannot be scheduled would never end, and would hold up the eviction for ever.
				p.withdraw(pod)
			case elasticity.Revoked(p.Workload) || p.drainIsOver():
				p.Delete = append(p.Delete, pod)
			}
		}
	})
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
