// Package diagnosis says what a run waits for, and what would unblock it. The manager's events and kueuectl share it.
package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// Kind sorts waits into a few causes, so that it can be a metric's label.
type Kind string

// These waits end by themselves.
const (
	Quota           Kind = "Quota"
	AdmissionChecks Kind = "AdmissionChecks"
	Draining        Kind = "Draining"
	Resolvers       Kind = "Resolvers"
	Nodes           Kind = "Nodes"
	ResourceQuota   Kind = "ResourceQuota"
	Lock            Kind = "Lock"
	QueueHead       Kind = "QueueHead"
	Preemption      Kind = "Preemption"
	Pod             Kind = "Pod"
)

// These last until somebody changes something.
const (
	Owner            Kind = "Owner"
	Paused           Kind = "Paused"
	Deactivated      Kind = "Deactivated"
	MissingReference Kind = "MissingReference"
	MissingQueue     Kind = "MissingQueue"
	StoppedQueue     Kind = "StoppedQueue"
	InactiveQueue    Kind = "InactiveQueue"
	NotCovered       Kind = "NotCovered"
	TooLarge         Kind = "TooLarge"
	Blocked          Kind = "Blocked"
)

var passing = []Kind{Quota, AdmissionChecks, Draining, Resolvers, Nodes, ResourceQuota, Lock, QueueHead, Preemption, Pod}

// Kinds lists them all.
var Kinds = slices.Concat(passing, []Kind{Owner, Paused, Deactivated, MissingReference, MissingQueue, StoppedQueue, InactiveQueue, NotCovered, TooLarge, Blocked})

// Passes reports whether the wait ends by itself.
func (k Kind) Passes() bool { return slices.Contains(passing, k) }

// IsForQuota reports whether the wait is one in the line of a queue.
func (k Kind) IsForQuota() bool { return k == Quota || k == QueueHead || k == Preemption }

// The reasons of some events on a run.
const (
	ReasonResolving          = "ResolvingReferences"
	ReasonInterrupted        = "Interrupted"
	ReasonWaitingForPod      = "WaitingForPod"
	ReasonWaitingForOwner    = "WaitingForOwner"
	ReasonWaitingForOlderRun = "WaitingForOlderRun"
	ReasonBlocked            = "Blocked"
	ReasonResizing           = "Resizing"
	ReasonCannotStart        = "CouldntStart"
	ReasonNotEnded           = "NotEnded"
)

// IsWaitEvent reports whether the manager recorded the event about a run's wait. Its action is then the reason and a hash.
func IsWaitEvent(event *corev1.Event) bool { return strings.HasPrefix(event.Action, event.Reason+"-") }

// Finding is one reason for a wait.
type Finding struct {
	Kind Kind `json:"kind"`
	// Task is empty if the finding is about the whole run.
	Task   string `json:"task,omitempty"`
	Cause  string `json:"cause"`
	Remedy string `json:"remedy,omitempty"`
}

// String leaves the remedy out of a wait that needs none.
func (f Finding) String() string {
	if f.Kind.Passes() || f.Remedy == "" {
		return f.Cause
	}
	return f.Cause + "; " + f.Remedy
}

// Recorded returns the wait that the manager has put in the Workload's condition, and whether there is one. Its cause includes the remedy.
func Recorded(wl *kueue.Workload) (Finding, bool) {
	if condition := meta.FindStatusCondition(wl.Status.Conditions, tekton.WaitingCondition); condition != nil {
		return Finding{Kind: Kind(condition.Reason), Cause: condition.Message}, true
	}
	return Finding{}, false
}

// HeldByOwner is the wait of a run that was created Pending.
var HeldByOwner = Finding{Kind: Owner, Cause: "The run was created Pending", Remedy: "it is queued when its owner clears spec.status"}

// OfPause is the wait of a run of the kind that its owner has paused.
func OfPause(kind, name string) Finding {
	return Finding{
		Kind: Paused, Cause: "No task starts, because the run, or a run that owns it, has the annotation " + tekton.PausedAnnotation,
		Remedy: fmt.Sprintf("to go on, run: kueuectl resume %s %s", strings.ToLower(kind), name),
	}
}

// OfLock is the wait of a task for locks, or that of the whole run for "". It names no holder, or every handover would rewrite every waiter.
func OfLock(task string, awaited locks.Limits) Finding {
	cause := "Waiting for " + awaited.String()
	if task != "" {
		cause = fmt.Sprintf("Task %q waits for %s", task, awaited)
	}
	return Finding{Kind: Lock, Task: task, Cause: cause, Remedy: "kueuectl list lock shows who is ahead; explain those runs, since one may be paused or unable to start, and wait for them or cancel them"}
}

