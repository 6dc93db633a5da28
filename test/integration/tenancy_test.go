package integration

import (
	"path/filepath"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
	kueueconstants "sigs.k8s.io/kueue/pkg/constants"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

var _ = ginkgo.Describe("Metadata that is added to a started run", func() {
	var (
		ns      *namespace
		run     *tektonv1.PipelineRun
		running *corev1.Pod
	)
	ginkgo.BeforeEach(func() {
		ns = newNamespace("cpu=1")
		run = ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a"))))
		running = ns.startTask(run, "a")
	})

	ginkgo.DescribeTable("does not keep it from being preempted, resuming and ending:", func(kind, key, value string) {
		wl := ns.workloadOf(run)
		must(ns.setMetadata(run, kind, key, &value))
		urgent := ns.submit(ns.run("urgent", task("a", "cpu=1")).Priority(highClass).Reservation(tekton.LargestTask))
		ns.endTask(running)
		ns.endRun(ns.startRun(urgent))
		ns.endTask(ns.startTask(run, "b"))
		ns.endRun(run)
		await(ns, wl, "finished", func(wl *kueue.Workload) bool { return workloadfinish.IsFinished(wl) && len(wl.Finalizers) == 0 })
		gomega.Expect(ns.workloadsOf(run)).To(gomega.HaveLen(1))
	},
		ginkgo.Entry("a prebuilt Workload's label", "labels", constants.PrebuiltWorkloadLabel, "nope"),
		ginkgo.Entry("a prebuilt Workload's annotation", "annotations", constants.PrebuiltWorkloadAnnotation, "nope"),
		ginkgo.Entry("a hub's mark", "annotations", tekton.DispatchedFromAnnotation, "run/1234"),
		ginkgo.Entry("workload slices", "annotations", kueueconstants.ElasticJobAnnotation, "true"),
		ginkgo.Entry("an admission gate", "annotations", kueueconstants.AdmissionGatedByAnnotation, "example.com/gate"),
		ginkgo.Entry("a priority class that does not exist", "labels", constants.WorkloadPriorityClassLabel, "nope"),
		ginkgo.Entry("a reservation that is not allowed", "annotations", tekton.ReservationAnnotation, string(tekton.RunOnly)),
	)

	ginkgo.It("does not free its quota if it is the finalizer of a deletion that orphans", func() {
		ns.update(run, func() { run.Finalizers = append(run.Finalizers, metav1.FinalizerOrphanDependents) })
		expectToStay(ns, ns.submit(ns.run("next", task("a", "cpu=1"))), "Pending", runIsPending)
		ns.endTask(running)
		ns.startTask(run, "b")
	})

	ginkgo.It("does not keep its quota if it is a failure that cannot be stored as it is", func() {
		must(ns.setMetadata(run, "annotations", tekton.FailureAnnotation, new("Forged: "+strings.Repeat("€", 11_000))))
		ns.expectVerdict(run, "Forged", "€")
		ns.endTask(running)
		await(ns, ns.workloadOf(run), "finished", workloadfinish.IsFinished)
	})

	ginkgo.It("takes effect if it is a priority, and is reported if that does not exist", func() {
		must(ns.setMetadata(run, "labels", constants.WorkloadPriorityClassLabel, new("nope")))
		ns.expectEvent(run, "Blocked", "create that class")
		must(ns.setMetadata(run, "labels", constants.WorkloadPriorityClassLabel, new(highClass)))
		await(ns, ns.workloadOf(run), "of high priority", func(wl *kueue.Workload) bool { return ptr.Deref(wl.Spec.Priority, 0) == 100 })
	})
})

var _ = ginkgo.Describe("Quota goes to the next run", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = newNamespace("cpu=2") })

	ginkgo.It("from a run that is for a controller that does not exist", func() {
		foreign := ns.run("foreign", task("a", "cpu=2"))
		foreign.Spec.ManagedBy = new("example.com/nobody")
		await(ns, ns.submit(foreign), "released", isReleased)
		ns.startRun(ns.submit(ns.run("next", task("a", "cpu=2"))))
		ns.expectEvent(foreign.Obj(), "Blocked", "example.com/nobody")
	})

	ginkgo.It("from a deleted run whose UID is on the Pod of another", func() {
		deleted := ns.startRun(ns.submit(ns.run("deleted", task("a", "cpu=1"))))
		pod := ns.startTask(ns.startRun(ns.submit(ns.run("other", task("a", "cpu=1")))), "a")
		must(ns.setMetadata(pod, "labels", pipeline.PipelineRunUIDLabelKey, new(string(deleted.UID))))
		next, wl := ns.submit(ns.run("next", task("a", "cpu=1"))), ns.workloadOf(deleted)
		// No garbage collector runs here.
		must(ns.Delete(ctx, deleted))
		must(ns.Delete(ctx, wl))
		await(ns, next, "released", isReleased)
	})

	ginkgo.It("from a deleted run whose UID is on the Pod of a run with no queue", func() {
		deleted := ns.startRun(ns.submit(ns.run("deleted", task("a", "cpu=2"))))
		taskRun := ns.createTaskRun(ns.startRun(ns.submit(testingrun.MakePipelineRun("unqueued", ns.name, task("a", "")))), "a")
		must(ns.setMetadata(taskRun, "labels", pipeline.PipelineRunUIDLabelKey, new(string(deleted.UID))))
		ns.runPod(ns.createPod(taskRun))
		next, wl := ns.submit(ns.run("next", task("a", "cpu=2"))), ns.workloadOf(deleted)
		must(ns.Delete(ctx, deleted))
		must(ns.Delete(ctx, wl))
		await(ns, next, "released", isReleased)
	})

	ginkgo.It("only when the Pod of a deleted run has stopped, whatever UID it was made with", func() {
		deleted := ns.startRun(ns.submit(ns.run("deleted", task("a", "cpu=2"))))
		taskRun := ns.createTaskRun(deleted, "a")
		must(ns.setMetadata(taskRun, "labels", pipeline.PipelineRunUIDLabelKey, new("other")))
		pod := ns.runPod(ns.createPod(taskRun))
		next := ns.submit(ns.run("next", task("a", "cpu=2")))
		must(ns.Delete(ctx, deleted))
		gomega.Consistently(poll(ns, next, runIsPending)).WithTimeout(3 * time.Second).Should(gomega.BeTrue())
		ns.endPod(pod)
		await(ns, next, "released", isReleased)
	})

	ginkgo.It("in line, and not to one that was parked in a missing queue or with a missing Pipeline", func() {
		first := ns.startRun(ns.submit(ns.run("first", task("a", "cpu=2"))))
		moved, mended := ns.submit(ns.run("moved", task("a", "cpu=2")).Queue("none")), ns.submit(ns.run("mended").PipelineRef("later"))
		time.Sleep(3 * time.Second)
		honest := ns.submit(ns.run("honest", task("a", "cpu=2")))
		ns.workloadOf(honest)
		time.Sleep(time.Second)
		must(ns.setMetadata(moved, "labels", constants.QueueLabel, new(queueName)))
		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("later"), Spec: *honest.Spec.PipelineSpec})
		ns.workloadOf(mended)
		await(ns, ns.workloadOf(moved), "moved", func(wl *kueue.Workload) bool { return wl.Spec.QueueName == queueName })
		for _, parked := range []*tektonv1.PipelineRun{moved, mended} {
			gomega.Expect(hints.QueuedAt(ns.workloadOf(parked)).Time).To(gomega.BeTemporally(">", hints.QueuedAt(ns.workloadOf(honest)).Time))
		}

		ns.endRun(first)
		await(ns, ns.workloadOf(first), "let go", func(wl *kueue.Workload) bool { return len(wl.Finalizers) == 0 })
		ns.expectEvent(first, "FinishedWorkload", "")
		gomega.Consistently(ns.eventsOf).WithArguments(first, "FinishedWorkload").Should(gomega.HaveLen(1))
	})

	ginkgo.It("when that has its Pods' priority and is moved to the queue", func() {
		ns.create(&schedulingv1.PriorityClass{ObjectMeta: metav1.ObjectMeta{Name: ns.name}, Value: 7})
		run := ns.submit(ns.run("run", task("a", "cpu=1")).Queue("elsewhere").PodTemplate(pod.Template{PriorityClassName: &ns.name}))
		ns.workloadOf(run)
		must(ns.setMetadata(run, "labels", constants.QueueLabel, new(queueName)))
		await(ns, run, "released", isReleased)
		gomega.Expect(ns.workloadOf(run).Spec.Priority).To(gomega.HaveValue(gomega.BeEquivalentTo(7)))
	})
})

