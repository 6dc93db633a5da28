package integration

import (
	"fmt"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func manyTasks(count int) (tasks []*testingrun.TaskWrapper) {
	for i := range count {
		tasks = append(tasks, task(fmt.Sprint("t", i), ""))
	}
	return tasks
}

var _ = ginkgo.Describe("The webhooks", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = newNamespace("cpu=1") })

	ginkgo.It("refuse more than 127 tasks, and the reconciler does so for a Pipeline", func() {
		inline := ns.run("inline", manyTasks(127)...).Finally(task("last", ""))
		expectRefusal(ns.Create(ctx, inline.Obj()), "spec.pipelineSpec.tasks", "has 128 tasks", "at most 127")

		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("large"), Spec: *inline.Spec.PipelineSpec})
		named := ns.submit(ns.run("named").PipelineRef("large"))
		ns.expectFailure(named, "TooManyTasks", "at most 127")
		gomega.Expect(ns.workloadsOf(named)).To(gomega.BeEmpty())
	})

	ginkgo.It("refuse a bad annotation, and the reconciler does so where only the Pipeline shows the mistake", func() {
		for key, value := range map[string]string{
			tekton.ReservationAnnotation: "Everything", tekton.MaxParallelAnnotation: "a=none", tekton.InterruptibleTasksAnnotation: "missing",
			tekton.TimeoutExcludesWaitAnnotation: "maybe", tekton.RequestsAnnotationPrefix + "cpu": "lots",
			tekton.LockAnnotation: "prod=0", tekton.SupersedeAnnotation: "$(params.typo)", tekton.SupersedeStartedAnnotation: "Kill", tekton.ParentRunAnnotation: "a b", tekton.PausedAnnotation: "yes",
		} {
			expectRefusal(ns.Create(ctx, ns.run("run", task("a", "")).Annotation(key, value).Obj()), "metadata.annotations["+key+"]", value)
		}

		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("pipeline"), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(task("a", ""))}})
		run := ns.submit(ns.run("run").PipelineRef("pipeline").Annotation(tekton.MaxParallelAnnotation, "b=2"))
		ns.expectFailure(run, "InvalidAnnotation", "no matrix task of this name")
	})

	ginkgo.It("refuse a bad lock on a task, and warn of a key that has no effect, on a run or in what it refers to", func() {
		expectRefusal(ns.Create(ctx, ns.run("run", task("a", "").Annotation(tekton.LockAnnotation, "$(params.typo)")).Obj()), `task "a"`, "no value")

		var warnings strings.Builder
		config, err := ns.RESTConfig()
		must(err)
		config.WarningHandler = rest.NewWarningWriter(&warnings, rest.WarningWriterOptions{})
		listening, err := client.New(config, client.Options{Scheme: ns.Scheme(), DryRun: new(true)})
		must(err)
		must(listening.Create(ctx, ns.run("slips", task("a", "").Annotation(tekton.SupersedeAnnotation, "x")).Annotation("kueue.x-k8s.io/locks", "x").Annotation(tekton.ParentRunAnnotation, "gone").Obj()))
		must(listening.Create(ctx, testingrun.MakePipelineRun("unqueued", ns.name, task("a", "")).Annotation(tekton.LockAnnotation, "x").Obj()))
		for _, want := range []string{"did you mean kueue.x-k8s.io/lock?", `task "a": kueue.x-k8s.io/supersede has no effect here`, "no older run gone", "does not queue this run"} {
			gomega.Expect(warnings.String()).To(gomega.ContainSubstring(want))
		}

		slip, bad := &tektonv1.Task{ObjectMeta: ns.meta("slip"), Spec: testingrun.TaskSpec("")}, &tektonv1.Task{ObjectMeta: ns.meta("bad"), Spec: testingrun.TaskSpec("")}
		slip.Labels, bad.Annotations = map[string]string{tekton.LockAnnotation: "x"}, map[string]string{tekton.LockAnnotation: "x=y"}
		ns.create(slip, bad)
		ns.submit(ns.run("slip", testingrun.MakeTaskRef("a", "slip")))
		gomega.Eventually(func() ([]corev1.Event, error) {
			var events corev1.EventList
			err := ns.List(ctx, &events, client.InNamespace(ns.name), client.MatchingFields{"reason": "NoEffect"})
			return events.Items, err
		}).Should(gomega.ConsistOf(gomega.HaveField("Message", gomega.ContainSubstring(`the Task of task "a": kueue.x-k8s.io/lock has no effect as a label`))))
		ns.expectFailure(ns.submit(ns.run("bad", testingrun.MakeTaskRef("a", "bad"))), "InvalidAnnotation", "at least 1")
	})

	ginkgo.It("refuse edits that would take a running run out of its queue", func() {
		const requests = tekton.RequestsAnnotationPrefix + "cpu"
		run := ns.startRun(ns.submit(ns.run("run", task("a", "cpu=1")).Annotation(requests, "0")))
		for _, value := range []*string{nil, new("other")} {
			expectRefusal(ns.setMetadata(run, "labels", constants.QueueLabel, value), constants.QueueLabel, "immutable once the run has started")
			expectRefusal(ns.setMetadata(run, "labels", tekton.HoldTasksLabel, value), tekton.HoldTasksLabel, "immutable")
		}
		expectRefusal(ns.setMetadata(run, "annotations", requests, new("1")), requests, "immutable")
		must(ns.setMetadata(run, "labels", "example.com/team", new("a")))
		ns.startTask(run, "a")
	})

	ginkgo.It("refuse a Workload of more than 128 PodSets", func() {
		wl := utiltestingapi.MakeWorkload("large", ns.name).Obj()
		for i := range 128 {
			wl.Spec.PodSets = append(wl.Spec.PodSets, *utiltestingapi.MakePodSet(kueue.PodSetReference(fmt.Sprint("p", i)), 1).Obj())
		}
		expectRefusal(ns.Create(ctx, wl), "must have at most 128 items")
	})
})

