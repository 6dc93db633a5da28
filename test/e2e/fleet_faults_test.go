package e2e

import (
	"fmt"
	"net"
	"path/filepath"
	"regexp"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
)

// lose stops a worker, and returns what brings it back. That also happens when the spec ends.
func (f *fleet) lose(name string) (restore func()) {
	awaitConnected := func() {
		gomega.Eventually(func() (bool, error) {
			var cluster kueue.MultiKueueCluster
			err := f.hub.Get(ctx, client.ObjectKey{Name: name}, &cluster)
			return meta.IsStatusConditionTrue(cluster.Status.Conditions, kueue.MultiKueueClusterActive), err
		}).WithTimeout(longTimeout).Should(gomega.BeTrue())
	}
	ginkgo.DeferCleanup(func() {
		must(f.hub.Start(ctx, name))
		// A restart spares waiting out the hub's backoff.
		f.hub.restartKueue(fmt.Sprintf(fleetConfig, "1h"))
		awaitConnected()
	})
	must(f.hub.Stop(name))
	return func() {
		must(f.hub.Start(ctx, name))
		awaitConnected()
	}
}

const oldRun = `
apiVersion: tekton.dev/v1beta1
kind: PipelineRun
metadata: {name: old, labels: {kueue.x-k8s.io/queue-name: queue}}
spec: {pipelineSpec: {tasks: [{name: a, taskSpec: {steps: [{image: step, command: [run]}]}}]}}
`

