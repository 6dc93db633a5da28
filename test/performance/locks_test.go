package performance

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// BenchmarkLock passes one lock down a line of 10 waiters, and then of 1,000. A handover lasts from the end of one run's Pod until the next run's has no gate.
func BenchmarkLock(b *testing.B) {
	const handovers = 9
	t := newBench(b, "100")
	meter := t.watchPods(namespace)
	writes := func() float64 {
		counts, err := t.box.KueueWrites()
		t.must(err)
		return sum(maps.Values(counts))
	}
	var created, finished int
	var millis, costs []float64
	for _, waiters := range []int{10, 1000} {
		t.submit(created, finished+1+waiters-created, func(name string) *testingrun.RunWrapper {
			return testingrun.MakePipelineRun(name, namespace, testingrun.MakeTask("deploy", "cpu=1")).Queue(queueName).Annotation(tekton.LockAnnotation, "prod")
		})
		created = finished + 1 + waiters
		t.Eventually(func() int {
			var list kueue.WorkloadList
			t.must(t.List(b.Context(), &list))
			return len(slices.DeleteFunc(list.Items, func(wl kueue.Workload) bool { wait, _ := diagnosis.Recorded(&wl); return wait.Kind != diagnosis.Lock }))
		}, 10*time.Minute, 5*time.Second).Should(gomega.Equal(waiters))
		// The statuses of queues lag.
		time.Sleep(45 * time.Second)
		before := writes()
		time.Sleep(30 * time.Second)
		t.report(writes()-before, fmt.Sprint("idle-writes@", waiters), 0)

		var waits []time.Duration
		before = writes()
		for range handovers {
			patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"1ms"}}}`, sandbox.DurationAnnotation)
			t.must(t.Patch(b.Context(), meter.Pods()[finished].DeepCopy(), client.RawPatch(types.MergePatchType, patch)))
			finished++
			t.awaitPods(meter, finished+1, func(pod audit.Pod) bool { return !pod.Schedulable.IsZero() })
			waits = append(waits, meter.Pods()[finished].Schedulable.Sub(meter.Pods()[finished-1].Ended))
			time.Sleep(2 * time.Second)
		}
		millis, costs = append(millis, medianMillis(waits)), append(costs, (writes()-before)/handovers)
		t.report(medianMillis(waits), fmt.Sprint("handover-ms@", waiters), 1500)
		b.ReportMetric(costs[len(costs)-1], fmt.Sprint("writes/handover@", waiters))
	}
	t.report(millis[1]/millis[0], "handover-growth", 1.25)
	t.report(costs[1]/costs[0], "writes-growth", 1.25)
}
