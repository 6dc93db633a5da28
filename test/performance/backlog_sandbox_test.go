package performance

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
	utilslices "sigs.k8s.io/kueue/pkg/util/slices"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

// unqueuedRuns is how many runs the benchmark keeps going where nothing else holds them back. Pacing starts about as many.
const unqueuedRuns = 24

// BenchmarkBacklog runs the same seeded backlog through each lane, on a fresh sandbox and on the virtual clock.
func BenchmarkBacklog(b *testing.B) {
	pipelines := readPipelines(b)
	load, outcomes, costs := newBacklog(pipelines, backlogCPUs, 0), map[lane]*outcome{}, map[lane]cost{}
	for _, l := range []lane{paced, trimmed, peaks, pods, noQueue} {
		b.Run(l.name, func(b *testing.B) {
			t := l.setUp(b, pipelines, load)
			o, spent := l.run(t, load)
			outcomes[l], costs[l] = o, spent
			o.report(b)
			b.ReportMetric(spent.tasks/window.Minutes(), "tasks/min")
			b.ReportMetric(spent.writes, "writes/task")
			b.ReportMetric(1000*spent.cpu, "CPU-ms/task")
			t.must(o.saveSeries(l))
			if l.unqueued {
				b.ReportMetric(o.peakCPUs, "peak-CPUs")
				return
			}
			virtual := l.play(t, load, load.end())
			// A benchmark that misses a target prints no metrics.
			t.Logf("on the sandbox: %s, %+v\non the virtual clock: %s", o, spent, virtual)
			t.report(100*max(math.Abs(virtual.inUse/o.inUse-1), math.Abs(virtual.work/o.work-1), math.Abs(virtual.p95/o.p95-1)), "%-off-virtual", 10)
		})
	}
	b.Run("Targets", func(b *testing.B) {
		t := newReport(b)
		if t.compare(outcomes); outcomes[paced] != nil {
			t.report(costs[paced].writes, "writes/task", 6)
		}
		if outcomes[paced] != nil && outcomes[noQueue] != nil {
			t.report(costs[paced].cpu/costs[noQueue].cpu, "CPU-x-no-queue", 1.5)
		}
		image, err := plot(load, paced, pods, peaks)
		t.must(err)
		t.must(os.WriteFile(filepath.Join(harness.Root(), "bin", "quota-in-use.svg"), image, 0o600))
	})
}

func (l lane) setUp(b *testing.B, pipelines []*publicPipeline, load *backlog) *bench {
	manager, config := "", ""
	if l.stock {
		manager, config = filepath.Join(harness.Root(), "bin", "stock-kueue"), "integrations: {frameworks: [pod]}"
	}
	t := startSandbox(b, sandbox.Options{Kueue: manager, CountWrites: true, SparesCPU: true}, config)
	t.serveOnlyV1("taskruns", "pipelineruns")
	var objects []client.Object
	if l.unqueued {
		t.must(t.box.Stop(sandbox.Kueue))
		t.removeKueueHooks()
	} else {
		objects = append(objects, utiltestingapi.MakeResourceFlavor("any").Obj(), load.queue())
	}
	for _, p := range pipelines {
		objects = append(objects, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: p.name}})
		if !l.unqueued {
			objects = append(objects, utiltestingapi.MakeLocalQueue(queueName, p.name).ClusterQueue(queueName).Obj())
		}
		for _, definition := range p.Definitions {
			object := definition.DeepCopy()
			object.SetNamespace(p.name)
			objects = append(objects, object)
		}
	}
	for _, object := range objects {
		t.must(t.Create(b.Context(), object))
	}
	return t
}

func (l lane) submit(t *bench, given *backlogRun, n int) {
	run := &testingrun.RunWrapper{}
	t.must(runtime.DefaultUnstructuredConverter.FromUnstructured(given.Run.Object, run.Obj()))
	run.Namespace, run.Name = given.name, fmt.Sprint("run-", n)
	if !l.unqueued {
		run.Queue(queueName)
	}
	if l.reservation == tekton.RunOnly {
		run.Reservation(l.reservation).Annotation(tekton.RequestsAnnotationPrefix+"cpu", given.Peak.Cpu().String())
	}
	if l.trims {
		run.Annotation(tekton.StepRequestsAnnotation, string(tekton.LargestStep))
	}
	for name, duration := range given.durations {
		run.TaskRunSpec(tektonv1.PipelineTaskRunSpec{
			PipelineTaskName: name, Metadata: &tektonv1.PipelineTaskMetadata{Annotations: map[string]string{sandbox.DurationAnnotation: duration.String()}},
		})
	}
	t.must(t.Create(t.Context(), run.Obj()))
}

func (l lane) run(t *bench, load *backlog) (*outcome, cost) {
	meter, runs, start := t.watchPods(metav1.NamespaceAll), t.watchRuns(), time.Now()
	var measured func() cost
	var submitted int
	var predictions []prediction
	namespaces := slices.Compact(slices.Sorted(slices.Values(utilslices.Map(load.runs, func(run *backlogRun) string { return run.name }))))
	for elapsed := time.Duration(0); elapsed < load.end(); elapsed += time.Second {
		if elapsed == load.warmUp {
			measured = t.measureCost(meter)
		}
		limit := len(load.runs)
		if l.unqueued {
			ended := 0
			for _, run := range runs() {
				if run.IsDone() {
					ended++
				}
			}
			limit = min(limit, ended+unqueuedRuns)
		}
		for ; submitted < limit && load.runs[submitted].at <= elapsed; submitted++ {
			l.submit(t, &load.runs[submitted], submitted)
		}
		if l == paced && elapsed%time.Minute == 0 {
			predictions = append(predictions, t.predictStarts(namespaces)...)
		}
		time.Sleep(time.Until(start.Add(elapsed + time.Second)))
	}
	spent := measured()
	if peak := meter.Peak(); !l.unqueued {
		t.report(peak.Cpu().AsApproximateFloat64(), "peak-CPUs", backlogCPUs)
	}

	since := func(at *metav1.Time) time.Duration {
		if at.IsZero() {
			return -1
		}
		return max(0, at.Sub(start))
	}
	numberOf := func(run string) int {
		n, err := strconv.Atoi(strings.TrimPrefix(run, "run-"))
		t.must(err)
		return n
	}
	tr := trace{runs: make([]span, submitted)}
	for _, run := range runs() {
		t.Expect(!run.IsDone() || run.IsSuccessful()).To(gomega.BeTrue(), run.Name)
		tr.runs[numberOf(run.Name)] = span{since(run.Status.StartTime), since(run.Status.CompletionTime)}
	}
	starts := map[string]time.Time{}
	for _, pod := range meter.Pods() {
		if pod.Task() != "" && !pod.Schedulable.IsZero() {
			if first, found := starts[pod.Run()]; !found || pod.Schedulable.Before(first) {
				starts[pod.Run()] = pod.Schedulable
			}
			life := span{since(new(metav1.NewTime(pod.Schedulable))), since(new(metav1.NewTime(pod.Ended)))}
			tr.pods = append(tr.pods, podSpan{span: life, run: numberOf(pod.Run()), task: pod.Task(), cpu: new(pod.Requests()).Cpu().AsApproximateFloat64()})
		}
	}
	if share, count := medianError(predictions, starts); l == paced {
		t.Logf("%d expected starts were checked", count)
		t.report(100*share, "%-off-expected-start", 25)
	}
	return load.measure(&tr, load.end()), spent
}
