package supersede

import (
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func created(name string, second int64, stamp string) *testingrun.RunWrapper {
	run := testingrun.MakePipelineRun(name, "ns").Label(tekton.HoldTasksLabel, tekton.HoldTasksQueued).
		Annotation(tekton.SupersedeAnnotation, "key").Annotation(hints.CreatedAtAnnotation, stamp)
	run.CreationTimestamp = metav1.NewTime(time.Unix(second, 0))
	return run
}

func TestDecide(t *testing.T) {
	type runs = []*testingrun.RunWrapper
	const parent = tekton.ParentRunAnnotation
	for name, c := range map[string]struct {
		rivals runs
		by     string
	}{
		"an older run":                       {rivals: runs{created("z", 1, "4")}},
		"the newest of several":              {rivals: runs{created("z", 1, "6"), created("a", 2, "")}, by: "a"},
		"a newer one of the same second":     {rivals: runs{created("a", 1, "6")}, by: "a"},
		"one that may as well be older":      {rivals: runs{created("z", 1, "6").Label(tekton.UncheckedLabel, tekton.HoldTasksQueued)}},
		"its child and that one's":           {rivals: runs{created("c", 2, "").Annotation(parent, "run"), created("g", 3, "").Annotation(parent, "c")}},
		"its child, as people type the name": {rivals: runs{created("c", 2, "").Annotation(parent, " Run")}},
		"the child of another run":           {rivals: runs{created("c", 2, "").Annotation(parent, "other")}, by: "c"},
		"runs that name each other's parent": {rivals: runs{created("c", 2, "").Annotation(parent, "g"), created("g", 3, "").Annotation(parent, "c")}, by: "g"},
	} {
		t.Run(name, func(t *testing.T) {
			var rivals []tektonv1.PipelineRun
			for _, rival := range c.rivals {
				rivals = append(rivals, *rival.Obj())
			}
			if by, _ := Decide(created("run", 1, "5").Obj(), rivals); by != c.by {
				t.Errorf("ended by %q, want %q", by, c.by)
			}
		})
	}
}

func TestNamesDoNotOrderTheRunsOfAnOutage(t *testing.T) {
	if by, _ := Decide(created("a", 1, "").Obj(), []tektonv1.PipelineRun{*created("z", 1, "").Obj()}); by != "" {
		t.Errorf("ended by %q, which may be older", by)
	}
}

func TestAnUncheckedCopyHasItsOwnKey(t *testing.T) {
	run := created("copy", 1, "").Annotation(tekton.ResolvedSupersedeAnnotation, "Finish/original").Label(tekton.UncheckedLabel, tekton.HoldTasksQueued)
	if key := RuleOf(run.Obj()).Key; key != "key" {
		t.Errorf("the key is %q", key)
	}
}
