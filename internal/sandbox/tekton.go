package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

const (
	// TektonNamespace holds Tekton's ConfigMaps.
	TektonNamespace = "tekton-pipelines"

	tektonControllerName = "tekton-controller"
	tektonWebhookName    = "tekton-webhook"
	tektonResolversName  = "tekton-resolvers"
)

func (s *Sandbox) installTekton(ctx context.Context) error {
	// A second time, the stopped webhook would refuse Tekton's own ConfigMaps.
	if slices.Contains(s.started(), tektonWebhookName) {
		return nil
	}
	return s.applyTekton(ctx)
}

func (s *Sandbox) applyTekton(ctx context.Context) error {
	objects, err := manifest.Read(s.tektonManifests())
	if err != nil {
		return err
	}
	for _, object := range objects {
		replaceNamespace(object.Object, TektonNamespace, s.tektonNamespace())
		if object.GetKind() == "Namespace" && object.GetName() == TektonNamespace {
			object.SetName(s.tektonNamespace())
		}
		if object.GetKind() == "ConfigMap" && object.GetName() == "config-observability" {
			// The metrics port is fixed, so two programs would fight over it. Older releases read the second key.
			object.Object["data"] = map[string]any{"metrics-protocol": "none", "metrics.backend-destination": "none"}
		}
		if data, ok := object.Object["data"].(map[string]any); ok && s.SparesCPU && object.GetName() == "config-logging" {
			data["loglevel.controller"], data["loglevel.webhook"] = "warn", "warn"
		}
	}
	return s.install(ctx, objects, client.ObjectKey{Namespace: s.tektonNamespace(), Name: "tekton-pipelines-webhook"}, tektonWebhookPort)
}

func (s *Sandbox) tektonNamespace() string { return cmp.Or(s.TektonIn, TektonNamespace) }

func replaceNamespace(node any, from, to string) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			replaceNamespace(child, from, to)
		}
	case map[string]any:
		if node["namespace"] == from {
			node["namespace"] = to
		}
		for _, child := range node {
			replaceNamespace(child, from, to)
		}
	}
}

// installTektonAPI installs what needs none of Tekton's programs. With no webhook, nothing is defaulted, validated or converted.
func (s *Sandbox) installTektonAPI(ctx context.Context) error {
	objects, err := manifest.Read(s.tektonManifests())
	if err != nil {
		return err
	}
	for _, object := range objects {
		if slices.Contains([]string{"Namespace", "ConfigMap", "CustomResourceDefinition"}, object.GetKind()) {
			unstructured.RemoveNestedField(object.Object, "spec", "conversion")
			err = errors.Join(err, s.create(ctx, object))
		}
	}
	return err
}

func (s *Sandbox) tektonProgram(name string, index int, namespace string, args ...string) program {
	return program{name: name, path: s.tektonBinary(name), args: args, env: []string{
		"KUBECONFIG=" + s.Kubeconfig(), "SYSTEM_NAMESPACE=" + namespace, "METRICS_DOMAIN=tekton.dev/pipeline",
		"KUBERNETES_MIN_VERSION=v1.28.0", "WEBHOOK_PORT=" + s.port(tektonWebhookPort),
		"PROBES_PORT=" + s.port(tektonPorts+2*index), "PROFILING_PORT=" + s.port(tektonPorts+2*index+1),
	}}
}

func (s *Sandbox) startTekton(ctx context.Context) error {
	controller := s.tektonProgram(tektonControllerName, 0, s.tektonNamespace(),
		"-disable-ha", "-kube-api-qps=100", "-kube-api-burst=200", "-threads-per-controller=8", "-shell-image-win=simulated")
	for _, helper := range append([]string{"shell"}, node.TektonHelpers...) {
		controller.args = append(controller.args, "-"+helper+"-image="+node.HelperImage(helper))
	}
	// The resolvers have no flag that turns leader election off, so after a restart they wait out their old leases.
	resolvers := s.tektonProgram(tektonResolversName, 1, TektonNamespace+"-resolvers", "-kube-api-qps=100", "-kube-api-burst=200")
	resolvers.env = append(resolvers.env, "CONFIG_LEADERELECTION_NAME=config-leader-election-resolvers")
	if err := s.spawn(s.tektonProgram(tektonWebhookName, 2, s.tektonNamespace(), "-disable-ha"), controller, resolvers); err != nil {
		return err
	}
	c, err := s.Client()
	if err != nil {
		return err
	}
	// Tekton's probes always pass. Its webhook works once it fills in a default.
	return s.await(ctx, tektonWebhookName, func(ctx context.Context) error {
		probe := &tektonv1.TaskRun{
			ObjectMeta: metav1.ObjectMeta{Namespace: s.tektonNamespace(), Name: "probe"},
			Spec:       tektonv1.TaskRunSpec{TaskRef: &tektonv1.TaskRef{Name: "probe"}},
		}
		if err := c.Create(ctx, probe, client.DryRunAll); err != nil {
			return err
		}
		if probe.Spec.Timeout == nil {
			return errors.New("the webhook does not set defaults yet")
		}
		return nil
	})
}
