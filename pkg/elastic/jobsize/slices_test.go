package jobsize

import (
	"testing"
	"time"

	"github.com/onsi/gomega"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// scaler is a job whose autoscaler wants some of the Pods that it may have.
type scaler struct {
	pairs
	wanted *int32
}

func (s *scaler) PodLabelSelector() string { return "" }

func (s *scaler) ScalablePodSets() []PodSet {
	podSets := s.pairs.ScalablePodSets()
	podSets[0].Wanted = s.wanted
	return podSets
}

func TestLowerToWanted(t *testing.T) {
	owner := func(wanted *int32, ceiling int32) PodOwner {
		s := &scaler{pairs: pairs{pods: 10}, wanted: wanted}
		Resize(s, map[kueue.PodSetReference]int32{"main": ceiling}, time.Now())
		return s
	}
	for name, tc := range map[string]struct {
		owners []PodOwner
		target *int32
		want   int32
	}{
		"fewer are wanted":                   {owners: []PodOwner{owner(new(int32(4)), 6)}, want: 4},
		"all under a lowered ceiling":        {owners: []PodOwner{owner(new(int32(6)), 6)}, want: 8},
		"the ceiling is back":                {owners: []PodOwner{owner(new(int32(6)), 10)}, want: 6},
		"more are wanted":                    {owners: []PodOwner{owner(new(int32(10)), 10)}, want: 8},
		"the larger of two owners counts":    {owners: []PodOwner{owner(new(int32(4)), 6), owner(new(int32(2)), 6)}, want: 4},
		"one of two owners is at its limit":  {owners: []PodOwner{owner(new(int32(6)), 6), owner(new(int32(2)), 6)}, want: 8},
		"there is no autoscaler":             {owners: []PodOwner{owner(nil, 6)}, want: 8},
		"the scheduler waits for the shrink": {owners: []PodOwner{owner(new(int32(4)), 6)}, target: new(int32(6)), want: 8},
	} {
		t.Run(name, func(t *testing.T) {
			wl := &kueue.Workload{
				Spec:   kueue.WorkloadSpec{PodSets: []kueue.PodSet{{Name: "main", Count: 8, Downscale: &kueue.PodSetDownscale{}}}},
				Status: kueue.WorkloadStatus{Admission: &kueue.Admission{PodSetAssignments: []kueue.PodSetAssignment{{Name: "main", ReclaimTargetCount: tc.target}}}},
			}
			g := gomega.NewWithT(t)
			g.Expect(lowerToWanted(wl, tc.owners)).To(gomega.Equal(tc.want != 8))
			g.Expect(wl.Spec.PodSets[0].Count).To(gomega.Equal(tc.want))
		})
	}
}
