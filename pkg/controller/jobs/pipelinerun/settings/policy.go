package settings

import (
	"cmp"
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation/field"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
)

// Policy is what the admin has chosen for all runs.
type Policy struct {
	configapi.PipelineRunIntegration
	// Elastic says that the PartialPreemption gate is on.
	Elastic bool
}

// ReservationFor returns the reservation of a run with these settings.
// With an error it returns the default, for a run that is past being refused.
func (p *Policy) ReservationFor(s *Settings) (tekton.Reservation, *field.Error) {
	// The manager does not start with a value that is not valid.
	configured, _ := tekton.ParseReservation(p.Reservation)
	fallback := cmp.Or(configured, tekton.Paced)
	var err *field.Error
	chosen := cmp.Or(s.Reservation, fallback)
	if chosen == tekton.RunOnly && configured != tekton.RunOnly && !p.AllowRunOnly {
		chosen, err = fallback, field.Forbidden(annotationsPath.Key(tekton.ReservationAnnotation), fmt.Sprintf(
			"this Kueue does not allow runs whose tasks go uncounted; use %s, or have integrations.pipelineRun.allowRunOnly set in its Configuration", tekton.Paced))
	}
	if !p.Elastic {
		return tekton.AllTasks, err
	}
	return chosen, err
}

// StepRequestsFor returns the first that is named of the run's choice, its Pipeline's and the admin's.
func (p *Policy) StepRequestsFor(run, pipeline *Settings) tekton.StepRequests {
	configured, _ := tekton.ParseStepRequests(p.StepRequests)
	return cmp.Or(run.StepRequests, pipeline.StepRequests, configured, tekton.SumOfSteps)
}

// IsShortestFirst reports whether a run's expected work moves its place in line.
func (p *Policy) IsShortestFirst() bool {
	order, _ := tekton.ParseOrder(p.Order)
	return order == tekton.ShortestFirst
}

// Warnings names the annotations that are valid but have no effect.
func (p *Policy) Warnings(s *Settings) []string {
	if reservation, _ := p.ReservationFor(s); reservation == tekton.RunOnly && s.StepRequests == tekton.LargestStep {
		return []string{fmt.Sprintf("%s has no effect: under the reservation %s, Kueue does not size the tasks", tekton.StepRequestsAnnotation, tekton.RunOnly)}
	}
	if p.Elastic || s.Reservation == "" || s.Reservation == tekton.AllTasks {
		return nil
	}
	return []string{fmt.Sprintf("%s has no effect: without the feature gate PartialPreemption, every run reserves %s", tekton.ReservationAnnotation, tekton.AllTasks)}
}
