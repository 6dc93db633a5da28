// Package installation reads how Tekton and Kueue's admission policies are installed in a cluster.
package installation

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
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
)

const (
	defaultTektonNamespace = "tekton-pipelines"
	policyCheckInterval    = 10 * time.Second
)

// Reader has no informer, so that the manager's role can name the few objects that it reads.
type Reader struct {
	api   client.Reader
	clock clock.Clock

	mu              sync.Mutex
	tektonNamespace string
	policiesChecked time.Time
	policiesErr     error
}

// NewReader returns a Reader that asks the API server.
func NewReader(api client.Reader, clock clock.Clock) *Reader { return &Reader{api: api, clock: clock} }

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
		if err := r.api.Get(ctx, client.ObjectKey{Name: "pipelineruns." + runs.GVK.Group}, crd); err != nil {
			return "", fmt.Errorf("finding Tekton's namespace: %w", err)
		}
		namespace, _, _ := unstructured.NestedString(crd.Object, "spec", "conversion", "webhook", "clientConfig", "service", "namespace")
		r.tektonNamespace = cmp.Or(namespace, defaultTektonNamespace)
	}
	return r.tektonNamespace, nil
}

// CheckPolicies returns an error if a run that started now would have nothing holding its tasks.
func (r *Reader) CheckPolicies(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clock.Since(r.policiesChecked) > policyCheckInterval {
		r.policiesErr, r.policiesChecked = r.readPolicies(ctx), r.clock.Now()
	}
	return r.policiesErr
}

func (r *Reader) readPolicies(ctx context.Context) error {
	for _, name := range []string{tekton.HoldTaskRunsPolicy, tekton.GatePodsPolicy} {
		for _, object := range []client.Object{&admissionv1.MutatingAdmissionPolicy{}, &admissionv1.MutatingAdmissionPolicyBinding{}} {
			switch err := r.api.Get(ctx, client.ObjectKey{Name: name}, object); {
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
