package e2e

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

var _ = ginkgo.Describe("An outage", anyVersion, func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ginkgo.DeferCleanup(func() { must(ns.Start(ctx, sandbox.Kueue)) })
	})

	ginkgo.It("of Kueue starts no queued task, but fails nothing, and lets a new run and a cancel through", func() {
		ns.queue("cpu=6 memory=1Gi")
		run := ns.submit(ns.run("run",
			task("first", "cpu=1"), task("flaky", "cpu=1").WithRetries(1),
			task("each", "cpu=500m").WithMatrix(testingrun.ArrayParam("x", numbers(4)...)).After("first"),
		))
		running := ns.submit(ns.run("running", task("a", "cpu=1")))
		flaky := ns.awaitRunning(run, "flaky")
		ns.awaitRunning(run, "first")
		ns.awaitRunning(running, "a")
		queued := ns.submit(ns.run("queued", task("a", "cpu=6")))
		graceful := ns.submit(ns.quickRun("graceful", task("a", "cpu=5")).Finally(task("last", "cpu=100m").Workspace("data")).ClaimTemplate("data"))
		ns.workload(queued)
		ns.workload(graceful)

		must(ns.Stop(sandbox.Kueue))
		ns.finish(run, "first")
		ns.finishPod(flaky, "1")
		ns.setSpecStatus(graceful, tektonv1.PipelineRunSpecStatusCancelledRunFinally)
		ns.awaitHeld(run, "each-3")
		ns.awaitHeld(graceful, "last")
		for _, cancelled := range []*tektonv1.PipelineRun{queued, running} {
			ns.setSpecStatus(cancelled, tektonv1.PipelineRunSpecStatusCancelled)
			ns.expectFailure(cancelled, "Cancelled", "")
		}
		accepted := ns.quickRun("new", task("a", "")).Obj()
		// An older cluster cannot hold a new run.
		if err := ns.Create(ctx, accepted); ns.Kubernetes == "" {
			must(err)
		} else {
			gomega.Expect(err).To(gomega.MatchError(gomega.ContainSubstring("failed calling webhook")))
		}
		unqueued := testingrun.MakePipelineRun("unqueued", ns.name, task("a", "")).Annotation(sandbox.DurationAnnotation, "1ms")
		ns.expectSuccess(ns.submit(unqueued))
		gomega.Expect(ns.startedTasks(accepted)).To(gomega.BeEmpty())
		ns.expectNoStart(run, "first", "flaky")
		gomega.Expect(ns.started(graceful, "")).To(gomega.BeEmpty(), "the affinity assistant waits too")
		ns.expectExplained(run, "manager does not answer", "each +held")

		must(ns.Start(ctx, sandbox.Kueue))
		ns.finish(run, "flaky", "each", "each", "each", "each")
		ns.expectSuccess(run)
		if accepted.UID != "" {
			ns.expectSuccess(accepted)
		}
		ns.expectFailure(graceful, "Cancelled", "")
		gomega.Expect(ns.startedTasks(graceful)).To(gomega.ConsistOf("last"))
		ns.expectNothingLeft()
	})

	for seed := range uint64(2) {
		ginkgo.It(fmt.Sprintf("of Kueue at random points of a burst with preemptions loses nothing and overruns nothing, with seed %d", seed), long, inCI, func() {
			const quota = "cpu=10"
			ns.queue(quota)
			model := ns.run("run",
				producer("list", 5),
				task("each", "cpu=500m").WithMatrix(testingrun.Param("x", "$(tasks.list.results.items[*])")),
			).Finally(task("last", "cpu=1")).Annotation(sandbox.DurationAnnotation, "700ms")
			runs := ns.burst(8, model)
			model.Label(constants.WorkloadPriorityClassLabel, ns.highPriority())

			random := rand.New(rand.NewPCG(seed, 0))
			for round := range 6 {
				model.Name = fmt.Sprintf("urgent-%d", round)
				runs = append(runs, ns.burst(round%2, model)...)
				time.Sleep(time.Duration(random.IntN(2500)) * time.Millisecond)
				must(ns.Stop(sandbox.Kueue))
				time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond)
				must(ns.Start(ctx, sandbox.Kueue))
			}
			ns.expectSuccess(runs...)
			ns.expectWithin(quota)

			var taskRuns tektonv1.TaskRunList
			must(ns.List(ctx, &taskRuns, client.InNamespace(ns.name)))
			gomega.Expect(taskRuns.Items).To(gomega.HaveLen(7 * len(runs)))
			ran := map[string]int{}
			for _, pod := range ns.meter.Pods() {
				if pod.Status.StartTime != nil {
					ran[pod.Name]++
				}
			}
			for _, taskRun := range taskRuns.Items {
				gomega.Expect(taskRun.IsSuccessful()).To(gomega.BeTrue(), taskRun.Name)
				gomega.Expect(ran[taskRun.Status.PodName]).To(gomega.Equal(1), "how often %s ran", taskRun.Name)
			}
			ns.expectNothingLeft()
		})
	}
})
