package e2e

import (
	"cmp"
	"os"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var _ = ginkgo.Describe("A cluster with no MutatingAdmissionPolicy", long, inCI, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	var (
		c  *cluster
		ns *namespace
	)
	ginkgo.BeforeAll(func() {
		c = startClusterWith(sandbox.Options{Kubernetes: cmp.Or(*kubernetesVersion, "1.33"), TektonIn: "openshift-pipelines"}, "")
	})
	ginkgo.BeforeEach(func() {
		ns = c.newNamespace()
		ns.queue("cpu=2 memory=1Gi")
		ginkgo.DeferCleanup(func() { must(c.Start(ctx, sandbox.Kueue)) })
	})
	noQueue := func(ns *namespace) *testingrun.RunWrapper {
		return testingrun.MakePipelineRun("unqueued", ns.name, task("a", "").Workspace("data")).ClaimTemplate("data").Annotation(sandbox.DurationAnnotation, "1ms")
	}

	ginkgo.It("keeps a burst within its quota, and says that a webhook holds the tasks", func() {
		model := ns.quickRun("run", task("a", "cpu=1"), task("each", "cpu=1").WithMatrix(testingrun.ArrayParam("x", numbers(3)...)).After("a"))
		ns.expectSuccess(ns.burst(4, model)...)
		ns.expectPeak("cpu=2")
		ns.expectNothingLeft()
		gomega.Expect(harness.Metric(c.Sandbox, "kueue_pipelinerun_mode", `mode="webhook"`)).To(gomega.Equal(1.0))
		gomega.Expect(os.ReadFile(c.Log(sandbox.Kueue))).To(gomega.MatchRegexp(`Holding the tasks.*"webhook"`))
	})

	ginkgo.It("pauses a preempted run, and runs no task again", func() {
		run, job := ns.pauseRunWithAssistant("2")
		ns.expectNoStart(run, "a")
		ns.vacate(job)
		ns.finish(run, "b")
		ns.expectSuccess(run)
		gomega.Expect(ns.startedTasks(run)).To(gomega.Equal([]string{"a", "b"}))
	})

	ginkgo.It("starts and fails no task while Kueue is down, however short its timeout, and goes on at once afterwards", func() {
		each := task("each", "cpu=500m").WithMatrix(testingrun.ArrayParam("x", numbers(3)...)).After("first")
		each.Timeout = &metav1.Duration{Duration: 10 * time.Second}
		run := ns.submit(ns.run("run", task("first", "cpu=1"), task("flaky", "cpu=500m").WithRetries(1), each))
		flaky := ns.awaitRunning(run, "flaky")
		ns.awaitRunning(run, "first")

		must(c.Stop(sandbox.Kueue))
		ns.finish(run, "first")
		ns.finishPod(flaky, "1")
		ns.awaitHeld(run, "each-2")
		gomega.Consistently(ns.startedTasks).WithArguments(run).WithTimeout(11 * time.Second).Should(gomega.ConsistOf("first", "flaky"))

		must(c.Start(ctx, sandbox.Kueue))
		// Tekton by itself would wait a minute.
		gomega.Eventually(ns.startedTasks).WithArguments(run).WithTimeout(30 * time.Second).Should(gomega.ContainElement("each"))
		ns.finish(run, "each", "each", "each", "flaky")
		ns.expectSuccess(run)
		ns.expectWithin("cpu=2")
		ns.expectNothingLeft()
	})

	ginkgo.It("lets the owner of a Pending run release it while Kueue is down, and holds its tasks", func() {
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1")).SpecStatus(tektonv1.PipelineRunSpecStatusPending))
		must(c.Stop(sandbox.Kueue))
		ns.setSpecStatus(run, "")
		ns.awaitHeld(run, "a")
		ns.expectNoStart(run)
		must(c.Start(ctx, sandbox.Kueue))
		ns.expectExactSize(run)
	})

	ginkgo.It("refuses only the runs that could be Kueue's while Kueue is down", func() {
		queuesAll := c.newNamespace()
		ns.create(utiltestingapi.MakeLocalQueue("default", queuesAll.name).ClusterQueue(ns.name).Obj())
		gomega.Eventually(ns.kubectl).WithArguments("get", "mutatingwebhookconfiguration", "zz-kueue-pipelinerun", "-o", "yaml").Should(gomega.ContainSubstring(queuesAll.name))

		must(c.Stop(sandbox.Kueue))
		for _, run := range []*tektonv1.PipelineRun{ns.run("named", task("a", "")).Obj(), noQueue(queuesAll).Obj()} {
			gomega.Expect(ns.Create(ctx, run)).To(gomega.MatchError(gomega.ContainSubstring("failed calling webhook")))
		}
		ns.expectSuccess(ns.submit(noQueue(ns)))
	})

	ginkgo.It("sizes a run by the defaults of a Tekton in OpenShift's namespace", func() {
		ns.configureTekton(nil, map[string]string{"default-container-resource-requirements": "default: {requests: {cpu: 300m}}"})
		gomega.Expect(requestsOf(podSet(ns.expectExactSize(ns.submit(ns.quickRun("run", task("a", "")))), "a"))).To(equalResources(resources("cpu=300m")))
	})

	ginkgo.It("is upgraded under runs that are running, waiting and queued, and so is its Tekton", func() {
		started := ns.submit(ns.run("started", task("a", "cpu=2"), task("b", "cpu=2"), task("c", "cpu=2").After("a", "b")))
		ns.awaitRunning(started, "a")
		ns.awaitHeld(started, "b")
		queued := ns.submit(ns.quickRun("queued", task("a", "cpu=2")))
		ns.workload(queued)

		expectCleanLog(c.Log(sandbox.Kueue))
		must(c.Upgrade(ctx))
		excuseRefusals(c.Log(sandbox.Kueue))
		ns.expectNoStart(started, "a")
		ns.finish(started, "a", "b", "c")
		ns.expectSuccess(started, queued)
		gomega.Expect(ns.startedTasks(started)).To(gomega.Equal([]string{"a", "b", "c"}))
		ns.expectPeak("cpu=2")
		gomega.Eventually(func() (float64, error) {
			ns.expectSuccess(ns.burst(1, ns.quickRun(rand.String(8), task("a", "cpu=1")))...)
			return harness.Metric(c.Sandbox, "kueue_pipelinerun_mode", `mode="policy"`, `pending_taskruns="true"`)
		}).WithPolling(2 * time.Second).Should(gomega.Equal(1.0))
	})
})
