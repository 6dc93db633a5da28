package settings

import (
	"strings"
	"testing"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

func TestUnheeded(t *testing.T) {
	for _, tc := range []struct {
		place     Place
		key, want string
	}{
		{OnRun, tekton.LockAnnotation, ""},
		{OnTask, tekton.RequestsAnnotationPrefix + "licence", ""},
		{OnTask, tekton.SupersedeAnnotation, "put it on a PipelineRun, or a Pipeline"},
		{OnPipeline, tekton.ReservationAnnotation, "put it on a PipelineRun"},
		{OnTaskRun, tekton.MaxParallelAnnotation, "no effect here"},
		{Nowhere, tekton.LockAnnotation, "a task that has Pods"},
		{OnRun, "kueue.x-k8s.io/queue-name", "metadata.labels"},
		{OnRun, "kueue.x-k8s.io/locks", "did you mean kueue.x-k8s.io/lock?"},
		{OnRun, "kueue.x-k8s.io/Lock", "did you mean kueue.x-k8s.io/lock?"},
		{OnRun, "kueue.k8s.io/lock", "did you mean kueue.x-k8s.io/lock?"},
		{OnRun, "queue.x-k8s.io/lock", "did you mean kueue.x-k8s.io/lock?"},
		{OnRun, "kueue.x-k8s.io/supercede", "did you mean kueue.x-k8s.io/supersede?"},
		{OnRun, "kueue.x-k8s.io/parent", "did you mean kueue.x-k8s.io/parent-run?"},
		{OnRun, "kueue.x-k8s.io/max_parallel", "did you mean kueue.x-k8s.io/max-parallel?"},
		{OnTask, "kueue.x-k8s.io/requests-gpu", "did you mean kueue.konflux-ci.dev/requests-gpu?"},
		{OnRun, "example.com/lock", ""},
		{OnRun, "sandbox.kueue.x-k8s.io/duration", ""},
		{OnRun, "kueue.x-k8s.io/admission-gated-by", ""},
		{OnRun, tekton.SupersededByAnnotation, ""},
		{OnRun, tekton.HoldTasksLabel, ""},
	} {
		got := strings.Join(Unheeded(tc.place, nil, map[string]string{tc.key: "1"}), "\n")
		if !strings.Contains(got, tc.want) || tc.want == "" && got != "" {
			t.Errorf("%s on %s: got %q, want %q", tc.key, tc.place, got, tc.want)
		}
	}
}
