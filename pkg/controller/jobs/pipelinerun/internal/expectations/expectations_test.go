package expectations

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingpod "sigs.k8s.io/kueue/pkg/util/testingjobs/pod"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestCorrectPods(t *testing.T) {
	ungated := testingpod.MakePod("pod", "ns").UID("pod")
	gated := ungated.Clone().Gate(tekton.SchedulingGate)
	for name, tc := range map[string]struct {
		stored      *corev1.Pod
		wantUngated bool
	}{
		"the write took effect":          {stored: ungated.Obj(), wantUngated: true},
		"the write failed":               {stored: gated.Obj()},
		"the Pod is gone":                {stored: &corev1.Pod{}},
		"another Pod has taken its name": {stored: ungated.Clone().UID("other").Obj()},
	} {
		w, cached := New(), []corev1.Pod{*gated.Clone().Obj()}
		w.WillUngate(&cached[0])
		if err := w.CorrectPods(func(*corev1.Pod) (*corev1.Pod, error) { return tc.stored, nil }, cached); err != nil {
			t.Fatal(err)
		}
		if got, remembered := len(cached[0].Spec.SchedulingGates) == 0, w.ungatedPods.Len() > 0; got != tc.wantUngated || remembered != tc.wantUngated {
			t.Errorf("%s: ungated: %t, remembered: %t, want both %t", name, got, remembered, tc.wantUngated)
		}
	}
}

func TestANewTopUpIsAwaitedUntilItIsSeen(t *testing.T) {
	old, fresh := kueue.Workload{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "old"}}, kueue.Workload{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "fresh"}}
	for name, tc := range map[string]struct {
		cached      []kueue.Workload
		after       time.Duration
		wantSeen    int
		wantAwaited bool
	}{
		"the cache has the one that it replaces": {cached: []kueue.Workload{old}, wantAwaited: true},
		"the cache has neither":                  {wantAwaited: true},
		"the cache has it":                       {cached: []kueue.Workload{fresh}, wantSeen: 1},
		"it was deleted unseen":                  {after: Timeout},
	} {
		w := New()
		w.DeletedTopUp(&old)
		w.CreatedTopUp(&fresh, now)
		if seen := w.CorrectTopUps(tc.cached, now.Add(tc.after)); len(seen) != tc.wantSeen || w.AwaitsTopUp(&fresh) != tc.wantAwaited {
			t.Errorf("%s: %d are seen and awaited is %t, want %d and %t", name, len(seen), w.AwaitsTopUp(&fresh), tc.wantSeen, tc.wantAwaited)
		}
	}
}

func TestAwaitsWorkload(t *testing.T) {
	at := func(version string) *kueue.Workload {
		return &kueue.Workload{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
	}
	for name, tc := range map[string]struct {
		writes Writes
		cached *kueue.Workload
		want   bool
	}{
		"a new run":                   {},
		"after a restart":             {cached: at("9")},
		"older than our write":        {writes: Writes{workloadVersion: "10"}, cached: at("9"), want: true},
		"our write":                   {writes: Writes{workloadVersion: "10"}, cached: at("10")},
		"just created":                {writes: Writes{workloadCreated: now}, want: true},
		"created, and deleted unseen": {writes: Writes{workloadCreated: now.Add(-time.Minute)}},
	} {
		if got := tc.writes.AwaitsWorkload(tc.cached, now); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}
