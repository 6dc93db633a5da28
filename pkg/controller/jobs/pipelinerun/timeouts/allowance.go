package timeouts

import (
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A lengthened timeout says by how much, so that a copy of the spec alone can be restored, and a change of the
// allowance leaves runs in flight as they are. It gains one nanosecond with each minute, far below what users write.
const (
	unit     = time.Minute + time.Nanosecond
	markSize = time.Millisecond
)

// fixedAllowance is what an earlier release added, with no mark. Runs in flight depend on its value.
const fixedAllowance = 10_000 * time.Hour

// ExtendBy lengthens the timeouts by an allowance of whole minutes. It leaves one that is long already, and 0, which means none.
func ExtendBy(timeouts *tektonv1.TimeoutFields, allowance time.Duration) {
	Restore(timeouts)
	for timeout, parts := range partsOf(timeouts) {
		// The pipeline's timeout must cover the sum of the other two.
		if timeouts.Tasks == nil && timeouts.Finally == nil {
			parts = 1
		}
		if timeout.Duration > 0 && timeout.Duration < fixedAllowance {
			timeout.Duration = max(timeout.Truncate(markSize), markSize) + time.Duration(parts*int(allowance.Minutes()))*unit
		}
	}
}

// Extend lengthens the timeouts by 10,000 hours, and the pipeline's by twice that.
//
// Deprecated: use ExtendBy.
func Extend(timeouts *tektonv1.TimeoutFields) {
	for timeout, parts := range partsOf(timeouts) {
		if timeout.Duration > 0 && timeout.Duration < fixedAllowance {
			timeout.Duration += time.Duration(parts) * fixedAllowance
		}
	}
}

// Restore undoes either, for a run that is made from the spec of another. It leaves a timeout that is too long to be one of ours.
func Restore(timeouts *tektonv1.TimeoutFields) {
	for timeout, parts := range partsOf(timeouts) {
		if extra := extraOf(timeout, parts); timeout.Duration%markSize > 0 || timeout.Duration < extra+fixedAllowance/10 {
			timeout.Duration -= extra
		}
	}
}

// partsOf returns the timeouts that are set, with how many allowances each gets.
func partsOf(timeouts *tektonv1.TimeoutFields) map[*metav1.Duration]int {
	parts := map[*metav1.Duration]int{timeouts.Pipeline: 2, timeouts.Tasks: 1, timeouts.Finally: 1}
	delete(parts, nil)
	return parts
}

// extraOf returns by how much a timeout, which may be nil, was lengthened.
func extraOf(timeout *metav1.Duration, parts int) time.Duration {
	if timeout == nil {
		return 0
	}
	extra := time.Duration((timeout.Duration % markSize).Nanoseconds()) * unit
	if extra == 0 {
		extra = time.Duration(parts) * fixedAllowance
	}
	if extra >= timeout.Duration {
		return 0
	}
	return extra
}
