package pipelinerun

import (
	"context"
	"sync"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/workload"
)

// takeover has a new leader put off the runs that only wait in their queue. With thousands of them, the first
// admission would wait for the CPU that they take, and so would the runs that can start a task or make room.
type takeover struct {
	begin sync.Once
	ends  time.Time
}

// delay returns how long to put a run off, if that is positive. Its Workload may be nil.
func (t *takeover) delay(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun, wl *kueue.Workload, now time.Time) time.Duration {
	// This is about twice as long as Kueue takes to load a Workload into its queue.
	const perWorkload = 2 * time.Millisecond
	t.begin.Do(func() {
		var all kueue.WorkloadList
		// Without the list, nothing is put off.
		_ = c.List(ctx, &all, client.UnsafeDisableDeepCopy)
		t.ends = now.Add(time.Duration(len(all.Items)) * perWorkload)
	})
	if wl == nil || !run.IsPending() || plan.Over(run) || !workload.IsAdmissible(wl) {
		return 0
	}
	return t.ends.Sub(now)
}
