package integration

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var _ = ginkgo.Describe("A run that is created while Kueue is down", ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	var (
		ns, queuesAll, hubs, left                                *namespace
		inOrder                                                  []*tektonv1.PipelineRun
		unqueued, unnamed, graceful, orphaned, invalid, rerun    *tektonv1.PipelineRun
		releasedBefore, releasedAfter, stillHeld, local, forward *tektonv1.PipelineRun
	)
	noQueue := func(ns *namespace, name string) *testingrun.RunWrapper {
		return testingrun.MakePipelineRun(name, ns.name, task("a", "cpu=1"))
	}
	pending := func(name string) *tektonv1.PipelineRun {
		return ns.submit(ns.run(name, task("a", "")).SpecStatus(tektonv1.PipelineRunSpecStatusPending))
	}
	isChecked := func(run *tektonv1.PipelineRun) bool { return !metav1.HasLabel(run.ObjectMeta, tekton.UncheckedLabel) }

	ginkgo.BeforeAll(func() {
		ns, queuesAll, hubs, left = newNamespace("cpu=1"), newNamespace("cpu=2"), newNamespace("cpu=1", sandbox.MultiKueueCheck), newNamespace("cpu=1")
		lost := utiltestingapi.MakeLocalQueue("default", left.name).ClusterQueue(left.name).Obj()
		ns.create(lost, utiltestingapi.MakeLocalQueue("default", queuesAll.name).ClusterQueue(queuesAll.name).Obj())
		await(ns, &admissionv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "zz-kueue-pipelinerun"}}, "for the default queues",
			func(own *admissionv1.MutatingWebhookConfiguration) bool {
				found, _ := gomega.ContainElement(gomega.HaveField("NamespaceSelector.MatchExpressions",
					gomega.ContainElement(gomega.HaveField("Values", gomega.ContainElements(queuesAll.name, left.name))))).Match(own.Webhooks)
				return found
			})
		releasedBefore = pending("created-before")

		must(hub.Stop(sandbox.Kueue))
		defer func() { must(hub.Start(ctx, sandbox.Kueue)) }()
		unqueued, unnamed, orphaned = ns.submit(noQueue(ns, "unqueued")), ns.submit(noQueue(queuesAll, "unnamed")), ns.submit(noQueue(left, "orphaned"))
		must(ns.Delete(ctx, lost))
		graceful = ns.submit(noQueue(queuesAll, "graceful").SpecStatus(tektonv1.PipelineRunSpecStatusCancelledRunFinally))
		invalid = ns.submit(ns.run("invalid", task("a", "")).Annotation(tekton.ReservationAnnotation, "Everything"))
		rerun = ns.submit(ns.run("rerun", task("a", "")).Annotation(tekton.FailureAnnotation, "Earlier: it failed"))
		releasedAfter, stillHeld = pending("released"), pending("held")
		for _, run := range []*tektonv1.PipelineRun{releasedBefore, releasedAfter} {
			ns.update(run, func() { run.Spec.Status = "" })
		}
		local = ns.submit(hubs.run("local", task("a", "")))
		forWorker := hubs.run("forward", task("a", ""))
		forWorker.Spec.ManagedBy = new(kueue.MultiKueueControllerName)
		forward = ns.submit(forWorker)
		// The order of their names is not their order in line, which is kept in whole seconds.
		for _, name := range []string{"c", "b", "a"} {
			inOrder = append(inOrder, ns.submit(ns.run(name, task("a", "cpu=1"))))
			time.Sleep(time.Second)
		}
		time.Sleep(2 * time.Second)
	})

	ginkgo.It("is left alone if Kueue would leave it, and is otherwise held", func() {
		gomega.Expect(unqueued.Labels).To(gomega.BeEmpty())
		gomega.Expect(unqueued.Spec.Status).To(gomega.BeEmpty())
		gomega.Expect(append(inOrder, unnamed, releasedBefore, releasedAfter)).To(gomega.HaveEach(gomega.Satisfy(runIsPending)))
	})

	ginkgo.It("keeps its place in line, and gets none of a child's rights by that", func() {
		for i, run := range inOrder {
			wl := ns.workloadOf(run)
			gomega.Expect(hints.QueuedAt(wl)).To(gomega.Equal(&run.CreationTimestamp))
			gomega.Expect(elastic.Continues(wl)).To(gomega.BeFalse())
			await(ns, run, "released", isReleased)
			for _, later := range inOrder[i+1:] {
				expectToStay(ns, later, "Pending", runIsPending)
			}
			ns.endRun(ns.startRun(run))
		}
	})

	ginkgo.It("gets the default queue, also after a graceful cancel, and starts with none if that is gone", func() {
		for _, run := range []*tektonv1.PipelineRun{unnamed, graceful} {
			await(queuesAll, queuesAll.workloadOf(run), "in the default queue", func(wl *kueue.Workload) bool { return wl.Spec.QueueName == "default" })
		}
		await(left, orphaned, "released", isReleased)
		gomega.Expect(orphaned.Labels).To(gomega.BeEmpty())
	})

	ginkgo.It("is queued once its owner has released it", func() {
		await(ns, releasedBefore, "released", isReleased)
		await(ns, releasedAfter, "released", isReleased)
		await(ns, stillHeld, "checked", isChecked)
		ns.expectEvent(stillHeld, "WaitingForOwner", "")
	})

	ginkgo.It("fails if it would have been refused, and not for what an earlier run failed with", func() {
		ns.expectFailure(invalid, "CouldntQueue", tekton.ReservationAnnotation)
		gomega.Expect(ns.workloadsOf(invalid)).To(gomega.BeEmpty())
		ns.workloadOf(rerun)
	})

	ginkgo.It("is queued for a worker if it says so itself, and otherwise fails with the remedy", func() {
		hubs.expectFailure(local, "CouldntQueue", "spec.managedBy")
		hubs.workloadOf(forward)
		await(hubs, forward, "marked as remote", func(run *tektonv1.PipelineRun) bool { return metav1.HasLabel(run.ObjectMeta, tekton.RemoteLabel) })
		must(hubs.Delete(ctx, forward))
	})
})

