package plan

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"time"

	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/podset"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// startTasks releases TaskRuns and ungates Pods whose quota the Workload already shows as theirs.
// Counting Pods is what prevents an overrun. Counting TaskRuns keeps their timeouts from starting early.
func (p *planner) startTasks(assistantsPlaced bool) {
	for _, sh := range p.shares {
		placement, placeable := p.placement(sh.index, assistantsPlaced)
		// A fold can be what makes room for any other task, by moving a borrower out.
		if !placeable || sh.unrecorded || p.lender != nil && p.folds() && (sh == p.lender || len(sh.startingOnLoan) > 0) {
			continue
		}
		for _, m := range sh.starting {
			p.start(m, placement)
		}
		if len(sh.startingOnLoan) > 0 && !p.lender.unrecorded {
			if !sizing.SharesAssistantNode(sh.PodSet) {
				placement = p.Placements[p.lender.index]
			}
			placement.Labels = maps.Clone(placement.Labels)
			utilmaps.Copy(&placement.Labels, map[string]string{constants.PodSetLabel: string(sh.Name)})
			for _, m := range sh.startingOnLoan {
				p.start(m, placement)
			}
		}
	}
}

func (p *planner) start(m *member, placement podset.PodSetInfo) {
	switch {
	case m.held():
		p.Release = append(p.Release, m.taskRun)
	case len(m.gated) > 0:
		placement.Annotations = maps.Clone(placement.Annotations)
		utilmaps.Copy(&placement.Annotations, map[string]string{tekton.ReleasedAtAnnotation: p.Now.UTC().Format(time.RFC3339)})
		p.Ungate = append(p.Ungate, Ungating{Pod: m.gated[0], Placement: placement})
		p.Active = true
	}
}

// startUncounted is startTasks under RunOnly. Every Pod goes to the flavor of the run's own PodSet.
func (p *planner) startUncounted() {
	placement := p.Placements[0]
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
	released := map[*task]int32{}
	p.eachMember(func(t *task, m *member) {
		if m.wantsToRun() && !m.held() {
			released[t]++
		}
	})
	p.eachMember(func(t *task, m *member) {
		switch {
		case !m.wantsToRun() || p.Run.IsCancelled():
		case m.held():
			if t.name != "" && p.Resize == "" && !Stops(p.Run, t.name) && released[t] < cmp.Or(p.Settings.MaxParallel[t.name], math.MaxInt32) {
				released[t]++
				p.start(m, placement)
			}
		case len(m.gated) > 0 && placeable(fmt.Sprintf("task %q", t.name), m.gated[0]):
			p.start(m, placement)
		}
	})
}
