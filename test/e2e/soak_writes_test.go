package e2e

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// fault is the one write of a namespace that fails. Writes are counted by kind, because their order varies.
type fault struct {
	kind    string
	ordinal int
	// lands says that the write takes effect, and only its answer is lost.
	lands bool
}

// faultyProxy stands between the manager and the API server.
type faultyProxy struct {
	next   http.Handler
	mu     sync.Mutex
	faults map[string]fault
	// writes counts by namespace and kind.
	writes map[string]map[string]int
}

var writtenPath = regexp.MustCompile(`/namespaces/([^/]+)/(workloads|pipelineruns|taskruns|pods|resolutionrequests)(?:/([^/]+))?(/status)?$`)

func (c *cluster) failWrites() *faultyProxy {
	ginkgo.GinkgoHelper()
	config, err := c.RESTConfig()
	must(err)
	target, err := url.Parse(config.Host)
	must(err)
	reverse := httputil.NewSingleHostReverseProxy(target)
	reverse.FlushInterval, reverse.ErrorLog = -1, log.New(io.Discard, "", 0)
	reverse.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(config))
	must(err)
	proxy := &faultyProxy{next: reverse, faults: map[string]fault{}, writes: map[string]map[string]int{}}
	server := httptest.NewUnstartedServer(proxy)
	server.EnableHTTP2 = true
	server.StartTLS()
	ginkgo.DeferCleanup(func() {
		must(server.Config.Close())
		server.Close()
	})
	must(c.RouteKueue(server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	c.restartKueue("")
	return proxy
}

func (p *faultyProxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	match := writtenPath.FindStringSubmatch(r.URL.Path)
	if r.Method == http.MethodGet || match == nil {
		p.next.ServeHTTP(w, r)
		return
	}
	namespace, resource, name := match[1], match[2], match[3]
	if r.Method == http.MethodPost {
		body, _ := io.ReadAll(r.Body)
		r.Body, name = io.NopCloser(bytes.NewReader(body)), string(body)
	}
	if resource == "workloads" && strings.Contains(name, "-top-up-") {
		resource = "top-ups"
	} else if strings.Contains(name, "job-") && !strings.Contains(name, "pipelinerun-") {
		// A Job's Workload is written by upstream's code alone.
		p.next.ServeHTTP(w, r)
		return
	}
	f, fails := p.count(namespace, r.Method+" "+resource+match[4])
	if !fails {
		p.next.ServeHTTP(w, r)
		return
	}
	if f.lands {
		p.next.ServeHTTP(httptest.NewRecorder(), r)
	}
	http.Error(w, "injected fault", http.StatusInternalServerError)
}

func (p *faultyProxy) count(namespace, kind string) (fault, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.writes[namespace] == nil {
		p.writes[namespace] = map[string]int{}
	}
	p.writes[namespace][kind]++
	f := p.faults[namespace]
	return f, f.kind == kind && f.ordinal == p.writes[namespace][kind]
}

func (p *faultyProxy) arm(namespace string, f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.faults[namespace] = f
}

func (p *faultyProxy) writesOf(namespace string) map[string]int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.writes[namespace])
}

// everyKindOfWrite has a run resolve, start, top up, be interrupted, pause, resume, be resized and end.
func (ns *namespace) everyKindOfWrite() {
	ns.queue("cpu=2")
	edited := ns.createTask("edited", testingrun.TaskSpec("cpu=1"))
	ns.createTask("remote", testingrun.TaskSpec("cpu=1"))
	each := task("each", "cpu=1").WithMatrix(testingrun.ArrayParam("n", "1", "2"))
	run := ns.submit(ns.run("run", each, ns.throughResolver("steady", "remote").After("each"), testingrun.MakeTaskRef("grown", "edited").After("steady")).
		Annotation(tekton.InterruptibleTasksAnnotation, "each"))
	ns.awaitLive("run-each", 2)
	ns.update(edited, func() { edited.Spec = testingrun.TaskSpec("cpu=2") })
	ns.vacate(ns.occupy("1"))
	ns.awaitLive("run-each", 2)
	ns.finish(run, "each", "each")

	ns.awaitRunning(run, "steady")
	whole := ns.job("whole", queueName, 1).Request(corev1.ResourceCPU, "2").WorkloadPriorityClass(ns.highPriority()).Obj()
	ns.create(whole)
	ns.expectEvent(run, "Paused", "")
	ns.finish(run, "steady")
	ns.vacate(whole)
	ns.finish(run, "grown")

	ns.expectSuccess(run)
	ns.expectPeak("cpu=2")
	gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf("each", "each", "each", "steady", "grown"))
	gomega.Expect(ns.pods(func(pod audit.Pod) bool { return pod.Run() == run.Name && pod.Status.Phase == corev1.PodSucceeded })).To(gomega.HaveLen(4))
	ns.expectNothingLeft()
	must(ns.DeleteAllOf(ctx, &tektonv1.PipelineRun{}, client.InNamespace(ns.name)))
}

var _ = ginkgo.Describe("A write that fails", soak, func() {
	ginkgo.It("costs no quota and no work, whichever it is, and whether or not it took effect", func() {
		c := startCluster("", false)
		proxy := c.failWrites()
		clean := c.newNamespace()
		clean.everyKindOfWrite()
		writes := proxy.writesOf(clean.name)
		gomega.Expect(slices.Collect(maps.Keys(writes))).To(gomega.ContainElements(
			"POST resolutionrequests", "POST workloads", "PUT workloads", "PATCH workloads/status", "POST top-ups", "PATCH top-ups/status", "DELETE top-ups",
			"PATCH pipelineruns", "PATCH taskruns", "PATCH pods", "DELETE pods"))
		var faults []fault
		for _, kind := range slices.Sorted(maps.Keys(writes)) {
			for i := range writes[kind] {
				faults = append(faults, fault{kind, i + 1, false}, fault{kind, i + 1, true})
			}
		}
		var struck int
		for batch := range slices.Chunk(faults, 8) {
			var group sync.WaitGroup
			namespaces := make([]*namespace, len(batch))
			for i, f := range batch {
				ns := c.newNamespace()
				namespaces[i] = ns
				proxy.arm(ns.name, f)
				ginkgo.By(fmt.Sprintf("%s: %+v", ns.name, f))
				group.Go(func() {
					defer ginkgo.GinkgoRecover()
					ns.everyKindOfWrite()
				})
			}
			if group.Wait(); ginkgo.CurrentSpecReport().Failed() {
				return
			}
			for i, f := range batch {
				if proxy.writesOf(namespaces[i].name)[f.kind] >= f.ordinal {
					struck++
				}
			}
		}
		// A run may need fewer writes of a kind than the first one did.
		ginkgo.AddReportEntry(fmt.Sprintf("%d of %d faults struck, among the writes %v", struck, len(faults), writes))
		gomega.Expect(struck).To(gomega.BeNumerically(">=", len(faults)*3/4))
	})
})
