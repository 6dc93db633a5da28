// Package size gives a run its PodSets: it waits for the run's turn at Tekton's resolvers, resolves its references, and calls sizing.
package size

import (
	"context"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/history"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/installation"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/line"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/observe"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
)

// Sizer sizes the runs of a cluster.
type Sizer struct {
	*observe.Observer
	Installation *installation.Reader
	Abilities    *installation.Abilities
	Line         *line.Line
}

// Needed reports whether the run lacks a Workload, or its Workload lacks a task.
func Needed(s *plan.State) bool {
	if plan.Over(s.Run) || !s.EndDueSince.IsZero() && !dispatch.IsRemote(s.Run) {
		return false
	}
	return s.Workload == nil && !runs.WaitsForOwner(s.Run) || plan.UnsizedTask(s) != ""
}

// PodSets resolves the run's references and sizes it, and adds to the state what that shows of the pipeline. A request that failed at least retryDelay ago is made again.
func (r *Sizer) PodSets(ctx context.Context, s *plan.State, m *observe.Memory, retryDelay time.Duration) ([]kueue.PodSet, Intent, error) {
	resolver := &resolve.Resolver{Cache: r.Tekton, API: r.API, Writer: r.Client, Run: s.Run}
	var turn *line.Turn
	// Once the run has started, Tekton makes the same requests, and the failed ones are its to report.
	if s.Run.IsPending() || dispatch.IsRemote(s.Run) {
		turn = r.Line.Begin(r.ticketOf(ctx, s.Run))
		resolver.Turn, resolver.RetryBefore = turn, s.Now.Add(-retryDelay)
	} else {
		r.Line.Leave(runs.KeyOf(s.Run))
	}
	sizer := newSizer(resolver, r.Policy, m.Family)
	podSets, err := r.sizeWith(ctx, sizer, s, m)
	if turn != nil && turn.End() && failure.InProgress(err) {
		return nil, sizer.Intent, failure.ErrInLine
	} else if err != nil {
		return nil, sizer.Intent, err
	}
	return podSets, sizer.Intent, r.dropMissingPriorityClasses(ctx, podSets)
}

func (r *Sizer) sizeWith(ctx context.Context, sizer *sizer, s *plan.State, m *observe.Memory) ([]kueue.PodSet, error) {
	run := s.Run
	// A run that cannot start must hold no quota.
	if err := r.Abilities.Check(ctx); err != nil {
		return nil, err
	}
	env, err := r.Environment(ctx, run, m)
	if err != nil {
		return nil, err
	}
	sizer.reservation = s.Reservation
	if s.Reservation == tekton.RunOnly && !dispatch.IsRemote(run) {
		return sizer.sizeRunOnly(ctx, &env, s)
	}
	tektonConfig, err := r.Installation.TektonConfig(ctx)
	if err != nil {
		return nil, err
	}
	ctx = config.ToContext(ctx, tektonConfig)
	if dispatch.IsRemote(run) {
		// A definition that cannot travel is reported before the run holds quota anywhere.
		if _, err := sizer.resolver.Inline(ctx); err != nil {
			return nil, err
		}
		if s.Reservation == tekton.RunOnly {
			return sizer.sizeRunOnly(ctx, &env, s)
		}
	}
	_, podSets, err := sizer.size(ctx, &env, s)
	if err == nil {
		s.Durations = r.History.Of(history.KeyOf(run, s.Graph))
	}
	return podSets, err
}

// MayHaveFinally is false only for a run whose pipeline can be read now, and has no finally task.
func (r *Sizer) MayHaveFinally(ctx context.Context, run *tektonv1.PipelineRun) bool {
	tektonConfig, err := r.Installation.TektonConfig(ctx)
	if err != nil {
		return true
	}
	tasks, err := (&resolve.Resolver{Cache: r.Tekton, API: r.API, Writer: r.Client, Run: run}).Pipeline(config.ToContext(ctx, tektonConfig))
	return err != nil || slices.ContainsFunc(tasks, func(task sizing.Task) bool { return task.Finally })
}

// dropMissingPriorityClasses lets a run start whose Pods name a class that does not exist. Its tasks then fail as they do with no queue.
func (r *Sizer) dropMissingPriorityClasses(ctx context.Context, podSets []kueue.PodSet) error {
	for i := range podSets {
		if name := &podSets[i].Template.Spec.PriorityClassName; *name != "" {
			if err := r.Client.Get(ctx, client.ObjectKey{Name: *name}, &schedulingv1.PriorityClass{}); apierrors.IsNotFound(err) {
				*name = ""
			} else if err != nil {
				return err
			}
		}
	}
	return nil
}
