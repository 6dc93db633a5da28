package resolve

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	tektonv1beta1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var object T
	if err := yaml.UnmarshalStrict([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return &object
}

func TestInline(t *testing.T) {
	definitions := []client.Object{
		parse[tektonv1.Task](t, `{metadata: {name: t, annotations: {kueue.x-k8s.io/reservation: x}}, spec: {params: [{name: p, type: string, default: d}], steps: [{image: $(params.p)$(params.p2)}]}}`),
		parse[tektonv1.Pipeline](t, `{metadata: {name: child}, spec: {tasks: [{name: a, taskRef: {name: t}}]}}`),
		parse[tektonv1.Pipeline](t, `{metadata: {name: loop}, spec: {tasks: [{name: a, pipelineRef: {name: loop}}, {name: b, pipelineRef: {name: loop}}]}}`),
		parse[tektonv1beta1.StepAction](t, `{metadata: {name: s}, spec: {params: [{name: o, type: object}], image: $(params.o.url)}}`),
	}
	const metadata = `metadata: {labels: {tekton.dev/task: t}}`
	cases := map[string]struct{ params, task, want, wantErr string }{
		"a param with no namesake": {
			task: `taskRef: {name: t}`,
			want: `taskSpec: {` + metadata + `, params: [{name: p, type: string, default: d}], steps: [{image: $(params.p)$(params.p2)}]}`,
		},
		"a param that is passed": {
			params: `{name: p, value: v}`, task: `taskRef: {name: t}, params: [{name: p, value: w}]`,
			want: `params: [{name: p, value: w}], taskSpec: {` + metadata + `, params: [{name: p, type: string, default: d}], steps: [{image: $(params.p)$(params.p2)}]}`,
		},
		"a param whose namesake has another type": {
			params: `{name: p, value: [v]}, {name: p-task, value: v}`, task: `taskRef: {name: t}, params: [{name: p, value: w}]`,
			want: `params: [{name: p-task-task, value: w}], taskSpec: {` + metadata + `, params: [{name: p-task-task, type: string, default: d}], steps: [{image: $(params.p-task-task)$(params.p2)}]}`,
		},
		"a child pipeline": {
			task: `pipelineRef: {name: child}`,
			want: `pipelineSpec: {tasks: [{name: a, taskSpec: {` + metadata + `, params: [{name: p, type: string, default: d}], steps: [{image: $(params.p)$(params.p2)}]}}]}`,
		},
		"a whole object for a StepAction": {
			task: `taskSpec: {steps: [{name: one, ref: {name: s}, params: [{name: o, value: "$(params.repo[*])"}]}]}`,
			want: `taskSpec: {steps: [{name: one, image: $(params.repo.url)}]}`,
		},
		"StepActions that only the worker can have": {
			task: `taskSpec: {steps: [{ref: {name: absent}}, {ref: {resolver: git}}]}`,
			want: `taskSpec: {steps: [{ref: {name: absent}}, {ref: {resolver: git}}]}`,
		},
		"a custom task":                   {task: `taskRef: {apiVersion: example.com/v1, kind: Wait}`, want: `taskRef: {apiVersion: example.com/v1, kind: Wait}`},
		"a missing param of a StepAction": {task: `taskSpec: {steps: [{ref: {name: s}}]}`, wantErr: `task "a": StepAction "s": its param "o" has no default`},
		"a cycle":                         {task: `pipelineRef: {name: loop}`, wantErr: "nested more than 5 deep"},
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(tektonv1.AddToScheme(scheme), AddStepActionToScheme(scheme)); err != nil {
		t.Fatal(err)
	}
	c := fake.NewClientBuilder().WithScheme(scheme).WithObjects(definitions...).Build()
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			run := parse[tektonv1.PipelineRun](t, `spec: {params: [`+tc.params+`], pipelineSpec: {tasks: [{name: a, `+tc.task+`}]}}`)
			before := run.DeepCopy()
			got, err := (&Resolver{Cache: c, API: c, Run: run}).Inline(t.Context())
			if diff := cmp.Diff(before, run); diff != "" {
				t.Errorf("the run was changed:\n%s", diff)
			}
			if err != nil || tc.wantErr != "" {
				if err == nil || tc.wantErr == "" || !strings.Contains(err.Error(), tc.wantErr) {
					t.Fatalf("got the error %v, want %q", err, tc.wantErr)
				}
				return
			}
			gotText, _ := yaml.Marshal(got.Spec.PipelineSpec.Tasks[0])
			wantText, _ := yaml.Marshal(parse[tektonv1.PipelineTask](t, `{name: a, `+tc.want+`}`))
			if diff := cmp.Diff(string(wantText), string(gotText)); diff != "" {
				t.Errorf("the task (-want +got):\n%s", diff)
			}
		})
	}
}

func TestSecretNames(t *testing.T) {
	got, err := SecretNames(parse[tektonv1.PipelineRun](t, `
spec:
  params: [{name: token, value: by-param}, {name: secretName, value: only-a-value}]
  workspaces:
  - {name: a, secret: {secretName: workspace}}
  - {name: b, projected: {sources: [{secret: {name: projected}}, {configMap: {name: not-a-secret}}]}}
  taskRunTemplate: {podTemplate: {imagePullSecrets: [{name: pull}]}}
  pipelineSpec:
    tasks:
    - {name: child, pipelineSpec: {tasks: [{name: a, taskSpec: {volumes: [{name: v, secret: {secretName: child}}]}}]}}
    finally:
    - name: a
      params: [{name: passed, value: $(params.token)}, {name: late, value: $(tasks.b.results.name)}]
      taskSpec:
        params: [{name: passed}, {name: late}, {name: own, default: by-default}]
        volumes: [{name: v, secret: {secretName: $(params.own)}}, {name: w, secret: {secretName: $(params.late)}}]
        steps: [{envFrom: [{secretRef: {name: env-from}}], env: [{name: T, valueFrom: {secretKeyRef: {name: $(params.passed), key: k}}}]}]`))
	if diff := cmp.Diff([]string{"by-default", "by-param", "child", "env-from", "projected", "pull", "workspace"}, got); diff != "" || err != nil {
		t.Errorf("error %v, names (-want +got):\n%s", err, diff)
	}
}
