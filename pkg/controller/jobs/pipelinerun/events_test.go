package pipelinerun

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestIsNews(t *testing.T) {
	var said told
	now := time.Now()
	for i, step := range []struct {
		eventType, message string
		want               bool
	}{
		{corev1.EventTypeNormal, "cpu, 1 more needed", true},
		{corev1.EventTypeNormal, "cpu, 2 more needed", false},
		{corev1.EventTypeNormal, "memory, 1Gi more needed", true},
		{corev1.EventTypeNormal, "cpu, 1 more needed", false},
		{corev1.EventTypeWarning, "stopped", true},
		{corev1.EventTypeWarning, "stopped", false},
		// The last event must not go on saying that the queue is stopped.
		{corev1.EventTypeNormal, "cpu, 1 more needed", true},
		{corev1.EventTypeWarning, "stopped", true},
	} {
		if got := said.isNews(step.eventType, reasonQueued, step.message, now); got != step.want {
			t.Errorf("step %d, %q: got %t", i, step.message, got)
		}
	}
}

func TestOnlyAWarningIsSaidAgainOnceItsEventIsGone(t *testing.T) {
	for eventType, again := range map[string]bool{corev1.EventTypeNormal: false, corev1.EventTypeWarning: true} {
		var said told
		start := time.Now()
		for _, step := range []struct {
			after time.Duration
			want  bool
		}{{0, true}, {eventLifetime - time.Second, false}, {eventLifetime, again}, {eventLifetime + time.Second, false}} {
			if got := said.isNews(eventType, reasonQueued, "waits", start.Add(step.after)); got != step.want {
				t.Errorf("%s after %s: got %t", eventType, step.after, got)
			}
		}
	}
}

func TestARunIsWokenForItsOldestWarning(t *testing.T) {
	now := time.Now()
	warned := func(ago time.Duration) told { return told{warnedAt: now.Add(-ago)} }
	for name, tc := range map[string]struct {
		memo memo
		want time.Duration
	}{
		"none":      {memo{waiting: map[string]*taskWait{"a": {}}}, 0},
		"the run's": {memo{told: warned(10 * time.Minute)}, 50 * time.Minute},
		"a task's":  {memo{waiting: map[string]*taskWait{"a": {}, "b": {told: warned(time.Minute)}, "c": {told: warned(45 * time.Minute)}}}, 15 * time.Minute},
	} {
		if got := tc.memo.lapsesIn(now); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
}
