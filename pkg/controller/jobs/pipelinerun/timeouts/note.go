package timeouts

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"knative.dev/pkg/apis"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

const noteStart = "Its tasks waited "

// JustTimedOut reports whether Tekton has ended the run for a timeout, and may still write its status once more.
func JustTimedOut(run *tektonv1.PipelineRun, now time.Time) bool {
	condition := run.Status.GetCondition(apis.ConditionSucceeded)
	return condition.IsFalse() && condition.Reason == tektonv1.PipelineRunReasonTimedOut.String() && now.Sub(condition.LastTransitionTime.Inner.Time) < time.Minute
}

// NoteWait adds to the message of such a run how long it waited, and what setting decides whether that counts.
// It takes and returns the status that the run should have, or nil if it has it. The note is empty if it was there already.
func NoteWait(run *tektonv1.PipelineRun, status *tektonv1.PipelineRunStatus, waited time.Duration) (noted *tektonv1.PipelineRunStatus, note string) {
	if strings.Contains(run.Status.GetCondition(apis.ConditionSucceeded).GetMessage(), noteStart) {
		return status, ""
	}
	note = fmt.Sprintf("%s%s for quota. ", noteStart, waited.Round(time.Second))
	if timeouts := run.Spec.Timeouts; timeouts != nil && extraOf(timeouts.Pipeline, 2)+extraOf(timeouts.Tasks, 1)+extraOf(timeouts.Finally, 1) > 0 {
		note += "Time in which no task ran was left out of its timeout, up to integrations.pipelineRun.timeoutAllowance in Kueue's Configuration"
	} else {
		note += fmt.Sprintf(`To leave such waits out of a run's timeout, create it with the annotation %s: "true", or set integrations.pipelineRun.timeoutExcludesWait in Kueue's Configuration`,
			tekton.TimeoutExcludesWaitAnnotation)
	}
	noted = editable(cmp.Or(status, &run.Status))
	for i := range noted.Conditions {
		if condition := &noted.Conditions[i]; condition.Type == apis.ConditionSucceeded {
			condition.Message += ". " + note
		}
	}
	return noted, note
}
