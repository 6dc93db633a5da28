package files

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	"sigs.k8s.io/kueue/pkg/features"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

const (
	defaultsConfigMap = "config-defaults"
	flagsConfigMap    = "feature-flags"
)

// Settings is what decides the size of a run, besides the run and its Tasks. The zero value is ready for use.
type Settings struct {
	LimitRanges []corev1.LimitRange
	// From names the files that any of this came from.
	From []string
	// These are nil unless the files have them.
	defaults *config.Defaults
	flags    *config.FeatureFlags
	kueue    *configapi.Configuration
}

// Read passes over an object of any other kind.
func (s *Settings) Read(object manifest.Object, warn Warn) (err error) {
	switch kind, name := object.GroupVersionKind().GroupKind().String(), object.GetName(); {
	case kind == "LimitRange":
		var limitRange corev1.LimitRange
		err = Decode(object, &limitRange, warn)
		s.LimitRanges = append(s.LimitRanges, withDefaults(limitRange))
	case kind == "ConfigMap" && (name == defaultsConfigMap || name == flagsConfigMap):
		err = s.readTektonConfig(object, warn)
	case kind == "Configuration."+configapi.SchemeGroupVersion.Group:
		err = s.readConfiguration(object, warn)
	default:
		return nil
	}
	if !slices.Contains(s.From, object.File) {
		s.From = append(s.From, object.File)
	}
	return err
}

func (s *Settings) readTektonConfig(object manifest.Object, warn Warn) error {
	var configMap corev1.ConfigMap
	err := Decode(object, &configMap, warn)
	if err != nil {
		return err
	}
	if configMap.Name == defaultsConfigMap {
		s.defaults, err = config.NewDefaultsFromConfigMap(&configMap)
	} else {
		s.flags, err = config.NewFeatureFlagsFromConfigMap(&configMap)
	}
	if err != nil {
		return fmt.Errorf("%s: ConfigMap %s: %w", object.File, configMap.Name, err)
	}
	return nil
}

func (s *Settings) readConfiguration(object manifest.Object, warn Warn) error {
	s.kueue = &configapi.Configuration{}
	if err := Decode(object, s.kueue, warn); err != nil {
		return err
	}
	s.kueue.Integrations = cmp.Or(s.kueue.Integrations, &configapi.Integrations{})
	if errs := tekton.ValidateConfiguration(s.kueue.Integrations.PipelineRun, field.NewPath("integrations", "pipelineRun")); len(errs) > 0 {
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

// Policy returns the Configuration's. Without one it is what the chart installs, with every reservation allowed.
func (s *Settings) Policy() settings.Policy {
	if s.kueue == nil {
		return settings.Policy{PipelineRunIntegration: configapi.PipelineRunIntegration{AllowRunOnly: true}, Elastic: true}
	}
	return settings.Policy{
		PipelineRunIntegration: ptr.Deref(s.kueue.Integrations.PipelineRun, configapi.PipelineRunIntegration{}),
		Elastic:                s.kueue.FeatureGates[string(features.PartialPreemption)],
	}
}

// Kueue returns the Configuration, which is empty if the files have none.
func (s *Settings) Kueue() configapi.Configuration {
	return ptr.Deref(s.kueue, configapi.Configuration{})
}

// Override replaces the parts of Tekton's configuration that the files have.
func (s *Settings) Override(tektonConfig *config.Config) {
	tektonConfig.Defaults, tektonConfig.FeatureFlags = cmp.Or(s.defaults, tektonConfig.Defaults), cmp.Or(s.flags, tektonConfig.FeatureFlags)
}

// LimitRangesIn returns those that apply in a namespace.
func (s *Settings) LimitRangesIn(namespace string) []corev1.LimitRange {
	return slices.DeleteFunc(slices.Clone(s.LimitRanges), func(given corev1.LimitRange) bool { return !SameNamespace(given.Namespace, namespace) })
}

// SameNamespace takes an object that names no namespace to be in any.
func SameNamespace(a, b string) bool { return a == b || a == "" || b == "" }