var _ = ginkgo.DescribeTable("The policies", func(labels map[string]string, holdsTaskRun, gatesPod bool) {
	ns := newNamespace("cpu=1")
	named := ns.meta("object")
	named.Labels = labels
	taskRun := &tektonv1.TaskRun{ObjectMeta: *named.DeepCopy(), Spec: tektonv1.TaskRunSpec{TaskRef: &tektonv1.TaskRef{Name: "task"}}}
	pod := &corev1.Pod{ObjectMeta: named, Spec: corev1.PodSpec{
		Containers: []corev1.Container{{Name: "step", Image: testingrun.Image}}, SchedulingGates: []corev1.PodSchedulingGate{{Name: "example.com/own"}},
	}}
	must(ns.Create(ctx, taskRun, client.DryRunAll))
	must(ns.Create(ctx, pod, client.DryRunAll))
	gomega.Expect(taskRun.IsPending()).To(gomega.Equal(holdsTaskRun))
	gomega.Expect(plan.IsGated(pod)).To(gomega.Equal(gatesPod))
	gomega.Expect(pod.Spec.SchedulingGates[0].Name).To(gomega.Equal("example.com/own"))
},
	ginkgo.Entry("leave an unqueued run's children alone", map[string]string{pipeline.TaskRunLabelKey: "a"}, false, false),
	ginkgo.Entry("hold a task, whatever the label's value", map[string]string{tekton.HoldTasksLabel: "false", pipeline.TaskRunLabelKey: "a"}, true, true),
	ginkgo.Entry("gate an affinity assistant", map[string]string{tekton.HoldTasksLabel: "true", "app.kubernetes.io/component": "affinity-assistant"}, true, true),
	ginkgo.Entry("gate no other Pod that has the label", map[string]string{tekton.HoldTasksLabel: "true"}, true, false),
)
