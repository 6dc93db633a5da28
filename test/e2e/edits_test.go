package e2e

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var _ = ginkgo.Describe("Under a started run,", long, func() {
	var (
		ns    *namespace
		queue *kueue.ClusterQueue
		local *kueue.LocalQueue
		run   *tektonv1.PipelineRun
	)
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		queue, local = ns.queue("cpu=2"), &kueue.LocalQueue{ObjectMeta: ns.meta(queueName)}
		run = ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=2").After("a")).Reservation(tekton.OnDemand))
		ns.awaitRunning(run, "a")
	})
	finishes := func() {
		ginkgo.GinkgoHelper()
		ns.finish(run, "b")
		ns.expectSuccess(run)
		ns.expectWithin("cpu=2")
	}

	ginkgo.DescribeTable("a queue on hold lets it finish, also after a restart, and starts no other", func(held func() client.Object) {
		must(ns.patch(held(), `{"spec":{"stopPolicy":"Hold"}}`))
		other := ns.submit(ns.quickRun("other", task("a", "cpu=1")))
		ns.expectEvent(other, "Queued", "because it is stopped")
		ns.restartKueue("")
		ns.finish(run, "a")
		finishes()
		ns.expectNoStart(other)
		must(ns.patch(held(), `{"spec":{"stopPolicy":"None"}}`))
		ns.expectSuccess(other)
	},
		ginkgo.Entry("for a ClusterQueue", inCI, func() client.Object { return queue }),
		ginkgo.Entry("for a LocalQueue", inCI, func() client.Object { return local }),
	)

	ginkgo.It("a queue on hold lets it resume if it is paused", func() {
		job := ns.occupy("2")
		ns.expectEvent(run, "Paused", "Preempted")
		ns.finish(run, "a")
		ns.awaitOccupant(job)
		must(ns.patch(queue, `{"spec":{"stopPolicy":"Hold"}}`))
		must(ns.patch(local, `{"spec":{"stopPolicy":"Hold"}}`))
		ns.vacate(job)
		finishes()
	})

	ginkgo.It("a ClusterQueue that is deleted goes when the run has finished", func() {
		must(ns.Delete(ctx, queue))
		ns.expectEvent(ns.submit(ns.quickRun("other", task("a", "cpu=1"))), "Queued", "terminating")
		ns.finish(run, "a")
		finishes()
		gomega.Eventually(func() error { return ns.Get(ctx, client.ObjectKeyFromObject(queue), queue) }).ShouldNot(gomega.Succeed())
	})

	ginkgo.It("a LocalQueue that is made again for another ClusterQueue takes it along", inCI, func() {
		other := utiltestingapi.MakeClusterQueue(ns.name + "-other").ResourceGroup(flavorQuota(sandbox.SpotPool, "cpu=2"))
		must(ns.Delete(ctx, local))
		ns.createQueue(queueName, other)
		ns.finish(run, "a")
		ns.expectEvent(run, "Resizing", "now names ClusterQueue "+other.Name)
		gomega.Expect(ns.awaitRunning(run, "b").Spec.NodeName).To(gomega.HavePrefix(sandbox.SpotPool))
		finishes()
		ns.expectNothingLeft()
	})

	ginkgo.DescribeTable("an edit that leaves its task no room has it hold nothing, and say what to do", func(edit, undo func(), remedy string) {
		edit()
		ns.finish(run, "a")
		ns.expectEvent(run, "Paused", remedy)
		ns.awaitNoQuota(run)
		gomega.Eventually(ns.workloads).Should(gomega.HaveLen(1), "a top-up is left")
		undo()
		finishes()
	},
		ginkgo.Entry("as a deleted LocalQueue does", func() { must(ns.Delete(ctx, local)) },
			func() { ns.create(utiltestingapi.MakeLocalQueue(queueName, ns.name).ClusterQueue(queue.Name).Obj()) }, "create it"),
		ginkgo.Entry("as a smaller quota does", func() {
			ns.update(queue, func() { queue.Spec.ResourceGroups[0].Flavors[0] = flavorQuota(anyFlavor, "cpu=1") })
		},
			func() {
				ns.update(queue, func() { queue.Spec.ResourceGroups[0].Flavors[0] = flavorQuota(anyFlavor, "cpu=2") })
			}, "raise the quota"),
	)
})
