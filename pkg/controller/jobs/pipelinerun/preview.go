package pipelinerun

import (
	"context"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/history"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/size"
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
	// Trims has what asking for the largest step does, or would do, to each task that has a Pod.
	Trims map[string]sizing.Trim
	// Warnings names the annotations of the Pipeline and its Tasks that have no effect.
	Warnings []string
	// Workload has no priority, because that takes a cluster.
	Workload *kueue.Workload
}

// NewPreview sizes the resolver's run. The context must carry Tekton's configuration, and only the client's scheme is used.
func NewPreview(ctx context.Context, c client.Client, resolver *resolve.Resolver, policy settings.Policy, limitRanges []corev1.LimitRange, wantsSlot bool) (*Preview, error) {
	return newPreview(ctx, c, resolver, policy, limitRanges, func(state *plan.State) { state.WantsSlot = wantsSlot })
}

// NewPreviewIn is NewPreview for a run of the queue, which may be nil.
func NewPreviewIn(ctx context.Context, c client.Client, resolver *resolve.Resolver, policy settings.Policy, limitRanges []corev1.LimitRange, queue *diagnosis.Queue) (*Preview, error) {
	return newPreview(ctx, c, resolver, policy, limitRanges, func(state *plan.State) { state.Queue, state.WantsSlot = queue, queue.Covers(tekton.RunResource) })
}

func newPreview(ctx context.Context, c client.Client, resolver *resolve.Resolver, policy settings.Policy, limitRanges []corev1.LimitRange, complete func(*plan.State)) (*Preview, error) {
	env := sizing.Environment{LimitRanges: limitRanges}
	tasks, podSets, state, warnings, err := size.Preview(ctx, resolver, policy, &env)
	if err != nil {
		return nil, err
	}
	trims, err := sizing.Trims(resolver.Run, tasks, env)
	if err != nil {
		return nil, err
	}
	complete(state)
	job := newJob(state, new(plan.Decide(state)), policy)
	wl, err := job.ConstructComposableWorkload(ctx, c, nil, nil, nil)
	return &Preview{Tasks: tasks, PodSets: podSets, Trims: trims, Workload: wl, Warnings: warnings}, err
}

// HistoryKey returns what tells a run's pipeline from the others of its namespace, when the durations of its tasks are learnt.
func HistoryKey(run *tektonv1.PipelineRun, tasks []sizing.Task) string {
	return history.KeyOf(run, sizing.Graph(tasks)).Pipeline
}
