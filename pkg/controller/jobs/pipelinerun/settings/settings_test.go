package settings

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func TestParse(t *testing.T) {
	const cpu = tekton.RequestsAnnotationPrefix + "cpu"
	cases := map[string]struct {
		key, value string
		want       Settings
		wantErr    string
	}{
		"a foreign annotation":   {key: "example.com/x", value: "?"},
		"AllTasks as typed":      {key: tekton.ReservationAnnotation, value: " alltasks\r\n", want: Settings{Reservation: tekton.AllTasks}},
		"an unknown reservation": {key: tekton.ReservationAnnotation, value: "", wantErr: "must be AllTasks"},
		"max-parallel as typed": {
			key: tekton.MaxParallelAnnotation, value: "Build = 4,\r\n test=2\r\nlint=1,",
			want: Settings{MaxParallel: map[string]int32{"build": 4, "test": 2, "lint": 1}},
		},
		"max-parallel of zero":              {key: tekton.MaxParallelAnnotation, value: "a=0", wantErr: "at least 1"},
		"max-parallel for the run":          {key: tekton.MaxParallelAnnotation, value: " 4, a=2", want: Settings{MaxPods: 4, MaxParallel: map[string]int32{"a": 2}}},
		"max-parallel with no task":         {key: tekton.MaxParallelAnnotation, value: "=4", wantErr: "a task name and a count"},
		"max-parallel with two totals":      {key: tekton.MaxParallelAnnotation, value: "4,5", wantErr: "keep one"},
		"locks":                             {key: tekton.LockAnnotation, value: "prod, db=2\r\n", want: Settings{Locks: locks.Limits{"prod": 1, "db": 2}}},
		"an empty supersede key":            {key: tekton.SupersedeAnnotation, value: " ", wantErr: "such as"},
		"what becomes of started runs":      {key: tekton.SupersedeStartedAnnotation, value: " finish", want: Settings{WhenStarted: tekton.Finish}},
		"a parent in another namespace":     {key: tekton.ParentRunAnnotation, value: "other/run", wantErr: "in this namespace"},
		"a pause that is not true or false": {key: tekton.PausedAnnotation, value: "yes", wantErr: "must be"},
		"max-parallel that wraps":           {key: tekton.MaxParallelAnnotation, value: "a=4294967297", wantErr: "a task name and a count"},
		"max-parallel with a repeat":        {key: tekton.MaxParallelAnnotation, value: "a=1,A=2", wantErr: "twice"},
		"interruptible tasks":               {key: tekton.InterruptibleTasksAnnotation, value: "a, B", want: Settings{Interruptible: []string{"a", "b"}}},
		"every task interruptible":          {key: tekton.InterruptibleTasksAnnotation, value: " * ", want: Settings{AllInterruptible: true}},
		"a star among names":                {key: tekton.InterruptibleTasksAnnotation, value: "a,*", wantErr: "not a task name"},
		"timeout-excludes-wait":             {key: tekton.TimeoutExcludesWaitAnnotation, value: "True", want: Settings{TimeoutExcludesWait: true}},
		"not a boolean":                     {key: tekton.TimeoutExcludesWaitAnnotation, value: "1", wantErr: `"true" or "false"`},
		"a request":                         {key: cpu, value: " 500m ", want: Settings{Requests: testingrun.Resources("cpu=500m")}},
		"a negative request":                {key: cpu, value: "-1", wantErr: "not negative"},
		"a request that would hang":         {key: cpu, value: "1e-999999999", wantErr: "must be a quantity"},
		"a request for pods":                {key: tekton.RequestsAnnotationPrefix + "pods", value: "1", wantErr: "other than"},
		"a request for nothing":             {key: tekton.RequestsAnnotationPrefix, value: "1", wantErr: "must end in a resource name"},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			got, errs := Parse(map[string]string{tc.key: tc.value})
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("settings (-want +got):\n%s", diff)
			}
			if tc.wantErr == "" && len(errs) > 0 {
				t.Errorf("unexpected errors: %v", errs)
			}
			if tc.wantErr != "" && (len(errs) != 1 || !strings.Contains(errs[0].Detail, tc.wantErr) || !strings.Contains(errs[0].Field, tc.key)) {
				t.Errorf("errors are %v, want one for %s with %q", errs, tc.key, tc.wantErr)
			}
		})
	}
}

func TestCheckTasks(t *testing.T) {
	tasks := testingrun.Tasks(testingrun.MakeTask("single", ""), testingrun.MakeTask("each", "").WithMatrix(testingrun.ArrayParam("x", "1")))
	s := Settings{MaxParallel: map[string]int32{"each": 1, "single": 1, "absent": 1}, Interruptible: []string{"single", "gone"}}
	var got []any
	for _, err := range s.CheckTasks(tasks) {
		got = append(got, err.BadValue)
	}
	if diff := cmp.Diff([]any{"absent", "single", "gone"}, got); diff != "" {
		t.Errorf("refused names (-want +got):\n%s", diff)
	}
}

func TestReservationFor(t *testing.T) {
	type config = configapi.PipelineRunIntegration
	cases := map[string]struct {
		policy               Policy
		named, want          tekton.Reservation
		wantErr, wantWarning bool
	}{
		"the default":            {policy: Policy{Elastic: true}, want: tekton.Paced},
		"the admin's, as typed":  {policy: Policy{config{Reservation: "ondemand"}, true}, want: tekton.OnDemand},
		"the run's":              {policy: Policy{config{Reservation: "OnDemand"}, true}, named: tekton.AllTasks, want: tekton.AllTasks},
		"RunOnly":                {policy: Policy{Elastic: true}, named: tekton.RunOnly, want: tekton.Paced, wantErr: true},
		"RunOnly where allowed":  {policy: Policy{config{AllowRunOnly: true}, true}, named: tekton.RunOnly, want: tekton.RunOnly},
		"RunOnly as the default": {policy: Policy{config{Reservation: "RunOnly"}, true}, named: tekton.RunOnly, want: tekton.RunOnly},
		"with the gate off":      {named: tekton.OnDemand, want: tekton.AllTasks, wantWarning: true},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			s := &Settings{Reservation: tc.named}
			got, err := tc.policy.ReservationFor(s)
			if warnings := tc.policy.Warnings(s); got != tc.want || (err != nil) != tc.wantErr || (len(warnings) > 0) != tc.wantWarning {
				t.Errorf("got %s, the error %v and the warnings %q", got, err, warnings)
			}
		})
	}
}

func TestMisplaced(t *testing.T) {
	got := Misplaced(map[string]string{"kueue.x-k8s.io/queue-name": "queue", tekton.StepRequestsAnnotation: "Largest"})
	if len(got) != 1 || !strings.HasPrefix(got[0], tekton.StepRequestsAnnotation+" has no effect as a label") {
		t.Errorf("got the warnings %q", got)
	}
}
