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

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

var _ = ginkgo.Describe("Runs of one priority", func() {
	ginkgo.DescribeTable("start in the order of their creation, within a second and behind a slow resolver", func(strategy kueue.QueueingStrategy) {
		ns := shared.newNamespace()
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=20 tekton.dev/pipelineruns=1")).QueueingStrategy(strategy))
		answering := make(chan struct{})
		answer := sync.OnceFunc(func() { close(answering) })
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			<-answering
			_, _ = io.WriteString(w, remoteTask)
		}))
		defer server.Close()
		defer answer()

		runs, want := []*tektonv1.PipelineRun{ns.submit(ns.quickRun("slow", testingrun.MakeRemoteTask("a", "http", testingrun.Param("url", server.URL))))}, []string{"slow/a"}
		for _, name := range []string{"q", "c", "x", "a", "m"} {
			runs, want = append(runs, ns.submit(ns.quickRun(name, task("a", "cpu=1")))), append(want, name+"/a")
		}
		ns.expectEvent(runs[5], "WaitingForOlderRun", "the older run slow")
		ns.expectExplained(runs[5], "the older run slow")
		answer()
		ns.expectSuccess(runs...)
		gomega.Expect(startOrder(ns.meter.Pods())).To(gomega.Equal(want))
	}, ginkgo.Entry("under StrictFIFO", kueue.StrictFIFO), ginkgo.Entry("under BestEffortFIFO", long, kueue.BestEffortFIFO))

	ginkgo.It("pass an older run that cannot be sized, unless it may want the same lock", func() {
		ns := shared.newNamespace()
		ns.queue(plenty)
		broken := ns.submit(ns.quickRun("broken", testingrun.MakeTaskRef("a", "later")).Annotation(lock, "prod"))
		same := ns.submit(ns.quickRun("same", task("a", "")).Annotation(lock, "prod"))
		ns.expectSuccess(ns.submit(ns.quickRun("other", task("a", "")).Annotation(lock, "staging")), ns.submit(ns.quickRun("plain", task("a", ""))))
		ns.expectEvent(same, "WaitingForOlderRun", "broken")
		ns.createTask("later", testingrun.TaskSpec(""))
		ns.expectSuccess(broken, same)
		gomega.Expect(startOrder(ns.meter.Pods())[2:]).To(gomega.Equal([]string{"broken/a", "same/a"}))
	})
})

var _ = ginkgo.Describe("Ageing", long, inCI, func() {
	ginkgo.It("lets a run that has waited pass newer ones of a higher priority", func() {
		ns := startCluster("integrations: {pipelineRun: {ageing: {after: 8s, priority: 100}}}", false).newNamespace()
		ns.queue("cpu=20 tekton.dev/pipelineruns=1")
		urgent := func(name string) *tektonv1.PipelineRun {
			return ns.submit(ns.run(name, task("a", "cpu=1")).Priority(ns.highPriority()))
		}
		first := urgent("first")
		ns.awaitRunning(first, "a")
		nightly := ns.submit(ns.run("nightly", task("a", "cpu=1")))
		second, third := urgent("second"), urgent("third")
		ns.finish(first, "a")
		ns.awaitRunning(second, "a")
		time.Sleep(time.Until(nightly.CreationTimestamp.Add(10 * time.Second)))
		ns.finish(second, "a")
		ns.finish(nightly, "a")
		ns.finish(third, "a")
		gomega.Expect(ns.events(second)).NotTo(gomega.ContainElement(gomega.HavePrefix("Paused")))
	})
})

