// Package metrics counts what partial preemption does, by the ClusterQueue of the shrunk Workload.
package metrics

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
)

// The counters. Their only label is cluster_queue.
var (
	PodsTaken       = counter("pods_taken_total", "The number of Pods that the scheduler has asked admitted workloads to give up.")
	PodsRegained    = counter("pods_regained_total", "The number of Pods that top-ups have given back to admitted workloads.")
	MissedDeadlines = counter("missed_deadlines_total", "The number of workloads that were evicted because they did not shrink in time.")
)

func counter(name, help string) *prometheus.CounterVec {
	options := prometheus.CounterOpts{Namespace: "kueue", Subsystem: "partial_preemption", Name: name, Help: help}
	return promauto.With(metrics.Registry).NewCounterVec(options, []string{"cluster_queue"})
}

// SetQueue starts a ClusterQueue's series at zero, so that a rate sees their first increase.
func SetQueue(name string) {
	for _, vector := range []*prometheus.CounterVec{PodsTaken, PodsRegained, MissedDeadlines} {
		vector.WithLabelValues(name)
	}
}

// ForgetQueue drops the series of a deleted ClusterQueue.
func ForgetQueue(name string) {
	for _, vector := range []*prometheus.CounterVec{PodsTaken, PodsRegained, MissedDeadlines} {
		vector.DeleteLabelValues(name)
	}
}
