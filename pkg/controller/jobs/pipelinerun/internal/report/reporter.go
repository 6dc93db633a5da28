package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/pkg/util/api"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Reporter acts on verdicts.
type Reporter struct {
	Recorder
	Client client.Client
	// Resources is the Configuration's, which some explanations depend on.
	Resources configapi.Resources
	// Pending returns the Workloads that wait in a ClusterQueue, in order. It may be nil.
	Pending func(kueue.ClusterQueueReference) []*workload.Info
	history history
	heads   heads
}

// Log is what has been reported about one run. The zero value is ready for use, and a restart may lose all of it.
type Log struct {
	// Wait sums up what the run waits for. It has no kind if there is nothing.
	Wait diagnosis.Finding
	// FailingSince is when the run first could not be sized or started, or zero.
	FailingSince time.Time

	pace pace
	// events is by Wait.Key.
	events map[string]*recorded
	// hasRun says that this manager has seen the run admitted, so that no wait is left from an earlier manager's time.
	hasRun bool
	// paused says that a pause or a resize has been reported, and not yet its end.
	paused bool
}

// Start must be called when the manager begins to lead. Later calls do nothing.
func (r *Reporter) Start(api client.Reader, now time.Time) { r.history.start(api, now) }

// Report says what the run waits for, and fails a run that has nothing left to wait for. It fills in the facts' Queue and
// FailingSince, and may change their Workload. It returns when to look again, or the error to retry on.
func (r *Reporter) Report(ctx context.Context, f *Facts, log *Log) (time.Duration, error) {
	f.FailingSince, f.Queue = log.FailingSince, sync.OnceValue(func() *diagnosis.Queue { return r.readQueue(ctx, f.State.Workload, f.State.Now) })
	v := Decide(ctx, f)
	if log.FailingSince = v.FailingSince; !v.Unchanged {
		log.Wait = summarize(v.Waits)
		r.recordEvents(f, &v, log)
	}
	measure(f, log.Wait.Kind)
	after, err := runs.Soonest(v.RetryAfter, log.lapsesIn(f.State.Now)), v.Err
	if v.Fail != nil {
		return failure.Begin(ctx, r.Client, f.State.Run, v.Fail)
	}
	if wl := f.State.Workload; wl != nil && !v.Unchanged {
		delay, conditionErr := log.pace.syncCondition(ctx, r.Client, wl, log.Wait, f.State.Now)
		after, err = runs.Soonest(after, delay), errors.Join(err, conditionErr)
	}
	return after, err
}

// readQueue returns nil if the queue cannot be read. The scheduler's message then stands alone.
func (r *Reporter) readQueue(ctx context.Context, wl *kueue.Workload, now time.Time) *diagnosis.Queue {
	queue, _ := diagnosis.ReadQueue(ctx, r.Client, wl.Namespace, wl.Spec.QueueName)
	if queue != nil {
		queue.Resources, queue.Head = r.Resources, r.headBefore(ctx, wl, queue.Cluster, now)
	}
	return queue
}

func (r *Reporter) recordEvents(f *Facts, v *Verdict, log *Log) {
	run := f.State.Run
	if v.Runs {
		if log.paused && !dispatch.IsRemote(run) {
			r.Record(run, corev1.EventTypeNormal, reasonResumed, fmt.Sprintf("Admitted again by ClusterQueue %s", f.State.Workload.Status.Admission.ClusterQueue))
		}
		log.paused = false
		// The loop below finds those that are not missing. The others would be news if they came back later.
		maps.DeleteFunc(log.events, func(key string, events *recorded) bool {
			events.missingSince = cmp.Or(events.missingSince, f.State.Now)
			return key == "" || events.isOver(f.State.Now)
		})
	}
	for i := range v.Waits {
		wait := &v.Waits[i]
		events := cmp.Or(log.events[wait.Key], &recorded{})
		utilmaps.Copy(&log.events, map[string]*recorded{wait.Key: events})
		isNew := events.isNews(wait, f.State.Now) && r.recordUnlessInherited(f, wait, log)
		if counter := pauseCounters[wait.Reason]; counter != nil {
			if isNew && !log.paused {
				counter.WithLabelValues(f.QueueName).Inc()
			}
			log.paused = true
		}
	}
	log.hasRun = log.hasRun || v.Runs
}

var pauseCounters = map[string]*prometheus.CounterVec{reasonPaused: metrics.Pauses, diagnosis.ReasonResizing: metrics.Resizes}

// recordUnlessInherited does not repeat what an earlier manager recorded about a wait that still lasts.
func (r *Reporter) recordUnlessInherited(f *Facts, wait *Wait, log *Log) bool {
	run, message := f.State.Run, wait.String()
	if wait.Kind == diagnosis.QueueHead {
		message = wait.NamingHead(f.Queue()).String()
	}
	if !log.hasRun && run.CreationTimestamp.Time.Before(r.history.since) {
		if actions, action := r.history.actions()[run.UID], actionOf(wait.Reason, wait.String()); actions.Has(action) {
			actions.Delete(action)
			return false
		}
	}
	eventType := corev1.EventTypeNormal
	if wait.Warns {
		eventType = corev1.EventTypeWarning
	}
	// The action leaves out the head, which another manager may find to be another.
	r.Events.Eventf(run, nil, eventType, wait.Reason, actionOf(wait.Reason, wait.String()), "%s", api.TruncateEventMessage(message))
	return true
}

// lapsesIn returns when to record a warning about the run or one of its tasks again, or 0.
func (l *Log) lapsesIn(now time.Time) (delay time.Duration) {
	for _, events := range l.events {
		delay = runs.Soonest(delay, events.lapsesIn(now))
	}
	return delay
}
