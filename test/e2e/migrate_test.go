package e2e

import (
	"os"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

var _ = ginkgo.Describe("The move from tekton-kueue", long, ginkgo.Ordered, func() {
	var (
		c       *cluster
		runOnly string
	)
	ginkgo.BeforeAll(func() {
		c = startCluster("integrations: {frameworks: [batch/job], externalFrameworks: [PipelineRun.v1.tekton.dev]}", false)
		text, err := os.ReadFile(example("tekton/migrate/run-only-values.yaml"))
		must(err)
		var values struct {
			Kueue struct{ ManagerConfig struct{ Overrides any } }
		}
		must(yaml.Unmarshal(text, &values))
		overrides, err := yaml.Marshal(values.Kueue.ManagerConfig.Overrides)
		must(err)
		runOnly = string(overrides)
	})

	ginkgo.It("adopts the runs that it left, in their order and within their quota", func() {
		ns := c.newNamespace()
		// Under BestEffortFIFO, Kueue lets any new Workload pass for a second after quota is freed.
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=2 tekton.dev/pipelineruns=2")).QueueingStrategy(kueue.StrictFIFO))
		// held and queued play tekton-kueue's webhook, and then its controller.
		held := func(name string) *tektonv1.PipelineRun {
			return ns.submit(ns.run(name, task("a", "cpu=1"), task("b", "cpu=1").After("a")).
				Annotation(tekton.RequestsAnnotationPrefix+"cpu", "1").SpecStatus(tektonv1.PipelineRunSpecStatusPending))
		}
		uids := map[string]types.UID{}
		queued := func(name string) *tektonv1.PipelineRun {
			run, kind := held(name), tektonv1.SchemeGroupVersion.WithKind("PipelineRun")
			wl := utiltestingapi.MakeWorkload(jobframework.GetWorkloadNameForOwnerWithGVK(name, run.UID, kind), ns.name).Queue(queueName).Priority(0).
				Finalizers(kueue.ResourceInUseFinalizerName).JobUID(string(run.UID)).ControllerReference(kind, name, string(run.UID)).
				PodSets(kueue.PodSet{Name: "pod-set-1", Count: 1, Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{
					{Name: "dummy", Image: "dummy", Resources: testingrun.Requests("cpu=1 tekton.dev/pipelineruns=1")},
				}}}}).Obj()
			ns.create(wl)
			uids[name] = wl.UID
			time.Sleep(time.Second)
			return run
		}
		start := func(run *tektonv1.PipelineRun) *tektonv1.PipelineRun {
			ns.awaitWorkload(run, "admitted", workload.IsAdmitted)
			ns.setSpecStatus(run, "")
			ns.awaitRunning(run, "a")
			return run
		}
		ended, running := start(queued("ended")), start(queued("running"))
		// The order of their names is not their order in line.
		first, second, cancelled, unseen := queued("z-first"), queued("second"), queued("cancelled"), held("unseen")
		ns.finish(ended, "a", "b")
		ns.expectSuccess(ended)
		ns.setSpecStatus(cancelled, tektonv1.PipelineRunSpecStatusCancelled)

		ns.restartKueue(runOnly)
		ns.awaitRunning(first, "a")
		ns.expectNoStart(second)
		fresh := ns.submit(ns.run("fresh", task("a", "cpu=1")).Annotation(tekton.RequestsAnnotationPrefix+"cpu", "1"))

		ginkgo.By("preempting both, which must not free the quota of a Pod from before the move")
		job := ns.occupy("2")
		ns.expectEvent(running, "Paused", "Preempted")
		ns.finish(first, "a")
		gomega.Consistently(ns.podsOf).WithArguments(job.Name).Should(gomega.BeEmpty())
		ns.finish(running, "a")
		ns.awaitOccupant(job)
		ns.expectNoStart(running, "a")
		ns.vacate(job)

		all := []*tektonv1.PipelineRun{running, first, second, unseen}
		gomega.Eventually(func() []audit.Pod {
			for _, run := range append(all, fresh) {
				ns.endPods(run.Name)
			}
			return ns.pods(func(pod audit.Pod) bool { return pod.Task() != "" && !pod.Ended.IsZero() })
		}).Should(gomega.HaveLen(11))
		ns.expectSuccess(append(all, fresh)...)
		for _, run := range append(all, ended) {
			gomega.Expect(ns.startedTasks(run)).To(gomega.ConsistOf("a", "b"), run.Name)
		}
		for _, run := range []*tektonv1.PipelineRun{ended, running, first, second, cancelled} {
			gomega.Expect(ns.workload(run).UID).To(gomega.Equal(uids[run.Name]), run.Name)
		}
		gomega.Expect(ns.workloads()).To(gomega.HaveLen(8))
		ns.expectPeak("cpu=2")
		ns.expectNothingLeft()
	})

	ginkgo.It("has a policy that does what its rules did", func() {
		ns := c.newNamespace("pipelines.example.com/queued")
		ns.createQueue("pipelines-queue", ns.clusterQueue(flavorQuota(anyFlavor, "build-vm=1 tekton.dev/pipelineruns=5")))
		ns.create(utiltestingapi.MakeWorkloadPriorityClass("post-merge").PriorityValue(20).Obj(), utiltestingapi.MakeWorkloadPriorityClass("pre-merge").PriorityValue(10).Obj())
		gomega.Expect(ns.kubectl("apply", "-f", example("tekton/migrate/routing.yaml"))).To(gomega.ContainSubstring("created"))
		plain := func(name string) *testingrun.RunWrapper {
			return testingrun.MakePipelineRun(name, ns.name, task("a", "cpu=8"))
		}
		gomega.Eventually(func() (map[string]string, error) {
			probe := plain("probe").Queue("own").Obj()
			err := ns.Create(ctx, probe, dryRun)
			return probe.Labels, err
		}).Should(gomega.And(gomega.HaveKeyWithValue(constants.QueueLabel, "own"), gomega.HaveKey(constants.WorkloadPriorityClassLabel)))

		push := ns.submit(plain("push").Label("pipelinesascode.tekton.dev/event-type", "push"))
		ns.awaitRunning(push, "a")
		other := ns.submit(plain("other"))
		ns.expectEvent(other, "Queued", "lacks 1 of build-vm")
		gomega.Expect([]int32{*ns.workload(push).Spec.Priority, *ns.workload(other).Spec.Priority}).To(gomega.Equal([]int32{20, 10}))
		ns.finish(push, "a")
		ns.finish(other, "a")
		ns.expectSuccess(push, other)
	})
})