func (f *fleet) describeFaults() {
	ginkgo.It("runs the example of the docs", func() {
		s := &spread{namespace: f.hub.newNamespace()}
		s.addTo(f.workers...)
		for _, worker := range s.workers {
			gomega.Expect(worker.kubectl("apply", "-f", example("tekton/queues.yaml"))).To(gomega.ContainSubstring("user-queue created"))
		}
		for _, name := range []string{"workers.yaml", "hub-queues.yaml"} {
			output, err := s.kubectl("apply", "-f", example(filepath.Join("tekton", name)))
			gomega.Expect(err).NotTo(gomega.HaveOccurred(), output)
		}
		name, err := s.kubectl("create", "-f", example("tekton/sample-pipelinerun.yaml"), "-o", "jsonpath={.metadata.name}")
		must(err)
		gomega.Expect(s.kueuectl("logs", "pipelinerun", name, "-f").CombinedOutput()).To(gomega.ContainSubstring("simulated output in worker-"))
		s.expectSuccess(&tektonv1.PipelineRun{ObjectMeta: s.meta(name)})
		gomega.Expect(s.kubectl("get", "pipelineruns", "-o", `custom-columns=NAME:.metadata.name,CLUSTER:.status.annotations.kueue\.x-k8s\.io/cluster`)).
			To(gomega.MatchRegexp(name + " +worker-"))
	})

	ginkgo.It("says that the workers lack the namespace, and then the queue, and runs once when they have both", func() {
		s := f.hubOnly(plenty)
		run := s.submit(s.quickRun("run", task("a", "cpu=1")))
		s.expectWaiting(run, "PipelineRunPending", `namespaces "`+s.name+`" not found`)
		s.addTo(f.workers...)
		s.expectWaiting(run, "PipelineRunPending", "on worker-1: LocalQueue queue doesn't exist")
		for _, worker := range s.workers {
			worker.queue("cpu=1")
		}
		s.expectSuccess(run)
		s.expectRanOnce(run, "a")
	})

	ginkgo.It("ends a run that times out while its worker's Tekton is down, and gives the hub's quota back", func() {
		s := f.spread(plenty, "cpu=1")
		run, worker := s.start(s.run("run", task("a", "cpu=1")).Timeout(10*time.Second), "a")
		must(worker.Stop(sandbox.Tekton))
		ginkgo.DeferCleanup(func() { must(worker.Start(ctx, sandbox.Tekton)) })
		worker.expectEvent(run, "NotEnded", "See that Tekton is running")
		s.expectFailure(run, "PipelineRunTimeout", "did not end the run")
		s.expectReserved("0")
	})

	ginkgo.It("refuses what would lose managedBy, and fails a run whose name is taken on the worker", func() {
		s := f.spread(plenty, "cpu=1")
		output, _ := s.apply(oldRun)
		gomega.Expect(output).To(gomega.ContainSubstring("v1beta1 loses that field"))
		run, worker := s.start(s.run("run", task("a", "cpu=1")), "a")
		output, _ = s.kubectl("annotate", "pipelineruns.v1beta1.tekton.dev", "run", "note=x")
		gomega.Expect(output).To(gomega.ContainSubstring("Change it through tekton.dev/v1"))
		worker.finish(run, "a")
		s.expectSuccess(run)
		s.expectRanOnce(run, "a")

		for _, worker := range s.workers {
			worker.submit(worker.run("taken", task("own", "")).SpecStatus(tektonv1.PipelineRunSpecStatusPending))
		}
		s.expectFailure(s.submit(s.run("taken", task("a", "cpu=1"))), "CouldntDispatch", "has a PipelineRun taken of its own")
		for _, worker := range s.workers {
			must(worker.Get(ctx, worker.key("taken"), &tektonv1.PipelineRun{}))
		}
	})

	ginkgo.It("fails a run that was queued before its queue got the check, and lets one that had started resume", func() {
		s := &spread{namespace: f.hub.newNamespace()}
		queue := s.queue("cpu=2")
		started := s.submit(s.run("started", task("a", "cpu=1"), task("b", "cpu=1").After("a")).Reservation(tekton.AllTasks))
		s.awaitRunning(started, "a")
		run := s.submit(s.run("run", task("a", "cpu=2")))
		s.workload(run)
		must(s.patch(queue, `{"spec":{"admissionChecksStrategy":{"admissionChecks":[{"name":%q}]}}}`, sandbox.MultiKueueCheck))
		s.expectFailure(run, "CouldntDispatch", "now dispatches runs to workers")
		must(s.patch(queue, `{"spec":{"stopPolicy":"HoldAndDrain"}}`))
		s.expectEvent(started, "Paused", "")
		s.finish(started, "a")
		s.awaitNoQuota(started)
		must(s.patch(queue, `{"spec":{"stopPolicy":"None"}}`))
		s.finish(started, "b")
		s.expectSuccess(started)
		s.expectNothingLeft()
	})

	ginkgo.It("duplicates nothing when the hub's Kueue is killed between the writes of a dispatch, or is down while a run ends", func() {
		s := f.spread(plenty, "cpu=2")
		ginkgo.DeferCleanup(func() { must(s.Start(ctx, sandbox.Kueue)) })
		run := s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")).Obj()
		kills := s.killAfterEachWrite(func() { s.create(run) }, func() bool { return s.Get(ctx, s.key(run.Name), run) == nil && run.HasStarted() })
		ginkgo.AddReportEntry("kills", kills)
		gomega.Expect(kills).To(gomega.BeNumerically(">=", 5))
		worker, remote := s.placed(run)
		must(s.Stop(sandbox.Kueue))
		worker.finish(run, "a", "b")
		worker.expectSuccess(remote)
		must(s.Start(ctx, sandbox.Kueue))
		s.expectSuccess(run)
		s.expectRanOnce(run, "a", "b")
		s.expectNothingLeft()
	})

	ginkgo.It("moves the runs of a lost worker after the timeout, and stops the stale copy when it returns", func() {
		s := f.spread(plenty, "cpu=1")
		run, first := s.start(s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")), "a")
		first.finish(run, "a")
		first.awaitRunning(run, "b")
		name, lostAt := clusterOf(run), time.Now()
		restore := f.lose(name)
		s.expectEvent(run, "WorkerUnreachable", name)
		gomega.Expect(s.ask("", run, "pods").Timeout(10 * time.Second).Do(ctx).Error()).To(gomega.MatchError(gomega.ContainSubstring("from worker " + name)))
		s.expectEvent(run, "StartingOver", name)
		gomega.Expect(time.Since(lostAt)).To(gomega.BeNumerically(">=", 12*time.Second))
		second, _ := s.placed(run)
		gomega.Expect(second).NotTo(gomega.BeIdenticalTo(first))
		second.awaitRunning(run, "a")

		restore()
		first.expectCleared()
		second.finish(run, "a", "b")
		s.expectSuccess(run)
		gomega.Expect(second.startedTasks(run)).To(gomega.ConsistOf("a", "b"))
	})

	ginkgo.It("goes on with a run whose MultiKueueCluster is made again within the timeout", func() {
		s := f.spread(plenty, "cpu=1")
		run, worker := s.start(s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")), "a")
		var cluster kueue.MultiKueueCluster
		must(s.Get(ctx, client.ObjectKey{Name: clusterOf(run)}, &cluster))
		must(s.Delete(ctx, &cluster))
		// This has the hub look at the run while the cluster is missing.
		must(s.patch(s.workload(run), `{"metadata":{"labels":{"touched":"true"}}}`))
		worker.finish(run, "a")
		s.expectWaiting(run, "Running", "Tasks Completed: 0")
		s.create(&kueue.MultiKueueCluster{ObjectMeta: metav1.ObjectMeta{Name: cluster.Name}, Spec: cluster.Spec})
		worker.finish(run, "b")
		s.expectSuccess(run)
		s.expectRanOnce(run, "a", "b")
	})

	ginkgo.It("gives up on a worker that accepts connections and never answers, and names it", func() {
		s := f.spread(plenty, "cpu=1")
		run := s.submit(s.quickRun("run", task("a", "cpu=1")))
		s.expectSuccess(run)
		silent, err := net.Listen("tcp", "127.0.0.1:0")
		must(err)
		defer silent.Close()
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "kueue-system", Name: clusterOf(run)}}
		var kubeconfig []byte
		s.update(secret, func() {
			kubeconfig = secret.Data["kubeconfig"]
			secret.Data["kubeconfig"] = regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAll(kubeconfig, []byte(silent.Addr().String()))
		})
		ginkgo.DeferCleanup(func() {
			s.update(secret, func() { secret.Data["kubeconfig"] = kubeconfig })
			f.hub.restartKueue(fmt.Sprintf(fleetConfig, "1h"))
		})
		gomega.Eventually(func() error { return s.ask("", run, "pods").Timeout(9 * time.Second).Do(ctx).Error() }).
			Should(gomega.MatchError(gomega.MatchRegexp("from worker %s: .*deadline exceeded", clusterOf(run))))
	})

	ginkgo.It("stays ready and serves local queues with no reachable worker, and the run says what it waits for", func() {
		s := f.spread(plenty, "cpu=1")
		restore := f.lose(sandbox.WorkerName(1))
		f.lose(sandbox.WorkerName(2))
		// Start returns only once the manager is ready.
		must(s.Stop(sandbox.Kueue))
		must(s.Start(ctx, sandbox.Kueue))
		run := s.submit(s.quickRun("run", task("a", "cpu=1")))
		s.expectSuccess(s.submit(s.quickRun("local", task("a", "cpu=1")).Queue(s.localQueue())))
		s.expectWaiting(run, "PipelineRunPending", "Inactive clusters: [worker-1 worker-2]")
		gomega.Expect(s.kueuectl("logs", "pipelinerun", "run").CombinedOutput()).To(gomega.ContainSubstring("has none that it can reach"))
		restore()
		s.expectSuccess(run)
	})
}
