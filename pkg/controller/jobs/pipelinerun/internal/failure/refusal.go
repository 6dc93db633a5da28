// Package failure tells the errors that end a run from those that pass, and fails a run as Tekton would.
package failure

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
)

// The reasons that we fail a run with, besides Tekton's own for references.
const (
	ReasonTooManyTasks      = "TooManyTasks"
	ReasonInvalidAnnotation = "InvalidAnnotation"
	ReasonCannotQueue       = "CouldntQueue"
	ReasonCannotStart       = diagnosis.ReasonCannotStart
	ReasonCannotDispatch    = "CouldntDispatch"
	ReasonDeletedOnWorker   = "DeletedOnWorker"
)

// RetryWindow is how long a queued run may go on failing to be sized or started, unless its own timeout is shorter.
const RetryWindow = 2 * time.Minute

// TektonGrace is how long a run that must fail waits for Tekton to have seen it.
const TektonGrace = 5 * time.Second

// Refusal is a fault of the run itself. It ends the run: at once, or after the retry window if it may pass.
type Refusal struct {
	Reason  string
	Message string
	MayPass bool
}

func (r *Refusal) Error() string { return r.Message }

// AsRefusal returns the refusal that the error amounts to, or nil.
func AsRefusal(err error) *Refusal {
	if unresolved, ok := errors.AsType[*resolve.Error](err); ok {
		return &Refusal{Reason: unresolved.Reason.String(), Message: unresolved.Message, MayPass: !unresolved.Permanent}
	}
	if errors.Is(err, errStartRefused) {
		return &Refusal{Reason: ReasonCannotStart, Message: err.Error(), MayPass: true}
	}
	found, _ := errors.AsType[*Refusal](err)
	return found
}

// LacksPriorityClass reports whether the error is about a priority class that does not exist.
func LacksPriorityClass(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsNotFound(status) && status.ErrStatus.Details != nil && strings.HasSuffix(status.ErrStatus.Details.Kind, "PriorityClass")
}

// errStartRefused marks an answer from the API server that the same request will get again.
var errStartRefused = errors.New("the run cannot be started")

// StartRefused wraps the API server's refusal to release a run.
func StartRefused(err error) error {
	return fmt.Errorf("%w, because the API server refuses to update it; create it again: %w", errStartRefused, err)
}

// SizingReasons are those with which a run fails before it has a size.
var SizingReasons = []string{
	tektonv1.PipelineRunReasonCouldntGetPipeline.String(), tektonv1.PipelineRunReasonCouldntGetTask.String(),
	tektonv1.PipelineRunReasonFailedValidation.String(), ReasonTooManyTasks, ReasonInvalidAnnotation, ReasonCannotQueue,
}

func countFailure(reason string) {
	if slices.Contains(SizingReasons, reason) {
		metrics.SizingFailures.WithLabelValues(reason).Inc()
	}
}

// ErrInLine says that a run waits for its turn at Tekton's resolvers.
var ErrInLine = fmt.Errorf("%w: other runs are ahead", resolve.ErrInProgress)

// InProgress reports whether a resolver has yet to answer.
func InProgress(err error) bool { return errors.Is(err, resolve.ErrInProgress) }

// RetryDelay grows with the time for which a run has been failing. That time is zero if it is not failing.
func RetryDelay(failingSince, now time.Time) time.Duration {
	if failingSince.IsZero() {
		return time.Second
	}
	return min(time.Second+now.Sub(failingSince)/4, 15*time.Second)
}
