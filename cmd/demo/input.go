package main

import (
	"fmt"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

const placeholder = "x"

// input is a folder of YAML, made fit for a cluster with no registry and nothing else installed.
type input struct {
	definitions []*unstructured.Unstructured
	runs        []*unstructured.Unstructured
}

var (
	tektonKinds = []string{"Pipeline", "StepAction", "Task"}
	coreKinds   = []string{"ConfigMap", "LimitRange", "PersistentVolumeClaim", "Secret", "ServiceAccount"}
)

func load(folder string) (*input, error) {
	objects, err := manifest.Read(folder)
	if err != nil {
		return nil, fmt.Errorf("reading the pipeline's folder: %w", err)
	}
	in := &input{}
	var needed []*unstructured.Unstructured
	for _, object := range objects {
		group, kind := object.GroupVersionKind().Group, object.GetKind()
		switch {
		case group == pipeline.GroupName && kind == pipeline.PipelineRunControllerName:
			in.runs = append(in.runs, object)
		case group == pipeline.GroupName && slices.Contains(tektonKinds, kind), group == "" && slices.Contains(coreKinds, kind):
			in.definitions = append(in.definitions, object)
		default:
			continue
		}
		unstructured.RemoveNestedField(object.Object, "status")
		object.SetResourceVersion("")
		object.SetOwnerReferences(nil)
		object.SetNamespace(namespace)
		if group == pipeline.GroupName {
			needed = append(needed, adapt(object.Object)...)
		}
	}
	if len(in.runs) == 0 {
		if err := in.inventRuns(); err != nil {
			return nil, err
		}
	}
	if len(in.runs) == 0 {
		return nil, fmt.Errorf("%s holds no Pipeline or PipelineRun; name a folder of Tekton YAML", folder)
	}
	// Last, so that the folder's own objects win.
	in.definitions = append(in.definitions, needed...)
	return in, nil
}

// adapt gives each step a command, which Tekton would otherwise ask a registry for.
// It returns the service accounts and claims that the object names.
func adapt(node any) []*unstructured.Unstructured {
	var needed []*unstructured.Unstructured
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			needed = append(needed, adapt(child)...)
		}
	case map[string]any:
		steps, _ := node["steps"].([]any)
		if node["kind"] == "StepAction" {
			steps = []any{node["spec"]}
		}
		for _, step := range steps {
			if step, ok := step.(map[string]any); ok && step["command"] == nil && step["script"] == nil && step["ref"] == nil {
				step["command"] = []any{"true"}
			}
		}
		for key, child := range node {
			switch name, _ := child.(string); {
			case name == "":
				needed = append(needed, adapt(child)...)
			case key == "serviceAccountName" || key == "taskServiceAccountName":
				needed = append(needed, coreObject("ServiceAccount", name))
			case key == "claimName":
				claim := coreObject("PersistentVolumeClaim", name)
				claim.Object["spec"] = map[string]any{"accessModes": []any{"ReadWriteMany"}, "resources": map[string]any{"requests": map[string]any{"storage": "1Gi"}}}
				needed = append(needed, claim)
			}
		}
	}
	return slices.DeleteFunc(needed, func(object *unstructured.Unstructured) bool {
		return len(validation.IsDNS1123Subdomain(object.GetName())) > 0
	})
}

func coreObject(kind, name string) *unstructured.Unstructured {
	return &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": kind, "metadata": map[string]any{"namespace": namespace, "name": name},
	}}
}

// inventRuns makes a run for each Pipeline, with placeholders for its params and empty workspaces.
func (in *input) inventRuns() error {
	for _, object := range in.definitions {
		if object.GetKind() != pipeline.PipelineControllerName {
			continue
		}
		// Params and workspaces have the same form in both API versions.
		var declared struct {
			Spec struct {
				Params     tektonv1.ParamSpecs                     `json:"params"`
				Workspaces []tektonv1.PipelineWorkspaceDeclaration `json:"workspaces"`
			} `json:"spec"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &declared); err != nil {
			return fmt.Errorf("reading Pipeline %s: %w", object.GetName(), err)
		}
		run := &tektonv1.PipelineRun{Spec: tektonv1.PipelineRunSpec{PipelineRef: &tektonv1.PipelineRef{Name: object.GetName()}}}
		run.SetGroupVersionKind(run.GetGroupVersionKind())
		run.Namespace = namespace
		for _, param := range declared.Spec.Params {
			if param.Default == nil {
				run.Spec.Params = append(run.Spec.Params, tektonv1.Param{Name: param.Name, Value: placeholderValue(string(param.Type), param.Properties)})
			}
		}
		for _, workspace := range declared.Spec.Workspaces {
			run.Spec.Workspaces = append(run.Spec.Workspaces, tektonv1.WorkspaceBinding{Name: workspace.Name, EmptyDir: &corev1.EmptyDirVolumeSource{}})
		}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(run)
		if err != nil {
			return err
		}
		in.runs = append(in.runs, &unstructured.Unstructured{Object: content})
	}
	return nil
}

func placeholderValue(valueType string, properties map[string]tektonv1.PropertySpec) tektonv1.ParamValue {
	switch {
	case valueType == string(tektonv1.ParamTypeArray):
		return *tektonv1.NewStructuredValues(placeholder, "y")
	case len(properties) > 0:
		fields := map[string]string{}
		for name := range properties {
			fields[name] = placeholder
		}
		return *tektonv1.NewObject(fields)
	}
	return *tektonv1.NewStructuredValues(placeholder)
}
