package hints

import (
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

func TestHints(t *testing.T) {
	created := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC)
	earlier := created.Add(-time.Hour)
	cases := map[string]struct {
		annotate  func(*kueue.Workload)
		wantPods  int64
		wantTime  time.Time
		wantFinal bool
	}{
		"none":           {func(*kueue.Workload) {}, 3, created, false},
		"all":            {func(wl *kueue.Workload) { SetPods(wl, "run", 2); SetQueuedAt(wl, earlier); SetFinalRequests(wl) }, 6, earlier, true},
		"no Pod":         {func(wl *kueue.Workload) { SetPods(wl, "run", 0) }, 0, created, false},
		"another PodSet": {func(wl *kueue.Workload) { SetPods(wl, "task", 0) }, 3, created, false},
		"malformed": {func(wl *kueue.Workload) {
			wl.Annotations = map[string]string{PodSetPodsAnnotation: "run=-1", QueuedAtAnnotation: "early", FinalRequestsAnnotation: "1"}
		}, 3, created, false},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			wl := &kueue.Workload{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)}}
			tc.annotate(wl)
			if pods, at, final := Pods(wl, "run", 3), QueuedAt(wl).Time, HasFinalRequests(wl); pods != tc.wantPods || !at.Equal(tc.wantTime) || final != tc.wantFinal {
				t.Errorf("got %d, %v, %t; want %d, %v, %t", pods, at, final, tc.wantPods, tc.wantTime, tc.wantFinal)
			}
		})
	}
}
