package audit

import (
	"testing"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"

	testingpod "sigs.k8s.io/kueue/pkg/util/testingjobs/pod"
)

func TestMostAtOnce(t *testing.T) {
	const never = 0
	at := func(second int64) time.Time {
		if second == never {
			return time.Time{}
		}
		return time.Unix(second, 0)
	}
	pod := func(run string, from, to int64) Pod {
		return Pod{Pod: testingpod.MakePod("pod", "ns").Label(pipeline.PipelineRunLabelKey, run).Obj(), Schedulable: at(from), Ended: at(to)}
	}
	for name, tc := range map[string]struct {
		pods []Pod
		want int
	}{
		"one group starts as another ends":       {[]Pod{pod("a", 1, 2), pod("b", 2, 3)}, 1},
		"a group's Pods count once":              {[]Pod{pod("a", 1, 3), pod("a", 2, 4)}, 1},
		"a group counts between its Pods":        {[]Pod{pod("a", 5, 6), pod("b", 3, 4), pod("a", 1, 2)}, 2},
		"a short Pod does not end a long one":    {[]Pod{pod("a", 1, 9), pod("a", 2, 3), pod("b", 4, 5)}, 2},
		"a live Pod comes before one that ended": {[]Pod{pod("a", 1, never), pod("a", 2, 3), pod("b", 4, 5)}, 2},
		"a live Pod comes after one that ended":  {[]Pod{pod("a", 1, 2), pod("a", 3, never), pod("b", 4, 5)}, 2},
		"a Pod has no group":                     {[]Pod{pod("a", 1, 3), pod("", 2, 4)}, 1},
		"a Pod was never schedulable":            {[]Pod{pod("a", 1, 3), pod("b", never, never)}, 1},
		"Pods had ended when first seen":         {[]Pod{pod("a", 1, 1), pod("b", 2, 2), pod("a", 3, 3), pod("b", 4, 4)}, 0},
	} {
		t.Run(name, func(t *testing.T) {
			spans := Spans(tc.pods, Pod.Run)
			if got := MostAtOnce(spans); got != tc.want {
				t.Errorf("got %d, want %d, from %v", got, tc.want, spans)
			}
		})
	}
}
