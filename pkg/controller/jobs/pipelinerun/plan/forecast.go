package plan

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
)

// This file says what a run is expected to use, and what it has shown about the runs to come.

// forecastNewRun sets what a new Workload tells the scheduler.
func (p *planner) forecastNewRun() {
	if p.Workload != nil || p.Graph == nil || len(p.PodSets) <= taskquota.FirstTask {
		return
	}
	pods, requests := map[string]int32{}, map[string]corev1.ResourceList{}
	for i := taskquota.FirstTask; i < len(p.PodSets); i++ {
		if podSet := &p.PodSets[i]; !p.Skipped.Has(string(podSet.Name)) {
			pods[string(podSet.Name)], requests[string(podSet.Name)] = podSet.Count, sizing.Requests(podSet)
		}
	}
	f := forecast.Of(p.Graph, pods, p.Durations)
	if p.Reservation == tekton.Paced {
		p.Pace = &hints.Pace{MeanPods: f.AtMost(p.Settings.MaxPods).MeanPods()}
		if largest := sizing.Largest(p.PodSets, func(podSet *kueue.PodSet) bool { return pods[string(podSet.Name)] > 0 && sizing.IsOrdinary(podSet) }); largest != nil {
			p.Pace.Largest = largest.Name
		}
	}
	if p.ShortestFirst && !HasStarted(p.State) {
		p.Delay = f.Delay(func(task string) float64 { return new(requests[task]).Cpu().AsApproximateFloat64() })
	}
}

// forecastStartedRun counts the whole run where its durations are known, and otherwise the tasks that are left.
func (p *planner) forecastStartedRun(rests bool) {
	if rests {
		p.MeanPods = hints.MeanPods{}
	}
	if rests || p.Graph == nil {
		return
	}
	expected, pods := hints.PaceOf(p.Workload).MeanPods, map[string]int32{}
	for _, podSet := range taskquota.TaskPodSets(p.PodSets) {
		switch t := p.tasks.get(string(podSet.Name)); {
		case t.skipped:
		case t.listed && p.Durations == nil:
			pods[t.name] = t.counts().Need(podSet.Count)
		case t.listed:
			pods[t.name] = min(podSet.Count, int32(len(t.members)))
		case expected[podSet.Name] > 0:
			pods[t.name] = podSet.Count
		}
	}
	p.MeanPods = forecast.Of(p.Graph, pods, p.Durations).AtMost(p.Settings.MaxPods).MeanPods()
}

// expectsTask reports whether Tekton is about to create a TaskRun, because all that the task comes after has just ended.
func (p *planner) expectsTask() bool {
	if p.Graph == nil {
		return p.Run.Status.PipelineSpec == nil && !p.elapsed(p.admittedAt(), settleTime)
	}
	var ordinary []string
	for _, node := range p.Graph {
		if !node.Finally {
			ordinary = append(ordinary, node.Name)
		}
	}
	return slices.ContainsFunc(p.Graph, func(node forecast.Task) bool {
		if t := p.tasks.get(node.Name); t.listed || t.skipped || p.isDelegated(node.Name) {
			return false
		}
		if node.Finally {
			node.After = ordinary
		}
		since, isDue := p.endOfAll(node.After)
		return isDue && !p.elapsed(since, settleTime)
	})
}

// endOfAll returns when the last of the tasks ended or the run was admitted, and whether they all have ended.
func (p *planner) endOfAll(names []string) (last time.Time, ended bool) {
	last = p.admittedAt()
	for _, name := range names {
		t := p.tasks.get(name)
		if counts := t.counts(); !counts.Complete || counts.Unfinished > 0 {
			return last, false
		}
		for _, m := range t.members {
			// Another node's clock may be ahead.
			if end := endOf(&m.taskRun.Status); end.After(last) && !end.After(p.Now.Add(settleTime)) {
				last = end
			}
		}
	}
	return last, true
}

// FirstFlavors returns the flavor that the queue lists first for each resource.
func FirstFlavors(queue *kueue.ClusterQueue) map[corev1.ResourceName]kueue.ResourceFlavorReference {
	first := map[corev1.ResourceName]kueue.ResourceFlavorReference{}
	for _, group := range queue.Spec.ResourceGroups {
		for _, name := range group.CoveredResources {
			first[name] = group.Flavors[0].Name
		}
	}
	return first
}

// LessonOf returns how long the attempts that succeeded took, from when they had quota.
func LessonOf(s *State, pipeline forecast.Key) forecast.Lesson {
	lesson, ts := forecast.Lesson{Key: pipeline, At: s.Now, Durations: forecast.Durations{}}, groupTasks(s)
	for _, node := range s.Graph {
		var sum, count time.Duration
		for _, m := range ts.get(node.Name).members {
			if m.taskRun != nil && m.taskRun.IsSuccessful() && m.taskRun.Status.StartTime != nil && m.taskRun.Status.CompletionTime != nil {
				began := slices.MaxFunc([]time.Time{m.taskRun.Status.StartTime.Time, m.releasedAt()}, time.Time.Compare)
				sum, count = sum+m.taskRun.Status.CompletionTime.Sub(began), count+1
			}
		}
		if lesson.Tasks = append(lesson.Tasks, node.Name); count > 0 {
			lesson.Durations[node.Name] = sum / count
		}
	}
	return lesson
}
