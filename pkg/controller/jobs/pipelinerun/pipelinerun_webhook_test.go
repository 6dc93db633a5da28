package pipelinerun

import (
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
	"sigs.k8s.io/yaml"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
)

func TestHandlePatchesNothingElse(t *testing.T) {
	const (
		spec    = `pipelineSpec: {tasks: [{name: a, futureField: 1, taskSpec: {steps: [{image: step}]}}]}, params: [{name: count, value: 1}]`
		queue   = `kueue.x-k8s.io/queue-name: q`
		hold    = `kueue.x-k8s.io/hold-tasks: "true"`
		pending = `status: PipelineRunPending,`
		child   = `ownerReferences: [{apiVersion: tekton.dev/v1, kind: PipelineRun, name: parent, uid: parent, controller: true}]`
		forged  = `ownerReferences: [{apiVersion: tekton.dev/v1, kind: PipelineRun, name: parent, uid: other, controller: true}]`

		addHold    = `add /metadata/labels/kueue.x-k8s.io~1hold-tasks "true"`
		addStamp   = `add /metadata/annotations {"kueue.x-k8s.io/created-at":"2026-01-01T00:00:00.000001Z"}`
		addPending = `add /spec/status "PipelineRunPending"`
	)
	cases := map[string]struct {
		metadata, status string
		update, disabled bool
		want             []string
	}{
		"a run with no queue":               {},
		"a run with a queue":                {metadata: `labels: {` + queue + `}`, want: []string{addStamp, addHold, addPending}},
		"a run that its owner made Pending": {metadata: `labels: {` + queue + `}`, status: pending, want: []string{addStamp, `add /metadata/labels/kueue.x-k8s.io~1hold-tasks "owner-pending"`}},
		"a run that is created cancelled":   {metadata: `labels: {` + queue + `}`, status: `status: CancelledRunFinally,`, want: []string{addStamp, addHold}},
		"a Pending copy of a queued run":    {metadata: `labels: {` + queue + `, ` + hold + `}`, status: pending, want: []string{addStamp, `replace /metadata/labels/kueue.x-k8s.io~1hold-tasks "owner-pending"`}},
		"a copy that has lost its queue":    {metadata: `labels: {a: b, ` + hold + `}`, want: []string{`remove /metadata/labels/kueue.x-k8s.io~1hold-tasks null`}},
		"the child of a managed run":        {metadata: child + `, labels: {` + hold + `}`, want: []string{addStamp, addPending}},
		"a run that only names an owner":    {metadata: forged + `, labels: {` + queue + `}`, want: []string{addStamp, addHold, addPending}},
		"a run while the framework is off":  {metadata: `labels: {` + queue + `}`, disabled: true},
		"a run that its owner releases": {
			metadata: `labels: {` + queue + `, kueue.x-k8s.io/hold-tasks: owner-pending}`, update: true,
			want: []string{`add /metadata/annotations {"kueue.x-k8s.io/released-by-owner":"true"}`, addPending},
		},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			raw, err := yaml.YAMLToJSON(fmt.Appendf(nil, "{metadata: {name: run, %s}, spec: {%s %s}}", tc.metadata, tc.status, spec))
			if err != nil {
				t.Fatal(err)
			}
			request := admissionv1.AdmissionRequest{Operation: admissionv1.Create, Object: runtime.RawExtension{Raw: raw}}
			if tc.update {
				request.Operation, request.OldObject.Raw = admissionv1.Update, []byte(`{"spec":{"status":"PipelineRunPending"}}`)
			}
			parent := testingrun.MakePipelineRun("parent", "").PipelineRef("pipeline").Label(tekton.HoldTasksLabel, tekton.HoldTasksQueued).Obj()
			parent.UID = "parent"
			c := utiltesting.NewClientBuilder(tektonv1.AddToScheme).WithObjects(parent).Build()
			w := &Webhook{client: c, api: c, clock: clocktesting.NewFakeClock(time.Date(2026, 1, 1, 0, 0, 0, 1000, time.UTC)), disabled: tc.disabled}
			response := w.Handle(t.Context(), admission.Request{AdmissionRequest: request})
			if !response.Allowed {
				t.Fatalf("refused: %v", response.Result)
			}
			var got []string
			for _, patch := range response.Patches {
				value, _ := json.Marshal(patch.Value)
				got = append(got, fmt.Sprintf("%s %s %s", patch.Operation, patch.Path, value))
			}
			slices.Sort(got)
			if diff := cmp.Diff(tc.want, got); diff != "" {
				t.Errorf("patches (-want +got):\n%s", diff)
			}
		})
	}
}
