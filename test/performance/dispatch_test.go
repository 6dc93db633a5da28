package performance

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"knative.dev/pkg/apis"

	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
)

// newHub starts a hub and one worker. Each has the queue and the chain of Tasks, and the hub's queue dispatches.
func newHub(b *testing.B) (hub, worker *bench) {
	hub = startSandbox(b, sandbox.Options{Workers: 1, SparesCPU: true}, "")
	worker = newReport(b)
	var err error
	worker.box, err = hub.box.Worker(sandbox.WorkerName(1))
	hub.must(err)
	worker.WithWatch, err = worker.box.Client()
	hub.must(err)
	hub.createChain("1000", sandbox.MultiKueueCheck)
	worker.createChain("100")
	return hub, worker
}

// watchMessages records when each run first had each message in its condition.
func (t *bench) watchMessages() *sync.Map {
	runs, err := t.Watch(t.Context(), &tektonv1.PipelineRunList{})
	t.must(err)
	var seen sync.Map
	go func() {
		for event := range runs.ResultChan() {
			if run, ok := event.Object.(*tektonv1.PipelineRun); ok && run.HasStarted() {
				seen.LoadOrStore(run.Name+run.Status.GetCondition(apis.ConditionSucceeded).GetMessage(), time.Now())
			}
		}
	}()
	return &seen
}

// BenchmarkDispatch alternates runs that come through the hub with runs created on the worker, one at a time.
func BenchmarkDispatch(b *testing.B) {
	const pairs = 5
	hub, worker := newHub(b)
	meter, onHub, onWorker := worker.watchPods(namespace), hub.watchMessages(), worker.watchMessages()
	first := map[*bench][]time.Duration{}
	// The first pair warms the caches up.
	for i := range 2 * (pairs + 1) {
		through := []*bench{hub, worker}[i%2]
		submitted := time.Now()
		hub.must(through.Create(b.Context(), newRun(fmt.Sprint("run-", i)).Queue(queueName).Obj()))
		worker.awaitPods(meter, (i+1)*taskCount, ended)
		time.Sleep(time.Second)
		if i >= 2 {
			first[through] = append(first[through], meter.Pods()[i*taskCount].Schedulable.Sub(submitted))
		}
	}
	var lags []time.Duration
	for key, at := range onHub.Range {
		if before, found := onWorker.Load(key); found {
			lags = append(lags, at.(time.Time).Sub(before.(time.Time)))
		}
	}
	b.ReportMetric(medianMillis(first[worker]), "first-Pod-ms-local")
	b.ReportMetric(float64(len(lags)), "status-samples")
	hub.report(medianMillis(first[hub])-medianMillis(first[worker]), "dispatch-ms-added", 2000)
	hub.report(medianMillis(lags), "status-ms", 1000)

	var taskRuns tektonv1.TaskRunList
	var pods corev1.PodList
	hub.must(hub.List(b.Context(), &taskRuns))
	hub.must(hub.List(b.Context(), &pods))
	hub.report(float64(len(taskRuns.Items)+len(pods.Items)), "TaskRuns-and-Pods-on-hub", 0)
}

// BenchmarkFollowedLog measures the hub's heap early and late in one stream, while the worker has more for it than the reader takes.
func BenchmarkFollowedLog(b *testing.B) {
	const mebibyte = 1 << 20
	hub, worker := newHub(b)
	meter := worker.watchPods(namespace)
	run := newRun("run").Queue(queueName).Annotation(sandbox.DurationAnnotation, "1h").Obj()
	hub.must(hub.Create(b.Context(), run))
	worker.awaitPods(meter, 1, func(pod audit.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
	for range 300 {
		hub.must(worker.box.AppendLog(slices.Repeat([]string{strings.Repeat("x", 8<<10)}, mebibyte/(8<<10))...))
	}
	config, err := hub.box.RESTConfig()
	hub.must(err)
	stream, err := kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient().Get().
		AbsPath("/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces", namespace, "pipelineruns", run.Name, "log").
		Param("pod", meter.Pods()[0].Name).Param("container", "step-work").Param("follow", "true").Stream(b.Context())
	hub.must(err)
	defer stream.Close()
	var heap []float64
	for _, size := range []int64{10, 240} {
		hub.Expect(io.CopyN(io.Discard, stream, size*mebibyte)).To(gomega.Equal(size * mebibyte))
		time.Sleep(3 * time.Second)
		heap = append(heap, hub.liveHeap())
	}
	b.ReportMetric(heap[0]/1024, "heap-MiB@10MiB")
	b.ReportMetric(heap[1]/1024, "heap-MiB@250MiB")
	hub.report(heap[1]/heap[0], "heap-growth", 1.1)
}
