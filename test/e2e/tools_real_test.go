package e2e

import (
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// These specs run the real watcher of Pipelines-as-Code, the pruner, Chains, an EventListener of Triggers, and tkn.

const pac = "pipelinesascode.tekton.dev/"

// startTool runs a program of bin/tools until the spec ends, with this namespace for its own. It returns the path of its log.
func (ns *namespace) startTool(name string, args []string, env ...string) string {
	ginkgo.GinkgoHelper()
	log, err := os.Create(ns.Log(name))
	must(err)
	cmd := exec.Command(inBin("tools", name), args...)
	cmd.Env = append([]string{"KUBECONFIG=" + ns.Kubeconfig(), "SYSTEM_NAMESPACE=" + ns.name, "METRICS_DOMAIN=tekton.dev/tools"}, env...)
	cmd.Stdout, cmd.Stderr = log, log
	must(cmd.Start())
	ginkgo.DeferCleanup(func() {
		must(cmd.Process.Kill())
		_ = cmd.Wait()
		must(log.Close())
	})
	return log.Name()
}

func (ns *namespace) startController(name string, args []string, env ...string) {
	ginkgo.GinkgoHelper()
	ns.create(&corev1.ConfigMap{ObjectMeta: ns.meta("config-observability"), Data: map[string]string{"metrics.backend-destination": "none"}})
	gomega.Eventually(os.ReadFile).WithArguments(ns.startTool(name, args, env...)).Should(gomega.ContainSubstring("Started workers"))
}

func (ns *namespace) installCRDs(path string) {
	ginkgo.GinkgoHelper()
	gomega.Expect(ns.kubectl("create", "-f", path)).To(gomega.ContainSubstring("created"))
	gomega.Expect(ns.kubectl("wait", "--for=condition=Established", "-f", path)).To(gomega.ContainSubstring("met"))
}

// startEventListener returns its URL. It runs outside the cluster, so Triggers' controller is not needed.
func (ns *namespace) startEventListener(name string) string {
	ginkgo.GinkgoHelper()
	server := httptest.NewTLSServer(nil)
	server.Close()
	// It does not start before it knows an interceptor's certificate.
	certificate := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	ns.createYAML(fmt.Sprintf(`
apiVersion: triggers.tekton.dev/v1alpha1
kind: ClusterInterceptor
metadata: {name: unused, labels: {server/type: https}}
spec: {clientConfig: {caBundle: %s}}`, base64.StdEncoding.EncodeToString(certificate)))
	address := server.Listener.Addr().String()
	_, port, err := net.SplitHostPort(address)
	must(err)
	ns.startTool("event-listener", []string{"--el-name", name, "--el-namespace", ns.name, "--port", port}, "NAMESPACE="+ns.name, "NAME="+name,
		`K_METRICS_CONFIG={"Domain":"tekton.dev/tools","Component":"listener","ConfigMap":{"metrics.backend-destination":"none"}}`)
	gomega.Eventually(post).WithArguments("http://"+address+"/live", "").Should(gomega.Equal(http.StatusOK))
	return "http://" + address
}

func post(url, body string) (int, error) {
	response, err := http.Post(url, "application/json", strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	return response.StatusCode, response.Body.Close()
}

func (ns *namespace) tkn(args ...string) string {
	ginkgo.GinkgoHelper()
	cmd := exec.Command(inBin("tools", "tkn"), append(args, "--namespace", ns.name)...)
	cmd.Env = []string{"KUBECONFIG=" + ns.Kubeconfig(), "HOME=" + ginkgo.GinkgoT().TempDir()}
	output, err := cmd.CombinedOutput()
	gomega.Expect(err).NotTo(gomega.HaveOccurred(), "%s", output)
	return strings.TrimSpace(string(output))
}

func (ns *namespace) awaitRun(name string) *tektonv1.PipelineRun {
	ginkgo.GinkgoHelper()
	run := &tektonv1.PipelineRun{}
	gomega.Eventually(func() error { return ns.Get(ctx, ns.key(name), run) }).Should(gomega.Succeed())
	return run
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
		ns.installCRDs(inBin("tools", "repositories.yaml"))
		ns.create(&corev1.Secret{ObjectMeta: ns.meta("git"), StringData: map[string]string{"provider.token": "token"}})
		ns.createYAML(fmt.Sprintf(`
apiVersion: pipelinesascode.tekton.dev/v1alpha1
kind: Repository
metadata: {name: shop}
spec: {url: "%[1]s/team/shop", concurrency_limit: 1, git_provider: {url: "%[1]s", secret: {name: git}}}`, server.URL))
		ns.startController("pac-watcher", nil, "PAC_DISABLE_HA=true", "PAC_DISABLE_HEALTH_PROBE=true", "PAC_WATCHER_PORT=0")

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
			// The watcher lines runs up as its workers happen to reach them.
			gomega.Eventually(os.ReadFile).WithArguments(ns.Log("pac-watcher")).Should(gomega.ContainSubstring("added pipelineRun (%s/%s)", ns.name, name))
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
		ns.startController("pruner", nil)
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

	ginkgo.It("Chains, a run that was interrupted is attested, and one that is deleted in the queue goes", func() {
		ns.create(&corev1.ConfigMap{ObjectMeta: ns.meta("chains-config"), Data: map[string]string{"artifacts.oci.storage": ""}})
		ns.startController("chains", []string{"--namespace", ns.name})
		run := ns.submit(ns.run("run", task("a", "cpu=2"), task("b", "cpu=2").After("a")).Annotation(tekton.InterruptibleTasksAnnotation, "*"))
		ns.awaitRunning(run, "a")
		ns.submit(ns.run("queued", task("a", "cpu=2")))
		gomega.Eventually(ns.awaitRun).WithArguments("queued").Should(gomega.HaveField("Finalizers", gomega.ContainElement("chains.tekton.dev/pipelinerun")))
		must(ns.Delete(ctx, ns.awaitRun("queued")))
		job := ns.occupy("2")
		ns.vacate(job)
		ns.finish(run, "a", "b")
		ns.expectSuccess(run)
		gomega.Eventually(ns.kubectl).WithArguments("get", "pipelineruns,taskruns", `-o=jsonpath={range .items[*]}{.metadata.name}={.metadata.annotations.chains\.tekton\.dev/signed} {end}`).
			Should(gomega.Equal("run=true run-a=true run-b=true "))
		gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf("a", "a", "b"))
		ns.expectWithin("cpu=2")
		ns.expectNothingLeft()
	})

	ginkgo.It("EventListener of Triggers, the run of each push is queued, also while Kueue is down", func() {
		needsPolicies()
		ns.installCRDs(inBin("tools", "triggers"))
		ns.createTask("build", testingrun.TaskSpec("cpu=2"))
		ns.createYAML(fmt.Sprintf(`
apiVersion: triggers.tekton.dev/v1beta1
kind: EventListener
metadata: {name: hooks}
spec:
  triggers:
  - name: push
    bindings: [{name: commit, value: $(body.commit)}]
    template:
      spec:
        params: [{name: commit}]
        resourcetemplates:
        - apiVersion: tekton.dev/v1
          kind: PipelineRun
          metadata: {name: $(tt.params.commit), labels: {%s: %s}}
          spec: {pipelineSpec: {tasks: [{name: a, taskRef: {name: build}}]}}`, constants.QueueLabel, queueName))
		url := ns.startEventListener("hooks")
		push := func(commit string) *tektonv1.PipelineRun {
			gomega.Expect(post(url, fmt.Sprintf(`{"commit":%q}`, commit))).To(gomega.Equal(http.StatusAccepted))
			return ns.awaitRun(commit)
		}
		first := push("first")
		ns.awaitRunning(first, "a")
		must(ns.Stop(sandbox.Kueue))
		ginkgo.DeferCleanup(func() { must(ns.Start(ctx, sandbox.Kueue)) })
		second := push("second")
		must(ns.Start(ctx, sandbox.Kueue))
		ns.expectEvent(second, "Queued", "")
		ns.finish(first, "a")
		ns.finish(second, "a")
		ns.expectSuccess(first, second)
		ns.expectPeak("cpu=2")
	})

	ginkgo.It("tkn, a run is queued, started again with its own timeout, and cancelled in the queue", func() {
		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("build"), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(task("a", "cpu=2"))}})
		first := ns.submit(ns.run("first").PipelineRef("build").Timeout(time.Hour).Annotation(tekton.TimeoutExcludesWaitAnnotation, "true"))
		ns.awaitRunning(first, "a")
		start := func(args ...string) *tektonv1.PipelineRun {
			return ns.awaitRun(ns.tkn(append([]string{"pipeline", "start", "build", "--output=name", "--labels", constants.QueueLabel + "=" + queueName}, args...)...))
		}
		again, cancelled := start("--last"), start()
		gomega.Expect(again.Spec.Timeouts.Pipeline.Duration).To(gomega.Equal(time.Hour))
		ns.expectEvent(cancelled, "Queued", "")
		gomega.Expect(ns.tkn("pipelinerun", "list")).To(gomega.MatchRegexp(cancelled.Name + `.*Pending`))
		ns.tkn("pipelinerun", "cancel", cancelled.Name)
		ns.expectFailure(cancelled, "Cancelled", "")
		ns.finish(first, "a")
		ns.finish(again, "a")
		ns.expectSuccess(first, again)
		ns.expectPeak("cpu=2")
		ns.expectNothingLeft()
	})
})
