package pipelinerun

import (
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
	testingpod "sigs.k8s.io/kueue/pkg/util/testingjobs/pod"
)

// A real cache cannot be made to lag on demand, so two fake clients play the cache and the API server.
func TestObservePodsSeesAnUngatingThatTheCacheDoesNot(t *testing.T) {
	ungated := testingpod.MakePod("pod", "ns").UID("pod").Label(tekton.HoldTasksLabel, "true").OwnerReference("run-a", tektonv1.SchemeGroupVersion.WithKind("TaskRun"))
	gated := ungated.Clone().Gate(tekton.SchedulingGate)
	cases := map[string]struct {
		stored   []client.Object
		wantLive bool
	}{
		"the write took effect": {stored: []client.Object{ungated.Clone().Obj()}, wantLive: true},
		"the write failed":      {stored: []client.Object{gated.Clone().Obj()}},
		"the Pod is gone":       {},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			r := &Reconciler{
				api: utiltesting.NewFakeClient(tc.stored...),
				client: utiltesting.NewClientBuilder().WithObjects(gated.Clone().Obj()).
					WithIndex(&corev1.Pod{}, podsByTaskRun, indexByOwner("TaskRun")).WithIndex(&corev1.Pod{}, assistantsByRun, indexAssistant).Build(),
			}
			s := &plan.State{Run: testingrun.MakePipelineRun("run", "ns").Obj(), TaskRuns: []tektonv1.TaskRun{testingrun.MakeTaskRun("run-a", "a").TaskRun}}
			m := &memo{ungated: sets.New(ungated.Obj().UID)}
			if err := r.observePods(t.Context(), s, m); err != nil {
				t.Fatal(err)
			}
			if live, remembered := plan.IsLive(&s.TaskPods[0]), m.ungated.Len() > 0; live != tc.wantLive || remembered != tc.wantLive {
				t.Errorf("live: %t, remembered: %t, want both %t", live, remembered, tc.wantLive)
			}
		})
	}
}

func TestAwaitsCache(t *testing.T) {
	now := time.Now()
	at := func(version string) *kueue.Workload {
		return &kueue.Workload{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
	}
	cases := map[string]struct {
		memo   memo
		cached *kueue.Workload
		want   bool
	}{
		"a new run":                   {},
		"after a restart":             {cached: at("9")},
		"older than our write":        {memo: memo{workloadVersion: "10"}, cached: at("9"), want: true},
		"our write":                   {memo: memo{workloadVersion: "10"}, cached: at("10")},
		"just created":                {memo: memo{workloadCreated: now}, want: true},
		"created, and deleted unseen": {memo: memo{workloadCreated: now.Add(-time.Minute)}},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			if got := tc.memo.awaitsCache(tc.cached, now); got != tc.want {
				t.Errorf("got %t, want %t", got, tc.want)
			}
		})
	}
}
