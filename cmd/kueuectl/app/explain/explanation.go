package explain

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
)

// facts is what was read about a run. Whatever the user may not read is missing.
type facts struct {
	now      time.Time
	run      *tektonv1.PipelineRun
	workload *kueue.Workload
	topUps   []kueue.Workload
	queue    *diagnosis.Queue
	position int32
	expected *tekton.Expectation
	// events are those of the run and of its Workload, and warnings that may be about its Pods.
	events   []corev1.Event
	taskRuns []tektonv1.TaskRun
	pods     []corev1.Pod
	// workloads has those of the namespace, by the UID of their job.
	workloads map[types.UID]*kueue.Workload
	// locks has those of the namespace.
	locks map[string]*locks.Line
}

// Explanation is what "explain" prints with -o.
type Explanation struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`

	State        string `json:"state"`
	LocalQueue   string `json:"localQueue,omitempty"`
	ClusterQueue string `json:"clusterQueue,omitempty"`
	Workload     string `json:"workload,omitempty"`
	Worker       string `json:"worker,omitempty"`
	// Position is the place in the ClusterQueue's line, from 1.
	Position     int32               `json:"position,omitempty"`
	Holds        corev1.ResourceList `json:"holds,omitempty"`
	PreemptedBy  string              `json:"preemptedBy,omitempty"`
	Locks        []string            `json:"locks,omitempty"`
	SupersededBy string              `json:"supersededBy,omitempty"`
	// Priority includes what ageing and the waiters for its locks have added, which is PriorityBoost.
	Priority      *int64              `json:"priority,omitempty"`
	PriorityClass string              `json:"priorityClass,omitempty"`
	PriorityBoost int64               `json:"priorityBoost,omitempty"`
	Expected      *tekton.Expectation `json:"expected,omitempty"`
	// Holders is set for a run that waits for quota. HoldersHidden says that it has only those of the run's namespace.
	Holders       []Holder `json:"holders,omitempty"`
	HoldersHidden bool     `json:"holdersHidden,omitempty"`
	// Usage and Message are those of a run that has ended.
	Usage   *tekton.Usage       `json:"usage,omitempty"`
	Message string              `json:"message,omitempty"`
	Waits   []diagnosis.Finding `json:"waits,omitempty"`
	Tasks   []Task              `json:"tasks,omitempty"`
}

func explain(f *facts) *Explanation {
	run, wl := f.run, f.workload
	e := &Explanation{
		TypeMeta: metav1.TypeMeta{APIVersion: kueue.SchemeGroupVersion.String(), Kind: cmp.Or(run.Kind, "PipelineRun") + "Explanation"},
		Metadata: metav1.ObjectMeta{Namespace: run.Namespace, Name: run.Name, CreationTimestamp: run.CreationTimestamp},
		State:    f.state(), LocalQueue: string(jobframework.QueueNameForObject(run)), Worker: dispatch.Cluster(run), Holds: elastic.Held(wl),
		Position: f.position, Locks: f.heldLocks(), SupersededBy: run.Annotations[tekton.SupersededByAnnotation],
	}
	if f.queue != nil && f.queue.Local != nil {
		e.ClusterQueue = string(f.queue.Local.Spec.ClusterQueue)
	}
	if wl != nil {
		e.Workload, e.Priority = wl.Name, new(priority.EffectivePriority(logr.Discard(), wl))
		if e.PriorityBoost = *e.Priority - int64(priority.Priority(wl)); wl.Spec.PriorityClassRef != nil {
			e.PriorityClass = wl.Spec.PriorityClassRef.Name
		}
		if wl.Status.Admission != nil {
			e.ClusterQueue = cmp.Or(e.ClusterQueue, string(wl.Status.Admission.ClusterQueue))
		}
	}
	if run.IsDone() {
		e.Message, e.Usage = run.Status.GetCondition(apis.ConditionSucceeded).GetMessage(), tekton.UsageOf(run)
	} else {
		e.Waits, e.PreemptedBy = f.waits(), f.preemptor()
	}
	e.Tasks, e.Expected = f.tasks(), f.expectation(e.Waits)
	return e
}

func (f *facts) managed() bool { return metav1.HasLabel(f.run.ObjectMeta, tekton.HoldTasksLabel) }

func (f *facts) started() bool { return !f.run.IsPending() && !dispatch.AwaitsWorker(f.run) }

const stateQueued = "Queued"

func (f *facts) state() string {
	condition := f.run.Status.GetCondition(apis.ConditionSucceeded)
	switch {
	case condition.IsTrue():
		return "Succeeded"
	case condition.IsFalse() && strings.Contains(condition.Reason, "Cancelled"):
		return "Cancelled"
	case condition.IsFalse():
		return "Failed"
	case plan.Over(f.run) || f.run.IsCancelled():
		return "Stopping"
	case f.workload != nil && f.workload.Annotations[hints.HeldAnnotation] == hints.HeldForPause:
		return "Paused"
	case !f.started() && (f.workload == nil || !f.managed()):
		return "Pending"
	case !f.started():
		return stateQueued
	case f.managed() && !plan.Admitted(f.workload):
		return "Paused"
	}
	return "Running"
}

func (f *facts) waits() []diagnosis.Finding {
	run, wl := f.run, f.workload
	switch {
	case plan.Over(run) || run.IsCancelled():
		return nil
	case !f.managed() && f.started():
		return f.foreignWaits()
	case !f.managed():
		return []diagnosis.Finding{{Kind: diagnosis.Owner, Cause: "The run is Pending, and Kueue does not manage it", Remedy: "it goes on when its owner clears spec.status"}}
	case wl == nil && run.Labels[tekton.HoldTasksLabel] == tekton.HoldTasksOwnerPending && !metav1.HasAnnotation(run.ObjectMeta, tekton.ReleasedByOwnerAnnotation):
		return []diagnosis.Finding{diagnosis.HeldByOwner}
	case wl == nil:
		return []diagnosis.Finding{f.beforeSizing()}
	}
	waits, admitted := f.details(), plan.Admitted(wl)
	// The condition has the manager's verdict. Details of the same kind say it task by task, with the remedy apart.
	recorded, found := diagnosis.Recorded(wl)
	isSaid := slices.ContainsFunc(waits, func(wait diagnosis.Finding) bool {
		// The manager does not rewrite the conditions of a whole line when that moves.
		return wait.Kind == recorded.Kind || wait.Kind.IsForQuota() && recorded.Kind.IsForQuota() && (f.expected != nil || admitted)
	})
	if found && (recorded.Kind == diagnosis.Blocked || !hints.IsHeld(wl) && !isSaid) {
		// A wait for a lock that is Blocked is a deadlock, which will not pass.
		waits = slices.DeleteFunc(waits, func(wait diagnosis.Finding) bool {
			return !admitted && !hints.IsHeld(wl) || wait.Kind == diagnosis.Lock && strings.Contains(recorded.Cause, "wait for each other")
		})
		waits = slices.Insert(waits, 0, recorded)
	}
	if foreign := f.foreignWaits(); foreign != nil {
		// These are fresher than the condition, and have their remedies.
		waits = slices.Concat(foreign, slices.DeleteFunc(waits, func(wait diagnosis.Finding) bool {
			return wait.Kind == diagnosis.Nodes || wait.Kind == diagnosis.ResourceQuota || wait.Kind == diagnosis.Pod || !admitted && workload.IsOnHold(wl) && wait.Kind == diagnosis.Quota
		}))
	}
	if !admitted || dispatch.AwaitsWorker(run) {
		// These would stop the run later.
		for _, obstacle := range f.queue.Obstacles(wl) {
			if !slices.ContainsFunc(waits, func(wait diagnosis.Finding) bool { return wait.String() == obstacle.String() }) {
				waits = append(waits, obstacle)
			}
		}
	}
	return waits
}

// details returns what the Workload, its top-ups and its queue show by themselves. That is all there is while the manager is down.
func (f *facts) details() (waits []diagnosis.Finding) {
	switch held := f.workload.Annotations[hints.HeldAnnotation]; {
	case held == hints.HeldForPause:
		return []diagnosis.Finding{diagnosis.OfPause(cmp.Or(f.run.Kind, "PipelineRun"), f.run.Name)}
	case held == hints.HeldForLock:
		return f.lockWaits()
	case f.queue == nil && f.position > 0 && f.expected != nil && f.expected.Behind != "":
		// Most users may read the forecast, and not the ClusterQueue.
		return []diagnosis.Finding{diagnosis.BehindHead(f.workload).NamingHead(&diagnosis.Queue{Head: f.expected.Behind})}
	case !plan.Admitted(f.workload):
		return []diagnosis.Finding{diagnosis.OfRun(f.workload, f.queue).NamingHead(f.queue)}
	case dispatch.AwaitsWorker(f.run):
		return []diagnosis.Finding{{Kind: diagnosis.AdmissionChecks, Cause: f.run.Status.GetCondition(apis.ConditionSucceeded).GetMessage()}}
	}
	obstacles := f.queue.Obstacles(f.workload)
	for i := range f.topUps {
		if topUp := &f.topUps[i]; !workload.HasQuotaReservation(topUp) {
			podSet, pods := f.awaited(topUp)
			if slices.ContainsFunc(waits, func(wait diagnosis.Finding) bool { return wait.Task == string(podSet.Name) }) {
				continue
			}
			refusal := cmp.Or(meta.FindStatusCondition(topUp.Status.Conditions, kueue.WorkloadQuotaReserved), &metav1.Condition{}).Message
			waits = append(waits, diagnosis.OfTaskAmong(f.workload, obstacles, string(podSet.Name), pods, sizing.Requests(podSet), refusal))
		}
	}
	return append(waits, f.lockWaits()...)
}

// beforeSizing goes by the reason of the manager's last event, because a run with no Workload has no other record.
func (f *facts) beforeSizing() diagnosis.Finding {
	switch event := f.lastWaitEvent(); {
	case event.Reason == "":
		return diagnosis.Finding{Kind: diagnosis.Blocked, Cause: "Kueue has not sized the run yet", Remedy: "if that lasts, see that its manager is running"}
	case event.Reason == diagnosis.ReasonWaitingForOwner:
		return diagnosis.Finding{Kind: diagnosis.Owner, Cause: event.Message}
	case event.Reason == diagnosis.ReasonWaitingForOlderRun:
		return diagnosis.Finding{Kind: diagnosis.Resolvers, Cause: event.Message, Remedy: "explain that run, or cancel it"}
	case event.Reason == diagnosis.ReasonResolving:
		return diagnosis.Finding{Kind: diagnosis.Resolvers, Cause: event.Message, Remedy: "if that lasts, see that they are running"}
	case event.Reason == tektonv1.PipelineRunReasonCouldntGetPipeline.String() || event.Reason == tektonv1.PipelineRunReasonCouldntGetTask.String():
		return diagnosis.Finding{Kind: diagnosis.MissingReference, Cause: event.Message, Remedy: "make the reference resolve before Kueue gives up, which it does after two minutes"}
	default:
		return diagnosis.Finding{Kind: diagnosis.Blocked, Cause: event.Message}
	}
}

// lastWaitEvent returns the manager's last event about the run's waits, or an empty one.
func (f *facts) lastWaitEvent() *corev1.Event {
	return cmp.Or(f.latest(func(event *corev1.Event) bool {
		return event.InvolvedObject.UID == f.run.UID && diagnosis.IsWaitEvent(event)
	}), &corev1.Event{})
}

func timeOf(event *corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.EventTime.Time, event.LastTimestamp.Time)
}

func (f *facts) latest(match func(*corev1.Event) bool) (found *corev1.Event) {
	for i := range f.events {
		if event := &f.events[i]; match(event) && (found == nil || timeOf(event).After(timeOf(found))) {
			found = event
		}
	}
	return found
}

// preemptor returns who last took the run's quota, or a part of it, or "".
func (f *facts) preemptor() string {
	if f.workload == nil {
		return ""
	}
	if preempted := meta.FindStatusCondition(f.workload.Status.Conditions, kueue.WorkloadPreempted); preempted != nil && preempted.Status == metav1.ConditionTrue {
		return strings.TrimPrefix(diagnosis.Eviction(preempted.Message), "Preempted by ")
	}
	return cmp.Or(f.latest(func(event *corev1.Event) bool {
		return event.Reason == elasticapi.ReasonPartiallyPreempted && event.InvolvedObject.UID == f.workload.UID
	}), &corev1.Event{}).Message
}
