package e2e

import (
	"fmt"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func matrix(name, requests string, members int) *testingrun.TaskWrapper {
	return task(name, requests).WithMatrix(testingrun.ArrayParam("x", numbers(members)...))
}

// awaitInUse waits until the live Pods request this much CPU, and all run.
func (ns *namespace) awaitInUse(cpu string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func(g gomega.Gomega) {
		inUse := ns.meter.InUse()
		g.Expect(inUse.Cpu().String()).To(gomega.Equal(cpu))
		for _, pod := range ns.meter.Pods() {
			g.Expect(!pod.Live() || pod.Status.Phase == corev1.PodRunning).To(gomega.BeTrue())
		}
	}).Should(gomega.Succeed())
}

var _ = ginkgo.Describe("Reservations", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.DescribeTable("hold", func(reservation tekton.Reservation, duringFirst, duringLarge string) {
		ns.queue("cpu=10")
		wrapper := ns.run("run", task("first", "cpu=1"), task("large", "cpu=4").After("first"), task("never", "cpu=9").Never()).Finally(task("last", "cpu=2"))
		if reservation != "" {
			wrapper.Reservation(reservation)
		}
		run := ns.submit(wrapper)
		ns.awaitRunning(run, "first")
		ns.expectReserved(duringFirst)
		ns.finish(run, "first")
		ns.awaitRunning(run, "large")
		ns.expectReserved(duringLarge)
		ns.finish(run, "large", "last")
		ns.expectSuccess(run)
		ns.expectNothingLeft()
	},
		ginkgo.Entry("what runs by default", tekton.Reservation(""), "1", "4"),
		ginkgo.Entry("the largest task under LargestTask", tekton.LargestTask, "4", "4"),
		ginkgo.Entry("every task that may run under AllTasks", tekton.AllTasks, "7", "6"),
		ginkgo.Entry("what runs under OnDemand", tekton.OnDemand, "1", "4"),
		ginkgo.Entry("nothing under RunOnly", tekton.RunOnly, "0", "0"),
	)

	ginkgo.It("run other tasks under the largest task's quota, and take it back when that task is ready", func() {
		ns.queue("cpu=7")
		run := ns.submit(ns.run("run", task("first", "cpu=1"), matrix("side", "cpu=1", 3), task("large", "cpu=4").After("first")).Reservation(tekton.LargestTask))
		ns.awaitInUse("4")
		ns.expectReserved("4")
		ns.finish(run, "first")
		ns.awaitInUse("7")
		ns.expectReserved("7")
		ns.finish(run, "side", "side", "large", "side")
		ns.expectSuccess(run)
		ns.expectNothingLeft()
	})

	ginkgo.DescribeTable("keep to max-parallel", func(reservation tekton.Reservation) {
		ns.queue("cpu=10")
		ns.expectSuccess(ns.submit(ns.run("run", matrix("each", "cpu=1", 5)).Reservation(reservation).
			Annotation(tekton.MaxParallelAnnotation, "each=2").Annotation(sandbox.DurationAnnotation, "1s")))
		ns.expectPeak("cpu=2")
	}, ginkgo.Entry("under OnDemand", tekton.OnDemand), ginkgo.Entry("under RunOnly", tekton.RunOnly))

	ginkgo.It("count only the annotations under RunOnly, and not even an assistant", func() {
		ns.queue("tekton.dev/pipelineruns=5 linux-arm64=1")
		ns.expectSuccess(ns.burst(2, ns.quickRun("run", task("a", "cpu=1").Workspace("data")).ClaimTemplate("data").
			Reservation(tekton.RunOnly).Annotation(tekton.RequestsAnnotationPrefix+"linux-arm64", "1"))...)
		gomega.Expect(ns.meter.PeakRuns()).To(gomega.Equal(1))
	})

	ginkgo.It("say what a ready task waits for, and let others use the queue meanwhile", func() {
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=4 memory=8Gi")).QueueingStrategy(kueue.StrictFIFO))
		job := ns.occupy("2")
		ns.awaitOccupant(job)
		run := ns.submit(ns.quickRun("run", task("build", "cpu=3 memory=2Gi")).Reservation(tekton.OnDemand))
		ns.expectEvent(run, "WaitingForQuota", `Task "build" waits for quota in LocalQueue queue: 1 Pod with 3 of cpu and 2Gi of memory`)
		ns.expectSuccess(ns.submit(ns.quickRun("younger", task("a", "cpu=1"))))
		ns.vacate(job)
		ns.expectSuccess(run)
		ns.expectNothingLeft()
	})

	ginkgo.It("say that a task needs a resource that the queue does not cover", func() {
		ns.queue("cpu=4")
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1"), gpuTask("train", "").After("a")))
		ns.expectEvent(run, "WaitingForQuota", "1 of nvidia.com/gpu, which ClusterQueue "+ns.name+" does not cover")
		ns.setSpecStatus(run, tektonv1.PipelineRunSpecStatusCancelled)
		ns.expectNothingLeft()
	})

	ginkgo.DescribeTable("give a GPU task its flavor when it is ready, and no GPU before", func(withAssistant bool) {
		ns.createQueue(queueName, ns.clusterQueue(
			flavorQuota(sandbox.OnDemandPool, "cpu=9 memory=9Gi nvidia.com/gpu=0"), flavorQuota(sandbox.SpotPool, "cpu=9 memory=9Gi nvidia.com/gpu=1")))
		prepare, train, preparedOn := task("prepare", "cpu=1"), gpuTask("train", "cpu=4").After("prepare"), sandbox.OnDemandPool
		wrapper := ns.run("run", prepare, train)
		if withAssistant {
			wrapper, preparedOn = ns.run("run", prepare.Workspace("data"), train.Workspace("data")).ClaimTemplate("data"), sandbox.SpotPool
		}
		run := ns.submit(wrapper)
		gomega.Expect(ns.awaitRunning(run, "prepare").Spec.NodeName).To(gomega.HavePrefix(preparedOn))
		ns.expectSuccess(ns.submit(ns.quickRun("other", gpuTask("train", "cpu=1"))))
		ns.finish(run, "prepare")
		gomega.Expect(ns.awaitRunning(run, "train").Spec.NodeSelector).To(gomega.HaveKeyWithValue(sandbox.PoolLabel, sandbox.SpotPool))
		ns.finish(run, "train")
		ns.expectSuccess(run)
		ns.expectPeak("nvidia.com/gpu=1")
	}, ginkgo.Entry("by itself", false), ginkgo.Entry("beside an affinity assistant", true))

	ginkgo.It("do not let the small tasks of younger runs pass a large one for ever", long, func() {
		ns.queue("cpu=4")
		old := ns.submit(ns.run("old", task("first", "cpu=1"), task("large", "cpu=4").After("first")).Reservation(tekton.OnDemand))
		ns.awaitRunning(old, "first")
		// Creation times have whole seconds.
		time.Sleep(time.Second)
		var younger int
		submitYounger := func() {
			younger++
			ns.submit(ns.run(fmt.Sprint("young-", younger), task("small", "cpu=1")).Reservation(tekton.OnDemand).Annotation(sandbox.DurationAnnotation, "5s"))
		}
		submitYounger()
		ns.awaitInUse("2")
		ns.finish(old, "first")
		gomega.Eventually(func() int {
			submitYounger()
			return len(ns.started(old, "large"))
		}).WithPolling(1500 * time.Millisecond).Should(gomega.Equal(1))
		gomega.Expect(younger).To(gomega.BeNumerically(">", 4), "small tasks fill the gaps at first")
		ns.finish(old, "large")
		ns.expectSuccess(old, &tektonv1.PipelineRun{ObjectMeta: ns.meta(fmt.Sprint("young-", younger))})
		ns.expectWithin("cpu=4")
	})
})

