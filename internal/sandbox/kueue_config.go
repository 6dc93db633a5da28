package sandbox

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

const (
	kueueConfigFile  = "kueue-config.json"
	managerConfigKey = "controller_manager_config.yaml"
)

// Without leader election, a killed manager comes back at once.
const sandboxDefaults = `
leaderElection: {leaderElect: false, resourceNamespace: ` + kueueNamespace + `}
integrations: {frameworks: [` + tekton.FrameworkName + `, batch/job, pod]}
`

// writeKueueConfig lays four layers over each other: the shipped Configuration,
// the sandbox's defaults, the user's file, and what a local process cannot do without.
func (s *Sandbox) writeKueueConfig() error {
	shipped, err := s.shippedKueueConfig()
	if err != nil {
		return err
	}
	layers := [][]byte{shipped, []byte(sandboxDefaults)}
	// Another manager may not know these.
	if s.Kueue == "" {
		layers = append(layers, []byte("{featureGates: {PartialPreemption: true}, integrations: {pipelineRun: {allowRunOnly: true}}}"),
			[]byte("integrations: {frameworks: ["+tekton.FrameworkName+", "+tekton.TaskRunFrameworkName+", batch/job, pod]}"))
	} else {
		// Stock Kueue's visibility server insists on the folder /visibility.
		layers = append(layers, []byte("featureGates: {VisibilityOnDemand: false}"))
	}
	if s.Config != "" {
		user, err := readUserConfig(s.Config)
		if err != nil {
			return fmt.Errorf("--config %s: %w", s.Config, err)
		}
		layers = append(layers, user)
	}
	local, err := json.Marshal(map[string]any{
		"namespace":        kueueNamespace,
		"webhook":          map[string]any{"host": "127.0.0.1", "port": s.BasePort + kueueWebhookPort, "certDir": s.state(kueueCertsDir)},
		"health":           map[string]any{"healthProbeBindAddress": s.address(kueueHealthPort)},
		"metrics":          map[string]any{"bindAddress": s.address(kueueMetricsPort)},
		"pprofBindAddress": s.address(kueueProfilePort),
		"visibilityServer": map[string]any{"bindAddress": "127.0.0.1", "bindPort": s.BasePort + kueueVisibilityPort},
	})
	if err != nil {
		return err
	}
	config := []byte("{}")
	for _, layer := range append(layers, local) {
		patch, err := yaml.YAMLToJSON(layer)
		if err != nil {
			return err
		}
		if config, err = jsonpatch.MergePatch(config, patch); err != nil {
			return err
		}
	}
	return os.WriteFile(s.state(kueueConfigFile), config, 0o600)
}

func readUserConfig(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var fields map[string]any
	if err := yaml.Unmarshal(data, &fields); err != nil {
		return nil, fmt.Errorf("not a Kueue Configuration: %w", err)
	}
	if len(fields) == 0 {
		return []byte("{}"), nil
	}
	return data, nil
}

func (s *Sandbox) shippedKueueConfig() ([]byte, error) {
	objects, err := manifest.Read(s.share("kueue.yaml"))
	if err != nil {
		return nil, err
	}
	for _, object := range objects {
		if config, found, _ := unstructured.NestedString(object.Object, "data", managerConfigKey); found {
			return []byte(config), nil
		}
	}
	return nil, errors.New("the manifests hold no manager Configuration; run \"make bin\"")
}

func (s *Sandbox) kueueConfig() (*configapi.Configuration, error) {
	config := &configapi.Configuration{}
	data, err := os.ReadFile(s.state(kueueConfigFile))
	if err == nil {
		err = json.Unmarshal(data, config)
	}
	config.Integrations = cmp.Or(config.Integrations, &configapi.Integrations{})
	return config, err
}

func (s *Sandbox) frameworkEnabled(names ...string) (bool, error) {
	config, err := s.kueueConfig()
	return sets.New(config.Integrations.Frameworks...).HasAny(names...), err
}

func (s *Sandbox) visibilityEnabled() (bool, error) {
	config, err := s.kueueConfig()
	enabled, set := config.FeatureGates["VisibilityOnDemand"]
	return err == nil && (enabled || !set), err
}
