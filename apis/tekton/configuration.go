package tekton

import (
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
)

// The defaults and limits of integrations.pipelineRun.
const (
	DefaultTimeoutAllowance     = 24 * time.Hour
	MaxTimeoutAllowance         = 2400 * time.Hour
	DefaultUnschedulableTimeout = 3 * time.Minute
)

// ParseReservation ignores letter case and surrounding space.
func ParseReservation(value string) (Reservation, error) {
	return parseOneOf(value, AllTasks, LargestTask, OnDemand, Paced, RunOnly)
}

// ParseStepRequests ignores letter case and surrounding space.
func ParseStepRequests(value string) (StepRequests, error) {
	return parseOneOf(value, SumOfSteps, LargestStep)
}

// ParseOrder ignores letter case and surrounding space.
func ParseOrder(value string) (Order, error) { return parseOneOf(value, OldestFirst, ShortestFirst) }

// ParseWhenStarted ignores letter case and surrounding space.
func ParseWhenStarted(value string) (WhenStarted, error) {
	return parseOneOf(value, Cancel, CancelWithFinally, Finish)
}

func parseOneOf[T ~string](value string, choices ...T) (T, error) {
	var names []string
	for _, choice := range choices {
		if strings.EqualFold(strings.TrimSpace(value), string(choice)) {
			return choice, nil
		}
		names = append(names, string(choice))
	}
	return "", fmt.Errorf("must be %s or %s", strings.Join(names[:len(names)-1], ", "), names[len(names)-1])
}

// ValidateConfiguration checks integrations.pipelineRun, which may be nil.
func ValidateConfiguration(config *configapi.PipelineRunIntegration, path *field.Path) field.ErrorList {
	if config == nil {
		return nil
	}
	var errs field.ErrorList
	if _, err := ParseReservation(config.Reservation); err != nil && config.Reservation != "" {
		errs = append(errs, field.Invalid(path.Child("reservation"), config.Reservation, err.Error()))
	}
	if _, err := ParseStepRequests(config.StepRequests); err != nil && config.StepRequests != "" {
		errs = append(errs, field.Invalid(path.Child("stepRequests"), config.StepRequests, err.Error()))
	}
	if _, err := ParseOrder(config.Order); err != nil && config.Order != "" {
		errs = append(errs, field.Invalid(path.Child("order"), config.Order, err.Error()))
	}
	for name, amount := range ptr.Deref(config.DefaultTaskRequests, nil) {
		switch path := path.Child("defaultTaskRequests").Key(string(name)); {
		case !slices.Contains([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}, name):
			errs = append(errs, field.Invalid(path, name, "is not a resource that every Pod uses; name cpu, memory or ephemeral-storage"))
		case amount.Sign() < 0:
			errs = append(errs, field.Invalid(path, amount.String(), "must not be negative; leave it out to charge none"))
		}
	}
	if ageing := config.Ageing; ageing != nil && ageing.After.Duration <= 0 {
		errs = append(errs, field.Invalid(path.Child("ageing", "after"), ageing.After.Duration.String(), "must be a time of more than 0, such as 30m; leave ageing out to turn it off"))
	}
	if timeout := config.DrainTimeout; timeout != nil && timeout.Duration < 0 {
		errs = append(errs, field.Invalid(path.Child("drainTimeout"), timeout.Duration.String(), "must not be negative; leave it out to let running tasks finish"))
	}
	if retention := config.RemoteRetention; retention != nil && retention.Duration < 0 {
		errs = append(errs, field.Invalid(path.Child("remoteRetention"), retention.Duration.String(), "must not be negative; use 0s to remove a run from its worker as it ends"))
	}
	if allowance := config.TimeoutAllowance; allowance != nil && (allowance.Duration < time.Minute || allowance.Duration > MaxTimeoutAllowance) {
		errs = append(errs, field.Invalid(path.Child("timeoutAllowance"), allowance.Duration.String(), "must be between 1m and 2400h; leave it out for 24h"))
	}
	if timeout := config.UnschedulableTimeout; timeout != nil && timeout.Duration < 0 {
		errs = append(errs, field.Invalid(path.Child("unschedulableTimeout"), timeout.Duration.String(), "must not be negative; use 0s to keep a task on its flavor"))
	}
	return errs
}
