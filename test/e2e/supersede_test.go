package e2e

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func (ns *namespace) expectSuperseded(run *tektonv1.PipelineRun, by string) {
	ginkgo.GinkgoHelper()
	ns.expectFailure(run, "Cancelled", "")
	gomega.Expect(run.Annotations).To(gomega.HaveKeyWithValue(tekton.SupersededByAnnotation, gomega.MatchRegexp(by)))
}

var _ = ginkgo.Describe("A run with a supersede key", anyVersion, func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })
	commit := func(name, branch string) *testingrun.RunWrapper {
		return ns.run(name, task("a", "cpu=1")).Finally(task("last", "").Annotation(sandbox.DurationAnnotation, "1ms")).
			Params(testingrun.Param("branch", branch)).Annotation(tekton.SupersedeAnnotation, "build-$(params.branch)")
	}

	ginkgo.DescribeTable("ends the queued runs that have it, and the started ones as it says", func(whenStarted string, ends bool, tasks ...string) {
		ns.queue("cpu=2 tekton.dev/pipelineruns=2")
		started, other := ns.submit(commit("started", "main")), ns.submit(commit("other", "Main"))
		ns.awaitRunning(started, "a")
		ns.awaitRunning(other, "a")
		queued := ns.submit(commit("queued", "main").Annotation(tekton.SupersedeStartedAnnotation, "Finish"))
		ns.expectEvent(queued, "Queued", "")
		wrapper := commit("newest", "main")
		if whenStarted != "" {
			wrapper.Annotation(tekton.SupersedeStartedAnnotation, whenStarted)
		}
		newest := ns.submit(wrapper)

		ns.expectSuperseded(queued, "newest")
		ns.expectEvent(queued, "Superseded", `newest has the same key "build-main"`)
		ns.expectExplained(queued, "Superseded by: +newest")
		if ends {
			ns.expectSuperseded(started, "newest")
		} else {
			ns.finish(started, "a")
			ns.expectSuccess(started)
		}
		ns.finish(newest, "a")
		ns.finish(other, "a")
		ns.expectSuccess(newest, other)
		gomega.Expect(ns.startedTasks(queued)).To(gomega.BeEmpty())
		gomega.Expect(ns.startedTasks(started)).To(gomega.Equal(tasks))
		ns.expectNothingLeft()
	}, ginkgo.Entry("by default", "", true, "a", "last"), ginkgo.Entry("Cancel", "cancel", true, "a"), ginkgo.Entry("Finish", "Finish", false, "a", "last"))

	ginkgo.It("survives a burst and a restart if it is the newest, also where the key is its Pipeline's", long, inCI, func() {
		ns.queue("cpu=1")
		ginkgo.DeferCleanup(func() { must(ns.Start(ctx, sandbox.Kueue)) })
		pipeline := &tektonv1.Pipeline{ObjectMeta: ns.meta("build"), Spec: tektonv1.PipelineSpec{
			Params: tektonv1.ParamSpecs{{Name: "branch", Default: tektonv1.NewStructuredValues("main")}}, Tasks: testingrun.Tasks(task("a", "cpu=1")),
		}}
		pipeline.Annotations = map[string]string{tekton.SupersedeAnnotation: "build-$(params.branch)"}
		ns.create(pipeline)
		var runs []*tektonv1.PipelineRun
		// The names sort against the order of creation.
		for _, name := range []string{"z", "y", "x", "w", "v", "u"} {
			runs = append(runs, ns.submit(ns.run(name).PipelineRef("build")), ns.submit(commit(name+"-own", "main")))
		}
		newest := ns.submit(ns.run("a").PipelineRef("build"))
		must(ns.Stop(sandbox.Kueue))
		must(ns.Start(ctx, sandbox.Kueue))
		for _, run := range runs {
			ns.expectSuperseded(run, ".")
		}
		ns.finish(newest, "a")
		ns.expectSuccess(newest)
		ns.expectNothingLeft()
	})
})
