package minruntime

import (
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	clocktesting "k8s.io/utils/clock/testing"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/scheduler/flavorassigner"
	"sigs.k8s.io/kueue/pkg/scheduler/preemption"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

var start = time.Unix(1e9, 0)

func at(second int) time.Time { return start.Add(time.Duration(second) * time.Second) }

// admitted holds 2 Pods of 1 CPU from a second on.
func admitted(name string, queue kueue.ClusterQueueReference, since int, change func(*kueue.PodSetAssignment)) *kueue.Workload {
	podSet := utiltestingapi.MakePodSet(kueue.DefaultPodSetName, 2).Request(corev1.ResourceCPU, "1").Obj()
	podSet.Downscale = &kueue.PodSetDownscale{}
	assignment := utiltestingapi.MakePodSetAssignment(podSet.Name).Assignment(corev1.ResourceCPU, "any", "2").Count(2).Obj()
	if change != nil {
		change(&assignment)
	}
	return utiltestingapi.MakeWorkload(name, "ns").Priority(int32(since)).PodSets(*podSet).ReserveQuotaAt(utiltestingapi.MakeAdmission(queue).PodSets(assignment).Obj(), at(since)).Obj()
}

// owner wants 1 CPU of a full cohort, and spares borrowers for 60 s.
type owner struct {
	*Guard
	t     *testing.T
	clock *clocktesting.FakeClock
	info  *workload.Info
	woken int
}

func newOwner(t *testing.T) *owner {
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	o := &owner{t: t, clock: clocktesting.NewFakeClock(start), info: workload.NewInfo(utiltestingapi.MakeWorkload("owner", "ns").UID("owner").Priority(1000).Request(corev1.ResourceCPU, "1").Obj())}
	o.Guard, o.info.ClusterQueue = New(nil, o.clock), "owner"
	o.wake = func(sets.Set[kueue.ClusterQueueReference]) { o.woken++ }
	return o
}

func (o *owner) victims(second int, minimum int32, holders ...*kueue.Workload) (names []string) {
	g, cache := gomega.NewWithT(o.t), schdcache.New(utiltesting.NewFakeClient())
	o.clock.SetTime(at(second))
	o.step()
	cache.AddOrUpdateResourceFlavor(logr.Discard(), utiltestingapi.MakeResourceFlavor("any").Obj())
	for name, cpus := range map[string]int{"owner": 2 * len(holders), "borrower": 0} {
		g.Expect(cache.AddClusterQueue(o.t.Context(), utiltestingapi.MakeClusterQueue(name).Cohort("all").
			ResourceGroup(*utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, fmt.Sprint(cpus)).Obj()).
			Preemption(kueue.ClusterQueuePreemption{ReclaimWithinCohort: kueue.PreemptionPolicyAny, WithinClusterQueue: kueue.PreemptionPolicyLowerPriority, ReclaimMinRuntimeSeconds: &minimum}).Obj())).To(gomega.Succeed())
	}
	for _, wl := range holders {
		cache.AddOrUpdateWorkload(logr.Discard(), wl)
	}
	snapshot, err := cache.Snapshot(o.t.Context())
	g.Expect(err).NotTo(gomega.HaveOccurred())
	assignment := flavorassigner.Assignment{PodSets: []flavorassigner.PodSetAssignment{{
		Name: kueue.DefaultPodSetName, Count: 1, Flavors: flavorassigner.ResourceAssignment{corev1.ResourceCPU: {Name: "any", Mode: flavorassigner.Preempt}},
	}}}
	for _, target := range o.GetTargets(o.t.Context(), preemption.New(nil, workload.Ordering{}, nil, nil, false, o.clock, nil, nil, nil), o.info, assignment, snapshot) {
		names = append(names, target.WorkloadInfo.Obj.Name)
	}
	g.Expect(len(snapshot.ClusterQueue("owner").Workloads) + len(snapshot.ClusterQueue("borrower").Workloads)).To(gomega.Equal(len(holders)))
	return names
}

func grownAt(second int) func(*kueue.PodSetAssignment) {
	return func(a *kueue.PodSetAssignment) { a.GrownAt = &metav1.Time{Time: at(second)} }
}

func TestWhoIsSpared(t *testing.T) {
	for name, tc := range map[string]struct {
		holders []*kueue.Workload
		minimum int32
		want    []string
	}{
		"off":            {[]*kueue.Workload{admitted("a", "borrower", 0, nil)}, 0, []string{"a"}},
		"just started":   {[]*kueue.Workload{admitted("a", "borrower", -59, nil)}, 60, nil},
		"long ago":       {[]*kueue.Workload{admitted("a", "borrower", -61, nil)}, 60, []string{"a"}},
		"just come back": {[]*kueue.Workload{admitted("a", "borrower", -500, grownAt(-5))}, 60, nil},
		"another is not": {[]*kueue.Workload{admitted("a", "borrower", -500, grownAt(-5)), admitted("b", "borrower", -100, nil)}, 60, []string{"b"}},
		"its own queue":  {[]*kueue.Workload{admitted("a", "owner", 0, nil)}, 60, []string{"a"}},
		"idle quota":     {[]*kueue.Workload{admitted("a", "borrower", 0, func(a *kueue.PodSetAssignment) { a.IdleCount = new(int32(1)) })}, 60, []string{"a"}},
	} {
		t.Run(name, func(t *testing.T) {
			o, g := newOwner(t), gomega.NewWithT(t)
			g.Expect(o.victims(0, tc.minimum, tc.holders...)).To(gomega.Equal(tc.want))
			if note := o.Note(o.info.Obj); (note != "") != (tc.want == nil) {
				t.Errorf("the note is %q", note)
			}
		})
	}
}

func TestTheOwnerWaitsNoLongerThanTheMinimum(t *testing.T) {
	o, g := newOwner(t), gomega.NewWithT(t)
	g.Expect(o.victims(0, 60, admitted("a", "borrower", -30, nil))).To(gomega.BeEmpty())
	g.Expect(o.victims(30, 60, admitted("a", "borrower", -30, nil))).To(gomega.BeEmpty())
	g.Expect(o.woken).To(gomega.BeZero())
	g.Expect(o.victims(31, 60, admitted("a", "borrower", -30, grownAt(31)))).To(gomega.BeEmpty())
	g.Expect(o.woken).To(gomega.Equal(1))
	g.Expect(o.victims(60, 60, admitted("a", "borrower", -30, grownAt(59)))).To(gomega.ConsistOf("a"))
	g.Expect(o.woken).To(gomega.Equal(2))
	o.Forget(o.info.Obj)
	g.Expect(o.victims(61, 60, admitted("a", "borrower", -30, grownAt(59)))).To(gomega.BeEmpty())
}
