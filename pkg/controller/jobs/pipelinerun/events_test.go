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
