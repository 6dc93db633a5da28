package tekton

import (
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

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
	for _, reservation := range []Reservation{AllTasks, LargestTask, OnDemand, RunOnly} {
		if strings.EqualFold(strings.TrimSpace(value), string(reservation)) {
			return reservation, nil
		}
	}
	return "", fmt.Errorf("must be %s, %s, %s or %s", AllTasks, LargestTask, OnDemand, RunOnly)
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
