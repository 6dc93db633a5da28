package performance

import (
	"fmt"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

// This file measures costs that must not grow with the size of a queue, of a run or of the cluster.

func (t *bench) managerCPU() float64 {
	cpu, err := t.box.CPUSeconds()
	t.must(err)
	return cpu[sandbox.Kueue]
}

// BenchmarkBlockedHead has both managers, at the same time, try the head of a StrictFIFO queue again and again.
func BenchmarkBlockedHead(b *testing.B) {
	const pending = 2000
	ours, stock := besideStock(b, "batch/job")
	for _, t := range []*bench{ours, stock} {
		queue := t.createQueue(queueName, "", 0)
		t.must(t.Patch(t.Context(), queue, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"queueingStrategy":"StrictFIFO"}}`))))
		t.createWorkloads(queueName, pending)
	}
	time.Sleep(30 * time.Second)
	oursBefore, stockBefore := ours.managerCPU(), stock.managerCPU()
	// The Go runtime collects garbage every two minutes, so each manager does that equally often.
	const window = 4 * time.Minute
	time.Sleep(window)
	withOurs, withStock := ours.managerCPU()-oursBefore, stock.managerCPU()-stockBefore
	b.ReportMetric(1000*withStock/window.Seconds(), "stock-millicores")
	ours.report(withOurs/withStock, "x-stock-CPU", 1.05)
}

// BenchmarkWideRun has 127 tasks go through room for four, as one run and as runs of 16 that follow each other.
func BenchmarkWideRun(b *testing.B) {
	t := newBench(b, "4")
	meter := t.watchPods(namespace)
	var created, total int
	perTask := func(runs, width int) float64 {
		var tasks []*testingrun.TaskWrapper
		for i := range width {
			tasks = append(tasks, testingrun.MakeTask(taskName(i), "cpu=1"))
		}
		measured := t.measureCost(meter)
		for range runs {
			created, total = created+1, total+width
			t.must(t.Create(b.Context(), testingrun.MakePipelineRun(fmt.Sprint("run-", created), namespace, tasks...).Annotation(sandbox.DurationAnnotation, "2s").Queue(queueName).Obj()))
			t.awaitPods(meter, total, ended)
		}
		return measured().kueueCPU
	}
	// The first run warms the caches up.
	perTask(1, 4)
	narrow, wide := perTask(8, 16), perTask(1, 127)
	b.ReportMetric(1000*narrow, "Kueue-CPU-ms/task@16")
	b.ReportMetric(1000*wide, "Kueue-CPU-ms/task@127")
	t.report(wide/narrow, "CPU-growth", 1.5)
}

// BenchmarkQueueEdit counts the reconciles of runs that follow an edit of a ClusterQueue, beside one that has 20 times as many.
func BenchmarkQueueEdit(b *testing.B) {
	const own, others = 10, 200
	t := newBench(b, "0")
	t.must(t.Create(b.Context(), utiltestingapi.MakeResourceFlavor("any").Obj()))
	edited := t.createQueue("edited", "", 0)
	t.submit(0, own, func(name string) *testingrun.RunWrapper { return newRun(name).Queue("edited") })
	t.submit(own, others, func(name string) *testingrun.RunWrapper { return newRun(name).Queue(queueName) })
	settled := func() (count float64) {
		t.Eventually(func() (bool, error) {
			before := count
			var err error
			count, err = harness.Metric(t.box, "controller_runtime_reconcile_total", `controller="pipelinerun"`)
			return count == before, err
		}, 5*time.Minute, 8*time.Second).Should(gomega.BeTrue())
		return count
	}
	before := settled()
	t.must(t.Patch(b.Context(), edited, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"stopPolicy":"Hold"}}`))))
	t.report((settled()-before)/own, "reconciles/own-run", 10)
}