var _ = ginkgo.Describe("A run whose owner is a run", func() {
	var (
		ns     *namespace
		parent *tektonv1.PipelineRun
	)
	tasks := []*testingrun.TaskWrapper{task("a", ""), testingrun.MakeChildPipeline("child", task("a", ""))}
	ownedBy := func(owner *tektonv1.PipelineRun, name string) *testingrun.RunWrapper {
		run := ns.run("", task("a", ""))
		run.ObjectMeta = childMeta(owner, name)
		return run.Queue(queueName)
	}
	expectQueuedLikeAnyOther := func(run *tektonv1.PipelineRun) {
		ginkgo.GinkgoHelper()
		wl := ns.workloadOf(run)
		gomega.Expect(elastic.IsChild(wl)).To(gomega.BeFalse())
		gomega.Expect(hints.QueuedAt(wl)).To(gomega.BeElementOf(&run.CreationTimestamp, &wl.CreationTimestamp))
		ns.expectEvent(run, "Queued", string(tekton.RunResource))
		expectToStay(ns, run, "Pending", runIsPending)
	}
	ginkgo.BeforeEach(func() {
		ns = newNamespace("cpu=2 tekton.dev/pipelineruns=1")
		parent = ns.startRun(ns.submit(ns.run("parent", tasks...)))
	})

	ginkgo.It("needs no slot if it is the owner's child pipeline", func() {
		await(ns, ns.submit(ownedBy(parent, "child")), "released", isReleased)
	})

	ginkgo.It("waits until the owner's pipeline is known, and until the owner is admitted", func() {
		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("pipeline"), Spec: *parent.Spec.PipelineSpec})
		early := ns.submit(ns.run("early").PipelineRef("pipeline"))
		ns.workloadOf(early)
		ns.edit(early, func() { early.Spec.Status = "" }, func() error { return ns.Update(ctx, early, client.FieldOwner("kueue")) })
		child := ns.submit(ownedBy(ns.startRun(early), "child"))
		ns.expectEvent(child, "WaitingForOwner", "early")
		ns.setStatus(early, func() { early.Status.PipelineSpec = parent.Spec.PipelineSpec })
		expectToStay(ns, child, "Pending", runIsPending)
		ns.endRun(parent)
		await(ns, child, "released", isReleased)
	})

	ginkgo.DescribeTable("is queued like any other if it", func(forge func() *testingrun.RunWrapper) { expectQueuedLikeAnyOther(ns.submit(forge())) },
		ginkgo.Entry("is for no task of the owner", func() *testingrun.RunWrapper { return ownedBy(parent, "other") }),
		ginkgo.Entry("is for a task that is no pipeline", func() *testingrun.RunWrapper { return ownedBy(parent, "a") }),
		ginkgo.Entry("is a second one for a child pipeline", func() *testingrun.RunWrapper {
			run := ownedBy(parent, "child")
			run.Name += "-again"
			return run
		}),
		ginkgo.Entry("lacks the hold label", func() *testingrun.RunWrapper {
			run := ownedBy(parent, "other")
			delete(run.Labels, tekton.HoldTasksLabel)
			return run
		}),
		ginkgo.Entry("has an owner that is not queued", func() *testingrun.RunWrapper {
			return ownedBy(ns.startRun(ns.submit(testingrun.MakePipelineRun("unqueued", ns.name, tasks...))), "child")
		}),
	)
})

