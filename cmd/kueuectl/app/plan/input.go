package plan

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	"sigs.k8s.io/kueue/pkg/features"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// input is what the files hold.
type input struct {
	runs []givenRun
	// definitions has the Pipelines and Tasks, by kind and name. Only those that a run uses are decoded.
	definitions map[[2]string][]manifest.Object
	limitRanges []corev1.LimitRange
	// defaults and flags are nil unless the files have Tekton's ConfigMaps.
	defaults    *config.Defaults
	flags       *config.FeatureFlags
	kueueConfig configapi.Configuration
	warn        func(string, ...any)
}

type givenRun struct {
	*tektonv1.PipelineRun
	file, title string
}

const (
	defaultsConfigMap = "config-defaults"
	flagsConfigMap    = "feature-flags"
)

func readInput(objects []manifest.Object, warn func(string, ...any)) (*input, error) {
	in := &input{definitions: map[[2]string][]manifest.Object{}, warn: warn}
	// What the chart installs, with every reservation allowed.
	in.kueueConfig.FeatureGates = map[string]bool{string(features.PartialPreemption): true}
	in.kueueConfig.Integrations = &configapi.Integrations{PipelineRun: &configapi.PipelineRunIntegration{AllowRunOnly: true}}
	var standIns []givenRun
	for _, object := range objects {
		var err error
		switch kind := object.GroupVersionKind().GroupKind().String(); kind {
		case "PipelineRun.tekton.dev":
			run := &tektonv1.PipelineRun{}
			err = in.decode(object, run)
			in.runs = append(in.runs, newGivenRun(run, object))
		case "Pipeline.tekton.dev", "Task.tekton.dev":
			key := [2]string{object.GetKind(), object.GetName()}
			if in.definitions[key] = append(in.definitions[key], object); object.GetKind() == pipeline.PipelineControllerName {
				standIns = append(standIns, newGivenRun(&tektonv1.PipelineRun{
					ObjectMeta: metav1.ObjectMeta{Name: object.GetName(), Namespace: object.GetNamespace()},
					Spec:       tektonv1.PipelineRunSpec{PipelineRef: &tektonv1.PipelineRef{Name: object.GetName()}},
				}, object))
			}
		case "LimitRange":
			var limitRange corev1.LimitRange
			err = in.decode(object, &limitRange)
			in.limitRanges = append(in.limitRanges, withDefaults(limitRange))
		case "ConfigMap":
			if name := object.GetName(); name == defaultsConfigMap || name == flagsConfigMap {
				err = in.readTektonConfig(object)
			}
		case "Configuration." + configapi.SchemeGroupVersion.Group:
			err = in.readConfiguration(object)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(in.runs) == 0 {
		in.runs = standIns
	}
	if len(in.runs) == 0 {
		return nil, errors.New("the files hold no PipelineRun or Pipeline of tekton.dev; add the file that has one")
	}
	return in, nil
}

// newGivenRun drops what a run that was exported from a cluster has gained there.
func newGivenRun(run *tektonv1.PipelineRun, object manifest.Object) givenRun {
	run.Name = cmp.Or(run.Name, strings.TrimRight(run.GenerateName, "-."), "unnamed")
	run.Status, run.Spec.Status, run.DeletionTimestamp = tektonv1.PipelineRunStatus{}, tektonv1.PipelineRunSpecStatusPending, nil
	run.OwnerReferences = nil
	return givenRun{PipelineRun: run, file: object.File, title: object.GetKind() + " " + run.Name}
}

func (in *input) readTektonConfig(object manifest.Object) error {
	var configMap corev1.ConfigMap
	err := in.decode(object, &configMap)
	if err != nil {
		return err
	}
	if configMap.Name == defaultsConfigMap {
		in.defaults, err = config.NewDefaultsFromConfigMap(&configMap)
	} else {
		in.flags, err = config.NewFeatureFlagsFromConfigMap(&configMap)
	}
	if err != nil {
		return fmt.Errorf("%s: ConfigMap %s: %w", object.File, configMap.Name, err)
	}
	return nil
}

func (in *input) readConfiguration(object manifest.Object) error {
	in.kueueConfig = configapi.Configuration{}
	if err := in.decode(object, &in.kueueConfig); err != nil {
		return err
	}
	in.kueueConfig.Integrations = cmp.Or(in.kueueConfig.Integrations, &configapi.Integrations{})
	if errs := tekton.ValidateConfiguration(in.kueueConfig.Integrations.PipelineRun, pipelineRunPath); len(errs) > 0 {
		return fmt.Errorf("%s: %w", object.File, errs.ToAggregate())
	}
	return nil
}

// withDefaults fills a LimitRange in as the API server does.
func withDefaults(limitRange corev1.LimitRange) corev1.LimitRange {
	for i := range limitRange.Spec.Limits {
		item := &limitRange.Spec.Limits[i]
		item.Default = utilresource.MergeResourceListKeepFirst(item.Default, item.Max)
		for _, fallback := range []corev1.ResourceList{item.Default, item.Min} {
			item.DefaultRequest = utilresource.MergeResourceListKeepFirst(item.DefaultRequest, fallback)
		}
	}
	return limitRange
}

// sameNamespace takes an object that names no namespace to be in any.
func sameNamespace(a, b string) bool { return a == b || a == "" || b == "" }

// find returns the definition of a name, or nil. It refuses to choose between two that differ.
func (in *input) find(kind, namespace, name string) (*manifest.Object, error) {
	var found *manifest.Object
	for _, object := range in.definitions[[2]string{kind, name}] {
		switch {
		case !sameNamespace(object.GetNamespace(), namespace):
		case found == nil:
			found = &object
		case !equality.Semantic.DeepEqual(found.Object["spec"], object.Object["spec"]):
			return nil, fmt.Errorf("%s %q differs between %s and %s; leave one out", kind, name, found.File, object.File)
		}
	}
	return found, nil
}
