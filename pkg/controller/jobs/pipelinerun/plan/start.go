package plan

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/podset"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// startGranted releases a TaskRun or ungates its Pod. Both need a grant: the Pod so that it cannot
// overrun the quota, and the TaskRun so that its timeout does not begin while it still waits.
func (p *planner) startGranted(grant taskquota.Grant, assistantsPlaced bool) {
	podSet := &p.Workload.Spec.PodSets[grant.Task]
	placement := p.Placements[grant.Payer]
	if sizing.SharesAssistantNode(podSet) {
		if !assistantsPlaced {
			return
		}
		placement = p.placement(grant.Task)
	}
	if grant.Payer != grant.Task {
		placement.Labels = maps.Clone(placement.Labels)
		utilmaps.Copy(&placement.Labels, map[string]string{constants.PodSetLabel: string(podSet.Name)})
	}
	members := p.tasks.get(string(podSet.Name)).members
	p.start(members[slices.IndexFunc(members, func(m *member) bool { return m.name == grant.Member })], podSet, placement)
}

// start takes no PodSet for a task that is not counted.
func (p *planner) start(m *member, podSet *kueue.PodSet, placement podset.PodSetInfo) {
	switch {
	case m.pending():
		p.Release = append(p.Release, m.taskRun)
	case len(m.gated) > 0:
		placement.Annotations = maps.Clone(placement.Annotations)
		utilmaps.Copy(&placement.Annotations, map[string]string{tekton.ReleasedAtAnnotation: p.Now.UTC().Format(time.RFC3339)})
		ungating := Ungating{Pod: m.gated[0], Placement: placement}
		if trimmed := p.trimmed(ungating.Pod, podSet); trimmed != ungating.Pod {
			ungating.Trimmed = trimmed
		}
		p.Ungate, p.Active = append(p.Ungate, ungating), true
	case m.lacksResourceQuota():
		p.AskAgain = append(p.AskAgain, m.taskRun)
	}
}

// trimmed returns a gated Pod as it will be released. Only what exceeds the PodSet is trimmed, so a Pod is never trimmed twice.
func (p *planner) trimmed(pod *corev1.Pod, podSet *kueue.PodSet) *corev1.Pod {
	if p.StepRequests != tekton.LargestStep || podSet == nil || p.Untrimmable.Has(pod.UID) {
		return pod
	}
	requests, reserved := sizing.PodRequests(&pod.Spec), sizing.Requests(podSet)
	excess := slices.DeleteFunc(slices.Clone(sizing.Trimmable), func(name corev1.ResourceName) bool { return new(requests[name]).Cmp(reserved[name]) <= 0 })
	if len(excess) == 0 {
		return pod
	}
	trimmed := pod.DeepCopy()
	if sizing.TrimSteps(&trimmed.Spec, p.LimitRanges, excess...); equality.Semantic.DeepEqual(sizing.PodRequests(&trimmed.Spec), requests) {
		return pod
	}
	return trimmed
}

// startUncounted starts the tasks of a RunOnly run, which need no grant. Every Pod goes to the flavor of the run's own PodSet.
func (p *planner) startUncounted() {
	placement := p.Placements[taskquota.OwnIndex]
	placeable := func(who string, pod *corev1.Pod) bool {
		problem := p.contradicts(pod, placement)
		if problem != "" {
			p.Stuck = cmp.Or(p.Stuck, who+" "+problem)
		}
		return problem == ""
	}
	for _, pod := range p.assistants() {
		if IsGated(pod) && placeable("affinity assistant", pod) {
			p.Ungate = append(p.Ungate, Ungating{Pod: pod, Placement: placement})
		}
	}
	// Where a TaskRun cannot be Pending, all members of a matrix are released at once, and only their gates keep to the limit.
	released, running := map[*task]int32{}, map[*task]int32{}
	p.eachMember(func(t *task, m *member) {
		if m.wantsToRun() && !m.pending() {
			released[t]++
		}
		if m.wantsToRun() && len(m.live) > 0 {
			running[t]++
		}
	})
	p.eachMember(func(t *task, m *member) {
		switch limit := cmp.Or(p.Settings.MaxParallel[t.name], math.MaxInt32); {
		case !m.wantsToRun() || m.isHeld || p.Run.IsCancelled():
		case m.pending():
			if t.name != "" && p.Resize == "" && !Stops(p.Run, t.name) && released[t] < limit {
				released[t]++
				p.start(m, nil, placement)
			}
		case len(m.gated) > 0 && (len(m.live) > 0 || running[t] < limit) && placeable(fmt.Sprintf("task %q", t.name), m.gated[0]):
			if len(m.live) == 0 {
				running[t]++
			}
			p.start(m, nil, placement)
		}
	})
}
