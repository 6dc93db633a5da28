package hints

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// PaceAnnotation is on a Workload that starts only when its queue can serve it. It holds a Pace as JSON.
const PaceAnnotation = "kueue.x-k8s.io/pace"

// MeanPods has, for each PodSet that is expected to run, how many of its Pods do so on average over the length of the workflow.
type MeanPods map[kueue.PodSetReference]float64

// Pace is what a workflow is expected to use.
type Pace struct {
	MeanPods MeanPods `json:"meanPods,omitempty"`
	// Largest names a PodSet. The workflow does not start until one Pod of it would fit beside the work that is not paced.
	Largest kueue.PodSetReference `json:"largest,omitempty"`
}

// IsPaced reports whether the Workload has PaceAnnotation.
func IsPaced(wl *kueue.Workload) bool { return metav1.HasAnnotation(wl.ObjectMeta, PaceAnnotation) }

// PaceOf returns the zero Pace if the annotation cannot be read, since an estimate must not hold a Workload up.
func PaceOf(wl *kueue.Workload) (pace Pace) {
	if json.Unmarshal([]byte(wl.Annotations[PaceAnnotation]), &pace) != nil {
		return Pace{}
	}
	return pace
}

// SetPace sets PaceAnnotation.
func SetPace(wl *kueue.Workload, pace *Pace) error {
	value, err := json.Marshal(pace)
	metav1.SetMetaDataAnnotation(&wl.ObjectMeta, PaceAnnotation, string(value))
	return err
}
