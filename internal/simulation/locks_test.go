package simulation

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"github.com/onsi/gomega"
	ctrl "sigs.k8s.io/controller-runtime"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/pkg/features"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func TestLocksHoldAndAllRunsEnd(t *testing.T) {
	playSeedsWithLocks(t, chosenSeeds()...)
}

// In these scenarios, a victim could come back while its preemptor waits, and be evicted again.
func TestRareScenariosWithLocks(t *testing.T) { playSeedsWithLocks(t, 1141, 2013, 18463) }

func playSeedsWithLocks(t *testing.T, all ...uint64) {
	ctrl.SetLogger(logr.Discard())
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	for _, seed := range all {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			scenario := RandomWithLocks(seed)
			result, err := Play(t.Context(), scenario)
			if err != nil {
				t.Error(err)
			}
			j := judge{T: t, Scenario: scenario, records: result.Work}
			j.checkQuota()
			j.checkHolders()
			for at, r := range result.Work {
				if r.Ended == Never {
					t.Errorf("%s did not finish", r.Name)
				}
				j.checkOwnLimits(r)
				j.checkOrder(r, result.Work[at+1:])
			}
			if t.Failed() {
				t.Log(describe(scenario, result))
			}
		})
	}
}

func TestAQueuedHolderCannotStarveAStartedRun(t *testing.T) {
	jobs := Stream{Work: Work{Name: "jobs", Queue: "own", Requests: amounts(1, 0), Duration: 5 * second}, Every: 2 * second, Until: 200 * second}
	long := Work{Name: "long", Queue: "other", Requests: amounts(1, 0), Duration: 200 * second}
	blocked := Work{Name: "blocked", Queue: "own", At: second, Requests: amounts(100, 0), Duration: second}
	unblocked := Edit{At: 200 * second, ClusterQueue: queueOf("own", 100).Obj()}
	for name, scenario := range map[string]Scenario{
		"small jobs pass it": {Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj()}, Streams: []Stream{jobs}},
		"borrowers pass it":  {Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj(), *queueOf("other", 0).Obj()}, Streams: []Stream{otherJobs()}},
		"its queue is blocked": {
			Queues: []kueue.ClusterQueue{*queueOf("own", 4).QueueingStrategy(kueue.StrictFIFO).Obj(), *queueOf("other", 1).Obj()}, Work: []Work{long, blocked}, Edits: []Edit{unblocked},
		},
		"its queue is on hold": {
			Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj()}, Edits: []Edit{{At: second, ClusterQueue: queueOf("own", 4).StopPolicy(kueue.Hold).Obj()}, unblocked},
		},
	} {
		for _, reservation := range []tekton.Reservation{tekton.Paced, tekton.OnDemand, tekton.LargestTask} {
			t.Run(fmt.Sprint(name, " under ", reservation), func(t *testing.T) {
				started, holder := chain("started", "own", 1, 1), chain("holder", "own", 4)
				started.Tasks[1].Locks = locks.Limits{"prod": 1}
				holder.At, holder.Locks, holder.Reservation = 2*second, locks.Limits{"prod": 1}, reservation
				own := scenario
				own.Work = append([]Work{started, holder}, scenario.Work...)
				got := play(t, &own)
				g := gomega.NewWithT(t)
				g.Expect(got["started"]).To(endsBy(time.Minute))
				g.Expect(got["started"].Pods[1].Started).To(gomega.BeNumerically(">=", got["holder"].Ended))
			})
		}
	}
}

func TestAQueuedHolderClaimsQuotaAlthoughNoneHasComeBack(t *testing.T) {
	prod := locks.Limits{"prod": 1}
	holder := chain("holder", "own", 4)
	holder.At, holder.Locks, holder.Reservation = second, prod, tekton.LargestTask
	started := Work{Name: "started", Queue: "own", At: 5 * second, Reservation: tekton.AllTasks, Tasks: []Task{
		{Name: "build", Pods: 1, Requests: amounts(1, 0), Duration: 30 * second}, {Name: "push", Pods: 1, Requests: amounts(1, 0), Duration: second, Locks: prod},
	}}
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj()}, Work: []Work{
		{Name: "short", Queue: "own", Requests: amounts(1, 0), Duration: 3 * second}, holder,
		{Name: "long", Queue: "own", At: 2 * second, Requests: amounts(1, 0), Duration: 40 * second}, started,
		{Name: "latecomer", Queue: "own", At: 20 * second, Requests: amounts(1, 0), Duration: 200 * second},
	}})
	gomega.NewWithT(t).Expect(got["started"]).To(endsBy(time.Minute))
}

