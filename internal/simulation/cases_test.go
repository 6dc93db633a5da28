package simulation

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
	"sigs.k8s.io/kueue/pkg/features"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

// These tests pin down what the rule leaves alone, and who wins where two rules meet.

const second = time.Second

func queueOf(name string, cpu int) *utiltestingapi.ClusterQueueWrapper {
	return utiltestingapi.MakeClusterQueue(name).Cohort("all").
		ResourceGroup(*utiltestingapi.MakeFlavorQuotas("a").Resource(corev1.ResourceCPU, fmt.Sprint(cpu)).Resource(corev1.ResourceMemory, "10").Obj())
}

// chain returns a run of tasks with so many CPUs, of which each takes 5 seconds.
func chain(name, queue string, cpus ...int64) Work {
	work := Work{Name: name, Queue: queue, Reservation: tekton.OnDemand}
	for i, cpu := range cpus {
		task := Task{Name: fmt.Sprint("task", i), Pods: 1, Requests: amounts(cpu, 0), Duration: 5 * second}
		if i > 0 {
			task.After = []string{work.Tasks[i-1].Name}
		}
		work.Tasks = append(work.Tasks, task)
	}
	return work
}

func otherJobs() Stream {
	return Stream{Work: Work{Name: "jobs", Queue: "other", At: second, Requests: amounts(1, 0), Duration: 5 * second}, Every: 2 * second, Until: 200 * second}
}

func play(t *testing.T, scenario *Scenario) map[string]*Record {
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	scenario.Limit = 10 * time.Minute
	result, err := Play(t.Context(), scenario)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(describe(scenario, result))
		}
	})
	records := map[string]*Record{}
	for _, r := range result.Work {
		records[r.Name] = r
	}
	return records
}

func endsBy(limit time.Duration) gomega.OmegaMatcher {
	return gomega.HaveField("Ended", gomega.And(gomega.BeNumerically(">", 0), gomega.BeNumerically("<=", limit)))
}

func TestAClaimHoldsBackOnlyWhatItNeeds(t *testing.T) {
	long := Work{Name: "long", Queue: "own", At: second, Requests: amounts(1, 0), Duration: 100 * second}
	small := Work{Name: "small", Queue: "own", At: 20 * second, Requests: amounts(1, 0), Duration: second}
	memory := Work{Name: "memory", Queue: "own", At: 20 * second, Requests: amounts(0, 1), Duration: second}
	urgent := Work{Name: "urgent", Queue: "own", At: 20 * second, Priority: 1, Requests: amounts(1, 0), Duration: second}
	started := chain("started", "own", 1, 1, 1, 1, 1, 1)
	started.At = 2 * second
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj()}, Work: []Work{chain("old", "own", 1, 4), long, small, memory, urgent, started}})
	g := gomega.NewWithT(t)
	g.Expect(got["old"]).To(endsBy(107 * second))
	g.Expect(got["small"].Started).To(gomega.Equal(got["old"].Ended))
	g.Expect([]*Record{got["memory"], got["urgent"]}).To(gomega.HaveEach(endsBy(21 * second)))
	g.Expect(got["started"]).To(endsBy(32*second), "a job may never end, so started runs go on meanwhile")
}

func TestNominalQuotaComesBeforeAge(t *testing.T) {
	got := play(t, &Scenario{
		Queues: []kueue.ClusterQueue{*queueOf("own", 1).Obj(), *queueOf("other", 3).Obj()}, Work: []Work{chain("old", "own", 1, 4)}, Streams: []Stream{otherJobs()},
	})
	gomega.NewWithT(t).Expect(got["old"].Ended).To(gomega.BeNumerically(">", 200*second))
}

func TestNominalQuotaComesBeforePriority(t *testing.T) {
	stream := otherJobs()
	stream.Priority = 100
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj(), *queueOf("other", 0).Obj()}, Work: []Work{chain("old", "own", 1, 4)}, Streams: []Stream{stream}})
	gomega.NewWithT(t).Expect(got["old"]).To(endsBy(16*second + claims.Patience))
}

func borrowers(preemption kueue.PreemptionPolicy) []kueue.ClusterQueue {
	policy := kueue.ClusterQueuePreemption{ReclaimWithinCohort: preemption}
	return []kueue.ClusterQueue{*queueOf("own", 0).Preemption(policy).Obj(), *queueOf("other", 0).Preemption(policy).Obj(), *queueOf("lender", 4).Obj()}
}

