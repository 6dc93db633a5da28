package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-logr/logr"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/features"
)

var start = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	// quietCycles is how many cycles must change nothing. A blocked head keeps the scheduler busy, and takes turns with others.
	quietCycles = 4
	// mostRounds is far more steps than one second needs, unless something loops.
	mostRounds = 2000
)

// player plays the controller and the Pods of one run or job.
type player interface {
	// step does what is due. It returns when to call it again although its Workload has not changed, or Never.
	step(ctx context.Context) (time.Duration, error)
}

type entry struct {
	*Record
	player player
	due    time.Duration
}

type world struct {
	*manager
	Result
	clock *clocktesting.FakeClock
	now   time.Duration
	// active has the work that has not ended, in the order of submission.
	active []*entry

	shortestFirst bool
	history       forecast.History
	desk          *locks.Desk
	// rivals has the runs of each supersede key, as they were created.
	rivals map[string][]tektonv1.PipelineRun
}

// Play returns what happens in the scenario. It fails if a run's Pods exceed its quota, if a write is not valid, or if something loops.
// The scheduler breaks some ties by chance, so two plays of one scenario can differ.
func Play(ctx context.Context, scenario *Scenario) (*Result, error) {
	if !features.Enabled(features.PartialPreemption) {
		return nil, errors.New("a simulation needs the feature gate PartialPreemption")
	}
	ctx = logr.NewContext(ctx, logr.Discard())
	w := &world{clock: clocktesting.NewFakeClock(start), shortestFirst: scenario.ShortestFirst, history: forecast.History{}, rivals: map[string][]tektonv1.PipelineRun{}}
	w.newDesk()
	for pipeline, durations := range scenario.History {
		w.history.Learn(&forecast.Lesson{Key: forecast.Key{Pipeline: pipeline}, At: start, Tasks: slices.Collect(maps.Keys(durations)), Durations: durations})
	}
	var err error
	if w.manager, err = newManager(ctx, &store{
		clock: w.clock, workloads: map[string]*kueue.Workload{}, clusterQueues: map[string]*kueue.ClusterQueue{}, localQueues: map[string]*kueue.LocalQueue{},
	}, scenario); err != nil {
		return nil, err
	}
	w.queues.Demands.Watch(func(wl types.NamespacedName) { w.wake(wl.Name) })
	for next := time.Duration(0); next != Never && next <= scenario.Limit; {
		w.now = next
		w.clock.SetTime(start.Add(w.now))
		if next, err = w.tick(ctx, scenario); err != nil {
			return &w.Result, fmt.Errorf("at %s: %w", w.now, err)
		}
	}
	return &w.Result, nil
}

func sooner(a, b time.Duration) time.Duration {
	if a == Never || b == Never {
		return max(a, b)
	}
	return min(a, b)
}

// tick plays one second, and returns the next in which anything can happen.
func (w *world) tick(ctx context.Context, scenario *Scenario) (time.Duration, error) {
	moves, next := w.moves, w.follow(ctx, scenario)
	// New work comes first, since in Kueue it can take quota before those that were set aside hear of it.
	if err := w.settle(ctx); err != nil {
		return Never, err
	}
	if w.requeue(ctx) > 0 {
		if err := w.settle(ctx); err != nil {
			return Never, err
		}
	}
	for _, at := range []time.Time{w.scheduler.Arbitrate(ctx), w.scheduler.Pace()} {
		if !at.IsZero() {
			next = sooner(next, at.Sub(start))
		}
	}
	w.requeue(ctx)
	if err := w.settle(ctx); err != nil {
		return Never, err
	}
	// The Workloads that pacing has just held back are due again at a time that it did not know before.
	if at := w.scheduler.Pace(); !at.IsZero() {
		next = sooner(next, at.Sub(start))
	}
	if w.requeue(ctx) > 0 {
		next = w.now + time.Second
	}
	if w.moves != moves {
		next = w.now + time.Second
	}
	for _, e := range w.active {
		if e.due != Never {
			next = sooner(next, max(e.due, w.now+time.Second))
		}
	}
	return next, nil
}

// follow submits and edits what is due, and returns when the scenario next has something.
func (w *world) follow(ctx context.Context, scenario *Scenario) time.Duration {
	next := Never
	isDue := func(at time.Duration) bool {
		if at > w.now {
			next = sooner(next, at)
		}
		return at == w.now
	}
	for i := range scenario.Edits {
		if isDue(scenario.Edits[i].At) {
			if w.edit(ctx, &scenario.Edits[i]); scenario.Edits[i].ForgetsLocks {
				w.newDesk()
			}
			for _, e := range w.active {
				e.due = w.now
			}
		}
	}
	for _, work := range scenario.Work {
		if isDue(work.At) {
			w.submit(work, nil)
		}
	}
	for _, stream := range scenario.Streams {
		for at := stream.At; at <= stream.Until; at += stream.Every {
			if isDue(at) && w.waitingCopies(stream.Name) < 2 {
				work := stream.Work
				work.Name, work.At = fmt.Sprint(stream.Name, ".", at), at
				w.submit(work, nil)
			}
		}
	}
	return next
}

func (w *world) waitingCopies(stream string) (count int) {
	for _, e := range w.active {
		if strings.HasPrefix(e.Name, stream+".") && len(e.Pods) < 2 && (len(e.Pods) == 0 || e.Pods[0].Started == Never) {
			count++
		}
	}
	return count
}

func (w *world) submit(work Work, parent *Record) *Record {
	e := &entry{Record: &Record{Work: work, Parent: parent, Started: Never, Ended: Never}, due: w.now}
	switch {
	case len(work.Tasks) == 0:
		e.player = newJob(w, e.Record)
	case work.QueuesPods:
		e.player = &podRun{newPipeline(w, e.Record)}
	default:
		e.player = newRun(w, e.Record)
	}
	w.Work, w.active = append(w.Work, e.Record), append(w.active, e)
	return e.Record
}

// wake goes by the name of a Workload, which is that of its work or of one of its Pods.
func (w *world) wake(name string) {
	name, _, _ = strings.Cut(name, podSeparator)
	if i := slices.IndexFunc(w.active, func(e *entry) bool { return e.Name == name }); i >= 0 {
		w.active[i].due = w.now
	}
}

// settle lets the controllers and the scheduler take turns until none has anything to do.
func (w *world) settle(ctx context.Context) error {
	changed := func(wl *kueue.Workload) {
		if parent := elastic.ParentOf(wl); parent != nil {
			w.wake(parent.Name)
		}
		w.wake(wl.Name)
	}
	for quiet, round := 0, 0; quiet < quietCycles; round++ {
		if round == mostRounds {
			return errors.New("the controllers and the scheduler do not come to rest")
		}
		w.deliver(ctx, changed)
		moves, untried := w.moves, w.queues.Untried()
		var stepped, goesOn bool
		for _, e := range slices.Clone(w.active) {
			if e.due == Never || e.due > w.now {
				continue
			}
			if w.invalid != nil {
				return w.invalid
			}
			due, err := e.player.step(ctx)
			if err != nil {
				return fmt.Errorf("%s: %w", e.Name, err)
			}
			e.due, stepped, goesOn = due, true, goesOn || due == w.now
			w.deliver(ctx, changed)
		}
		w.active = slices.DeleteFunc(w.active, func(e *entry) bool { return e.Ended != Never })
		if w.queues.Untried() > 0 {
			w.scheduler.Cycle(ctx)
		} else if !stepped {
			break
		}
		if quiet++; goesOn || w.moves != moves || w.queues.Untried() != untried {
			quiet = 0
		}
	}
	return w.invalid
}
