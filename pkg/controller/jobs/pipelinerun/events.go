package pipelinerun

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/util/api"
)

// +kubebuilder:rbac:groups="",resources=events,verbs=list

// told is what has been said during one wait.
type told struct {
	topic   string
	actions sets.Set[string]
	// warnedAt is zero unless the topic is a warning.
	warnedAt time.Time
}

// eventLifetime is how long the API server keeps an event by default. A warning that still holds is then said again.
const eventLifetime = time.Hour

// lapsesIn returns when to say a warning again, or 0.
func (t *told) lapsesIn(now time.Time) time.Duration {
	if t.warnedAt.IsZero() {
		return 0
	}
	return max(0, eventLifetime-now.Sub(t.warnedAt))
}

// lapsesIn returns when to say a warning about the run or one of its tasks again, or 0.
func (m *memo) lapsesIn(now time.Time) time.Duration {
	delay := m.told.lapsesIn(now)
	for _, task := range m.waiting {
		delay = soonest(delay, task.lapsesIn(now))
	}
	return delay
}

// isNews takes note of an event, and reports whether it is worth recording. The scheduler's details
// come and go while a run waits for quota, so each is said once. A warning is news whenever it follows something else.
func (t *told) isNews(eventType, reason, message string, now time.Time) bool {
	action := actionOf(reason, message)
	if warns := eventType == corev1.EventTypeWarning; warns && (t.topic != action || t.lapsesIn(now) == 0) {
		*t = told{topic: action, actions: sets.New[string](), warnedAt: now}
	} else if !warns && t.topic != reason {
		*t = told{topic: reason, actions: sets.New[string]()}
	}
	defer t.actions.Insert(action)
	return !t.actions.Has(action)
}

// event says what the run waits for, unless that has been said. It reports whether it did.
func (r *Reconciler) event(run *tektonv1.PipelineRun, m *memo, eventType, reason, message string) bool {
	if !m.told.isNews(eventType, reason, message, r.clock.Now()) {
		return false
	}
	m.said = message
	return r.recordUnlessInherited(run, m, eventType, reason, message)
}

// recordUnlessInherited does not repeat what an earlier manager said about a wait that still lasts.
func (r *Reconciler) recordUnlessInherited(run *tektonv1.PipelineRun, m *memo, eventType, reason, message string) bool {
	if !m.hasRun && run.CreationTimestamp.Time.Before(r.history.since) {
		actions, action := r.history.actions()[run.UID], actionOf(reason, message)
		if actions.Has(action) {
			actions.Delete(action)
			return false
		}
	}
	r.record(run, eventType, reason, message)
	return true
}

func (r *Reconciler) record(run *tektonv1.PipelineRun, eventType, reason, message string) {
	r.recorder.Eventf(run, nil, eventType, reason, actionOf(reason, message), "%s", api.TruncateEventMessage(message))
}

// actionOf tells events apart, because the recorder folds those that differ only in their message.
func actionOf(reason, message string) string {
	return fmt.Sprintf("%s-%08x", reason, crc32.ChecksumIEEE([]byte(elastic.Gist(message))))
}

// history is what managers said before this one began to lead. It is read once, when first needed.
type history struct {
	begin   sync.Once
	since   time.Time
	actions func() map[types.UID]sets.Set[string]
}

func (h *history) start(api client.Reader, now time.Time) {
	h.begin.Do(func() {
		h.since, h.actions = now, sync.OnceValue(func() map[types.UID]sets.Set[string] { return readActions(api) })
	})
}

// readActions returns what it has if it fails, because an event that is said twice does no harm.
func readActions(api client.Reader) map[types.UID]sets.Set[string] {
	const pageSize, patience = 2000, 10 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	actions := map[types.UID]sets.Set[string]{}
	for next, more := "", true; more; more = next != "" {
		var page corev1.EventList
		if err := api.List(ctx, &page, client.MatchingFields{"involvedObject.kind": gvk.Kind}, client.Limit(pageSize), client.Continue(next)); err != nil {
			ctrl.Log.Error(err, "Reading the events of PipelineRuns")
		}
		for i := range page.Items {
			if event := &page.Items[i]; diagnosis.IsWaitEvent(event) {
				actions[event.InvolvedObject.UID] = sets.New(event.Action).Union(actions[event.InvolvedObject.UID])
			}
		}
		next = page.Continue
	}
	return actions
}
