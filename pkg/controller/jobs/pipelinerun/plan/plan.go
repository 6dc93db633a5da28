package plan

import (
	"maps"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/podset"
)

// ManagedByLabel is how Tekton finds its Pods. It does not see one that lacks the label.
const ManagedByLabel = "app.kubernetes.io/managed-by"

// PollInterval is how often to look at Pods whose end causes no event for their run.
const PollInterval = 5 * time.Second

// Ungating lets a Pod be scheduled where its quota is.
type Ungating struct {
	Pod       *corev1.Pod
	Placement podset.PodSetInfo
	// Trimmed is the Pod with the requests that it must be given first, or nil.
	Trimmed *corev1.Pod
}

// Plan is what to do about a State.
type Plan struct {
	Release []*tektonv1.TaskRun
	Cancel  []*tektonv1.TaskRun
	// RestartClock has TaskRuns whose wait for quota must not use up their timeout.
	RestartClock []*tektonv1.TaskRun
	Ungate       []Ungating
	// Withdraw has Pods to hide from Tekton, because they are interrupted or never started.
	Withdraw []*corev1.Pod
	// Disrupted has those of them that Kubernetes is stopping.
	Disrupted []*corev1.Pod
	Restore   []Restoring
	// ClearSteps has TaskRuns whose status must forget the steps of a withdrawn Pod, and Wake those that must forget the Pod.
	ClearSteps, Wake []*tektonv1.TaskRun
	// AskAgain has TaskRuns whose Pod was refused while Kueue was down, or by a ResourceQuota. Tekton would wait a minute before it made another.
	AskAgain []*tektonv1.TaskRun
	Stop     []Stopping
	Delete   []*corev1.Pod
	// ForceDelete has withdrawn Pods on lost nodes, whose names their successors need.
	ForceDelete []*corev1.Pod
	Fail        []Failure

	// RunStatus is what the run's status should be, or nil. Only its times and its message differ.
	RunStatus *tektonv1.PipelineRunStatus
	// TimeoutNote is what that status adds to the message of a run that has timed out, or is empty.
	TimeoutNote string

	// Ask has top-ups to create, and Drop those to delete.
	Ask, Drop   []*kueue.Workload
	Waits       []Wait
	AwaitedPods []AwaitedPod
	Unscheduled []Unscheduled
	Refused     []Refused
	LockWaits   []LockWait
	// LockRecord is the one that the Workload should have, or nil.
	LockRecord *locks.Record
	// Held says why the Workload must stay out of its queue, or is empty. It is a value of hints.HeldAnnotation.
	Held string
	// HoldsUpStarted says that the Workload needs quota, and that a started run waits for its lock.
	HoldsUpStarted bool
	// Boost is what to add to the Workload's priority, or nil to leave that as it is.
	Boost *int32
	// Move is nil if the Workload avoids the flavors that it should.
	Move *Move
	// Admission is what the Workload's admission should be, or nil. Nothing else in the plan depends on its being written.
	Admission *kueue.Admission
	// AdmissionCanWait says that it only marks quota as idle.
	AdmissionCanWait bool

	// PodSets is what the Workload should ask for. Apart from the initial counts of an evicted one, it can take effect only while no quota is reserved.
	PodSets     []kueue.PodSet
	Reclaimable []kueue.ReclaimablePod
	// Pace and Delay are for a new Workload. Pace is nil unless the run is paced, and Delay moves its place in line.
	Pace  *hints.Pace
	Delay time.Duration
	// MeanPods is what an admitted, paced run now expects to use, or nil.
	MeanPods hints.MeanPods
	// WriteCounts says that the admitted Workload must get the higher counts of PodSets, because a matrix has more members than was assumed.
	WriteCounts bool
	// WriteInitialCounts says that the Workload must get the initial counts of PodSets before it gives its quota back.
	WriteInitialCounts bool
	// Resize says why the Workload must give up its quota and queue again, or is empty.
	Resize string
	// StaysOnHold says that a Workload which has given up its quota has no use for any yet.
	StaysOnHold bool
	// Stuck says why a Pod cannot be placed although no resize would help, or is empty.
	Stuck string

	// Active says that a task's Pod uses quota, or will once the plan is applied.
	Active bool
	// Overdue says that Tekton should have ended the run by now. The plan then treats it as over.
	Overdue bool
	// Ended says that the run is over, and that none of its task Pods uses quota.
	Ended     bool
	PodsReady bool
	// RecheckAfter is when to decide again even if nothing changes, or 0.
	RecheckAfter time.Duration
}

