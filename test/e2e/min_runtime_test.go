package e2e

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

var _ = ginkgo.It("A minimum runtime spares Pods that have just started or come back, and the owner is told", func() {
	const minimum = 8 * time.Second
	ns := shared.newNamespace()
	ns.lend("cpu=4", "cpu=0")
	must(ns.patch(&kueue.ClusterQueue{ObjectMeta: metav1.ObjectMeta{Name: ns.name + "-owner"}}, `{"spec":{"preemption":{"reclaimMinRuntimeSeconds":%d}}}`, minimum/time.Second))

	since := time.Now()
	ns.start(ns.shrinkable("victim", 4))
	run := ns.submit(ns.run("run", task("a", "cpu=2")).Queue(ownerQueue))
	ns.expectExplained(run, `Waits: +.*a borrower may keep until .*\nTo unblock: +.*reclaimMinRuntimeSeconds`)
	ns.awaitRunning(run, "a")
	gomega.Expect(time.Since(since)).To(gomega.BeNumerically(">", minimum))

	since = time.Now()
	ns.finish(run, "a")
	ns.awaitLive("victim", 4)
	ns.start(ns.job("owner", ownerQueue, 2))
	gomega.Expect(time.Since(since)).To(gomega.BeNumerically(">", minimum))
	ns.expectStopped("victim", 4)
	ns.expectPeak("cpu=4")
})
