package simulate

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"sigs.k8s.io/kueue/fork/internal/replay"
)

// This file joins the runs with their TaskRuns, and works out how long everything took.

// longestRun keeps a wrong date from stretching the replay without end.
const longestRun = 30 * 24 * time.Hour

// trace is what happened, in the order of arrival.
type trace struct {
	start time.Time
	runs  []*tracedRun
	// leftOut and notes count what is not replayed, and what is replayed in part.
	leftOut, notes tally
}

type tracedRun struct {
	*runRecord
	// members has the TaskRuns of each task of the graph.
	members [][]*taskRecord
	// These are as the replay takes and returns them. pods has the Pod of each task, or nil.
	pods   []*podRecord
	tasks  []replay.Task
	tail   time.Duration
	actual replay.Outcome
}

func (g *graph) names() (names []string) {
	for _, task := range slices.Concat(g.Tasks, g.Finally) {
		names = append(names, task.Name)
	}
	return names
}

func sameUID(a, b types.UID) bool { return a == b || a == "" || b == "" }

// distinct keeps the last state of each object, for exports that overlap.
func distinct[T any](all []T, of func(T) *header) []T {
	slices.SortFunc(all, func(a, b T) int {
		x, y := of(a), of(b)
		return cmp.Or(x.created.Compare(y.created), cmp.Compare(x.Namespace, y.Namespace), cmp.Compare(x.Name, y.Name), y.ended.Compare(x.ended))
	})
	return slices.CompactFunc(all, func(a, b T) bool {
		return of(a).NamespacedName == of(b).NamespacedName && of(a).created.Equal(of(b).created)
	})
}

func newTrace(r *records) *trace {
	t := &trace{leftOut: r.leftOut, notes: tally{}}
	taskRuns := distinct(r.taskRuns, func(record *taskRecord) *header { return &record.header })
	runs := distinct(r.runs, func(record *runRecord) *header { return &record.header })
	byName, byChild := map[types.NamespacedName][]*tracedRun{}, map[types.NamespacedName]string{}
	var all []*tracedRun
	for _, record := range runs {
		all = append(all, &tracedRun{runRecord: record})
		byName[record.NamespacedName] = append(byName[record.NamespacedName], all[len(all)-1])
		for _, c := range record.children {
			byChild[types.NamespacedName{Namespace: record.Namespace, Name: c.name}] = record.Name
		}
	}
	for _, record := range taskRuns {
		// A name can be used again once its run is pruned.
		var owner *tracedRun
		for _, run := range byName[types.NamespacedName{Namespace: record.Namespace, Name: cmp.Or(record.run, byChild[record.NamespacedName])}] {
			if sameUID(run.uid, record.runUID) && (owner == nil || !run.created.After(record.created)) {
				owner = run
			}
		}
		if owner == nil && record.lone != nil {
			owner = &tracedRun{runRecord: record.lone}
			all = append(all, owner)
		}
		if owner == nil || !owner.join(record) && owner.isDone && owner.graph != nil {
			t.leftOut.add("TaskRuns whose PipelineRun is not in the input", record.String())
		}
	}
	slices.SortStableFunc(all, func(a, b *tracedRun) int { return a.created.Compare(b.created) })
	samples := samplesOf(all)
	for _, run := range all {
		why := run.flaw()
		if why == "" {
			why = t.fillIn(run, samples)
		}
		if why != "" {
			t.leftOut.add(why, run.String())
			continue
		}
		if t.start = cmp.Or(t.start, run.created); run.graph.HasRules {
			t.notes.add("runs that are replayed without their locks, their supersede key or their limit on Pods", run.String())
		}
		run.measure(t.start)
		t.runs = append(t.runs, run)
	}
	return t
}

// join reports whether the TaskRun is for one of the run's tasks.
func (r *tracedRun) join(record *taskRecord) bool {
	if r.graph == nil {
		return false
	}
	if at := slices.IndexFunc(r.children, func(c child) bool { return c.name == record.Name }); at >= 0 {
		record.task = r.children[at].task
	}
	names := r.graph.names()
	if r.members == nil {
		r.members = make([][]*taskRecord, len(names))
	}
	at := slices.Index(names, record.task)
	if at >= 0 {
		r.members[at] = append(r.members[at], record)
	}
	return at >= 0
}

