package taskquota

import (
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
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
