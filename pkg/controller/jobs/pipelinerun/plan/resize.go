package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/podset"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// PodSets returns what the Workload should ask for, and decides nothing else.
func PodSets(s *State) []kueue.PodSet { return Size(s).PodSets }

// Size returns a plan that says only what the Workload asks for, at what priority, and whether it is held back.
func Size(s *State) Plan {
	p := &planner{State: s, tasks: groupTasks(s)}
	p.sizePodSets()
	p.forecastNewRun()
	p.holdRun()
	p.raisePriority()
	return Plan{
		PodSets: p.PodSets, Pace: p.Pace, Delay: p.Delay, LockRecord: p.LockRecord, Held: p.Held, LockWaits: p.LockWaits,
		HoldsUpStarted: p.HoldsUpStarted, Boost: p.Boost, RecheckAfter: p.RecheckAfter,
	}
}

// sizePodSets corrects the PodSets by what the run's Pods have shown. A Workload's PodSets only ever grow.
func (p *planner) sizePodSets() {
	switch {
	case p.Workload != nil:
		p.PodSets = clonePodSets(p.Workload.Spec.PodSets)
		for i := taskquota.FirstTask; i < len(p.Sized); i++ {
			if utilpodset.FindPodSetByName(taskquota.TaskPodSets(p.PodSets), p.Sized[i].Name) == nil {
				p.PodSets = append(p.PodSets, *p.Sized[i].DeepCopy())
			}
		}
	case p.Sized != nil:
		p.PodSets = clonePodSets(p.Sized)
		// A new Workload can have no reclaimablePods, so finished tasks are left out of its counts.
		for i := taskquota.FirstTask; i < len(p.PodSets); i++ {
			p.PodSets[i].Count = p.tasks.get(string(p.PodSets[i].Name)).counts().Need(p.PodSets[i].Count)
			if initial := p.PodSets[i].InitialCount; initial != nil {
				*initial = min(*initial, p.PodSets[i].Count)
			}
		}
	default:
		return
	}
	sizing.SetRunSlot(taskquota.OwnPodSet(p.PodSets), p.WantsSlot)
	for i := taskquota.FirstTask; i < len(p.PodSets); i++ {
		p.fitTask(&p.PodSets[i], p.tasks.get(string(p.PodSets[i].Name)))
	}
	p.fitAssistants()
	p.chargeDefaults()
	if p.Workload == nil || !workload.HasQuotaReservation(p.Workload) || p.givesQuotaBack() {
		p.reserveReadyTask()
	}
}

// givesQuotaBack reports whether the Workload is evicted, and no Pod uses its quota any more.
func (p *planner) givesQuotaBack() bool {
	return p.Workload != nil && workload.HasQuotaReservation(p.Workload) && workloadevict.IsEvicted(p.Workload) && !p.Active
}

// reserveReadyTask has a paused run ask for its next task, so that it comes back only when it can go on. One that may be waiting for a custom task asks for none.
func (p *planner) reserveReadyTask() {
	ready := func(podSet *kueue.PodSet) bool {
		return p.tasks.get(string(podSet.Name)).count((*member).isDue) > 0
	}
	if p.Reservation != tekton.AllTasks && (delegates(p.Run) || slices.ContainsFunc(taskquota.TaskPodSets(p.PodSets), func(podSet kueue.PodSet) bool { return ready(&podSet) })) {
		sizing.ReserveLargest(p.PodSets, ready)
	}
}

// MarkResize notes on a Workload that its spec is about to be updated.
func MarkResize(wl *kueue.Workload) {
	metav1.SetMetaDataAnnotation(&wl.ObjectMeta, tekton.SizedAtGenerationAnnotation, strconv.FormatInt(wl.Generation+1, 10))
}

