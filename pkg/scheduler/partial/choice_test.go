package partial_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/features"
)

func flag(minCount, order, step int32) *kueue.PodSetDownscale {
	return &kueue.PodSetDownscale{MinCount: minCount, Order: order, Step: &step}
}

func borrower(name string, priority int32, sets ...pods) *kueue.Workload {
	return makeWorkload(name, "borrower", "a", priority, sets...)
}

// reclaim is a world in which an owner wants some of its CPUs back.
func reclaim(quota int, want int64, fair bool, admitted ...*kueue.Workload) *world {
	return &world{
		queues:   []*kueue.ClusterQueue{makeQueue("owner", "all", quota, 10), makeQueue("borrower", "all", 0, 0)},
		admitted: admitted, preemptor: makeWorkload("preemptor", "owner", "a", 0, pods{count: want, cpu: 1}), fair: fair,
	}
}

func TestChoice(t *testing.T) {
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	five, shrinkableFive := pods{count: 5, cpu: 1}, pods{count: 5, cpu: 1, downscale: flag(1, 0, 1)}
	busy := borrower("job", 0, pods{count: 10, cpu: 1, downscale: flag(0, 0, 1)})
	busy.Status.Admission.PodSetAssignments[0].BusyCount = new(int32(9))
	idle := borrower("z-idle", 1, pods{count: 3, cpu: 1, downscale: flag(0, 1, 1)}, pods{count: 2, cpu: 1, downscale: flag(0, 0, 1)})
	idle.Status.Admission.PodSetAssignments[0].IdleCount = new(int32(2))
	cases := map[string]struct {
		admitted []*kueue.Workload
		want     int64
		victims  map[string]string
	}{
		"takes only what is needed":  {[]*kueue.Workload{borrower("job", 0, five, shrinkableFive)}, 2, map[string]string{"job": "[set1:3]"}},
		"rounds up to a step":        {[]*kueue.Workload{borrower("job", 0, pods{count: 10, cpu: 1, downscale: flag(0, 0, 4)})}, 5, map[string]string{"job": "[set0:2]"}},
		"evicts past the floor":      {[]*kueue.Workload{borrower("job", 0, five, shrinkableFive)}, 5, map[string]string{"job": "evicted"}},
		"takes busy Pods as a floor": {[]*kueue.Workload{busy}, 2, map[string]string{"job": "evicted"}},
		"takes idle quota first, whoever holds it": {
			[]*kueue.Workload{borrower("job", 0, shrinkableFive), idle}, 3, map[string]string{"z-idle": "[set0:1]", "job": "[set0:4]"},
		},
		"breaks ties to the later PodSet": {
			[]*kueue.Workload{borrower("job", 0, shrinkableFive, shrinkableFive)}, 5, map[string]string{"job": "[set0:4 set1:1]"},
		},
		"starts with the lowest order": {
			[]*kueue.Workload{borrower("job", 0, shrinkableFive, pods{count: 5, cpu: 1, downscale: flag(1, 1, 1)})}, 2, map[string]string{"job": "[set0:3]"},
		},
		"skips a PodSet that frees nothing needed": {
			[]*kueue.Workload{borrower("job", 0, five, shrinkableFive, pods{count: 2, gpu: 1, downscale: flag(0, -1, 1)})}, 1, map[string]string{"job": "[set1:4]"},
		},
		"spares a rigid Workload of the same priority": {
			[]*kueue.Workload{borrower("a-rigid", 0, five), borrower("job", 0, shrinkableFive)}, 4, map[string]string{"job": "[set0:1]"},
		},
		"evicts a rigid Workload of lower priority": {
			[]*kueue.Workload{borrower("rigid", -1, five), borrower("job", 0, shrinkableFive)}, 1, map[string]string{"rigid": "evicted"},
		},
		"gives steps back when an eviction is needed anyway": {
			[]*kueue.Workload{borrower("a-rigid", 0, five), borrower("job", 0, shrinkableFive)}, 6, map[string]string{"a-rigid": "evicted", "job": "[set0:4]"},
		},
		"counts on Pods that are leaving": {
			[]*kueue.Workload{borrower("job", 0, pods{count: 10, cpu: 1, downscale: flag(0, 0, 1), target: new(int32(8))})}, 2, map[string]string{"job": "[]"},
		},
		"takes nothing if the preemptor would not fit": {
			[]*kueue.Workload{makeWorkload("own", "owner", "a", 0, five), borrower("job", 0, shrinkableFive)}, 6, map[string]string{},
		},
	}
	for name, tc := range cases {
		for _, fair := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, fair sharing %t", name, fair), func(t *testing.T) {
				if diff := cmp.Diff(tc.victims, reclaim(10, tc.want, fair, tc.admitted...).choose(t)); diff != "" {
					t.Errorf("victims (-want,+got):\n%s", diff)
				}
			})
		}
	}
}

// BenchmarkVictimChoice frees a twentieth of the quota that 1,000 candidates borrow. With the gate off, upstream's code chooses.
func BenchmarkVictimChoice(b *testing.B) {
	const candidates, rounds = 1000, 101
	for name, fair := range map[string]bool{"classical": false, "fair": true} {
		b.Run(name, func(b *testing.B) {
			fastest := func(count int64, downscale *kueue.PodSetDownscale) float64 {
				features.SetFeatureGateDuringTest(b, features.PartialPreemption, downscale != nil)
				w := reclaim(int(candidates*count), candidates*count/20+3, fair)
				for i := range candidates {
					w.admitted = append(w.admitted, borrower(fmt.Sprint("job", i), 0, pods{count: count, cpu: 1, downscale: downscale}))
				}
				choose, best := w.chooser(w.snapshot(b)), time.Hour
				for range rounds {
					start := time.Now()
					if len(choose()) == 0 {
						b.Fatal("found no victims")
					}
					best = min(best, time.Since(start))
				}
				return best.Seconds() * 1000
			}
			stock, small, large := fastest(10, nil), fastest(10, flag(1, 0, 1)), fastest(10_000, flag(1000, 0, 1))
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(stock, "stock-ms")
			b.ReportMetric(small/stock, "x-stock@10-Pods")
			b.ReportMetric(large/stock, "x-stock@10000-Pods")
			if max(small, large) > 2*stock {
				b.Errorf("the choice took %.1f and %.1f ms, and the target is at most twice stock's %.1f ms", small, large, stock)
			}
		})
	}
}
