package e2e

import (
	"fmt"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

var _ = ginkgo.Describe("Bad input", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=1")
	})
	expectRefusal := func(err error, parts ...string) {
		ginkgo.GinkgoHelper()
		for _, part := range parts {
			gomega.Expect(err).To(gomega.MatchError(gomega.ContainSubstring(part)))
		}
	}

	ginkgo.It("refuses more than 127 tasks, inline or by reference", func() {
		var tasks []*testingrun.TaskWrapper
		for i := range 127 {
			tasks = append(tasks, task(fmt.Sprintf("t%d", i), ""))
		}
		inline := ns.run("inline", tasks...).Finally(task("last", ""))
		expectRefusal(ns.Create(ctx, inline.Obj()), "spec.pipelineSpec.tasks", "has 128 tasks", "at most 127")

		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("large"), Spec: *inline.Spec.PipelineSpec})
		ns.expectFailure(ns.submit(ns.run("named").PipelineRef("large")), "TooManyTasks", "at most 127")
		gomega.Expect(ns.workloads()).To(gomega.BeEmpty())
	})

	ginkgo.It("refuses a bad annotation", func() {
		for key, value := range map[string]string{
			tekton.ReservationAnnotation: "Everything", tekton.MaxParallelAnnotation: "a=none", tekton.InterruptibleTasksAnnotation: "missing",
			tekton.TimeoutExcludesWaitAnnotation: "maybe", tekton.RequestsAnnotationPrefix + "cpu": "lots",
		} {
			expectRefusal(ns.Create(ctx, ns.run("run", task("a", "")).Annotation(key, value).Obj()), "metadata.annotations["+key+"]", value)
		}

		ginkgo.By("failing the run where only its Pipeline can show the mistake")
		ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta("pipeline"), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(task("a", ""))}})
		run := ns.submit(ns.run("run").PipelineRef("pipeline").Annotation(tekton.MaxParallelAnnotation, "b=2"))
		ns.expectFailure(run, "InvalidAnnotation", "no matrix task of this name")
	})

	ginkgo.It("refuses edits that would take a running run out of its queue", func() {
		run := ns.submit(ns.run("run", task("a", "cpu=1")).Annotation(tekton.RequestsAnnotationPrefix+"cpu", "0"))
		ns.awaitRunning(run, "a")
		setLabel := func(key, value string) error { return ns.patch(run, `{"metadata":{"labels":{%q:%s}}}`, key, value) }
		expectRefusal(setLabel(constants.QueueLabel, `"other"`), constants.QueueLabel, "immutable once the run has started")
		expectRefusal(setLabel(constants.QueueLabel, "null"), constants.QueueLabel, "immutable once the run has started")
		expectRefusal(setLabel(tekton.HoldTasksLabel, "null"), tekton.HoldTasksLabel, "immutable")
		expectRefusal(setLabel(tekton.HoldTasksLabel, `"false"`), tekton.HoldTasksLabel, "immutable")
		expectRefusal(ns.patch(run, `{"metadata":{"annotations":{%q:"1"}}}`, tekton.RequestsAnnotationPrefix+"cpu"), "requests-cpu", "immutable")
		must(setLabel("example.com/team", `"a"`))
		ns.finish(run, "a")
		ns.expectSuccess(run)
	})

	ginkgo.It("lets Tekton copy a Pipeline's Kueue labels to a run that has started", func() {
		pipeline := &tektonv1.Pipeline{ObjectMeta: ns.meta("pipeline"), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(task("a", "cpu=1"))}}
		metav1.SetMetaDataLabel(&pipeline.ObjectMeta, constants.WorkloadPriorityClassLabel, ns.highPriority())
		metav1.SetMetaDataLabel(&pipeline.ObjectMeta, constants.MaxExecTimeSecondsLabel, "600")
		ns.create(pipeline)
		run := ns.submit(ns.quickRun("run").PipelineRef("pipeline"))
		ns.expectExactSize(run)
		gomega.Expect(run.Labels).To(gomega.HaveKey(constants.WorkloadPriorityClassLabel))
	})

	ginkgo.It("fails a queued run that the API server lets nobody start, and frees its quota", func() {
		ns.refuseRelease("pipelineruns", testingrun.MakePipelineRun("run", ns.name, task("a", "")).SpecStatus(tektonv1.PipelineRunSpecStatusPending).Obj())
		job := ns.occupy("1")
		ns.awaitOccupant(job)
		run := ns.submit(ns.quickRun("run", task("a", "cpu=1")).Timeout(3 * time.Second))
		ns.workload(run)
		ns.vacate(job)
		ns.expectFailure(run, "CouldntStart", "not this one")
		ns.expectNothingLeft()
	})
})
