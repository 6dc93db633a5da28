package report

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/constants"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestDecide(t *testing.T) {
	admit := func(f *Facts) {
		f.State.Run.Spec.Status = ""
		f.State.Workload = utiltestingapi.MakeWorkload("wl", "ns").ReserveQuotaAt(utiltestingapi.MakeAdmission("queue").Obj(), now).AdmittedAt(true, now).Obj()
	}
	missing := &failure.Refusal{Reason: "CouldntGetTask", MayPass: true}
	type outcome struct {
		// Waits has the form "reason/kind", with "!" for a warning.
		Waits                   []string
		Unchanged, Fails, Error bool
		RetryAfter              time.Duration
	}
	for name, tc := range map[string]struct {
		change func(*Facts)
		want   outcome
	}{
		"a queued run":          {func(*Facts) {}, outcome{Waits: []string{"Queued/Quota"}}},
		"one that is just made": {func(f *Facts) { f.State.Workload.CreationTimestamp.Time = now }, outcome{RetryAfter: shortWait}},
		"one with no queue": {
			func(f *Facts) { f.Queue = func() *diagnosis.Queue { return &diagnosis.Queue{} } }, outcome{Waits: []string{"Queued/MissingQueue!"}},
		},
		"a paused run":    {func(f *Facts) { f.State.Run.Spec.Status = "" }, outcome{Waits: []string{"Paused/Quota"}}},
		"a cancelled run": {func(f *Facts) { f.State.Run.Spec.Status = tektonv1.PipelineRunSpecStatusCancelled }, outcome{}},
		"a running run":   {admit, outcome{}},
		"a task and a retry": {
			func(f *Facts) {
				admit(f)
				f.Plan.Waits, f.Plan.AwaitedPods = []plan.Wait{{Task: "a"}}, []plan.AwaitedPod{{Task: "b"}}
			},
			outcome{Waits: []string{"WaitingForQuota/Quota", "WaitingForPod/Draining"}},
		},
		"a paused run that was given a missing class": {
			func(f *Facts) {
				f.State.Run.Spec.Status, f.WriteErr = "", apierrors.NewNotFound(schema.GroupResource{Resource: "WorkloadPriorityClass"}, "nope")
			},
			outcome{Waits: []string{"Paused/Quota", "Blocked/Blocked!"}, RetryAfter: blockedRetry},
		},
		"a run with an admission gate": {
			func(f *Facts) {
				f.State.Workload.Annotations = map[string]string{constants.AdmissionGatedByAnnotation: "example.com/gate"}
			},
			outcome{Waits: []string{"Queued/AdmissionChecks"}},
		},
		"a resize":   {func(f *Facts) { f.Plan.Resize = "why" }, outcome{Waits: []string{"Resizing/Draining"}}},
		"a conflict": {func(f *Facts) { f.WriteErr = apierrors.NewConflict(schema.GroupResource{}, "wl", nil) }, outcome{Unchanged: true, RetryAfter: time.Second}},
		"a refused write": {
			func(f *Facts) { f.WriteErr = apierrors.NewBadRequest("no") }, outcome{Waits: []string{"Blocked/Blocked!"}, RetryAfter: blockedRetry},
		},
		"a failed write": {
			func(f *Facts) { f.WriteErr = errors.New("no") }, outcome{Waits: []string{"Blocked/Blocked!"}, RetryAfter: blockedRetry, Error: true},
		},
		"a reference that is missing": {func(f *Facts) { f.ReadErr = missing }, outcome{Waits: []string{"CouldntGetTask/MissingReference!"}, RetryAfter: time.Second}},
		"one that stays missing": {
			func(f *Facts) { f.ReadErr, f.FailingSince = missing, now.Add(-failure.RetryWindow) }, outcome{Waits: []string{"CouldntGetTask/MissingReference!"}, Fails: true},
		},
		"one that is asked for again": {
			func(f *Facts) { f.ReadErr, f.FailingSince = resolve.ErrInProgress, now }, outcome{Unchanged: true, RetryAfter: 5 * time.Second},
		},
		"a lost worker": {
			func(f *Facts) {
				f.State.Run.Spec.ManagedBy, f.Workers.Connection = new(kueue.MultiKueueControllerName), &metav1.Condition{Status: metav1.ConditionFalse}
			},
			outcome{Waits: []string{"WorkerUnreachable/Blocked!"}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			run := testingrun.MakePipelineRun("run", "ns").SpecStatus(tektonv1.PipelineRunSpecStatusPending).Obj()
			wl := utiltestingapi.MakeWorkload("wl", "ns").Queue("queue").Creation(now.Add(-time.Minute)).Obj()
			f := &Facts{State: &plan.State{Now: now, Run: run, Workload: wl}, Plan: &plan.Plan{}, Queue: func() *diagnosis.Queue { return nil }}
			tc.change(f)
			v := Decide(t.Context(), f)
			got := outcome{Unchanged: v.Unchanged, Fails: v.Fail != nil, Error: v.Err != nil, RetryAfter: v.RetryAfter}
			for _, wait := range v.Waits {
				got.Waits = append(got.Waits, wait.Reason+"/"+string(wait.Kind)+map[bool]string{true: "!"}[wait.Warns])
			}
			gomega.NewWithT(t).Expect(got).To(gomega.Equal(tc.want))
		})
	}
}

func TestTheSummaryLeadsWithWhatNeedsSomebodyToAct(t *testing.T) {
	waits := append(slices.Repeat([]Wait{*queued("cpu")}, 7), *stopped("stopped"))
	want := diagnosis.Finding{Kind: diagnosis.StoppedQueue, Cause: "stopped; " + strings.Repeat("cpu; ", 4) + "and 3 more"}
	gomega.NewWithT(t).Expect(summarize(waits)).To(gomega.Equal(want))
}

func TestPace(t *testing.T) {
	none, cpu, memory, lasting := diagnosis.Finding{}, queued("cpu").Finding, queued("memory").Finding, stopped("stopped").Finding
	for name, tc := range map[string]struct {
		stored, present diagnosis.Finding
		want            time.Duration
	}{
		"a wait that may be short":  {none, cpu, shortWait},
		"one that will not be":      {none, lasting, 0},
		"other details":             {cpu, memory, messageInterval - time.Second},
		"another kind":              {lasting, cpu, 0},
		"the end of the last waits": {cpu, none, 0},
	} {
		if got := (&pace{written: now.Add(-time.Second)}).delay(tc.stored, tc.present, false, now); got != tc.want {
			t.Errorf("%s: got %s, want %s", name, got, tc.want)
		}
	}
	if got := (&pace{}).delay(none, cpu, true, now); got != 6*time.Second {
		t.Errorf("a task's wait for quota is shown after %s", got)
	}
}
