// Package forecast works out, with no client, what a workflow can be expected to use. It knows no workflow engine.
package forecast

import (
	"cmp"
	"math"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
)

// Task is a node of a workflow's graph. A Finally task comes after all others.
type Task struct {
	Name    string
	After   []string
	Finally bool
}

// Durations has how long the Pods of some tasks have taken.
type Durations map[string]time.Duration

const (
	// usualDuration stands for that of every task of a workflow that has no history.
	usualDuration = time.Minute
	// DelayPerDoubling and MaxDelay say how far back in line a workflow is moved for its work.
	DelayPerDoubling = 2 * time.Minute
	MaxDelay         = 30 * time.Minute
)

// Forecast is what is expected of one workflow.
type Forecast struct {
	// PodSeconds has the work of each task that has Pods.
	PodSeconds map[string]float64
	// Length is that of the longest chain of tasks.
	Length time.Duration
}

// Of returns the forecast for a graph whose tasks have so many Pods. A task whose duration is not known is taken to be like those that are.
func Of(graph []Task, pods map[string]int32, known Durations) Forecast {
	var sum, count time.Duration
	byName := make(map[string]*Task, len(graph))
	for i := range graph {
		if byName[graph[i].Name] = &graph[i]; known[graph[i].Name] > 0 {
			sum, count = sum+known[graph[i].Name], count+1
		}
	}
	f, durations := Forecast{PodSeconds: map[string]float64{}}, Durations{}
	for name := range byName {
		switch {
		case pods[name] == 0:
			continue
		case known[name] > 0:
			durations[name] = known[name]
		case count > 0:
			durations[name] = sum / count
		default:
			durations[name] = usualDuration
		}
		f.PodSeconds[name] = float64(pods[name]) * durations[name].Seconds()
	}
	ends := Durations{}
	var end func(string) time.Duration
	end = func(name string) time.Duration {
		if _, seen := ends[name]; !seen && byName[name] != nil {
			// Setting this before the recursion ends it if the tasks form a cycle.
			ends[name] = 0
			var begins time.Duration
			for _, earlier := range byName[name].After {
				begins = max(begins, end(earlier))
			}
			ends[name] = begins + durations[name]
		}
		return ends[name]
	}
	var finally time.Duration
	for _, task := range graph {
		if task.Finally {
			finally = max(finally, durations[task.Name])
		} else {
			f.Length = max(f.Length, end(task.Name))
		}
	}
	f.Length += finally
	return f
}

// AtMost returns the forecast where only so many Pods may run at once. 0 means any number.
func (f Forecast) AtMost(pods int32) Forecast {
	var total float64
	for _, work := range f.PodSeconds {
		total += work
	}
	if pods > 0 {
		f.Length = max(f.Length, time.Duration(total/float64(pods)*float64(time.Second)))
	}
	return f
}

// MeanPods keeps three decimals, and rounds up so that no task is lost.
func (f Forecast) MeanPods() hints.MeanPods {
	mean := hints.MeanPods{}
	for name, work := range f.PodSeconds {
		mean[kueue.PodSetReference(name)] = math.Ceil(1000*work/f.Length.Seconds()) / 1000
	}
	return mean
}

// Delay returns that of the workflow, whose tasks request so many CPUs for each Pod. If none requests any, each Pod counts as one.
func (f Forecast) Delay(cpus func(task string) float64) time.Duration {
	var cpuSeconds, podSeconds float64
	for name, work := range f.PodSeconds {
		cpuSeconds, podSeconds = cpuSeconds+work*cpus(name), podSeconds+work
	}
	return Delay(cmp.Or(cpuSeconds, podSeconds))
}

// Delay returns how far back in line so many CPU-seconds of work move a workflow, where the shortest go first.
// It grows with the logarithm, so that it tells workflows apart whether they take seconds or hours.
func Delay(work float64) time.Duration {
	return time.Duration(min(float64(MaxDelay), float64(DelayPerDoubling)*math.Log2(1+work))).Truncate(time.Second)
}
