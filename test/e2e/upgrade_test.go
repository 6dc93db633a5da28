package e2e

import (
	"os"
	"path/filepath"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
)

var _ = ginkgo.Describe("An upgrade from the last release", install, inCI, func() {
	ginkgo.It("loses nothing of queued, running and paused runs, a shrunk Job and a dispatched run", func() {
		const config = "featureGates: {PartialPreemption: true}"
		manager := filepath.Join(ginkgo.GinkgoT().TempDir(), "kueue")
		must(os.Symlink(inBin("release", "bin", "kueue"), manager))
		f := startFleetWith(sandbox.Options{Workers: 1, Kueue: manager}, config)

		busy := f.hub.newNamespace()
		busy.queue("cpu=1")
		running := busy.submit(busy.run("running", task("a", "cpu=1"), task("b", "cpu=1").After("a")))
		busy.awaitRunning(running, "a")
		queued := busy.submit(busy.run("queued", task("a", "cpu=1")))
		queuedAs := busy.workload(queued).UID

		preempted := f.hub.newNamespace()
		preempted.queue("cpu=1")
		paused := preempted.submit(preempted.run("paused", task("a", "cpu=1"), task("b", "cpu=1").After("a")))
		preempted.awaitRunning(paused, "a")
		occupant := preempted.occupy("1")
		preempted.expectEvent(paused, "Paused", "Preempted")
		preempted.finish(paused, "a")
		preempted.awaitOccupant(occupant)

		cohort := f.hub.newNamespace()
		cohort.lend("cpu=4", "cpu=0")
		shrunk := cohort.start(cohort.shrinkable("shrunk", 4))
		owner := cohort.start(cohort.job("owner", ownerQueue, 1))
		cohort.awaitLive("shrunk", 3)

		hub := f.spread(plenty, "cpu=1")
		dispatched, worker := hub.start(hub.run("dispatched", task("a", "cpu=1"), task("b", "cpu=1").After("a")), "a")

		ginkgo.By("replacing the manager, on the worker and then on the hub")
		must(os.Remove(manager))
		must(os.Symlink(inBin("kueue"), manager))
		f.workers[0].restartKueue(config)
		f.hub.restartKueue(config)

		busy.finish(running, "a", "b")
		busy.finish(queued, "a")
		busy.expectSuccess(running, queued)
		gomega.Expect(busy.workload(queued).UID).To(gomega.Equal(queuedAs))
		gomega.Expect(busy.startedTasks(running)).To(gomega.Equal([]string{"a", "b"}))
		gomega.Expect(busy.workload(queued).Annotations).To(gomega.HaveKeyWithValue(tekton.ReservationAnnotation, string(tekton.LargestTask)))
		busy.expectPeak("cpu=1")

		preempted.expectNoStart(paused, "a")
		preempted.vacate(occupant)
		preempted.finish(paused, "b")
		preempted.expectSuccess(paused)
		gomega.Expect(preempted.startedTasks(paused)).To(gomega.Equal([]string{"a", "b"}))
		preempted.expectPeak("cpu=1")

		cohort.complete(owner)
		cohort.awaitLive("shrunk", 4)
		cohort.expectStopped("shrunk", 1)
		cohort.complete(shrunk)
		cohort.expectPeak("cpu=4")

		worker.finish(dispatched, "a", "b")
		hub.expectSuccess(dispatched)
		hub.expectRanOnce(dispatched, "a", "b")
		for _, ns := range []*namespace{busy, preempted, cohort, hub.namespace} {
			ns.expectNothingLeft()
		}
	})
})
