package plan

import (
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestDelayedPlace(t *testing.T) {
	at := func(seconds int64) *metav1.Time { return new(metav1.Unix(seconds, 0)) }
	for name, tc := range map[string]struct {
		now       int64
		delay     time.Duration
		own, want *metav1.Time
	}{
		"no delay":                               {now: 102},
		"however soon the run is sized":          {now: 102, delay: time.Minute, want: at(160)},
		"a run that could not be queued at once": {now: 500, delay: time.Minute, want: at(560)},
		"a run that has a place":                 {now: 500, delay: time.Minute, own: at(200), want: at(260)},
	} {
		s := &State{Now: at(tc.now).Time, Run: &tektonv1.PipelineRun{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: *at(100)}}}
		gomega.NewWithT(t).Expect(DelayedPlace(s, tc.own, tc.delay)).To(gomega.Equal(tc.want), name)
	}
}
