package tekton

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// CopyToWorkerLabel, when "true" on a Secret, allows copying it to the worker of a run that names it.
const CopyToWorkerLabel = "kueue.x-k8s.io/copy-to-worker"

// RemoteLabel marks a run that is for a worker. Unlike spec.managedBy, it is seen in requests through v1beta1.
const RemoteLabel = "kueue.x-k8s.io/remote"

// The keys of status.annotations on a hub's run.
const (
	// ClusterAnnotation names the MultiKueueCluster that has the run.
	ClusterAnnotation = "kueue.x-k8s.io/cluster"
	// RemoteUIDAnnotation is the UID of the copy there, once the hub has seen it.
	RemoteUIDAnnotation = "kueue.x-k8s.io/remote-uid"
	// DrainedAnnotation says that the hub has paused the copy, and that it holds no quota.
	DrainedAnnotation = "kueue.x-k8s.io/drained"
)

// What a hub and a worker tell each other.
const (
	// DispatchedFromAnnotation is on the copy, and has the form "name/uid" of the hub's run.
	// With the name in it, it means nothing on a child run or a rerun that inherits it.
	DispatchedFromAnnotation = "kueue.x-k8s.io/dispatched-from"
	// PausedByHubAnnotation is on the copy's Workload while the hub's Workload is not admitted.
	PausedByHubAnnotation = "kueue.x-k8s.io/paused-by-hub"
	// WaitsForAnnotation is on the copy's Workload, and repeats the message of WaitingCondition for hubs that do not read that.
	WaitsForAnnotation = "kueue.x-k8s.io/waits-for"
)

// Placement is the answer of the visibility API's pipelineruns/placement.
type Placement struct {
	metav1.TypeMeta `json:",inline"`

	// Remote says that the run is for a worker, and not for this cluster.
	Remote bool `json:"remote"`
	// Cluster names the MultiKueueCluster of a remote run, once it has one.
	Cluster string `json:"cluster,omitempty"`
	// Finished says that the run has ended.
	Finished bool `json:"finished"`
	// Reason and Message are those of the run's condition.
	Reason  string `json:"reason,omitempty"`
	Message string `json:"message,omitempty"`
}
