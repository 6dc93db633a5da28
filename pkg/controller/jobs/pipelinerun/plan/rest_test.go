package plan

import (
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"
)

func TestRest(t *testing.T) {
	for name, tc := range map[string]struct {
		done, underWay int
		want           time.Duration
	}{
		"a queued run":            {},
		"the end of a long chain": {done: 126, underWay: 1, want: 5 * time.Millisecond},
		"a wide run":              {underWay: 40, want: 200 * time.Millisecond},
		"a large matrix":          {underWay: 256, want: 400 * time.Millisecond},
	} {
		s := &State{TaskRuns: make([]tektonv1.TaskRun, tc.done+tc.underWay)}
		for i := range tc.done {
			s.TaskRuns[i].Status.SetCondition(&apis.Condition{Type: apis.ConditionSucceeded, Status: corev1.ConditionTrue})
		}
		if got := Rest(s); got != tc.want {
			t.Errorf("%s rests for %v, want %v", name, got, tc.want)
		}
	}
}