// Over reports whether Tekton will start no further task of the run. A finalizer can keep a deleted run, and its Pods, for long.
func Over(run *tektonv1.PipelineRun) bool { return run.IsDone() || run.DeletionTimestamp != nil }

// Admitted reports whether the Workload allows new tasks to start.
func Admitted(wl *kueue.Workload) bool { return elasticity.Admitted(wl) }

type planner struct {
	*State
	Plan
	tasks tasks
	// starved says that nothing of the run is running, and that a task has found no quota. It is also true if a ResourceQuota refuses a Pod.
	starved bool
}

// Decide returns what to do about the state.
func Decide(s *State) Plan {
	p := &planner{State: s, tasks: groupTasks(s)}
	p.checkOverdue()
	p.observePods()
	p.holdRun()
	p.holdMembers()
	p.holdForTaskLocks()
	p.raisePriority()
	p.sizePodSets()
	p.forecastNewRun()
	p.stopTasks()
	p.avoidFlavors()
	p.noteRefusedTasks()
	p.divideQuota()
	p.failRefusedTaskRuns()
	p.noteAwaitedPods()
	p.restartClocks()
	p.retryRefusedPods()
	p.enforceTimeouts()
	p.checkPodsReady()
	p.observeUnlabelledPods()
	p.WriteInitialCounts = p.givesQuotaBack() && !p.Ended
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
	for i := range p.TaskPods {
		pod := &p.TaskPods[i]
		p.Active = p.Active || Occupies(pod, p.Workload, p.Now)
		if pod.DeletionTimestamp != nil && !isLost(pod, p.Now) {
			p.recheck(pod.DeletionTimestamp.Add(kubeletMargin).Sub(p.Now))
		}
	}
	p.Ended = p.over() && !p.Active
}

// observeUnlabelledPods keeps the run active. Such a Pod's end wakes no run, so the run looks again by itself.
func (p *planner) observeUnlabelledPods() {
	if p.HasUnlabelledPods {
		p.Active = true
		p.recheck(PollInterval)
	}
}

// checkPodsReady does not let tasks that are not due, or that wait for quota, make a run look stuck.
func (p *planner) checkPodsReady() {
	anyStarted := slices.ContainsFunc(p.TaskPods, func(pod corev1.Pod) bool { return !IsGated(&pod) && hasStarted(&pod) })
	needsNoPod := len(p.Run.Status.ChildReferences) > 0 && !slices.ContainsFunc(p.TaskRuns, func(taskRun tektonv1.TaskRun) bool { return !taskRun.IsDone() })
	wasReady := p.Workload != nil && meta.IsStatusConditionTrue(p.Workload.Status.Conditions, kueue.WorkloadPodsReady)
	p.PodsReady = (anyStarted || needsNoPod || wasReady || p.starved) &&
		!slices.ContainsFunc(p.TaskPods, isUnschedulable) && !slices.ContainsFunc(p.Assistants, isUnschedulable)
}

// elapsed reports whether so much time has passed, and otherwise has the run looked at again when it has.
func (p *planner) elapsed(since time.Time, duration time.Duration) bool {
	left := duration - p.Now.Sub(since)
	if left > 0 {
		p.recheck(left)
	}
	return left <= 0
}

func (p *planner) recheck(after time.Duration) {
	if p.RecheckAfter == 0 || after < p.RecheckAfter {
		p.RecheckAfter = after
	}
}
