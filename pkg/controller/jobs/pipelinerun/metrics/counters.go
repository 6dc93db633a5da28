package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"
)

// This file adds the runs' samples up over time, by LocalQueue. So a run counts while it goes on, and also if it is deleted.

var (
	heldSeconds    = total("held_resource_seconds_total", "What the Workloads of runs have held, in cores, bytes or units, times seconds.", "resource")
	usedSeconds    = total("resource_seconds_total", "What the live Pods of runs have requested, in cores, bytes or units, times seconds.", "resource")
	waitingSeconds = total("waiting_seconds_total", "The time for which runs, or any of their tasks, have waited.")
)

func total(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, append([]string{"namespace", "local_queue"}, labels...), nil)
}

// seriesLifetime is how long the series of a LocalQueue outlast its last run.
const seriesLifetime = 24 * time.Hour

type totals struct {
	held, used map[corev1.ResourceName]float64
	waited     float64
	updated    time.Time
}

type counters struct {
	clock        clock.PassiveClock
	countedUntil map[types.NamespacedName]time.Time
	byLocalQueue map[types.NamespacedName]*totals
}

func newCounters(clock clock.PassiveClock) counters {
	return counters{clock: clock, countedUntil: map[types.NamespacedName]time.Time{}, byLocalQueue: map[types.NamespacedName]*totals{}}
}

// count adds the time for which the run's sample has stood.
func (g *gauges) count(run types.NamespacedName) {
	now, sample := g.clock.Now(), g.samples[run]
	seconds := now.Sub(g.countedUntil[run]).Seconds()
	// A label that names no LocalQueue must not make a series.
	if g.countedUntil[run] = now; sample.Queue == "" {
		return
	}
	key := types.NamespacedName{Namespace: run.Namespace, Name: sample.LocalQueue}
	if g.byLocalQueue[key] == nil {
		g.byLocalQueue[key] = &totals{held: map[corev1.ResourceName]float64{}, used: map[corev1.ResourceName]float64{}}
	}
	t := g.byLocalQueue[key]
	if t.updated = now; sample.Cause != "" {
		t.waited += seconds
	}
	for _, name := range g.resources[sample.Queue] {
		t.held[name] += seconds * sample.Held[name]
		t.used[name] += seconds * sample.InUse[name]
	}
}

func (g *gauges) collectCounters(out chan<- prometheus.Metric) {
	for run := range g.samples {
		g.count(run)
	}
	for key, t := range g.byLocalQueue {
		if g.clock.Since(t.updated) > seriesLifetime {
			delete(g.byLocalQueue, key)
			continue
		}
		out <- prometheus.MustNewConstMetric(waitingSeconds, prometheus.CounterValue, t.waited, key.Namespace, key.Name)
		for name := range t.held {
			out <- prometheus.MustNewConstMetric(heldSeconds, prometheus.CounterValue, t.held[name], key.Namespace, key.Name, string(name))
			out <- prometheus.MustNewConstMetric(usedSeconds, prometheus.CounterValue, t.used[name], key.Namespace, key.Name, string(name))
		}
	}
}
