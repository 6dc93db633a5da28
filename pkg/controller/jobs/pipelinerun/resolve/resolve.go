// Package resolve finds the Pipeline and the Tasks of a run, which Tekton does not do while the run is Pending.
package resolve

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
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
	// Turn, if set, limits the requests that are made.
	Turn Turn
	// StandIn, if set, answers in place of Tekton's resolvers.
	StandIn func(ctx context.Context, resolver tektonv1.ResolverName, params tektonv1.Params, into any) error

	// These are set by Pipeline.
	PipelineLabels, PipelineAnnotations map[string]string
	known                               *variables
}

// Turn is a run's place in the line at Tekton's resolvers.
type Turn interface {
	// Take reports whether the request may be made now, and Return says that it was not made after all.
	Take(resolver, request string) bool
	Return(resolver, request string)
	// SitOut has Take refuse until the run is looked at again.
	SitOut()
	// Excuses reports whether a request's timeout is not the run's fault.
	Excuses(request string, uid types.UID) bool
}

// Pipeline returns the run's ordinary and finally tasks, with params substituted and no specs yet.
// The context must carry Tekton's configuration.
func (r *Resolver) Pipeline(ctx context.Context) ([]sizing.Task, error) {
	pipeline, err := r.pipeline(ctx)
	if err != nil {
		return nil, describe(err, tektonv1.PipelineRunReasonCouldntGetPipeline, "pipelineRef")
	}
	r.PipelineLabels, r.PipelineAnnotations = pipeline.Labels, pipeline.Annotations
	spec, vars := &pipeline.Spec, runVariables(r.Run, pipeline.Name)
	if err := vars.addDefaults(spec.Params, r.Run.Spec.Params); err != nil {
		return nil, &Error{Reason: tektonv1.PipelineRunReasonFailedValidation, Permanent: true, Message: err.Error()}
	}
	r.known = vars
	var tasks []sizing.Task
	for i, task := range slices.Concat(spec.Tasks, spec.Finally) {
		tasks = append(tasks, sizing.Task{PipelineTask: vars.applyToTask(task), Finally: i >= len(spec.Tasks)})
	}
	return tasks, nil
}

func (r *Resolver) pipeline(ctx context.Context) (*tektonv1.Pipeline, error) {
	if spec := cmp.Or(r.Run.Status.PipelineSpec, r.Run.Spec.PipelineSpec); spec != nil {
		return &tektonv1.Pipeline{ObjectMeta: metav1.ObjectMeta{Name: r.Run.Name}, Spec: *spec}, nil
	}
	if r.Run.Spec.PipelineRef == nil {
		return nil, &Error{Permanent: true, Message: "the run names no pipeline"}
	}
	return r.pipelineOf(ctx, r.Run.Spec.PipelineRef, r.Run.Name, runVariables(r.Run, ""))
}

func (r *Resolver) pipelineOf(ctx context.Context, ref *tektonv1.PipelineRef, base string, vars *variables) (*tektonv1.Pipeline, error) {
	var pipeline tektonv1.Pipeline
	if ref.Resolver == "" {
		return &pipeline, r.local(ctx, "Pipeline", ref.Name, &pipeline)
	}
	request := remote{resolver: ref.Resolver, base: base, params: vars.apply(ref.Params)}
	if tektonv1.RefNameLikeUrl(ref.Name) == nil {
		request.url = vars.applyString(ref.Name)
	}
	return &pipeline, r.resolve(ctx, request, &pipeline)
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
		task.Spec, task.Definition = &found.Spec, &found.ObjectMeta
		return r.local(ctx, "Task", task.TaskRef.Name, &found)
	}
	return r.submit(ctx, r.remoteTask(task.PipelineTask))
}

func (r *Resolver) finishTask(ctx context.Context, task *sizing.Task) error {
	if task.Spec != nil {
		return nil
	}
	var found tektonv1.Task
	task.Spec, task.Definition = &found.Spec, &found.ObjectMeta
	return r.fetch(ctx, r.remoteTask(task.PipelineTask), &found)
}

func (r *Resolver) local(ctx context.Context, kind, name string, into client.Object) error {
	err := r.Cache.Get(ctx, client.ObjectKey{Namespace: r.Run.Namespace, Name: name}, into)
	if apierrors.IsNotFound(err) {
		return &Error{Message: fmt.Sprintf("%s %q not found in namespace %q; create it or correct the name", kind, name, r.Run.Namespace)}
	}
	return err
}
