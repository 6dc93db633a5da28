package size

import (
	"cmp"
	"context"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	utilslices "sigs.k8s.io/kueue/pkg/util/slices"
)

// sizer is the part of sizing that the manager and a preview share.
type sizer struct {
	resolver    *resolve.Resolver
	policy      settings.Policy
	isChild     bool
	reservation tekton.Reservation
	settings    settings.Settings
	// invalid says what is wrong with the settings.
	invalid field.ErrorList
}

// newSizer parses the settings of the resolver's run.
func newSizer(resolver *resolve.Resolver, policy settings.Policy, isChild bool) *sizer {
	s := &sizer{resolver: resolver, policy: policy, isChild: isChild}
	s.settings, s.invalid = settings.Parse(resolver.Run.Annotations)
	if _, err := policy.ReservationFor(&s.settings); err != nil {
		s.invalid = append(s.invalid, err)
	}
	if isChild {
		// The annotations are inherited, and the parent has been charged for them.
		s.settings.Requests = nil
	}
	return s
}

// size completes the environment, and sets the state's Graph, Skipped and StepRequests. The context must carry Tekton's configuration.
func (s *sizer) size(ctx context.Context, env *sizing.Environment, state *plan.State) ([]sizing.Task, []kueue.PodSet, error) {
	run := s.resolver.Run
	tasks, err := s.resolver.Pipeline(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := sizing.CheckTaskCount(len(tasks)); err != nil {
		return nil, nil, &failure.Refusal{Reason: failure.ReasonTooManyTasks, Message: err.Error()}
	}
	inherited, inheritedErrs := settings.Parse(utilmaps.FilterKeys(s.resolver.PipelineAnnotations, []string{tekton.StepRequestsAnnotation}))
	for _, err := range inheritedErrs {
		err.Field = "the Pipeline's " + err.Field
	}
	errs := slices.Concat(s.invalid, inheritedErrs, s.settings.CheckTasks(utilslices.Map(tasks, func(task *sizing.Task) tektonv1.PipelineTask { return *task.PipelineTask })))
	if !s.isChild && run.IsPending() && len(errs) > 0 {
		return nil, nil, &failure.Refusal{Reason: failure.ReasonInvalidAnnotation, Message: errs.ToAggregate().Error()}
	}
	if err := s.resolver.FindSpecs(ctx, tasks, plan.Settled(state)); err != nil {
		return nil, nil, err
	}
	tektonConfig := config.FromContext(ctx)
	env.Defaults, env.Flags = tektonConfig.Defaults, tektonConfig.FeatureFlags
	state.Graph, state.Skipped = sizing.Graph(tasks), sizing.Skipped(tasks)
	if s.reservation != tekton.RunOnly {
		state.StepRequests = cmp.Or(state.StepRequests, s.policy.StepRequestsFor(&s.settings, &inherited))
	}
	env.TrimsSteps = state.StepRequests == tekton.LargestStep
	podSets, err := sizing.PodSets(run, tasks, &s.settings, *env)
	if err != nil {
		return nil, nil, &failure.Refusal{Reason: failure.ReasonCannotQueue, Message: err.Error()}
	}
	if s.policy.Elastic {
		sizing.Reserve(podSets, tasks, s.reservation)
	}
	return tasks, podSets, nil
}

// Preview returns what the manager would find for the resolver's run: its tasks, a PodSet for each, and the state that the plan is made from.
func Preview(ctx context.Context, resolver *resolve.Resolver, policy settings.Policy, env *sizing.Environment) ([]sizing.Task, []kueue.PodSet, *plan.State, error) {
	s := newSizer(resolver, policy, runs.Owner(resolver.Run, runs.GVK.Kind) != nil)
	s.reservation, _ = policy.ReservationFor(&s.settings)
	state := &plan.State{Run: resolver.Run, Reservation: s.reservation, DefaultTaskRequests: ptr.Deref(policy.DefaultTaskRequests, nil)}
	tasks, podSets, err := s.size(ctx, env, state)
	if state.Sized = podSets; s.reservation == tekton.RunOnly {
		state.Sized = sizing.RunOnlyPodSets(resolver.Run, &s.settings)
	}
	return tasks, podSets, state, err
}
