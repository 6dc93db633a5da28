package size

import (
	"cmp"
	"context"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/observe"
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
	family      observe.Family
	reservation tekton.Reservation
	settings    settings.Settings
	// invalid says what is wrong with the settings.
	invalid field.ErrorList
	Intent
	runLocks locks.Limits
}

// newSizer parses the settings of the resolver's run.
func newSizer(resolver *resolve.Resolver, policy settings.Policy, family observe.Family) *sizer {
	s := &sizer{resolver: resolver, policy: policy, family: family}
	s.settings, s.invalid = settings.Parse(resolver.Run.Annotations)
	if _, err := policy.ReservationFor(&s.settings); err != nil {
		s.invalid = append(s.invalid, err)
	}
	if family.Inherits {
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
	pipelineTasks := utilslices.Map(tasks, func(task *sizing.Task) tektonv1.PipelineTask { return *task.PipelineTask })
	var errs field.ErrorList
	// A child has its parent's annotations, and a copy of a run's TaskRun has the run's.
	if !s.family.Inherits {
		if errs = s.invalid; !lonetask.Is(run) {
			errs = append(errs, s.settings.CheckTasks(pipelineTasks)...)
		}
	}
	inherited, invalid := s.readPipeline(pipelineTasks)
	if err := s.refuse(append(errs, invalid...)); err != nil {
		return nil, nil, err
	}
	if err := s.resolver.FindSpecs(ctx, tasks, plan.Settled(state)); err != nil {
		return nil, nil, err
	}
	if err := s.recordLocks(tasks, state); err != nil {
		return nil, nil, err
	}
	tektonConfig := config.FromContext(ctx)
	env.Defaults, env.Flags = tektonConfig.Defaults, tektonConfig.FeatureFlags
	state.Graph, state.Skipped = sizing.Graph(tasks), sizing.Skipped(tasks)
	if s.reservation != tekton.RunOnly {
		state.StepRequests = cmp.Or(state.StepRequests, s.policy.StepRequestsFor(&s.settings, &inherited))
	}
	if lonetask.Is(run) {
		// Tekton makes affinity assistants only for PipelineRuns.
		env.Flags = new(*env.Flags)
		env.Flags.Coschedule = config.CoscheduleDisabled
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

// refuse is for a run that has not started. One that has must go on with what is valid.
func (s *sizer) refuse(errs field.ErrorList) error {
	if len(errs) == 0 || !s.resolver.Run.IsPending() {
		return nil
	}
	return &failure.Refusal{Reason: failure.ReasonInvalidAnnotation, Message: errs.ToAggregate().Error()}
}

// recordLocks keeps the record that the run has, and adds the locks of any task that its pipeline has gained.
func (s *sizer) recordLocks(tasks []sizing.Task, state *plan.State) error {
	record, errs := s.readTasks(tasks)
	switch {
	case state.Workload == nil:
		state.Locks = record
	case record != nil && len(record.Tasks) > 0:
		state.Locks = cmp.Or(state.Locks, &locks.Record{Order: record.Order, Ancestors: record.Ancestors})
		utilmaps.Copy(&record.Tasks, state.Locks.Tasks)
		state.Locks.Tasks = record.Tasks
	}
	return s.refuse(errs)
}

// sizeRunOnly asks no resolver. It reads the locks that the run and the cluster's own Pipelines and Tasks name, and leaves a faulty reference to Tekton.
func (s *sizer) sizeRunOnly(ctx context.Context, env *sizing.Environment, state *plan.State) ([]kueue.PodSet, error) {
	if !dispatch.IsRemote(s.resolver.Run) {
		s.resolver.StandIn = func(context.Context, tektonv1.ResolverName, tektonv1.Params, any) error { return nil }
	}
	tasks, _ := s.resolver.Pipeline(ctx)
	_, invalid := s.readPipeline(utilslices.Map(tasks, func(task *sizing.Task) tektonv1.PipelineTask { return *task.PipelineTask }))
	_ = s.resolver.FindSpecs(ctx, tasks, plan.Settled(state))
	return env.RunOnlyPodSets(s.resolver.Run, &s.settings), cmp.Or(s.refuse(invalid), s.recordLocks(tasks, state))
}

// Preview returns what the manager would find for the resolver's run: its tasks, a PodSet for each, the state that the plan is made from, and its warnings.
func Preview(ctx context.Context, resolver *resolve.Resolver, policy settings.Policy, env *sizing.Environment) ([]sizing.Task, []kueue.PodSet, *plan.State, []string, error) {
	s := newSizer(resolver, policy, observe.Family{Inherits: runs.Owner(resolver.Run, runs.GVK.Kind) != nil})
	s.reservation, _ = policy.ReservationFor(&s.settings)
	state := &plan.State{Run: resolver.Run, Reservation: s.reservation, DefaultTaskRequests: ptr.Deref(policy.DefaultTaskRequests, nil)}
	tasks, podSets, err := s.size(ctx, env, state)
	if state.Sized = podSets; s.reservation == tekton.RunOnly {
		state.Sized = sizing.RunOnlyPodSets(resolver.Run, &s.settings)
	}
	return tasks, podSets, state, s.Warnings, err
}
