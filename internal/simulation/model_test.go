package simulation

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
	"sigs.k8s.io/kueue/pkg/features"
)

var (
	firstSeed = flag.Uint64("first-seed", 0, "the first seed of the model test")
	seeds     = flag.Uint64("seeds", 300, "how many seeds the model test plays")
)

func chosenSeeds() (all []uint64) {
	for i := range *seeds {
		all = append(all, *firstSeed+i)
	}
	return all
}

func TestStartedRunsFinishInTime(t *testing.T) {
	playSeeds(t, chosenSeeds()...)
}

// In these scenarios, runs could preempt or pause each other in a circle, or try the same flavors for ever.
func TestRareScenarios(t *testing.T) {
	playSeeds(t, 8025, 9309, 9572, 10266, 10733, 10909, 11106, 12417, 12592, 16446, 17625, 17713, 18704)
}

func playSeeds(t *testing.T, all ...uint64) {
	ctrl.SetLogger(logr.Discard())
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	for _, seed := range all {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			scenario := Random(seed)
			result, err := Play(t.Context(), scenario)
			if err != nil {
				t.Error(err)
			}
			j := judge{T: t, Scenario: scenario, records: result.Work}
			j.checkQuota()
			j.checkHold()
			var pods int
			for _, r := range result.Work {
				if pods += len(r.Pods); r.Ended == Never {
					t.Errorf("%s did not finish", r.Name)
				} else if len(r.Tasks) > 0 && !t.Failed() {
					j.checkWaits(r)
				}
				if r.Pauses > 20+len(r.Pods) {
					t.Errorf("%s paused %d times", r.Name, r.Pauses)
				}
			}
			if result.TopUps > 20+4*pods {
				t.Errorf("%d top-ups were made for %d Pods", result.TopUps, pods)
			}
			if t.Failed() {
				t.Log(describe(scenario, result))
			}
		})
	}
}

type judge struct {
	*testing.T
	*Scenario
	records []*Record
}

func nominalOf(groups []kueue.ResourceGroup, flavor kueue.ResourceFlavorReference, name corev1.ResourceName) int64 {
	for _, quotas := range groups[0].Flavors {
		if i := slices.IndexFunc(quotas.Resources, func(quota kueue.ResourceQuota) bool { return quota.Name == name }); quotas.Name == flavor {
			return quotas.Resources[i].NominalQuota.Value()
		}
	}
	return 0
}

func (p *Pod) runsAt(at time.Duration) bool {
	return p.Started != Never && p.Started <= at && (p.Ended == Never || at < p.Ended)
}

// checkQuota adds up the Pods of all queues. A queue that leaves its cohort takes quota with it that others may have borrowed.
func (j judge) checkQuota() {
	if len(j.Edits) > 0 && j.Edits[0].ClusterQueue != nil && j.Edits[0].ClusterQueue.Spec.CohortName == "alone" {
		return
	}
	var pods []*Pod
	for _, r := range j.records {
		pods = append(pods, r.Pods...)
	}
	for _, pod := range pods {
		for name := range pod.Requests {
			var used, quota int64
			for _, other := range pods {
				if other.Flavor == pod.Flavor && other.runsAt(pod.Started) {
					used += new(other.Requests[name]).Value()
				}
			}
			for _, queue := range j.Queues {
				quota += nominalOf(queue.Spec.ResourceGroups, pod.Flavor, name)
			}
			for _, cohort := range j.Cohorts {
				quota += nominalOf(cohort.Spec.ResourceGroups, pod.Flavor, name)
			}
			if used > quota {
				j.Errorf("at %s the Pods use %d of %s in flavor %s, which has %d", pod.Started, used, name, pod.Flavor, quota)
				return
			}
		}
	}
}

// held returns the queue that the scenario puts on hold, or "".
func (j judge) held() string {
	switch {
	case len(j.Edits) == 0:
	case j.Edits[0].LocalQueue != nil && ptr.Equal(j.Edits[0].LocalQueue.Spec.StopPolicy, new(kueue.Hold)):
		return j.Edits[0].LocalQueue.Name
	case j.Edits[0].ClusterQueue != nil && ptr.Equal(j.Edits[0].ClusterQueue.Spec.StopPolicy, new(kueue.Hold)):
		return j.Edits[0].ClusterQueue.Name
	}
	return ""
}

func (j judge) checkHold() {
	for _, r := range j.records {
		if r.Queue == j.held() && r.Parent == nil && r.Pauses == 0 && j.Edits[0].At < r.Started && r.Started < j.Edits[1].At {
			j.Errorf("%s started at %s, while its queue was on hold", r.Name, r.Started)
		}
	}
}

// isEntitled reports whether the run needs nothing of the nominal quota of other queues, which those may use for as long as they like.
func (j judge) isEntitled(r *Record) bool {
	own := &j.Queues[slices.IndexFunc(j.Queues, func(queue kueue.ClusterQueue) bool { return queue.Name == r.Queue })]
	if !slices.ContainsFunc(j.Queues, func(queue kueue.ClusterQueue) bool {
		return nominalOf(queue.Spec.ResourceGroups, "a", corev1.ResourceCPU) > 0
	}) {
		return true
	}
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		var needed int64
		for _, task := range r.Tasks {
			if each := new(task.Requests[name]).Value(); r.Reservation == tekton.AllTasks {
				needed += each * int64(task.Pods)
			} else {
				needed = max(needed, each)
			}
		}
		if needed+new(r.Requests[name]).Value() > nominalOf(own.Spec.ResourceGroups, "a", name) {
			return false
		}
	}
	return true
}

