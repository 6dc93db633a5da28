package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// These specs run the real watcher of Pipelines-as-Code, and the real pruner.

const pac = "pipelinesascode.tekton.dev/"

// startTool runs a program of bin/tools until the spec ends, with this namespace for its own.
func (ns *namespace) startTool(name string, env ...string) {
	ginkgo.GinkgoHelper()
	ns.create(&corev1.ConfigMap{ObjectMeta: ns.meta("config-observability"), Data: map[string]string{"metrics.backend-destination": "none"}})
	log, err := os.Create(ns.Log(name))
	must(err)
	cmd := exec.Command(inBin("tools", name))
	cmd.Env = append([]string{"KUBECONFIG=" + ns.Kubeconfig(), "SYSTEM_NAMESPACE=" + ns.name, "METRICS_DOMAIN=tekton.dev/tools"}, env...)
	cmd.Stdout, cmd.Stderr = log, log
	must(cmd.Start())
	ginkgo.DeferCleanup(func() {
		must(cmd.Process.Kill())
		_ = cmd.Wait()
		must(log.Close())
	})
	gomega.Eventually(os.ReadFile).WithArguments(log.Name()).Should(gomega.ContainSubstring("Started workers"))
}

// gitServer takes the statuses of commits, as Gitea does.
type gitServer struct {
	mu     sync.Mutex
	states map[string]string
}

func (g *gitServer) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var status struct{ State string }
	if json.NewDecoder(request.Body).Decode(&status) == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.states[path.Base(request.URL.Path)] = status.State
	}
	fmt.Fprint(w, `{"version":"1.22.0"}`)
}

func (g *gitServer) stateOf(commit string) string {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.states[commit]
}

var _ = ginkgo.Describe("With the real", realTools, func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=2")
	})

	ginkgo.It("watcher of Pipelines-as-Code, runs keep its limit and the quota, through a cancel and an outage, and each is reported", func() {
		git := &gitServer{states: map[string]string{}}
		server := httptest.NewServer(git)
		ginkgo.DeferCleanup(server.Close)
		gomega.Expect(ns.kubectl("create", "-f", inBin("tools", "repositories.yaml"))).To(gomega.ContainSubstring("created"))
		gomega.Expect(ns.kubectl("wait", "--for=condition=Established", "-f", inBin("tools", "repositories.yaml"))).To(gomega.ContainSubstring("met"))
		ns.create(&corev1.Secret{ObjectMeta: ns.meta("git"), StringData: map[string]string{"provider.token": "token"}})
		ns.createYAML(fmt.Sprintf(`
apiVersion: pipelinesascode.tekton.dev/v1alpha1
kind: Repository
metadata: {name: shop}
spec: {url: "%[1]s/team/shop", concurrency_limit: 1, git_provider: {url: "%[1]s", secret: {name: git}}}`, server.URL))
		ns.startTool("pac-watcher", "PAC_DISABLE_HA=true", "PAC_DISABLE_HEALTH_PROBE=true", "PAC_WATCHER_PORT=0")

		// The other half of Pipelines-as-Code, which needs a real provider, creates runs like this. Each has its name for its commit.
		push := func(name string) *tektonv1.PipelineRun {
			run := ns.run(name, task("a", "cpu=1")).SpecStatus(tektonv1.PipelineRunSpecStatusPending)
			for key, value := range map[string]string{
				"state": "queued", "repository": "shop", "url-org": "team", "url-repository": "shop", "sha": name, "git-provider": "gitea", "event-type": "push", "original-prname": "build",
			} {
				run.Label(pac+key, value).Annotation(pac+key, value)
			}
			ns.submit(run)
			must(ns.patch(run.Obj(), `{"metadata":{"annotations":{%q:"%s/%s"}}}`, pac+"execution-order", ns.name, name))
			return run.Obj()
		}
		job := ns.occupy("2")
		ns.awaitOccupant(job)
		cancelled := push("cancelled")
		ns.expectEvent(cancelled, "Queued", "")
		first, second, third := push("first"), push("second"), push("third")
		ns.expectEvent(first, "WaitingForOwner", "")

		ns.setSpecStatus(cancelled, tektonv1.PipelineRunSpecStatusCancelledRunFinally)
		ns.expectFailure(cancelled, "Cancelled", "")
		ns.expectEvent(first, "Queued", "")
		ns.vacate(job)
		ns.awaitRunning(first, "a")
		ns.expectNoStart(second)

		must(ns.Stop(sandbox.Kueue))
		ginkgo.DeferCleanup(func() { must(ns.Start(ctx, sandbox.Kueue)) })
		ns.finish(first, "a")
		gomega.Eventually(git.stateOf).WithArguments("second").Should(gomega.Equal("pending"))
		ns.expectNoStart(second)
		must(ns.Start(ctx, sandbox.Kueue))
		ns.finish(second, "a")
		ns.finish(third, "a")
		for _, name := range []string{"first", "second", "third"} {
			gomega.Eventually(git.stateOf).WithArguments(name).Should(gomega.Equal("success"))
		}
		gomega.Eventually(git.stateOf).WithArguments("cancelled").Should(gomega.Equal("cancelled"))
		ns.expectWithin("cpu=2")
		ns.expectNothingLeft()
	})

	ginkgo.It("pruner, a queued run stays, and one that ended or was refused goes with its Workload", func() {
		ns.create(&corev1.ConfigMap{ObjectMeta: ns.meta("tekton-pruner-default-spec"), Data: map[string]string{"global-config": "{enforcedConfigLevel: global, ttlSecondsAfterFinished: 1}"}})
		ns.startTool("pruner")
		ended := ns.submit(ns.run("ended", task("a", "cpu=2")))
		ns.awaitRunning(ended, "a")
		ns.submit(ns.run("refused", testingrun.MakeRemoteTask("a", "http", testingrun.Param("address", "x"))))
		queued := ns.submit(ns.run("queued", task("a", "cpu=2")))
		names := func() (string, error) {
			return ns.kubectl("get", "pipelineruns", "-o=jsonpath={.items[*].metadata.name}")
		}
		gomega.Eventually(names).Should(gomega.Equal("ended queued"))
		gomega.Consistently(names).Should(gomega.Equal("ended queued"))

		ns.finish(ended, "a")
		ns.finish(queued, "a")
		gomega.Eventually(names).Should(gomega.BeEmpty())
		gomega.Eventually(ns.workloads).Should(gomega.BeEmpty())
	})
})
