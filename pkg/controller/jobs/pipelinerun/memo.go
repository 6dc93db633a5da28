package pipelinerun

import (
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/expectations"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
)

// memo is what the reconciler remembers about a run. A restart may lose all of it.
type memo struct {
	run     types.UID
	unseen  *expectations.Writes
	isChild bool
	// idleSince is when the plan first had quota to mark as idle.
	idleSince time.Time
	// failingSince is when the run first could not be sized or started.
	failingSince time.Time
	// releasedToFail is when a run with a recorded failure was first seen released.
	releasedToFail time.Time
	// endDueSince is when the run was first seen cancelled or timed out, and not ended.
	endDueSince time.Time
	// frozen says why no status of the run can be written, or is empty. probeAt is when to find out again.
	frozen  string
	probeAt time.Time
	// refusals has the TaskRuns whose last release or cancel was refused.
	refusals map[types.UID]plan.Refusal
	// boundClaims has the PersistentVolumeClaims that were found to have a volume, which they keep.
	boundClaims map[string]sizing.Claim
	// awaitedPods are those that a retry was said to wait for.
	awaitedPods []plan.AwaitedPod
	// told is what was said about the run's wait, said is the last message, and cause is its kind.
	told  told
	said  string
	cause diagnosis.Kind
	// waiting has the tasks whose wait for quota has been reported.
	waiting map[string]*taskWait
	// hasRun says that this manager has seen the run admitted, so that no wait is left from an earlier manager's time.
	hasRun bool
	// queue names the run's ClusterQueue, if that exists.
	queue string
	// paused says that the run's owner was told of a pause, and not yet of its end.
	paused bool
}

func (r *Reconciler) memoOf(run *tektonv1.PipelineRun) *memo {
	key := client.ObjectKeyFromObject(run)
	m, found := r.memos.Get(key)
	if !found || m.run != run.UID {
		m = &memo{run: run.UID, unseen: expectations.New(), refusals: map[types.UID]plan.Refusal{}}
		r.memos.Add(key, m)
	}
	return m
}
