package simulate

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/internal/replay"
)

// Figures describes what happened to the runs, in the recorded cluster or in one replay.
type Figures struct {
	// MakespanSeconds is the time from the creation of the first run to the end of the last.
	MakespanSeconds float64 `json:"makespanSeconds"`
	// Wait is from a run's creation to its first task, and RunTime from then to its end.
	Wait    Spread `json:"waitSeconds"`
	RunTime Spread `json:"runSeconds"`
	// Peak and Mean are what the Pods of tasks request together.
	Peak corev1.ResourceList `json:"peak"`
	Mean corev1.ResourceList `json:"mean"`
	// NeverFit counts the runs that are in none of the other figures, because they cannot fit the quota.
	NeverFit        int    `json:"neverFit"`
	NeverFitExample string `json:"neverFitExample,omitempty"`

	// These are for the plots. Each point is the most in its slice of the makespan.
	demand map[corev1.ResourceName][]float64
	waits  []float64
	// byPipeline has the waits of each pipeline.
	byPipeline map[string]Spread
}

// Spread is in seconds.
type Spread struct {
	Mean float64 `json:"mean"`
	P50  float64 `json:"p50"`
	P95  float64 `json:"p95"`
	Max  float64 `json:"max"`

	sorted []time.Duration
}

const plotPoints = 300

func spreadOf(times []time.Duration) Spread {
	slices.Sort(times)
	s := Spread{sorted: times}
	for _, each := range times {
		s.Mean += each.Seconds() / float64(len(times))
	}
	s.Mean, s.P50, s.P95, s.Max = rounded(s.Mean), rounded(s.percentile(50).Seconds()), rounded(s.percentile(95).Seconds()), rounded(s.percentile(100).Seconds())
	return s
}

func rounded(value float64) float64 { return math.Round(1000*value) / 1000 }

func (s Spread) percentile(percent float64) time.Duration {
	if len(s.sorted) == 0 {
		return 0
	}
	return s.sorted[max(0, int(math.Ceil(float64(len(s.sorted))*percent/100))-1)]
}

// measure takes the outcome of each run, and what the Pods of each task of a run count as.
func measure(all *sizedRuns, outcomes []replay.Outcome, requests func(*sized) []corev1.ResourceList) Figures {
	f := Figures{Peak: corev1.ResourceList{}, Mean: corev1.ResourceList{}, demand: map[corev1.ResourceName][]float64{}, waits: make([]float64, plotPoints), byPipeline: map[string]Spread{}}
	var end time.Duration
	for _, outcome := range outcomes {
		end = max(end, outcome.Ended)
	}
	origin := all.runs[0].At
	slice := func(at time.Duration) int {
		return min(plotPoints-1, int(plotPoints*float64(at-origin)/float64(max(1, end-origin))))
	}
	var waits, runTimes []time.Duration
	byPipeline, amounts := map[string][]time.Duration{}, map[*sized]map[corev1.ResourceName][]float64{}
	for i, outcome := range outcomes {
		run, size := all.traced[i], all.sizes[i]
		if outcome.Ended == replay.Never {
			f.NeverFit, f.NeverFitExample = f.NeverFit+1, cmp.Or(f.NeverFitExample, run.String())
			continue
		}
		wait, pipeline := outcome.Started-all.runs[i].At, run.Namespace+"/"+run.filing.Pipeline
		waits, runTimes, byPipeline[pipeline] = append(waits, wait), append(runTimes, outcome.Ended-outcome.Started), append(byPipeline[pipeline], wait)
		if f.waits[slice(all.runs[i].At)] = max(f.waits[slice(all.runs[i].At)], wait.Seconds()); amounts[size] == nil {
			amounts[size] = amountsOf(requests(size))
			for name := range amounts[size] {
				f.demand[name] = nil
			}
		}
	}
	f.MakespanSeconds, f.Wait, f.RunTime = rounded(max(0, end-origin).Seconds()), spreadOf(waits), spreadOf(runTimes)
	for pipeline, waits := range byPipeline {
		f.byPipeline[pipeline] = spreadOf(waits)
	}
	for _, name := range slices.Collect(maps.Keys(f.demand)) {
		var changes []change
		var area float64
		for i, outcome := range outcomes {
			for _, pod := range outcome.Pods {
				if each := amounts[all.sizes[i]][name]; each != nil && each[pod.Task] > 0 && pod.To > pod.From {
					changes, area = append(changes, change{pod.From, each[pod.Task]}, change{pod.To, -each[pod.Task]}), area+each[pod.Task]*(pod.To-pod.From).Seconds()
				}
			}
		}
		f.demand[name] = highest(changes, slice)
		f.Peak[name], f.Mean[name] = quantityOf(name, slices.Max(f.demand[name])), quantityOf(name, area/max(1, f.MakespanSeconds))
	}
	return f
}

// amountsOf returns what each task requests, by resource.
func amountsOf(requests []corev1.ResourceList) map[corev1.ResourceName][]float64 {
	amounts := map[corev1.ResourceName][]float64{}
	for task, list := range requests {
		for name, amount := range list {
			if amounts[name] == nil {
				amounts[name] = make([]float64, len(requests))
			}
			amounts[name][task] = amount.AsApproximateFloat64()
		}
	}
	return amounts
}

type change struct {
	at     time.Duration
	amount float64
}

// highest returns the highest sum of the changes in each slice of time. What ends at a time is gone before anything starts then.
func highest(changes []change, slice func(time.Duration) int) []float64 {
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.amount, b.amount)) })
	points := make([]float64, plotPoints)
	var sum float64
	for i, c := range changes {
		if sum += c.amount; i+1 < len(changes) && changes[i+1].at > c.at {
			for at := slice(c.at); at <= slice(changes[i+1].at-1); at++ {
				points[at] = max(points[at], rounded(sum))
			}
		}
	}
	return points
}
