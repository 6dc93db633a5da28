package performance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/test/harness"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

// This file has the backlog and its measures, which the sandbox and the virtual clock share.

const (
	backlogCPUs = 48
	// backlogRuns is for so many CPUs, and outlasts the window in every lane.
	backlogRuns = 210
	// runsPerSecond is how fast the backlog is submitted.
	runsPerSecond = 2
	window        = 10 * time.Minute
	// overdue is the slowdown from which a run counts although it has not ended.
	overdue = 1.5
)

// lane is one way of running the backlog.
type lane struct {
	name                 string
	reservation          tekton.Reservation
	trims, shortestFirst bool
	// stock is the Pod integration, and unqueued Tekton alone.
	stock, unqueued bool
}

var (
	paced    = lane{name: "Paced", reservation: tekton.Paced}
	trimmed  = lane{name: "PacedLargest", reservation: tekton.Paced, trims: true}
	shortest = lane{name: "ShortestFirst", reservation: tekton.Paced, shortestFirst: true}
	reserved = lane{name: "LargestTask", reservation: tekton.LargestTask}
	peaks    = lane{name: "ExactPeaks", reservation: tekton.RunOnly}
	pods     = lane{name: "PodIntegration", stock: true}
	noQueue  = lane{name: "NoQueue", unqueued: true}
)

// publicPipeline is a fixture that requests CPU.
type publicPipeline struct {
	*harness.Fixture
	name string
	// largestStep is what each task's Pod requests once it is trimmed.
	largestStep map[string]corev1.ResourceList
}

func readPipelines(b *testing.B) (pipelines []*publicPipeline) {
	t := newReport(b)
	names, err := harness.FixtureNames()
	t.must(err)
	if len(names) == 0 {
		b.Skip(harness.NoFixtures)
	}
	for _, name := range names {
		fixture, err := harness.ReadFixture(name)
		t.must(err)
		if fixture.Peak.Cpu().IsZero() {
			continue
		}
		dir := filepath.Join(os.Getenv("PIPELINE_FIXTURES"), name)
		plan := exec.Command(filepath.Join(harness.Root(), "bin", "kueuectl"), "plan", "--local", "-o", "json", "-f", "-", filepath.Join(dir, "definitions.yaml"), filepath.Join(dir, "run.yaml"))
		plan.Stdin = strings.NewReader("{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, integrations: {pipelineRun: {stepRequests: Largest}}}")
		output, err := plan.Output()
		t.must(err)
		var wl kueue.Workload
		t.must(json.NewDecoder(bytes.NewReader(output)).Decode(&wl))
		p := &publicPipeline{Fixture: fixture, name: name, largestStep: map[string]corev1.ResourceList{}}
		for i := range wl.Spec.PodSets {
			p.largestStep[string(wl.Spec.PodSets[i].Name)] = sizing.Requests(&wl.Spec.PodSets[i])
		}
		pipelines = append(pipelines, p)
	}
	return pipelines
}

type backlogRun struct {
	*publicPipeline
	at        time.Duration
	durations forecast.Durations
	// alone is the length of its longest chain of tasks.
	alone time.Duration
}

type backlog struct {
	cpus int
	runs []backlogRun
	// warmUp is as long as the longest run.
	warmUp time.Duration
}

// newBacklog gives each task of a pipeline a usual duration, from which its runs differ by up to a tenth. None is under 30 s.
func newBacklog(pipelines []*publicPipeline, cpus int, seed uint64) *backlog {
	b, random := &backlog{cpus: cpus}, rand.New(rand.NewPCG(seed, 0))
	usual := map[[2]string]float64{}
	for n := range backlogRuns * cpus / backlogCPUs {
		run := backlogRun{publicPipeline: pipelines[n%len(pipelines)], at: time.Duration(n*backlogCPUs/cpus/runsPerSecond) * time.Second, durations: forecast.Durations{}}
		var graph []forecast.Task
		counts := map[string]int32{}
		for _, name := range slices.Sorted(maps.Keys(run.Tasks)) {
			key, task := [2]string{run.name, name}, run.Tasks[name]
			if usual[key] == 0 {
				usual[key] = 34 + 16*random.Float64()
			}
			run.durations[name] = time.Duration(usual[key]*(0.9+0.2*random.Float64())) * time.Second
			graph, counts[name] = append(graph, forecast.Task{Name: name, After: task.After, Finally: task.Finally}), int32(task.Pods)
		}
		run.alone = forecast.Of(graph, counts, run.durations).Length
		b.runs, b.warmUp = append(b.runs, run), max(b.warmUp, run.alone)
	}
	return b
}

