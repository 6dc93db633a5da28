package e2e

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

var _ = ginkgo.Describe("Preemption", anyVersion, func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=6")
	})

	ginkgo.It("lets running tasks finish, and resumes with only what is left", func() {
		run := ns.submit(ns.run("run",
			task("first", "cpu=1"),
			task("each", "cpu=2").WithMatrix(testingrun.ArrayParam("x", numbers(3)...)).After("first"),
		).Finally(task("last", "cpu=1")).Annotation(tekton.MaxParallelAnnotation, "each=2").Reservation(tekton.AllTasks))
		ns.finish(run, "first")
		gomega.Eventually(ns.started).WithArguments(run, "each").Should(gomega.HaveEach(gomega.HaveField("Status.Phase", gomega.BeEquivalentTo("Running"))))
		gomega.Eventually(ns.meter.InUse).Should(equalResources(resources("cpu=4 pods=2")))
		ns.expectNoStart(run, "first", "each", "each")

		urgent := ns.submit(ns.run("urgent", task("a", "cpu=5")).Label(constants.WorkloadPriorityClassLabel, ns.highPriority()))
		ns.expectEvent(run, "Paused", "Preempted")
		ns.finish(run, "each")
		ns.expectNoStart(urgent)
		ns.finish(run, "each")
		ns.awaitRunning(urgent, "a")
		ns.expectNoStart(run, "first", "each", "each")

		ns.finish(urgent, "a")
		ns.awaitRunning(run, "each")
		ns.expectEvent(run, "Resumed", ns.name)
		ns.expectReserved("3")
		ns.finish(run, "each", "last")
		ns.expectSuccess(run, urgent)
		gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf("first", "each", "each", "each", "last"))
		ns.expectPeak("cpu=5")
	})

	ginkgo.It("holds a retry until the run resumes, without using up its timeout", func() {
		run := ns.submit(ns.run("run", task("a", "cpu=6").WithRetries(1).WithTimeout(6*time.Second)))
		first := ns.awaitRunning(run, "a")
		job := ns.occupy("6")
		ns.expectEvent(run, "Paused", "Preempted")
		ns.finishPod(first, "1")
		ns.awaitOccupant(job)
		gomega.Consistently(ns.startedTasks).WithArguments(run).WithTimeout(8 * time.Second).Should(gomega.HaveLen(1))
		ns.vacate(job)
		ns.finish(run, "a")
		ns.expectSuccess(run)
		ns.expectPeak("cpu=6")
	})

	ginkgo.It("leaves nothing behind when the pipeline's timeout ends a paused run", func() {
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")).Timeout(8 * time.Second))
		ns.awaitRunning(run, "a")
		job := ns.occupy("6")
		ns.expectEvent(run, "Paused", "Preempted")
		ns.finish(run, "a")
		ns.expectFailure(run, "PipelineRunTimeout", "")
		ns.vacate(job)
		ns.expectNothingLeft()
		gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf("a"))
	})
})
