package simulation

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/supersede"
)

// This file plays what the reconciler does about locks, superseding and pauses.

// RandomWithLocks returns the scenario that Random does, with more runs, and with locks, supersede keys, pauses and restarts.
func RandomWithLocks(seed uint64) *Scenario {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 1)), Scenario: *Random(seed)}
	some := func(oneIn int) (limits locks.Limits) {
		if g.chance(oneIn) {
			limits = locks.Limits{}
			for range pick(g, 1, 1, 2) {
				limits.Add(pick(g, "a", "b", "c"), pick[int32](g, 1, 1, 1, 2))
			}
		}
		return limits
	}
	for _, work := range slices.Clone(g.Work) {
		if work.Name, work.At = work.Name+"again", work.At+g.seconds(0, 10); g.chance(2) {
			g.Work = append(g.Work, work)
		}
	}
	for i := range g.Work {
		work := &g.Work[i]
		work.Locks, work.MaxPods, work.Tasks = some(2), pick[int32](g, 0, 0, 0, 1, 2), slices.Clone(work.Tasks)
		for j := range work.Tasks {
			if work.Tasks[j].Pods > 0 {
				work.Tasks[j].Locks = some(3)
			}
		}
		if g.chance(2) && !slices.ContainsFunc(work.Tasks, func(task Task) bool { return task.Child != nil }) {
			work.Supersede = supersede.NewRule(pick(g, "x", "y"), pick(g, tekton.Cancel, tekton.Finish))
		}
		if g.chance(4) {
			work.PausedFrom = work.At + g.seconds(0, 15)
			work.PausedUntil = work.PausedFrom + g.seconds(1, 30)
		}
	}
	for range g.IntN(4) {
		g.Edits = append(g.Edits, Edit{At: g.seconds(1, 60), ForgetsLocks: true})
	}
	return &g.Scenario
}

func (w *world) newDesk() {
	w.desk = &locks.Desk{Wake: func(_ string, party *locks.Party) { w.wake(party.Name) }}
}

// declare gives a new run its metadata and the record of its locks, and wakes the runs that it may supersede.
func (r *run) declare() {
	run := r.state.Run
	run.ObjectMeta = metav1.ObjectMeta{
		Name: r.Name, UID: types.UID(r.Name), CreationTimestamp: metav1.NewTime(r.clock.Now()), Labels: map[string]string{tekton.HoldTasksLabel: tekton.HoldTasksQueued},
		Annotations: map[string]string{hints.CreatedAtAnnotation: fmt.Sprintf("%09d", len(r.Result.Work))},
	}
	if r.Supersede.Key != "" {
		run.Annotations[tekton.ResolvedSupersedeAnnotation] = r.Supersede.String()
		r.rivals[r.Supersede.Key] = append(r.rivals[r.Supersede.Key], *run)
		for _, rival := range r.rivals[r.Supersede.Key] {
			r.wake(rival.Name)
		}
	}
	record := &locks.Record{Order: plan.Order(run), Tasks: map[string]locks.Limits{}}
	for parent := r.Parent; parent != nil; parent = parent.Parent {
		record.Ancestors, r.Locks = append(record.Ancestors, types.UID(parent.Name)), parent.Locks
	}
	if r.Locks != nil {
		record.Claims = []locks.Claim{{Locks: r.Locks, State: locks.Waiting}}
	}
	for _, task := range r.Tasks {
		if task.Locks != nil {
			record.Tasks[task.Name] = task.Locks
		}
	}
	if r.state.Settings.MaxPods = r.MaxPods; len(record.Claims)+len(record.Tasks) > 0 {
		r.state.Locks = record
	}
}

func (r *run) endIfSuperseded() {
	if by, status := supersede.Decide(r.state.Run, r.rivals[r.Supersede.Key]); by != "" {
		r.SupersededBy, r.state.Run.Spec.Status = by, status
	}
}

// observePause returns when the run is next paused or resumed, or Never.
func (r *run) observePause() time.Duration {
	r.state.Paused = r.PausedFrom <= r.now && r.now < r.PausedUntil
	for _, at := range []time.Duration{r.PausedFrom, r.PausedUntil} {
		if at > r.now {
			return at
		}
	}
	return Never
}

func (r *run) askForLocks() error {
	s := &r.state
	if s.Locks = locks.RecordOf(s.Workload); s.Locks == nil {
		return nil
	}
	var err error
	party := &locks.Party{Record: plan.Claims(s), UID: s.Run.UID, Name: r.Name, Priority: r.Priority}
	s.Locks, s.LockVerdict, err = r.desk.Sync(namespace, party, !plan.Over(s.Run), func() ([]*locks.Party, error) {
		var stored []kueue.Workload
		for _, wl := range r.workloads {
			stored = append(stored, *wl)
		}
		return locks.PartiesOf(stored), nil
	})
	if s.LockVerdict.Deadlock != nil {
		return fmt.Errorf("these wait for each other's locks: %v", s.LockVerdict.Deadlock)
	}
	return err
}

// cancel plays Tekton for a run that was cancelled.
func (p *pipeline) cancel() {
	p.state.Run.Status.MarkFailed(tektonv1.PipelineRunReasonCancelled.String(), "")
	for i := range p.state.TaskRuns {
		if taskRun := &p.state.TaskRuns[i]; !taskRun.IsDone() {
			taskRun.Status.MarkResourceFailed(tektonv1.TaskRunReasonCancelled, errors.New("cancelled"))
		}
	}
	for i := range p.state.TaskPods {
		if pod := &p.state.TaskPods[i]; pod.DeletionTimestamp == nil {
			pod.DeletionTimestamp = &metav1.Time{Time: p.clock.Now().Add(time.Second)}
		}
	}
}
