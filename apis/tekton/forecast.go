package tekton

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Forecast is the subresource "forecast" of a LocalQueue, in the visibility API.
type Forecast struct {
	metav1.TypeMeta `json:",inline"`
	// Runs is by the name of the run's Workload.
	Runs map[string]Expectation `json:"runs"`
}

// Expectation says when one run should start and end, if no further work comes.
type Expectation struct {
	// Position is its place in the line of its ClusterQueue, from 1.
	Position int32 `json:"position,omitempty"`
	// Start is set only for a run that waits for admission.
	Start *metav1.Time `json:"start,omitempty"`
	End   *metav1.Time `json:"end,omitempty"`
	// Unknown says why a time is missing.
	Unknown Unknown `json:"unknown,omitempty"`
	// Behind describes the head of the run's StrictFIFO queue, if that is another Workload.
	Behind string `json:"behind,omitempty"`
}

// Unknown is why a time cannot be forecast.
type Unknown string

// The values of Unknown.
const (
	// NoHistory is for a pipeline that has not run before, or a run that waits mostly for such pipelines.
	NoHistory Unknown = "NoHistory"
	// OtherWork is for a run that needs the quota of Jobs or other work, whose end is not known.
	OtherWork Unknown = "OtherWork"
	// NotInLine is for a run that waits for something other than quota.
	NotInLine Unknown = "NotInLine"
	// DelegatedTask is for a run that has a custom task or a child pipeline, whose durations are not learnt.
	DelegatedTask Unknown = "DelegatedTask"
	// FarBack is for a run that is too far back in a long line.
	FarBack Unknown = "FarBack"
)