var _ = ginkgo.Describe("A queued run", func() {
	var (
		ns  *namespace
		run *tektonv1.PipelineRun
	)
	ginkgo.BeforeEach(func() {
		ns = newNamespace("cpu=1")
		run = ns.submit(ns.run("run", task("a", "cpu=2")))
		ns.workloadOf(run)
	})

	ginkgo.It("stays Pending when the Start button of a dashboard clears its status", func() {
		must(ns.Patch(ctx, run, client.RawPatch("application/json-patch+json", []byte(`[{"op":"remove","path":"/spec/status"}]`))))
		gomega.Expect(run.IsPending()).To(gomega.BeTrue())
	})

	ginkgo.It("cannot leave its queue by posing as one that Kueue has not seen", func() {
		expectRefusal(ns.setMetadata(run, "labels", tekton.UncheckedLabel, new("true")), "only for a run that is created while Kueue is down")
		// The webhook is not asked about a key that comes with a cancel.
		ns.update(run, func() {
			run.Labels[tekton.UncheckedLabel], run.Spec.Status = "true", tektonv1.PipelineRunSpecStatusCancelled
		})
		ns.update(run, func() { run.Spec.Status = tektonv1.PipelineRunSpecStatusPending })
		leave := `{"metadata":{"labels":{"` + tekton.UncheckedLabel + `":null,"` + tekton.HoldTasksLabel + `":null,"` + constants.QueueLabel + `":null}}}`
		expectRefusal(ns.Patch(ctx, run, client.RawPatch("application/merge-patch+json", []byte(leave))), "immutable")
	})
})

var _ = ginkgo.Describe("A run that is made from the spec of another", func() {
	ginkgo.It("has the timeouts that its user wrote, and is not left for a worker", func() {
		ns := newNamespace("cpu=1", sandbox.MultiKueueCheck)
		written := tektonv1.TimeoutFields{Pipeline: &metav1.Duration{Duration: time.Hour}, Finally: &metav1.Duration{Duration: time.Minute}}
		first := ns.run("first", task("a", "")).Annotation(tekton.TimeoutExcludesWaitAnnotation, "true").Obj()
		first.Spec.Timeouts = written.DeepCopy()
		must(ns.Create(ctx, first, client.DryRunAll))
		gomega.Expect(first.Spec.Timeouts.Pipeline.Duration).To(gomega.BeNumerically(">", time.Hour))
		gomega.Expect(first.Spec.ManagedBy).NotTo(gomega.BeNil())

		again := &tektonv1.PipelineRun{ObjectMeta: ns.meta("again"), Spec: first.Spec}
		again.Spec.Status = ""
		ns.create(again)
		stored := &tektonv1.PipelineRun{}
		must(ns.Get(ctx, client.ObjectKeyFromObject(again), stored))
		gomega.Expect(stored.Spec.Timeouts).To(gomega.Equal(&written))
		gomega.Expect(stored.Spec.ManagedBy).To(gomega.BeNil())
	})
})
