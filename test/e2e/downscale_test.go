package e2e

import (
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// stoppedTasks returns the task of each Pod that was told to stop.
func (ns *namespace) stoppedTasks() []string {
	var tasks []string
	for _, pod := range ns.pods(func(pod audit.Pod) bool { return pod.Task() != "" && pod.DeletionTimestamp != nil }) {
		tasks = append(tasks, pod.Task())
	}
	return tasks
}

func (ns *namespace) retriesUsed() (retries int) {
	ginkgo.GinkgoHelper()
	var taskRuns tektonv1.TaskRunList
	must(ns.List(ctx, &taskRuns, client.InNamespace(ns.name)))
	for i := range taskRuns.Items {
		retries += len(taskRuns.Items[i].Status.RetriesStatus)
	}
	return retries
}

var _ = ginkgo.Describe("Reclaim from a run", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.lend("cpu=8", "cpu=0")
	})
	ginkgo.AfterEach(func() { ns.expectWithin("cpu=8") })

	ginkgo.It("stops 2 of 8 matrix members to free 2 CPUs, and all 8 results arrive", func() {
		each := matrix("each", "cpu=1", 8).WithRetries(1).Annotation(sandbox.MessageAnnotation, `[{"key":"digest","value":"ok","type":1}]`)
		each.TaskSpec.Results = []tektonv1.TaskResult{{Name: "digest"}}
		collect := task("collect", "").Annotation(sandbox.DurationAnnotation, "1ms")
		collect.Params = tektonv1.Params{testingrun.ArrayParam("digests", "$(tasks.each.results.digest[*])")}
		collect.TaskSpec.Params = tektonv1.ParamSpecs{{Name: "digests", Type: tektonv1.ParamTypeArray}}
		run := ns.submit(ns.run("run", each, collect).Annotation(tekton.InterruptibleTasksAnnotation, "each"))
		ns.awaitInUse("8")

		owner := ns.start(ns.job("owner", ownerQueue, 2))
		gomega.Expect(ns.stoppedTasks()).To(gomega.HaveLen(2))
		for _, stopped := range ns.pods(func(pod audit.Pod) bool { return pod.DeletionTimestamp != nil }) {
			// The Pod's deletion time will not do, because its final delete moves that.
			graceEnds := stopped.Stopping.Add(time.Duration(*stopped.Spec.TerminationGracePeriodSeconds) * time.Second)
			gomega.Expect(ns.live("owner")).To(gomega.HaveEach(gomega.HaveField("Schedulable", gomega.BeTemporally("<", graceEnds))))
		}
		ns.expectEvent(run, "Interrupted", "uses no retry")
		ns.expectEvent(run, "WaitingForQuota", `Task "each" waits for quota in LocalQueue queue: 2 Pods with 1 of cpu`)
		ns.complete(owner)
		ns.awaitInUse("8")
		ns.finish(run, slices.Repeat([]string{"each"}, 8)...)
		ns.expectSuccess(run)

		gomega.Expect(ns.started(run, "each")).To(gomega.HaveLen(10))
		gomega.Expect(ns.retriesUsed()).To(gomega.BeZero())
		var collected tektonv1.TaskRun
		must(ns.Get(ctx, ns.key("run-collect"), &collected))
		gomega.Expect(collected.Spec.Params[0].Value.ArrayVal).To(gomega.HaveLen(8))
		ns.expectNothingLeft()
	})

	ginkgo.It("takes idle quota, then interruptible tasks from the last to the first, and never any other", func() {
		run := ns.submit(ns.run("run",
			task("first", "").Annotation(sandbox.DurationAnnotation, "1ms"), task("late", "cpu=2").After("first"),
			task("early", "cpu=2"), task("deploy", "cpu=2"), task("idle", "cpu=2").After("deploy"),
		).Reservation(tekton.AllTasks).Annotation(tekton.InterruptibleTasksAnnotation, "early,late"))
		ns.awaitInUse("6")

		first := ns.start(ns.job("first", ownerQueue, 2))
		gomega.Expect(ns.stoppedTasks()).To(gomega.BeEmpty())
		ns.start(ns.job("second", ownerQueue, 2))
		gomega.Expect(ns.stoppedTasks()).To(gomega.ConsistOf("late"))
		third := ns.start(ns.job("third", ownerQueue, 2))
		gomega.Expect(ns.stoppedTasks()).To(gomega.ConsistOf("late", "early"))

		ns.create(ns.job("fourth", ownerQueue, 2).Obj())
		ns.expectEvent(run, "Paused", "Preempted")
		gomega.Consistently(ns.live).WithArguments("fourth").Should(gomega.BeEmpty())
		ns.finish(run, "deploy")
		ns.awaitLive("fourth", 2)
		ns.complete(first)
		ns.complete(third)
		ns.endPods("second")
		ns.finish(run, "early", "late", "idle")
		ns.expectSuccess(run)
		gomega.Expect(ns.stoppedTasks()).To(gomega.ConsistOf("late", "early"))
	})

	ginkgo.It("takes a paused run's idle quota at once", func() {
		run := ns.submit(ns.run("run", task("a", "cpu=2"), task("b", "cpu=3").After("a")).Reservation(tekton.AllTasks))
		ns.awaitRunning(run, "a")
		ns.create(ns.job("owner", ownerQueue, 7).Obj())
		ns.expectEvent(run, "Paused", "Preempted")
		ns.expectReserved("2")
		ns.finish(run, "a")
		ns.awaitLive("owner", 7)
	})

	ginkgo.It("survives Kueue being killed while it interrupts and resumes", long, func() {
		ginkgo.DeferCleanup(func() { must(ns.Start(ctx, sandbox.Kueue)) })
		run := ns.submit(ns.run("run", matrix("each", "cpu=2", 4)).Annotation(tekton.InterruptibleTasksAnnotation, "*"))
		ns.awaitInUse("8")
		owner := ns.job("owner", ownerQueue, 2).Obj()
		kills := ns.killAfterEachWrite(func() { ns.create(owner) }, func() bool { return len(ns.live("owner")) == 2 })
		kills += ns.killAfterEachWrite(func() { ns.endPods("owner") }, func() bool { return len(ns.live("run")) == 4 && len(ns.topUps()) == 0 })
		ginkgo.AddReportEntry("kills", kills)
		gomega.Expect(kills).To(gomega.BeNumerically(">=", 4))
		ns.expectReserved("8")
		ns.finish(run, "each", "each", "each", "each")
		ns.expectSuccess(run)
		gomega.Expect(ns.stoppedTasks()).To(gomega.HaveLen(1))
	})
})

