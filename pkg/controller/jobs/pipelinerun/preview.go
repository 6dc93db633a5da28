package pipelinerun

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
)

// Preview is what the manager would make of a new run.
type Preview struct {
	Tasks []sizing.Task
	// PodSets has one for each task, even under RunOnly.
	PodSets []kueue.PodSet
	// Workload has no priority, because that takes a cluster.
	Workload *kueue.Workload
}

// NewPreview sizes the resolver's run. The context must carry Tekton's configuration, and only the client's scheme is used.
func NewPreview(ctx context.Context, c client.Client, resolver *resolve.Resolver, policy settings.Policy, limitRanges []corev1.LimitRange, wantsSlot bool) (*Preview, error) {
	s := newSizer(resolver, policy, tektonOwner(resolver.Run, gvk.Kind) != nil)
	s.reservation, _ = policy.ReservationFor(&s.settings)
	tasks, podSets, err := s.size(ctx, sizing.Environment{LimitRanges: limitRanges}, func(string) bool { return false })
	if err != nil {
		return nil, err
	}
	state := &plan.State{Run: resolver.Run, Sized: podSets, Reservation: s.reservation, WantsSlot: wantsSlot}
	if s.reservation == tekton.RunOnly {
		state.Sized = sizing.RunOnlyPodSets(resolver.Run, &s.settings)
	}
	job := &PipelineRun{run: resolver.Run, reservation: s.reservation, plan: plan.Decide(state)}
	wl, err := job.ConstructComposableWorkload(ctx, c, nil, nil, nil)
	return &Preview{Tasks: tasks, PodSets: podSets, Workload: wl}, err
}
