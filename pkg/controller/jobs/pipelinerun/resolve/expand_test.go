package resolve

import (
	"testing"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func TestExpandIn(t *testing.T) {
	referring := testingrun.MakeTaskRef("referring", "task").WithMatrix(testingrun.ArrayParam("shard", "1", "2"))
	referring.Params = tektonv1.Params{testingrun.Param("given", "to-$(params.env)"), testingrun.Param("late", "$(tasks.a.results.x)")}
	resolver := &Resolver{Run: testingrun.MakePipelineRun("run", "ns", referring, testingrun.MakeTask("embedded", "")).Params(testingrun.Param("env", "prod"), testingrun.Param("zone", "a")).Obj()}
	tasks, err := resolver.Pipeline(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	for i := range tasks {
		tasks[i].Spec = &tektonv1.TaskSpec{Params: tektonv1.ParamSpecs{{Name: "env", Default: tektonv1.NewStructuredValues("own")}, {Name: "shard", Default: tektonv1.NewStructuredValues("0")}}}
	}
	for _, tc := range []struct {
		task       int
		text, want string
		isComplete bool
	}{
		{0, "$(params.given)/$(params['zone'])/$(context.pipelineRun.namespace)", "to-prod/a/ns", true},
		{0, "$(params.env)", "own", true},
		{1, "$(params.env)", "prod", true},
		{0, "$(params.late)-$(params.shard)", "$(params.late)-$(params.shard)", true},
		{0, "$(params.late)-$(params.typo)", "$(params.late)-$(params.typo)", false},
		{1, "$(tasks.a.results.x)", "$(tasks.a.results.x)", false},
	} {
		if got, isComplete := resolver.ExpandIn(&tasks[tc.task], tc.text); got != tc.want || isComplete != tc.isComplete {
			t.Errorf("%s in task %d: got %q and %t", tc.text, tc.task, got, isComplete)
		}
	}
}
