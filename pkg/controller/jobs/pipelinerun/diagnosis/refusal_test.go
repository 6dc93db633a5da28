package diagnosis

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func TestRefusalsInARunsTerms(t *testing.T) {
	lacks := func(podSet, amount string) string {
		return "couldn't assign flavors to pod set " + podSet + ": insufficient unused quota for cpu in flavor a, " + amount + " more needed, insufficient unused quota for cpu in flavor b, 9 more needed"
	}
	for message, want := range map[string]Finding{
		lacks("build", "500m"):                                          {Kind: Quota, Cause: `task "build" lacks 500m of cpu`},
		lacks("build", "1") + "; " + lacks("test", "3"):                 {Kind: Quota, Cause: "it lacks 3 of cpu"},
		lacks("run", "1") + ". Pending the preemption of 2 workload(s)": {Kind: Preemption, Cause: "it lacks 1 of cpu, and other work is being preempted for it"},
		"couldn't assign flavors to pod set run: insufficient unused quota for tekton.dev/pipelineruns in flavor a, 1 more needed": {
			Kind: Quota, Cause: "the queue has as many runs as its quota of tekton.dev/pipelineruns allows",
		},
		"couldn't assign flavors to pod set build: insufficient quota for pods in flavor a, previously considered podsets requests (1) + current podset request (3) > maximum capacity (2)": {
			Kind: Quota, Cause: `task "build" lacks 2 of pods, even with the queue empty`,
		},
		"couldn't assign flavors to pod set build: flavor a doesn't match node affinity": {Kind: Quota, Cause: `no flavor suits "build": flavor a doesn't match node affinity`},
		"something new": {Kind: Quota, Cause: "something new"},
	} {
		wl := utiltestingapi.MakeWorkload("wl", "ns").Queue("lq").PodSets(*utiltestingapi.MakePodSet("run", 1).Obj()).
			Condition(metav1.Condition{Type: kueue.WorkloadQuotaReserved, Status: metav1.ConditionFalse, Message: message}).Obj()
		if got := OfRun(wl, nil); got.Kind != want.Kind || got.Cause != "Waiting for quota in LocalQueue lq: "+want.Cause {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	wl := utiltestingapi.MakeWorkload("wl", "ns").Queue("lq").Obj()
	got := OfTask(wl, nil, "build", 1, corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m")}, lacks("build", "250m"))
	if want := `Task "build" waits for quota in LocalQueue lq: 1 Pod with 500m of cpu, and the queue lacks 250m of cpu`; got.Cause != want {
		t.Errorf("got %q, want %q", got.Cause, want)
	}
}