var _ = ginkgo.Describe("A TaskRun that has the hold label and no queued run", func() {
	ginkgo.It("loses the label, and so does not get its Pod past Kueue's other frameworks", func() {
		ns := newNamespace("cpu=1")
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1"))))
		copied := &tektonv1.TaskRun{ObjectMeta: childMeta(run, "copy"), Spec: tektonv1.TaskRunSpec{TaskSpec: new(testingrun.TaskSpec("cpu=50"))}}
		copied.OwnerReferences = nil
		ns.create(copied)
		gomega.Expect(ns.createPod(copied).Labels).NotTo(gomega.HaveKey(tekton.HoldTasksLabel))

		ginkgo.By("having Tekton make a Pod again that it made with the label")
		stale := &corev1.Pod{ObjectMeta: ns.meta("run-copy-pod")}
		must(ns.Get(ctx, client.ObjectKeyFromObject(stale), stale))
		stale.ObjectMeta = metav1.ObjectMeta{Namespace: ns.name, Name: "stale", Labels: stale.Labels, OwnerReferences: stale.OwnerReferences}
		stale.Labels[tekton.HoldTasksLabel] = tekton.HoldTasksQueued
		ns.create(stale)
		gomega.Expect(plan.IsGated(stale)).To(gomega.BeTrue())
		gomega.Eventually(func() error { return ns.Get(ctx, client.ObjectKeyFromObject(stale), stale) }).Should(gomega.Satisfy(apierrors.IsNotFound))
	})
})