var _ = ginkgo.Describe("A Configuration for runs", long, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	var c *cluster
	ginkgo.BeforeAll(func() {
		c = startCluster("integrations: {pipelineRun: {drainTimeout: 4s, allowRunOnly: false}}", false)
	})

	ginkgo.It("deletes a task that outlasts drainTimeout, and Tekton retries it", func() {
		ns := c.newNamespace()
		ns.queue("cpu=2")
		run := ns.submit(ns.run("run", task("a", "cpu=2").WithRetries(1)))
		ns.awaitRunning(run, "a")
		job := ns.occupy("2")
		ns.expectEvent(run, "Paused", "Preempted")
		gomega.Consistently(ns.stoppedTasks).Should(gomega.BeEmpty())
		ns.vacate(job)
		ns.finish(run, "a")
		ns.expectSuccess(run)
		gomega.Expect(ns.retriesUsed()).To(gomega.Equal(1))
		ns.expectPeak("cpu=2")
	})

	ginkgo.It("refuses RunOnly unless it allows that", func() {
		err := c.Create(ctx, c.newNamespace().run("run", task("a", "")).Reservation(tekton.RunOnly).Obj())
		gomega.Expect(err).To(gomega.MatchError(gomega.ContainSubstring("allowRunOnly")))
	})

	ginkgo.It("reserves all tasks once the gate is off, and lets a run in flight finish", func() {
		ns := c.newNamespace()
		ns.queue("cpu=6")
		model := ns.run("run", task("small", "cpu=1"), task("large", "cpu=2").After("small"), task("last", "cpu=1").After("large")).Reservation(tekton.LargestTask)
		inFlight := ns.burst(1, model)[0]
		ns.awaitRunning(inFlight, "small")
		c.restartKueue("featureGates: {PartialPreemption: false}")
		fresh := ns.submit(model)
		ns.expectReserved("6")
		ns.finish(fresh, "small", "large", "last")
		ns.finish(inFlight, "small", "large", "last")
		ns.expectSuccess(fresh, inFlight)
		ns.expectNothingLeft()
	})
})

