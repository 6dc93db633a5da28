package performance

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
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
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

const (
	backlogCPUs = 48
	// queuedRuns is how many runs always wait.
	queuedRuns     = 14
	warmUp, window = time.Minute, 3 * time.Minute
)

// lane is one way of running the backlog.
type lane struct {
	name        string
	reservation tekton.Reservation
	runLimit    int
	// inFlight stands in for the backlog where nothing holds whole runs back.
	inFlight          int
	stock, unqueued   bool
	measuresRunLength bool
}

// outcome is what a lane measured in its window.
type outcome struct {
	// inUse has the share of the quota that Pods requested in each second, the warm-up included.
	inUse []float64
	cost
	stretch float64
}

func (o *outcome) meanInUse() float64 {
	return sum(slices.Values(o.inUse[warmUp/time.Second:])) / window.Seconds()
}

// BenchmarkBacklog runs the same seeded sequence of runs through each lane, on a fresh sandbox.
func BenchmarkBacklog(b *testing.B) {
	fixtures := fixturesWithCPU(b)
	lanes := []lane{
		{name: "RunOnly", reservation: tekton.RunOnly},
		{name: "LargestTask", reservation: tekton.LargestTask, measuresRunLength: true},
		{name: "OnDemand", reservation: tekton.OnDemand, runLimit: 12},
		{name: "StockPods", stock: true, inFlight: 24},
		{name: "NoQueue", unqueued: true, inFlight: 12},
	}
	outcomes := map[string]*outcome{}
	for _, l := range lanes {
		b.Run(l.name, func(b *testing.B) { outcomes[l.name] = l.run(b, fixtures) })
	}
	if len(outcomes) < len(lanes) {
		return
	}
	b.Run("Ratios", func(b *testing.B) {
		t, baseline, standard := newReport(b), outcomes["RunOnly"], outcomes["LargestTask"]
		t.reportAtLeast(standard.meanInUse()/baseline.meanInUse(), "LargestTask-x-baseline", 1.5)
		t.reportAtLeast(outcomes["OnDemand"].meanInUse()/baseline.meanInUse(), "OnDemand-x-baseline", 2)
		t.report(standard.stretch, "p95-x-alone", 1.3)
		t.report(standard.writes, "writes/task", 8)
		t.report(standard.cpu/outcomes["NoQueue"].cpu, "CPU-x-no-queue", 1.5)
		t.must(os.WriteFile(filepath.Join(harness.Root(), "bin", "quota-in-use.svg"), plot([]string{"OnDemand", "LargestTask", "RunOnly"}, outcomes), 0o600))
	})
}

func fixturesWithCPU(b *testing.B) []*harness.Fixture {
	t := newReport(b)
	names, err := harness.FixtureNames()
	t.must(err)
	if len(names) == 0 {
		b.Skip(harness.NoFixtures)
	}
	var fixtures []*harness.Fixture
	for _, name := range names {
		fixture, err := harness.ReadFixture(name)
		t.must(err)
		if !fixture.Peak.Cpu().IsZero() {
			fixtures = append(fixtures, fixture)
		}
	}
	return fixtures
}

func (l lane) setUp(b *testing.B, fixtures []*harness.Fixture) *bench {
	manager, config := "", ""
	if l.stock {
		manager, config = filepath.Join(harness.Root(), "bin", "stock-kueue"), "integrations: {frameworks: [pod]}"
	}
	t := startSandbox(b, sandbox.Options{Kueue: manager, CountWrites: true, SparesCPU: true}, config)
	t.serveOnlyV1("taskruns", "pipelineruns")
	if l.unqueued {
		t.must(t.box.Stop(sandbox.Kueue))
		t.removeKueueHooks()
	}
	quota := utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, fmt.Sprint(backlogCPUs)).Resource(corev1.ResourceMemory, "100Ti")
	if l.runLimit > 0 {
		quota.Resource(tekton.RunResource, fmt.Sprint(l.runLimit))
	}
	var objects []client.Object
	if !l.unqueued {
		objects = append(objects, utiltestingapi.MakeResourceFlavor("any").Obj(), utiltestingapi.MakeClusterQueue(queueName).ResourceGroup(*quota.Obj()).Obj())
	}
	for i, fixture := range fixtures {
		objects = append(objects, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: namespaceOf(i)}})
		if !l.unqueued {
			objects = append(objects, utiltestingapi.MakeLocalQueue(queueName, namespaceOf(i)).ClusterQueue(queueName).Obj())
		}
		for _, definition := range fixture.Definitions {
			object := definition.DeepCopy()
			object.SetNamespace(namespaceOf(i))
			objects = append(objects, object)
		}
	}
	for _, object := range objects {
		t.must(t.Create(b.Context(), object))
	}
	return t
}

func namespaceOf(fixture int) string { return fmt.Sprint("fixture-", fixture) }

