package claims

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

func TestKeepsOut(t *testing.T) {
	victimOf := func(uid string, status metav1.ConditionStatus) *utiltestingapi.WorkloadWrapper {
		return utiltestingapi.MakeWorkload("victim", "ns").Condition(metav1.Condition{
			Type: kueue.WorkloadEvicted, Status: status, Reason: kueue.WorkloadEvictedByPreemption,
			Message: "Preempted to accommodate a workload (UID: " + uid + ", JobUID: job)",
		})
	}
	const place = "2026-01-01T00:00:00Z"
	cases := map[string]struct {
		wl   *utiltestingapi.WorkloadWrapper
		want bool
	}{
		"its victim":                    {wl: victimOf("a", metav1.ConditionTrue), want: true},
		"another preemptor's victim":    {wl: victimOf("ab", metav1.ConditionTrue)},
		"a victim that has come back":   {wl: victimOf("a", metav1.ConditionFalse)},
		"a Workload that was never hit": {wl: utiltestingapi.MakeWorkload("new", "ns")},
		"a child":                       {wl: victimOf("a", metav1.ConditionTrue).Annotation(hints.QueuedAtAnnotation, place)},
		"a run whose place is its own": {
			wl:   victimOf("a", metav1.ConditionTrue).Annotation(hints.QueuedAtAnnotation, place).Annotation(hints.OwnPlaceAnnotation, "true"),
			want: true,
		},
	}
	claim := OfDeferred(Entry{Info: workload.NewInfo(utiltestingapi.MakeWorkload("preemptor", "ns").UID("a").Obj())})
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			if got := claim.keepsOut(tc.wl.Obj()); got != tc.want {
				t.Errorf("keepsOut() = %v, want %v", got, tc.want)
			}
		})
	}
}