var _ = ginkgo.Describe("With timeout-excludes-wait", func() {
	const timeout = 8 * time.Second
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=2")
	})
	excluding := func(wrapper *testingrun.RunWrapper) *tektonv1.PipelineRun {
		return ns.submit(wrapper.Annotation(tekton.TimeoutExcludesWaitAnnotation, "true"))
	}

	ginkgo.It("a run that is paused for longer than its timeout succeeds", func() {
		run := excluding(ns.run("run", task("a", "cpu=2"), task("b", "cpu=2").After("a")).Timeout(timeout))
		ns.awaitRunning(run, "a")
		job := ns.occupy("2")
		ns.expectEvent(run, "Paused", "Preempted")
		ns.finish(run, "a")
		gomega.Consistently(ns.startedTasks).WithArguments(run).WithTimeout(timeout + time.Second).Should(gomega.ConsistOf("a"))
		ns.vacate(job)
		ns.finish(run, "b")
		ns.expectSuccess(run)
	})

	ginkgo.It("left out, a run that times out in a wait says so, and names the setting", func() {
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=3").After("a")).Reservation(tekton.OnDemand).Timeout(timeout).Annotation(sandbox.DurationAnnotation, "1ms"))
		ns.expectFailure(run, "PipelineRunTimeout", "integrations.pipelineRun.timeoutExcludesWait")
		ns.expectEvent(run, "TimedOutWaiting", "Its tasks waited")
	})

	ginkgo.It("as the default, a run gets the admin's allowance unless it opts out", long, func() {
		ns := startCluster("integrations: {pipelineRun: {timeoutExcludesWait: true, timeoutAllowance: 1m}}", false).newNamespace()
		ns.queue("cpu=2")
		never := func(name string) *testingrun.RunWrapper {
			return ns.quickRun(name, task("a", "cpu=1"), task("b", "cpu=3").After("a")).Reservation(tekton.OnDemand).Timeout(timeout)
		}
		run, optedOut := ns.submit(never("run")), ns.submit(never("opted-out").Annotation(tekton.TimeoutExcludesWaitAnnotation, "false"))
		ns.expectFailure(optedOut, "PipelineRunTimeout", "timeoutExcludesWait")
		ns.expectFailure(run, "PipelineRunTimeout", `within "8s". Its tasks waited 1m`)
		gomega.Expect(run.Status.CompletionTime.Sub(run.Status.StartTime.Time)).To(gomega.BeNumerically("~", time.Minute+timeout, 5*time.Second))
		ns.expectEvent(run, "TimedOutWaiting", "timeoutAllowance")
	})

	ginkgo.DescribeTable("a run that takes too long times out", func(timeouts tektonv1.TimeoutFields, message string, started ...string) {
		if timeouts.Tasks != nil {
			needsNewestTekton("run finally after the timeout of its tasks")
		}
		wrapper := ns.run("run", task("a", "cpu=1")).Finally(task("last", "cpu=1").Annotation(sandbox.DurationAnnotation, "1ms"))
		wrapper.Spec.Timeouts = &timeouts
		run := excluding(wrapper)
		ns.expectFailure(run, "PipelineRunTimeout", "")
		// Tekton may write its last status once more, and so undo our correction until we make it again.
		gomega.Eventually(func(g gomega.Gomega) {
			g.Expect(ns.awaitEnd(run).Message).To(gomega.ContainSubstring(message))
			g.Expect(run.Status.CompletionTime.Sub(run.Status.StartTime.Time)).To(gomega.And(gomega.BeNumerically(">=", 3*time.Second), gomega.BeNumerically("<", time.Minute)))
		}).MustPassRepeatedly(10).Should(gomega.Succeed())
		gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf(started))
		ns.expectNothingLeft()
	},
		ginkgo.Entry("as a whole", tektonv1.TimeoutFields{Pipeline: &metav1.Duration{Duration: 3 * time.Second}}, `within "3s"`, "a"),
		ginkgo.Entry("in its tasks, and then runs finally", tektonv1.TimeoutFields{Tasks: &metav1.Duration{Duration: 3 * time.Second}}, `within "3s"`, "a", "last"),
	)
})
