// Package resolve finds the Pipeline and the Tasks of a run, which Tekton does not do while the run is Pending.
package resolve

import (
	"context"
	"fmt"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
)

const parallelRequests = 8

// Resolver resolves the references of one run.
type Resolver struct {
	// Cache reads Pipelines, Tasks and our ResolutionRequests. It need not hold a request's data.
	Cache client.Reader
	// API reads a ResolutionRequest whole.
	API    client.Reader
	Writer client.Writer
	Run    *tektonv1.PipelineRun
	// RetryBefore has failed requests that were made before this time replaced.
	RetryBefore time.Time
}

// Pipeline returns the run's ordinary and finally tasks, with params substituted and no specs yet.
// The context must carry Tekton's configuration.
func (r *Resolver) Pipeline(ctx context.Context) ([]sizing.Task, error) {
	name, spec, err := r.pipeline(ctx)
	if err != nil {
		return nil, describe(err, tektonv1.PipelineRunReasonCouldntGetPipeline, "pipelineRef")
	}
	vars := runVariables(r.Run, name)
	if err := vars.addDefaults(spec.Params, r.Run.Spec.Params); err != nil {
		return nil, &Error{Reason: tektonv1.PipelineRunReasonFailedValidation, Permanent: true, Message: err.Error()}
	}
	var tasks []sizing.Task
	for i, task := range slices.Concat(spec.Tasks, spec.Finally) {
		tasks = append(tasks, sizing.Task{PipelineTask: vars.applyToTask(task), Finally: i >= len(spec.Tasks)})
	}
	return tasks, nil
}

func (r *Resolver) pipeline(ctx context.Context) (string, *tektonv1.PipelineSpec, error) {
	ref := r.Run.Spec.PipelineRef
	var pipeline tektonv1.Pipeline
	var err error
	switch {
	case r.Run.Status.PipelineSpec != nil:
		return r.Run.Name, r.Run.Status.PipelineSpec, nil
	case r.Run.Spec.PipelineSpec != nil:
		return r.Run.Name, r.Run.Spec.PipelineSpec, nil
	case ref == nil:
		err = &Error{Permanent: true, Message: "the run names no pipeline"}
	case ref.Resolver == "":
		err = r.local(ctx, "Pipeline", ref.Name, &pipeline)
	default:
		vars := runVariables(r.Run, "")
		request := remote{resolver: ref.Resolver, base: r.Run.Name, params: vars.apply(ref.Params)}
		if tektonv1.RefNameLikeUrl(ref.Name) == nil {
			request.url = vars.applyString(ref.Name)
		}
		if err = r.submit(ctx, request); err == nil {
			err = r.fetch(ctx, request, &pipeline)
		}
	}
	return pipeline.Name, &pipeline.Spec, err
}

// FindSpecs sets the spec of each task that has a Pod, except for those that omit accepts.
// It reports every failing reference at once.
func (r *Resolver) FindSpecs(ctx context.Context, tasks []sizing.Task, omit func(task string) bool) error {
	// No answer is fetched until all are there, or each new one would have the earlier ones fetched again.
	for _, step := range []func(context.Context, *sizing.Task) error{r.startTask, r.finishTask} {
		errs := make([]error, len(tasks))
		workqueue.ParallelizeUntil(ctx, parallelRequests, len(tasks), func(i int) {
			if task := &tasks[i]; hasPod(task.PipelineTask) && !omit(task.Name) {
				errs[i] = describe(step(ctx, task), tektonv1.PipelineRunReasonCouldntGetTask, fmt.Sprintf("task %q", task.Name))
			}
		})
		if err := combine(slices.Concat(errs, []error{ctx.Err()})); err != nil {
			return err
		}
	}
	return nil
}

func hasPod(task *tektonv1.PipelineTask) bool {
	return (task.TaskRef != nil || task.TaskSpec != nil) && !task.TaskRef.IsCustomTask() && !task.TaskSpec.IsCustomTask()
}

func (r *Resolver) startTask(ctx context.Context, task *sizing.Task) error {
	switch {
	case task.TaskRef == nil:
		task.Spec = &task.TaskSpec.TaskSpec
		return nil
	case task.TaskRef.Resolver == "":
		var found tektonv1.Task
		task.Spec = &found.Spec
		return r.local(ctx, "Task", task.TaskRef.Name, &found)
	}
	return r.submit(ctx, r.remoteTask(task.PipelineTask))
}

func (r *Resolver) finishTask(ctx context.Context, task *sizing.Task) error {
	if task.Spec != nil {
		return nil
	}
	var found tektonv1.Task
	task.Spec = &found.Spec
	return r.fetch(ctx, r.remoteTask(task.PipelineTask), &found)
}

func (r *Resolver) local(ctx context.Context, kind, name string, into client.Object) error {
	err := r.Cache.Get(ctx, client.ObjectKey{Namespace: r.Run.Namespace, Name: name}, into)
	if apierrors.IsNotFound(err) {
		return &Error{Message: fmt.Sprintf("%s %q not found in namespace %q; create it or correct the name", kind, name, r.Run.Namespace)}
	}
	return err
}
