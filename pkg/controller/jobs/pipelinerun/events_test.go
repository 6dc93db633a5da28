package pipelinerun

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestIsNews(t *testing.T) {
	var said told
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
		if got := said.isNews(step.eventType, reasonQueued, step.message); got != step.want {
			t.Errorf("step %d, %q: got %t", i, step.message, got)
		}
	}
}
