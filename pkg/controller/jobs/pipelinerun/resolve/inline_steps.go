package resolve

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	tektonv1beta1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1beta1"
	"github.com/tektoncd/pipeline/pkg/container"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// AddStepActionToScheme adds the one kind of v1beta1 that has no v1.
func AddStepActionToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(tektonv1beta1.SchemeGroupVersion, &tektonv1beta1.StepAction{}, &tektonv1beta1.StepActionList{})
	metav1.AddToGroupVersion(scheme, tektonv1beta1.SchemeGroupVersion)
	return nil
}

func (in *inliner) inlineSteps(ctx context.Context, task *tektonv1.PipelineTask, spec *tektonv1.TaskSpec, pipeline *variables) error {
	var errs []error
	for i := range spec.Steps {
		step := &spec.Steps[i]
		if step.Ref == nil || !local(step.Ref.Resolver) {
			continue
		}
		// A default that cannot be worked out fails its own task, and only if that runs.
		vars, _ := pipeline.within(spec.Params, task.Params)
		action, err := in.stepAction(ctx, step.Ref, vars)
		if err == nil && action != nil {
			in.replaced++
			if err = expandStep(step, action.Spec.DeepCopy()); err != nil {
				err = &Error{Permanent: true, Message: fmt.Sprintf("StepAction %q: %v", action.Name, err)}
			}
		}
		errs = append(errs, err)
	}
	return combine(errs)
}

// stepAction returns nil for a name that this cluster lacks. Sizing does not need it, and the worker may have it.
func (in *inliner) stepAction(ctx context.Context, ref *tektonv1.Ref, vars *variables) (*tektonv1beta1.StepAction, error) {
	action := &tektonv1beta1.StepAction{}
	if ref.Resolver != "" {
		return action, in.resolve(ctx, remote{resolver: ref.Resolver, base: in.Run.Name, params: vars.apply(ref.Params)}, action)
	}
	if known, found := in.actions[ref.Name]; found || len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return known, nil
	}
	if err := in.API.Get(ctx, client.ObjectKey{Namespace: in.Run.Namespace, Name: ref.Name}, action); client.IgnoreNotFound(err) != nil {
		return nil, err
	} else if err != nil {
		action = nil
	}
	in.actions[ref.Name] = action
	return action, nil
}

// expandStep turns a step that refers to a StepAction into one that does the same by itself.
// What the step passes may refer to the Task's params and to earlier steps, and is left for Tekton to substitute.
func expandStep(step *tektonv1.Step, action *tektonv1beta1.StepActionSpec) error {
	body := action.ToStep()
	vars, err := actionVariables(body, action.Params, step.Params)
	if err != nil {
		return err
	}
	container.ApplyStepReplacements(body, vars.strings, vars.arrays)
	step.Ref, step.Params = nil, nil
	// Tekton refuses a step that has both a reference and any of these.
	step.Image, step.Command, step.Args, step.Script = body.Image, body.Command, body.Args, body.Script
	step.Env, step.VolumeMounts, step.WorkingDir, step.Results = body.Env, body.VolumeMounts, body.WorkingDir, body.Results
	step.SecurityContext = body.SecurityContext
	return nil
}

func actionVariables(body *tektonv1.Step, specs tektonv1.ParamSpecs, given tektonv1.Params) (*variables, error) {
	vars := &variables{strings: map[string]string{}, arrays: map[string][]string{}, objects: map[string]map[string]string{}}
	vars.set(given)
	text, err := json.Marshal(body)
	for _, param := range given {
		switch i := slices.Index(specs.GetNames(), param.Name); {
		case i < 0:
			err = errors.Join(err, fmt.Errorf("it has no param %q; remove that from the step", param.Name))
		case param.Value.Type == tektonv1.ParamTypeString && (specs[i].Type == tektonv1.ParamTypeArray || specs[i].Type == tektonv1.ParamTypeObject):
			vars.alias(param, string(text))
		}
	}
	for _, spec := range specs {
		if spec.Default == nil && !given.ExtractNames().Has(spec.Name) {
			err = errors.Join(err, fmt.Errorf("its param %q has no default; pass it in the step", spec.Name))
		}
	}
	return vars, errors.Join(err, vars.addDefaults(specs, given))
}

// alias makes an array or object param stand for the whole of another, such as "$(params.list[*])", in its uses in the text.
func (v *variables) alias(param tektonv1.Param, text string) {
	whole := param.Value.StringVal
	target := strings.TrimSuffix(strings.TrimSuffix(whole, ")"), "[*]")
	for _, format := range paramFormats {
		key := fmt.Sprintf(format, param.Name)
		delete(v.strings, key)
		v.arrays[key] = []string{whole}
		quoted := strings.ReplaceAll(key, `"`, `\"`)
		for _, use := range regexp.MustCompile(`\$\(`+regexp.QuoteMeta(quoted)+`(\[\d+\]|\.[\w-]+)\)`).FindAllStringSubmatch(text, -1) {
			v.strings[key+use[1]] = target + use[1] + ")"
		}
	}
}
