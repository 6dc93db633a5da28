package starvation

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// run holds CPUs for itself and for a task.
func run(minutesOld, own, task int) *kueue.Workload {
	name := fmt.Sprint("run-", minutesOld)
	assignment := func(name kueue.PodSetReference, cpus int) kueue.PodSetAssignment {
		return utiltestingapi.MakePodSetAssignment(name).Assignment(corev1.ResourceCPU, "any", fmt.Sprint(cpus)).Obj()
	}
	return utiltestingapi.MakeWorkload(name, "ns").UID(types.UID(name)).Creation(now.Add(-time.Duration(minutesOld)*time.Minute)).
		Annotation(elasticapi.OwnTopUpsAnnotation, "true").
		PodSets(kueue.PodSet{Name: "own", Count: 1}, kueue.PodSet{Name: "task", Count: 1, Downscale: &kueue.PodSetDownscale{}}).
		ReserveQuotaAt(utiltestingapi.MakeAdmission("queue").PodSets(assignment("own", own), assignment("task", task)).Obj(), now).Obj()
}

func pending(wl *kueue.Workload) *workload.Info {
	return &workload.Info{Obj: wl, ClusterQueue: "queue"}
}

func topUp(parent *kueue.Workload, age time.Duration) *workload.Info {
	wl := elastic.NewTopUp(parent, &parent.Spec.PodSets[1], 1, elasticapi.TopUpReady, nil)
	wl.CreationTimestamp = metav1.NewTime(now.Add(-age))
	return pending(wl)
}

func TestTracker(t *testing.T) {
	job := run(1, 2, 0)
	job.Annotations = nil
	cpu := resources.FlavorResource{Flavor: "any", Resource: corev1.ResourceCPU}
	cases := map[string]struct {
		// holder is in the way of a top-up for all 4 CPUs, whose run is 5 minutes old.
		holder *kueue.Workload
		waited time.Duration
		// want says who is held back: a new run, a younger run's task, and an older run's task.
		want [3]bool
	}{
		"a younger run's task":      {run(1, 0, 2), Patience, [3]bool{true, true, false}},
		"a younger run's assistant": {run(1, 1, 1), Patience, [3]bool{true, false, false}},
		"a short wait":              {run(1, 0, 2), Patience - time.Second, [3]bool{}},
		"an older run":              {run(9, 0, 2), Patience, [3]bool{}},
		"a job":                     {job, Patience, [3]bool{}},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			ctx, log := utiltesting.ContextWithLog(t)
			cache := schdcache.New(utiltesting.NewFakeClient())
			cache.AddOrUpdateResourceFlavor(log, utiltestingapi.MakeResourceFlavor("any").Obj())
			queue := utiltestingapi.MakeClusterQueue("queue").ResourceGroup(*utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, "4").Obj())
			if err := cache.AddClusterQueue(ctx, queue.Obj()); err != nil {
				t.Fatal(err)
			}
			cache.AddOrUpdateWorkload(log, tc.holder)
			snapshot, err := cache.Snapshot(ctx)
			if err != nil {
				t.Fatal(err)
			}
			all := resources.FlavorResourceQuantities{cpu: resources.NewAmount(4000)}
			var tracker Tracker
			tracker.Note(log, topUp(run(5, 0, 0), tc.waited), snapshot, now, func() resources.FlavorResourceQuantities {
				if snapshot.ClusterQueue("queue").Available(cpu).Cmp(all[cpu]) < 0 {
					return nil
				}
				return all
			})
			heldBack := func() (held [3]bool) {
				for i, wl := range []*workload.Info{pending(run(0, 0, 0)), topUp(run(2, 0, 0), 0), topUp(run(7, 0, 0), 0)} {
					held[i] = tracker.Objection(log, wl, all) != ""
				}
				return held
			}
			if got := heldBack(); got != tc.want {
				t.Errorf("held back: %v, want %v", got, tc.want)
			}
			tracker.Prune("queue", func(*kueue.Workload) bool { return false })
			if got := heldBack(); got != [3]bool{} {
				t.Errorf("held back after the top-up has gone: %v", got)
			}
		})
	}
}
