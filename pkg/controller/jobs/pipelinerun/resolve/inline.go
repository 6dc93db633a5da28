package resolve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	tektonv1beta1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1beta1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/kmap"
	"knative.dev/pkg/kmeta"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// maxNesting stops Pipelines that refer to each other.
const maxNesting = 5

// inliner replaces the references that would not resolve on another cluster.
type inliner struct {
	*Resolver
	// actions has the StepActions that were looked up by name, with nil for those that do not exist.
	actions map[string]*tektonv1beta1.StepAction
	// replaced counts the references that were inlined.
	replaced int
}

// local reports whether a reference leads to an object in this cluster. The others are left to the
// worker, which can then verify them and record their source. They would also make the run very large.
func local(resolver tektonv1.ResolverName) bool { return resolver == "" || resolver == "cluster" }

// Inline returns a copy of the run, without its status, that needs no Pipeline, Task or StepAction of this cluster.
func (r *Resolver) Inline(ctx context.Context) (*tektonv1.PipelineRun, error) {
	run := &tektonv1.PipelineRun{ObjectMeta: *r.Run.ObjectMeta.DeepCopy(), Spec: *r.Run.Spec.DeepCopy()}
	in := &inliner{Resolver: new(*r), actions: map[string]*tektonv1beta1.StepAction{}}
	in.Run = run
	found, err := in.pipeline(ctx)
	if err != nil {
		return nil, describe(err, tektonv1.PipelineRunReasonCouldntGetPipeline, "pipelineRef")
	}
	if err := in.inlinePipeline(ctx, found, runVariables(run, found.Name), run.Spec.Params, 0); err != nil {
		return nil, err
	}
	ref := run.Spec.PipelineRef
	if ref != nil && !local(ref.Resolver) && in.replaced == 0 {
		return run, nil
	}
	run.Spec.PipelineRef, run.Spec.PipelineSpec = nil, &found.Spec
	if ref != nil {
		metadata := inherited(&found.ObjectMeta)
		run.Labels = kmap.Union(metadata.Labels, run.Labels, map[string]string{pipeline.PipelineLabelKey: found.Name})
		// The hub applies the Pipeline's other settings itself.
		forWorker := utilmaps.FilterKeys(found.Annotations, []string{tekton.MaxParallelAnnotation, tekton.InterruptibleTasksAnnotation})
		if own, errs := settings.Parse(forWorker); len(errs)+len(own.CheckTasks(slices.Concat(found.Spec.Tasks, found.Spec.Finally))) > 0 {
			forWorker = nil
		}
		run.Annotations = kmap.Union(metadata.Annotations, forWorker, run.Annotations)
		// Without this, Tekton overwrites the label with the run's name.
		run.GenerateName = found.Name + "-"
	}
	return run, nil
}

// inherited returns the labels and annotations that Tekton hands down from a definition, less Kueue's: those of the run were validated.
func inherited(definition *metav1.ObjectMeta) tektonv1.PipelineTaskMetadata {
	dropped := func(key string) bool {
		return strings.HasPrefix(key, "kueue.") || key == corev1.LastAppliedConfigAnnotation
	}
	return tektonv1.PipelineTaskMetadata{Labels: kmap.Filter(definition.Labels, dropped), Annotations: kmap.Filter(definition.Annotations, dropped)}
}

