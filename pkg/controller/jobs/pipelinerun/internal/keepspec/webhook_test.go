package keepspec

import (
	"encoding/json"
	"testing"

	"github.com/tektoncd/pipeline/pkg/apis/config"
)

func TestUndoDefaults(t *testing.T) {
	defaults, err := config.NewDefaultsFromMap(map[string]string{"default-pod-template": "enableServiceLinks: false", "default-service-account": "builder"})
	if err != nil {
		t.Fatal(err)
	}
	for name, tc := range map[string]struct{ kind, stored, updated, want string }{
		"a TaskRun loses the template that it did not have": {
			"TaskRun", `{"serviceAccountName":"a"}`, `{"serviceAccountName":"a","podTemplate":{"enableServiceLinks":false}}`,
			`[{"op":"remove","path":"/spec/podTemplate"},{"op":"add","path":"/spec/serviceAccountName","value":"a"}]`,
		},
		"a run gets its own template back": {
			"PipelineRun", `{"taskRunTemplate":{"podTemplate":{"hostNetwork":true}}}`,
			`{"taskRunTemplate":{"serviceAccountName":"builder","podTemplate":{"hostNetwork":true,"enableServiceLinks":false}}}`,
			`[{"op":"add","path":"/spec/taskRunTemplate","value":{"podTemplate":{"hostNetwork":true}}}]`,
		},
		"an edit is left for Tekton to refuse": {
			"TaskRun", `{"serviceAccountName":"a"}`, `{"serviceAccountName":"admin","podTemplate":{"enableServiceLinks":false}}`, "null",
		},
	} {
		ctx := config.ToContext(t.Context(), &config.Config{Defaults: defaults})
		patches, err := undoDefaults(ctx, tc.kind, []byte(`{"spec":`+tc.stored+`}`), []byte(`{"spec":`+tc.updated+`}`))
		if got, _ := json.Marshal(patches); err != nil || string(got) != tc.want {
			t.Errorf("%s: got %s and %v, want %s", name, got, err, tc.want)
		}
	}
}
