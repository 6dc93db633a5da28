package resolve

import (
	"cmp"
	"errors"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
)

// ErrInProgress says that a resolver has not answered yet.
var ErrInProgress = errors.New("waiting for Tekton's resolvers")

// Error is a reference that is missing or fails.
type Error struct {
	// Reason is the one that Tekton would fail the run with.
	Reason tektonv1.PipelineRunReason
	// Permanent is set if trying again cannot help.
	Permanent bool
	Message   string
}

func (e *Error) Error() string { return e.Message }

// describe says where a failing reference stands. Other errors pass unchanged.
func describe(err error, reason tektonv1.PipelineRunReason, where string) error {
	if failure, ok := errors.AsType[*Error](err); ok {
		return &Error{Reason: reason, Permanent: failure.Permanent, Message: where + ": " + failure.Message}
	}
	return err
}

// combine returns the failing references as one Error, or else the first other error, or else ErrInProgress.
func combine(errs []error) error {
	var failures *Error
	var other, inProgress error
	for _, err := range errs {
		failure, failed := errors.AsType[*Error](err)
		switch {
		case failed && failures == nil:
			failures = failure
		case failed:
			failures.Permanent = failures.Permanent || failure.Permanent
			failures.Message += "\n" + failure.Message
		case errors.Is(err, ErrInProgress):
			inProgress = err
		default:
			other = cmp.Or(other, err)
		}
	}
	if failures != nil {
		return failures
	}
	return cmp.Or(other, inProgress)
}
