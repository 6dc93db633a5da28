package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	"github.com/tektoncd/pipeline/pkg/resolution/common"
	"sigs.k8s.io/controller-runtime/pkg/client"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

var _ = ginkgo.Describe("A burst at the resolvers", func() {
	var (
		ns     *namespace
		server *httptest.Server
		answer func()
		mu     sync.Mutex
		// asked has the run of each request, in the order in which the resolver took them up.
		asked []string
	)
	remoteRun := func(name string, tasks int) *testingrun.RunWrapper {
		var remote []*testingrun.TaskWrapper
		for i := range tasks {
			remote = append(remote, testingrun.MakeRemoteTask(fmt.Sprint("t", i), "http", testingrun.Param("url", fmt.Sprintf("%s/%s/%d", server.URL, name, i))))
		}
		return ns.quickRun(name, remote...)
	}
	requests := func() []resolutionv1beta1.ResolutionRequest {
		var list resolutionv1beta1.ResolutionRequestList
		must(ns.List(ctx, &list, client.InNamespace(ns.name)))
		return list.Items
	}
	ginkgo.BeforeEach(func() {
		ns, asked = shared.newNamespace(), nil
		ns.queue(plenty)
		answering := make(chan struct{})
		answer = sync.OnceFunc(func() { close(answering) })
		server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mu.Lock()
			asked = append(asked, strings.Split(r.URL.Path, "/")[1])
			mu.Unlock()
			<-answering
			_, _ = io.WriteString(w, remoteTask)
		}))
		ginkgo.DeferCleanup(func() {
			answer()
			server.Close()
		})
	})

	ginkgo.It("has few requests open, and serves an urgent run before those that came earlier", func() {
		// The first has more tasks than the line ever lets through, and no queue, so that they never run.
		ns.submit(remoteRun("first", 40).Queue("absent"))
		gomega.Eventually(requests).ShouldNot(gomega.BeEmpty())
		second, urgent := ns.submit(remoteRun("second", 1)), ns.submit(remoteRun("urgent", 1).Priority(ns.highPriority()))
		ns.expectEvent(second, "ResolvingReferences", "ahead of this one")
		ns.expectEvent(urgent, "ResolvingReferences", "ahead of this one")
		gomega.Expect(len(requests())).To(gomega.BeNumerically("<=", 32))
		answer()
		ns.expectSuccess(urgent, second)
		mu.Lock()
		defer mu.Unlock()
		gomega.Expect(slices.Index(asked, "urgent")).To(gomega.BeNumerically("<", slices.Index(asked, "second")))
	})

	ginkgo.It("does not fail a run whose request timed out behind others", func() {
		ns.submit(remoteRun("ahead", 2))
		gomega.Eventually(requests).Should(gomega.HaveLen(2))
		run := ns.submit(remoteRun("behind", 1))
		var timedOut resolutionv1beta1.ResolutionRequest
		gomega.Eventually(requests).Should(gomega.ContainElement(gomega.HaveField("OwnerReferences", gomega.ConsistOf(gomega.HaveField("Name", run.Name))), &timedOut))
		gomega.Eventually(func() error {
			must(ns.Get(ctx, client.ObjectKeyFromObject(&timedOut), &timedOut))
			timedOut.Status.MarkFailed(common.ReasonResolutionTimedOut, "resolution took longer than global timeout of 1m0s")
			return ns.Status().Update(ctx, &timedOut)
		}).Should(gomega.Succeed())
		gomega.Eventually(requests).Should(gomega.ContainElement(gomega.And(gomega.HaveField("Name", timedOut.Name), gomega.Not(gomega.HaveField("UID", timedOut.UID)))))
		answer()
		ns.expectSuccess(run)
		gomega.Expect(ns.events(run)).NotTo(gomega.ContainElement(gomega.HavePrefix(tektonv1.PipelineRunReasonCouldntGetTask.String())))
	})
})
