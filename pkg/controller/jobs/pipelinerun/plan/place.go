package plan

import (
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// usualDelay is how long after its creation a run gets its Workload, at most, if nothing holds it up.
const usualDelay = 3 * time.Second

// Order sorts as the runs were created. A creation time is kept in whole seconds, so the webhook adds a finer one.
func Order(run *tektonv1.PipelineRun) string {
	return run.CreationTimestamp.UTC().Format(time.RFC3339) + " " + hints.CreatedAt(run) + " " + run.Name
}

// OwnPlace returns the run's place in line where that is not its Workload's creation, or nil. A run keeps its place while it waits
// only for Kueue or a resolver. It earns none in another queue, or while it cannot be queued, or a tenant could book places ahead.
func OwnPlace(s *State, couldBeQueued bool) *metav1.Time {
	switch run, wl := s.Run, s.Workload; {
	case wl != nil && wl.Spec.QueueName != jobframework.QueueNameForObject(run):
		return new(metav1.NewTime(s.Now))
	case wl == nil && couldBeQueued && run.Labels[tekton.HoldTasksLabel] == tekton.HoldTasksQueued,
		wl != nil && s.IsOrphan && elastic.IsChild(wl):
		return &run.CreationTimestamp
	}
	return nil
}

// DelayedPlace moves what OwnPlace returned back in line. It counts from the run's creation where it may, so that equal runs keep their order.
func DelayedPlace(s *State, own *metav1.Time, delay time.Duration) *metav1.Time {
	switch {
	case delay == 0:
		return own
	case own != nil:
		return new(metav1.NewTime(own.Add(delay)))
	case s.Now.Sub(s.Run.CreationTimestamp.Time) <= usualDelay:
		return new(metav1.NewTime(s.Run.CreationTimestamp.Add(delay)))
	}
	return new(metav1.NewTime(s.Now.Add(delay)))
}
