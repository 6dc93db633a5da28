package replay

import (
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/pace"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
)

// restAfter is how long a run must have no task to run before it counts for nothing in pacing.
const restAfter = 5 * time.Second

// run stands in for the workflow engine and for the controller of one run.
type run struct {
	*world
	*Run
	outcome *Outcome
	queue   *queue
	size    *size
	rank    rank

	// load and smallest are empty unless the run is paced. sum counts the load while it has work to do.
	load, smallest pace.Load
	sum            *pace.Started
	isCounted      bool
	known          forecast.Durations

	own   grant
	tasks []progress
	// guests is what the Pods request that run under the sponsor's quota, and guestPods how many they are.
	guests    map[corev1.ResourceName]int64
	guestPods int
	// unfinished counts the tasks that have not ended, and busy those of them that are ready or nearly so.
	unfinished, busy int
}

// progress is the state of one task.
type progress struct {
	// before counts the tasks that it still waits for.
	before  int
	isReady bool
	// These count its Pods. One that is in line has not started.
	inLine, started, ended int
	// spare is its reserved quota that no Pod uses.
	spare []grant
}

func (w *waiter) isWaiting() bool { return w.tasks[w.task].inLine > 0 }

func (r *run) arrive() {
	r.tasks, r.unfinished = make([]progress, len(r.Tasks)), len(r.Tasks)
	if r.size.isPaced || r.ShortestFirst {
		if f := r.forecast(); r.ShortestFirst {
			r.rank.place += f.Delay(func(task string) float64 {
				if podSet := utilpodset.FindPodSetByName(taskquota.TaskPodSets(r.Workload.Spec.PodSets), kueue.PodSetReference(task)); podSet != nil {
					return new(taskquota.Requests(podSet)).Cpu().AsApproximateFloat64()
				}
				return 0
			})
		}
	}
	if !r.Admitted {
		r.queue.runs.add(&waiter{run: r, size: r.size})
		return
	}
	reserved := make([][]grant, len(r.Tasks))
	for i, t := range r.size.tasks {
		for j := 0; j < min(t.reserved, len(r.Tasks[i].Pods)) && !r.size.isPaced; j++ {
			reserved[i] = append(reserved[i], r.queue.seize(t.need))
		}
	}
	r.admit(r.queue.seize(r.size.own), reserved, 0)
}

// forecast sets the load. It counts the whole run where its durations are known, and otherwise the tasks that are left.
func (r *run) forecast() forecast.Forecast {
	r.known = r.History.Of(r.Pipeline, r.Start.Add(r.now))
	pods := make(map[string]int32, len(r.Graph))
	for i, task := range r.Graph {
		if pods[task.Name] = int32(r.size.tasks[i].atOnce); r.known == nil {
			pods[task.Name] = int32(min(r.size.tasks[i].atOnce, len(r.Tasks[i].Pods)-r.tasks[i].ended))
		}
	}
	f := forecast.Of(r.Graph, pods, r.known)
	if r.size.isPaced {
		wasCounted := r.isCounted
		r.count(false)
		r.load, r.smallest = r.size.profile.Load(r.Snapshot, r.size.info, f.MeanPods())
		// Whole numbers leave nothing behind when they are taken out of a sum.
		for pool, amount := range r.load {
			r.load[pool] = math.Ceil(amount)
		}
		r.count(wasCounted)
	}
	return f
}

// count adds the run's load to that of its queue, or takes it out.
func (r *run) count(counts bool) {
	if counts == r.isCounted {
		return
	}
	r.isCounted = counts
	for pool, amount := range r.load {
		if !counts {
			amount = -amount
		}
		if r.sum.Load[pool] += amount; r.sum.Load[pool] == 0 {
			delete(r.sum.Load, pool)
		}
	}
}

func (r *run) admit(own grant, reserved [][]grant, latency time.Duration) {
	r.own, r.outcome.Started, r.sum = own, r.now, r.queue.sumOf(r.Priority)
	if r.size.isPaced {
		r.queue.busyAt = r.now
	}
	if r.size.isPaced && r.known == nil {
		r.forecast()
	}
	for i, t := range r.size.tasks {
		r.tasks[i].before, r.tasks[i].spare = t.before, reserved[i]
	}
	for i, t := range r.size.tasks {
		if t.before == 0 {
			r.reach(i, latency)
		}
	}
	if len(r.Tasks) == 0 {
		r.later(r.Tail, r.end)
	}
	r.count(r.busy > 0)
}

func (r *run) later(delay time.Duration, do func()) {
	c := r.queue.cohort
	c.underWay++
	r.after(delay, c, func() { c.underWay--; do() })
}

