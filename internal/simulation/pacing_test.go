package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

// burst returns paced copies of a run, one a second.
func burst(count int, model Work) (runs []Work) {
	for i := range count {
		run := model
		run.Name, run.Pipeline, run.At, run.Reservation = fmt.Sprint(model.Name, i), cmp.Or(model.Pipeline, model.Name), model.At+time.Duration(i)*second, tekton.Paced
		runs = append(runs, run)
	}
	return runs
}

func lasting(duration time.Duration, work Work) Work {
	work.Tasks = slices.Clone(work.Tasks)
	for i := range work.Tasks {
		work.Tasks[i].Duration = duration
	}
	return work
}

// underWay counts the runs of a burst that have started and not ended at a time.
func underWay(got map[string]*Record, prefix string, at time.Duration) (count int) {
	for name, r := range got {
		if strings.HasPrefix(name, prefix) && r.Started != Never && r.Started <= at && (r.Ended == Never || at < r.Ended) {
			count++
		}
	}
	return count
}

func TestPacingStartsWhatTheQueueCanGet(t *testing.T) {
	job := func(queue string, cpu int64, priority int32) []Work {
		return []Work{{Name: "job", Queue: queue, Priority: priority, Requests: amounts(cpu, 0), Duration: 200 * second}}
	}
	alone := func(queue *utiltestingapi.ClusterQueueWrapper) []kueue.ClusterQueue {
		return []kueue.ClusterQueue{*queue.Obj()}
	}
	withLender := func(policy kueue.PreemptionPolicy) []kueue.ClusterQueue {
		return []kueue.ClusterQueue{*queueOf("own", 4).Preemption(kueue.ClusterQueuePreemption{ReclaimWithinCohort: policy}).Obj(), *queueOf("other", 2).Obj()}
	}
	quotas := func(flavor, cpu string) kueue.FlavorQuotas {
		return *utiltestingapi.MakeFlavorQuotas(flavor).Resource(corev1.ResourceCPU, cpu).Resource(corev1.ResourceMemory, "10").Obj()
	}
	for name, tc := range map[string]struct {
		queues []kueue.ClusterQueue
		other  []Work
		memory int64
		want   int
	}{
		"its quota":                 {queues: alone(queueOf("own", 4)), want: 4},
		"the scarcer resource":      {queues: alone(queueOf("own", 4)), memory: 5, want: 2},
		"all its flavors":           {queues: alone(utiltestingapi.MakeClusterQueue("own").ResourceGroup(quotas("a", "2"), quotas("b", "3"))), want: 5},
		"less a job":                {queues: alone(queueOf("own", 4)), other: job("own", 3, 0), want: 1},
		"none beside a job of all":  {queues: alone(queueOf("own", 4)), other: job("own", 4, 0), want: 0},
		"what it may borrow":        {queues: withLender(kueue.PreemptionPolicyNever), want: 6},
		"less what a job borrows":   {queues: withLender(kueue.PreemptionPolicyNever), other: job("other", 4, 0), want: 2},
		"and what it may reclaim":   {queues: withLender(kueue.PreemptionPolicyAny), other: job("other", 6, 0), want: 6},
		"its own, beside a backlog": {queues: withLender(kueue.PreemptionPolicyNever), other: burst(6, lasting(200*second, chain("early", "other", 1))), want: 4},
		"and what it may preempt": {
			queues: alone(queueOf("own", 4).Preemption(kueue.ClusterQueuePreemption{WithinClusterQueue: kueue.PreemptionPolicyLowerPriority})), other: job("own", 3, -1), want: 4,
		},
		"whatever lower priorities have started": {queues: alone(queueOf("own", 4)), want: 4, other: func() []Work {
			low := lasting(200*second, chain("low", "own", 1))
			low.Priority = -1
			return burst(8, low)
		}()},
	} {
		t.Run(name, func(t *testing.T) {
			model := lasting(60*second, chain("run", "own", 1, 1))
			model.At, model.Tasks[0].Requests, model.Tasks[1].Requests = 10*second, amounts(1, tc.memory), amounts(1, tc.memory)
			got := play(t, &Scenario{Queues: tc.queues, Work: append(burst(10, model), tc.other...)})
			gomega.NewWithT(t).Expect(underWay(got, "run", 50*second)).To(gomega.Equal(tc.want))
		})
	}
}

func TestQueuesThatBorrowDoNotEachCountOnTheWholeCohort(t *testing.T) {
	// Their first tasks are small, so what they hold says little.
	got := play(t, &Scenario{
		Queues: []kueue.ClusterQueue{*queueOf("own", 0).Obj(), *queueOf("other", 0).Obj(), *queueOf("lender", 8).Obj()},
		Work:   slices.Concat(burst(8, lasting(20*second, chain("run-a", "own", 1, 3))), burst(8, lasting(20*second, chain("run-b", "other", 1, 3)))),
	})
	gomega.NewWithT(t).Expect([]int{underWay(got, "run-a", 9*second), underWay(got, "run-b", 9*second)}).To(gomega.Equal([]int{2, 2}))
}

