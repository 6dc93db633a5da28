package performance

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
)

func (t *bench) awaitPods(meter *audit.Meter, count int, match func(audit.Pod) bool) {
	t.Eventually(func() int {
		return len(slices.DeleteFunc(meter.Pods(), func(pod audit.Pod) bool { return !match(pod) }))
	}, 10*time.Minute, time.Second).Should(gomega.BeNumerically(">=", count))
}

func ended(pod audit.Pod) bool { return !pod.Ended.IsZero() }

// BenchmarkTopUp times each task of some OnDemand runs, one at a time, from the creation of its TaskRun until its Pod has no gate.
func BenchmarkTopUp(b *testing.B) {
	const runs = 4
	t := newBench(b, "100")
	meter := t.watchPods(namespace)
	taskRuns, err := t.Watch(b.Context(), &tektonv1.TaskRunList{})
	t.must(err)
	defer taskRuns.Stop()
	var ready sync.Map
	go func() {
		for event := range taskRuns.ResultChan() {
			if taskRun, ok := event.Object.(client.Object); ok {
				ready.LoadOrStore(taskRun.GetName(), time.Now())
			}
		}
	}()
	for i := range runs {
		t.must(t.Create(b.Context(), newRun(fmt.Sprint("run-", i)).Queue(queueName).Reservation(tekton.OnDemand).Obj()))
		t.awaitPods(meter, (i+1)*taskCount, ended)
	}
	var waits []time.Duration
	// The first run warms the caches up.
	for _, pod := range meter.Pods()[taskCount:] {
		at, _ := ready.Load(pod.Labels[pipeline.TaskRunLabelKey])
		waits = append(waits, pod.Schedulable.Sub(at.(time.Time)))
	}
	t.report(medianMillis(waits), "ready-to-schedulable-ms", 400)
}

// BenchmarkConcurrentRuns measures the same 5 runs beside others whose first task does not end, so that the rate of tasks is equal.
func BenchmarkConcurrentRuns(b *testing.B) {
	const active = 5
	t := newBench(b, "1000")
	meter := t.watchPods(namespace)
	var parked int
	var costs []cost
	for round, concurrent := range []int{50, 500} {
		for ; parked < concurrent-active; parked++ {
			t.must(t.Create(b.Context(), newRun(fmt.Sprint("parked-", parked)).Annotation(sandbox.DurationAnnotation, "2h").Queue(queueName).Obj()))
			t.awaitPods(meter, parked-20, audit.Pod.Live)
		}
		t.awaitPods(meter, parked, audit.Pod.Live)
		time.Sleep(20 * time.Second)
		measured := t.measureCost(meter)
		for i := range active {
			run := newRun(fmt.Sprint("run-", round, "-", i)).Annotation(sandbox.DurationAnnotation, "2s").Queue(queueName).Reservation(tekton.OnDemand)
			t.must(t.Create(b.Context(), run.Obj()))
		}
		t.awaitPods(meter, (round+1)*active*taskCount, ended)
		costs = append(costs, measured())
		b.ReportMetric(1000*costs[round].cpu, fmt.Sprint("CPU-ms/task@", concurrent))
		b.ReportMetric(1000*costs[round].kueueCPU, fmt.Sprint("Kueue-CPU-ms/task@", concurrent))
		b.ReportMetric(costs[round].writes, fmt.Sprint("writes/task@", concurrent))
	}
	t.report(costs[1].cpu/costs[0].cpu, "CPU-growth", 1.25)
	t.report(costs[1].writes/costs[0].writes, "writes-growth", 1.25)
}
