package report

import (
	"fmt"
	"hash/crc32"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"

	"sigs.k8s.io/kueue/pkg/util/api"
)

// Recorder records events on runs.
type Recorder struct{ Events events.EventRecorder }

// Record records one event.
func (r Recorder) Record(run *tektonv1.PipelineRun, eventType, reason, message string) {
	r.RecordAbout(run, nil, eventType, reason, message)
}

// RecordAbout names a second object in the event.
func (r Recorder) RecordAbout(run *tektonv1.PipelineRun, related runtime.Object, eventType, reason, message string) {
	r.Events.Eventf(run, related, eventType, reason, actionOf(reason, message), "%s", api.TruncateEventMessage(message))
}

// actionOf tells events apart, because the recorder folds those that differ only in their message.
func actionOf(reason, message string) string {
	return fmt.Sprintf("%s-%08x", reason, crc32.ChecksumIEEE([]byte(message)))
}

const (
	// eventLifetime is how long the API server keeps an event by default. A warning that still holds is then recorded again.
	eventLifetime = time.Hour
	// maxDetails bounds the events of a wait that ends by itself, whose details change whenever quota moves.
	maxDetails = 5
	// longestGap is how long a task's wait may be missing and still be the same. It is missing while its top-up is replaced.
	longestGap = 5 * time.Second
)

// recorded has the events of one wait.
type recorded struct {
	// topic is the reason of a wait that ends by itself, or the whole text of a warning.
	topic    string
	messages sets.Set[string]
	// warnedAt is zero unless the topic is a warning.
	warnedAt time.Time
	// pods is the most Pods that have waited.
	pods int32
	// missingSince is zero while the wait lasts.
	missingSince time.Time
}

func (r *recorded) isOver(now time.Time) bool {
	return !r.missingSince.IsZero() && now.Sub(r.missingSince) > longestGap
}

// lapsesIn returns when to record a warning again, or 0.
func (r *recorded) lapsesIn(now time.Time) time.Duration {
	if r.warnedAt.IsZero() || !r.missingSince.IsZero() {
		return 0
	}
	return max(0, eventLifetime-now.Sub(r.warnedAt))
}

// isNews takes note of a wait, and reports whether it is worth an event. A warning is news whenever it follows something else.
func (r *recorded) isNews(wait *Wait, now time.Time) bool {
	if r.isOver(now) {
		*r = recorded{}
	}
	r.missingSince = time.Time{}
	message, topic := wait.String(), wait.Reason+"/"+string(wait.Kind)
	if wait.Warns {
		topic += "/" + message
	}
	if topic != r.topic || wait.Warns && r.lapsesIn(now) == 0 {
		if *r = (recorded{topic: topic, messages: sets.New(message), pods: wait.Pods}); wait.Warns {
			r.warnedAt = now
		}
		return true
	}
	grew := wait.Pods > r.pods
	// A matrix is not reported again as each of its members starts.
	saysLess := wait.Pods < r.pods || wait.Unanswered
	if r.messages.Has(message) || !grew && (saysLess || len(r.messages) >= maxDetails) {
		return false
	}
	r.pods = wait.Pods
	r.messages.Insert(message)
	return true
}
