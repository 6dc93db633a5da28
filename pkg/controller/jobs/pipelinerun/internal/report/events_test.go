package report

import (
	"fmt"
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
)

func queued(message string) *Wait { return &normal(diagnosis.Quota, reasonQueued, message)[0] }

func stopped(message string) *Wait { return &warning(diagnosis.StoppedQueue, reasonQueued, message)[0] }

func task(pods int32, answer string) *Wait {
	wait := queued(fmt.Sprintf("%d Pod(s) %s", pods, answer))
	wait.Pods, wait.Unanswered = pods, answer == ""
	return wait
}

func TestIsNews(t *testing.T) {
	type step struct {
		wait *Wait
		want bool
	}
	for name, steps := range map[string][]step{
		"each detail once": {{queued("cpu"), true}, {queued("cpu"), false}, {queued("memory"), true}, {queued("cpu"), false}},
		"only the first few details": {
			{queued("1"), true}, {queued("2"), true}, {queued("3"), true}, {queued("4"), true}, {queued("5"), true}, {queued("6"), false}, {stopped("stopped"), true},
		},
		// The last event must not go on saying that the queue is stopped.
		"a warning that comes and goes": {{queued("cpu"), true}, {stopped("stopped"), true}, {stopped("stopped"), false}, {queued("cpu"), true}, {stopped("stopped"), true}},
		"a matrix whose members start":  {{task(3, "cpu"), true}, {task(2, "cpu"), false}, {task(1, "memory"), false}, {task(4, "cpu"), true}},
		"an answer that comes and goes": {{task(1, ""), true}, {task(1, "cpu"), true}, {task(1, ""), false}},
	} {
		var events recorded
		for i, step := range steps {
			if got := events.isNews(step.wait, time.Now()); got != step.want {
				t.Errorf("%s, step %d: got %t", name, i, got)
			}
		}
	}
}

func TestOnlyAWarningIsRecordedAgainOnceItsEventIsGone(t *testing.T) {
	for wait, again := range map[*Wait]bool{queued("waits"): false, stopped("waits"): true} {
		var events recorded
		start := time.Now()
		for _, step := range []struct {
			after time.Duration
			want  bool
		}{{0, true}, {eventLifetime - time.Second, false}, {eventLifetime, again}, {eventLifetime + time.Second, false}} {
			if got := events.isNews(wait, start.Add(step.after)); got != step.want {
				t.Errorf("%s after %s: got %t", wait.Kind, step.after, got)
			}
		}
	}
}

func TestARunIsWokenForItsOldestWarning(t *testing.T) {
	now := time.Now()
	warned := func(ago time.Duration) *recorded { return &recorded{warnedAt: now.Add(-ago)} }
	for name, tc := range map[string]struct {
		events map[string]*recorded
		want   time.Duration
	}{
		"none":      {map[string]*recorded{"a": {}}, 0},
		"the run's": {map[string]*recorded{"": warned(10 * time.Minute)}, 50 * time.Minute},
		"a task's":  {map[string]*recorded{"a": {}, "b": warned(time.Minute), "c": warned(45 * time.Minute)}, 15 * time.Minute},
	} {
		if got := (&Log{events: tc.events}).lapsesIn(now); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}

func TestATasksWaitOutlastsTheReplacementOfItsTopUp(t *testing.T) {
	for gap, want := range map[time.Duration]int{time.Second: 1, longestGap + time.Second: 2} {
		recorder, log := &utiltesting.EventRecorder{}, &Log{hasRun: true}
		wait := *queued("cpu")
		wait.Key = "task/a"
		pass := func(at time.Time, waits ...Wait) {
			f := &Facts{State: &plan.State{Now: at, Run: &tektonv1.PipelineRun{}}}
			(&Reporter{Recorder: Recorder{Events: recorder}}).recordEvents(f, &Verdict{Runs: true, Waits: waits}, log)
		}
		pass(now.Add(-time.Hour), wait)
		pass(now)
		pass(now.Add(gap), wait)
		if got := len(recorder.RecordedEvents); got != want {
			t.Errorf("after a gap of %s: got %d events, want %d", gap, got, want)
		}
	}
}
