package performance

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/log"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/simulation"
	"sigs.k8s.io/kueue/pkg/features"
)

var virtualSeeds = flag.Uint64("seeds", 3, "how many backlogs each lane plays on the virtual clock")

func (l lane) work(run *backlogRun) simulation.Work {
	work := simulation.Work{Queue: queueName, At: run.at, Reservation: l.reservation, Pipeline: run.name, QueuesPods: l.stock}
	if l.reservation == tekton.RunOnly {
		work.Requests = corev1.ResourceList{corev1.ResourceCPU: *run.Peak.Cpu()}
	}
	// A task that is skipped still orders those that come after it.
	var after func(string) []string
	after = func(name string) (earlier []string) {
		for other, task := range run.Tasks {
			if !slices.Contains(run.Tasks[name].After, other) && (!run.Tasks[name].Finally || task.Finally) {
				continue
			}
			if task.Pods > 0 {
				earlier = append(earlier, other)
			} else {
				earlier = append(earlier, after(other)...)
			}
		}
		return earlier
	}
	for _, name := range slices.Sorted(maps.Keys(run.Tasks)) {
		task := simulation.Task{Name: name, After: after(name), Pods: int32(run.Tasks[name].Pods), Requests: run.Tasks[name].Requests, Duration: run.durations[name]}
		if l.trims {
			task.Requests = run.largestStep[name]
		}
		if task.Pods > 0 {
			work.Tasks = append(work.Tasks, task)
		}
	}
	return work
}

// play runs the backlog on the virtual clock, up to a time.
func (l lane) play(t *bench, load *backlog, limit time.Duration) *outcome {
	log.SetLogger(logr.Discard())
	features.SetFeatureGateDuringTest(t.B, features.PartialPreemption, true)
	scenario := &simulation.Scenario{Queues: []kueue.ClusterQueue{*load.queue()}, ShortestFirst: l.shortestFirst, Limit: limit}
	for i := range load.runs {
		work := l.work(&load.runs[i])
		work.Name = fmt.Sprint("run-", i)
		scenario.Work = append(scenario.Work, work)
	}
	result, err := simulation.Play(t.Context(), scenario)
	t.must(err)
	var tr trace
	for i, run := range result.Work {
		tr.runs = append(tr.runs, span{run.Started, run.Ended})
		for _, pod := range run.Pods {
			if pod.Started != simulation.Never {
				tr.pods = append(tr.pods, podSpan{span: span{pod.Started, pod.Ended}, run: i, task: pod.Task, cpu: pod.Requests.Cpu().AsApproximateFloat64()})
			}
		}
	}
	return load.measure(&tr, limit)
}

// BenchmarkVirtualBacklog gives the means of several seeds. The lanes whose mean ends are compared play each backlog to its end.
func BenchmarkVirtualBacklog(b *testing.B) {
	pipelines := readPipelines(b)
	playAll := func(b *testing.B, cpus int, lanes ...lane) map[lane]*outcome {
		outcomes := map[lane]*outcome{}
		for _, l := range lanes {
			b.Run(l.name, func(b *testing.B) {
				mean, seeds := &outcome{}, float64(*virtualSeeds)
				for seed := range *virtualSeeds {
					load, limit := newBacklog(pipelines, cpus, seed), 24*time.Hour
					if cpus > backlogCPUs || l != pods && l != shortest {
						limit = load.end()
					}
					o := l.play(newReport(b), load, limit)
					mean.inUse, mean.work, mean.meanEnd = mean.inUse+o.inUse/seeds, mean.work+o.work/seeds, mean.meanEnd+o.meanEnd/seeds
					mean.median, mean.p95 = mean.median+o.median/seeds, mean.p95+o.p95/seeds
				}
				outcomes[l] = mean
				mean.report(b)
			})
		}
		return outcomes
	}
	b.Run("48", func(b *testing.B) {
		outcomes := playAll(b, backlogCPUs, paced, trimmed, shortest, reserved, peaks, pods)
		b.Run("Targets", func(b *testing.B) {
			t := newReport(b)
			if t.compare(outcomes); outcomes[pods] != nil && outcomes[paced] != nil && outcomes[shortest] != nil {
				t.report(outcomes[paced].p95/outcomes[pods].p95, "p95-x-Pod-integration", 1.0/3)
				t.report(outcomes[shortest].meanEnd/outcomes[pods].meanEnd, "mean-end-x-Pod-integration", 0.8)
			}
		})
	})
	b.Run("192", func(b *testing.B) {
		if standard := playAll(b, 4*backlogCPUs, paced, trimmed, peaks, pods)[paced]; standard != nil {
			b.Run("Targets", func(b *testing.B) {
				t := newReport(b)
				t.reportAtLeast(100*standard.inUse, "%-in-use", 93)
				t.report(standard.p95, "p95-x-alone", 1.3)
			})
		}
	})
}
