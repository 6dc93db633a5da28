package taskquota

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/resources"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// admitted returns a workflow of a small task and a large one, which has quota for one Pod of the large one.
func admitted(busy int32) *kueue.Workload {
	task := func(name kueue.PodSetReference, count int, cpu string, initial int32) kueue.PodSet {
		podSet := utiltestingapi.MakePodSet(name, count).Request(corev1.ResourceCPU, cpu).Obj()
		podSet.InitialCount, podSet.Downscale = &initial, &kueue.PodSetDownscale{}
		return *podSet
	}
	admission := utiltestingapi.MakeAdmission("queue").PodSets(
		kueue.PodSetAssignment{Name: "own", Count: new(int32(1))},
		kueue.PodSetAssignment{Name: "small", Count: new(int32(0))},
		utiltestingapi.MakePodSetAssignment("large").Assignment(corev1.ResourceCPU, "spot", "2").Count(1).Obj(),
	).Obj()
	admission.PodSetAssignments[2].BusyCount = positive(busy)
	return utiltestingapi.MakeWorkload("workflow", "ns").PodSets(*utiltestingapi.MakePodSet("own", 1).Obj(), task("small", 3, "1", 0), task("large", 1, "2", 1)).
		ReserveQuotaAt(admission, now).AdmittedAt(true, now).Obj()
}

func ready(members ...string) Task {
	task := Task{Unfinished: int32(len(members)), Complete: true}
	for _, name := range members {
		task.Next = append(task.Next, Member{Name: name, State: Pending})
	}
	return task
}

func TestDecide(t *testing.T) {
	type tasks = map[kueue.PodSetReference]Task
	for name, tc := range map[string]struct {
		busy  int32
		rules Rules
		tasks tasks
		// grants has the form "member on PodSet", and asks the form "count PodSet".
		grants, asks []string
	}{
		"nothing starts before the Workload shows its quota as busy": {tasks: tasks{"large": ready("l")}},
		"a task starts under its own quota":                          {busy: 1, tasks: tasks{"large": ready("l")}, grants: []string{"l on large"}},
		"guests start as far as the sponsor's quota goes": {
			busy: 1, tasks: tasks{"small": ready("a", "b", "c")}, grants: []string{"a on large", "b on large"}, asks: []string{"1 small"},
		},
		"the sponsor goes before new guests": {busy: 1, tasks: tasks{"small": ready("a"), "large": ready("l")}, grants: []string{"l on large"}, asks: []string{"1 small"}},
		"guests get their own quota when the sponsor is ready": {
			busy: 1, tasks: tasks{"small": {Live: 2, Unfinished: 2, Complete: true}, "large": ready("l")}, asks: []string{"2 small"},
		},
		"one Pod at a time with no partial admission": {
			busy: 1, rules: Rules{NoPartialAdmission: true}, tasks: tasks{"small": ready("a", "b"), "large": ready("l")}, grants: []string{"l on large"}, asks: []string{"1 small"},
		},
		"no guests and no top-ups where counts are fixed": {busy: 1, rules: Rules{FixedCounts: true}, tasks: tasks{"small": ready("a")}},
	} {
		t.Run(name, func(t *testing.T) {
			g, wl := gomega.NewWithT(t), admitted(tc.busy)
			result := Decide(&Request{Rules: tc.rules, Now: now, Workload: wl, Tasks: tc.tasks, MayStart: true})
			var grants, asks []string
			for _, grant := range result.Grants {
				grants = append(grants, fmt.Sprint(grant.Member, " on ", wl.Spec.PodSets[grant.Payer].Name))
			}
			for _, topUp := range result.Ask {
				asks = append(asks, fmt.Sprint(elastic.Asked(topUp).Count, " ", elastic.Asked(topUp).Name))
			}
			g.Expect(grants).To(gomega.Equal(tc.grants))
			g.Expect(asks).To(gomega.Equal(tc.asks))
			g.Expect(wl).To(gomega.Equal(admitted(tc.busy)), "the request was changed")
		})
	}
}

func TestNoWorkflowEngineIsImported(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	g := gomega.NewWithT(t)
	g.Expect(err).NotTo(gomega.HaveOccurred())
	g.Expect(string(imports)).To(gomega.ContainSubstring("/pkg/elastic"))
	g.Expect(string(imports)).NotTo(gomega.ContainSubstring("tekton"))
}

