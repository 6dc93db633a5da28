package partial_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/features"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

const seeds = 900

// room reports whether the Workload fits, and whether it would borrow.
func room(snapshot *schdcache.Snapshot, wl *kueue.Workload) (fits, borrows bool) {
	info := workload.NewInfo(wl)
	queue := snapshot.ClusterQueue(info.ClusterQueue)
	fits = true
	for fr, amount := range info.Usage().Quota {
		fits = fits && roomFor(queue, fr, amount)
		borrows = borrows || amount.Int64() > 0 && queue.BorrowingWith(fr, amount)
	}
	return fits, borrows
}

// randomWorld fills a random tree of cohorts. It returns nil if the preemptor fits already. The flags alone depend on flagged.
func randomWorld(t *testing.T, seed uint64, flagged bool) *world {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	w := &world{fair: seed%2 == 0}
	for i := range 1 + random.IntN(4) {
		cohort := utiltestingapi.MakeCohort(kueue.CohortReference(fmt.Sprint("cohort", i)))
		if i > 0 {
			cohort.Parent(kueue.CohortReference(w.cohorts[random.IntN(i)].Name))
		}
		w.cohorts = append(w.cohorts, cohort.Obj())
	}
	for i := range 2 + random.IntN(4) {
		queue := makeQueue(fmt.Sprint("queue", i), kueue.CohortReference(w.cohorts[random.IntN(len(w.cohorts))].Name), random.IntN(30), random.IntN(12))
		if random.IntN(3) == 0 {
			queue.Spec.Preemption.BorrowWithinCohort = &kueue.BorrowWithinCohort{Policy: kueue.BorrowWithinCohortPolicyLowerPriority}
		}
		w.queues = append(w.queues, queue)
	}
	randomWorkload := func(name string, podSets int) *kueue.Workload {
		sets := make([]pods, podSets)
		for i := range sets {
			count := 1 + random.Int32N(9)
			sets[i] = pods{count: int64(count), cpu: 1 + random.Int64N(2), gpu: random.Int64N(2)}
			downscale, kind := flag(random.Int32N(count), random.Int32N(3), 1+random.Int32N(3)), random.IntN(8)
			if flagged && kind > 1 {
				sets[i].downscale = downscale
			}
			if target := count - *downscale.Step; flagged && kind == 2 && target >= downscale.MinCount {
				sets[i].target = &target
			}
		}
		queue := kueue.ClusterQueueReference(w.queues[random.IntN(len(w.queues))].Name)
		return makeWorkload(name, queue, flavorNames[random.IntN(len(flavorNames))], random.Int32N(3), sets...)
	}
	snapshot := w.snapshot(t)
	for i := range 40 {
		wl := randomWorkload(fmt.Sprint("job", i), 1+random.IntN(3))
		if fits, _ := room(snapshot, wl); fits {
			w.admitted = append(w.admitted, wl)
			snapshot.AddWorkload(workload.NewInfo(wl))
		}
	}
	w.preemptor = randomWorkload("preemptor", 1)
	if fits, _ := room(snapshot, w.preemptor); fits {
		return nil
	}
	return w
}

func TestRandomChoicesAreSufficientAndMinimal(t *testing.T) {
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	var shrunk, evicted int
	for seed := range uint64(seeds) {
		w := randomWorld(t, seed, true)
		if w == nil {
			continue
		}
		snapshot := w.snapshot(t)
		targets := w.chooser(snapshot)()
		for name, fresh := range w.snapshot(t).ClusterQueues() {
			for fr, amount := range snapshot.ClusterQueue(name).ResourceNode.Usage {
				if amount.Cmp(fresh.ResourceNode.Usage[fr]) != 0 {
					t.Fatalf("seed %d: the choice changed the usage of %s", seed, name)
				}
			}
		}
		if len(targets) == 0 {
			if upstream := randomWorld(t, seed, false).choose(t); len(upstream) > 0 {
				t.Fatalf("seed %d: found no room, where without flags the victims are %v", seed, upstream)
			}
			continue
		}
		for _, target := range targets {
			snapshot.RemoveWorkload(target.WorkloadInfo)
		}
		fits, borrows := room(snapshot, w.preemptor)
		if !fits {
			t.Fatalf("seed %d: the preemptor does not fit after %v", seed, w.choose(t))
		}
		// A preemptor may take more than it needs to fit, if it then does not borrow.
		expectNeeded := func(part *workload.Info) {
			defer snapshot.ClusterQueue(part.ClusterQueue).SimulateUsageAddition(part.Usage())()
			if fits, wouldBorrow := room(snapshot, w.preemptor); fits && wouldBorrow == borrows {
				t.Fatalf("seed %d: %s could keep more than it does in %v", seed, part.Obj.Name, w.choose(t))
			}
		}
		for _, target := range targets {
			victim := target.WorkloadInfo
			if victim.Partial.Targets == nil {
				evicted++
				expectNeeded(victim)
			}
			for i := range victim.Obj.Spec.PodSets {
				count, asked := victim.Partial.Targets[victim.Obj.Spec.PodSets[i].Name]
				if !asked {
					continue
				}
				shrunk++
				h, flagged := elastic.HoldingAt(victim.Obj, i)
				if !flagged || count < h.PodSet.Downscale.MinCount || count >= h.Allowed() || (h.Allowed()-count)%*h.PodSet.Downscale.Step != 0 {
					t.Fatalf("seed %d: PodSet %d of %s cannot shrink to %d", seed, i, victim.Obj.Name, count)
				}
				oneStep := make([]int32, len(victim.Obj.Spec.PodSets))
				oneStep[i] = *h.PodSet.Downscale.Step
				expectNeeded(workload.NewInfo(victim.Obj).Part(oneStep))
			}
		}
	}
	if shrunk < seeds/10 || evicted < seeds/20 {
		t.Errorf("the worlds led to only %d shrinks and %d evictions", shrunk, evicted)
	}
}

func TestRandomChoicesWithoutFlagsAreUpstreams(t *testing.T) {
	choose := func(gate, flagged bool) map[uint64]map[string]string {
		features.SetFeatureGateDuringTest(t, features.PartialPreemption, gate)
		choices := map[uint64]map[string]string{}
		for seed := range uint64(seeds / 3) {
			if w := randomWorld(t, seed, flagged); w != nil {
				// A shrink in progress is honored whatever the gate says.
				for _, wl := range w.admitted {
					for _, h := range elastic.Holdings(wl) {
						h.ReclaimTargetCount = nil
					}
				}
				choices[seed] = w.choose(t)
			}
		}
		maps.DeleteFunc(choices, func(_ uint64, victims map[string]string) bool { return len(victims) == 0 })
		return choices
	}
	upstream := choose(false, false)
	if len(upstream) < seeds/30 {
		t.Fatalf("only %d worlds led to a preemption", len(upstream))
	}
	if diff := cmp.Diff(upstream, choose(true, false)); diff != "" {
		t.Errorf("with the gate on and no flag (-upstream,+got):\n%s", diff)
	}
	if diff := cmp.Diff(upstream, choose(false, true)); diff != "" {
		t.Errorf("with flags and the gate off (-upstream,+got):\n%s", diff)
	}
}
