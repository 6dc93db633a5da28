package plan

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// OwnPlace returns the run's place in line where that is not its Workload's creation, or nil. A run keeps its place while it waits
// only for Kueue or a resolver. It earns none in another queue, or while it cannot be queued, or a tenant could book places ahead.
func OwnPlace(s *State, couldBeQueued bool) *metav1.Time {
	const usualDelay = 3 * time.Second
	switch run, wl := s.Run, s.Workload; {
	case wl != nil && wl.Spec.QueueName != jobframework.QueueNameForObject(run):
		return new(metav1.NewTime(s.Now))
	case wl == nil && couldBeQueued && run.Labels[tekton.HoldTasksLabel] == tekton.HoldTasksQueued && s.Now.Sub(run.CreationTimestamp.Time) > usualDelay:
		return &run.CreationTimestamp
	}
	return nil
}
