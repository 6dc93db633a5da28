package pipelinerun

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

const (
	defaultTektonNamespace = "tekton-pipelines"
	policyCheckInterval    = 10 * time.Second
)

// cluster reads how Tekton and the admission policies are installed.
// It has no informer, so the manager's role can name the few objects that it reads.
type cluster struct {
	api   client.Reader
	clock clock.Clock

	mu              sync.Mutex
	tektonNamespace string
	policiesChecked time.Time
	policiesErr     error
}

// ReadTektonConfig returns the defaults and feature flags of a cluster's Tekton.
func ReadTektonConfig(ctx context.Context, api client.Reader) (*config.Config, error) {
	return (&cluster{api: api}).tektonConfig(ctx)
}

// tektonConfig returns the defaults and feature flags that Tekton builds Pods with.
func (c *cluster) tektonConfig(ctx context.Context) (*config.Config, error) {
	namespace, err := c.findTekton(ctx)
	if err != nil {
		return nil, err
	}
	var tektonConfig config.Config
	if tektonConfig.Defaults, err = readConfigMap(ctx, c.api, namespace, "config-defaults", config.NewDefaultsFromConfigMap); err == nil {
		tektonConfig.FeatureFlags, err = readConfigMap(ctx, c.api, namespace, "feature-flags", config.NewFeatureFlagsFromConfigMap)
	}
	if apierrors.IsNotFound(err) {
		// Tekton may have been installed again elsewhere.
		c.mu.Lock()
		defer c.mu.Unlock()
		c.tektonNamespace = ""
	}
	return &tektonConfig, err
}

func readConfigMap[T any](ctx context.Context, api client.Reader, namespace, name string, parse func(*corev1.ConfigMap) (*T, error)) (*T, error) {
	var configMap corev1.ConfigMap
	var parsed *T
	err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &configMap)
	if err == nil {
		parsed, err = parse(&configMap)
	}
	if err != nil {
		return nil, fmt.Errorf("reading Tekton's ConfigMap %s/%s: %w", namespace, name, err)
	}
	return parsed, nil
}

// findTekton takes Tekton's namespace from its conversion webhook, because distributions install it under different names.
func (c *cluster) findTekton(ctx context.Context) (string, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tektonNamespace == "" {
		crd := &unstructured.Unstructured{}
		crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
		if err := c.api.Get(ctx, client.ObjectKey{Name: "pipelineruns." + gvk.Group}, crd); err != nil {
			return "", fmt.Errorf("finding Tekton's namespace: %w", err)
		}
		namespace, _, _ := unstructured.NestedString(crd.Object, "spec", "conversion", "webhook", "clientConfig", "service", "namespace")
		c.tektonNamespace = cmp.Or(namespace, defaultTektonNamespace)
	}
	return c.tektonNamespace, nil
}

// checkPolicies returns an error if a run that started now would have nothing holding its tasks.
func (c *cluster) checkPolicies(ctx context.Context) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clock.Since(c.policiesChecked) > policyCheckInterval {
		c.policiesErr, c.policiesChecked = c.readPolicies(ctx), c.clock.Now()
	}
	return c.policiesErr
}

func (c *cluster) readPolicies(ctx context.Context) error {
	for _, name := range []string{tekton.HoldTaskRunsPolicy, tekton.GatePodsPolicy} {
		for _, object := range []client.Object{&admissionv1.MutatingAdmissionPolicy{}, &admissionv1.MutatingAdmissionPolicyBinding{}} {
			switch err := c.api.Get(ctx, client.ObjectKey{Name: name}, object); {
			case meta.IsNoMatchError(err):
				return fmt.Errorf("the cluster does not serve MutatingAdmissionPolicy, which holds a run's tasks; upgrade to Kubernetes 1.36: %w", err)
			case apierrors.IsNotFound(err), apierrors.IsForbidden(err):
				return fmt.Errorf("the MutatingAdmissionPolicy %s or its binding is missing; install the manifests in config/components/pipelinerun: %w", name, err)
			case err != nil:
				return err
			}
		}
	}
	return nil
}
