package partial_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"

	config "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/scheduler/flavorassigner"
	"sigs.k8s.io/kueue/pkg/scheduler/preemption"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

const (
	cpu = corev1.ResourceCPU
	gpu = corev1.ResourceName("example.com/gpu")
)

var (
	ctx         = logr.NewContext(context.Background(), logr.Discard())
	now         = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
	flavorNames = []kueue.ResourceFlavorReference{"a", "b"}
	noObjects   = utiltesting.NewFakeClient()
)

// world is a cluster, and a Workload that wants room in it.
type world struct {
	cohorts   []*kueue.Cohort
	queues    []*kueue.ClusterQueue
	admitted  []*kueue.Workload
	preemptor *kueue.Workload
	fair      bool
}

type pods struct {
	count, cpu, gpu int64
	downscale       *kueue.PodSetDownscale
	// target is that of an earlier request to shrink.
	target *int32
}

func quantities(cpus, gpus int64) corev1.ResourceList {
	return corev1.ResourceList{cpu: *resource.NewQuantity(cpus, resource.DecimalSI), gpu: *resource.NewQuantity(gpus, resource.DecimalSI)}
}

func makeWorkload(name string, queue kueue.ClusterQueueReference, flavor kueue.ResourceFlavorReference, priority int32, sets ...pods) *kueue.Workload {
	admission := &kueue.Admission{ClusterQueue: queue}
	var podSets []kueue.PodSet
	for i, set := range sets {
		podSet := utiltestingapi.MakePodSet(kueue.PodSetReference(fmt.Sprint("set", i)), int(set.count)).Obj()
		podSet.Template.Spec.Containers[0].Resources.Requests, podSet.Downscale = quantities(set.cpu, set.gpu), set.downscale
		podSets = append(podSets, *podSet)
		admission.PodSetAssignments = append(admission.PodSetAssignments, kueue.PodSetAssignment{
			Name: podSet.Name, Count: &podSet.Count, ReclaimTargetCount: set.target, ResourceUsage: quantities(set.cpu*set.count, set.gpu*set.count),
			Flavors: map[corev1.ResourceName]kueue.ResourceFlavorReference{cpu: flavor, gpu: flavor},
		})
	}
	return utiltestingapi.MakeWorkload(name, "ns").UID(types.UID(name)).Priority(priority).PodSets(podSets...).ReserveQuotaAt(admission, now).Obj()
}

func makeQueue(name string, cohort kueue.CohortReference, cpus, gpus int) *kueue.ClusterQueue {
	var quotas []kueue.FlavorQuotas
	for _, flavor := range flavorNames {
		quotas = append(quotas, *utiltestingapi.MakeFlavorQuotas(string(flavor)).Resource(cpu, fmt.Sprint(cpus)).Resource(gpu, fmt.Sprint(gpus)).Obj())
	}
	return utiltestingapi.MakeClusterQueue(name).Cohort(cohort).ResourceGroup(quotas...).Preemption(kueue.ClusterQueuePreemption{
		WithinClusterQueue: kueue.PreemptionPolicyLowerPriority, ReclaimWithinCohort: kueue.PreemptionPolicyAny,
	}).Obj()
}

func (w *world) snapshot(t testing.TB) *schdcache.Snapshot {
	t.Helper()
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	cache := schdcache.New(noObjects)
	for _, flavor := range flavorNames {
		cache.AddOrUpdateResourceFlavor(logr.Discard(), utiltestingapi.MakeResourceFlavor(string(flavor)).Obj())
	}
	for _, cohort := range w.cohorts {
		must(cache.AddOrUpdateCohort(cohort))
	}
	for _, queue := range w.queues {
		must(cache.AddClusterQueue(ctx, queue))
	}
	for _, wl := range w.admitted {
		cache.AddOrUpdateWorkload(logr.Discard(), wl)
	}
	snapshot, err := cache.Snapshot(ctx)
	must(err)
	return snapshot
}

// chooser returns Kueue's choice of victims as a function, so that a benchmark can time it alone.
func (w *world) chooser(snapshot *schdcache.Snapshot) func() []*preemption.Target {
	info := workload.NewInfo(w.preemptor)
	total := info.TotalRequests[0]
	assignment := flavorassigner.PodSetAssignment{Name: total.Name, Count: total.Count, Flavors: flavorassigner.ResourceAssignment{}}
	for fr, amount := range info.Usage().Quota {
		assignment.Flavors[fr.Resource] = &flavorassigner.FlavorAssignment{Name: fr.Flavor, Mode: flavorassigner.Fit}
		if !roomFor(snapshot.ClusterQueue(info.ClusterQueue), fr, amount) {
			assignment.Flavors[fr.Resource].Mode = flavorassigner.Preempt
		}
	}
	var fairSharing *config.FairSharing
	if w.fair {
		fairSharing = &config.FairSharing{}
	}
	preemptor := preemption.New(nil, workload.Ordering{}, nil, fairSharing, false, clocktesting.NewFakeClock(now), nil, nil, nil)
	return func() []*preemption.Target {
		return preemptor.GetTargets(ctx, *info, flavorassigner.Assignment{PodSets: []flavorassigner.PodSetAssignment{assignment}}, snapshot)
	}
}

func roomFor(queue *schdcache.ClusterQueueSnapshot, fr resources.FlavorResource, amount resources.Amount) bool {
	return amount.Int64() == 0 || amount.Cmp(queue.Available(fr)) <= 0
}

// choose describes the victims: each one's name leads to "evicted", or to the new counts of its PodSets.
func (w *world) choose(t testing.TB) map[string]string {
	t.Helper()
	victims := map[string]string{}
	for _, target := range w.chooser(w.snapshot(t))() {
		victims[target.WorkloadInfo.Obj.Name] = "evicted"
		if targets := target.WorkloadInfo.Partial.Targets; targets != nil {
			victims[target.WorkloadInfo.Obj.Name] = fmt.Sprint(targets)[len("map"):]
		}
	}
	return victims
}
