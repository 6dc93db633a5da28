// Package files reads what people give to the commands that need no cluster.
package files

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	tektonv1beta1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1beta1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"knative.dev/pkg/apis"
	kjson "sigs.k8s.io/json"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

// Warn reports something that does not stop the command.
type Warn func(format string, args ...any)

// Decode reads an object into its type, which for Tekton's is that of v1.
func Decode(object manifest.Object, into any, warn Warn) error {
	where := fmt.Sprintf("%s: %s %s", object.File, object.GetKind(), object.GetName()+object.GetGenerateName())
	unknown, err := decodeChecked(object, into)
	if err != nil {
		return fmt.Errorf("%s: %w", where, err)
	}
	// A misspelt computeResources would otherwise pass for a task that requests nothing.
	for _, problem := range unknown {
		warn("%s: %v is ignored", where, problem)
	}
	return nil
}

func decodeChecked(object manifest.Object, into any) (unknown []error, err error) {
	if invalid := checkQuantities(object.Object["spec"], field.NewPath("spec"), object.GetKind() == "LimitRange"); invalid != nil {
		return nil, invalid
	}
	data, err := json.Marshal(object.Object)
	if err != nil {
		return nil, err
	}
	err = InVersion(object.GroupVersionKind(), into, func(target any) error {
		unknown, err = kjson.UnmarshalStrict(data, target)
		return err
	})
	return unknown, err
}

// InVersion has unmarshal fill in an object of the version that the file has, and converts that if it is one of Tekton's.
func InVersion(kind schema.GroupVersionKind, into any, unmarshal func(any) error) error {
	current, isTekton := into.(apis.Convertible)
	switch {
	case !isTekton || kind.Version == tektonv1.SchemeGroupVersion.Version:
		return unmarshal(into)
	case kind.Version != tektonv1beta1.SchemeGroupVersion.Version:
		return fmt.Errorf("apiVersion %s is not served by Tekton; use tekton.dev/v1", kind.GroupVersion())
	}
	//nolint:staticcheck // People still keep this version.
	old := map[string]apis.Convertible{
		pipeline.PipelineRunControllerName: &tektonv1beta1.PipelineRun{},
		pipeline.PipelineControllerName:    &tektonv1beta1.Pipeline{},
		pipeline.TaskRunControllerName:     &tektonv1beta1.TaskRun{},
		pipeline.TaskControllerName:        &tektonv1beta1.Task{},
	}[kind.Kind]
	if err := unmarshal(old); err != nil {
		return err
	}
	return old.ConvertTo(context.Background(), current)
}

// checkQuantities names the field of a bad quantity, which the decoder does not.
func checkQuantities(node any, path *field.Path, limitRange bool) *field.Error {
	var invalid *field.Error
	switch node := node.(type) {
	case []any:
		for i := 0; i < len(node) && invalid == nil; i++ {
			invalid = checkQuantities(node[i], path.Index(i), limitRange)
		}
	case map[string]any:
		for key, child := range node {
			list, isMap := child.(map[string]any)
			if isMap && (key == "requests" || key == "limits" || limitRange && slices.Contains([]string{"default", "defaultRequest", "min", "max"}, key)) {
				invalid = checkResourceList(list, path.Child(key))
			} else {
				invalid = checkQuantities(child, path.Child(key), limitRange)
			}
			if invalid != nil {
				break
			}
		}
	}
	return invalid
}

func checkResourceList(list map[string]any, path *field.Path) *field.Error {
	for name, value := range list {
		var quantity resource.Quantity
		text, err := json.Marshal(value)
		if err != nil || settings.HugeQuantity.Match(text) || quantity.UnmarshalJSON(text) != nil || quantity.Sign() < 0 {
			return field.Invalid(path.Key(name), value, `must be a quantity that is not negative, such as "500m" or "2Gi"`)
		}
	}
	return nil
}