func gpuTask(name, requests string) *testingrun.TaskWrapper {
	wrapper := task(name, requests+" nvidia.com/gpu=1")
	wrapper.TaskSpec.Steps[0].ComputeResources.Limits = resources("nvidia.com/gpu=1")
	return wrapper
}

var _ = ginkgo.Describe("Started runs finish", long, inCI, func() {
	diamond := func(ns *namespace) *testingrun.RunWrapper {
		return ns.quickRun("run", task("first", "cpu=1"), matrix("each", "cpu=1", 3).After("first"), task("large", "cpu=2").After("first")).Finally(task("last", "cpu=1"))
	}
	for _, reservation := range []tekton.Reservation{tekton.Paced, tekton.LargestTask, tekton.OnDemand} {
		finish := func(ns *namespace, quota string, model *testingrun.RunWrapper) {
			ginkgo.GinkgoHelper()
			ns.queue(quota)
			ns.expectSuccess(ns.burst(3, model.Reservation(reservation))...)
			ns.expectWithin(quota)
			ns.expectNothingLeft()
		}
		ginkgo.Context("under "+string(reservation), func() {
			var ns *namespace
			ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

			ginkgo.It("in a queue no larger than the largest Pod", func() { finish(ns, "cpu=2", diamond(ns)) })
			ginkgo.It("with a quota of one Pod", func() { finish(ns, "cpu=100 pods=1", diamond(ns)) })
			ginkgo.It("where the peaks of CPU and memory differ", func() {
				finish(ns, "cpu=4 memory=8Gi", ns.quickRun("run",
					task("load", "cpu=1 memory=8Gi"), task("compile", "cpu=4 memory=1Gi").After("load"), task("link", "cpu=1 memory=8Gi").After("compile")))
			})
			ginkgo.It("with affinity assistants", func() {
				finish(ns, "cpu=2100m memory=1Gi", ns.quickRun("run",
					task("a", "cpu=1").Workspace("data"), task("b", "cpu=2").Workspace("data").After("a"), task("c", "cpu=2 memory=500Mi").Workspace("data").After("b"),
					task("d", "cpu=1500m").After("c")).ClaimTemplate("data"))
			})
			ginkgo.It("under StrictFIFO, while a run of higher priority waits for their slot", func() {
				ns.createQueue(queueName, utiltestingapi.MakeClusterQueue(ns.name).
					ResourceGroup(flavorQuota(anyFlavor, "cpu=3 tekton.dev/pipelineruns=1")).QueueingStrategy(kueue.StrictFIFO))
				run := ns.submit(ns.run("run", task("first", "cpu=2"), matrix("each", "cpu=1", 2).After("first")).Reservation(reservation))
				ns.awaitRunning(run, "first")
				urgent := ns.submit(ns.quickRun("urgent", task("a", "cpu=1")).Priority(ns.highPriority()))
				ns.expectEvent(urgent, "Queued", "tekton.dev/pipelineruns")
				ns.finish(run, "first", "each", "each")
				ns.expectSuccess(run, urgent)
				gomega.Expect(ns.meter.PeakRuns()).To(gomega.Equal(1))
			})
		})
	}

	ginkgo.It("where their assistants leave too little for any next task", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=5 memory=1124Mi")
		runs := ns.burst(2, ns.run("run", task("compile", "cpu=2").Workspace("data"), task("link", "cpu=1 memory=1Gi").Workspace("data").After("compile")).
			ClaimTemplate("data").Annotation(sandbox.DurationAnnotation, "2s"))
		ns.expectSuccess(runs...)
		// A paused run's assistant is not counted.
		ns.expectPeak("memory=1224Mi")
	})

	ginkgo.It("where the head of another queue waits for what their assistant has borrowed", func() {
		ns := shared.newNamespace()
		cohort := kueue.CohortReference(ns.name)
		ns.createQueue(ownerQueue, utiltestingapi.MakeClusterQueue(ns.name+"-owner").
			ResourceGroup(flavorQuota(anyFlavor, "cpu=4 memory=1Gi")).Cohort(cohort).QueueingStrategy(kueue.StrictFIFO))
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, "cpu=0 memory=0")).Cohort(cohort))
		run := ns.submit(ns.run("run", task("a", "cpu=2").Workspace("data"), task("b", "cpu=1").After("a")).ClaimTemplate("data"))
		ns.awaitRunning(run, "a")
		head := ns.submit(ns.quickRun("head", task("a", "cpu=4")).Queue(ownerQueue).Reservation(tekton.LargestTask))
		ns.expectEvent(head, "Queued", " lacks ")
		ns.finish(run, "a", "b")
		ns.expectSuccess(run, head)
	})

	ginkgo.It("where a parent's idle quota is what its child's task needs", func() {
		ns := shared.newNamespace()
		ns.configureTekton(map[string]string{"enable-api-fields": "alpha"}, nil)
		ns.queue("cpu=4 memory=8Gi")
		child := testingrun.MakeChildPipeline("child", task("a", "cpu=2 memory=1Gi"), task("b", "cpu=1 memory=4Gi").After("a"))
		ns.expectSuccess(ns.submit(ns.quickRun("run", child, task("deploy", "cpu=2 memory=6Gi").After("child"))))
		ns.expectWithin("cpu=4 memory=8Gi")
	})

	ginkgo.It("under admission fair sharing, and where each admission waits for ready Pods", func() {
		ns := startCluster(`
admissionFairSharing: {usageHalfLifeTime: 1m, usageSamplingInterval: 1s}
waitForPodsReady: {timeout: 5m, blockAdmission: true}
integrations: {pipelineRun: {reservation: OnDemand}}`, false).newNamespace()
		const quota = "cpu=2 tekton.dev/pipelineruns=2"
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, quota)).QueueingStrategy(kueue.StrictFIFO).AdmissionMode(kueue.UsageBasedAdmissionFairSharing))
		ns.create(utiltestingapi.MakeLocalQueue("other", ns.name).ClusterQueue(ns.name).Obj())
		other := diamond(ns).Queue("other")
		other.Name = "other"
		runs := append(ns.burst(2, diamond(ns)), ns.burst(2, other)...)
		ns.expectSuccess(runs...)
		gomega.Expect(ns.workload(runs[0]).Annotations).To(gomega.HaveKeyWithValue(tekton.ReservationAnnotation, "OnDemand"))
		ns.expectWithin("cpu=2")
		ns.expectNothingLeft()
	})
})
