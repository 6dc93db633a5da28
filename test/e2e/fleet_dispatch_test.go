package e2e

import (
	"fmt"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/test/harness"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// define creates a fixture's definitions, and returns what submits a run of it.
func (ns *namespace) define(fixture *harness.Fixture) func(name string) *tektonv1.PipelineRun {
	for _, object := range fixture.Definitions {
		object.SetNamespace(ns.name)
		ns.create(object)
	}
	return func(name string) *tektonv1.PipelineRun {
		run := fixture.Run.DeepCopy()
		run.SetName(name)
		run.SetNamespace(ns.name)
		run.SetLabels(map[string]string{constants.QueueLabel: queueName})
		ns.create(run)
		return &tektonv1.PipelineRun{ObjectMeta: ns.meta(name)}
	}
}

func fixtureNames() []string {
	names, err := harness.FixtureNames()
	must(err)
	if len(names) == 0 {
		ginkgo.Skip(harness.NoFixtures)
	}
	return names
}

func (f *fleet) describeDispatch() {
	ginkgo.It("spreads a burst of a public pipeline over both workers, within their quota", func() {
		fixtureNames()
		fixture, err := harness.ReadFixture("konflux-docker-build-oci-ta")
		must(err)
		quota := fmt.Sprintf("cpu=%s memory=%s", fixture.Peak.Cpu(), fixture.Peak.Memory())
		s := f.spread(plenty+" tekton.dev/pipelineruns=100", quota+" tekton.dev/pipelineruns=2")
		submit := s.define(fixture)
		var runs []*tektonv1.PipelineRun
		for i := range 6 {
			runs = append(runs, submit(fmt.Sprint("run-", i)))
		}
		s.expectSuccess(runs...)
		clusters := sets.New[string]()
		for _, run := range runs {
			clusters.Insert(clusterOf(run))
			var tasks []string
			for name, task := range fixture.Tasks {
				tasks = append(tasks, slices.Repeat([]string{name}, task.Pods)...)
			}
			s.expectRanOnce(run, tasks...)
		}
		gomega.Expect(clusters).To(gomega.HaveLen(2))
		for _, worker := range s.workers {
			worker.expectWithin(quota)
			worker.expectNothingLeft()
		}
		s.expectNothingLeft()
	})

	ginkgo.It("shows a run with the longest name as Pending, and then its copy's conditions, children, results and cluster", inCI, func() {
		s := f.spread("cpu=1", "cpu=1")
		first, worker := s.start(s.run("first", task("a", "cpu=1")), "a")
		build := task("build", "cpu=1").Annotation(sandbox.MessageAnnotation, `[{"key":"digest","value":"abc","type":1}]`)
		build.TaskSpec.Results = []tektonv1.TaskResult{{Name: "digest"}}
		wrapper := s.quickRun(strings.Repeat("x", 63), build)
		wrapper.Spec.PipelineSpec.Results = []tektonv1.PipelineResult{{Name: "digest", Value: *tektonv1.NewStructuredValues("$(tasks.build.results.digest)")}}
		run := s.submit(wrapper)
		gomega.Expect(run.Spec.ManagedBy).To(gomega.HaveValue(gomega.Equal(kueue.MultiKueueControllerName)))
		s.expectWaiting(run, "PipelineRunPending", " lacks 1 of cpu")
		s.expectWaiting(first, "Running", "Incomplete: 1")

		worker.finish(first, "a")
		s.expectSuccess(first, run)
		_, remote := s.placed(run)
		gomega.Expect(run.Status.Results).To(gomega.ConsistOf(gomega.HaveField("Value.StringVal", "abc")))
		gomega.Expect(run.Status.ChildReferences).To(gomega.And(gomega.HaveLen(1), gomega.Equal(remote.Status.ChildReferences)))
		gomega.Expect(run.Status.CompletionTime).To(gomega.Equal(remote.Status.CompletionTime))
		s.expectEvent(run, "Dispatched", clusterOf(run))
		s.expectRanOnce(run, "build")
		s.expectNothingLeft()
	})

	ginkgo.DescribeTable("forwards spec.status", func(status, reason string, tasks ...string) {
		s := f.spread(plenty, "cpu=2")
		run, worker := s.start(s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")).Finally(task("last", "cpu=1").Annotation(sandbox.DurationAnnotation, "1ms")), "a")
		s.setSpecStatus(run, tektonv1.PipelineRunSpecStatus(status))
		if status == tektonv1.PipelineRunSpecStatusStoppedRunFinally {
			gomega.Eventually(func() bool { _, remote := s.placed(run); return remote.IsGracefullyStopped() }).Should(gomega.BeTrue())
			worker.finish(run, "a")
		}
		s.expectFailure(run, reason, "")
		s.expectRanOnce(run, tasks...)
		worker.expectNothingLeft()
		s.expectNothingLeft()
	},
		ginkgo.Entry(nil, "Cancelled", "Cancelled", "a"),
		ginkgo.Entry(nil, "CancelledRunFinally", "Cancelled", "a", "last"),
		ginkgo.Entry(nil, "StoppedRunFinally", "Cancelled", "a", "last"),
	)

	ginkgo.It("cancels a run that has no worker yet, and waits for the owner of a Pending one", func() {
		s := f.spread(plenty, "cpu=1")
		large := s.submit(s.run("large", task("a", "cpu=2")))
		owned := s.submit(s.quickRun("owned", task("a", "cpu=1")).SpecStatus(tektonv1.PipelineRunSpecStatusPending))
		s.expectWaiting(large, "PipelineRunPending", "on worker-2: couldn't assign flavors")
		s.expectWaiting(owned, "PipelineRunPending", "its owner")
		s.setSpecStatus(large, tektonv1.PipelineRunSpecStatusCancelled)
		s.expectFailure(large, "Cancelled", "was cancelled")
		for _, worker := range s.workers {
			worker.expectCleared()
		}
		s.setSpecStatus(owned, "")
		s.expectSuccess(owned)
	})

	ginkgo.It("forwards a delete, and runs a new run of the same name once", func() {
		s := f.spread(plenty, "cpu=2")
		old, _ := s.start(s.run("run", task("old", "cpu=1")), "old")
		must(s.Delete(ctx, old))
		run := s.submit(s.quickRun("run", task("new", "cpu=1")))
		s.expectSuccess(run)
		s.expectRanOnce(run, "old", "new")
		must(s.Delete(ctx, run))
		for _, worker := range s.workers {
			worker.expectCleared()
		}
	})

	ginkgo.It("does not start over when the worker shrinks, pauses or resizes the run", func() {
		s := f.spread(plenty, "cpu=4")
		run, worker := s.start(s.run("run", task("first", "cpu=1"), matrix("each", "cpu=1", 4).After("first"), task("last", "").After("each")).
			Annotation(tekton.InterruptibleTasksAnnotation, "each"), "first")
		_, remote := s.placed(run)
		s.highPriority()
		occupy := func(name, cpu string) *tektonv1.PipelineRun {
			return worker.submit(worker.run(name, task("work", "cpu="+cpu)).Priority(worker.highPriority()))
		}

		whole := occupy("whole", "4")
		s.expectWaiting(run, "Running", "On worker "+clusterOf(run)+": No task starts for now")
		worker.finish(run, "first")
		worker.finish(whole, "work")
		worker.awaitLive("run", 4)

		part := occupy("part", "2")
		worker.awaitRunning(part, "work")
		gomega.Expect(worker.stoppedTasks()).To(gomega.ConsistOf("each", "each"))
		s.expectWaiting(run, "Running", `Task "each" waits for quota in LocalQueue queue: 2 Pods with 1 of cpu`)
		worker.finish(part, "work")
		worker.awaitLive("run", 4)

		worker.create(&corev1.LimitRange{ObjectMeta: worker.meta("defaults"), Spec: corev1.LimitRangeSpec{
			Limits: []corev1.LimitRangeItem{{Type: corev1.LimitTypeContainer, DefaultRequest: resources("cpu=1")}},
		}})
		worker.finish(run, "each", "each", "each", "each", "last")
		s.expectSuccess(run)
		worker.expectEvent(remote, "Resizing", `task "last"`)
		s.expectRanOnce(run, append(slices.Repeat([]string{"each"}, 6), "first", "last")...)
		worker.expectWithin("cpu=4")
	})

	ginkgo.It("pauses a run that is preempted on the hub, and resumes it on the same worker", inCI, func() {
		s := f.spread("cpu=2", "cpu=4")
		run, worker := s.start(s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")), "a")
		for _, other := range s.workers {
			other.highPriority()
		}
		urgent := s.submit(s.run("urgent", task("work", "cpu=2")).Priority(s.highPriority()))
		s.expectWaiting(run, "Running", "the hub has paused it")
		s.expectWaiting(urgent, "PipelineRunPending", "Waiting for quota")
		worker.finish(run, "a")
		other, _ := s.placed(urgent)
		worker.expectNoStart(run, "a")
		other.finish(urgent, "work")
		worker.finish(run, "b")
		s.expectSuccess(urgent, run)
		s.expectRanOnce(run, "a", "b")
		s.expectNothingLeft()
	})

	ginkgo.It("keeps a run on its worker when its Workload is deleted, and fails one that is deleted there", func() {
		s := f.spread(plenty, "cpu=2")
		run, worker := s.start(s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a"), task("c", "cpu=1").After("b")).
			Annotation(tekton.InterruptibleTasksAnnotation, "*"), "a")
		worker.finish(run, "a")
		worker.awaitRunning(run, "b")
		old := s.workload(run)
		must(s.Delete(ctx, old))
		s.awaitWorkload(run, "new and admitted", func(wl *kueue.Workload) bool { return wl.UID != old.UID && wl.Status.ClusterName != nil })
		gomega.Eventually(func() []string {
			worker.endPods("run-b")
			return worker.startedTasks(run)
		}).Should(gomega.ContainElement("c"))
		gomega.Expect(worker.started(run, "a")).To(gomega.HaveLen(1))

		_, remote := s.placed(run)
		must(worker.Delete(ctx, remote))
		s.expectFailure(run, "DeletedOnWorker", clusterOf(run))
		for _, worker := range s.workers {
			worker.expectCleared()
		}
	})

	ginkgo.It("serves a local queue beside the remote one, and leaves nothing stuck when the check is removed", func() {
		s := f.spread("cpu=3", "cpu=1")
		running, worker := s.start(s.run("running", task("a", "cpu=1")), "a")
		waiting := s.submit(s.run("waiting", task("a", "cpu=2")))
		s.expectWaiting(waiting, "PipelineRunPending", "on worker-2")
		local := s.localQueue()
		gomega.Expect(s.patch(waiting, `{"metadata":{"labels":{%q:%q}}}`, constants.QueueLabel, local)).To(gomega.MatchError(gomega.ContainSubstring("this run is for a worker")))
		s.expectSuccess(s.submit(s.quickRun("local", task("a", "cpu=1")).Queue(local)))

		queue := &kueue.ClusterQueue{}
		queue.Name = s.name
		must(s.patch(queue, `{"spec":{"admissionChecksStrategy":null}}`))
		s.expectFailure(waiting, "CouldntDispatch", "no longer dispatches runs")
		worker.finish(running, "a")
		s.expectSuccess(running)
		again := s.quickRun("again", task("a", "cpu=1"))
		again.Spec.ManagedBy = waiting.Spec.ManagedBy
		s.expectSuccess(s.submit(again))
		gomega.Expect(s.startedTasks(again.Obj())).To(gomega.ConsistOf("a"))
		s.expectNothingLeft()
		for _, worker := range s.workers {
			worker.expectNothingLeft()
		}
	})

	ginkgo.It("copies only labelled Secrets that a run names, and removes a copy with its last run", func() {
		s := f.hubOnly(plenty)
		s.addTo(f.workers[0])
		worker := s.workers[0]
		worker.queue("cpu=2")
		worker.create(&corev1.Secret{ObjectMeta: worker.meta("own"), StringData: map[string]string{"key": "the worker's"}})
		for name, label := range map[string]string{"token": "True", "own": "true", "unnamed": "true", "unlabelled": ""} {
			secret := &corev1.Secret{ObjectMeta: s.meta(name), StringData: map[string]string{"key": "the hub's"}}
			secret.Labels = map[string]string{tekton.CopyToWorkerLabel: label}
			s.create(secret)
		}
		start := func(name string) *tektonv1.PipelineRun {
			wrapper := s.run(name, task("a", "cpu=1"))
			for _, secret := range []string{"token", "own", "unlabelled"} {
				wrapper.Spec.Workspaces = append(wrapper.Spec.Workspaces, tektonv1.WorkspaceBinding{Name: secret, Secret: &corev1.SecretVolumeSource{SecretName: secret}})
			}
			run, _ := s.start(wrapper, "a")
			return run
		}
		onWorker := func(name string) (string, error) {
			var secret corev1.Secret
			err := worker.Get(ctx, worker.key(name), &secret)
			if apierrors.IsNotFound(err) {
				return "absent", nil
			}
			return string(secret.Data["key"]), err
		}
		ended, deleted := start("ended"), start("deleted")
		for name, want := range map[string]string{"token": "the hub's", "own": "the worker's", "unnamed": "absent", "unlabelled": "absent"} {
			gomega.Expect(onWorker(name)).To(gomega.Equal(want), name)
		}
		worker.finish(ended, "a")
		s.expectSuccess(ended)
		gomega.Expect(onWorker("token")).To(gomega.Equal("the hub's"))
		must(s.Delete(ctx, deleted))
		gomega.Eventually(onWorker).WithArguments("token").Should(gomega.Equal("absent"))
		last := start("last")
		worker.finish(last, "a")
		s.expectSuccess(last)
		gomega.Expect(onWorker("token")).To(gomega.Equal("absent"))
		gomega.Expect(onWorker("own")).To(gomega.Equal("the worker's"))

		f.reconfigure("integrations: {frameworks: [tekton.dev/pipelinerun]}")
		start("not-allowed")
		gomega.Expect(onWorker("token")).To(gomega.Equal("absent"))
	})
}
