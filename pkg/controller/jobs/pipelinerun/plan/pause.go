package plan

import (
	"fmt"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/pkg/workload"
)

// This file says when a run that cannot go on gives its quota back, and when it pauses.

// delegates reports whether the run has started a task that has no Pod of the run's: a custom task or a child run.
func delegates(run *tektonv1.PipelineRun) bool {
	return slices.ContainsFunc(run.Status.ChildReferences, func(ref tektonv1.ChildStatusReference) bool { return ref.Kind != pipeline.TaskRunControllerName })
}

func (p *planner) isDelegated(task string) bool {
	return slices.ContainsFunc(p.Run.Status.ChildReferences, func(ref tektonv1.ChildStatusReference) bool {
		return ref.Kind != pipeline.TaskRunControllerName && ref.PipelineTaskName == task
	})
}

func hasChildRun(run *tektonv1.PipelineRun) bool {
	return slices.ContainsFunc(run.Status.ChildReferences, func(ref tektonv1.ChildStatusReference) bool { return ref.Kind == pipeline.PipelineRunControllerName })
}

func (p *planner) admittedAt() time.Time {
	return meta.FindStatusCondition(p.Workload.Status.Conditions, kueue.WorkloadAdmitted).LastTransitionTime.Time
}

// rests reports whether no task of an admitted run has had a use for quota for a while, because the run waits for something else.
func (p *planner) rests() bool {
	isBusy := p.Active
	p.eachMember(func(_ *task, m *member) { isBusy = isBusy || !m.finished() && !p.awaitsResourceQuota(m) })
	return !isBusy && (delegates(p.Run) || len(p.Refused) > 0) && p.elapsed(p.lastProgress(), settleTime)
}

// lastProgress returns when the run was admitted, or when the state of one of its TaskRuns last changed.
func (p *planner) lastProgress() time.Time {
	last := p.admittedAt()
	for i := range p.TaskRuns {
		if changed := endOf(&p.TaskRuns[i].Status); changed.After(last) {
			last = changed
		}
	}
	return last
}

// pauseIfStuck has a run queue again that runs nothing, if it is in the way of others or its queue cannot serve its task.
// Its Workload then holds nothing, and a new admission may find another flavor.
func (p *planner) pauseIfStuck(result *taskquota.Result, rests bool) {
	switch {
	case p.Resize != "" || !result.Starved && !rests:
	case p.Demand.Pauses:
		p.Resize = "another run cannot go on beside what this one holds, and goes first"
	case rests && len(p.Refused) > 0 && !p.movesCounts():
		p.Resize = "its quota cannot be used while a ResourceQuota refuses its Pods"
	default:
		for i := 0; i < len(p.TopUps) && p.Resize == ""; i++ {
			if topUp := &p.TopUps[i]; !workload.HasQuotaReservation(topUp) && p.elapsed(topUp.CreationTimestamp.Time, editPatience) {
				p.Resize = p.Queue.Refusal(p.Workload, topUp)
			}
		}
	}
}

func (p *planner) movesCounts() bool {
	return slices.ContainsFunc(p.Workload.Spec.PodSets, func(podSet kueue.PodSet) bool { return p.rules().Moves(&podSet) })
}

// followLocalQueue has the run move when it needs more quota, and its LocalQueue now names another ClusterQueue, where its top-ups would go.
func (p *planner) followLocalQueue() {
	if p.MovedTo == "" || !Admitted(p.Workload) {
		return
	}
	asks := len(p.Ask) > 0
	for i := range p.TopUps {
		if topUp := &p.TopUps[i]; !workload.HasQuotaReservation(topUp) && !slices.Contains(p.Drop, topUp) {
			p.Drop, asks = append(p.Drop, topUp), true
		}
	}
	if p.Ask = nil; asks {
		p.Resize, p.Waits = fmt.Sprintf("LocalQueue %s now names ClusterQueue %s", p.Workload.Spec.QueueName, p.MovedTo), nil
	}
}

// HasStarted reports whether a task of the run has had quota.
func HasStarted(s *State) bool {
	return slices.ContainsFunc(s.TaskRuns, func(taskRun tektonv1.TaskRun) bool { return taskRun.IsSuccessful() }) ||
		slices.ContainsFunc(s.TaskPods, func(pod corev1.Pod) bool { return !IsGated(&pod) })
}
