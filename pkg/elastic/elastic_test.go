package elastic

import (
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func assignment(count int32) kueue.PodSetAssignment {
	return kueue.PodSetAssignment{
		Name: "main", Count: &count, Flavors: map[corev1.ResourceName]kueue.ResourceFlavorReference{corev1.ResourceCPU: "spot"},
		ResourceUsage: corev1.ResourceList{
			corev1.ResourceCPU:    *resource.NewMilliQuantity(250*int64(count), resource.DecimalSI),
			corev1.ResourceMemory: *resource.NewQuantity(int64(count)<<30, resource.BinarySI),
		},
	}
}

// holding returns a Workload of 10 Pods, with a floor of 2 and a step of 2.
func holding(count int32) (*kueue.Workload, Holding) {
	wl := &kueue.Workload{
		ObjectMeta: metav1.ObjectMeta{Name: "parent", UID: "parent"},
		Spec:       kueue.WorkloadSpec{PodSets: []kueue.PodSet{{Name: "main", Count: 10, Downscale: &kueue.PodSetDownscale{MinCount: 2, Step: new(int32(2))}}}},
		Status:     kueue.WorkloadStatus{Admission: &kueue.Admission{PodSetAssignments: []kueue.PodSetAssignment{assignment(count)}}},
	}
	return wl, Holdings(wl)[0]
}

func TestQuotaIsGivenBackOnlyWhenThePodsAreGone(t *testing.T) {
	g := gomega.NewWithT(t)
	wl, h := holding(10)
	h.RequestShrink(6, now)
	h.RequestShrink(8, now.Add(time.Hour))
	g.Expect(Limits(wl)).To(gomega.Equal(map[kueue.PodSetReference]int32{"main": 6}))
	g.Expect(h.ReclaimDeadline.Time).To(gomega.Equal(now.Add(5 * time.Minute)))
	g.Expect(CompleteShrinks(wl, map[kueue.PodSetReference]int32{"main": 7})).To(gomega.BeFalse())
	before := wl.DeepCopy()
	g.Expect(CompleteShrinks(wl, map[kueue.PodSetReference]int32{"main": 5})).To(gomega.BeTrue())
	g.Expect(*h.PodSetAssignment).To(gomega.BeComparableTo(assignment(6)))
	g.Expect(MadeRoom(before, wl)).To(gomega.BeTrue())
	g.Expect(Validate(wl, before)).To(gomega.BeEmpty())
}

func TestFold(t *testing.T) {
	for name, tc := range map[string]struct{ held, finished, granted, want int32 }{
		"all that was lost":            {held: 4, granted: 6, want: 10},
		"whole steps only":             {held: 4, granted: 3, want: 6},
		"into an empty PodSet":         {held: 0, granted: 5, want: 4},
		"a last part of a step":        {held: 0, finished: 9, granted: 1, want: 1},
		"no more than the job can use": {held: 4, finished: 4, granted: 6, want: 6},
	} {
		t.Run(name, func(t *testing.T) {
			g := gomega.NewWithT(t)
			wl, h := holding(tc.held)
			topUp := NewRegainingTopUp(wl, h, Lost(wl, h))
			topUp.UID, topUp.Status.Admission = "top-up", &kueue.Admission{PodSetAssignments: []kueue.PodSetAssignment{assignment(tc.granted)}}
			wl.Status.ReclaimablePods = []kueue.ReclaimablePod{{Name: "main", Count: tc.finished}}
			before := wl.DeepCopy()
			g.Expect(Folded(topUp, wl)).To(gomega.BeFalse())
			g.Expect(Fold(wl, h, topUp)).To(gomega.Equal(tc.want - tc.held))
			g.Expect(h.ResourceUsage).To(gomega.BeComparableTo(assignment(tc.want).ResourceUsage))
			g.Expect(Folded(topUp, wl)).To(gomega.BeTrue())
			g.Expect(Validate(wl, before)).To(gomega.BeEmpty())
		})
	}
}

func TestATopUpIsPinnedAndNamedValidly(t *testing.T) {
	g := gomega.NewWithT(t)
	wl, h := holding(4)
	wl.Name = strings.Repeat("a.", 126) + "a"
	topUp := NewRegainingTopUp(wl, h, 6)
	g.Expect(validation.IsDNS1123Subdomain(topUp.Name)).To(gomega.BeEmpty())
	g.Expect(AllowsFlavor(topUp, corev1.ResourceCPU, "spot")).To(gomega.BeTrue())
	g.Expect(AllowsFlavor(topUp, corev1.ResourceCPU, "on-demand")).To(gomega.BeFalse())
	g.Expect(AllowsFlavor(wl, corev1.ResourceCPU, "on-demand")).To(gomega.BeTrue())
	g.Expect(RoundToStep(topUp, []int32{5})).To(gomega.Equal([]int32{4}))
}

func TestValidate(t *testing.T) {
	for want, change := range map[string]func(Holding){
		"initialCount: Invalid value: 11":       func(h Holding) { h.PodSet.InitialCount = new(int32(11)) },
		"downscale.minCount: Invalid value: 11": func(h Holding) { h.PodSet.Downscale.MinCount = 11 },
		"partial admission cannot be combined":  func(h Holding) { h.PodSet.MinCount = new(int32(1)) },
		"busyCount: Invalid value: 7":           func(h Holding) { h.BusyCount = new(int32(7)) },
		"set and cleared together":              func(h Holding) { h.ReclaimTargetCount = new(int32(4)) },
		"between its floor (2)":                 func(h Holding) { h.RequestShrink(1, now) },
		"between its floor (5)":                 func(h Holding) { h.RequestShrink(4, now); h.BusyCount = new(int32(5)) },
		"only with a new foldedTopUp":           func(h Holding) { *h.PodSetAssignment = assignment(8) },
		"in proportion to count":                func(h Holding) { h.Count = new(int32(4)) },
		"flavors: Forbidden":                    func(h Holding) { h.Flavors[corev1.ResourceCPU] = "other" },
		"need a podSet with downscale":          func(h Holding) { h.PodSet.Downscale, h.BusyCount = nil, new(int32(1)) },
	} {
		t.Run(want, func(t *testing.T) {
			old, _ := holding(6)
			wl, h := holding(6)
			change(h)
			gomega.NewWithT(t).Expect(Validate(wl, old).ToAggregate()).To(gomega.MatchError(gomega.ContainSubstring(want)))
		})
	}
}

func TestOnlyACountThatHoldsNothingMayRise(t *testing.T) {
	for name, tc := range map[string]struct {
		edit    func(*kueue.Workload)
		allowed bool
	}{
		"with an initial count":    {func(*kueue.Workload) {}, true},
		"with none":                {func(wl *kueue.Workload) { wl.Spec.PodSets[0].InitialCount = nil }, false},
		"where all of it is held":  {func(wl *kueue.Workload) { wl.Status.Admission.PodSetAssignments[0].Count = nil }, false},
		"once Pods have gone back": {func(wl *kueue.Workload) { wl.Status.ReclaimablePods = []kueue.ReclaimablePod{{Name: "main", Count: 1}} }, false},
	} {
		old, h := holding(10)
		h.PodSet.InitialCount = new(int32(0))
		tc.edit(old)
		wl := old.DeepCopy()
		wl.Spec.PodSets[0].Count = 20
		allowed := PodSetsToCompare(wl, old)[0].Count == 20
		gomega.NewWithT(t).Expect(allowed).To(gomega.Equal(tc.allowed), name)
	}
}

func TestTheTasksOfABusyQueueShareAnUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := gomega.NewWithT(t)
		var updates TaskUpdates
		var count atomic.Int32
		notified := func(old, wl *kueue.Workload, seconds int) int32 {
			for range seconds {
				updates.Pass(old, wl, time.Now(), nil, func(_, _ *kueue.Workload) { count.Add(1) })
				time.Sleep(time.Second)
			}
			synctest.Wait()
			return count.Swap(0)
		}
		job, _ := holding(1)
		job.Status.Admission.ClusterQueue = "queue"
		run := job.DeepCopy()
		run.Spec.OwnTopUps = new(true)
		g.Expect(notified(run, run, 60)).To(gomega.BeEquivalentTo(60))
		g.Expect(notified(run, run, 70)).To(gomega.BeEquivalentTo(2))
		other := run.DeepCopy()
		other.Spec.QueueName = "other"
		g.Expect(notified(run, nil, 2) + notified(other, other, 2)).To(gomega.BeZero())
		g.Expect(notified(job, job, 2)).To(gomega.BeEquivalentTo(2))
		time.Sleep(lull)
		g.Expect(notified(nil, nil, 0)).To(gomega.BeEquivalentTo(2), "one for each LocalQueue")
		time.Sleep(slowPeriod)
		g.Expect(notified(run, run, 5)).To(gomega.BeEquivalentTo(5))
	})
}
