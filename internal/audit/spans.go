package audit

import (
	"fmt"
	"slices"
	"time"
)

// Span is the time from the start of a group's first Pod to the end of its last.
type Span struct {
	Group string
	// To is zero while one of the Pods is live.
	From, To time.Time
}

func (s Span) String() string {
	return fmt.Sprintf("%s to %s: %s", s.From.Format(time.StampMicro), s.To.Format(time.StampMicro), s.Group)
}

// Spans returns the span of each group of Pods, the earliest first. A Pod whose group is "" is left out.
func Spans(pods []Pod, groupOf func(Pod) string) []Span {
	var spans []Span
	index := map[string]int{}
	for _, pod := range slices.SortedStableFunc(slices.Values(pods), func(a, b Pod) int { return a.Schedulable.Compare(b.Schedulable) }) {
		group := groupOf(pod)
		// A new meter lists the Pods that have already ended in any order, and times them as it does so. It cannot tell when they ran.
		if group == "" || pod.Schedulable.IsZero() || pod.Ended.Equal(pod.Schedulable) {
			continue
		}
		if i, found := index[group]; !found {
			index[group], spans = len(spans), append(spans, Span{Group: group, From: pod.Schedulable, To: pod.Ended})
		} else if pod.Live() || !spans[i].outlasts(pod.Ended) {
			spans[i].To = pod.Ended
		}
	}
	return spans
}

func (s Span) outlasts(t time.Time) bool { return s.To.IsZero() || s.To.After(t) }

// MostAtOnce returns how many of the spans ever overlapped.
func MostAtOnce(spans []Span) (most int) {
	for _, starting := range spans {
		var count int
		for _, span := range spans {
			if !span.From.After(starting.From) && span.outlasts(starting.From) {
				count++
			}
		}
		most = max(most, count)
	}
	return most
}
