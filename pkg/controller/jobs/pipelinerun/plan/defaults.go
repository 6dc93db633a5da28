package plan

import (
	"slices"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
	"sigs.k8s.io/kueue/pkg/workload"
)

// chargesDefaults reports whether the run is new, or is charged defaults that can still follow its queue and the Configuration.
func chargesDefaults(s *State) bool {
	return s.Workload == nil || !workload.HasQuotaReservation(s.Workload) &&
		slices.ContainsFunc(taskquota.TaskPodSets(s.Workload.Spec.PodSets), func(podSet kueue.PodSet) bool { return sizing.IsDefaulted(&podSet) })
}

// chargeDefaults gives the tasks that request nothing as much of the default as the queue could ever give them. So a default keeps no run from starting.
func (p *planner) chargeDefaults() {
	if !chargesDefaults(p.State) {
		return
	}
	needsAll := p.Reservation == tekton.AllTasks || p.Queue.FixesCounts(&kueue.Workload{})
	beside := sizing.PodRequests(&taskquota.OwnPodSet(p.PodSets).Template.Spec)
	var charged []*kueue.PodSet
	var pods int32
	for i := taskquota.FirstTask; i < len(p.PodSets); i++ {
		switch podSet := &p.PodSets[i]; {
		case sizing.IsDefaulted(podSet), p.Workload == nil && podSet.Count > 0 && len(sizing.Requests(podSet)) == 0 && len(p.DefaultTaskRequests) > 0:
			charged, pods = append(charged, podSet), pods+podSet.Count
		case needsAll:
			beside = utilresource.MergeResourceListKeepSum(beside, sizing.Times(sizing.Requests(podSet), podSet.Count))
		}
	}
	if !needsAll {
		pods = 1
	}
	for _, podSet := range charged {
		requests := p.DefaultTaskRequests.DeepCopy()
		if p.Queue != nil {
			requests = p.Queue.Affords(podSet, requests, beside, max(1, pods))
		}
		sizing.SetDefaulted(podSet, true)
		podSet.Template.Spec.Containers[0].Resources.Requests = requests
	}
}
