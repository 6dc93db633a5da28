// Package keepspec lets a run and its TaskRuns be released and cancelled after Tekton's defaults have changed.
//
// Tekton applies its current defaults to every update, and then refuses the update because the spec differs from the
// stored one. A run with no queue needs no update to finish, but a queued one does. So a webhook that comes after
// Tekton's takes the new defaults out again.
package keepspec

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"gomodules.xyz/jsonpatch/v2"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"
)

// Path is where config/components/pipelinerun/own_webhooks.yaml sends the updates.
const Path = "/mutate-tekton-dev-v1-keep-spec"

// Handler returns the webhook, given a way to read Tekton's configuration.
func Handler(tektonConfig func(context.Context) (*config.Config, error)) admission.HandlerFunc {
	return func(ctx context.Context, req admission.Request) admission.Response {
		current, err := tektonConfig(ctx)
		if err != nil {
			return admission.Allowed(err.Error())
		}
		patches, err := undoDefaults(config.ToContext(ctx, current), req.Kind.Kind, req.OldObject.Raw, req.Object.Raw)
		if err != nil {
			return admission.Errored(http.StatusBadRequest, err)
		}
		return admission.Patched("", patches...)
	}
}

// undoDefaults puts the stored fields back if only defaults have changed them. Any other change is left for Tekton to refuse.
func undoDefaults(ctx context.Context, kind string, stored, updated []byte) ([]jsonpatch.Operation, error) {
	fields, differOnlyByDefaults := []string{"podTemplate", "serviceAccountName"}, sameTaskRunSpec
	if kind == pipeline.PipelineRunControllerName {
		fields, differOnlyByDefaults = []string{"taskRunTemplate"}, sameRunSpec
	}
	if same, err := differOnlyByDefaults(ctx, stored, updated); err != nil || !same {
		return nil, err
	}
	before, after, err := specsOf[map[string]json.RawMessage](stored, updated)
	var patches []jsonpatch.Operation
	for _, field := range fields {
		if value, found := before[field]; found {
			patches = append(patches, jsonpatch.NewOperation("add", "/spec/"+field, value))
		} else if _, added := after[field]; added {
			patches = append(patches, jsonpatch.NewOperation("remove", "/spec/"+field, nil))
		}
	}
	return patches, err
}

func sameRunSpec(ctx context.Context, stored, updated []byte) (bool, error) {
	before, after, err := specsOf[tektonv1.PipelineRunSpec](stored, updated)
	before.SetDefaults(ctx)
	return equality.Semantic.DeepEqual(before.TaskRunTemplate, after.TaskRunTemplate), err
}

func sameTaskRunSpec(ctx context.Context, stored, updated []byte) (bool, error) {
	before, after, err := specsOf[tektonv1.TaskRunSpec](stored, updated)
	before.SetDefaults(ctx)
	return equality.Semantic.DeepEqual(before.PodTemplate, after.PodTemplate) && before.ServiceAccountName == after.ServiceAccountName, err
}

func specsOf[Spec any](stored, updated []byte) (Spec, Spec, error) {
	var before, after struct {
		Spec Spec `json:"spec"`
	}
	err := errors.Join(json.Unmarshal(stored, &before), json.Unmarshal(updated, &after))
	return before.Spec, after.Spec, err
}
