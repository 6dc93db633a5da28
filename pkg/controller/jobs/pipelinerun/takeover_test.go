package pipelinerun

import (
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func TestANewLeaderPutsOffOnlyQueuedRuns(t *testing.T) {
	start := time.Now()
	queued := utiltestingapi.MakeWorkload("queued", "ns").Obj()
	admitted := utiltestingapi.MakeWorkload("admitted", "ns").ReserveQuotaAt(utiltestingapi.MakeAdmission("queue").Obj(), start).Obj()
	c := utiltesting.NewFakeClient(queued, admitted)
	pending := testingrun.MakePipelineRun("run", "ns").SpecStatus(tektonv1.PipelineRunSpecStatusPending).Obj()
	var leader takeover
	for _, tc := range []struct {
		name  string
		run   *tektonv1.PipelineRun
		wl    *kueue.Workload
		after time.Duration
		want  time.Duration
	}{
		{name: "a queued run", run: pending, wl: queued, want: 4 * time.Millisecond},
		{name: "an admitted run", run: pending, wl: admitted},
		{name: "a new run", run: pending},
		{name: "a paused run", run: testingrun.MakePipelineRun("run", "ns").Obj(), wl: queued},
		{name: "a queued run, later", run: pending, wl: queued, after: 4 * time.Millisecond},
	} {
		if got := leader.delay(t.Context(), c, tc.run, tc.wl, start.Add(tc.after)); got != tc.want {
			t.Errorf("%s is put off for %v, want %v", tc.name, got, tc.want)
		}
	}
}
