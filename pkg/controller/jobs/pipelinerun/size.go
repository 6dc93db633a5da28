package pipelinerun

import (
	"context"
	"errors"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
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
	if plan.Over(s.Run) || s.Run.IsCancelled() {
		return false
	}
	return s.Workload == nil && !waitsForOwner(s.Run) || plan.UnsizedTask(s) != ""
}

// size resolves the run's references and returns its PodSets.
func (r *Reconciler) size(ctx context.Context, s *plan.State, m *memo) ([]kueue.PodSet, error) {
	run := s.Run
	// A run that cannot start must hold no quota.
	if err := r.cluster.checkPolicies(ctx); err != nil {
		return nil, err
	}
	runSettings, errs := settings.Parse(run.Annotations)
	if _, err := r.policy.ReservationFor(&runSettings); err != nil {
		errs = append(errs, err)
	}
	if isChild(run) {
		// The annotations are inherited, and the parent has been charged for them.
		runSettings.Requests = nil
	}
	if s.Reservation == tekton.RunOnly && !dispatch.IsRemote(run) {
		return sizing.RunOnlyPodSets(run, &runSettings), nil
	}
	tektonConfig, err := r.cluster.tektonConfig(ctx)
	if err != nil {
		return nil, err
	}
	ctx = config.ToContext(ctx, tektonConfig)

	resolver := resolve.Resolver{Cache: r.tektonCache, API: r.api, Writer: r.client, Run: run}
	// Once the run has started, its failed requests are Tekton's to report.
	if run.IsPending() || dispatch.IsRemote(run) {
		resolver.RetryBefore = s.Now.Add(-retryDelay(m, s.Now))
	}
	if dispatch.IsRemote(run) {
		// A definition that cannot travel is reported before the run holds quota anywhere.
		if _, err := resolver.Inline(ctx); err != nil {
			return nil, err
		}
		if s.Reservation == tekton.RunOnly {
			return sizing.RunOnlyPodSets(run, &runSettings), nil
		}
	}
	tasks, err := resolver.Pipeline(ctx)
	if err != nil {
		return nil, err
	}
	if err := sizing.CheckTaskCount(len(tasks)); err != nil {
		return nil, &refusal{reason: reasonTooManyTasks, message: err.Error()}
	}
	errs = append(errs, runSettings.CheckTasks(utilslices.Map(tasks, func(task *sizing.Task) tektonv1.PipelineTask { return *task.PipelineTask }))...)
	if !isChild(run) && run.IsPending() && len(errs) > 0 {
		return nil, &refusal{reason: reasonInvalidAnnotation, message: errs.ToAggregate().Error()}
	}
	if err := resolver.FindSpecs(ctx, tasks, plan.Settled(s)); err != nil {
		return nil, err
	}
	var limitRanges corev1.LimitRangeList
	if err := r.client.List(ctx, &limitRanges, client.InNamespace(run.Namespace)); err != nil {
		return nil, err
	}
	env := sizing.Environment{Defaults: tektonConfig.Defaults, Flags: tektonConfig.FeatureFlags, LimitRanges: limitRanges.Items}
	podSets, err := sizing.PodSets(run, tasks, &runSettings, env)
	if err != nil {
		return nil, &refusal{reason: reasonCannotQueue, message: err.Error()}
	}
	if r.policy.Elastic {
		sizing.Reserve(podSets, tasks, s.Reservation)
	}
	return podSets, nil
}

func inProgress(err error) bool { return errors.Is(err, resolve.ErrInProgress) }

// retryDelay grows with the time that the run has been failing.
func retryDelay(m *memo, now time.Time) time.Duration {
	if m.failingSince.IsZero() {
		return time.Second
	}
	return min(time.Second+now.Sub(m.failingSince)/4, 15*time.Second)
}