// reservedForEarlierSize reports whether the quota was reserved for PodSets that have changed since.
// The scheduler's write is not conditional, so it can land after a resize that the scheduler has not seen.
func reservedForEarlierSize(wl *kueue.Workload) bool {
	sizedAt, err := strconv.ParseInt(wl.Annotations[tekton.SizedAtGenerationAnnotation], 10, 64)
	reserved := meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved)
	// A Workload that was restored from a backup counts its generations afresh.
	return err == nil && reserved != nil && reserved.Status == metav1.ConditionTrue && reserved.ObservedGeneration < min(sizedAt, wl.Generation)
}

func clonePodSets(podSets []kueue.PodSet) []kueue.PodSet {
	return (&kueue.WorkloadSpec{PodSets: podSets}).DeepCopy().PodSets
}

func (p *planner) fitTask(podSet *kueue.PodSet, t *task) {
	if podSet.Count == 0 {
		podSet.Count = min(t.count((*member).wantsToRun), sizing.UnknownMatrixCount)
	}
	p.widen(podSet, t)
	// In reverse, so that the node selector is that of the first member to start.
	for _, m := range slices.Backward(t.members) {
		if m.wantsToRun() && len(m.gated) > 0 {
			if sizing.IsDefaulted(podSet) && len(sizing.PodRequests(&m.gated[0].Spec)) > 0 {
				sizing.SetDefaulted(podSet, false)
			}
			grow(&podSet.Template.Spec.Containers[0], p.trimmed(m.gated[0], podSet))
			utilmaps.Copy(&podSet.Template.Spec.NodeSelector, m.gated[0].Spec.NodeSelector)
			p.confine(podSet, m.gated[0])
			if lacksOverhead(m.gated[0], podSet) {
				podSet.Template.Spec.RuntimeClassName = m.gated[0].Spec.RuntimeClassName
			}
		}
	}
}

// widen lets a matrix whose size was not known run as many Pods at once as it turns out to have.
func (p *planner) widen(podSet *kueue.PodSet, t *task) {
	members := t.counts().Unfinished
	if members <= podSet.Count || !t.listed || podSet.InitialCount == nil || p.Workload == nil || p.FixedCounts {
		return
	}
	stored := utilpodset.FindPodSetByName(taskquota.TaskPodSets(p.Workload.Spec.PodSets), podSet.Name)
	if members = min(members, cmp.Or(p.Settings.MostPods(t.name), members)); stored != nil && members > stored.Count && elastic.Remaining(p.Workload, stored) == stored.Count {
		podSet.Count, p.WriteCounts = members, Admitted(p.Workload)
	}
}

// confine keeps the PodSet to the flavors that can reach the Pod's volumes.
func (p *planner) confine(podSet *kueue.PodSet, pod *corev1.Pod) {
	for _, claim := range ClaimsOf(pod) {
		sizing.Confine(&podSet.Template.Spec, p.Reach[claim])
	}
}

func grow(container *corev1.Container, pod *corev1.Pod) {
	container.Resources.Requests = utilresource.MergeResourceListKeepMax(container.Resources.Requests, sizing.PodRequests(&pod.Spec))
}

// PausedByHub reports whether a worker's Workload must stay out of its queue.
func PausedByHub(wl *kueue.Workload) bool {
	return metav1.HasAnnotation(wl.ObjectMeta, tekton.PausedByHubAnnotation)
}