// OfRun says why a Workload that is not admitted lets no task start. The queue is nil if it could not be read.
func OfRun(wl *kueue.Workload, queue *Queue) Finding {
	message := func(conditionType string) string {
		if condition := meta.FindStatusCondition(wl.Status.Conditions, conditionType); condition != nil {
			return ": " + Eviction(condition.Message)
		}
		return ""
	}
	switch {
	case workloadfinish.IsFinished(wl):
		return Finding{Kind: Blocked, Cause: fmt.Sprintf("Workload %s has finished%s", wl.Name, message(kueue.WorkloadFinished)), Remedy: "it must be deleted for the run to queue again"}
	case wl.DeletionTimestamp != nil:
		return Finding{Kind: Draining, Cause: fmt.Sprintf("Workload %s was deleted, and will be made again", wl.Name)}
	case !workload.IsActive(wl):
		return Finding{Kind: Deactivated, Cause: fmt.Sprintf("Workload %s is inactive%s", wl.Name, message(kueue.WorkloadEvicted)), Remedy: "set its spec.active to true"}
	case workloadevict.IsEvicted(wl) && workload.HasQuotaReservation(wl):
		return Finding{
			Kind: Draining, Cause: "The quota goes back once the running tasks have finished" + message(kueue.WorkloadEvicted),
			Remedy: "the run then queues again by itself, for the tasks that are left",
		}
	case workload.HasQuotaReservation(wl):
		return Finding{Kind: AdmissionChecks, Cause: fmt.Sprintf("Waiting for the admission checks of Workload %s", wl.Name), Remedy: "each check in its status.admissionChecks must become Ready"}
	case workload.HasAdmissionGate(wl):
		return Finding{
			Kind: AdmissionChecks, Cause: "Admission is gated by " + wl.Annotations[constants.AdmissionGatedByAnnotation],
			Remedy: "the run is queued once its annotation " + constants.AdmissionGatedByAnnotation + " is removed",
		}
	}
	if found := queue.admissionObstacles(wl); len(found) > 0 {
		return found[0]
	}
	if queue != nil && queue.Head != "" {
		return BehindHead(wl)
	}
	found := Finding{Kind: Quota, Cause: fmt.Sprintf("Waiting for quota in LocalQueue %s", wl.Spec.QueueName), Remedy: sooner}
	if queue.paces(wl) {
		found.Cause = fmt.Sprintf("Waiting for its turn in LocalQueue %s", wl.Spec.QueueName)
	}
	// The scheduler may not have looked at the Workload since it was moved to this queue.
	if reserved := meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved); reserved != nil && reserved.ObservedGeneration >= wl.Generation {
		r := readRefusal(reserved.Message)
		found.Cause += ": " + r.describe(r.subject(wl))
		r.advise(&found)
	}
	return found
}

// BehindHead is the wait of a Workload that is not the first in a StrictFIFO queue.
func BehindHead(wl *kueue.Workload) Finding {
	return Finding{
		Kind: QueueHead, Cause: fmt.Sprintf("Waiting for its turn in LocalQueue %s, whose ClusterQueue is StrictFIFO and lets nothing pass its head", wl.Spec.QueueName),
		Remedy: "it goes on when those ahead have started; cancel the head, give this run a higher priority, or set the ClusterQueue's queueingStrategy to BestEffortFIFO",
	}
}

// OfTask says why Pods of an admitted run's task have no quota. The refusal is the scheduler's message, if it has given one.
func OfTask(wl *kueue.Workload, queue *Queue, task string, pods int32, requests corev1.ResourceList, refusal string) Finding {
	return OfTaskAmong(wl, queue.Obstacles(wl), task, pods, requests, refusal)
}

// OfTaskAmong is OfTask for a caller that has found the Workload's obstacles once, for all its tasks.
func OfTaskAmong(wl *kueue.Workload, obstacles []Finding, task string, pods int32, requests corev1.ResourceList, refusal string) Finding {
	wait := fmt.Sprintf("Task %q waits for quota in LocalQueue %s: %s with %s", task, wl.Spec.QueueName, count(int(pods), "Pod"), Amounts(requests))
	for _, found := range obstacles {
		if found.Task == task || found.Task == "" && found.Kind != TooLarge {
			return Finding{Kind: found.Kind, Task: task, Cause: wait + ". " + found.Cause, Remedy: found.Remedy}
		}
	}
	found := Finding{Kind: Quota, Task: task, Cause: wait, Remedy: sooner}
	if r := readRefusal(refusal); refusal != "" {
		found.Cause += ", and " + r.describe("the queue lacks")
		r.advise(&found)
	}
	return found
}

// Amounts puts requests into words.
func Amounts(requests corev1.ResourceList) string {
	var amounts []string
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		amount := requests[name]
		amounts = append(amounts, fmt.Sprintf("%s of %s", &amount, name))
	}
	return cmp.Or(strings.Join(amounts, " and "), "no requests")
}
