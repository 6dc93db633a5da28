// Package performance measures the queue's cost on a sandbox. Each figure is taken beside Tekton with no queue, beside stock Kueue, or at two sizes, in one run.
package performance

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

const (
	namespace = "default"
	queueName = "queue"
	taskCount = 18
)

// newBench starts a sandbox with a queue of the given CPU, and a Pipeline that is a chain of 18 Tasks.
func newBench(b *testing.B, cpu string) *bench {
	b.Helper()
	t := startSandbox(b, sandbox.Options{CountWrites: true, SparesCPU: true}, "")
	t.createChain(cpu)
	return t
}

func (t *bench) createChain(cpu string, checks ...kueue.AdmissionCheckReference) {
	quota := utiltestingapi.MakeFlavorQuotas("spot").Resource(corev1.ResourceCPU, cpu).Resource(corev1.ResourceMemory, "1Ti").Obj()
	queue := utiltestingapi.MakeClusterQueue(queueName).ResourceGroup(*quota)
	if len(checks) > 0 {
		queue.AdmissionChecks(checks...)
	}
	objects := []client.Object{
		utiltestingapi.MakeResourceFlavor("spot").NodeLabel(sandbox.PoolLabel, sandbox.SpotPool).Obj(),
		queue.Obj(),
		utiltestingapi.MakeLocalQueue(queueName, namespace).ClusterQueue(queueName).Obj(),
	}
	pipeline := &tektonv1.Pipeline{}
	pipeline.Namespace, pipeline.Name = namespace, "chain"
	for i := range taskCount {
		task := &tektonv1.Task{}
		task.Namespace, task.Name = namespace, taskName(i)
		for _, step := range []string{"prepare", "work", "upload"} {
			task.Spec.Steps = append(task.Spec.Steps, testingrun.Step(step, testingrun.Requests("cpu=250m memory=512Mi")))
		}
		link := testingrun.MakeTaskRef(task.Name, task.Name)
		if i > 0 {
			link.After(taskName(i - 1))
		}
		objects, pipeline.Spec.Tasks = append(objects, task), append(pipeline.Spec.Tasks, link.PipelineTask)
	}
	for _, object := range append(objects, pipeline) {
		t.must(t.Create(t.Context(), object))
	}
}

func taskName(i int) string { return fmt.Sprintf("build-and-check-%02d", i) }

func newRun(name string) *testingrun.RunWrapper {
	return testingrun.MakePipelineRun(name, namespace).PipelineRef("chain").Annotation(sandbox.DurationAnnotation, "300ms")
}

func medianMillis(durations []time.Duration) float64 {
	slices.Sort(durations)
	return durations[len(durations)/2].Seconds() * 1000
}

// BenchmarkLatency alternates runs with and without a queue, one at a time, with quota free.
func BenchmarkLatency(b *testing.B) { newBench(b, "100").measureLatency(taskCount, newRun) }

func (t *bench) measureLatency(tasks int, newRun func(name string) *testingrun.RunWrapper) {
	const pairs = 9
	b := t.B
	meter := t.watchPods(namespace)

	first, further := map[bool][]time.Duration{}, map[bool][]time.Duration{}
	// The first pair warms the caches up.
	for i := -2; i < 2*pairs; i++ {
		queued := i%2 == 0
		run := newRun(fmt.Sprintf("run-%d", i+2))
		if queued {
			run.Queue(queueName)
		}
		submitted := time.Now()
		t.must(t.Create(b.Context(), run.Obj()))
		var pods []audit.Pod
		t.Eventually(func() bool {
			pods = slices.DeleteFunc(meter.Pods(), func(pod audit.Pod) bool { return pod.Run() != run.Name })
			return len(pods) == tasks && !pods[tasks-1].Ended.IsZero()
		}, 2*time.Minute, time.Second).Should(gomega.BeTrue())
		time.Sleep(time.Second)
		if i < 0 {
			continue
		}
		first[queued] = append(first[queued], pods[0].Schedulable.Sub(submitted))
		for j := 1; j < tasks; j++ {
			further[queued] = append(further[queued], pods[j].Schedulable.Sub(pods[j-1].Exited))
		}
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(medianMillis(first[false]), "first-Pod-ms-unqueued")
	b.ReportMetric(medianMillis(further[false]), "next-task-ms-unqueued")
	t.report(medianMillis(first[true])-medianMillis(first[false]), "first-Pod-ms-added", 1000)
	t.report(medianMillis(further[true])-medianMillis(further[false]), "next-task-ms-added", 200)
}

var heapAlloc = regexp.MustCompile(`# HeapAlloc = (\d+)`)

// liveHeap returns the manager's heap after a collection, in KiB.
func (t *bench) liveHeap() float64 {
	var profile []byte
	// The second collection also empties the sync.Pools.
	for range 2 {
		response, err := http.Get(t.box.KueueProfileURL() + "/heap?gc=1&debug=1")
		t.must(err)
		profile, err = io.ReadAll(response.Body)
		t.must(err)
		t.must(response.Body.Close())
	}
	match := heapAlloc.FindSubmatch(profile)
	t.Expect(match).NotTo(gomega.BeNil())
	bytes, err := strconv.ParseFloat(string(match[1]), 64)
	t.must(err)
	return bytes / 1024
}

// submit creates count runs, numbered from first.
func (t *bench) submit(first, count int, run func(name string) *testingrun.RunWrapper) {
	var group errgroup.Group
	group.SetLimit(4)
	for i := range count {
		group.Go(func() error { return t.Create(t.Context(), run(fmt.Sprintf("run-%d", first+i)).Obj()) })
	}
	t.must(group.Wait())
}

func (t *bench) meanSpecBytes() float64 {
	var workloads kueue.WorkloadList
	t.must(t.List(t.Context(), &workloads))
	var total int
	for i := range workloads.Items {
		spec, err := json.Marshal(workloads.Items[i].Spec)
		t.must(err)
		total += len(spec)
	}
	return float64(total) / float64(len(workloads.Items))
}
