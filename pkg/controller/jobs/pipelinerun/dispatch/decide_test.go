package dispatch

import (
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// running returns the state of a run whose copy the hub has seen.
func running() *State {
	admitted := func() *kueue.Workload {
		return utiltestingapi.MakeWorkload("wl", "ns").ReserveQuotaAt(utiltestingapi.MakeAdmission("queue").Obj(), now).AdmittedAt(true, now).Obj()
	}
	s := &State{
		Now: now, Run: testingrun.MakePipelineRun("run", "ns").Obj(), Workload: admitted(), RemoteWorkload: admitted(),
		Check: &kueue.AdmissionCheckState{State: kueue.CheckStateReady}, WorkerLostTimeout: time.Minute, Retention: time.Hour,
	}
	s.Run.UID, s.Workload.Status.ClusterName = "hub", new("east")
	s.Remote = Copy(s.Run, "origin")
	s.Remote.UID, s.Remote.Labels[tekton.HoldTasksLabel] = "remote", tekton.HoldTasksQueued
	s.RemoteWorkload.OwnerReferences = []metav1.OwnerReference{{Controller: new(true)}}
	s.Run.Status.Annotations = map[string]string{tekton.ClusterAnnotation: "east", tekton.RemoteUIDAnnotation: "remote"}
	return s
}

func unplaced(s *State) { s.Run.Status.Annotations, s.Remote, s.RemoteWorkload = nil, nil, nil }
func unseen(s *State)   { delete(s.Run.Status.Annotations, tekton.RemoteUIDAnnotation) }
func noCopy(s *State)   { s.Remote = nil }
func unowned(s *State)  { s.RemoteWorkload.OwnerReferences = nil }
func noCheck(s *State)  { s.Check = nil }
func retried(s *State)  { s.Check.State = kueue.CheckStateRetry }
func deleted(s *State)  { s.Run.DeletionTimestamp = &metav1.Time{Time: now} }

func evicted(s *State) {
	s.Workload.Status.ClusterName, s.Check.State = nil, kueue.CheckStatePending
	s.Workload.Status.Conditions = append(s.Workload.Status.Conditions, metav1.Condition{Type: kueue.WorkloadEvicted, Status: metav1.ConditionTrue})
}

func lost(ago time.Duration) func(*State) {
	return func(s *State) { s.LostSince, s.Remote, s.RemoteWorkload = now.Add(-ago), nil, nil }
}

func ended(ago time.Duration) func(*State) {
	return func(s *State) {
		s.Remote.Status.MarkSucceeded("Succeeded", "")
		s.Remote.Status.CompletionTime = &metav1.Time{Time: now.Add(-ago)}
		s.Run.Status = Mirror(s)
	}
}

func TestDecide(t *testing.T) {
	type changes = []func(*State)
	cancelled := func(s *State) { s.Run.Spec.Status = tektonv1.PipelineRunSpecStatusCancelled }
	copyCancelled := func(s *State) { s.Remote.Spec.Status = tektonv1.PipelineRunSpecStatusCancelled }
	givenUp := func(s *State) {
		s.RemoteWorkload.Status.Conditions = []metav1.Condition{{Type: kueue.WorkloadFinished, Status: metav1.ConditionTrue}}
	}
	failed := func(s *State) {
		s.Run.Status.MarkFailed("Failed", "")
		s.Run.Status.CompletionTime = &metav1.Time{Time: now}
	}
	cases := map[string]struct {
		changes changes
		want    Step
		after   time.Duration
	}{
		"no worker has taken it":                    {changes{unplaced, evicted}, Choose, 0},
		"a worker has taken it":                     {changes{unplaced}, Place, 0},
		"cancelled just as a worker took it":        {changes{unplaced, cancelled}, Choose, 0},
		"no worker and no check":                    {changes{unplaced, noCheck}, Wait, 0},
		"failed for want of a check":                {changes{unplaced, noCheck, func(s *State) { s.Run.Status.MarkFailed("Failed", "") }}, Withdraw, 0},
		"placed":                                    {changes{unseen, noCopy, unowned}, Create, time.Minute},
		"placed, and preempted before its copy":     {changes{unseen, noCopy, unowned, evicted}, Unplace, time.Minute},
		"placed, and cancelled before its copy":     {changes{unseen, noCopy, unowned, cancelled}, Evict, time.Minute},
		"killed after creating the copy":            {changes{unseen}, Sync, time.Minute},
		"the copy came and went unseen":             {changes{unseen, noCopy}, FailDeleted, time.Minute},
		"the copy was deleted":                      {changes{noCopy, unowned}, FailDeleted, time.Minute},
		"preempted on the hub":                      {changes{evicted}, Sync, time.Minute},
		"the check was removed":                     {changes{noCheck}, Sync, time.Minute},
		"the worker's Workload was deleted":         {changes{func(s *State) { s.RemoteWorkload = nil }}, Sync, time.Minute},
		"the worker does not queue it":              {changes{func(s *State) { s.Remote.Labels = nil }}, FailUnqueued, time.Minute},
		"cancelled on the worker":                   {changes{copyCancelled}, Sync, time.Minute},
		"cancelled, and its Tekton does not end it": {changes{copyCancelled, givenUp}, FailOverdue, time.Minute},
		"failed for that, and kept for its logs":    {changes{copyCancelled, givenUp, failed}, Wait, time.Hour},
		"the worker has just gone":                  {changes{lost(20 * time.Second)}, Wait, 40 * time.Second},
		"the worker is lost":                        {changes{lost(time.Minute)}, Evict, 0},
		"lost, and about to be evicted":             {changes{lost(time.Minute), retried}, Wait, 0},
		"lost and evicted":                          {changes{lost(time.Minute), evicted}, Unplace, 0},
		"lost, with no check":                       {changes{lost(time.Minute), noCheck}, Unplace, 0},
		"ended":                                     {changes{ended(time.Minute)}, Retain, 59 * time.Minute},
		"ended long ago":                            {changes{ended(time.Hour)}, Remove, 0},
		"ended, on a worker that is lost":           {changes{ended(time.Hour), lost(time.Hour)}, Wait, 0},
		"ended, and deleted behind a finalizer":     {changes{ended(time.Minute), deleted}, Remove, 0},
		"failed by the hub while its copy exists":   {changes{failed}, Remove, 0},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			s := running()
			for _, change := range tc.changes {
				change(s)
			}
			if got, after := Decide(s); got != tc.want || after != tc.after {
				t.Errorf("got %s and %s, want %s and %s", got, after, tc.want, tc.after)
			}
		})
	}
}

