package performance

import (
	"fmt"
	"maps"
	"os"
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// scale is a long queue behind one run, whose Pod runs until the benchmark ends the run.
type scale struct {
	*bench
	meter *audit.Meter
}

func (t *scale) live() *audit.Pod {
	for _, pod := range t.meter.Pods() {
		if pod.Live() && pod.DeletionTimestamp == nil {
			return &pod
		}
	}
	return nil
}

// endRunning frees the quota, and returns the name of the run that had it.
func (t *scale) endRunning() string {
	t.Eventually(t.live, 10*time.Minute, 10*time.Millisecond).ShouldNot(gomega.BeNil())
	run := &tektonv1.PipelineRun{}
	run.Namespace, run.Name = namespace, t.live().Run()
	t.must(t.Delete(t.Context(), run))
	return run.Name
}

// nextStart returns how long it takes until another run has a Pod that may be scheduled.
func (t *scale) nextStart(after string, since time.Time) time.Duration {
	var pod *audit.Pod
	t.Eventually(func() bool { pod = t.live(); return pod != nil && pod.Run() != after }, 20*time.Minute, 10*time.Millisecond).Should(gomega.BeTrue())
	return pod.Schedulable.Sub(since)
}

// awaitQuiet waits for the manager to finish the work that it has put off, such as events.
func (t *scale) awaitQuiet() {
	var last float64
	t.Eventually(func() bool {
		before := last
		last = t.allWrites()
		return last == before
	}, 20*time.Minute, 12*time.Second).Should(gomega.BeTrue())
}

func (t *scale) allWrites() float64 {
	writes, err := t.box.AllKueueWrites()
	t.must(err)
	return sum(maps.Values(writes))
}

// BenchmarkScale measures a queue of 500 runs of 18 tasks, and then of 5,000.
func BenchmarkScale(b *testing.B) {
	const first, admissions = 10, 9
	// One task fits. Go's usual collector is kept, because the resident memory is measured.
	t := &scale{bench: startSandbox(b, sandbox.Options{CountWrites: true}, "")}
	t.createChain("750m")
	t.meter = t.watchPods(namespace)
	var created int
	fill := func(queued int) {
		t.submit(created, queued+1-t.queued(), func(name string) *testingrun.RunWrapper {
			return testingrun.MakePipelineRun(name, namespace).PipelineRef("chain").Queue(queueName)
		})
		created += queued + 1
		t.Eventually(t.pending, 30*time.Minute, time.Second).Should(gomega.Equal(queued))
		t.awaitQuiet()
	}
	fill(first)
	idle := t.liveHeap()
	var heap, latency, restart []float64
	for _, size := range []int{500, 5000} {
		fill(size)
		heap = append(heap, (t.liveHeap()-idle)/float64(size-first))
		t.report(heap[len(heap)-1], fmt.Sprintf("KiB/run@%d", size), 200)
		t.report(t.meanSpecBytes(), fmt.Sprintf("spec-bytes@%d", size), 10_000)
		before := t.allWrites()
		time.Sleep(30 * time.Second)
		t.report(t.allWrites()-before, fmt.Sprintf("idle-writes@%d", size), 0)

		var times []time.Duration
		for range admissions {
			since := time.Now()
			times = append(times, t.nextStart(t.endRunning(), since))
			time.Sleep(2 * time.Second)
		}
		latency = append(latency, medianMillis(times))
		peak, err := t.box.PeakMiB(sandbox.Kueue)
		t.must(err)

		restart = append(restart, t.restart().Seconds())
		peakAtStart, err := t.box.PeakMiB(sandbox.Kueue)
		t.must(err)
		t.Logf("%d runs: admission %.0f ms, first admission after a restart %.1f s, resident at most %.0f MiB, and %.0f MiB after the restart",
			size, latency[len(latency)-1], restart[len(restart)-1], peak, peakAtStart)
	}
	t.report(latency[1]/latency[0], "admission-ratio", 2)
	t.report(heap[1]/heap[0], "growth-per-run", 1.25)
	t.report(restart[1]/restart[0], "restart-ratio", 10)
	t.report(restart[1], "restart-seconds", 20)
	t.report(t.changeLeader().Seconds(), "seconds-beyond-lease", 5)
}

// restart frees the quota while the manager is down, and returns how long after its start the next run has a Pod.
func (t *scale) restart() time.Duration {
	t.must(t.box.Stop(sandbox.Kueue))
	ended, since := t.endRunning(), time.Now()
	t.must(t.box.SpawnKueue())
	defer t.awaitQuiet()
	return t.nextStart(ended, since)
}

// changeLeader kills the leader of two managers, and returns how long after the end of its lease the next run has a Pod.
func (t *scale) changeLeader() time.Duration {
	t.must(t.box.Stop(sandbox.Kueue))
	// The period is the chart's.
	t.must(os.WriteFile(t.box.Config, []byte("leaderElection: {leaderElect: true, retryPeriod: 500ms}"), 0o600))
	// Only the first replica serves the webhooks, so the standby must be the one that leads and is killed.
	t.must(t.box.SpawnStandby())
	t.Eventually(os.ReadFile, time.Minute).WithArguments(t.box.Log(sandbox.Standby)).Should(gomega.ContainSubstring("Successfully acquired lease"))
	t.must(t.box.Start(t.Context(), sandbox.Kueue))
	t.awaitIdle()

	t.must(t.box.Stop(sandbox.Standby))
	var leases coordinationv1.LeaseList
	t.must(t.List(t.Context(), &leases, client.InNamespace("kueue-system")))
	lease := leases.Items[0].Spec
	return t.nextStart(t.endRunning(), lease.RenewTime.Add(time.Duration(*lease.LeaseDurationSeconds)*time.Second))
}

// awaitIdle waits until the managers have looked at every run. They write their lease all the time.
func (t *scale) awaitIdle() {
	var last float64
	t.Eventually(func() float64 {
		before := last
		cpu, err := t.box.CPUSeconds()
		t.must(err)
		last = cpu[sandbox.Kueue] + cpu[sandbox.Standby]
		return last - before
	}, 10*time.Minute, 5*time.Second).Should(gomega.BeNumerically("<", 1))
}

func (t *scale) pending() int {
	var queue kueue.ClusterQueue
	t.must(t.Get(t.Context(), client.ObjectKey{Name: queueName}, &queue))
	return int(queue.Status.PendingWorkloads)
}

// queued counts the run that has the quota too.
func (t *scale) queued() int {
	if t.live() == nil {
		return 0
	}
	return t.pending() + 1
}