// flaw says why the run cannot be replayed, or returns "".
func (r *tracedRun) flaw() string {
	switch {
	case !r.isDone:
		return "runs that have not finished"
	case r.graph == nil || r.members == nil && r.children == nil:
		return "runs that ended before they had a task"
	case r.created.Year() < 2000 || r.ended.Year() > 2200 || r.ended.Before(r.created) || r.ended.Sub(r.created) > longestRun:
		return "runs that took more than 30 days, or whose times are missing or out of order"
	}
	return ""
}

type sampleKey struct{ namespace, pipeline, task string }

// samplesOf returns a TaskRun of median length for each task of each pipeline.
func samplesOf(runs []*tracedRun) map[sampleKey]*taskRecord {
	all := map[sampleKey][]*taskRecord{}
	for _, run := range runs {
		for _, member := range slices.Concat(run.members...) {
			if key := (sampleKey{run.Namespace, run.filing.HistoryKey, member.task}); member.pod != nil && member.isDone {
				all[key] = append(all[key], member)
			}
		}
	}
	medians := map[sampleKey]*taskRecord{}
	for key, members := range all {
		slices.SortStableFunc(members, func(a, b *taskRecord) int { return cmp.Compare(a.duration, b.duration) })
		medians[key] = members[len(members)/2]
	}
	return medians
}

// fillIn takes the TaskRuns that were pruned to be like those of other runs. It says why it cannot, or returns "".
func (t *trace) fillIn(r *tracedRun, samples map[sampleKey]*taskRecord) string {
	var filled bool
	for _, c := range r.children {
		if slices.ContainsFunc(r.members, func(members []*taskRecord) bool {
			return slices.ContainsFunc(members, func(member *taskRecord) bool { return member.Name == c.name })
		}) {
			continue
		}
		sample := samples[sampleKey{r.Namespace, r.filing.HistoryKey, c.task}]
		if filled = true; sample == nil || !r.join(&taskRecord{task: c.task, pod: sample.pod, duration: sample.duration}) {
			return "runs whose TaskRuns are not in the input, for them or for any other run of their pipeline"
		}
	}
	if slices.ContainsFunc(slices.Concat(r.members...), func(member *taskRecord) bool { return member.pod == nil && !member.began.IsZero() }) {
		return "runs with a TaskRun that has no taskSpec in its status"
	}
	if filled {
		t.notes.add("runs whose pruned TaskRuns are taken to be like those of other runs", r.String())
	}
	return ""
}

// measure splits the run's time into its Pods and the gaps between them. A gap is Tekton's own delay, or a task with no Pod, such as an approval.
func (r *tracedRun) measure(start time.Time) {
	graph := slices.Concat(r.graph.Tasks, r.graph.Finally)
	r.tasks, r.pods = make([]replay.Task, len(graph)), make([]*podRecord, len(graph))
	r.actual = replay.Outcome{Started: r.ended.Sub(start), Ended: r.ended.Sub(start)}
	within := func(at time.Time) time.Time {
		return r.created.Add(min(max(0, at.Sub(r.created)), r.ended.Sub(r.created)))
	}
	ends := make([]time.Time, len(graph))
	var endOf func(int) time.Time
	endOf = func(i int) time.Time {
		if !ends[i].IsZero() {
			return ends[i]
		}
		// Setting this before the recursion ends it if the tasks form a cycle.
		ends[i] = r.started
		for j := range graph {
			if j < len(r.graph.Tasks) && (i >= len(r.graph.Tasks) || slices.Contains(graph[i].RunAfter, graph[j].Name)) {
				ends[i] = later(ends[i], endOf(j))
			}
		}
		ready, created := ends[i], r.ended
		for _, member := range r.members[i] {
			if member.pod == nil {
				continue
			}
			from, duration := within(cmp.Or(member.began, ready)), min(member.duration, r.ended.Sub(r.created))
			if member.created.Before(created) {
				created = member.created
			}
			r.pods[i], r.tasks[i].Delay = member.pod, max(0, later(created, ready).Sub(ready))
			r.tasks[i].Pods, ends[i] = append(r.tasks[i].Pods, duration), later(ends[i], within(later(member.ended, from.Add(duration))))
			r.actual.Pods = append(r.actual.Pods, replay.Pod{Task: i, From: from.Sub(start), To: from.Sub(start) + duration})
			r.actual.Started = min(r.actual.Started, from.Sub(start))
		}
		return ends[i]
	}
	last := r.started
	for i := range graph {
		last = later(last, endOf(i))
	}
	r.tail, r.members, r.children = max(0, r.ended.Sub(last)), nil, nil
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
