package performance

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

// command runs kubectl or kueuectl, and returns its output, its time and its peak memory in MiB.
func (t *bench) command(name string, args ...string) (output string, seconds, memory float64) {
	t.Helper()
	cmd, began := exec.Command(filepath.Join(t.box.Bin, name), append(args, "--kubeconfig", t.box.Kubeconfig(), "--cache-dir", t.box.Dir+"/cache")...), time.Now()
	text, err := cmd.CombinedOutput()
	t.Expect(err).NotTo(gomega.HaveOccurred(), "%s", text)
	return string(text), time.Since(began).Seconds(), float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) / 1024
}

// fiveTasks returns a run of five Pods, each of which takes a second.
func fiveTasks(name, namespace string) *testingrun.RunWrapper {
	task := testingrun.MakeTask
	return testingrun.MakePipelineRun(name, namespace, task("fetch", "cpu=500m"), task("build", "cpu=2").After("fetch"), task("test", "cpu=1").After("fetch"),
		task("lint", "cpu=1").After("fetch"), task("publish", "cpu=1").After("build", "test", "lint")).Annotation(sandbox.DurationAnnotation, "1s")
}

func (t *bench) awaitSuccess(run *tektonv1.PipelineRun) {
	t.Eventually(func() (bool, error) {
		err := t.Get(t.Context(), client.ObjectKeyFromObject(run), run)
		return run.IsSuccessful(), err
	}).WithTimeout(2 * time.Minute).WithPolling(200 * time.Millisecond).Should(gomega.BeTrue())
}

// BenchmarkSimulate replays copies of what kubectl prints for one real run. They arrive faster than the quota can serve them, so the line keeps growing.
func BenchmarkSimulate(b *testing.B) {
	t := startSandbox(b, sandbox.Options{}, "")
	run := fiveTasks("sample", metav1.NamespaceDefault).Obj()
	t.must(t.Create(b.Context(), run))
	t.awaitSuccess(run)
	asJSON, _, _ := t.command("kubectl", "get", "pipelineruns,taskruns", "-o", "json")
	asYAML, _, _ := t.command("kubectl", "get", "pipelineruns,taskruns", "-o", "yaml")
	t.must(t.box.Down())
	times := regexp.MustCompile(`\d{4}-\d\d-\d\dT[\d:]{8}Z`)
	measure := func(export, begin, between, end string, runs int) (seconds, memory float64) {
		items := export[strings.Index(export, begin)+len(begin) : strings.LastIndex(export, end)]
		parts, stamps := times.Split(items, -1), times.FindAllString(items, -1)
		file, err := os.Create(filepath.Join(b.TempDir(), "runs"))
		t.must(err)
		out := bufio.NewWriter(file)
		header, _, _ := strings.Cut(export, begin)
		fmt.Fprint(out, header, begin)
		for n := range runs {
			for i, part := range parts {
				if fmt.Fprint(out, strings.ReplaceAll(part, "sample", fmt.Sprint("run-", n))); i < len(stamps) {
					at, _ := time.Parse(time.RFC3339, stamps[i])
					// Each second of the sample becomes a minute, or a little more.
					fmt.Fprint(out, at.Add(time.Duration(n)*5*time.Second+time.Duration(59+n%7)*at.Sub(run.CreationTimestamp.Time)).Format(time.RFC3339))
				}
			}
			if n < runs-1 {
				fmt.Fprint(out, between)
			}
		}
		fmt.Fprint(out, export[strings.LastIndex(export, end):])
		t.must(errors.Join(out.Flush(), file.Close()))
		output, seconds, memory := t.command("kueuectl", "simulate", "-f", file.Name(), "--quota=cpu=48")
		t.Expect(output).To(gomega.HavePrefix("Replayed %d runs", runs))
		t.Logf("%d runs in %d MB: %.1f s, %.0f MiB", runs, runs*len(items)/1e6, seconds, memory)
		t.must(os.Remove(file.Name()))
		return seconds, memory
	}
	const jsonBegin, jsonEnd = `"items": [`, "\n    ],\n    \"kind\""
	seconds, memory := measure(asJSON, jsonBegin, ",", jsonEnd, 10_000)
	t.report(seconds, "s-for-JSON", 30)
	t.report(memory, "MiB", 1024)
	yamlSeconds, _ := measure(asYAML, "items:\n", "", "kind: List", 10_000)
	t.report(yamlSeconds, "s-for-YAML", 30)
	moreSeconds, moreMemory := measure(asJSON, jsonBegin, ",", jsonEnd, 100_000)
	t.report(moreSeconds/seconds, "time-x-for-ten-times", 12)
	t.report(moreMemory/memory, "memory-x-for-ten-times", 12)
}

