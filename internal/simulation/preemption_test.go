package simulation

import (
	"fmt"
	"testing"

	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/api/resource"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
)

// These tests are about pauses and preemptions that could repeat with no work done.

// awaitingApproval returns a run that keeps a CPU and a unit of memory, and whose one Pod comes after 40 seconds.
func awaitingApproval() Work {
	return Work{Name: "release", Queue: "own", Reservation: tekton.OnDemand, Requests: amounts(1, 1), Tasks: []Task{
		{Name: "approve", Duration: 40 * second}, {Name: "deploy", After: []string{"approve"}, Pods: 1, Requests: amounts(1, 0), Duration: second},
	}}
}

// unequalQueues returns a cohort of 6 CPUs, in which the queue "own" has twice the weight.
func unequalQueues(nominalOfOther int) []kueue.ClusterQueue {
	own := queueOf("own", 0).Preemption(kueue.ClusterQueuePreemption{ReclaimWithinCohort: kueue.PreemptionPolicyAny}).FairWeight(resource.MustParse("2"))
	return []kueue.ClusterQueue{*own.Obj(), *queueOf("other", nominalOfOther).Obj(), *queueOf("lender", 6-nominalOfOther).Obj()}
}

func TestAnIdleRunDoesNotTakeBackWhatItPausedFor(t *testing.T) {
	big := chain("big", "other", 1, 8)
	big.Priority = 100
	work := []Work{awaitingApproval(), big}
	// These never fit, and take the queue's turns while the quota is free.
	for i := range int64(3) {
		work = append(work, Work{Name: fmt.Sprint("huge", i), Queue: "other", Priority: 200, Requests: amounts(0, 100+i), Duration: second})
	}
	got := play(t, &Scenario{Queues: []kueue.ClusterQueue{*queueOf("own", 6).Obj(), *queueOf("other", 2).Obj()}, Work: work})
	g := gomega.NewWithT(t)
	g.Expect(got["big"]).To(endsBy(12*second + claims.Patience))
	g.Expect(got["release"]).To(gomega.And(endsBy(43*second), gomega.HaveField("Pauses", 1)))
}

func TestAPausedRunPreemptsOnlyOnceItHasATaskToRun(t *testing.T) {
	release := awaitingApproval()
	release.Priority = 10
	got := play(t, &Scenario{
		Queues: []kueue.ClusterQueue{*queueOf("own", 4).Preemption(kueue.ClusterQueuePreemption{WithinClusterQueue: kueue.PreemptionPolicyLowerPriority}).Obj()},
		Work: []Work{
			release, {Name: "urgent", Queue: "own", At: second, Priority: 100, Requests: amounts(0, 10), Duration: 5 * second},
			{Name: "nightly", Queue: "own", At: 3 * second, Requests: amounts(4, 0), Duration: 100 * second},
		},
	})
	g := gomega.NewWithT(t)
	g.Expect(got["nightly"].Pods[0].Ended).To(gomega.BeNumerically("~", 40*second, second))
	g.Expect(got["release"]).To(endsBy(43 * second))
}

func TestAPreemptorKeepsItsClaimUntilItsLastVictimHasDrained(t *testing.T) {
	quick, slow := chain("quick", "other", 5, 5, 5), chain("slow", "other", 1)
	slow.At, slow.Tasks[0].Duration = second, 30*second
	got := play(t, &Scenario{FairSharing: true, Queues: unequalQueues(0), Work: []Work{
		quick, slow, {Name: "job", Queue: "own", At: 2 * second, Priority: 10, Requests: amounts(6, 0), Duration: second},
	}})
	g := gomega.NewWithT(t)
	g.Expect(got["job"].Started).To(gomega.Equal(got["slow"].Ended))
	g.Expect(got["quick"]).To(gomega.And(endsBy(45*second), gomega.HaveField("Pauses", 1)))
}

func TestABorrowerDoesNotPreemptWhatCouldComeStraightBack(t *testing.T) {
	wide, big := chain("wide", "other", 5), chain("big", "own", 6)
	wide.Tasks[0].Interruptible, big.At, big.Priority = true, 2*second, 10
	got := play(t, &Scenario{FairSharing: true, Queues: unequalQueues(1), Work: []Work{
		wide, big, {Name: "entitled", Queue: "other", At: second, Requests: amounts(1, 0), Duration: 20 * second},
	}})
	g := gomega.NewWithT(t)
	g.Expect(got["wide"].Pods).To(gomega.HaveLen(1))
	g.Expect(got["entitled"].Pauses).To(gomega.BeZero())
	g.Expect(got["big"]).To(endsBy(27 * second))
}
