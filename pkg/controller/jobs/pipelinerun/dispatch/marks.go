// Package dispatch decides, with no client, what a hub does about a run that is for a worker.
package dispatch

import (
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
)

// IsRemote reports whether the run is for a worker. One that has a worker stays so even if a write through v1beta1 drops its managedBy.
func IsRemote(run *tektonv1.PipelineRun) bool {
	return ptr.Deref(run.Spec.ManagedBy, "") == kueue.MultiKueueControllerName || Cluster(run) != ""
}

// Cluster returns the worker of a hub's run, or "". The Workload's cluster name would not do, because an eviction clears it.
func Cluster(run *tektonv1.PipelineRun) string {
	return run.Status.Annotations[tekton.ClusterAnnotation]
}

// AwaitsWorker reports whether the run is for a worker and has none.
func AwaitsWorker(run *tektonv1.PipelineRun) bool { return IsRemote(run) && Cluster(run) == "" }

// UsesWorkerQuota reports whether a hub's run may have Pods on its worker.
func UsesWorkerQuota(run *tektonv1.PipelineRun) bool {
	_, drained := run.Status.Annotations[tekton.DrainedAnnotation]
	return Cluster(run) != "" && !drained && !run.IsDone()
}

// HoldsLocks reports whether a hub's Workload, which may be nil, holds locks for its run.
func HoldsLocks(wl *kueue.Workload) bool { return locks.RecordOf(wl).Is("", locks.Held) }

// timeToStop is how long the Pods of a deleted run may go on: the grace period of a task's Pod, and time for the worker and its kubelets.
const timeToStop = 45 * time.Second

// LocksLinger returns how much longer the locks of a hub's run must be kept after it was deleted. The hub cannot follow its copy any more.
func LocksLinger(wl *kueue.Workload, deletedAt *metav1.Time, now time.Time) time.Duration {
	if wl == nil || !hints.NeedsAllChecks(wl) || !HoldsLocks(wl) || elastic.Held(wl) == nil {
		return 0
	}
	return max(0, timeToStop-now.Sub(ptr.Deref(deletedAt, metav1.NewTime(now)).Time))
}

// HubUID returns the UID of the hub's run if this is its copy on a worker, or "".
func HubUID(run metav1.Object) types.UID {
	name, uid, _ := strings.Cut(run.GetAnnotations()[tekton.DispatchedFromAnnotation], "/")
	if name != run.GetName() {
		return ""
	}
	return types.UID(uid)
}

// IsCurrentCopy reports whether a worker's run is the one that the hub's run follows.
func IsCurrentCopy(remote metav1.Object, run *tektonv1.PipelineRun) bool {
	seen := run.Status.Annotations[tekton.RemoteUIDAnnotation]
	return HubUID(remote) == run.UID && Cluster(run) != "" && (seen == "" || seen == string(remote.GetUID()))
}
