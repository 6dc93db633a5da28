package pipelinerun

import (
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/observe"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func TestAnEditOfAClusterQueueWakesOnlyItsOwnRuns(t *testing.T) {
	run := func(namespace, name, queue string) *tektonv1.PipelineRun {
		return testingrun.MakePipelineRun(name, namespace).Queue(queue).Label(tekton.HoldTasksLabel, tekton.HoldTasksQueued).Obj()
	}
	done := run("a", "done", "own")
	done.Status.MarkSucceeded("Succeeded", "")
	lone := testingrun.MakeTaskRun("lone", "").Obj()
	lone.Namespace, lone.Labels = "a", map[string]string{constants.QueueLabel: "own"}
	c := utiltesting.NewClientBuilder(tektonv1.AddToScheme).WithObjects(
		lone,
		utiltestingapi.MakeLocalQueue("own", "a").ClusterQueue("edited").Obj(),
		utiltestingapi.MakeLocalQueue("other", "a").ClusterQueue("other").Obj(),
		utiltestingapi.MakeLocalQueue("own", "b").ClusterQueue("other").Obj(),
		run("a", "queued", "own"), done, run("a", "beside", "other"), run("b", "elsewhere", "own"), run("b", "admitted-before", "own"),
		utiltestingapi.MakeWorkload("wl", "b").ControllerReference(runs.GVK, "admitted-before", "uid").ReserveQuotaAt(utiltestingapi.MakeAdmission("edited").Obj(), time.Now()).Obj(),
	).Build()
	woken := (&Reconciler{client: c, observer: &observe.Observer{Tekton: c}}).runsOfClusterQueue(t.Context(), utiltestingapi.MakeClusterQueue("edited").Obj())
	gomega.NewWithT(t).Expect(woken).To(gomega.ConsistOf(requestFor("a", "queued"), requestFor("a", "taskrun/lone"), requestFor("b", "admitted-before")))
}