var _ = ginkgo.Describe("The examples of the page on tenancy", func() {
	apply := func(ns *namespace, file string) {
		ginkgo.GinkgoHelper()
		objects, err := manifest.Read(filepath.Join(harness.Root(), "site", "static", "examples", "tekton", file))
		must(err)
		for _, object := range objects {
			if namespaced, _ := ns.IsObjectNamespaced(object); namespaced {
				object.SetNamespace(ns.name)
			}
			ns.create(object)
		}
	}

	ginkgo.It("queue a run that names no queue, whatever it names as its owner", func() {
		ns := newNamespace("cpu=1")
		owner := ns.submit(testingrun.MakePipelineRun("owner", ns.name, task("a", "")))
		apply(ns, "default-queue.yaml")
		gomega.Eventually(func() (map[string]string, error) {
			run := testingrun.MakePipelineRun("run", ns.name, task("a", "")).Obj()
			run.OwnerReferences = childMeta(owner, "a").OwnerReferences
			err := ns.Create(ctx, run, client.DryRunAll)
			return run.Labels, err
		}).Should(gomega.And(gomega.HaveKeyWithValue(constants.QueueLabel, "default"), gomega.HaveKey(tekton.HoldTasksLabel)))
	})

	ginkgo.It("keep a tenant to its priority classes and from TaskRuns that no run owns, and let its runs through", func() {
		ns := hub.createNamespace(metav1.ObjectMeta{
			GenerateName: "tenant-", Labels: map[string]string{"example.com/tenant": "true"}, Annotations: map[string]string{"example.com/priority-classes": "low, " + highClass},
		}, "cpu=1")
		apply(ns, "tenancy.yaml")
		ns.create(&rbacv1.RoleBinding{
			ObjectMeta: ns.meta("tenant"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "tenant"}},
		})
		config, err := ns.RESTConfig()
		must(err)
		config.Impersonate = rest.ImpersonationConfig{UserName: "tenant"}
		tenant, err := client.New(config, client.Options{Scheme: ns.Scheme()})
		must(err)
		try := func(object client.Object) error { return tenant.Create(ctx, object, client.DryRunAll) }

		lone := &tektonv1.TaskRun{ObjectMeta: ns.meta("lone"), Spec: tektonv1.TaskRunSpec{TaskRef: &tektonv1.TaskRef{Name: "task"}}}
		gomega.Eventually(func() error { return try(lone.DeepCopy()) }).Should(gomega.MatchError(gomega.ContainSubstring("by itself is not queued")))
		template := pod.Template{PriorityClassName: new("system-node-critical")}
		for _, run := range []*testingrun.RunWrapper{
			ns.run("run", task("a", "")).Priority("highest"), ns.run("run", task("a", "")).PodTemplate(template),
			ns.run("run", task("a", "")).TaskRunSpec(tektonv1.PipelineTaskRunSpec{PipelineTaskName: "a", PodTemplate: &template}),
		} {
			expectRefusal(try(run.Obj()), "may not use")
		}

		definition := &tektonv1.Pipeline{ObjectMeta: ns.meta("pipeline")}
		must(try(definition.DeepCopy()))
		definition.Labels = map[string]string{constants.WorkloadPriorityClassLabel: "highest"}
		expectRefusal(try(definition), "may not use")

		run := ns.run("run", task("a", "cpu=1")).Priority(highClass).Obj()
		must(tenant.Create(ctx, run))
		ns.startTask(ns.startRun(run), "a")
		expectRefusal(ns.setMetadata(run, "labels", constants.WorkloadPriorityClassLabel, new("highest")), "may not use")

		remove := func(options ...client.DeleteOption) error {
			return tenant.Delete(ctx, run, append(options, client.DryRunAll)...)
		}
		gomega.Eventually(remove).WithArguments(client.PropagationPolicy(metav1.DeletePropagationOrphan)).Should(gomega.MatchError(gomega.ContainSubstring("outside its queue")))
		must(remove())
		expectRefusal(tenant.Delete(ctx, &tektonv1.TaskRun{ObjectMeta: ns.meta("run-a")}, client.PropagationPolicy(metav1.DeletePropagationOrphan)), "outside its queue")
		ns.update(run, func() { run.Finalizers = append(run.Finalizers, metav1.FinalizerOrphanDependents) })
		expectRefusal(remove(), "outside its queue")
		must(remove(client.PropagationPolicy(metav1.DeletePropagationBackground)))
	})
})
