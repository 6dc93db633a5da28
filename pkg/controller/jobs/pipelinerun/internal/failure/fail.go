package failure

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/pkg/util/api"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// A run that we fail must look like one that Tekton failed: not Pending, and with a start time. Other tools would show it
// as queued for ever, or never prune it. Tekton refuses to change spec.status once a run has failed, so a Pending run is
// first released, with the failure in an annotation, and failed when Tekton has started it. It gets no quota meanwhile.
// A started run gets the annotation too, because Tekton may overwrite the failure, which must then be written again.

// Fail records a failure for a Finisher, and releases the run if it is Pending. It succeeds once for each run.
func Fail(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, refused *Refusal) error {
	if lonetask.Is(run) {
		return failTaskRun(ctx, c, run, refused)
	}
	// Nobody else writes the status of a hub's run.
	if dispatch.IsRemote(run) && !run.IsPending() {
		return markFailed(ctx, c, run, refused)
	}
	record := api.TruncateConditionMessage(refused.Reason + ": " + refused.Message)
	if run.IsPending() && run.Spec.PipelineRef != nil && !hasStandIn(run) {
		err := clientutil.PatchStatus(ctx, c, run, func() (bool, error) {
			run.Status.PipelineSpec = standInPipeline(run, record)
			return true, nil
		})
		if err != nil {
			return err
		}
	}
	released := run.DeepCopy()
	err := clientutil.Patch(ctx, runs.AsKueue(c), released, func() (bool, error) {
		if released.IsPending() {
			released.Spec.Status = ""
		}
		metav1.SetMetaDataAnnotation(&released.ObjectMeta, tekton.FailureAnnotation, record)
		return true, nil
	})
	if runs.IsRefusal(err) {
		// A run that cannot be released fails as it is.
		return markFailed(ctx, c, run, refused)
	}
	if err == nil {
		released.DeepCopyInto(run)
	}
	return err
}

// failTaskRun needs no record: if Tekton overwrites the failure, the TaskRun is still held, and is refused again.
func failTaskRun(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, refused *Refusal) error {
	taskRun := &tektonv1.TaskRun{ObjectMeta: run.ObjectMeta}
	return clientutil.PatchStatus(ctx, c, taskRun, func() (bool, error) {
		taskRun.Status.MarkResourceFailed(tektonv1.TaskRunReason(refused.Reason), errors.New(api.TruncateConditionMessage(refused.Message)))
		return true, nil
	})
}

const standIn = "kueue-refused"

// standInPipeline keeps Tekton from reading the run's Pipeline and creating its children. No resolver answers for its tasks.
func standInPipeline(run *tektonv1.PipelineRun, record string) *tektonv1.PipelineSpec {
	names := []string{standIn}
	// Tekton checks that these name tasks of the pipeline.
	for _, spec := range run.Spec.TaskRunSpecs {
		names = append(names, spec.PipelineTaskName)
	}
	pipeline := &tektonv1.PipelineSpec{DisplayName: standIn, Description: record}
	for _, name := range names {
		pipeline.Tasks = append(pipeline.Tasks, tektonv1.PipelineTask{Name: name, TaskRef: &tektonv1.TaskRef{ResolverRef: tektonv1.ResolverRef{Resolver: standIn}}})
	}
	return pipeline
}

func hasStandIn(run *tektonv1.PipelineRun) bool {
	return run.Status.PipelineSpec != nil && run.Status.PipelineSpec.DisplayName == standIn
}

// Unfinished returns what the run is being failed for, or nil if its status says that already.
func Unfinished(run *tektonv1.PipelineRun) *Refusal {
	record := run.Annotations[tekton.FailureAnnotation]
	if record == "" && hasStandIn(run) {
		record = run.Status.PipelineSpec.Description
	}
	reason, message, found := strings.Cut(record, ": ")
	// The API server would store half a character as another one, and the status would then never match.
	message = strings.ToValidUTF8(api.TruncateConditionMessage(message), "")
	verdict := run.Status.GetCondition(apis.ConditionSucceeded)
	if !found || verdict.IsTrue() || verdict.IsFalse() && verdict.Reason == reason && verdict.Message == message {
		return nil
	}
	return &Refusal{Reason: reason, Message: message}
}

// Begin fails the run, or takes the first step towards that. It returns when to try again, or 0.
func Begin(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, refused *Refusal) (time.Duration, error) {
	err := Fail(ctx, c, run, refused)
	if err == nil {
		countFailure(refused.Reason)
	}
	return retryOnConflict(err)
}

// Finisher completes the failure of one run. The zero value is ready for use.
type Finisher struct {
	// released is when the run was first seen not to be Pending.
	released time.Time
}

// Step makes the next write for a run that has an unfinished failure. That write wakes the run again.
func (f *Finisher) Step(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, refused *Refusal, now time.Time) (time.Duration, error) {
	if !run.IsPending() && !run.HasStarted() && !dispatch.IsRemote(run) {
		// The status with which Tekton starts the run would overwrite the failure.
		f.released = cmp.Or(f.released, now)
		if left := TektonGrace - now.Sub(f.released); left > 0 {
			return left, nil
		}
	}
	if run.IsPending() || !metav1.HasAnnotation(run.ObjectMeta, tekton.FailureAnnotation) {
		return Begin(ctx, c, run, refused)
	}
	return retryOnConflict(markFailed(ctx, c, run, refused))
}

func retryOnConflict(err error) (time.Duration, error) {
	if apierrors.IsConflict(err) {
		return time.Second, nil
	}
	return 0, client.IgnoreNotFound(err)
}

func markFailed(ctx context.Context, c client.Client, run *tektonv1.PipelineRun, refused *Refusal) error {
	return clientutil.PatchStatus(ctx, c, run, func() (bool, error) {
		// Tekton refuses every later update of a Pending run that has a start time.
		if !run.HasStarted() && !run.IsPending() {
			run.Status.StartTime = new(metav1.Now())
		}
		if hasStandIn(run) {
			run.Status.PipelineSpec = nil
		}
		run.Status.MarkFailed(refused.Reason, "%s", api.TruncateConditionMessage(refused.Message))
		return true, nil
	})
}
