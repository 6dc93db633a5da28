package timeouts

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"knative.dev/pkg/apis"
)

func minute(n int) time.Time { return time.Date(2026, 1, 1, 0, n, 0, 0, time.UTC) }

func minutes(n int) *metav1.Duration {
	return &metav1.Duration{Duration: time.Duration(n) * time.Minute}
}

func TestExtendTwiceIsExtendOnce(t *testing.T) {
	timeouts := tektonv1.TimeoutFields{Pipeline: minutes(10), Tasks: minutes(7), Finally: minutes(0)}
	Extend(&timeouts)
	Extend(&timeouts)
	if diff := cmp.Diff(tektonv1.TimeoutFields{Pipeline: minutes(1_200_010), Tasks: minutes(600_007), Finally: minutes(0)}, timeouts); diff != "" {
		t.Errorf("timeouts (-want +got):\n%s", diff)
	}
}

func TestAnAllowanceCanBeTakenOutAgain(t *testing.T) {
	for want, original := range map[int]tektonv1.TimeoutFields{
		70:  {Pipeline: minutes(10)},
		130: {Pipeline: minutes(10), Tasks: minutes(7), Finally: minutes(3)},
		0:   {Pipeline: minutes(0), Tasks: minutes(7)},
	} {
		timeouts := original.DeepCopy()
		// The spec may be a copy of one that an earlier release, or another allowance, has lengthened.
		Extend(timeouts)
		ExtendBy(timeouts, 2400*time.Hour)
		if ExtendBy(timeouts, time.Hour); int(timeouts.Pipeline.Minutes()) != want {
			t.Errorf("the pipeline has %s, want %d minutes", timeouts.Pipeline, want)
		}
		Restore(timeouts)
		if diff := cmp.Diff(&original, timeouts); diff != "" {
			t.Errorf("restored (-want +got):\n%s", diff)
		}
	}
}

func TestARunThatTimesOutSaysOnceHowLongItWaited(t *testing.T) {
	for setting, allowance := range map[string]time.Duration{"timeoutExcludesWait": 0, "timeoutAllowance": time.Hour} {
		run := &tektonv1.PipelineRun{Spec: tektonv1.PipelineRunSpec{Timeouts: &tektonv1.TimeoutFields{Pipeline: minutes(10)}}}
		ExtendBy(run.Spec.Timeouts, allowance)
		run.Status.MarkFailed("PipelineRunTimeout", "late")
		status, _ := NoteWait(run, nil, (&Usage{Waiting: []Span{{minute(1), minute(5)}, {minute(2), minute(6)}}}).Waited())
		if message := status.Conditions[0].Message; !strings.HasPrefix(message, "late. Its tasks waited 5m0s") || !strings.Contains(message, setting) {
			t.Errorf("the message is %s", message)
		}
		run.Status = *status
		if status, _ := NoteWait(run, nil, time.Minute); status != nil {
			t.Errorf("the message becomes %s", status.Conditions[0].Message)
		}
	}
}

func TestCheck(t *testing.T) {
	t.Run("with an allowance", func(t *testing.T) {
		testCheck(t, func(timeouts *tektonv1.TimeoutFields) { ExtendBy(timeouts, time.Hour) })
	})
	t.Run("for a run of an earlier release", func(t *testing.T) { testCheck(t, Extend) })
}

func testCheck(t *testing.T, extend func(*tektonv1.TimeoutFields)) {
	span := func(from, to int) []Span { return []Span{{minute(from), minute(to)}} }
	cases := map[string]struct {
		usage          Usage
		finallyAt, now int
		// want is what Tekton concludes of the pipeline's 10 minutes, the tasks' 7 and the finally tasks' 3.
		want [3]bool
	}{
		"in time":                        {now: 6},
		"a long wait":                    {usage: Usage{Waiting: span(1, 60)}, now: 62},
		"two waits at once count once":   {usage: Usage{Waiting: append(span(1, 5), span(2, 5)...)}, now: 12, want: [3]bool{false, true, false}},
		"a wait while another task runs": {usage: Usage{Waiting: span(0, 60), Running: span(0, 11)}, now: 60, want: [3]bool{true, true, false}},
		"a finally task that waits":      {usage: Usage{Waiting: span(2, 60)}, finallyAt: 2, now: 62},
		"a finally task that is late":    {usage: Usage{Waiting: span(1, 60)}, finallyAt: 60, now: 64, want: [3]bool{false, false, true}},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			run := &tektonv1.PipelineRun{Spec: tektonv1.PipelineRunSpec{Timeouts: &tektonv1.TimeoutFields{Pipeline: minutes(10), Finally: minutes(3)}}}
			extend(run.Spec.Timeouts)
			run.CreationTimestamp, run.Status.StartTime = metav1.NewTime(minute(-5)), new(metav1.NewTime(minute(0)))
			if tc.finallyAt > 0 {
				run.Status.FinallyStartTime = new(metav1.NewTime(minute(tc.finallyAt)))
			}
			original := run.Status.DeepCopy()
			settle := func() {
				for i := range 2 {
					if status, _ := Check(run, &tc.usage, minute(tc.now)); status != nil && i > 0 {
						t.Error("the status changes again")
					} else if status != nil {
						run.Status = *status
					}
				}
			}
			settle()
			ctx, clock := t.Context(), clocktesting.NewFakePassiveClock(minute(tc.now))
			if got := [3]bool{run.HasTimedOut(ctx, clock), run.HaveTasksTimedOut(ctx, clock), run.HasFinallyTimedOut(ctx, clock)}; got != tc.want {
				t.Errorf("timed out: %v, want %v", got, tc.want)
			}
			run.Status.MarkFailed("PipelineRunTimeout", "within %q", run.Spec.Timeouts.Pipeline.Duration.String())
			settle()
			if !run.Status.StartTime.Equal(original.StartTime) || !run.Status.FinallyStartTime.Equal(original.FinallyStartTime) {
				t.Errorf("the start times end as %v and %v", run.Status.StartTime, run.Status.FinallyStartTime)
			}
			if message := run.Status.GetCondition(apis.ConditionSucceeded).Message; tc.want[0] && message != `within "10m0s"` {
				t.Errorf("the message is %s", message)
			}
		})
	}
}