func TestAHolderStaysInAHeldQueueOnceNoStartedRunWaits(t *testing.T) {
	started, holder := chain("started", "own", 1, 1), chain("holder", "own", 4)
	started.Tasks[1].Locks, started.PausedFrom, started.PausedUntil = locks.Limits{"prod": 1}, 20*second, 300*second
	holder.At, holder.Locks, holder.Reservation = 2*second, locks.Limits{"prod": 1}, tekton.LargestTask
	policy := func(at time.Duration, policy kueue.StopPolicy) Edit {
		return Edit{At: at, LocalQueue: utiltestingapi.MakeLocalQueue("own", namespace).ClusterQueue("own").StopPolicy(policy).Obj()}
	}
	got := play(t, &Scenario{
		Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj()}, Edits: []Edit{policy(second, kueue.Hold), policy(200*second, kueue.None)},
		Work: []Work{{Name: "long", Queue: "own", Requests: amounts(1, 0), Duration: 40 * second}, started, holder},
	})
	gomega.NewWithT(t).Expect(got["holder"].Started).To(gomega.Equal(200 * second))
}

// tenure is how long a holder's Pods show that it has had its locks: from its first Pod's start to its last one's end.
type tenure struct {
	locks    locks.Limits
	from, to time.Duration
}

func (j judge) tenures() map[string]tenure {
	all := map[string]tenure{}
	extend := func(holder string, limits locks.Limits, pod *Pod) {
		known, found := all[holder]
		if !found {
			known = tenure{locks: limits, from: pod.Started}
		}
		known.from, known.to = min(known.from, pod.Started), max(known.to, pod.Ended)
		all[holder] = known
	}
	for _, r := range j.records {
		root := r
		for root.Parent != nil {
			root = root.Parent
		}
		for _, pod := range r.Pods {
			if pod.Started == Never || len(r.Tasks) == 0 {
				continue
			}
			own := maps.Clone(r.Tasks[slices.IndexFunc(r.Tasks, func(task Task) bool { return task.Name == pod.Task })].Locks)
			maps.DeleteFunc(own, func(name string, _ int32) bool { return root.Locks[name] > 0 })
			extend(root.Name, root.Locks, pod)
			extend(r.Name+"/"+pod.Member, own, pod)
		}
	}
	return all
}

func (j judge) checkHolders() {
	all := j.tenures()
	for _, starting := range all {
		for name, limit := range starting.locks {
			var holders []string
			for holder, other := range all {
				if other.locks[name] > 0 && other.from <= starting.from && starting.from < other.to {
					holders, limit = append(holders, holder), min(limit, other.locks[name])
				}
			}
			if int32(len(holders)) > limit {
				j.Errorf("at %s, lock %s allows %d and is held by %v", starting.from, name, limit, holders)
			}
		}
	}
}

func (j judge) checkOwnLimits(r *Record) {
	for _, pod := range r.Pods {
		if r.PausedFrom <= pod.Started && pod.Started < r.PausedUntil {
			j.Errorf("%s started a Pod at %s, while it was paused", r.Name, pod.Started)
		}
		if running := slices.DeleteFunc(slices.Clone(r.Pods), func(other *Pod) bool { return !other.runsAt(pod.Started) }); r.MaxPods > 0 && int32(len(running)) > r.MaxPods {
			j.Errorf("%s ran %d Pods at %s", r.Name, len(running), pod.Started)
		}
	}
}

// checkOrder compares a run with those that were created after it.
func (j judge) checkOrder(r *Record, newer []*Record) {
	var mustEnd bool
	for _, other := range newer {
		for name, limit := range r.Locks {
			if limit == 1 && other.Locks[name] > 0 && r.Parent == nil && other.Parent == nil && other.Started != Never && other.Started < r.Ended {
				j.Errorf("%s started under lock %s before the older %s had ended", other.Name, name, r.Name)
			}
		}
		if r.Supersede.Key == "" || other.Supersede.Key != r.Supersede.Key || r.Ended <= other.At {
			continue
		}
		if r.Started > other.At {
			j.Errorf("%s started after %s had superseded it", r.Name, other.Name)
		}
		mustEnd = mustEnd || r.Started == Never || other.Supersede.WhenStarted == tekton.Cancel
	}
	isRival := func(other *Record) bool {
		return other.Name == r.SupersededBy && other.Supersede.Key == r.Supersede.Key
	}
	if mustEnd && r.SupersededBy == "" || r.SupersededBy != "" && !slices.ContainsFunc(newer, isRival) {
		j.Errorf("%s was superseded by %q", r.Name, r.SupersededBy)
	}
}
