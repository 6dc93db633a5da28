package e2e

import (
	"fmt"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/workload"
)

const lock = tekton.LockAnnotation

// startOrder returns "run/task" for each Pod of a run, in the order in which they were let onto a node.
func startOrder(pods []audit.Pod) (order []string) {
	slices.SortFunc(pods, func(a, b audit.Pod) int { return a.Schedulable.Compare(b.Schedulable) })
	for _, pod := range pods {
		if pod.Task() != "" && !pod.Schedulable.IsZero() {
			order = append(order, pod.Run()+"/"+pod.Task())
		}
	}
	return order
}

// mostAtOnce returns how many of the Pods were ever live together.
func mostAtOnce(pods []audit.Pod) int {
	return audit.MostAtOnce(audit.Spans(pods, func(pod audit.Pod) string { return string(pod.UID) }))
}

func (ns *namespace) podsOfTask(name string) []audit.Pod {
	return ns.pods(func(pod audit.Pod) bool { return pod.Task() == name })
}

func (ns *namespace) deploy(name, cpu string) *testingrun.RunWrapper {
	return ns.run(name, task("migrate", cpu), task("switch", cpu).After("migrate")).Annotation(lock, "prod")
}

var _ = ginkgo.Describe("A lock", anyVersion, func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.It("stays with a run through a preemption and the loss of its Workload, while its waiters hold nothing and use no timeout", func() {
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=3 tekton.dev/pipelineruns=2")).QueueingStrategy(kueue.StrictFIFO))
		first := ns.submit(ns.deploy("first", "cpu=2"))
		ns.awaitRunning(first, "migrate")
		second, third := ns.submit(ns.deploy("second", "cpu=1")), ns.submit(ns.deploy("third", "cpu=1").Annotation(lock, " Prod\r\n"))
		ns.expectEvent(third, "WaitingForLock", `lock "prod"`)
		ns.expectSuccess(ns.submit(ns.quickRun("other", task("a", "cpu=1"))))
		ns.expectExplained(third, `number 2 in line for "prod", which is held by first`)
		ns.expectExplained(first, "Locks: +prod")
		gomega.Expect(ns.ctl("list", "lock")).To(gomega.MatchRegexp(`prod +1 +first +2 +second`))

		job := ns.occupy("2")
		ns.expectEvent(first, "Paused", "Preempted")
		ns.finish(first, "migrate")
		ns.awaitOccupant(job)
		must(ns.Delete(ctx, ns.workload(first)))
		ns.expectNoStart(second)
		gomega.Expect(ns.awaitRun(second.Name).HasStarted()).To(gomega.BeFalse())
		ns.vacate(job)
		ns.finish(first, "switch")
		for _, run := range []*tektonv1.PipelineRun{second, third} {
			ns.finish(run, "migrate", "switch")
		}
		gomega.Expect(startOrder(ns.meter.Pods())).To(gomega.Equal([]string{
			"first/migrate", "other/a", "first/switch", "second/migrate", "second/switch", "third/migrate", "third/switch",
		}))
		ns.expectNothingLeft()
		gomega.Expect(ns.ctl("list", "lock")).To(gomega.ContainSubstring("No resources found"))
	})

	ginkgo.It("on a Pipeline is one for each value of a param, and lets N runs in", func() {
		ns.queue(plenty)
		pipeline := &tektonv1.Pipeline{ObjectMeta: ns.meta("deploy"), Spec: tektonv1.PipelineSpec{
			Params: tektonv1.ParamSpecs{{Name: "Env", Default: tektonv1.NewStructuredValues("staging")}}, Tasks: testingrun.Tasks(task("a", "cpu=1")),
		}}
		pipeline.Annotations = map[string]string{lock: "deploy-$(params.Env)=2"}
		ns.create(pipeline)
		staging := ns.burst(3, ns.run("staging").PipelineRef("deploy"))
		prod := ns.submit(ns.run("prod").PipelineRef("deploy").Params(testingrun.Param("Env", "a,b=9")))
		ns.awaitRunning(prod, "a")
		ns.expectEvent(staging[2], "WaitingForLock", `"deploy-staging"`)
		ns.expectExplained(prod, "Locks: +deploy-a,b=9")
		ns.finish(staging[1], "a")
		ns.awaitRunning(staging[2], "a")
		ns.expectPeak("cpu=3")

		strict := ns.submit(ns.run("strict", task("a", "")).Annotation(lock, "deploy-staging"))
		ns.expectEvent(strict, "LockLimitsDiffer", "the smallest applies")
		ns.finish(staging[0], "a")
		ns.expectNoStart(strict)
		ns.finish(staging[2], "a")
		ns.awaitRunning(strict, "a")
	})

	ginkgo.It("on a Task runs one at a time across runs, through a retry, and a run that only waits for it gives up its slot", func() {
		ns.queue("cpu=10 tekton.dev/pipelineruns=2")
		push := &tektonv1.Task{ObjectMeta: ns.meta("push"), Spec: testingrun.TaskSpec("cpu=1")}
		push.Annotations, push.Spec.Params = map[string]string{lock: "push-$(params.to)"}, tektonv1.ParamSpecs{{Name: "to", Default: tektonv1.NewStructuredValues("registry")}}
		ns.create(push)
		runs := ns.burst(3, ns.run("run", task("build", "cpu=1"), testingrun.MakeTaskRef("push", "push").After("build").WithRetries(1)))
		ns.finish(runs[0], "build")
		attempt := ns.awaitRunning(runs[0], "push")
		ns.finish(runs[1], "build")
		ns.expectEvent(runs[1], "WaitingForLock", `Task "push" waits for lock "push-registry"`)
		ns.finish(runs[2], "build")
		ns.expectExplained(runs[2], "number 2 in line", "held by run-0-push", "push +waiting")
		ns.finishPod(attempt, "1")
		for _, run := range runs {
			ns.finish(run, "push")
		}
		ns.expectSuccess(runs...)
		gomega.Expect(startOrder(ns.podsOfTask("push"))).To(gomega.Equal([]string{"run-0/push", "run-0/push", "run-1/push", "run-2/push"}))
		gomega.Expect(mostAtOnce(ns.podsOfTask("push"))).To(gomega.Equal(1))
		ns.expectNothingLeft()
	})

	ginkgo.DescribeTable("that a result names is one for each member of a matrix", func(reservation tekton.Reservation) {
		ns.queue(plenty)
		each := task("each", "cpu=1").WithMatrix(testingrun.Param("x", "$(tasks.list.results.items[*])")).Annotation(lock, "shard-$(params.x)").Annotation(sandbox.DurationAnnotation, "2s")
		ns.expectSuccess(ns.burst(2, ns.run("run", producer("list", 2).Annotation(sandbox.DurationAnnotation, "1ms"), each).Reservation(reservation))...)
		gomega.Expect(mostAtOnce(ns.podsOfTask("each"))).To(gomega.Equal(2))
	}, ginkgo.Entry("under Paced", tekton.Paced), ginkgo.Entry("under AllTasks", long, tekton.AllTasks), ginkgo.Entry("under RunOnly", long, tekton.RunOnly))

	ginkgo.It("passes on only when the Pods of a deleted holder have ended, and lends the holder its waiter's priority", func() {
		ns.queue("cpu=1")
		blocker := ns.submit(ns.run("blocker", task("a", "cpu=1")))
		ns.awaitRunning(blocker, "a")
		older, holder := ns.submit(ns.run("older", task("a", "cpu=1"))), ns.submit(ns.run("holder", task("a", "cpu=1")).Annotation(lock, "prod"))
		ns.expectEvent(holder, "Queued", "")
		urgent := ns.submit(ns.run("urgent", task("a", "")).Annotation(lock, "prod").Priority(ns.highPriority()))
		ns.expectEvent(urgent, "WaitingForLock", "")
		ns.finish(blocker, "a")
		pod := ns.awaitRunning(holder, "a")
		ns.expectNoStart(older)

		must(ns.patch(pod.DeepCopy(), `{"metadata":{"annotations":{%q:"3s"}}}`, sandbox.StopAnnotation))
		must(ns.Delete(ctx, holder))
		gomega.Expect(ns.awaitRunning(urgent, "a").Schedulable).To(gomega.BeTemporally(">", ns.started(holder, "a")[0].Ended))
		gomega.Expect(ns.started(holder, "a")[0].Ended).NotTo(gomega.BeZero())
	})

	ginkgo.It("that a started run waits for lets its queued holder claim quota, also after a restart", inCI, func() {
		ns.queue("cpu=2")
		started := ns.submit(ns.run("started", task("build", "cpu=1"), task("push", "cpu=1").After("build").Annotation(lock, "prod")).Reservation(tekton.OnDemand))
		ns.awaitRunning(started, "build")
		holder := ns.submit(ns.run("holder", task("a", "cpu=2")).Annotation(lock, "prod").Reservation(tekton.LargestTask))
		ns.expectEvent(holder, "Queued", "")
		blocker := ns.submit(ns.run("blocker", task("a", "cpu=1")).Reservation(tekton.LargestTask))
		ns.awaitRunning(blocker, "a")
		ns.finish(started, "build")
		ns.expectEvent(started, "WaitingForLock", `"prod"`)
		ns.restartKueue("")
		time.Sleep(claims.Patience)

		younger := ns.submit(ns.run("younger", task("a", "cpu=1")).Reservation(tekton.LargestTask))
		ns.expectEvent(younger, "Queued", "is kept for a waiting task")
		ns.finish(blocker, "a")
		ns.finish(holder, "a")
		ns.finish(started, "push")
		ns.finish(younger, "a")
		ns.expectSuccess(holder, started, younger)
		gomega.Expect(startOrder(ns.meter.Pods())[2]).To(gomega.Equal("holder/a"))
		ns.expectWithin("cpu=2")
		ns.expectNothingLeft()
	})

	ginkgo.It("that a started run waits for lets its queued holder start in a queue on hold", inCI, func() {
		ns.queue(plenty)
		started := ns.submit(ns.run("started", task("build", "cpu=1"), task("push", "cpu=1").After("build").Annotation(lock, "prod")))
		ns.awaitRunning(started, "build")
		must(ns.patch(&kueue.LocalQueue{ObjectMeta: ns.meta(queueName)}, `{"spec":{"stopPolicy":"Hold"}}`))
		holder, next := ns.submit(ns.run("holder", task("a", "cpu=1")).Annotation(lock, "prod")), ns.submit(ns.run("next", task("a", "cpu=1")).Annotation(lock, "prod"))
		ns.expectEvent(holder, "Queued", "because it is stopped")
		ns.expectNoStart(holder)
		ns.finish(started, "build")
		ns.finish(holder, "a")
		ns.finish(started, "push")
		ns.expectSuccess(holder, started)
		ns.expectNoStart(next)
	})

	ginkgo.It("stays with a Pod that does not stop in its grace period, until that is gone", long, func() {
		ns.queue(plenty)
		holder := ns.submit(ns.run("holder", task("a", "cpu=1").Annotation(sandbox.StopAnnotation, "1h")).Annotation(lock, "prod"))
		waiter := ns.submit(ns.run("waiter", task("a", "cpu=1")).Annotation(lock, "prod"))
		pod := ns.awaitRunning(holder, "a").DeepCopy()
		must(ns.Delete(ctx, pod, client.GracePeriodSeconds(1)))
		ns.setSpecStatus(holder, tektonv1.PipelineRunSpecStatusCancelled)
		gomega.Consistently(ns.startedTasks, 25*time.Second).WithArguments(waiter).Should(gomega.BeEmpty())
		must(ns.Delete(ctx, pod, client.GracePeriodSeconds(0)))
		ns.finish(waiter, "a")
		ns.expectNothingLeft()
	})

	ginkgo.It("is not given to runs whose tasks need each other's, and a cycle that a result makes is named", long, func() {
		ns.queue(plenty)
		crossed := func(name, own, other string) *tektonv1.PipelineRun {
			return ns.submit(ns.run(name, producer("list", 2), task("b", "").WithMatrix(testingrun.Param("x", other)).Annotation(lock, "$(params.x)")).Annotation(lock, own))
		}
		fixed := func(name, own, other string) *tektonv1.PipelineRun {
			return ns.submit(ns.quickRun(name, task("a", ""), task("b", "").After("a").Annotation(lock, other)).Annotation(lock, own))
		}
		ns.expectSuccess(fixed("left", "a", "b"), fixed("right", "b", "a"))

		const items = "$(tasks.list.results.items[*])"
		one, two := crossed("one", numbers(2)[0], items), crossed("two", numbers(2)[1], items)
		ns.awaitRunning(two, "list")
		ns.finish(one, "list")
		ns.finish(two, "list")
		ns.expectEvent(two, "Deadlock", "the runs one, two wait for each other; cancel one")
		ns.setSpecStatus(two, tektonv1.PipelineRunSpecStatusCancelled)
		ns.finish(one, "b", "b")
		ns.expectSuccess(one)
	})

	ginkgo.It("is shared with a child pipeline", func() {
		needsNewestTekton("run child pipelines")
		ns.configureTekton(map[string]string{"enable-api-fields": "alpha"}, nil)
		ns.queue(plenty)
		runs := ns.burst(2, ns.quickRun("run", testingrun.MakeChildPipeline("child", task("a", "cpu=1"))).Annotation(lock, "prod"))
		ns.expectSuccess(runs...)
		ns.expectPeak("cpu=1")
	})

	ginkgo.It("keeps its holder and its line over a restart", long, inCI, func() {
		ns.queue(plenty)
		ginkgo.DeferCleanup(func() { must(ns.Start(ctx, sandbox.Kueue)) })
		// The older run comes to want the lock only when the newer one has it.
		older := ns.submit(ns.run("older", task("build", ""), task("push", "cpu=1").After("build").Annotation(lock, "push")))
		holder := ns.submit(ns.deploy("holder", "cpu=1").Annotation(lock, "push"))
		ns.awaitRunning(holder, "migrate")
		waiters := ns.burst(3, ns.quickRun("waiter", task("a", "cpu=1")).Annotation(lock, "push"))
		ns.expectEvent(waiters[2], "WaitingForLock", "")
		must(ns.Stop(sandbox.Kueue))
		ns.finish(holder, "migrate")
		ns.finish(older, "build")
		must(ns.Start(ctx, sandbox.Kueue))
		ns.expectEvent(older, "WaitingForLock", "")
		ns.finish(holder, "switch")
		ns.finish(older, "push")
		ns.expectSuccess(waiters...)
		gomega.Expect(startOrder(ns.meter.Pods())[2:]).To(gomega.Equal([]string{"holder/switch", "older/push", "waiter-0/a", "waiter-1/a", "waiter-2/a"}))
		ns.expectPeak("cpu=1")
	})
})

