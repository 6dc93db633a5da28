package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/util/admissioncheck"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// This file finds the wait of a run that has met no error.

func (v *Verdict) waitHere(f *Facts) {
	switch run, wl := f.State.Run, f.State.Workload; {
	case plan.Over(run) || run.IsCancelled():
	case wl == nil:
		if runs.WaitsForOwner(run) {
			v.Waits = []Wait{{Finding: diagnosis.HeldByOwner, Reason: reasonWaitingForOwner}}
		}
	case f.Plan.Held != "":
		v.Waits = heldWaits(f)
	case f.Plan.Resize != "":
		v.Waits = normal(diagnosis.Draining, diagnosis.ReasonResizing, "The run queues again once its running tasks have finished, because "+f.Plan.Resize)
	case f.Plan.Stuck != "":
		v.Waits = warning(diagnosis.Blocked, diagnosis.ReasonBlocked, "The "+f.Plan.Stuck+"; correct the Pod template, the flavor or the admission check")
	case plan.Admitted(wl):
		v.Runs, v.Waits = true, slices.Concat(taskWaits(f), v.podWaits(f), lockWaits(f))
	case workload.IsOnHold(wl) && f.Plan.StaysOnHold:
		v.Waits = v.podWaits(f)
	case workload.IsOnHold(wl):
		v.Unchanged = true
	case !run.IsPending():
		v.pause(f)
	default:
		v.queue(f, diagnosis.OfRun(wl, f.Queue()), meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved) != nil)
	}
}

func heldWaits(f *Facts) []Wait {
	if run := f.State.Run; f.Plan.Held == hints.HeldForPause {
		return []Wait{{Finding: diagnosis.OfPause(runs.KindOf(run).Kind, run.Name), Reason: reasonPaused}}
	}
	return lockWaits(f)
}

func lockWaits(f *Facts) (waits []Wait) {
	for _, awaited := range f.Plan.LockWaits {
		wait := Wait{Finding: diagnosis.OfLock(awaited.Task, awaited.Locks), Reason: reasonWaitingForLock, Key: "lock/" + awaited.Task}
		if stuck := f.State.LockVerdict.Deadlock; stuck != nil {
			wait.Kind, wait.Reason, wait.Warns = diagnosis.Blocked, reasonDeadlock, true
			wait.Cause += fmt.Sprintf(", and the runs %s wait for each other", strings.Join(stuck, ", "))
			wait.Remedy = "cancel one of them, and have each run name all its locks on the run itself"
		}
		waits = append(waits, wait)
	}
	return waits
}

func taskWaits(f *Facts) (waits []Wait) {
	wl := f.State.Workload
	obstacles := sync.OnceValue(func() []diagnosis.Finding { return f.Queue().Obstacles(wl) })
	for _, wait := range f.Plan.Waits {
		found := diagnosis.OfTaskAmong(wl, obstacles(), wait.Task, wait.Pods, wait.Requests, wait.Cause)
		waits = append(waits, Wait{
			Finding: found, Reason: reasonWaitingForQuota, Warns: !found.Kind.Passes(), Key: "task/" + wait.Task, Pods: wait.Pods, Unanswered: wait.Cause == "",
		})
	}
	for _, awaited := range f.Plan.AwaitedPods {
		cause := fmt.Sprintf("The retry of task %q waits for Pod %s to stop, which has the task's quota until then", awaited.Task, awaited.Pod)
		waits = append(waits, Wait{
			Finding: diagnosis.Finding{Kind: diagnosis.Draining, Task: awaited.Task, Cause: cause}, Reason: diagnosis.ReasonWaitingForPod, Key: "pod/" + awaited.Pod,
		})
	}
	return waits
}