func TestHandOver(t *testing.T) {
	type flavors = map[corev1.ResourceName]kueue.ResourceFlavorReference
	spot, done := flavors{corev1.ResourceCPU: "spot"}, Task{Complete: true}
	for name, tc := range map[string]struct {
		edit func(*Request)
		// held has the counts of the small and the large task, or is nil if the admission stays.
		held       []int32
		asks, back bool
	}{
		"the next tasks get what fits, in one write": {edit: func(*Request) {}, held: []int32{2, 0}},
		"what is left over goes back":                {edit: func(r *Request) { r.Tasks["small"] = ready("a") }, held: []int32{1, 0}},
		"not on a flavor that the queue lists later": {edit: func(r *Request) { r.HandOverFlavors = flavors{corev1.ResourceCPU: "first"} }, asks: true, back: true},
		"not under a claim": {
			edit: func(r *Request) { r.Stops = []resources.FlavorResource{{Flavor: "spot", Resource: corev1.ResourceCPU}} }, asks: true, back: true,
		},
		"not to a task that selects other nodes": {
			edit: func(r *Request) { r.Workload.Spec.PodSets[1].Template.Spec.NodeSelector = map[string]string{"a": "b"} }, asks: true, back: true,
		},
		"not where the Configuration charges something else": {
			edit: func(r *Request) {
				r.Workload.Status.Admission.PodSetAssignments[2].ResourceUsage["credits"] = resource.MustParse("1")
			}, asks: true, back: true,
		},
		"nothing moves while a task is about to become ready": {edit: func(r *Request) { r.Expects = true }},
	} {
		t.Run(name, func(t *testing.T) {
			g := gomega.NewWithT(t)
			r := &Request{
				Now: now, Workload: admitted(1), Tasks: map[kueue.PodSetReference]Task{"small": ready("a", "b", "c"), "large": done},
				MayStart: true, ReservesNothing: true, HandOverFlavors: spot,
			}
			tc.edit(r)
			result := Decide(r)
			g.Expect(result.Grants).To(gomega.BeEmpty())
			g.Expect([]bool{len(result.Ask) > 0, len(result.Reclaimable) > 0}).To(gomega.Equal([]bool{tc.asks, tc.back}))
			if g.Expect(result.Admission != nil).To(gomega.Equal(tc.held != nil)); tc.held == nil {
				return
			}
			next := r.Workload.DeepCopy()
			next.Status.Admission = result.Admission
			g.Expect([]int32{*result.Admission.PodSetAssignments[1].Count, *result.Admission.PodSetAssignments[2].Count}).To(gomega.Equal(tc.held))
			g.Expect(elastic.Validate(next, r.Workload)).To(gomega.BeEmpty())
			r.Workload.Status.ReclaimablePods = []kueue.ReclaimablePod{{Name: "large", Count: 1}}
			g.Expect(elastic.Validate(next, r.Workload)).NotTo(gomega.BeEmpty(), "quota that has gone back cannot be handed over")
			r.Workload = next
			g.Expect(Decide(r).Grants).To(gomega.HaveLen(int(tc.held[0])))
		})
	}
}

func TestNoHandOverBesideAFold(t *testing.T) {
	g, wl := gomega.NewWithT(t), admitted(1)
	other := wl.Spec.PodSets[1].DeepCopy()
	other.Name = "other"
	wl.Spec.PodSets = append(wl.Spec.PodSets, *other)
	wl.Status.Admission.PodSetAssignments = append(wl.Status.Admission.PodSetAssignments, kueue.PodSetAssignment{Name: "other", Count: new(int32(0))})
	granted := utiltestingapi.MakeAdmission("queue").PodSets(utiltestingapi.MakePodSetAssignment("other").Assignment(corev1.ResourceCPU, "spot", "1").Count(1).Obj()).Obj()
	topUp := (&utiltestingapi.WorkloadWrapper{Workload: *elastic.NewTopUp(wl, other, 1, "ready", nil)}).UID("top-up").ReserveQuotaAt(granted, now).AdmittedAt(true, now).Obj()
	result := Decide(&Request{
		Now: now, Workload: wl, TopUps: []kueue.Workload{*topUp}, MayStart: true, ReservesNothing: true,
		Tasks:           map[kueue.PodSetReference]Task{"small": ready("a", "b"), "large": {Complete: true}, "other": ready("o")},
		HandOverFlavors: map[corev1.ResourceName]kueue.ResourceFlavorReference{corev1.ResourceCPU: "spot"},
	})
	next := wl.DeepCopy()
	next.Status.Admission = result.Admission
	g.Expect(elastic.Folded(topUp, next)).To(gomega.BeTrue())
	g.Expect(elastic.Validate(next, wl)).To(gomega.BeEmpty())
}
