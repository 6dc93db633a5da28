// Package dispatch decides, with no client, what a hub does about a run that is for a worker.
package dispatch

import (
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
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
