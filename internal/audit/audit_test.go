package audit

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	corev1 "k8s.io/api/core/v1"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	testingpod "sigs.k8s.io/kueue/pkg/util/testingjobs/pod"
)

// Every end-to-end verdict on quota rests on the meter, so it must be able to see an overrun.
func TestMeter(t *testing.T) {
	pod := func(run, cpu string) *testingpod.PodWrapper {
		return testingpod.MakePod(run, "ns").UID(run).Request(corev1.ResourceCPU, cpu).
			Label(pipeline.PipelineRunLabelKey, run).Label(pipeline.PipelineTaskLabelKey, "task")
	}
	var m Meter
	now := time.Now().Add(-time.Hour)
	see := func(pod *testingpod.PodWrapper, gone bool) {
		now = now.Add(time.Second)
		m.record(pod.Obj(), gone, now)
	}
	see(pod("gated", "100").Gate("gate"), false)
	see(pod("a", "1"), false)
	see(pod("a", "1").StatusPhase(corev1.PodRunning), false)
	see(pod("b", "2").Gate("gate"), false)
	see(pod("b", "2"), false)
	see(pod("a", "1").StatusPhase(corev1.PodSucceeded), false)
	see(pod("a", "1").StatusPhase(corev1.PodSucceeded), true)
	see(pod("c", "4"), false)
	see(pod("b", "2"), true)

	want := []any{testingrun.Resources("cpu=4 pods=1"), testingrun.Resources("cpu=6 pods=2"), 2}
	if diff := cmp.Diff(want, []any{m.InUse(), m.Peak(), m.PeakRuns()}); diff != "" {
		t.Errorf("in use, peak and runs (-want +got):\n%s", diff)
	}
}
