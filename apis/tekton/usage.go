package tekton

import (
	"encoding/json"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Usage sums up a run that has ended.
type Usage struct {
	// UID is the run's. A copy of the run has the annotation too, until it ends itself.
	UID types.UID `json:"uid"`
	// WaitSeconds is the time until the run started, and TaskWaitSeconds the sum of the times for which its TaskRuns were held.
	WaitSeconds     int64 `json:"waitSeconds"`
	TaskWaitSeconds int64 `json:"taskWaitSeconds"`
	// ResourceSeconds is what its Pods were charged, in cores, bytes or units, times how long they ran.
	ResourceSeconds map[corev1.ResourceName]float64 `json:"resourceSeconds,omitempty"`
}

// UsageOf returns nil unless the PipelineRun or TaskRun has a summary of its own.
func UsageOf(run metav1.Object) *Usage {
	var usage Usage
	if json.Unmarshal([]byte(run.GetAnnotations()[UsageAnnotation]), &usage) != nil || usage.UID != run.GetUID() {
		return nil
	}
	return &usage
}