// nthRun returns a run whose tasks take 5 to 25 s each, and the length of its longest chain of tasks.
func (l lane) nthRun(t *bench, fixtures []*harness.Fixture, n int) (*tektonv1.PipelineRun, time.Duration) {
	fixture, run := fixtures[n%len(fixtures)], &testingrun.RunWrapper{}
	t.must(runtime.DefaultUnstructuredConverter.FromUnstructured(fixture.Run.Object, run.Obj()))
	run.Namespace, run.Name = namespaceOf(n%len(fixtures)), fmt.Sprint("run-", n)
	if !l.unqueued {
		run.Queue(queueName)
	}
	if l.reservation != "" {
		run.Reservation(l.reservation)
	}
	if l.reservation == tekton.RunOnly {
		run.Annotation(tekton.RequestsAnnotationPrefix+"cpu", fixture.Peak.Cpu().String())
	}
	random, durations := rand.New(rand.NewPCG(uint64(n), 0)), map[string]time.Duration{}
	for _, name := range slices.Sorted(maps.Keys(fixture.Tasks)) {
		duration := time.Duration(5000+random.IntN(20_000)) * time.Millisecond
		run.TaskRunSpec(tektonv1.PipelineTaskRunSpec{
			PipelineTaskName: name, Metadata: &tektonv1.PipelineTaskMetadata{Annotations: map[string]string{sandbox.DurationAnnotation: duration.String()}},
		})
		if fixture.Tasks[name].Pods > 0 {
			durations[name] = duration
		}
	}
	ends := map[string]time.Duration{}
	var end func(string) time.Duration
	end = func(name string) time.Duration {
		if _, known := ends[name]; !known {
			for _, before := range fixture.Tasks[name].After {
				ends[name] = max(ends[name], end(before))
			}
			ends[name] += durations[name]
		}
		return ends[name]
	}
	stages := map[bool]time.Duration{}
	for name, task := range fixture.Tasks {
		if task.Finally {
			stages[true] = max(stages[true], durations[name])
		} else {
			stages[false] = max(stages[false], end(name))
		}
	}
	return run.Obj(), stages[false] + stages[true]
}

func (l lane) run(b *testing.B, fixtures []*harness.Fixture) *outcome {
	t := l.setUp(b, fixtures)
	meter, runs := t.watchPods(metav1.NamespaceAll), t.watchRuns()
	alone := map[string]time.Duration{}
	// feed tops the backlog up, and returns how many of the runs that started before a time have not ended.
	feed := func(startedBefore time.Time) (unfinished int) {
		waiting, ended := len(alone), 0
		for _, run := range runs() {
			if run.HasStarted() {
				waiting--
			}
			if run.IsDone() {
				t.Expect(run.IsSuccessful()).To(gomega.BeTrue(), run.Name)
				ended++
			} else if run.HasStarted() && run.Status.StartTime.Time.Before(startedBefore) {
				unfinished++
			}
		}
		missing := queuedRuns - waiting
		if l.inFlight > 0 {
			missing = l.inFlight - (len(alone) - ended)
		}
		// Two a second, so that the start is no burst.
		for range min(2, missing) {
			run, length := l.nthRun(t, fixtures, len(alone))
			t.must(t.Create(b.Context(), run))
			alone[run.Name] = length
		}
		return unfinished
	}

	o, start := &outcome{}, time.Now()
	var measured func() cost
	for elapsed := time.Duration(0); elapsed < warmUp+window; elapsed += time.Second {
		if elapsed == warmUp {
			measured = t.measureCost(meter)
		}
		feed(start)
		time.Sleep(time.Until(start.Add(elapsed + time.Second)))
		inUse := meter.InUse()
		o.inUse = append(o.inUse, inUse.Cpu().AsApproximateFloat64()/backlogCPUs)
	}
	o.cost = measured()
	peak := meter.Peak()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(100*o.meanInUse(), "%-in-use")
	b.ReportMetric(o.tasks/window.Minutes(), "tasks/min")
	b.ReportMetric(o.writes, "writes/task")
	b.ReportMetric(1000*o.cpu, "CPU-ms/task")
	if l.unqueued {
		b.ReportMetric(peak.Cpu().AsApproximateFloat64(), "peak-CPUs")
	} else {
		t.report(peak.Cpu().AsApproximateFloat64(), "peak-CPUs", backlogCPUs)
	}
	if !l.measuresRunLength {
		return o
	}
	// The backlog stands until these runs have ended, or the slowest would be left out.
	closed := time.Now()
	for feed(closed) > 0 {
		time.Sleep(time.Second)
	}
	var stretches []float64
	for _, run := range runs() {
		if run.IsDone() && run.Status.StartTime.Time.Before(closed) {
			stretches = append(stretches, run.Status.CompletionTime.Sub(run.Status.StartTime.Time).Seconds()/alone[run.Name].Seconds())
		}
	}
	slices.Sort(stretches)
	o.stretch = stretches[(len(stretches)*95+99)/100-1]
	b.ReportMetric(float64(len(stretches)), "runs")
	b.ReportMetric(stretches[len(stretches)/2], "median-x-alone")
	b.ReportMetric(o.stretch, "p95-x-alone")
	return o
}