// BenchmarkList has 20 runs in line in each of 50 namespaces, behind runs that do not end.
func BenchmarkList(b *testing.B) {
	const namespaces, each = 50, 20
	t := startSandbox(b, sandbox.Options{SparesCPU: true}, "")
	t.must(t.Create(b.Context(), utiltestingapi.MakeResourceFlavor("any").Obj()))
	t.must(t.Create(b.Context(), utiltestingapi.MakeClusterQueue(queueName).ResourceGroup(*utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, "500").Obj()).Obj()))
	for i := range namespaces {
		t.must(t.Create(b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("team-", i)}}))
		t.must(t.Create(b.Context(), utiltestingapi.MakeLocalQueue(queueName, fmt.Sprint("team-", i)).ClusterQueue(queueName).Obj()))
	}
	// With a history, the manager has starts to forecast.
	for i := range namespaces {
		t.must(t.Create(b.Context(), fiveTasks("first", fmt.Sprint("team-", i)).Queue(queueName).Obj()))
	}
	t.Eventually(func() (bool, error) {
		var runs tektonv1.PipelineRunList
		err := t.List(b.Context(), &runs)
		return !slices.ContainsFunc(runs.Items, func(run tektonv1.PipelineRun) bool { return !run.IsDone() }), err
	}).WithTimeout(5 * time.Minute).WithPolling(time.Second).Should(gomega.BeTrue())
	t.command("kubectl", "delete", "pipelineruns", "--all", "-A", "--wait=false")
	t.command("kubectl", "patch", "clusterqueue", queueName, "--type=json", `--patch=[{"op": "add", "path": "/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota", "value": 2}]`)
	workqueue.ParallelizeUntil(b.Context(), 4, namespaces*each, func(n int) {
		t.must(t.Create(b.Context(), fiveTasks(fmt.Sprint("run-", n), fmt.Sprint("team-", n%namespaces)).Queue(queueName).Annotation(sandbox.DurationAnnotation, "1h").Obj()))
	})
	t.Eventually(func() int {
		output, _, _ := t.command("kueuectl", "list", "pipelinerun", "-A")
		return len(regexp.MustCompile(`Queued +\d+ +Quota .* \d+\w+ +\d+\w+ +\d+\w+\n`).FindAllString(output, -1))
	}).WithTimeout(10 * time.Minute).WithPolling(10 * time.Second).Should(gomega.BeNumerically(">", namespaces*each-10))
	time.Sleep(30 * time.Second)
	var rounds []float64
	for range 5 {
		// The manager keeps a forecast for a while, and each round should pay for one.
		time.Sleep(5 * time.Second)
		_, seconds, _ := t.command("kueuectl", "list", "pipelinerun", "-A")
		rounds = append(rounds, seconds)
	}
	slices.Sort(rounds)
	t.report(rounds[len(rounds)/2], "s", 2)
}

// prediction is a start that was expected of a run at some time.
type prediction struct {
	run         string
	made, start time.Time
}

// predictStarts returns the starts that the manager now expects in the namespaces.
func (t *bench) predictStarts(namespaces []string) (predictions []prediction) {
	config, err := t.box.RESTConfig()
	t.must(err)
	api := kubernetes.NewForConfigOrDie(config).RESTClient()
	for _, namespace := range namespaces {
		data, err := api.Get().AbsPath("/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces", namespace, "localqueues", queueName, "forecast").DoRaw(t.Context())
		t.must(err)
		var forecast tekton.Forecast
		t.must(json.Unmarshal(data, &forecast))
		for name, expected := range forecast.Runs {
			if expected.Start != nil {
				predictions = append(predictions, prediction{strings.TrimPrefix(name[:strings.LastIndex(name, "-")], "pipelinerun-"), time.Now(), expected.Start.Time})
			}
		}
	}
	return predictions
}

// medianError is that of the predictions whose runs have started, as a share of what was left of their wait.
func medianError(predictions []prediction, starts map[string]time.Time) (share float64, count int) {
	var shares []float64
	for _, p := range predictions {
		if start := starts[p.run]; start.After(p.made) {
			shares = append(shares, math.Abs(p.start.Sub(start).Seconds())/start.Sub(p.made).Seconds())
		}
	}
	slices.Sort(shares)
	return append(shares, math.Inf(1))[len(shares)/2], len(shares)
}
