package e2e

import (
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

var _ = ginkgo.Describe("Bad input", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue("cpu=1")
	})

	ginkgo.It("lets Tekton copy a Pipeline's Kueue labels to a run that has started", func() {
		pipeline := &tektonv1.Pipeline{ObjectMeta: ns.meta("pipeline"), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(task("a", "cpu=1"))}}
		metav1.SetMetaDataLabel(&pipeline.ObjectMeta, constants.WorkloadPriorityClassLabel, ns.highPriority())
		metav1.SetMetaDataLabel(&pipeline.ObjectMeta, constants.MaxExecTimeSecondsLabel, "600")
		ns.create(pipeline)
		run := ns.submit(ns.quickRun("run").PipelineRef("pipeline"))
		gomega.Expect(ns.expectExactSize(run).Spec.Priority).To(gomega.HaveValue(gomega.BeEquivalentTo(100)))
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
