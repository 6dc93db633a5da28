package e2e

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// eventfulRun has a run resolve, start, top up, be interrupted, pause, resume, be resized and end.
func (ns *namespace) eventfulRun() {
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

// earlyEnds has one run refused, one stopped while a task is held, and one deleted.
func (ns *namespace) earlyEnds() {
	ns.queue("cpu=1")
	refused := ns.submit(ns.run("refused", testingrun.MakeRemoteTask("a", "http", testingrun.Param("address", "x"))))
	stopped := ns.submit(ns.run("stopped", matrix("each", "cpu=1", 2)))
	first := ns.awaitRunning(stopped, "each")
	ns.expectEvent(stopped, "WaitingForQuota", "each")
	ns.setSpecStatus(stopped, tektonv1.PipelineRunSpecStatusStoppedRunFinally)
	started := []string{"each"}
	if hasPendingTaskRuns() {
		gomega.Eventually(ns.kubectl).WithArguments("get", "taskruns", "-o=jsonpath={..spec.status}").Should(gomega.Equal(tektonv1.TaskRunSpecStatusCancelled))
		ns.finishPod(first, "0")
	} else {
		// Tekton takes a task with a gated Pod to have started, and lets it finish.
		ns.finish(stopped, "each", "each")
		started = append(started, "each")
	}
	ns.expectFailure(stopped, "Cancelled", "")
	gomega.Expect(ns.startedTasks(stopped)).To(gomega.Equal(started))

	deleted := ns.submit(ns.run("deleted", task("a", "cpu=1")))
	ns.awaitRunning(deleted, "a")
	must(ns.Delete(ctx, deleted))
	ns.expectFailure(refused, "CouldntGetTask", "url")
	ns.expectPeak("cpu=1")
	ns.expectNothingLeft()
}

// lockedRuns has a run hold a lock through a pause, a waiter be superseded, and a TaskRun and a task take the lock in turn.
func (ns *namespace) lockedRuns() {
	ns.queue("cpu=4")
	first := ns.submit(ns.deploy("first", "cpu=1"))
	ns.awaitRunning(first, "migrate")
	stale := ns.submit(ns.deploy("stale", "cpu=1").Annotation(tekton.SupersedeAnnotation, "main"))
	ns.create(ns.loneTaskRun("lone", "cpu=1", lock, "prod"))
	ns.expectTaskRunEvent("lone", "WaitingForLock", "")
	newest := ns.submit(ns.run("newest", task("a", "cpu=1").Annotation(lock, "prod")).Annotation(tekton.SupersedeAnnotation, "main"))
	ns.expectSuperseded(stale, "newest")
	gomega.Expect(ns.ctl("stop", "pipelinerun", first.Name)).To(gomega.ContainSubstring("stopped"))
	ns.finish(first, "migrate")
	ns.awaitNoQuota(first)
	gomega.Expect(ns.ctl("resume", "pipelinerun", first.Name)).To(gomega.ContainSubstring("resumed"))
	ns.finish(first, "switch")
	ns.finishTaskRun("lone")
	ns.finish(newest, "a")
	ns.expectSuccess(first, newest)
	ns.expectPeak("cpu=1")
	gomega.Expect(startOrder(ns.meter.Pods())).To(gomega.Equal([]string{"first/migrate", "first/switch", "newest/a"}))
	ns.expectNothingLeft()
}

// shrunkJob has a Job lose Pods to the quota's owner, regain them and end.
func (ns *namespace) shrunkJob() {
	ns.lend("cpu=3", "cpu=0")
	victim := ns.start(ns.shrinkable("victim", 3))
	ns.complete(ns.start(ns.job("owner", ownerQueue, 2)))
	ns.awaitLive("victim", 3)
	ns.complete(victim)
	ns.expectStopped("victim", 2)
	ns.expectPeak("cpu=3")
	ns.expectNothingLeft()
}

// dispatchedRun has a run go to a worker with a Secret, be paused by the hub, resume, be stopped and be deleted.
func (s *spread) dispatchedRun() {
	worker := s.workers[0]
	worker.queue("cpu=1")
	secret := &corev1.Secret{ObjectMeta: s.meta("token")}
	secret.Labels = map[string]string{tekton.CopyToWorkerLabel: "true"}
	s.create(secret)
	wrapper := s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a"), task("c", "cpu=1").After("b"))
	wrapper.Spec.Workspaces = []tektonv1.WorkspaceBinding{{Name: "token", Secret: &corev1.SecretVolumeSource{SecretName: secret.Name}}}
	run, _ := s.start(wrapper, "a")
	must(worker.Get(ctx, worker.key(secret.Name), &corev1.Secret{}))

	queue := &kueue.ClusterQueue{}
	queue.Name = s.name
	must(s.patch(queue, `{"spec":{"stopPolicy":"HoldAndDrain"}}`))
	s.expectWaiting(run, "Running", "the hub has paused it")
	worker.finish(run, "a")
	s.awaitNoQuota(run)
	must(s.patch(queue, `{"spec":{"stopPolicy":"None"}}`))
	worker.awaitRunning(run, "b")

	s.setSpecStatus(run, tektonv1.PipelineRunSpecStatusStoppedRunFinally)
	gomega.Eventually(func() bool { _, remote := s.placed(run); return remote.IsGracefullyStopped() }).Should(gomega.BeTrue())
	worker.finish(run, "b")
	s.expectFailure(run, "Cancelled", "")
	s.expectRanOnce(run, "a", "b")
	s.expectNothingLeft()
	gomega.Eventually(worker.kubectl).WithArguments("get", "secrets", "-o=name").Should(gomega.BeEmpty())
	must(s.Delete(ctx, run))
	worker.expectCleared()
}

var _ = ginkgo.Describe("A write that fails costs no quota and no work, whether or not it took effect,", soak, anyVersion, func() {
	ginkgo.DescribeTable("in one cluster,", func(story func(*namespace), kinds ...string) {
		if !hasPendingTaskRuns() {
			kinds = slices.DeleteFunc(kinds, func(kind string) bool { return kind == "PATCH taskruns" })
		}
		c := startCluster("", false)
		c.sabotage("").failEachWrite(func() (string, func()) {
			ns := c.newNamespace()
			return ns.name, func() { story(ns) }
		}, kinds...)
	},
		ginkgo.Entry("for a run that succeeds", (*namespace).eventfulRun,
			"POST resolutionrequests", "POST workloads", "PUT workloads", "PATCH workloads/status", "POST top-ups", "PATCH top-ups/status", "DELETE top-ups",
			"PATCH pipelineruns", "PATCH taskruns", "PATCH pods", "DELETE pods"),
		ginkgo.Entry("for runs that end early", (*namespace).earlyEnds, "DELETE resolutionrequests", "PATCH pipelineruns/status", "PATCH taskruns"),
		ginkgo.Entry("for runs that share a lock", (*namespace).lockedRuns, "POST workloads", "PATCH workloads", "PATCH pipelineruns"),
		ginkgo.Entry("for a Job that shrinks", (*namespace).shrunkJob, "PATCH jobs", "POST top-ups", "DELETE top-ups"),
	)

	ginkgo.DescribeTable("for Ray,", func(kind string, autoscaled bool, writes ...string) {
		c := startRayCluster()
		c.sabotage(rayFrameworks).failEachWrite(func() (string, func()) {
			ns := c.newNamespace()
			return ns.name, func() { ns.shrunkRay(kind, 3, autoscaled) }
		}, append(writes, "PATCH rayclusters", "POST top-ups", "DELETE top-ups")...)
	},
		ginkgo.Entry("in a RayJob", "RayJob", false, "PATCH rayjobs"),
		ginkgo.Entry("in a RayService", "RayService", false, "PATCH rayservices"),
		ginkgo.Entry("in an autoscaling RayCluster", "RayCluster", true, "PATCH pods"),
	)

	ginkgo.It("on a hub", func() {
		config := fmt.Sprintf(fleetConfig, "1h")
		f := startFleet(1)
		saboteur := f.hub.sabotage(config)
		saboteur.intercept(f.hub, f.workers[0], sandbox.WorkerName(1))
		saboteur.failEachWrite(func() (string, func()) {
			s := f.hubOnly(plenty)
			s.addTo(f.workers...)
			return s.name, s.dispatchedRun
		}, "PATCH pipelineruns/status", "remote POST workloads", "remote POST pipelineruns", "remote POST secrets", "remote PATCH pipelineruns", "remote DELETE pipelineruns")
	})
})
