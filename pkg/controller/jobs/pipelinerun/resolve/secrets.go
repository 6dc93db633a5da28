package resolve

import (
	"errors"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

// SecretNames returns the Secrets that a run names in its workspaces, its Pod templates and its embedded tasks.
func SecretNames(run *tektonv1.PipelineRun) ([]string, error) {
	names := sets.New[string]()
	own := run.Spec
	own.PipelineSpec = nil
	vars := runVariables(run, "")
	err := errors.Join(addPipelineSecrets(names, run.Spec.PipelineSpec, vars, run.Spec.Params), addSecrets(names, &own, vars))
	// A name that still has a variable in it is not known before its task runs.
	return slices.DeleteFunc(sets.List(names), func(name string) bool { return len(validation.IsDNS1123Subdomain(name)) > 0 }), err
}

func addPipelineSecrets(names sets.Set[string], spec *tektonv1.PipelineSpec, vars *variables, given tektonv1.Params) (err error) {
	if spec == nil {
		return nil
	}
	// The error is left to Tekton, which fails the run if a param's default cannot be worked out.
	_ = vars.addDefaults(spec.Params, given)
	for _, task := range slices.Concat(spec.Tasks, spec.Finally) {
		taskSpec := ptr.Deref(task.TaskSpec, tektonv1.EmbeddedTask{}).TaskSpec
		inner, _ := vars.within(taskSpec.Params, task.Params)
		err = errors.Join(err, addSecrets(names, &taskSpec, inner), addPipelineSecrets(names, task.PipelineSpec, inner, task.Params))
	}
	return err
}

func addSecrets(names sets.Set[string], object any, vars *variables) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	visitSecretNames(fields, "", func(name string) { names.Insert(vars.applyString(name)) })
	return err
}

// The fields of Kubernetes' types that hold a reference to a Secret, with its name in "name".
var secretReferences = sets.New("secret", "secretRef", "secretKeyRef", "imagePullSecrets", "nodePublishSecretRef")

func visitSecretNames(node any, parent string, visit func(string)) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			visitSecretNames(child, parent, visit)
		}
	case map[string]any:
		for key, child := range node {
			if name, ok := child.(string); ok && (key == "secretName" || key == "name" && secretReferences.Has(parent)) {
				visit(name)
			}
			visitSecretNames(child, key, visit)
		}
	}
}
