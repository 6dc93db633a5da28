package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// This file puts the scheduler's messages, which speak of pod sets, flavors and UIDs, into a run's terms. It passes on one that it does not know.

var (
	podSetPart  = regexp.MustCompile(`couldn't assign flavors to pod set (\S+): `)
	lackPart    = regexp.MustCompile(`insufficient unused quota for (\S+) in flavor (\S+), (\S+) more needed`)
	neverPart   = regexp.MustCompile(`insufficient quota for (\S+) in flavor \S+, previously considered podsets requests \((\S+)\) \+ current podset request \((\S+)\) > maximum capacity \((\S+)\)`)
	preemptPart = regexp.MustCompile(`\. Pending the preemption of \d+ workload\(s\)|will fit after these preemptions complete`)
	evictedPart = regexp.MustCompile(`Preempted to accommodate a workload \(UID: [^)]*\) due to ([^;]*); preemptor path: [^;]*; preemptee path: [^;]*(?:` + elastic.PreemptorMark + `(\S+ [^\s;]+))?`)
)

const sooner = "it goes on when quota is free; if others are ahead, it can pass them with a higher priority, from the label " + constants.WorkloadPriorityClassLabel

// refusal is the scheduler's reason for not admitting a Workload.
type refusal struct {
	message string
	// podSets has those that do not fit, and lacks the least that would let them all.
	podSets []string
	lacks   corev1.ResourceList
	// exceeds says that they would not fit even in an empty queue.
	exceeds, preempts bool
	// reclaimsAt is when it will stop sparing borrowers, or empty.
	reclaimsAt string
}

func readRefusal(message string) *refusal {
	r := &refusal{message: message, preempts: preemptPart.MatchString(message)}
	_, r.reclaimsAt, _ = strings.Cut(message, elastic.MinRuntimeMark)
	for _, match := range podSetPart.FindAllStringSubmatch(message, -1) {
		r.podSets = append(r.podSets, match[1])
	}
	// Each PodSet's amount includes that of those before it. Of its flavors, the first that it could use is given.
	for _, part := range podSetPart.Split(message, -1) {
		lacks, all := corev1.ResourceList{}, lackPart.FindAllStringSubmatch(part, -1)
		for _, match := range all {
			if amount, err := resource.ParseQuantity(match[3]); err == nil && match[2] == all[0][2] {
				lacks[corev1.ResourceName(match[1])] = amount
			}
		}
		if match := neverPart.FindStringSubmatch(part); match != nil && all == nil {
			var lack resource.Quantity
			for i, text := range match[2:] {
				amount, _ := resource.ParseQuantity(text)
				if i == 2 {
					amount.Neg()
				}
				lack.Add(amount)
			}
			lacks[corev1.ResourceName(match[1])], r.exceeds = lack, true
		}
		r.lacks = utilresource.MergeResourceListKeepMax(r.lacks, lacks)
	}
	return r
}

// subject says who of a run lacks quota.
func (r *refusal) subject(wl *kueue.Workload) string {
	if len(r.podSets) == 1 && r.podSets[0] != string(taskquota.OwnPodSet(wl.Spec.PodSets).Name) {
		return fmt.Sprintf("task %q lacks", r.podSets[0])
	}
	return "it lacks"
}

func (r *refusal) describe(subject string) string {
	text := subject + " " + Amounts(r.lacks)
	switch _, lacksSlot := r.lacks[tekton.RunResource]; {
	case len(r.lacks) == 0:
		return Eviction(podSetPart.ReplaceAllString(r.message, `no flavor suits "$1": `))
	case r.exceeds:
		return text + ", even with the queue empty"
	case lacksSlot:
		text = "the queue has as many runs as its quota of " + string(tekton.RunResource) + " allows"
	}
	if r.preempts {
		text += ", and other work is being preempted for it"
	} else if r.reclaimsAt != "" {
		text += ", which a borrower may keep until " + r.reclaimsAt + " at the latest"
	}
	return text
}

func (r *refusal) advise(found *Finding) {
	var names []string
	for _, name := range slices.Sorted(maps.Keys(r.lacks)) {
		names = append(names, string(name))
	}
	switch {
	case r.preempts:
		found.Kind, found.Remedy = Preemption, "it goes on once the preempted work has stopped; a preempted run first finishes the tasks that are not interruptible"
	case r.reclaimsAt != "":
		found.Kind, found.Remedy = Preemption, "it goes on by itself; to reclaim sooner, lower the ClusterQueue's preemption.reclaimMinRuntimeSeconds"
	case r.exceeds:
		found.Remedy = "raise the ClusterQueue's quota of " + strings.Join(names, " and ")
	case names != nil:
		found.Remedy += ", and more quota of " + strings.Join(names, " and ") + " would make room"
	}
}

// Eviction names the preemptor in the message of a Workload that was evicted.
func Eviction(message string) string {
	return evictedPart.ReplaceAllStringFunc(message, func(part string) string {
		match := evictedPart.FindStringSubmatch(part)
		return fmt.Sprintf("Preempted by %s, due to %s", cmp.Or(match[2], "another workload"), match[1])
	})
}

// DescribeHead names the Workload that is first in a line, with what it waits for.
func DescribeHead(head *kueue.Workload) string {
	if reserved := meta.FindStatusCondition(head.Status.Conditions, kueue.WorkloadQuotaReserved); reserved != nil {
		if r := readRefusal(reserved.Message); len(r.lacks) > 0 {
			return fmt.Sprintf("%s, which lacks %s", elastic.Describe(head), Amounts(r.lacks))
		}
	}
	return elastic.Describe(head)
}

// NamingHead returns the finding with the head's name. The Workload's condition does without, or each new head would rewrite every waiter.
func (f Finding) NamingHead(queue *Queue) Finding {
	if f.Kind == QueueHead && queue != nil {
		f.Cause += ", " + queue.Head
	}
	return f
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