// checkPodSets asks for a resize if the admitted Workload does not cover what the run is about to do.
func (p *planner) checkPodSets() {
	current := p.Workload.Spec.PodSets
	if len(p.PodSets) > len(current) {
		p.Resize = fmt.Sprintf("the pipeline has gained the task %q", p.PodSets[len(current)].Name)
	}
	if _, hasSlot := taskquota.OwnPodSet(current).Template.Spec.Containers[0].Resources.Requests[tekton.RunResource]; p.WantsSlot && !hasSlot && p.IsOrphan {
		p.Resize = "its parent has ended, so it needs a slot of its own"
	} else if p.WantsSlot && !hasSlot && p.Run.IsPending() {
		p.Resize = fmt.Sprintf("the ClusterQueue now limits %s", tekton.RunResource)
	}
	if PausedByHub(p.Workload) {
		p.Resize = "the hub has paused it"
	}
	if p.Frozen {
		p.Resize = "it cannot be updated"
	}
	for i := taskquota.FirstTask; i < len(current); i++ {
		t := p.tasks.get(string(current[i].Name))
		if t.count((*member).isDue) == 0 {
			continue
		}
		canTopUp := p.rules().Moves(&current[i]) && elastic.Remaining(p.Workload, &current[i]) > 0
		if p.rules().Held(p.Workload, i) == 0 && !canTopUp && !Stops(p.Run, t.name) {
			p.Resize = cmp.Or(p.Resize, fmt.Sprintf("task %q is ready and holds no quota", t.name))
		}
		if p.mustQueueToMove(i) {
			p.Resize = cmp.Or(p.Resize, fmt.Sprintf("task %q moves to another flavor", t.name))
		}
		for _, m := range t.members {
			if m.wantsToRun() && len(m.gated) > 0 {
				p.noteMisfit(i, fmt.Sprintf("task %q", t.name), p.misfitIn(i, m.gated[0]))
			}
		}
	}
}

// misfitIn judges a Pod against the PodSet at an index. It judges its placement only once the PodSet has a flavor.
func (p *planner) misfitIn(index int, pod *corev1.Pod) string {
	podSet := &p.Workload.Spec.PodSets[index]
	var placement podset.PodSetInfo
	if p.rules().Held(p.Workload, index) > 0 || sizing.SharesAssistantNode(podSet) {
		placement = p.placement(index)
	}
	return p.misfit(pod, podSet, placement)
}

// noteMisfit asks for a resize only if that would change the PodSet, or the run would be requeued for ever.
func (p *planner) noteMisfit(index int, who, problem string) {
	switch {
	case problem == "":
	case p.changes(index):
		p.Resize = cmp.Or(p.Resize, who+" "+problem)
	default:
		p.Stuck = cmp.Or(p.Stuck, who+" "+problem)
	}
}

func (p *planner) changes(index int) bool {
	return !equality.Semantic.DeepEqual(p.PodSets[index], p.Workload.Spec.PodSets[index])
}

// misfit says why a task's Pod cannot run under its PodSet's quota, or returns "".
func (p *planner) misfit(pod *corev1.Pod, podSet *kueue.PodSet, placement podset.PodSetInfo) string {
	if lacksOverhead(pod, podSet) {
		return "has a Pod with the overhead of another RuntimeClass than was reserved for"
	}
	return cmp.Or(exceeds(p.trimmed(pod, podSet), &podSet.Template.Spec.Containers[0]), p.contradicts(pod, placement))
}

func lacksOverhead(pod *corev1.Pod, podSet *kueue.PodSet) bool {
	return len(pod.Spec.Overhead) > 0 && !ptr.Equal(pod.Spec.RuntimeClassName, podSet.Template.Spec.RuntimeClassName)
}

func exceeds(pod *corev1.Pod, reserved *corev1.Container) string {
	requests := sizing.PodRequests(&pod.Spec)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if want, have := requests[name], reserved.Resources.Requests[name]; want.Cmp(have) > 0 {
			return fmt.Sprintf("has a Pod that requests %s of %s, and %s is reserved", &want, name, &have)
		}
	}
	return ""
}

func (p *planner) contradicts(pod *corev1.Pod, placement podset.PodSetInfo) string {
	for _, key := range slices.Sorted(maps.Keys(placement.NodeSelector)) {
		if want, found := pod.Spec.NodeSelector[key]; found && want != placement.NodeSelector[key] {
			return fmt.Sprintf("has a Pod that selects %s=%s, and its quota is on %s=%s", key, want, key, placement.NodeSelector[key])
		}
	}
	for _, claim := range ClaimsOf(pod) {
		if !sizing.Reaches(p.Reach[claim], placement.NodeSelector) {
			return fmt.Sprintf("has a Pod that uses the claim %s, whose volume cannot be reached from %s", claim, labels.Set(placement.NodeSelector))
		}
	}
	return ""
}