var _ = ginkgo.Describe("A task's requests-* annotation", func() {
	ginkgo.DescribeTable("is quota only while the task runs, and is not in its Pod", func(reservation tekton.Reservation) {
		ns := shared.newNamespace()
		ns.queue("cpu=20 vendor-api=1")
		call := task("call", "cpu=1").After("build").Annotation(tekton.RequestsAnnotationPrefix+"vendor-api", "1").Annotation(sandbox.DurationAnnotation, "500ms")
		runs := ns.burst(3, ns.run("run", task("build", "cpu=1"), call).Reservation(reservation))
		ns.awaitInUse("3")
		for _, run := range runs {
			ns.finish(run, "build")
		}
		ns.expectSuccess(runs...)
		gomega.Expect(mostAtOnce(ns.podsOfTask("call"))).To(gomega.Equal(1))
		gomega.Expect(ns.podsOfTask("call")[0].Requests()).To(equalResources(resources("cpu=1")))
	}, ginkgo.Entry("under Paced", tekton.Paced), ginkgo.Entry("under LargestTask", long, tekton.LargestTask))
})

func (f *fleet) describeLocks() {
	all := func(s *spread) (pods []audit.Pod) {
		for _, worker := range s.workers {
			pods = append(pods, worker.meter.Pods()...)
		}
		return pods
	}

	ginkgo.It("of runs and of tasks have one holder over all workers", func() {
		s := f.spread(plenty, plenty)
		var runs []*tektonv1.PipelineRun
		for i := range 4 {
			run := s.quickRun(fmt.Sprint("run-", i), task("a", "cpu=1").Annotation(lock, "prod"))
			if i%2 == 0 {
				run = s.quickRun(run.Name, task("a", "cpu=1")).Annotation(lock, "prod")
			}
			runs = append(runs, s.submit(run.Annotation(sandbox.DurationAnnotation, "1s")))
		}
		s.expectSuccess(runs...)
		gomega.Expect(startOrder(all(s))).To(gomega.Equal([]string{"run-0/a", "run-1/a", "run-2/a", "run-3/a"}))
		gomega.Expect(mostAtOnce(all(s))).To(gomega.Equal(1))
	})

	ginkgo.It("stay through a pause, and until the Pods of a superseded or deleted run have ended", func() {
		s := f.spread(plenty, plenty)
		deploy := func(name string) *testingrun.RunWrapper {
			return s.deploy(name, "cpu=1").Annotation(sandbox.StopAnnotation, "4s").Annotation(tekton.SupersedeAnnotation, name[:1])
		}
		first, worker := s.start(deploy("a1"), "migrate")
		second := s.submit(deploy("b"))
		gomega.Expect(s.ctl("stop", "pipelinerun", first.Name)).To(gomega.ContainSubstring("stopped"))
		s.expectWaiting(first, "Running", "the hub has paused it")
		worker.finish(first, "migrate")
		s.awaitNoQuota(first)
		s.expectWaiting(second, "PipelineRunPending", `lock "prod"`)
		gomega.Expect(s.ctl("resume", "pipelinerun", first.Name)).To(gomega.ContainSubstring("resumed"))
		worker.awaitRunning(first, "switch")

		third := s.submit(deploy("a2"))
		s.expectFailure(first, "Cancelled", "")
		worker, _ = s.placed(second)
		worker.awaitRunning(second, "migrate")
		must(s.Delete(ctx, second))
		worker, _ = s.placed(third)
		worker.finish(third, "migrate", "switch")
		s.expectSuccess(third)
		gomega.Expect(mostAtOnce(all(s))).To(gomega.Equal(1))
	})

	ginkgo.It("keep a run on a worker that is lost, until the run is cancelled", func() {
		s := f.spread(plenty, plenty)
		first, worker := s.start(s.deploy("first", "cpu=1"), "migrate")
		second := s.submit(s.deploy("second", "cpu=1"))
		ginkgo.DeferCleanup(func() { must(worker.Start(ctx, sandbox.APIServer)) })
		must(worker.Stop(sandbox.APIServer))
		s.expectEvent(first, "WorkerUnreachable", "keeps its locks")
		gomega.Consistently(func() bool {
			return workload.IsAdmitted(s.workload(first)) && !workload.HasQuotaReservation(s.workload(second))
		}, 20*time.Second).Should(gomega.BeTrue())
		s.setSpecStatus(first, tektonv1.PipelineRunSpecStatusCancelled)
		other, _ := s.placed(second)
		other.awaitRunning(second, "migrate")
		must(client.IgnoreNotFound(s.Delete(ctx, first)))
	})
}
