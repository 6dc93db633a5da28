package performance

import (
	"testing"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// BenchmarkWebhookMode alternates between the two ways of holding tasks on one cluster. The webhooks do what no policy has done.
func BenchmarkWebhookMode(b *testing.B) {
	const rounds, runsPerRound = 2, 3
	t := newBench(b, "100")
	meter := t.watchPods(namespace)
	var bindings admissionv1.MutatingAdmissionPolicyBindingList
	t.must(t.List(b.Context(), &bindings))
	var created int
	measure := func(runs int) float64 {
		// The API server takes a moment to notice a change of the policies.
		time.Sleep(3 * time.Second)
		measured := t.measureCost(meter)
		t.submit(created, runs, func(name string) *testingrun.RunWrapper { return newRun(name).Queue(queueName) })
		created += runs
		t.awaitPods(meter, created*taskCount, ended)
		return measured().cpu
	}
	// The first run warms the caches up.
	measure(1)
	var withPolicies, withWebhooks float64
	for range rounds {
		withPolicies += measure(runsPerRound) / rounds
		t.must(t.DeleteAllOf(b.Context(), &admissionv1.MutatingAdmissionPolicyBinding{}))
		withWebhooks += measure(runsPerRound) / rounds
		for _, binding := range bindings.Items {
			t.must(t.Create(b.Context(), &admissionv1.MutatingAdmissionPolicyBinding{ObjectMeta: metav1.ObjectMeta{Name: binding.Name}, Spec: binding.Spec}))
		}
	}
	b.ReportMetric(1000*withPolicies, "CPU-ms/task@policy")
	b.ReportMetric(1000*withWebhooks, "CPU-ms/task@webhook")
	t.report(withWebhooks/withPolicies, "x-policy-CPU", 1.2)
}
