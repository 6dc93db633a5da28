// Package taskquota divides the quota of a workflow's Workload among its tasks: counts of Pods go in, and grants come out.
// It decides which Pods may start, which top-ups to ask for, and what to give back. It knows no workflow engine, and has no client.
package taskquota

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/resources"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Rules are what the ClusterQueue and the feature gates allow.
type Rules struct {
	// FixedCounts says that the Workload can take no top-ups.
	FixedCounts bool
	// CountsPods says that the ClusterQueue has a quota of "pods".
	CountsPods bool
	// NoPartialAdmission says that a top-up gets all that it asks for, or nothing.
	NoPartialAdmission bool
	// KeepsQuota says that finished tasks cannot be reported as reclaimable.
	KeepsQuota bool
}

// Moves reports whether a task's held count can change.
func (r Rules) Moves(podSet *kueue.PodSet) bool { return podSet.Downscale != nil && !r.FixedCounts }

// Held returns how many Pods of the task at this position an admitted Workload has quota for.
func (r Rules) Held(wl *kueue.Workload, index int) int32 {
	podSet := &wl.Spec.PodSets[index]
	if r.isFree(podSet) {
		return podSet.Count
	}
	return min(ptr.Deref(wl.Status.Admission.PodSetAssignments[index].Count, podSet.Count), elastic.Remaining(wl, podSet))
}

// isFree reports whether a task's Pods need no quota at all.
func (r Rules) isFree(podSet *kueue.PodSet) bool {
	return podSet.Downscale != nil && !r.CountsPods && utilresource.IsZero(Requests(podSet)) && podSet.Template.Spec.RuntimeClassName == nil
}

// MemberState says how far a member has come towards a Pod that runs.
type MemberState int

const (
	// Gated has a Pod that waits for quota.
	Gated MemberState = iota
	// Released has a Pod on its way, or one that has just ended and may be retried.
	Released
	// Pending gets no Pod until it is granted quota.
	Pending
	// Refused is Pending, but its Pod has been refused before.
	Refused
)

// Member is one of a task's parallel instances, which has no live Pod and wants one.
type Member struct {
	Name  string
	State MemberState
	// AvoidsSponsor says that its Pod cannot run on the sponsor's flavors.
	AvoidsSponsor bool
}

// Task is the state of one task. The zero value is a task that is not due yet.
type Task struct {
	// Live is the number of its Pods that use quota.
	Live int32
	// Unfinished is the number of its members that have a live Pod or may get one. Complete says that no further member will appear.
	Unfinished int32
	Complete   bool
	// Interruptible says that a shrink may stop its Pods.
	Interruptible bool
	// Next has the members that should start, in the order in which they get quota.
	Next []Member
}

// Need returns how many of the PodSet's count Pods the task may still use.
func (t Task) Need(count int32) int32 {
	if t.Complete {
		return min(count, max(t.Unfinished, t.Live))
	}
	return count
}

// Request is all that the decision depends on. Decide does not change it.
type Request struct {
	Rules
	Now time.Time
	// Workload is nil if the workflow has none. TopUps are those that it owns.
	Workload *kueue.Workload
	TopUps   []kueue.Workload
	Tasks    map[kueue.PodSetReference]Task

	// Outdated says that the admission was made for other PodSets, and must not be used.
	Outdated bool
	// MayStart says that the Workload is admitted, and that tasks may start under it.
	MayStart bool
	// Requeues says that the workflow is about to give up its admission and queue again.
	Requeues bool
	// Ending says that no task will become ready any more, and Ended that no Pod is left either.
	Ending, Ended bool
	// Active says that a Pod of the workflow uses quota.
	Active bool
	// Rests says that the workflow keeps no quota for later tasks, where it can ask for that again. Yields says that it keeps none at all.
	Rests, Yields bool
	// Stops has the resources under which no further Pod may start without a new top-up.
	Stops []resources.FlavorResource
	// ReservesNothing says that the workflow keeps no quota for a task that is not ready.
	ReservesNothing bool
	// Expects says that a task is about to become ready. Until it has, the workflow neither gives quota back nor asks for more.
	Expects bool
	// HandOverFlavors has, for each resource, the flavor under which one task may pass its quota on to another. It may be nil.
	HandOverFlavors map[corev1.ResourceName]kueue.ResourceFlavorReference
}

// Grant lets a member start. Task and Payer are positions of PodSets: the member's own, and the one whose quota it uses.
type Grant struct {
	Member      string
	Task, Payer int
}

// Excess is how many of a task's live Pods must stop for a shrink.
type Excess struct {
	Task string
	Pods int32
}

// Wait describes a ready task that has found no quota.
type Wait struct {
	Task string
	Pods int32
	// Requests is what each Pod needs.
	Requests corev1.ResourceList
	// Cause is the scheduler's message, if it has given one.
	Cause string
}

// Result is what to do about a Request. No write in it depends on another.
type Result struct {
	// Grants has only members whose quota the stored Workload already shows as in use.
	Grants []Grant
	Excess []Excess
	Waits  []Wait

	// Ask has top-ups to create, and Drop those to delete.
	Ask, Drop []*kueue.Workload
	// Admission is what the Workload's admission should be, or nil. AdmissionCanWait says that it only marks quota as idle.
	Admission        *kueue.Admission
	AdmissionCanWait bool
	Reclaimable      []kueue.ReclaimablePod

	// Starved says that nothing of the workflow is running, and that a task has found no quota.
	Starved bool
	// RecheckAfter is when to decide again even if nothing changes, or 0.
	RecheckAfter time.Duration
}

type decision struct {
	*Request
	Result

	// next is the Workload with the decision's own copy of the admission. It and accounts are set only if that admission can be used.
	next     *kueue.Workload
	accounts []*account
	sponsor  *account
	// guests is what the Pods that run under the sponsor's quota request together.
	guests map[corev1.ResourceName]int64
	// mayGrow says that top-ups may be made and folded, and folds that a task is gaining quota.
	mayGrow, folds bool
}

// Decide returns what to do about the request.
func Decide(r *Request) Result {
	d := &decision{Request: r}
	if r.Workload != nil && workload.HasQuotaReservation(r.Workload) && !r.Outdated {
		d.mayGrow = r.MayStart && !r.Requeues && elasticity.MayGrow(r.Workload)
		d.openAccounts()
		d.foldTopUps()
		d.markStopped()
		d.chargeLivePods()
		if r.MayStart {
			d.assignOwnQuota()
			d.assignSponsorsQuota()
			d.handOver()
		}
	}
	d.syncTopUps()
	d.settleAdmission()
	d.grant()
	d.reclaim()
	return d.Result
}

// elapsed reports whether so much time has passed, and otherwise asks for another decision when it has.
func (d *decision) elapsed(since time.Time, duration time.Duration) bool {
	left := duration - d.Now.Sub(since)
	if left > 0 {
		d.RecheckAfter = min(cmp.Or(d.RecheckAfter, left), left)
	}
	return left <= 0
}