var _ = ginkgo.Describe("kueuectl stop and resume", anyVersion, func() {
	ginkgo.DescribeTable("let running tasks finish, give the quota back and fail nothing", func(reservation tekton.Reservation) {
		ns := shared.newNamespace()
		ns.queue("cpu=3 tekton.dev/pipelineruns=1")
		run := ns.submit(ns.run("run", task("a", "cpu=1").WithRetries(1), task("b", "cpu=1").After("a")).Reservation(reservation))
		queued, last := ns.submit(ns.run("queued", task("a", "cpu=1"))), ns.submit(ns.quickRun("last", task("a", "cpu=1")))
		attempt := ns.awaitRunning(run, "a")
		gomega.Expect(ns.ctl("stop", "pipelinerun", run.Name, "--dry-run=server")).To(gomega.ContainSubstring("dry run"))
		gomega.Expect(ns.awaitRun(run.Name).Annotations).NotTo(gomega.HaveKey(tekton.PausedAnnotation))
		gomega.Expect(ns.ctl("stop", "pipelinerun", queued.Name)).To(gomega.Equal("pipelinerun.tekton.dev/queued stopped\n"))
		gomega.Expect(ns.ctl("stop", "pipelinerun", run.Name)).To(gomega.ContainSubstring("so it times out at"))
		ns.expectEvent(run, "Paused", "kueuectl resume pipelinerun run")
		ns.finishPod(attempt, "1")
		ns.expectSuccess(last)
		ns.expectReserved("0")
		ns.expectExplained(queued, "State: +Paused", "kueuectl resume pipelinerun queued")
		gomega.Expect(startOrder(ns.meter.Pods())).To(gomega.Equal([]string{"run/a", "last/a"}))

		for _, paused := range []*tektonv1.PipelineRun{run, queued} {
			gomega.Expect(ns.ctl("resume", "pipelinerun", paused.Name)).To(gomega.ContainSubstring("resumed"))
		}
		ns.finish(run, "a", "b")
		ns.finish(queued, "a")
		ns.expectSuccess(run, queued)
		output, err := ns.ctl("stop", "pipelinerun", run.Name)
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(output).To(gomega.ContainSubstring("has ended"))
	}, ginkgo.Entry("under Paced", tekton.Paced), ginkgo.Entry("under AllTasks", long, tekton.AllTasks), ginkgo.Entry("under RunOnly", long, tekton.RunOnly))
})

var _ = ginkgo.Describe("A run that names its parent", func() {
	ginkgo.It("needs no slot while that runs, three at a time, and needs one again when the parent has ended", func() {
		ns := shared.newNamespace()
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=20 tekton.dev/pipelineruns=1")).QueueingStrategy(kueue.StrictFIFO))
		parent, next := ns.submit(ns.run("parent", task("wait", "cpu=1"))), ns.submit(ns.run("next", task("a", "cpu=1")))
		ns.awaitRunning(parent, "wait")
		child := func(name, parent string) *testingrun.RunWrapper {
			return ns.run(name, task("a", "cpu=1"), task("b", "cpu=1").After("a").Annotation(sandbox.DurationAnnotation, "1ms")).Annotation(tekton.ParentRunAnnotation, parent)
		}
		impostor := ns.submit(child("impostor", "next"))
		ns.expectEvent(impostor, "NoEffect", "no older run next is running")
		children := ns.burst(4, child("child", "parent"))
		ns.expectEvent(children[3], "WaitingForLock", "child-runs")
		ns.awaitInUse("4")
		for _, run := range children[:3] {
			ns.finish(run, "a")
		}
		ns.expectSuccess(children[:3]...)
		ns.awaitRunning(children[3], "a")

		ns.finish(parent, "wait")
		ns.awaitRunning(next, "a")
		ns.finish(children[3], "a")
		ns.expectEvent(children[3], "Resizing", "needs a slot of its own")
		ns.expectNoStart(children[3], "a")
		gomega.Expect(ns.events(children[3])).NotTo(gomega.ContainElement(gomega.ContainSubstring("NoEffect")))
		ns.finish(next, "a")
		ns.finish(impostor, "a")
		ns.expectSuccess(children[3], impostor)
		ns.expectPeak("cpu=4")
	})
})

var _ = ginkgo.Describe("max-parallel for a whole run", anyVersion, func() {
	ginkgo.DescribeTable("caps the Pods of all its tasks together", func(reservation tekton.Reservation) {
		ns := shared.newNamespace()
		ns.queue(plenty)
		run := ns.run("run", matrix("each", "cpu=1", 4), task("x", "cpu=1"), task("y", ""), task("z", "cpu=1"))
		ns.expectSuccess(ns.submit(run.Reservation(reservation).Annotation(tekton.MaxParallelAnnotation, "3, each=2").Annotation(sandbox.DurationAnnotation, "2s")))
		gomega.Expect([]int{mostAtOnce(ns.meter.Pods()), mostAtOnce(ns.podsOfTask("each"))}).To(gomega.Equal([]int{3, 2}))
	}, ginkgo.Entry("under Paced", tekton.Paced), ginkgo.Entry("under RunOnly", long, tekton.RunOnly))
})