func lengthOf(work *Work) (length time.Duration) {
	for _, task := range work.Tasks {
		length += time.Duration(max(1, task.Pods)) * (task.Duration + claims.Patience)
	}
	return length
}

// checkWaits holds a run to the bound of the KEP, from when no older work and no work of a higher priority is left.
func (j judge) checkWaits(r *Record) {
	const reaction = 5 * time.Second
	from, bound := r.Started, claims.Patience+2*LongestPod+reaction
	if len(j.Edits) > 0 && j.held() == "" {
		from = max(from, j.Edits[1].At)
	}
	for _, other := range j.records {
		if other != r && (other.Priority > r.Priority || other.Priority == r.Priority && other.At <= r.At) {
			from = max(from, other.Ended)
		}
	}
	if !j.isEntitled(r) {
		return
	}
	hasSlots := slices.ContainsFunc(j.Queues, func(queue kueue.ClusterQueue) bool {
		return queue.Name == r.Queue && diagnosis.Covers(&queue, tekton.RunResource)
	})
	keeps := hasSlots && r.Pauses > 0 || slices.ContainsFunc(j.records, func(other *Record) bool {
		return other != r && len(other.Tasks) > 0 && (len(other.Requests) > 0 || other.Reservation == tekton.AllTasks)
	})
	for since, at := from, from; at <= r.Ended; at += time.Second {
		waits := slices.ContainsFunc(r.Pods, func(pod *Pod) bool { return pod.Ready <= at && at < pod.Started })
		if !waits || slices.ContainsFunc(r.Pods, func(pod *Pod) bool { return pod.runsAt(at) }) {
			since = at + time.Second
			continue
		}
		limit := bound
		for _, other := range j.records {
			// What runs keep until they end comes back when those that have started are through.
			if keeps && other != r && other.Started != Never && other.Started <= since+claims.Patience && other.Ended > since {
				limit += lengthOf(&other.Work)
			}
		}
		if at-since > limit {
			j.Errorf("%s has run nothing from %s to %s, and the bound is %s", r.Name, since, at, limit)
			return
		}
	}
}

func describe(scenario *Scenario, result *Result) string {
	var text strings.Builder
	quotas := func(groups []kueue.ResourceGroup) {
		for _, group := range groups {
			for _, flavor := range group.Flavors {
				for _, quota := range flavor.Resources {
					fmt.Fprintf(&text, " %s/%s=%s(borrows %s, lends %s)", flavor.Name, quota.Name, &quota.NominalQuota, quota.BorrowingLimit, quota.LendingLimit)
				}
			}
		}
		text.WriteString("\n")
	}
	queue := func(queue *kueue.ClusterQueue) {
		policies := ptr.Deref(queue.Spec.Preemption, kueue.ClusterQueuePreemption{})
		fmt.Fprintf(&text, "%s in %q, %s, stop %s, preempts %s/%s/%t:", queue.Name, queue.Spec.CohortName, queue.Spec.QueueingStrategy,
			ptr.Deref(queue.Spec.StopPolicy, kueue.None), policies.WithinClusterQueue, policies.ReclaimWithinCohort, policies.BorrowWithinCohort != nil)
		quotas(queue.Spec.ResourceGroups)
	}
	fmt.Fprintf(&text, "fair sharing: %t\n", scenario.FairSharing)
	for _, cohort := range scenario.Cohorts {
		fmt.Fprintf(&text, "cohort %s in %q:", cohort.Name, cohort.Spec.ParentName)
		quotas(cohort.Spec.ResourceGroups)
	}
	for i := range scenario.Queues {
		queue(&scenario.Queues[i])
	}
	for _, edit := range scenario.Edits {
		if fmt.Fprintf(&text, "at %s: ", edit.At); edit.ForgetsLocks {
			text.WriteString("a restart\n")
		} else if edit.ClusterQueue != nil {
			queue(edit.ClusterQueue)
		} else {
			fmt.Fprintf(&text, "LocalQueue %s for %s, stop %s, deleted: %t\n", edit.LocalQueue.Name, edit.LocalQueue.Spec.ClusterQueue, ptr.Deref(edit.LocalQueue.Spec.StopPolicy, kueue.None), edit.Deletes)
		}
	}
	for _, r := range result.Work {
		fmt.Fprintf(&text, "%s in %s, priority %d, %s, keeps %s/%s, at %.0f, from %.0f to %.0f, %d pauses:",
			r.Name, r.Queue, r.Priority, r.Reservation, r.Requests.Cpu(), r.Requests.Memory(), r.At.Seconds(), r.Started.Seconds(), r.Ended.Seconds(), r.Pauses)
		if r.Locks != nil || r.Supersede.Key != "" || r.PausedUntil > 0 {
			fmt.Fprintf(&text, " %s, supersedes %s, paused %.0f-%.0f", r.Locks, r.Supersede, r.PausedFrom.Seconds(), r.PausedUntil.Seconds())
		}
		for _, task := range r.Tasks {
			if task.Locks != nil {
				fmt.Fprintf(&text, " (%s: %s)", task.Name, task.Locks)
			}
		}
		for _, pod := range r.Pods[:min(len(r.Pods), 30)] {
			fmt.Fprintf(&text, " [%s %s/%s %s %.0f: %.0f-%.0f%s]", pod.Task, pod.Requests.Cpu(), pod.Requests.Memory(), pod.Flavor,
				pod.Ready.Seconds(), pod.Started.Seconds(), pod.Ended.Seconds(), map[bool]string{false: " cut"}[pod.Succeeded])
		}
		text.WriteString("\n")
	}
	return strings.NewReplacer("(borrows <nil>, lends <nil>)", "", "<nil>", "all").Replace(text.String())
}
