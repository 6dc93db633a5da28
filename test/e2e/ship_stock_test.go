package e2e

import (
	"os"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/types"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var _ = ginkgo.Describe("Stock Kueue", install, func() {
	ginkgo.It("becomes this one and comes back, and no Job is evicted", func() {
		b := startBareCluster()
		ns := b.namespace("jobs")
		// Its visibility server would write to /visibility on this machine.
		toStock := func() {
			b.helmInstall(inBin("share", "stock", "kueue"), "--values", b.write("stock.yaml", `
controllerManager:
  manager: {image: {repository: stock, tag: v0}}
  featureGates: [{name: VisibilityOnDemand, enabled: false}]`))
			gomega.Expect(os.ReadFile(b.awaitManager(kueueSystem))).NotTo(gomega.ContainSubstring(b.version))
		}
		jobWorkloads := func() (uids []types.UID) {
			for _, wl := range ns.workloads() {
				if wl.OwnerReferences[0].Kind == "Job" {
					gomega.Expect(wl.Status.Conditions).NotTo(gomega.ContainElement(gomega.HaveField("Type", kueue.WorkloadEvicted)))
					uids = append(uids, wl.UID)
				}
			}
			return uids
		}
		expectUntouched := func(before []types.UID, running ...*batchv1.Job) {
			ginkgo.GinkgoHelper()
			gomega.Consistently(jobWorkloads).WithTimeout(3 * time.Second).Should(gomega.ConsistOf(before))
			for _, job := range running {
				ns.awaitLive(job.Name, int(*job.Spec.Parallelism))
				ns.expectStopped(job.Name, 0)
			}
		}

		toStock()
		ns.create(utiltestingapi.MakeResourceFlavor(anyFlavor).Obj())
		ns.queue("cpu=6")
		slow, short := ns.start(ns.job("slow", queueName, 2)), ns.start(ns.job("short", queueName, 4))
		waiting := ns.job("waiting", queueName, 1).Obj()
		ns.create(waiting)
		gomega.Eventually(jobWorkloads).Should(gomega.HaveLen(3))
		before := jobWorkloads()

		ginkgo.By("moving to this Kueue")
		b.helmInstall(b.chart, "--set", "queues.enabled=false")
		gomega.Expect(os.ReadFile(b.awaitManager(kueueSystem))).To(gomega.ContainSubstring(b.version))
		expectUntouched(before, slow, short)
		gomega.Expect(ns.podsOf("waiting")).To(gomega.BeEmpty())
		ns.complete(short)
		ns.awaitLive("waiting", 1)
		elastic := ns.start(ns.shrinkable("elastic", 2))
		run := ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")))
		ns.awaitRunning(run, "a")
		ns.expectPeak("cpu=6")
		before = jobWorkloads()

		ginkgo.By("going back")
		b.must("kubectl", "delete", "apiservice", "v1beta2.visibility.kueue.x-k8s.io")
		toStock()
		b.must("./release-runs.sh")
		expectUntouched(before, slow, waiting, elastic)
		ns.finish(run, "a", "b")
		ns.expectSuccess(run)
		for _, job := range []*batchv1.Job{slow, waiting, elastic} {
			ns.complete(job)
		}
		ns.start(ns.job("all", queueName, 6))
	})
})
