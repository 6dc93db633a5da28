package plan

import (
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// onDemandRun has the tasks "a", "m" (a matrix of 4) and the finally task "z" of one CPU each, and holds the 2 CPUs of "big".
func onDemandRun() *State {
	s := admittedRun()
	s.Reservation, s.Workload.Annotations = tekton.LargestTask, map[string]string{elasticapi.OwnTopUpsAnnotation: "true"}
	s.Workload.Spec.PodSets[2].Count = 4
	s.Workload.Spec.PodSets = append(s.Workload.Spec.PodSets, podSet("big", 1, "2"))
	s.admit()
	for i := 1; i < len(s.Workload.Spec.PodSets); i++ {
		s.Workload.Spec.PodSets[i].Downscale, s.Workload.Spec.PodSets[i].InitialCount = &kueue.PodSetDownscale{}, new(int32(i/4))
		s.hold(string(s.Workload.Spec.PodSets[i].Name), int32(i/4), 0, int32(i/4))
	}
	return s
}

func (s *State) hold(task string, count, busy, idle int32) elastic.Holding {
	for _, h := range elastic.Holdings(s.Workload) {
		if string(h.Name) == task {
			h.Count, h.BusyCount, h.IdleCount = &count, nil, nil
			if busy > 0 {
				h.BusyCount = &busy
			}
			if idle > 0 {
				h.IdleCount = &idle
			}
			return h
		}
	}
	panic(task)
}

// addTopUp asks for one Pod of the task "a".
func (s *State) addTopUp(age time.Duration, admitted bool) {
	topUp := elastic.NewTopUp(s.Workload, &s.Workload.Spec.PodSets[1], 1, elasticapi.TopUpReady, nil)
	topUp.UID, topUp.CreationTimestamp = "top-up", metav1.NewTime(now.Add(-age))
	if admitted {
		(&State{Workload: topUp}).admit()
	}
	s.TopUps = append(s.TopUps, *topUp)
}

func TestDecideOnDemand(t *testing.T) {
	running := func(s *State, names ...string) {
		for _, name := range names {
			s.addTaskRun(taskRun(name), taskPod(name, "cpu=1", corev1.PodRunning))
		}
	}
	ready := func(s *State, names ...string) {
		for _, name := range names {
			s.addTaskRun(taskRun(name).Held())
		}
	}
	tooLargeToSponsor := func(s *State) {
		s.Workload.Spec.PodSets[1].Template.Spec.Containers[0].Resources = testingrun.Requests("cpu=1 memory=1")
		ready(s, "a")
	}
	shrink := func(s *State) {
		s.Settings.AllInterruptible = true
		s.hold("big", 0, 0, 0)
		s.hold("m", 4, 0, 0).RequestShrink(2, now)
	}
	// An admission is shown as task=held/busy/idle.
	cases := map[string]struct {
		setup func(*State)
		want  string
	}{
		"a guest is recorded first": {func(s *State) { ready(s, "a") }, "admit:big=1/1/0"},
		"and then used":             {func(s *State) { ready(s, "a"); s.hold("big", 1, 1, 0) }, "release:a"},
		"what the sponsor's quota does not cover is asked for": {
			func(s *State) { ready(s, "m-0", "m-1", "m-2", "m-3"); s.hold("big", 1, 1, 0) }, "release:m-0 release:m-1 ask:m=2",
		},
		"a sponsor takes one guest under a quota of pods": {
			func(s *State) { ready(s, "m-0", "m-1"); s.hold("big", 1, 1, 0); s.CountsPods = true }, "release:m-0 ask:m=1",
		},
		"a task with another placement does not borrow": {func(s *State) {
			s.Workload.Spec.PodSets[1].Template.Spec.NodeSelector = map[string]string{"disk": "ssd"}
			ready(s, "a")
		}, "ask:a=1"},
		"a task that requests nothing needs nothing": {func(s *State) {
			s.Workload.Spec.PodSets[1].Template.Spec.Containers[0].Resources = corev1.ResourceRequirements{}
			ready(s, "a")
		}, "release:a"},
		"a borrower that has finished is worth no write at once": {
			func(s *State) { s.addTaskRun(taskRun("a").Done()); s.hold("big", 1, 1, 0) }, "later:big=1/0/1",
		},
		"the sponsor's turn moves its guests out": {
			func(s *State) { running(s, "a"); ready(s, "big"); s.hold("big", 1, 1, 0) }, "ask:a=1 active",
		},
		"a skipped sponsor stays until its guests end, and takes no more": {func(s *State) {
			running(s, "a")
			ready(s, "z")
			s.hold("big", 1, 1, 0)
			s.Run.Status.SkippedTasks = []tektonv1.SkippedTask{{Name: "big"}}
		}, "ask:z=1 active"},
		"a fold marks its quota busy in the same write": {func(s *State) { tooLargeToSponsor(s); s.addTopUp(0, true) }, "admit:a=1/1/0,big=1/0/1"},
		"a top-up that is not needed is dropped":        {func(s *State) { s.addTopUp(0, false) }, "drop:a"},
		"a run keeps its reservation for a moment":      {func(s *State) { tooLargeToSponsor(s); s.addTopUp(0, false) }, ""},
		"and then gives it back":                        {func(s *State) { tooLargeToSponsor(s); s.addTopUp(time.Minute, false) }, "admit: wait:a"},
		"a shrink takes idle quota at once":             {func(s *State) { s.hold("big", 1, 0, 1).RequestShrink(0, now) }, "admit:"},
		"a shrink stops as many Pods as it asks for": {
			func(s *State) { shrink(s); running(s, "m-0", "m-1", "m-2", "m-3") }, "withdraw:m-3 withdraw:m-2 active",
		},
		"and counts those that are stopping": {func(s *State) {
			shrink(s)
			running(s, "m-0", "m-1", "m-2", "m-3")
			s.TaskPods[0].DeletionTimestamp = &metav1.Time{Time: now}
		}, "withdraw:m-3 active"},
		"a sponsor that shrinks still covers its guests": {func(s *State) {
			s.Settings.Interruptible, s.Workload.Spec.PodSets[2].InitialCount = []string{"m"}, new(int32(1))
			s.hold("big", 0, 0, 0)
			s.hold("m", 4, 1, 0).RequestShrink(3, now)
			running(s, "a", "m-0", "m-1", "m-2")
			s.Run.Status.ChildReferences = s.Run.Status.ChildReferences[:1]
		}, "withdraw:m-2 active"},
		"its quota goes back once they are gone": {func(s *State) { shrink(s); running(s, "m-0", "m-1"); ready(s, "m-2", "m-3") }, "admit:m=2/0/0 active"},
		"a finally task is busy whatever the annotation says": {
			func(s *State) { s.Settings.AllInterruptible = true; ready(s, "z"); s.hold("z", 1, 0, 1) }, "admit:z=1/1/0,big=1/0/1",
		},
		"eviction takes idle quota and interruptible tasks at once": {func(s *State) {
			s.Settings.Interruptible = []string{"m"}
			running(s, "a", "m-0")
			s.hold("a", 1, 1, 0)
			s.hold("m", 1, 0, 0)
			s.evict()
		}, "withdraw:m-0 admit:a=1/1/0,m=1/0/0 active"},
		"drainTimeout deletes what still runs": {func(s *State) {
			running(s, "a")
			s.hold("big", 1, 1, 0)
			s.DrainTimeout = &metav1.Duration{Duration: time.Minute}
			s.evict()
		}, "delete:a active"},
		"a queue with no top-ups has the run queue again": {func(s *State) { ready(s, "a"); s.FixedCounts = true }, "resize"},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			s := onDemandRun()
			tc.setup(s)
			expectPlan(t, s, tc.want)
		})
	}
}
