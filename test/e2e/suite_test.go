// Package e2e tests the product on the sandbox, against the real Tekton and Kubernetes controllers.
package e2e

import (
	"cmp"
	"context"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/test/harness"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

const (
	timeout     = time.Minute
	longTimeout = 2 * time.Minute
	// quiet is how long a spec watches for something that must not happen. A release takes a few tens of milliseconds.
	quiet = 1500 * time.Millisecond

	// anyFlavor selects no nodes. The other two flavors are named after the node pools.
	anyFlavor = "any"
)

var (
	ctx = context.Background()
	// shared has the default Configuration. Specs that need another start their own cluster.
	shared *cluster
	// long keeps a spec out of "make test", and in "make test-long".
	long = ginkgo.Label("long")
	// multiKueue does the same for "make test-multikueue".
	multiKueue = ginkgo.Label("multikueue")
	// install does the same for "make test-install".
	install = ginkgo.Label("install")
	// soak does the same for "make soak".
	soak = ginkgo.Label("soak")
	// realNode does the same for "make test-node".
	realNode = ginkgo.Label("node")
	// realTools does the same for "make test-tools".
	realTools = ginkgo.Label("tools")
	// anyVersion chooses the specs that "make test-versions" runs.
	anyVersion = ginkgo.Label("versions")
	// inCI chooses the specs of those targets that "make test-ci" runs.
	inCI = ginkgo.Label("ci")

	useRealNode       = flag.Bool("real-node", false, "give the shared cluster a real node")
	kubernetesVersion = flag.String("kubernetes", "", "give every cluster an older Kubernetes")
	tektonVersion     = flag.String("tekton", "", "give every cluster an older Tekton")
)

func TestE2E(t *testing.T) {
	gomega.RegisterFailHandler(ginkgo.Fail)
	gomega.SetDefaultEventuallyTimeout(timeout)
	gomega.SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	gomega.SetDefaultConsistentlyDuration(quiet)
	gomega.SetDefaultConsistentlyPollingInterval(100 * time.Millisecond)
	ginkgo.RunSpecs(t, "End to end")
}

var _ = ginkgo.BeforeSuite(func() { shared = startClusterWith(sandbox.Options{RealNode: *useRealNode}, "") })

var anyFailure bool

var _ = ginkgo.ReportAfterEach(func(report ginkgo.SpecReport) { anyFailure = anyFailure || report.Failed() })

type cluster struct {
	*sandbox.Sandbox
	client.Client
}

func startCluster(config string, withoutTekton bool) *cluster {
	ginkgo.GinkgoHelper()
	return startClusterWith(sandbox.Options{WithoutTekton: withoutTekton}, config)
}

func startClusterWith(options sandbox.Options, config string) *cluster {
	ginkgo.GinkgoHelper()
	return connect(startSandbox(options, config))
}

func startSandbox(options sandbox.Options, config string) *sandbox.Sandbox {
	ginkgo.GinkgoHelper()
	dir, err := os.MkdirTemp("", "kueue-e2e-")
	must(err)
	options.Dir, options.Kubernetes, options.Tekton = dir, cmp.Or(options.Kubernetes, *kubernetesVersion), *tektonVersion
	box, err := harness.UpWith(ctx, options, config)
	must(err)
	ginkgo.DeferCleanup(func() {
		must(box.Down())
		if !options.WithoutKueue {
			expectCleanLog(box.Log(sandbox.Kueue))
		}
		if anyFailure || ginkgo.CurrentSpecReport().Failed() {
			ginkgo.AddReportEntry("The logs are kept in " + dir)
			return
		}
		must(os.RemoveAll(dir))
	})
	return box
}

// excusedLines are refusals by an API server that had restarted, and had not yet loaded its roles.
var excusedLines = sets.New[string]()

func excuseRefusals(logs ...string) {
	for _, log := range logs {
		excusedLines.Insert(slices.DeleteFunc(alarmingLines(log), func(line string) bool { return strings.Contains(line, "panic") })...)
	}
}

func alarmingLines(path string) []string {
	ginkgo.GinkgoHelper()
	log, err := os.ReadFile(path)
	must(err)
	return slices.DeleteFunc(harness.AlarmingLines(log), excusedLines.Has)
}

func expectCleanLog(path string) {
	ginkgo.GinkgoHelper()
	gomega.Expect(alarmingLines(path)).To(gomega.BeEmpty(), "the manager lacks a permission or panicked")
}

// connect creates the flavors that all specs use.
func connect(box *sandbox.Sandbox) *cluster {
	ginkgo.GinkgoHelper()
	c, err := box.Client()
	must(err)
	must(c.Create(ctx, utiltestingapi.MakeResourceFlavor(anyFlavor).Obj()))
	for _, pool := range []string{sandbox.OnDemandPool, sandbox.SpotPool} {
		must(c.Create(ctx, utiltestingapi.MakeResourceFlavor(pool).NodeLabel(sandbox.PoolLabel, pool).Obj()))
	}
	return &cluster{Sandbox: box, Client: c}
}

// needsPolicies skips a spec on a cluster that has no MutatingAdmissionPolicy.
func needsPolicies() {
	if shared.Kubernetes != "" {
		ginkgo.Skip("this Kubernetes has no MutatingAdmissionPolicy")
	}
}

// tektonBefore reports whether the clusters have an older Tekton than that.
func tektonBefore(release string) bool {
	return shared.Tekton != "" && version.MustParse(shared.Tekton).LessThan(version.MustParse(release))
}

// hasPendingTaskRuns is false where a task waits as a gated Pod.
func hasPendingTaskRuns() bool { return !tektonBefore("1.11") }

// needsNewestTekton skips a spec that expects what an older Tekton does not do, with a queue or without.
func needsNewestTekton(what string) {
	if shared.Tekton != "" {
		ginkgo.Skip("an older Tekton may not " + what)
	}
}

func must(err error) {
	ginkgo.GinkgoHelper()
	gomega.Expect(err).NotTo(gomega.HaveOccurred())
}
