package simulation

import (
	"context"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/workload"
)

// podSeparator stands between the names of a run and of its Pod, in the name of that Pod's Workload.
const podSeparator = "~"

// podRun plays Kueue's Pod integration for one run. Nothing preempts its Pods.
type podRun struct{ *pipeline }

func (r *podRun) step(context.Context) (time.Duration, error) {
	due := r.advance()
	var decided plan.Plan
	for i := range r.state.TaskRuns {
		if taskRun := &r.state.TaskRuns[i]; taskRun.IsPending() {
			decided.Release = append(decided.Release, taskRun)
		} else if taskRun.IsDone() {
			r.remove(r.Name + podSeparator + taskRun.Name)
		}
	}
	for i := range r.state.TaskPods {
		pod := &r.state.TaskPods[i]
		work := Work{Name: r.Name + podSeparator + pod.Name, Queue: r.Queue, Priority: r.Priority}
		if wl := r.workloads[work.Name]; wl == nil {
			r.create(workloadOf(&work, []kueue.PodSet{podSetOf("main", 1, pod.Spec.Containers[0].Resources.Requests)}))
		} else if plan.IsGated(pod) && workload.IsAdmitted(wl) {
			decided.Ungate = append(decided.Ungate, plan.Ungating{Pod: pod})
		}
	}
	if r.apply(&decided) {
		due = r.now
	}
	if r.state.Run.IsDone() {
		r.Ended = r.now
	}
	return due, nil
}
