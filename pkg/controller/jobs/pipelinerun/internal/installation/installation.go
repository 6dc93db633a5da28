// Package installation reads how Tekton and Kueue's admission policies are installed in a cluster.
package installation

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const (
	defaultTektonNamespace = "tekton-pipelines"
	runsCRD                = "pipelineruns.tekton.dev"
)

// Reader has no informer, so that the manager's role can name the few objects that it reads.
type Reader struct {
	api client.Reader

	mu              sync.Mutex
	tektonNamespace string
}

// NewReader returns a Reader that asks the API server.
func NewReader(api client.Reader) *Reader { return &Reader{api: api} }

// TektonConfig returns the defaults and feature flags that Tekton builds Pods with.
func (r *Reader) TektonConfig(ctx context.Context) (*config.Config, error) {
	namespace, err := r.findTekton(ctx)
	if err != nil {
		return nil, err
	}
	var tektonConfig config.Config
	if tektonConfig.Defaults, err = readConfigMap(ctx, r.api, namespace, "config-defaults", config.NewDefaultsFromConfigMap); err == nil {
		tektonConfig.FeatureFlags, err = readConfigMap(ctx, r.api, namespace, "feature-flags", config.NewFeatureFlagsFromConfigMap)
	}
	if apierrors.IsNotFound(err) {
		// Tekton may have been installed again elsewhere.
		r.mu.Lock()
		defer r.mu.Unlock()
		r.tektonNamespace = ""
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
func (r *Reader) findTekton(ctx context.Context) (string, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tektonNamespace == "" {
		crd := &unstructured.Unstructured{}
		crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
		if err := r.api.Get(ctx, client.ObjectKey{Name: runsCRD}, crd); err != nil {
			return "", fmt.Errorf("finding Tekton's namespace: %w", err)
		}
		namespace, _, _ := unstructured.NestedString(crd.Object, "spec", "conversion", "webhook", "clientConfig", "service", "namespace")
		r.tektonNamespace = cmp.Or(namespace, defaultTektonNamespace)
	}
	return r.tektonNamespace, nil
}
