package resolve

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func TestPipelineTasksSubstitutesParams(t *testing.T) {
	param, array := testingrun.Param, testingrun.ArrayParam
	doubling := tektonv1.Params{param("p0", "0123456789")}
	for i := 1; i < 40; i++ {
		doubling = append(doubling, param(fmt.Sprint("p", i), strings.Repeat(fmt.Sprintf("$(params.p%d)", i-1), 2)))
	}
	cases := map[string]struct {
		given, defaults tektonv1.Params
		reference, want string
		wantErr         string
	}{
		"each notation": {
			given:     tektonv1.Params{param("a", "1"), array("list", "x", "y"), {Name: "repo", Value: *tektonv1.NewObject(map[string]string{"url": "u"})}},
			reference: `$(params.a) $(params["a"]) $(params['a']) $(params.list[1]) $(params.repo.url)`, want: "1 1 1 y u",
		},
		"the run's value wins":    {given: tektonv1.Params{param("a", "given")}, defaults: tektonv1.Params{param("a", "default")}, reference: "$(params.a)", want: "given"},
		"the context":             {reference: "$(context.pipelineRun.namespace)/$(context.pipeline.name)", want: "ns/run"},
		"results are left alone":  {reference: "$(tasks.a.results.b)", want: "$(tasks.a.results.b)"},
		"defaults in any order":   {defaults: tektonv1.Params{param("a", `$(params["b"])!`), param("b", "$(params.c[0])"), array("c", "$(params.d)"), param("d", "end")}, reference: "$(params.a)", want: "end!"},
		"a cycle of defaults":     {defaults: tektonv1.Params{param("a", "$(params.b)"), param("b", "$(params.a)")}, wantErr: "cycle"},
		"defaults that blow up":   {defaults: doubling, wantErr: "more than 1 MiB"},
		"a default of plain text": {defaults: tektonv1.Params{param("a", "echo $(date) params.a")}, reference: "$(params.a)", want: "echo $(date) params.a"},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			run := testingrun.MakePipelineRun("run", "ns", testingrun.MakeRemoteTask("a", "git", param("path", tc.reference))).Obj()
			run.Spec.Params = tc.given
			for _, one := range tc.defaults {
				run.Spec.PipelineSpec.Params = append(run.Spec.PipelineSpec.Params, tektonv1.ParamSpec{Name: one.Name, Default: &one.Value})
			}
			before := run.DeepCopy()
			tasks, err := (&Resolver{Run: run}).Pipeline(t.Context())
			if diff := cmp.Diff(before, run); diff != "" {
				t.Errorf("the run was changed:\n%s", diff)
			}
			if tc.wantErr != "" || err != nil {
				if tc.wantErr == "" || !strings.Contains(fmt.Sprint(err), tc.wantErr) {
					t.Fatalf("got the error %v, want %q", err, tc.wantErr)
				}
				return
			}
			if got := tasks[0].TaskRef.Params[0].Value.StringVal; got != tc.want {
				t.Errorf("got %q, want %q", got, tc.want)
			}
		})
	}
}
