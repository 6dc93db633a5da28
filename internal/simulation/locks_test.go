package simulation

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/go-logr/logr"
	ctrl "sigs.k8s.io/controller-runtime"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/pkg/features"
)

func TestLocksHoldAndAllRunsEnd(t *testing.T) {
	ctrl.SetLogger(logr.Discard())
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	for i := range *seeds {
		t.Run(fmt.Sprint("seed ", *firstSeed+i), func(t *testing.T) {
			t.Parallel()
			scenario := RandomWithLocks(*firstSeed + i)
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
