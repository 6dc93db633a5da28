// Package integration tests the manager against a real API server. No other controller runs: the specs play Tekton and the kubelet.
package integration

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/test/harness"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

const (
	flavor    = "any"
	highClass = "high"
	// The Pod framework would queue a Pod that gets past the PipelineRun integration, and so hide that.
	config = "integrations: {frameworks: [tekton.dev/pipelinerun], pipelineRun: {allowRunOnly: false, copySecrets: true}}"
)

var (
	ctx = context.Background()
	// hub is the cluster of every spec. Only those of MultiKueue use its worker.
	hub, worker *cluster
)

type cluster struct {
	*sandbox.Sandbox
	client.Client
}

func TestIntegration(t *testing.T) {
	gomega.RegisterFailHandler(ginkgo.Fail)
	gomega.SetDefaultEventuallyTimeout(time.Minute)
	gomega.SetDefaultEventuallyPollingInterval(50 * time.Millisecond)
	gomega.SetDefaultConsistentlyDuration(time.Second)
	gomega.SetDefaultConsistentlyPollingInterval(50 * time.Millisecond)
	ginkgo.RunSpecs(t, "Integration")
}

var _ = ginkgo.BeforeSuite(func() {
	box, err := harness.UpWith(ctx, sandbox.Options{Dir: ginkgo.GinkgoT().TempDir(), OnlyKueue: true, Workers: 1}, config)
	must(err)
	ginkgo.DeferCleanup(func() {
		must(box.Down())
		log, err := os.ReadFile(box.Log(sandbox.Kueue))
		must(err)
		gomega.Expect(harness.AlarmingLines(log)).To(gomega.BeEmpty(), "the manager lacks a permission or panicked")
	})
	hub = connect(box, nil)
	worker = connect(box.Worker(sandbox.WorkerName(1)))
})

func connect(box *sandbox.Sandbox, err error) *cluster {
	ginkgo.GinkgoHelper()
	must(err)
	c, err := box.Client()
	must(err)
	must(c.Create(ctx, utiltestingapi.MakeResourceFlavor(flavor).Obj()))
	must(c.Create(ctx, utiltestingapi.MakeWorkloadPriorityClass(highClass).PriorityValue(100).Obj()))
	must(c.Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}))
	return &cluster{Sandbox: box, Client: c}
}

func must(err error) {
	ginkgo.GinkgoHelper()
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
}

func expectRefusal(err error, parts ...string) {
	ginkgo.GinkgoHelper()
	for _, part := range parts {
		gomega.Expect(err).To(gomega.MatchError(gomega.ContainSubstring(part)))
	}
}
