package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
)

// metrics returns the lines that the manager serves.
func (c *cluster) metrics() []string {
	ginkgo.GinkgoHelper()
	lines, err := harness.Metrics(c.Sandbox)
	must(err)
	return lines
}

func (c *cluster) metric(name string, labels ...string) float64 {
	ginkgo.GinkgoHelper()
	total, err := harness.Metric(c.Sandbox, name, labels...)
	must(err)
	return total
}

func (ns *namespace) expectMetric(name, label string, value int) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ns.metric).WithArguments(name, fmt.Sprintf("cluster_queue=%q", ns.name), label).Should(gomega.BeEquivalentTo(value), "%s %s", name, label)
}

var _ = ginkgo.Describe("Metrics", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.It("include all that the dashboard and the alerts name, and go with their queue", func() {
		queue := ns.queue("cpu=1 memory=1Gi")
		dir := filepath.Join(harness.Root(), "config", "monitoring")
		gomega.Expect(ns.kubectl("kustomize", dir)).To(gomega.ContainSubstring("grafana_dashboard"))
		for _, file := range []string{"alerts.yaml", "pipelineruns.json"} {
			text, err := os.ReadFile(filepath.Join(dir, file))
			must(err)
			names := regexp.MustCompile(`kueue_\w+`).FindAllString(string(text), -1)
			gomega.Expect(len(names)).To(gomega.BeNumerically(">", 5))
			for _, name := range names {
				gomega.Eventually(ns.metrics).Should(gomega.ContainElement(gomega.HavePrefix(name+"{")), "%s names %s", file, name)
			}
			for _, match := range regexp.MustCompile(`(cause|resource)=~?\\?"([\w|]+)`).FindAllStringSubmatch(string(text), -1) {
				for value := range strings.SplitSeq(match[2], "|") {
					gomega.Expect(ns.metrics()).To(gomega.ContainElement(gomega.ContainSubstring("%s=%q", match[1], value)), file)
				}
			}
		}
		must(ns.Delete(ctx, queue))
		gomega.Eventually(ns.metrics).ShouldNot(gomega.ContainElement(gomega.MatchRegexp(`^kueue_(pipelinerun|partial).*%s`, ns.name)))
	})

	ginkgo.It("follow a run's quota, waits, interruptions and pauses, and do not count its top-ups", func() {
		ns.queue("cpu=4")
		each := task("each", "cpu=2").WithMatrix(testingrun.ArrayParam("n", "1", "2", "3")).After("first")
		run := ns.submit(ns.run("run", task("first", "cpu=1"), each, task("last", "cpu=1").After("each")).Annotation(tekton.InterruptibleTasksAnnotation, "each").
			Reservation(tekton.LargestTask))
		ns.awaitRunning(run, "first")
		ns.expectMetric("kueue_pipelinerun_quota_held", `resource="cpu"`, 2)
		ns.expectMetric("kueue_pipelinerun_quota_in_use", `resource="cpu"`, 1)
		ns.expectMetric("kueue_pipelinerun_wait_seconds_count", "", 1)

		ginkgo.By("having one top-up admitted, and another wait")
		ns.finish(run, "first")
		ns.awaitLive("run-each", 2)
		ns.expectMetric("kueue_pipelinerun_waiting_tasks", "", 1)
		ns.expectMetric("kueue_pipelinerun_waiting_runs", `cause="Quota"`, 1)
		ns.expectMetric("kueue_pipelinerun_task_wait_seconds_count", "", 3)
		gomega.Expect(ns.topUps()).To(gomega.HaveLen(1))
		for name, value := range map[string]int{
			"pending_workloads": 0, "admitted_active_workloads": 1, "reserving_active_workloads": 1, "admitted_workloads_total": 1,
			"quota_reserved_workloads_total": 1, "admission_wait_time_seconds_count": 1, "quota_reserved_wait_time_seconds_count": 1,
		} {
			ns.expectMetric("kueue_"+name, "", value)
		}
		counts := func() ([]int32, error) {
			var local kueue.LocalQueue
			var cluster kueue.ClusterQueue
			must(ns.Get(ctx, ns.key(queueName), &local))
			err := ns.Get(ctx, client.ObjectKey{Name: ns.name}, &cluster)
			l, c := local.Status, cluster.Status
			return []int32{l.PendingWorkloads, l.ReservingWorkloads, l.AdmittedWorkloads, c.PendingWorkloads, c.ReservingWorkloads, c.AdmittedWorkloads}, err
		}
		ns.expectReserved("4")
		gomega.Eventually(counts).Should(gomega.Equal([]int32{0, 1, 1, 0, 1, 1}))
		gomega.Expect(ns.kubectl("get", "--raw", "/apis/visibility.kueue.x-k8s.io/v1beta2/clusterqueues/"+ns.name+"/pendingworkloads")).NotTo(gomega.ContainSubstring("top-up"))
		gomega.Expect(ns.ctl("list", "workload")).To(gomega.And(gomega.ContainSubstring("pipelinerun-run"), gomega.Not(gomega.ContainSubstring("top-up"))))
		gomega.Expect(ns.ctl("list", "workload", "-l", "kueue.x-k8s.io/top-up")).To(gomega.ContainSubstring("top-up"))

		ginkgo.By("interrupting a Pod")
		occupant := ns.occupy("2")
		ns.awaitOccupant(occupant)
		ns.expectMetric("kueue_pipelinerun_interruptions_total", "", 1)
		ns.vacate(occupant)
		ns.finish(run, "each", "each", "each")

		ginkgo.By("pausing the run")
		ns.awaitRunning(run, "last")
		ns.create(ns.job("whole", queueName, 4).WorkloadPriorityClass(ns.highPriority()).Obj())
		ns.expectMetric("kueue_pipelinerun_pauses_total", "", 1)
		ns.finish(run, "last")
		ns.expectSuccess(run)
		ns.expectMetric("kueue_pipelinerun_quota_held", "", 0)
		ns.expectMetric("kueue_pipelinerun_waiting_runs", "", 0)
	})

	ginkgo.It("count a resize, and a run that cannot be sized", func() {
		ns.queue("cpu=2")
		edited := ns.createTask("edited", testingrun.TaskSpec("cpu=1"))
		run := ns.submit(ns.run("run", task("a", "cpu=1"), testingrun.MakeTaskRef("b", "edited").After("a")))
		ns.awaitRunning(run, "a")
		ns.update(edited, func() { edited.Spec = testingrun.TaskSpec("cpu=2") })
		ns.finish(run, "a", "b")
		ns.expectMetric("kueue_pipelinerun_resizes_total", "", 1)

		const failures = "kueue_pipelinerun_sizing_failures_total"
		before := ns.metric(failures, `reason="InvalidAnnotation"`)
		ns.createPipeline("pipeline", task("a", ""))
		ns.expectFailure(ns.submit(ns.run("wrong").PipelineRef("pipeline").Annotation(tekton.InterruptibleTasksAnnotation, "z")), "InvalidAnnotation", "no task")
		gomega.Eventually(ns.metric).WithArguments(failures, `reason="InvalidAnnotation"`).Should(gomega.Equal(before + 1))
	})
})
