package performance

import (
	"fmt"
	"iter"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/test/harness"
)

type bench struct {
	*testing.B
	gomega.Gomega
	client.WithWatch
	box *sandbox.Sandbox
}

// newReport returns a bench with no cluster.
func newReport(b *testing.B) *bench {
	b.ReportMetric(0, "ns/op")
	return &bench{B: b, Gomega: gomega.NewWithT(b)}
}

func startSandbox(b *testing.B, options sandbox.Options, config string) *bench {
	b.Helper()
	log.SetLogger(logr.Discard())
	t := newReport(b)
	options.Dir, options.Bin, options.Owner = b.TempDir(), filepath.Join(harness.Root(), "bin"), os.Getpid()
	options.Config = filepath.Join(options.Dir, "config.yaml")
	err := os.WriteFile(options.Config, []byte(config), 0o600)
	t.must(err)
	t.box, err = sandbox.Up(b.Context(), options)
	t.must(err)
	b.Cleanup(func() { t.must(t.box.Down()) })
	t.WithWatch, err = t.box.Client()
	t.must(err)
	return t
}

// removeKueueHooks leaves the API server as it would be if Kueue had never been installed.
func (t *bench) removeKueueHooks() {
	mutating, validating := &admissionv1.MutatingWebhookConfiguration{}, &admissionv1.ValidatingWebhookConfiguration{}
	mutating.Name, validating.Name = "kueue-mutating-webhook-configuration", "kueue-validating-webhook-configuration"
	t.must(t.Delete(t.Context(), mutating))
	t.must(t.Delete(t.Context(), validating))
	t.must(t.Delete(t.Context(), &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "zz-kueue-pipelinerun"}}))
	t.must(t.DeleteAllOf(t.Context(), &admissionv1.MutatingAdmissionPolicy{}))
	t.must(t.DeleteAllOf(t.Context(), &admissionv1.ValidatingAdmissionPolicy{}))
}

// serveOnlyV1 spares the API server converting each write of these Tekton resources for the cache of their old version.
func (t *bench) serveOnlyV1(resources ...string) {
	const patch = `[{"op":"test","path":"/spec/versions/0/name","value":"v1beta1"},{"op":"remove","path":"/spec/versions/0"}]`
	for _, resource := range resources {
		crd := &unstructured.Unstructured{}
		crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
		crd.SetName(resource + ".tekton.dev")
		t.must(t.Patch(t.Context(), crd, client.RawPatch(types.JSONPatchType, []byte(patch))))
	}
}

func (t *bench) must(err error) {
	t.Helper()
	t.Expect(err).NotTo(gomega.HaveOccurred())
}

// report prints a figure, and fails the benchmark if it misses its target.
func (t *bench) report(value float64, unit string, target float64) {
	t.Helper()
	t.ReportMetric(value, unit)
	t.Logf("%s: %.2f", unit, value)
	if value > target {
		t.Errorf("%s misses the target of at most %v", unit, target)
	}
}

func (t *bench) reportAtLeast(value float64, unit string, target float64) {
	t.Helper()
	t.ReportMetric(value, unit)
	t.Logf("%s: %.2f", unit, value)
	if value < target {
		t.Errorf("%s misses the target of at least %v", unit, target)
	}
}

func (t *bench) watchPods(namespace string) *audit.Meter {
	config, err := t.box.RESTConfig()
	t.must(err)
	meter, err := audit.Watch(t.Context(), config, namespace)
	t.must(err)
	return meter
}

// watchRuns returns a way to list the runs that costs the API server nothing.
func (t *bench) watchRuns() func() []tektonv1.PipelineRun {
	config, err := t.box.RESTConfig()
	t.must(err)
	runs, err := cache.New(config, cache.Options{Scheme: t.Scheme(), DefaultUnsafeDisableDeepCopy: new(true)})
	t.must(err)
	go func() { _ = runs.Start(t.Context()) }()
	runs.WaitForCacheSync(t.Context())
	return func() []tektonv1.PipelineRun {
		var list tektonv1.PipelineRunList
		t.must(runs.List(t.Context(), &list))
		return list.Items
	}
}

// cost is the number of Pods that ended and, for each of them, Kueue's writes and the CPU seconds of all programs and of Kueue.
type cost struct{ tasks, writes, cpu, kueueCPU float64 }

// measureCost starts a measurement, and the function that it returns ends it.
func (t *bench) measureCost(meter *audit.Meter) func() cost {
	read := func() (tasks float64, writes, cpu map[string]float64) {
		writes, err := t.box.KueueWrites()
		t.must(err)
		cpu, err = t.box.CPUSeconds()
		t.must(err)
		return float64(len(slices.DeleteFunc(meter.Pods(), func(pod audit.Pod) bool { return pod.Ended.IsZero() }))), writes, cpu
	}
	tasksBefore, writesBefore, cpuBefore := read()
	return func() cost {
		tasks, writes, cpu := read()
		tasks -= tasksBefore
		for key := range writes {
			writes[key] = (writes[key] - writesBefore[key]) / tasks
		}
		for key := range cpu {
			cpu[key] = (cpu[key] - cpuBefore[key]) / tasks
		}
		maps.DeleteFunc(writes, func(_ string, count float64) bool { return count == 0 })
		t.Logf("writes per task: %s\nCPU seconds per task: %s", describe(writes), describe(cpu))
		return cost{tasks: tasks, writes: sum(maps.Values(writes)), cpu: sum(maps.Values(cpu)), kueueCPU: cpu[sandbox.Kueue]}
	}
}

func describe(figures map[string]float64) string {
	var parts []string
	for _, key := range slices.Sorted(maps.Keys(figures)) {
		parts = append(parts, fmt.Sprintf("%s: %.3f", key, figures[key]))
	}
	return strings.Join(parts, ", ")
}

func sum(values iter.Seq[float64]) (total float64) {
	for value := range values {
		total += value
	}
	return total
}
