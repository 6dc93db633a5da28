package metrics

import (
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
)

var (
	waitingRuns  = gauge("waiting_runs", "The number of runs that wait, or have a task that does.", "cause")
	waitingTasks = gauge("waiting_tasks", "The number of ready tasks that wait for quota.")
	quotaHeld    = gauge("quota_held", "What the Workloads of runs hold, in cores, bytes or units.", "resource")
	quotaInUse   = gauge("quota_in_use", "What the live Pods of runs request, in cores, bytes or units.", "resource")
)

func gauge(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, append([]string{queueLabel}, labels...), nil)
}

// Sample is the state of one run.
type Sample struct {
	// Queue is empty if the run's ClusterQueue does not exist.
	Queue, LocalQueue string
	// Cause is empty if nothing of the run waits.
	Cause        diagnosis.Kind
	WaitingTasks int
	Held, InUse  map[corev1.ResourceName]float64
}

// gauges adds the runs' samples up when it is scraped, so that no missed update can make it drift.
type gauges struct {
	mu      sync.Mutex
	samples map[types.NamespacedName]Sample
	// resources has an entry for each ClusterQueue. It bounds the labels.
	resources map[string][]corev1.ResourceName
	counters
}

var state = &gauges{samples: map[types.NamespacedName]Sample{}, resources: map[string][]corev1.ResourceName{"": nil}, counters: newCounters(clock.RealClock{})}

func init() { metrics.Registry.MustRegister(state) }

// SetRun records the state of a run.
func SetRun(run types.NamespacedName, sample Sample) {
	state.mu.Lock()
	defer state.mu.Unlock()
	state.count(run)
	state.samples[run] = sample
}

// ForgetRun is for a run that has ended or is gone.
func ForgetRun(run types.NamespacedName) {
	state.mu.Lock()
	defer state.mu.Unlock()
	state.count(run)
	delete(state.samples, run)
	delete(state.countedUntil, run)
}

// SetQueue starts a ClusterQueue's series at zero, so that a rate sees their first increase.
func SetQueue(queue *kueue.ClusterQueue) {
	var names []corev1.ResourceName
	for _, group := range queue.Spec.ResourceGroups {
		for _, name := range group.CoveredResources {
			if name != tekton.RunResource && name != corev1.ResourcePods {
				names = append(names, name)
			}
		}
	}
	RunWait.WithLabelValues(queue.Name)
	TaskWait.WithLabelValues(queue.Name)
	Resizes.WithLabelValues(queue.Name)
	Pauses.WithLabelValues(queue.Name)
	Interruptions.WithLabelValues(queue.Name)
	state.mu.Lock()
	defer state.mu.Unlock()
	state.resources[queue.Name] = names
}

// ForgetQueue drops the series of a deleted ClusterQueue.
func ForgetQueue(name string) {
	for _, vector := range []*prometheus.MetricVec{RunWait.MetricVec, TaskWait.MetricVec, Resizes.MetricVec, Pauses.MetricVec, Interruptions.MetricVec} {
		vector.DeleteLabelValues(name)
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	delete(state.resources, name)
}

func (g *gauges) Describe(descriptions chan<- *prometheus.Desc) {
	for _, description := range []*prometheus.Desc{waitingRuns, waitingTasks, quotaHeld, quotaInUse, heldSeconds, usedSeconds, waitingSeconds} {
		descriptions <- description
	}
}

func (g *gauges) Collect(out chan<- prometheus.Metric) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.collectCounters(out)
	byQueue := map[string][]Sample{}
	for _, sample := range g.samples {
		byQueue[sample.Queue] = append(byQueue[sample.Queue], sample)
	}
	for queue, resources := range g.resources {
		emit := func(description *prometheus.Desc, value float64, labels ...string) {
			out <- prometheus.MustNewConstMetric(description, prometheus.GaugeValue, value, append([]string{queue}, labels...)...)
		}
		var tasks int
		runs, held, inUse := map[diagnosis.Kind]float64{}, map[corev1.ResourceName]float64{}, map[corev1.ResourceName]float64{}
		for _, sample := range byQueue[queue] {
			runs[sample.Cause]++
			tasks += sample.WaitingTasks
			for _, name := range resources {
				held[name] += sample.Held[name]
				inUse[name] += sample.InUse[name]
			}
		}
		emit(waitingTasks, float64(tasks))
		for _, cause := range diagnosis.Kinds {
			emit(waitingRuns, runs[cause], string(cause))
		}
		for _, name := range resources {
			emit(quotaHeld, held[name], string(name))
			emit(quotaInUse, inUse[name], string(name))
		}
	}
}