func TestTheHubKeepsItsQuotaUntilTheWorkerHasDrained(t *testing.T) {
	s := running()
	for _, step := range []struct {
		name   string
		change func(*State)
		uses   bool
	}{
		{"evicted", evicted, true},
		{"paused on the worker, which may admit it again", func(s *State) { s.RemoteWorkload.Status = kueue.WorkloadStatus{} }, true},
		{"held there", func(s *State) { s.RemoteWorkload.Annotations = map[string]string{tekton.PausedByHubAnnotation: "true"} }, false},
		{"admitted again", func(s *State) { s.Workload = running().Workload }, true},
	} {
		step.change(s)
		if s.Run.Status = Mirror(s); UsesWorkerQuota(s.Run) != step.uses {
			t.Errorf("%s: UsesWorkerQuota is %v", step.name, !step.uses)
		}
	}
}

func TestMirror(t *testing.T) {
	s := running()
	s.Remote.Status.MarkRunning("Running", "Tasks Completed: 1")
	s.Remote.Status.PipelineSpec = &tektonv1.PipelineSpec{}
	s.RemoteWorkload.Annotations = map[string]string{tekton.WaitsForAnnotation: "Task waits"}
	status := Mirror(s)
	if got, want := status.GetCondition(apis.ConditionSucceeded).Message, "Tasks Completed: 1. On worker east: Task waits"; got != want {
		t.Errorf("the message is %q, want %q", got, want)
	}
	if status.PipelineSpec != nil {
		t.Error("the hub would store the inlined Pipeline")
	}
}

func TestOnlyTheCopyIsTakenForIt(t *testing.T) {
	for name, change := range map[string]func(*State){
		"a child or a rerun, which inherit its annotations": func(s *State) { s.Remote.Name = "run-child" },
		"the copy of an earlier run of the same name":       func(s *State) { s.Run.UID = "later" },
		"the copy on a worker that was lost":                func(s *State) { s.Remote.UID = "earlier" },
		"any copy of a run that has no worker":              func(s *State) { s.Run.Status.Annotations = nil },
	} {
		s := running()
		if !IsCurrentCopy(s.Remote, s.Run) {
			t.Fatal("the copy is not recognized")
		}
		if change(s); IsCurrentCopy(s.Remote, s.Run) {
			t.Errorf("%s passes for the copy", name)
		}
	}
}
