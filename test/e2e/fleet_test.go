package e2e

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

// With no other framework, the hub has only the shipped role on the workers.
const fleetConfig = `
multiKueue: {workerLostTimeout: 12s, gcInterval: 5s}
integrations:
  frameworks: [tekton.dev/pipelinerun]
  pipelineRun: {copySecrets: true, remoteRetention: %s}
`

// fleet is a hub and its workers.
type fleet struct {
	hub     *cluster
	workers []*cluster
}

func startFleet(workers int) *fleet {
	return startFleetWith(sandbox.Options{Workers: workers}, fmt.Sprintf(fleetConfig, "1h"))
}

func startFleetWith(options sandbox.Options, config string) *fleet {
	f := &fleet{hub: startClusterWith(options, config)}
	for i := range options.Workers {
		box, err := f.hub.Worker(sandbox.WorkerName(i + 1))
		must(err)
		f.workers = append(f.workers, connect(box))
	}
	return f
}

// The specs share one fleet, which takes long to start.
var _ = ginkgo.Describe("MultiKueue", multiKueue, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	f := &fleet{}
	ginkgo.BeforeAll(func() { *f = *startFleet(2) })
	ginkgo.Context("dispatch", f.describeDispatch)
	ginkgo.Context("pacing", f.describePacing)
	ginkgo.Context("locks", f.describeLocks)
	ginkgo.Context("definitions", f.describeDefinitions)
	ginkgo.Context("visibility", f.describeVisibility)
	ginkgo.Context("faults", f.describeFaults)
})

// reconfigure restarts the hub's Kueue with another Configuration until the spec ends.
func (f *fleet) reconfigure(config string) {
	ginkgo.DeferCleanup(func() { f.hub.restartKueue(fmt.Sprintf(fleetConfig, "1h")) })
	f.hub.restartKueue(config)
}

// spread is one namespace on the hub and on the workers. Its own methods act on the hub.
type spread struct {
	*namespace
	workers []*namespace
}

// hubOnly returns a namespace with a queue that dispatches, and nothing on the workers.
func (f *fleet) hubOnly(quota string) *spread {
	ginkgo.GinkgoHelper()
	s := &spread{namespace: f.hub.newNamespace()}
	s.createQueue(queueName, s.clusterQueue(flavorQuota(anyFlavor, quota)).AdmissionChecks(sandbox.MultiKueueCheck))
	return s
}

func (s *spread) addTo(workers ...*cluster) {
	for _, worker := range workers {
		s.workers = append(s.workers, worker.createNamespace(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.name}}))
	}
}

func (f *fleet) spread(hubQuota, workerQuota string) *spread {
	ginkgo.GinkgoHelper()
	s := f.hubOnly(hubQuota)
	s.addTo(f.workers...)
	for _, worker := range s.workers {
		worker.queue(workerQuota)
	}
	return s
}

// localQueue adds a queue that runs on the hub itself.
func (s *spread) localQueue() string {
	s.createQueue("local", utiltestingapi.MakeClusterQueue(s.name+"-local").ResourceGroup(flavorQuota(anyFlavor, plenty)))
	return "local"
}

// placed waits until the hub has seen the run's copy, and returns its worker and the copy.
func (s *spread) placed(run *tektonv1.PipelineRun) (*namespace, *tektonv1.PipelineRun) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() (map[string]string, error) {
		err := s.Get(ctx, s.key(run.Name), run)
		return run.Status.Annotations, err
	}).WithTimeout(longTimeout).Should(gomega.HaveKey(tekton.RemoteUIDAnnotation))
	worker := s.workers[slices.Index([]string{sandbox.WorkerName(1), sandbox.WorkerName(2)}, clusterOf(run))]
	var remote tektonv1.PipelineRun
	must(worker.Get(ctx, s.key(run.Name), &remote))
	return worker, &remote
}

func clusterOf(run *tektonv1.PipelineRun) string {
	return run.Status.Annotations[tekton.ClusterAnnotation]
}

// start submits a run, and returns once its task is running on a worker.
func (s *spread) start(wrapper *testingrun.RunWrapper, task string) (run *tektonv1.PipelineRun, worker *namespace) {
	ginkgo.GinkgoHelper()
	run = s.submit(wrapper)
	worker, _ = s.placed(run)
	worker.awaitRunning(run, task)
	return run, worker
}

// expectWaiting waits for the run's own status to give a reason and a message.
func (ns *namespace) expectWaiting(run *tektonv1.PipelineRun, reason, message string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() (*apis.Condition, error) {
		err := ns.Get(ctx, ns.key(run.Name), run)
		return run.Status.GetCondition(apis.ConditionSucceeded), err
	}).Should(gomega.And(
		gomega.Not(gomega.BeNil()), gomega.HaveField("Status", corev1.ConditionUnknown),
		gomega.HaveField("Reason", reason), gomega.HaveField("Message", gomega.ContainSubstring(message)),
	))
}

// expectRanOnce checks the Pods of all workers, and that the hub has had none.
func (s *spread) expectRanOnce(run *tektonv1.PipelineRun, tasks ...string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() (started []string) {
		for _, worker := range s.workers {
			started = append(started, worker.startedTasks(run)...)
		}
		return started
	}).Should(gomega.ConsistOf(tasks))
	s.expectNothingOnHub()
}

func (s *spread) expectNothingOnHub() {
	ginkgo.GinkgoHelper()
	var taskRuns tektonv1.TaskRunList
	must(s.List(ctx, &taskRuns, client.InNamespace(s.name)))
	gomega.Expect(taskRuns.Items).To(gomega.BeEmpty())
	gomega.Expect(s.meter.Pods()).To(gomega.BeEmpty())
}

// expectCleared waits until a worker's namespace has no run, Workload or live Pod.
func (ns *namespace) expectCleared() {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func(g gomega.Gomega) {
		var runs tektonv1.PipelineRunList
		var workloads kueue.WorkloadList
		var pods corev1.PodList
		for _, list := range []client.ObjectList{&runs, &workloads, &pods} {
			g.Expect(ns.List(ctx, list, client.InNamespace(ns.name))).To(gomega.Succeed())
		}
		g.Expect(len(runs.Items)+len(workloads.Items)+len(pods.Items)).To(gomega.BeZero(), "%d runs, %d Workloads, %d Pods", len(runs.Items), len(workloads.Items), len(pods.Items))
	}).WithTimeout(longTimeout).Should(gomega.Succeed())
}