// reach is for a task that has no more tasks to wait for.
func (r *run) reach(index int, latency time.Duration) {
	task := &r.Tasks[index]
	if len(task.Pods) > 0 && task.Running == 0 {
		latency += r.Ask
	}
	isSoon := task.Delay < restAfter
	if isSoon {
		r.busy++
	}
	r.later(latency+task.Delay, func() {
		if !isSoon {
			r.busy++
			r.count(true)
		}
		t := &r.tasks[index]
		for t.isReady = true; t.started < task.Running && len(t.spare) == 0; {
			r.startPod(index, r.queue.seize(r.size.tasks[index].need))
		}
		if r.advance(); len(task.Pods) == 0 {
			r.endTask(index)
		}
	})
}

// advance starts the Pods that can use reserved quota, puts the others in line, and gives back what is of no more use.
func (r *run) advance() {
	for i := range r.tasks {
		t, limits := &r.tasks[i], &r.size.tasks[i]
		if !t.isReady {
			continue
		}
		due := len(r.Tasks[i].Pods)
		if limits.atOnce > 0 {
			due = min(due, t.ended+limits.atOnce)
		}
		isLent := i == r.size.sponsor && r.guestPods > 0
		for t.started < due && (!isLent && r.startReserved(i) || r.startGuest(i)) {
		}
		for ; t.started+t.inLine < due; t.inLine++ {
			r.numbers++
			r.queue.tasks.add(&waiter{run: r, task: i, since: r.now, number: r.numbers, size: limits.need})
		}
		if t.started == len(r.Tasks[i].Pods) && len(t.spare) > 0 && !isLent {
			r.release(t.spare...)
			t.spare = nil
		}
	}
}

func (r *run) startReserved(index int) bool {
	t := &r.tasks[index]
	if len(t.spare) == 0 {
		return false
	}
	quota := t.spare[0]
	t.spare = t.spare[1:]
	r.runPod(index, func() { t.spare = append(t.spare, quota) })
	return true
}

// startGuest runs a Pod under the quota of the sponsor, until that task is ready.
func (r *run) startGuest(index int) bool {
	sponsor, cost := r.size.sponsor, r.size.tasks[index].cost
	if sponsor < 0 || r.tasks[sponsor].isReady || len(r.tasks[sponsor].spare) == 0 {
		return false
	}
	for name, amount := range cost {
		if r.guests[name]+amount > r.size.tasks[sponsor].cost[name] {
			return false
		}
	}
	if r.guestPods++; r.guests == nil {
		r.guests = map[corev1.ResourceName]int64{}
	}
	add(r.guests, cost, 1)
	r.runPod(index, func() { r.guestPods--; add(r.guests, cost, -1) })
	return true
}

// startPod takes a Pod whose quota has been taken for it alone.
func (r *run) startPod(index int, quota grant) {
	r.hold(quota, 1)
	r.runPod(index, func() {
		r.later(r.GiveBack, func() { r.hold(quota, -1); r.queue.giveBack(quota) })
	})
}

func (r *run) hold(g grant, sign int64) {
	for i := 0; r.size.isPaced && i < len(g); i++ {
		for fr, amount := range g[i] {
			if r.sum.Holds[fr] = r.sum.Holds[fr].AddInt64(sign * amount.Int64()); r.sum.Holds[fr].CmpInt64(0) == 0 {
				delete(r.sum.Holds, fr)
			}
		}
	}
}

func (r *run) release(grants ...grant) { r.later(r.GiveBack, func() { r.queue.giveBack(grants...) }) }

func (r *run) runPod(index int, free func()) {
	t, pods := &r.tasks[index], r.Tasks[index].Pods
	duration := pods[t.started]
	if t.started, t.inLine = t.started+1, max(0, t.inLine-1); r.outcome.Pods == nil {
		r.outcome.Started = r.now
	}
	r.outcome.Pods = append(r.outcome.Pods, Pod{Task: index, From: r.now, To: r.now + duration})
	r.later(duration, func() {
		t.ended++
		free()
		if r.advance(); t.ended == len(pods) {
			r.endTask(index)
		}
	})
}

func (r *run) endTask(index int) {
	r.unfinished, r.busy = r.unfinished-1, r.busy-1
	for _, next := range r.size.tasks[index].next {
		if r.tasks[next].before--; r.tasks[next].before == 0 {
			r.reach(next, 0)
		}
	}
	if r.size.isPaced && r.known == nil {
		r.forecast()
	}
	if r.count(r.busy > 0); r.unfinished == 0 {
		r.later(r.Tail, r.end)
	}
}

func (r *run) end() {
	r.outcome.Ended, r.outcome.Pods = r.now, slices.Clip(r.outcome.Pods)
	r.release(r.own)
	// A run that was under way has only what was left of its durations.
	if r.Admitted || !r.size.isPaced && !r.ShortestFirst {
		return
	}
	lesson := &forecast.Lesson{Key: r.Pipeline, At: r.Start.Add(r.now), Durations: forecast.Durations{}}
	for i, task := range r.Graph {
		lesson.Tasks = append(lesson.Tasks, task.Name)
		for _, duration := range r.Tasks[i].Pods {
			lesson.Durations[task.Name] += duration / time.Duration(len(r.Tasks[i].Pods))
		}
	}
	r.History.Learn(lesson)
}
