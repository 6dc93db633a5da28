package performance

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

// newNodeBench starts a sandbox with a real node, and a queue in which higher priorities preempt.
func newNodeBench(b *testing.B, cpu string) *bench {
	b.Helper()
	if _, err := node.New("", filepath.Join(harness.Root(), "bin", "node")); err != nil {
		b.Skip("skipped: ", err)
	}
	t := startSandbox(b, sandbox.Options{RealNode: true, SparesCPU: true}, "")
	queue := utiltestingapi.MakeClusterQueue(queueName).ResourceGroup(*utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, cpu).Obj())
	t.must(t.Create(b.Context(), utiltestingapi.MakeResourceFlavor("any").Obj()))
	t.must(t.Create(b.Context(), queue.Preemption(kueue.ClusterQueuePreemption{WithinClusterQueue: kueue.PreemptionPolicyLowerPriority}).Obj()))
	t.must(t.Create(b.Context(), utiltestingapi.MakeLocalQueue(queueName, namespace).ClusterQueue(queueName).Obj()))
	return t
}

// BenchmarkNodeLatency is BenchmarkLatency with real containers, and a shorter chain.
func BenchmarkNodeLatency(b *testing.B) {
	const tasks = 4
	chain := []*testingrun.TaskWrapper{testingrun.MakeTask(taskName(0), "cpu=100m")}
	for i := 1; i < tasks; i++ {
		chain = append(chain, testingrun.MakeTask(taskName(i), "cpu=100m").After(taskName(i-1)))
	}
	newNodeBench(b, "1").measureLatency(tasks, func(name string) *testingrun.RunWrapper { return testingrun.MakePipelineRun(name, namespace, chain...) })
}

// BenchmarkNodeRestart measures the time from the end of a preemptor's Pod until the task that it interrupted may be scheduled again.
func BenchmarkNodeRestart(b *testing.B) {
	t := newNodeBench(b, "100m")
	t.must(t.Create(b.Context(), utiltestingapi.MakeWorkloadPriorityClass("high").PriorityValue(100).Obj()))
	meter := t.watchPods(namespace)
	await := func(match func(audit.Pod) bool) audit.Pod {
		var pods []audit.Pod
		t.Eventually(func() []audit.Pod {
			pods = slices.DeleteFunc(meter.Pods(), func(pod audit.Pod) bool { return !match(pod) })
			return pods
		}, 2*time.Minute, 100*time.Millisecond).ShouldNot(gomega.BeEmpty())
		return pods[0]
	}
	// The script takes long enough to stop for Tekton to have backed off.
	slow := testingrun.MakeTask("slow", "cpu=100m")
	slow.TaskSpec.Steps[0].Command = []string{"sh", "-c", `trap "sleep 22; exit" TERM; sleep 3600 & wait`}
	t.must(t.Create(b.Context(), testingrun.MakePipelineRun("victim", namespace, slow).Queue(queueName).Annotation(tekton.InterruptibleTasksAnnotation, "*").Obj()))
	running := func(pod audit.Pod) bool {
		return pod.Task() != "" && pod.Live() && pod.Annotations["tekton.dev/ready"] != ""
	}

	var delays []time.Duration
	for i := range 3 {
		await(running)
		time.Sleep(3 * time.Second)
		job := testingjob.MakeJob(fmt.Sprint("urgent-", i), namespace).Queue(queueName).WorkloadPriorityClass("high").Request(corev1.ResourceCPU, "100m").Image(node.BusyboxImage, []string{"true"}).Obj()
		t.must(t.Create(b.Context(), job))
		preemptor := await(func(pod audit.Pod) bool { return pod.Labels["job-name"] == job.Name && !pod.Ended.IsZero() })
		delays = append(delays, await(running).Schedulable.Sub(preemptor.Ended))
	}
	t.report(slices.Max(delays).Seconds(), "restart-seconds", 3)
}
