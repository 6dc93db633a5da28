package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/simulate"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func lasting(run *testingrun.RunWrapper, seconds map[string]int) *testingrun.RunWrapper {
	for name, duration := range seconds {
		run.TaskRunSpec(tektonv1.PipelineTaskRunSpec{
			PipelineTaskName: name, Metadata: &tektonv1.PipelineTaskMetadata{Annotations: map[string]string{sandbox.DurationAnnotation: fmt.Sprint(duration, "s")}},
		})
	}
	return run
}

func (ns *namespace) simulate(args ...string) *simulate.Report {
	ginkgo.GinkgoHelper()
	output, err := ns.ctl(append([]string{"simulate", "-o", "json"}, args...)...)
	gomega.Expect(err).NotTo(gomega.HaveOccurred(), output)
	var report simulate.Report
	gomega.Expect(json.Unmarshal([]byte(output), &report)).To(gomega.Succeed(), output)
	return &report
}

var _ = ginkgo.Describe("kueuectl", func() {
	ginkgo.It("says when a run will start and end once there is a history, and afterwards what it used", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=2")
		ns.createPipeline("ci", task("a", "cpu=2"))
		submit := func(name string) *tektonv1.PipelineRun {
			return ns.submit(lasting(ns.run(name).PipelineRef("ci"), map[string]int{"a": 8}))
		}
		first := submit("first")
		ns.expectExplained(first, "Expected end: +not known, because there is no history")
		ns.expectSuccess(first)
		second, third := submit("second"), submit("third")
		var expected tekton.Expectation
		gomega.Eventually(func() (*metav1.Time, error) {
			output, _ := ns.ctl("explain", "pipelinerun", third.Name, "-o", "jsonpath={.expected}")
			err := json.Unmarshal([]byte(output), &expected)
			return expected.End, err
		}).ShouldNot(gomega.BeNil())
		gomega.Expect(ns.ctl("list", "pipelinerun")).To(gomega.MatchRegexp(`second .* <none> +\d+s\nthird .* \d+s +\d+s +\d+s\n`))
		ns.expectSuccess(second, third)
		gomega.Expect(expected.Start.Time).To(gomega.BeTemporally("~", ns.started(third, "a")[0].Schedulable, 5*time.Second))
		gomega.Expect(expected.End.Time).To(gomega.BeTemporally("~", third.Status.CompletionTime.Time, 5*time.Second))

		ginkgo.By("comparing the summaries and the counters with the Pods")
		var used float64
		for _, pod := range ns.meter.Pods() {
			used += 2 * pod.Ended.Sub(pod.Schedulable).Seconds()
		}
		gomega.Eventually(func() *tekton.Usage {
			must(ns.Get(ctx, ns.key(third.Name), third))
			return tekton.UsageOf(third)
		}).Should(gomega.HaveField("ResourceSeconds", gomega.HaveKeyWithValue(corev1.ResourceCPU, gomega.BeNumerically("~", used/3, 5))))
		gomega.Expect(ns.ctl("usage")).To(gomega.MatchRegexp(`^NAMESPACE .*\n%s +ci +3 +[1-9]s +\d+s +0.0[12] `, ns.name))
		own := fmt.Sprintf("namespace=%q", ns.name)
		gomega.Expect(ns.metric("kueue_pipelinerun_resource_seconds_total", own, `local_queue="queue"`, `resource="cpu"`)).To(gomega.BeNumerically("~", used, used/10))
		gomega.Expect(ns.metric("kueue_pipelinerun_waiting_seconds_total", own)).To(gomega.BeNumerically(">", 4))
		output, err := ns.ctl("top", "pipelinerun")
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(output).To(gomega.ContainSubstring("install metrics-server"))
		gomega.Expect(ns.simulate("--quota=cpu=6").Results).To(gomega.ConsistOf(gomega.HaveField("Wait.Max", gomega.BeNumerically("<", 2))))
	})

	ginkgo.It("predicts from a burst with no queue what the same burst does under a quota", long, func() {
		burst := func(ns *namespace, isQueued bool) (total, meanWait float64) {
			ns.createPipeline("ci", task("fetch", "cpu=500m"), task("build", "cpu=2").After("fetch"),
				task("test", "cpu=1").After("fetch").WithMatrix(testingrun.ArrayParam("n", "1", "2")), task("publish", "cpu=1").After("build", "test"))
			ns.createPipeline("lint", task("lint", "cpu=1500m"))
			var runs []*tektonv1.PipelineRun
			for i := range 15 {
				run := lasting(testingrun.MakePipelineRun(fmt.Sprint("run-", i), ns.name).PipelineRef("ci"), map[string]int{"fetch": 4, "build": 9 + i%4, "test": 7, "publish": 4})
				if i%3 == 2 {
					run = lasting(testingrun.MakePipelineRun(run.Name, ns.name).PipelineRef("lint"), map[string]int{"lint": 8})
				}
				if isQueued {
					run.Queue(queueName)
				}
				runs = append(runs, ns.submit(run))
				time.Sleep(time.Second)
			}
			ns.expectSuccess(runs...)
			for _, run := range runs {
				total = max(total, run.Status.CompletionTime.Sub(runs[0].CreationTimestamp.Time).Seconds())
				first := slices.Concat(ns.started(run, "fetch"), ns.started(run, "lint"))[0]
				// A creation time is rounded down to a second.
				meanWait += (first.Schedulable.Sub(run.CreationTimestamp.Time).Seconds() - 0.5) / float64(len(runs))
			}
			return total, meanWait
		}
		recorded, queued := shared.newNamespace(), shared.newNamespace()
		burst(recorded, false)
		export, err := recorded.kubectl("get", "pipelineruns,taskruns", "-o", "yaml")
		must(err)
		file := filepath.Join(ginkgo.GinkgoT().TempDir(), "runs.yaml")
		must(os.WriteFile(file, []byte(export), 0o600))
		predicted := recorded.simulate("-f", file, "--quota=cpu=6")
		gomega.Expect(recorded.simulate("--quota=cpu=6")).To(gomega.Equal(predicted))
		queued.queue("cpu=6")
		total, meanWait := burst(queued, true)
		result := predicted.Results[0]
		ginkgo.AddReportEntry(fmt.Sprintf("Total time: %.0f s predicted, %.0f s seen. Mean wait: %.1f s predicted, %.1f s seen.", result.MakespanSeconds, total, result.Wait.Mean, meanWait))
		gomega.Expect(result.MakespanSeconds).To(gomega.BeNumerically("~", total, 0.15*total))
		gomega.Expect(result.Wait.Mean).To(gomega.BeNumerically("~", meanWait, 0.15*meanWait))
	})
})