func TestFairSharingComesBeforeAge(t *testing.T) {
	wide, young := chain("wide", "own", 1), chain("young", "other", 1)
	wide.Tasks[0].Pods, wide.Tasks[0].Duration, young.At = 3, 100*second, second
	// The old run has three CPUs for long, and one that its next tasks would pass on to each other.
	for i := range 5 {
		wide.Tasks = append(wide.Tasks, Task{Name: fmt.Sprint("more", i), Pods: 1, Requests: amounts(1, 0), Duration: 20 * second})
	}
	got := play(t, &Scenario{FairSharing: true, Queues: borrowers(kueue.PreemptionPolicyNever), Work: []Work{wide, young}})
	gomega.NewWithT(t).Expect(got["young"]).To(endsBy(46 * second))
}

func TestATaskAboveItsFairShareIsNotPreemptedForEver(t *testing.T) {
	old := chain("old", "own", 1, 4)
	old.Tasks[1].Interruptible = true
	got := play(t, &Scenario{FairSharing: true, Queues: borrowers(kueue.PreemptionPolicyAny), Work: []Work{old}, Streams: []Stream{otherJobs()}})
	gomega.NewWithT(t).Expect(got["old"]).To(endsBy(16*second + claims.Patience))
}

func TestOnlyAsManyRunsPauseAsMust(t *testing.T) {
	var runs []Work
	for i := range 3 {
		run := chain(fmt.Sprint("run", i), "own", 1, 4)
		run.At, run.Requests = time.Duration(i)*second, amounts(1, 0)
		runs = append(runs, run)
	}
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 6).Obj()}, Work: runs})
	g := gomega.NewWithT(t)
	g.Expect([]int{got["run0"].Pauses, got["run1"].Pauses, got["run2"].Pauses}).To(gomega.Equal([]int{0, 0, 1}))
	g.Expect(slices.IsSorted([]time.Duration{0, got["run0"].Ended, got["run1"].Ended, got["run2"].Ended})).To(gomega.BeTrue())
}

func TestAllTasksKeepsWhatItReserved(t *testing.T) {
	young := chain("young", "own", 1)
	young.At, young.Reservation, young.Tasks[0].Duration = second, tekton.AllTasks, 30*second
	young.Tasks = append(young.Tasks, Task{Name: "last", After: []string{"task0"}, Pods: 1, Requests: amounts(1, 0), Duration: second})
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 4).Obj()}, Work: []Work{chain("old", "own", 1, 3), young}})
	gomega.NewWithT(t).Expect(got["young"]).To(endsBy(32 * second))
}

func TestAnInterruptedTaskPreemptsLowerPrioritiesToBorrow(t *testing.T) {
	policy := kueue.ClusterQueuePreemption{
		WithinClusterQueue: kueue.PreemptionPolicyLowerPriority, ReclaimWithinCohort: kueue.PreemptionPolicyAny,
		BorrowWithinCohort: &kueue.BorrowWithinCohort{Policy: kueue.BorrowWithinCohortPolicyLowerPriority},
	}
	release := chain("release", "own", 2)
	release.Priority, release.Tasks[0].Interruptible = 10, true
	// The lender takes its quota back for a moment, and a job of a lower priority is the first to borrow it again.
	got := play(t, &Scenario{
		Queues: []kueue.ClusterQueue{*queueOf("own", 0).Preemption(policy).Obj(), *queueOf("lender", 2).Preemption(policy).Obj(), *queueOf("other", 0).Obj()},
		Work: []Work{
			release, {Name: "owner", Queue: "lender", At: second, Priority: 100, Requests: amounts(2, 0), Duration: 2 * second},
			{Name: "nightly", Queue: "other", At: 4 * second, Requests: amounts(2, 0), Duration: 100 * second},
		},
	})
	g := gomega.NewWithT(t)
	g.Expect(got["release"]).To(endsBy(11 * second))
	g.Expect(got["nightly"].Pauses).To(gomega.Equal(1))
}

func TestTheTaskOfAChildIsNotPreemptedForEver(t *testing.T) {
	child := chain("", "", 1, 4)
	child.Tasks[1].Interruptible = true
	parent := Work{Name: "parent", Queue: "own", Reservation: tekton.OnDemand, Tasks: []Task{{Name: "child", Child: &child}}}
	// Which of a parent and its child ranks first goes by their UIDs, so an older run that waits for an approval makes sure.
	approval := Work{Name: "approval", Queue: "own", Reservation: tekton.OnDemand, Tasks: []Task{{Name: "approve", Duration: 300 * second}}}
	stream := otherJobs()
	parent.At, stream.At = second, 2*second
	got := play(t, &Scenario{FairSharing: true, Queues: borrowers(kueue.PreemptionPolicyAny), Work: []Work{approval, parent}, Streams: []Stream{stream}})
	gomega.NewWithT(t).Expect(got["parent"]).To(endsBy(18*second + claims.Patience))
}