func (b *backlog) end() time.Duration { return b.warmUp + window }

func (b *backlog) queue() *kueue.ClusterQueue {
	quota := utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, fmt.Sprint(b.cpus)).Resource(corev1.ResourceMemory, "100Ti")
	return utiltestingapi.MakeClusterQueue(queueName).ResourceGroup(*quota.Obj()).Obj()
}

// span is in the time since the backlog began. What has not happened is negative.
type span struct{ from, to time.Duration }

type podSpan struct {
	span
	run  int
	task string
	cpu  float64
}

// trace is what happened to the backlog.
type trace struct {
	runs []span
	pods []podSpan
}

// outcome is what a lane measured.
type outcome struct {
	// series has the share of the quota that Pods requested in each second, the warm-up included.
	series []float64
	// inUse is the mean of that over the window. work is what the tasks that ended in the window would have requested untrimmed, as a share of the quota.
	inUse, work, peakCPUs float64
	// These are a run's time from start to end, against its time alone.
	median, p95 float64
	// meanEnd is the mean time from a run's submission to its end, in seconds, if all have ended.
	meanEnd float64
}

// measure takes the slowdown of the runs that ended between the warm-up and a time. One that is overdue by then counts with its time so far.
func (b *backlog) measure(tr *trace, until time.Duration) *outcome {
	o := &outcome{series: make([]float64, b.end()/time.Second)}
	for _, pod := range tr.pods {
		for second := int((pod.from + time.Second - 1) / time.Second); second < len(o.series) && (pod.to < 0 || time.Duration(second)*time.Second < pod.to); second++ {
			o.series[second] += pod.cpu / float64(b.cpus)
		}
		if run := &b.runs[pod.run]; pod.to > b.warmUp && pod.to <= b.end() {
			o.work += new(run.Tasks[pod.task].Requests).Cpu().AsApproximateFloat64() * run.durations[pod.task].Seconds() / window.Seconds() / float64(b.cpus)
		}
	}
	o.inUse, o.peakCPUs = sum(slices.Values(o.series[b.warmUp/time.Second:]))/window.Seconds(), slices.Max(o.series)*float64(b.cpus)
	var slowdowns []float64
	for i, run := range tr.runs {
		o.meanEnd += (run.to - b.runs[i].at).Seconds() / float64(len(tr.runs))
		if alone := b.runs[i].alone.Seconds(); run.to > b.warmUp && run.to <= until {
			slowdowns = append(slowdowns, (run.to-run.from).Seconds()/alone)
		} else if soFar := (until - run.from).Seconds() / alone; run.from >= 0 && (run.to < 0 || run.to > until) && soFar >= overdue {
			slowdowns = append(slowdowns, soFar)
		}
	}
	slices.Sort(slowdowns)
	o.median, o.p95 = slowdowns[len(slowdowns)/2], slowdowns[(len(slowdowns)*95+99)/100-1]
	return o
}

func (o *outcome) String() string {
	return fmt.Sprintf("%.1f%% in use, %.1f%% work, median %.2f, p95 %.2f", 100*o.inUse, 100*o.work, o.median, o.p95)
}

func (o *outcome) report(b *testing.B) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*o.inUse, "%-in-use")
	b.ReportMetric(100*o.work, "%-work")
	b.ReportMetric(o.median, "median-x-alone")
	b.ReportMetric(o.p95, "p95-x-alone")
}

// compare checks the targets for 48 CPUs, as far as their lanes have run.
func (t *bench) compare(outcomes map[lane]*outcome) {
	if standard := outcomes[paced]; standard != nil {
		t.reportAtLeast(100*standard.inUse, "%-in-use", 85)
		t.report(standard.p95, "p95-x-alone", 1.7)
		if peer := outcomes[pods]; peer != nil {
			t.reportAtLeast(standard.inUse/peer.inUse, "in-use-x-Pod-integration", 0.9)
		}
	}
	for peer, target := range map[lane]float64{pods: 1.4, peaks: 3} {
		if outcomes[trimmed] != nil && outcomes[peer] != nil {
			t.reportAtLeast(outcomes[trimmed].work/outcomes[peer].work, "work-x-"+peer.name, target)
		}
	}
}