func TestOnlyTheResourcesThatARunNeedsHoldItBack(t *testing.T) {
	memory := chain("memory", "own", 0)
	memory.At, memory.Tasks[0].Requests = 10*second, corev1.ResourceList{corev1.ResourceMemory: *quantity(1)}
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 2).Obj()}, Work: slices.Concat(burst(6, lasting(60*second, chain("cpu", "own", 1))), burst(1, memory))})
	gomega.NewWithT(t).Expect(got["memory0"].Started).To(gomega.Equal(10 * second))
}

func TestARunThatWaitsForAnApprovalCountsForNothing(t *testing.T) {
	model := chain("run", "own", 1, 1, 1)
	model.Tasks[1].Pods, model.Tasks[1].Duration = 0, 300*second
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 1).Obj()}, Work: burst(3, model)})
	gomega.NewWithT(t).Expect(got["run2"].Started).To(gomega.And(gomega.BeNumerically(">", 10*second), gomega.BeNumerically("<", 20*second)))
}

func TestPacedRunsStartInOrder(t *testing.T) {
	large := lasting(30*second, chain("large", "own", 3))
	large.At = 5 * second
	small := Stream{Work: lasting(30*second, chain("small", "own", 1)), Every: second, Until: 200 * second}
	small.Reservation = tekton.Paced
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj()}, Work: burst(1, large), Streams: []Stream{small}})
	for name, r := range got {
		if r.At > large.At && r.Started < got["large0"].Started {
			t.Errorf("%s has passed the large run", name)
		}
	}
	gomega.NewWithT(t).Expect(got["large0"]).To(endsBy(100 * second))
}

func TestHistoryCostsOnlyEfficiency(t *testing.T) {
	// The mean demand is 1.5 CPUs, and would be 3.5 if the tasks were alike.
	model := chain("run", "own", 1, 6)
	model.Tasks[0].Duration, model.Tasks[1].Duration = 36*second, 4*second
	ends := map[string]time.Duration{}
	for name, known := range map[string]forecast.Durations{
		"right":                {"task0": 36 * second, "task1": 4 * second},
		"none":                 nil,
		"ten times too much":   {"task0": 4 * second, "task1": 40 * second},
		"ten times too little": {"task0": 360 * second, "task1": second},
		"of other tasks":       {"task0": time.Hour, "gone": second},
	} {
		t.Run(name, func(t *testing.T) {
			g, scenario := gomega.NewWithT(t), &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 12).Obj()}, Work: burst(30, model)}
			if known != nil {
				scenario.History = map[string]forecast.Durations{"run": known}
			}
			got := play(t, scenario)
			var records []*Record
			for _, r := range got {
				g.Expect(r).To(endsBy(10 * time.Minute))
				g.Expect(r.Ended - r.Started).To(gomega.BeNumerically("<=", 3*40*second))
				records, ends[name] = append(records, r), max(ends[name], r.Ended)
			}
			judge{T: t, Scenario: scenario, records: records}.checkQuota()
			g.Expect(underWay(got, "run", 35*second)).To(gomega.BeNumerically(">", 3), "idle quota starts runs whatever the history says")
			if name == "right" {
				g.Expect(underWay(got, "run", 10*second)).To(gomega.Equal(9), "eight runs leave room for one more Pod in 12 CPUs and a tenth")
			}
		})
	}
	for name, end := range ends {
		gomega.NewWithT(t).Expect(end).To(gomega.BeNumerically("<", 3*ends["right"]/2), name)
	}
}

func TestShortestFirstPassesALargeRunForABoundedTime(t *testing.T) {
	large := lasting(time.Minute, chain("large", "own", 1))
	large.At = 10 * second
	small := Stream{Work: lasting(29*second, chain("small", "own", 1)), Every: 10 * second, Until: 500 * second}
	small.Reservation, small.Pipeline = tekton.Paced, "small"
	got := play(t, &Scenario{
		ShortestFirst: true, Queues: []kueue.ClusterQueue{*queueOf("own", 1).Obj()}, Work: burst(1, large), Streams: []Stream{small},
		History: map[string]forecast.Durations{"small": {"task0": 29 * second}, "large": {"task0": 59 * second}},
	})
	var lastToPass time.Duration
	for _, r := range got {
		if r.Started != Never && r.Started < got["large0"].Started {
			lastToPass = max(lastToPass, r.At)
		}
	}
	gomega.NewWithT(t).Expect(lastToPass - large.At).To(gomega.BeNumerically("~", forecast.DelayPerDoubling-15*second, 15*second))
}
