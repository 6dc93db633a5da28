// Package metrics has the metrics of PipelineRuns. No label names a run or a task.
package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

const (
	prefix     = "kueue_pipelinerun_"
	queueLabel = "cluster_queue"
)

// These have the one label cluster_queue.
var (
	RunWait       = histogram("wait_seconds", "The time from a PipelineRun's creation to its start.")
	TaskWait      = histogram("task_wait_seconds", "The time from a TaskRun's creation to its release.")
	Resizes       = counter("resizes_total", "The number of times that a run queued again at another size.", queueLabel)
	Pauses        = counter("pauses_total", "The number of times that a started run lost its admission.", queueLabel)
	Interruptions = counter("interruptions_total", "The number of task Pods that were stopped to give their quota back.", queueLabel)
)

// SizingFailures has the one label reason, which is that of the failed run.
var SizingFailures = counter("sizing_failures_total", "The number of runs that were failed because they could not be sized.", "reason")

var mode = promauto.With(metrics.Registry).NewGaugeVec(
	prometheus.GaugeOpts{Name: prefix + "mode", Help: "Is 1, with labels that say how the tasks of runs are held."}, []string{"mode", "pending_taskruns"})

// SetMode records what adds the scheduling gate, and whether TaskRuns are held as Pending too.
func SetMode(by string, pendingTaskRuns bool) {
	mode.Reset()
	mode.WithLabelValues(by, strconv.FormatBool(pendingTaskRuns)).Set(1)
}

func counter(name, help, label string) *prometheus.CounterVec {
	return promauto.With(metrics.Registry).NewCounterVec(prometheus.CounterOpts{Name: prefix + name, Help: help}, []string{label})
}

func histogram(name, help string) *prometheus.HistogramVec {
	// From a second, which is the precision of a creation time, to four and a half hours.
	options := prometheus.HistogramOpts{Name: prefix + name, Help: help, Buckets: prometheus.ExponentialBuckets(1, 2, 15)}
	return promauto.With(metrics.Registry).NewHistogramVec(options, []string{queueLabel})
}
