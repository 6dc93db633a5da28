package metrics

import (
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
)

func TestCounters(t *testing.T) {
	clock := clocktesting.NewFakeClock(time.Unix(1e9, 0))
	state.counters, state.resources["cq"] = newCounters(clock), []corev1.ResourceName{corev1.ResourceCPU}
	run, cpus := types.NamespacedName{Namespace: "team", Name: "run"}, func(n float64) map[corev1.ResourceName]float64 {
		return map[corev1.ResourceName]float64{corev1.ResourceCPU: n}
	}
	expect := func(name, help, sample string) {
		t.Helper()
		if sample != "" {
			sample = "# HELP " + prefix + name + " " + help + "\n# TYPE " + prefix + name + " counter\n" + prefix + name + sample + "\n"
		}
		if err := testutil.CollectAndCompare(state, strings.NewReader(sample), prefix+name); err != nil {
			t.Error(err)
		}
	}
	const used, waited = "What the live Pods of runs have requested, in cores, bytes or units, times seconds.", "The time for which runs, or any of their tasks, have waited."
	SetRun(types.NamespacedName{Namespace: "team", Name: "lost"}, Sample{LocalQueue: "absent", Cause: diagnosis.MissingQueue})
	SetRun(run, Sample{Queue: "cq", LocalQueue: "ci", Cause: diagnosis.Quota})
	clock.Step(5 * time.Second)
	SetRun(run, Sample{Queue: "cq", LocalQueue: "ci", Held: cpus(3), InUse: cpus(2)})
	clock.Step(10 * time.Second)
	expect("resource_seconds_total", used, `{local_queue="ci",namespace="team",resource="cpu"} 20`)
	clock.Step(10 * time.Second)
	ForgetRun(run)
	clock.Step(time.Hour)
	expect("resource_seconds_total", used, `{local_queue="ci",namespace="team",resource="cpu"} 40`)
	expect("waiting_seconds_total", waited, `{local_queue="ci",namespace="team"} 5`)
	clock.Step(seriesLifetime)
	expect("waiting_seconds_total", waited, "")
}
