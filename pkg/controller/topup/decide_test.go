package topup

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func admit(wl *utiltestingapi.WorkloadWrapper, count int32) {
	assignment := utiltestingapi.MakePodSetAssignment(kueue.DefaultPodSetName).Assignment(corev1.ResourceCPU, "spot", "8").Count(count).Obj()
	wl.ReserveQuotaAt(utiltestingapi.MakeAdmission("queue").PodSets(assignment).Obj(), now).AdmittedAt(true, now)
}

// state is a Workload that holds 8 of its 10 Pods, and the top-up for the rest.
type action = elasticity.Action

const leave, create, fold, remove = elasticity.Leave, elasticity.Create, elasticity.Fold, elasticity.Remove

type state struct {
	parent, topUp *utiltestingapi.WorkloadWrapper
	elastic.Holding
}

func newState() *state {
	s := &state{parent: utiltestingapi.MakeWorkload("parent", "ns").UID("parent").PodSets(
		kueue.PodSet{Name: kueue.DefaultPodSetName, Count: 10, Downscale: &kueue.PodSetDownscale{}})}
	admit(s.parent, 8)
	s.Holding = elastic.Holdings(s.parent.Obj())[0]
	s.topUp = &utiltestingapi.WorkloadWrapper{Workload: *elastic.NewRegainingTopUp(s.parent.Obj(), s.Holding, 2)}
	admit(s.topUp.UID("top-up"), 2)
	return s
}

func TestDecide(t *testing.T) {
	for name, tc := range map[string]struct {
		change func(*state)
		// The actions with no top-up, with one that waits, and with one that is admitted.
		want [3]action
	}{
		"shrunk":    {func(*state) {}, [3]action{create, leave, fold}},
		"shrinking": {func(s *state) { s.RequestShrink(7, now) }, [3]action{leave, remove, remove}},
		"folded":    {func(s *state) { elastic.Fold(s.parent.Obj(), s.Holding, s.topUp.Obj()) }, [3]action{leave, remove, remove}},
		"evicted":   {func(s *state) { s.parent.EvictedAt(now) }, [3]action{leave, remove, remove}},
		"finished":  {func(s *state) { s.parent.Finished() }, [3]action{leave, remove, remove}},
		"admitted again": {
			func(s *state) { s.parent.SchedulingStatsEviction(kueue.WorkloadSchedulingStatsEviction{Count: 1}) }, [3]action{create, remove, remove},
		},
		"priority changed": {func(s *state) { s.parent.Priority(5) }, [3]action{create, remove, fold}},
		"priority boosted": {func(s *state) { s.parent.Annotation(constants.PriorityBoostAnnotationKey, "-5") }, [3]action{create, remove, fold}},
		"needs fewer Pods": {
			func(s *state) { s.parent.ReclaimablePods(kueue.ReclaimablePod{Name: s.Name, Count: 1}) }, [3]action{create, remove, fold},
		},
		"top-up evicted": {func(s *state) { s.topUp.EvictedAt(now) }, [3]action{create, leave, remove}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newState()
			tc.change(s)
			waiting := s.topUp.DeepCopy()
			waiting.Status = kueue.WorkloadStatus{}
			for i, topUp := range []*kueue.Workload{nil, waiting, s.topUp.Obj()} {
				if got := decide(s.parent.Obj(), 0, topUp, true); got != tc.want[i] {
					t.Errorf("case %d: got action %d, want %d", i, got, tc.want[i])
				}
				if got := decide(s.parent.Obj(), 0, topUp, false); (got == remove) != (topUp != nil) || got == create {
					t.Errorf("case %d with the gate off: got action %d", i, got)
				}
			}
		})
	}
}

func TestAJobHasItsWholeTimeoutAfterAnOutage(t *testing.T) {
	s := newState()
	s.ReclaimTargetCount, s.ReclaimDeadline = new(int32(7)), &metav1.Time{Time: now}
	for started, want := range map[time.Time]time.Time{now.Add(-time.Hour): now, now.Add(time.Hour): now.Add(65 * time.Minute)} {
		if _, got := nextDeadline(s.parent.Obj(), started); !got.Equal(want) {
			t.Errorf("with the manager started at %s, the deadline is %s, want %s", started, got, want)
		}
	}
}