// podWaits returns the waits of tasks that Kubernetes holds up.
func (v *Verdict) podWaits(f *Facts) (waits []Wait) {
	s := f.State
	add := func(found diagnosis.Finding) {
		if key := string(found.Kind) + "/" + found.Task; !slices.ContainsFunc(waits, func(wait Wait) bool { return wait.Key == key }) {
			waits = append(waits, Wait{Finding: found, Reason: diagnosis.ReasonWaitingForPod, Key: key})
		}
	}
	if found, waits := diagnosis.OfClaim(s.Run); waits {
		add(found)
	}
	for _, refused := range f.Plan.Refused {
		add(diagnosis.OfResourceQuota(refused.Task, refused.Cause))
	}
	for _, unscheduled := range f.Plan.Unscheduled {
		if len(s.Assistants) < len(sizing.Assistants(taskquota.OwnPodSet(s.Workload.Spec.PodSets))) {
			unscheduled.Cause = "its affinity assistant has no Pod, as when a ResourceQuota refuses that. " + unscheduled.Cause
		}
		add(diagnosis.OfNode(unscheduled.Task, unscheduled.Cause))
	}
	for i := range s.TaskPods {
		pod := &s.TaskPods[i]
		cause, recheck := plan.HoldUp(pod, s.Now)
		if v.RetryAfter = runs.Soonest(v.RetryAfter, recheck); cause != "" {
			add(diagnosis.OfPod(cmp.Or(pod.Labels[pipeline.PipelineTaskLabelKey], lonetask.Task), pod.Name, cause))
		}
	}
	return waits
}

func (v *Verdict) pause(f *Facts) {
	found := diagnosis.OfRun(f.State.Workload, f.Queue())
	found.Cause = "No task starts for now. " + found.Cause
	v.Waits = []Wait{{Finding: found, Reason: reasonPaused, Warns: !found.Kind.Passes()}}
}

// queue says nothing about a new Workload until it has been answered, because most are admitted at once.
func (v *Verdict) queue(f *Facts, found diagnosis.Finding, isAnswered bool) {
	if left := shortWait - f.State.Now.Sub(f.State.Workload.CreationTimestamp.Time); left > 0 && !isAnswered {
		v.RetryAfter = left
		return
	}
	v.Waits = []Wait{{Finding: found, Reason: reasonQueued, Warns: !found.Kind.Passes()}}
}

func (v *Verdict) waitOnHub(f *Facts) {
	cluster, connection := dispatch.Cluster(f.State.Run), f.Workers.Connection
	switch admitted := plan.Admitted(f.State.Workload); {
	case connection != nil && connection.Status == metav1.ConditionFalse && dispatch.HoldsLocks(f.State.Workload):
		v.Waits = warning(diagnosis.Blocked, reasonWorkerLost, fmt.Sprintf(
			"Worker %s cannot be reached. The run may still be going on there, so it keeps its locks and does not start over. Cancel it once you know that it has stopped: %s", cluster, connection.Message))
	case connection != nil && connection.Status == metav1.ConditionFalse:
		v.Waits = warning(diagnosis.Blocked, reasonWorkerLost,
			fmt.Sprintf("Worker %s cannot be reached, and the run starts over unless it returns within multiKueue.workerLostTimeout: %s", cluster, connection.Message))
	case f.Plan.Held != "":
		v.Waits = heldWaits(f)
	case admitted:
		v.Runs = true
	case cluster != "":
		v.pause(f)
	default:
		found, isAnswered := waitForWorker(f)
		v.queue(f, found, isAnswered)
	}
}

// waitForWorker says why a run has no worker, and whether that is more than the usual short wait.
func waitForWorker(f *Facts) (diagnosis.Finding, bool) {
	wl, check := f.State.Workload, f.Workers.Check
	if check == nil || !workload.IsActive(wl) {
		return diagnosis.OfRun(wl, f.Queue()), true
	}
	if active := meta.FindStatusCondition(check.Status.Conditions, kueue.AdmissionCheckActive); active != nil && active.Status == metav1.ConditionFalse {
		return diagnosis.Finding{Kind: diagnosis.InactiveQueue, Cause: fmt.Sprintf("Waiting for a worker: AdmissionCheck %s has none that it can reach: %s", check.Name, active.Message)}, true
	}
	state := admissioncheck.FindAdmissionCheck(wl.Status.AdmissionChecks, kueue.AdmissionCheckReference(check.Name))
	if workload.HasQuotaReservation(wl) && !workloadevict.IsEvicted(wl) && state != nil && state.State == kueue.CheckStatePending && state.Message != "" {
		return diagnosis.Finding{Kind: diagnosis.AdmissionChecks, Cause: "Waiting for a worker: " + state.Message}, true
	}
	return diagnosis.OfRun(wl, f.Queue()), meta.IsStatusConditionFalse(wl.Status.Conditions, kueue.WorkloadQuotaReserved)
}
