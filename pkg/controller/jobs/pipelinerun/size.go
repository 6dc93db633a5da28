package pipelinerun

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	utilslices "sigs.k8s.io/kueue/pkg/util/slices"
)

func needsSizing(s *plan.State) bool {
	if plan.Over(s.Run) || !s.EndDueSince.IsZero() {
		return false
	}
	return s.Workload == nil && !waitsForOwner(s.Run) || plan.UnsizedTask(s) != ""
}

// size resolves the run's references and returns its PodSets.
func (r *Reconciler) size(ctx context.Context, s *plan.State, m *memo) ([]kueue.PodSet, error) {
	resolver := &resolve.Resolver{Cache: r.tektonCache, API: r.api, Writer: r.client, Run: s.Run}
	// Once the run has started, Tekton makes the same requests, and the failed ones are its to report.
	if !s.Run.IsPending() && !dispatch.IsRemote(s.Run) {
		r.line.Leave(client.ObjectKeyFromObject(s.Run))
		return r.sizeWith(ctx, resolver, s, m)
	}
	turn := r.line.Begin(r.ticketOf(ctx, s.Run))
	resolver.Turn, resolver.RetryBefore = turn, s.Now.Add(-retryDelay(m, s.Now))
	podSets, err := r.sizeWith(ctx, resolver, s, m)
	if waits := turn.End(); waits && inProgress(err) {
		return nil, errInLine
	}
	return podSets, err
}

func (r *Reconciler) sizeWith(ctx context.Context, resolver *resolve.Resolver, s *plan.State, m *memo) ([]kueue.PodSet, error) {
	run := s.Run
	// A run that cannot start must hold no quota.
	if err := r.cluster.checkPolicies(ctx); err != nil {
		return nil, err
	}
	env, err := r.environmentOf(ctx, run, m)
	if err != nil {
		return nil, err
	}
	sizer := newSizer(resolver, r.policy, m.isChild)
	sizer.reservation = s.Reservation
	if s.Reservation == tekton.RunOnly && !dispatch.IsRemote(run) {
		return env.RunOnlyPodSets(run, &sizer.settings), nil
	}
	tektonConfig, err := r.cluster.tektonConfig(ctx)
	if err != nil {
		return nil, err
	}
	ctx = config.ToContext(ctx, tektonConfig)
	if dispatch.IsRemote(run) {
		// A definition that cannot travel is reported before the run holds quota anywhere.
		if _, err := resolver.Inline(ctx); err != nil {
			return nil, err
		}
		if s.Reservation == tekton.RunOnly {
			return env.RunOnlyPodSets(run, &sizer.settings), nil
		}
	}
	_, podSets, err := sizer.size(ctx, env, plan.Settled(s))
	return podSets, err
}

// dropMissingPriorityClasses lets a run start whose Pods name a class that does not exist. Its tasks then fail as they do with no queue.
func (r *Reconciler) dropMissingPriorityClasses(ctx context.Context, podSets []kueue.PodSet) error {
	for i := range podSets {
		if name := &podSets[i].Template.Spec.PriorityClassName; *name != "" {
			if err := r.client.Get(ctx, client.ObjectKey{Name: *name}, &schedulingv1.PriorityClass{}); apierrors.IsNotFound(err) {
				*name = ""
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}

// environmentOf leaves Tekton's configuration out. A hub's volumes and RuntimeClasses say nothing about a worker's.
func (r *Reconciler) environmentOf(ctx context.Context, run *tektonv1.PipelineRun, m *memo) (sizing.Environment, error) {
	var limitRanges corev1.LimitRangeList
	if err := r.client.List(ctx, &limitRanges, client.InNamespace(run.Namespace)); err != nil || dispatch.IsRemote(run) {
		return sizing.Environment{LimitRanges: limitRanges.Items}, err
	}
	var classes nodev1.RuntimeClassList
	claims, err := r.workspaceClaims(ctx, run, m)
	err = errors.Join(err, r.client.List(ctx, &classes))
	return sizing.Environment{LimitRanges: limitRanges.Items, RuntimeClasses: classes.Items, Claims: claims}, err
}

// sizer is the part of sizing that the manager and a preview share.
type sizer struct {
	resolver         *resolve.Resolver
	elastic, isChild bool
	reservation      tekton.Reservation
	settings         settings.Settings
	// invalid says what is wrong with the settings.
	invalid field.ErrorList
}

func newSizer(resolver *resolve.Resolver, policy settings.Policy, isChild bool) *sizer {
	s := &sizer{resolver: resolver, elastic: policy.Elastic, isChild: isChild}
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

// size does without the references of the tasks that omit accepts. The context must carry Tekton's configuration.
func (s *sizer) size(ctx context.Context, env sizing.Environment, omit func(task string) bool) ([]sizing.Task, []kueue.PodSet, error) {
	run := s.resolver.Run
	tasks, err := s.resolver.Pipeline(ctx)
	if err != nil {
		return nil, nil, err
	}
	if err := sizing.CheckTaskCount(len(tasks)); err != nil {
		return nil, nil, &refusal{reason: reasonTooManyTasks, message: err.Error()}
	}
	errs := slices.Concat(s.invalid, s.settings.CheckTasks(utilslices.Map(tasks, func(task *sizing.Task) tektonv1.PipelineTask { return *task.PipelineTask })))
	if !s.isChild && run.IsPending() && len(errs) > 0 {
		return nil, nil, &refusal{reason: reasonInvalidAnnotation, message: errs.ToAggregate().Error()}
	}
	if err := s.resolver.FindSpecs(ctx, tasks, omit); err != nil {
		return nil, nil, err
	}
	tektonConfig := config.FromContext(ctx)
	env.Defaults, env.Flags = tektonConfig.Defaults, tektonConfig.FeatureFlags
	podSets, err := sizing.PodSets(run, tasks, &s.settings, env)
	if err != nil {
		return nil, nil, &refusal{reason: reasonCannotQueue, message: err.Error()}
	}
	if s.elastic {
		sizing.Reserve(podSets, tasks, s.reservation)
	}
	return tasks, podSets, nil
}

func inProgress(err error) bool { return errors.Is(err, resolve.ErrInProgress) }

// retryDelay grows with the time that the run has been failing.
func retryDelay(m *memo, now time.Time) time.Duration {
	if m.failingSince.IsZero() {
		return time.Second
	}
	return min(time.Second+now.Sub(m.failingSince)/4, 15*time.Second)
}
