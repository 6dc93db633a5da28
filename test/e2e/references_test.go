package e2e

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// catalog serves definitions to the http resolver, and answers 503 for those that it lacks.
type catalog struct {
	*httptest.Server
	mu    sync.Mutex
	files map[string]string
	hits  map[string]int
}

func newCatalog() *catalog {
	c := &catalog{files: map[string]string{}, hits: map[string]int{}}
	c.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.hits[r.URL.Path]++
		if _, found := c.files[r.URL.Path]; !found {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		_, _ = io.WriteString(w, c.files[r.URL.Path])
	}))
	ginkgo.DeferCleanup(c.Close)
	return c
}

func (c *catalog) put(path, content string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.files[path] = content
}

func (c *catalog) hitsOf(path string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.hits[path]
}

const remoteTask = `
apiVersion: tekton.dev/v1
kind: Task
metadata: {name: remote}
spec:
  params: [{name: x, default: ""}]
  steps: [{name: a, image: step, command: ["true"], computeResources: {requests: {cpu: 700m}}}]`

var _ = ginkgo.Describe("References", func() {
	var ns *namespace
	var server *catalog
	param := testingrun.Param
	viaHTTP := func(path string) *testingrun.TaskWrapper {
		return testingrun.MakeRemoteTask("a", "http", param("url", server.URL+path))
	}
	expectCPU := func(run *tektonv1.PipelineRun, task, cpu string) {
		ginkgo.GinkgoHelper()
		gomega.Expect(requestsOf(podSet(ns.expectExactSize(run), task))).To(equalResources(resources("cpu=" + cpu)))
	}
	expectWaitWithoutQuota := func(run *tektonv1.PipelineRun, reason, message string) {
		ginkgo.GinkgoHelper()
		ns.expectEvent(run, reason, message)
		ns.expectNoStart(run)
		gomega.Expect(ns.workloads()).To(gomega.BeEmpty())
	}

	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue(plenty)
		server = newCatalog()
	})

	ginkgo.It("resolves a Pipeline and a Task by name", func() {
		ns.createTask("large", testingrun.TaskSpec("cpu=2"))
		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("pipeline"), Spec: tektonv1.PipelineSpec{
			Tasks: testingrun.Tasks(testingrun.MakeTaskRef("a", "large")),
		}})
		expectCPU(ns.submit(ns.quickRun("run").PipelineRef("pipeline")), "a", "2")
	})

	ginkgo.It("goes through the cluster resolver, with requests that Tekton reuses", func() {
		library := shared.newNamespace()
		library.createTask("build", testingrun.TaskSpec("cpu=3"))
		inLibrary := func(kind, name string) []tektonv1.Param {
			return []tektonv1.Param{param("kind", kind), param("name", name), param("namespace", library.name)}
		}
		library.create(&tektonv1.Pipeline{ObjectMeta: library.meta("pipeline"), Spec: tektonv1.PipelineSpec{
			Tasks: testingrun.Tasks(testingrun.MakeRemoteTask("a", "cluster", inLibrary("task", "build")...)),
		}})
		expectCPU(ns.submit(ns.quickRun("run").RemotePipeline("cluster", inLibrary("pipeline", "pipeline")...)), "a", "3")

		var requests resolutionv1beta1.ResolutionRequestList
		must(ns.List(ctx, &requests, client.InNamespace(ns.name)))
		gomega.Expect(requests.Items).To(gomega.HaveLen(2))
		for _, request := range requests.Items {
			gomega.Expect(request.OwnerReferences).To(gomega.ConsistOf(gomega.HaveField("Controller", gomega.BeNil())))
		}
	})

	ginkgo.It("goes through the http resolver, with params, defaults and v1beta1, with requests that Tekton reuses", func() {
		needsNewestTekton("replace a param in the default of another")
		server.put("/"+ns.name+"/pipeline", "\ufeffapiVersion: tekton.dev/v1beta1\r\n"+`kind: Pipeline
metadata: {name: remote}
spec:
  params:
  - {name: base}
  - {name: tasks, default: "$(params.base)/$(params.folder)"}
  - {name: folder, default: tasks}
  tasks:
  - {name: new, taskRef: {resolver: http, params: [{name: url, value: "$(params.tasks)/$(context.pipeline.name)"}]}}
  - {name: old, taskRef: {resolver: http, params: [{name: url, value: "$(params.tasks)/old"}]}}
  - name: each
    taskRef: {resolver: http, params: [{name: url, value: "$(params.tasks)/each"}]}
    matrix: {params: [{name: x, value: [a, b]}]}`)
		server.put("/tasks/remote", remoteTask)
		server.put("/tasks/each", remoteTask)
		server.put("/tasks/old", `
apiVersion: tekton.dev/v1beta1
kind: Task
metadata: {name: old}
spec: {steps: [{name: a, image: step, command: ["true"], resources: {requests: {cpu: 400m}}}]}`)
		run := ns.submit(ns.quickRun("a-run-whose-name-is-so-long-that-its-children-get-hashed-names").
			RemotePipeline("http", param("url", "$(params.base)/$(context.pipelineRun.namespace)/pipeline")).Params(param("base", server.URL)))
		expectCPU(run, "new", "700m")
		expectCPU(run, "old", "400m")
		gomega.Expect(ns.started(run, "each")).To(gomega.HaveLen(2))

		// Tekton adds requests of its own only for the members of the matrix.
		var requests resolutionv1beta1.ResolutionRequestList
		must(ns.List(ctx, &requests, client.InNamespace(ns.name)))
		gomega.Expect(requests.Items).To(gomega.HaveLen(4 + 2))
	})

	ginkgo.It("waits without quota for a missing Pipeline and Task, and runs once they exist", func() {
		run := ns.submit(ns.quickRun("run").PipelineRef("late"))
		expectWaitWithoutQuota(run, "CouldntGetPipeline", `Pipeline "late" not found`)
		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("late"), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(testingrun.MakeTaskRef("a", "later"))}})
		expectWaitWithoutQuota(run, "CouldntGetTask", `task "a": Task "later" not found`)
		ns.createTask("later", testingrun.TaskSpec("cpu=1"))
		expectCPU(run, "a", "1")
	})

	ginkgo.It("asks a failing resolver again", func() {
		run := ns.submit(ns.quickRun("run", viaHTTP("/task")))
		expectWaitWithoutQuota(run, "CouldntGetTask", "the http resolver failed")
		server.put("/task", remoteTask)
		expectCPU(run, "a", "700m")
	})

	ginkgo.It("fails the run when a reference stays missing or failing", func() {
		ns.configureTekton(nil, map[string]string{"default-maximum-resolution-timeout": "2s"})
		// The retry window is at most the run's own timeout.
		const window = 4 * time.Second
		missing := ns.submit(ns.run("missing", testingrun.MakeTaskRef("a", "nowhere")).Timeout(window))
		failing := ns.submit(ns.run("failing", viaHTTP("/nowhere")).Timeout(window))
		unanswered := ns.submit(ns.run("unanswered", testingrun.MakeRemoteTask("a", "nobody", param("x", "y"))).Timeout(window))
		ns.expectFailure(missing, "CouldntGetTask", `Task "nowhere" not found`)
		ns.expectFailure(failing, "CouldntGetTask", "/nowhere")
		ns.expectFailure(unanswered, "CouldntGetTask", "the nobody resolver failed")
		gomega.Expect(server.hitsOf("/nowhere")).To(gomega.And(gomega.BeNumerically(">=", 2), gomega.BeNumerically("<=", 12)), "tried again, with pauses")
		gomega.Expect(ns.workloads()).To(gomega.BeEmpty())
		gomega.Expect(ns.meter.Pods()).To(gomega.BeEmpty())

		ginkgo.By("letting other controllers go on editing the failed run")
		must(ns.patch(missing, `{"metadata":{"annotations":{"example.com/archived":"true"}}}`))
	})

	ginkgo.It("believes a refusal of the params only once each of Tekton's resolvers can have made one", func() {
		run := ns.submit(ns.run("run", testingrun.MakeRemoteTask("a", "nobody", param("x", "y"))))
		for _, who := range []string{"git", "hub", "bundles", "cluster", "http", "nobody"} {
			gomega.Eventually(func(g gomega.Gomega) {
				var requests resolutionv1beta1.ResolutionRequestList
				must(ns.List(ctx, &requests, client.InNamespace(ns.name)))
				g.Expect(requests.Items).To(gomega.HaveLen(1))
				request := &requests.Items[0]
				g.Expect(request.IsDone()).To(gomega.BeFalse())
				request.Status.MarkFailed("ResolutionFailed", "invalid resource request, says "+who)
				g.Expect(ns.Status().Update(ctx, request)).To(gomega.Succeed())
			}).Should(gomega.Succeed())
		}
		ns.expectFailure(run, "CouldntGetTask", "says nobody")
	})

	ginkgo.It("fails the run at once when trying again cannot help", func() {
		server.put("/pipeline", `{apiVersion: tekton.dev/v1, kind: Pipeline, metadata: {name: p}, spec: {tasks: [{name: a, taskRef: {name: a}}]}}`)
		wrongKind := ns.submit(ns.run("wrong-kind", viaHTTP("/pipeline")))
		badParams := ns.submit(ns.run("bad-params", testingrun.MakeRemoteTask("a", "http", param("address", "x"))))
		ns.expectFailure(wrongKind, "CouldntGetTask", `did not return a Task: its apiVersion is "tekton.dev/v1" and its kind is "Pipeline"`)
		ns.expectFailure(badParams, "CouldntGetTask", "url")
		gomega.Expect(ns.events(wrongKind)).NotTo(gomega.ContainElement(gomega.ContainSubstring("Will try again")))
		gomega.Expect(ns.events(badParams)).NotTo(gomega.ContainElement(gomega.ContainSubstring("Will try again")))
	})
})