func (in *inliner) inlinePipeline(ctx context.Context, found *tektonv1.Pipeline, outer *variables, given tektonv1.Params, depth int) error {
	vars, err := outer.within(found.Spec.Params, given)
	if depth > maxNesting {
		err = fmt.Errorf("pipelines are nested more than %d deep at %q; check that none refers to itself", maxNesting, found.Name)
	}
	if err == nil {
		err = replaceText(&found.Spec, strings.NewReplacer("$(context.pipeline.name)", found.Name).Replace)
	}
	if err != nil {
		return &Error{Reason: tektonv1.PipelineRunReasonFailedValidation, Permanent: true, Message: err.Error()}
	}
	var errs []error
	var embedded, others []*tektonv1.PipelineTask
	for _, tasks := range [][]tektonv1.PipelineTask{found.Spec.Tasks, found.Spec.Finally} {
		for i := range tasks {
			var err error
			task, hadRef := &tasks[i], tasks[i].TaskRef != nil
			if hasPod(task) {
				err = in.inlineTask(ctx, task, vars)
			} else {
				err = in.inlineChild(ctx, task, vars, depth)
			}
			err = describe(err, tektonv1.PipelineRunReasonCouldntGetTask, fmt.Sprintf("task %q", task.Name))
			// Stop at a permanent error. If that is a cycle of child pipelines, going on would follow every path through it.
			if failure, ok := errors.AsType[*Error](err); ok && failure.Permanent {
				return failure
			}
			if errs = append(errs, err); hadRef && task.TaskRef == nil {
				embedded = append(embedded, task)
			} else {
				others = append(others, task)
			}
		}
	}
	if err := combine(errs); err != nil {
		return err
	}
	// The run's Pod templates do not name the tasks of a child.
	run := &tektonv1.PipelineRun{}
	if depth == 0 {
		run = in.Run
	}
	return isolateParams(run, embedded, others, vars)
}

func (in *inliner) inlineChild(ctx context.Context, task *tektonv1.PipelineTask, vars *variables, depth int) (err error) {
	var child *tektonv1.Pipeline
	before := in.replaced
	switch {
	case task.PipelineSpec != nil:
		child = &tektonv1.Pipeline{ObjectMeta: metav1.ObjectMeta{Name: kmeta.ChildName(in.Run.Name, "-"+task.Name)}, Spec: *task.PipelineSpec}
	case task.PipelineRef != nil:
		if child, err = in.pipelineOf(ctx, task.PipelineRef, kmeta.ChildName(in.Run.Name, "-"+task.Name), vars); err != nil {
			return err
		}
		if local(task.PipelineRef.Resolver) {
			in.replaced++
		}
	default:
		return nil
	}
	if err := in.inlinePipeline(ctx, child, vars, task.Params, depth+1); err != nil || in.replaced == before {
		return err
	}
	task.PipelineRef, task.PipelineSpec = nil, &child.Spec
	return nil
}

func (in *inliner) inlineTask(ctx context.Context, task *tektonv1.PipelineTask, vars *variables) (err error) {
	if task.TaskRef == nil {
		return in.inlineSteps(ctx, task, &task.TaskSpec.TaskSpec, vars)
	}
	var found tektonv1.Task
	if applied := vars.applyToTask(*task); applied.TaskRef.Resolver == "" {
		err = in.local(ctx, "Task", applied.TaskRef.Name, &found)
	} else {
		err = in.resolve(ctx, in.remoteTask(applied), &found)
	}
	if err != nil {
		return err
	}
	before := in.replaced
	if local(task.TaskRef.Resolver) {
		in.replaced++
	}
	if err := in.inlineSteps(ctx, task, &found.Spec, vars); err != nil || in.replaced == before {
		return err
	}
	metadata := inherited(&found.ObjectMeta)
	metadata.Labels = kmap.Union(metadata.Labels, map[string]string{pipeline.TaskLabelKey: found.Name})
	task.TaskRef, task.TaskSpec = nil, &tektonv1.EmbeddedTask{Metadata: metadata, TaskSpec: found.Spec}
	return replaceText(&task.TaskSpec.TaskSpec, strings.NewReplacer("$(context.task.name)", found.Name).Replace)
}

// replaceText rewrites an object as JSON. The result shares nothing with the original.
func replaceText[T any](object *T, replace func(string) string) error {
	text, err := json.Marshal(object)
	if err != nil {
		return err
	}
	*object = *new(T)
	return json.Unmarshal([]byte(replace(string(text))), object)
}
