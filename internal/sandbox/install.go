package sandbox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

var scheme = runtime.NewScheme()

func init() {
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, kueue.AddToScheme, tektonv1.AddToScheme, resolutionv1beta1.AddToScheme)
	utilruntime.Must(builder.AddToScheme(scheme))
}

// These kinds run a program in a Pod or lead to one. Here the programs are local processes.
var podKinds = []string{"APIService", "Deployment", "HorizontalPodAutoscaler", "Service"}

// install creates a product's manifests, with its webhook Service leading to a local port.
func (s *Sandbox) install(ctx context.Context, objects []*unstructured.Unstructured, webhook client.ObjectKey, portOffset int) error {
	c, err := s.Client()
	if err != nil {
		return err
	}
	for _, object := range objects {
		if slices.Contains(podKinds, object.GetKind()) {
			continue
		}
		setServicePort(object.Object, webhook.Name, int64(s.BasePort+portOffset))
		err := c.Create(ctx, object)
		// The chart leaves these out on an older cluster, too.
		if meta.IsNoMatchError(err) && isMutatingPolicy(object) {
			continue
		}
		if client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("creating %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	// An alias keeps the name that the webhook's certificate was made for.
	return client.IgnoreAlreadyExists(c.Create(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: webhook.Namespace, Name: webhook.Name},
		Spec:       corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "localhost"},
	}))
}

func isMutatingPolicy(object *unstructured.Unstructured) bool {
	return strings.HasPrefix(object.GetKind(), "MutatingAdmissionPolicy")
}

func setServicePort(node any, service string, port int64) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			setServicePort(child, service, port)
		}
	case map[string]any:
		if ref, ok := node["service"].(map[string]any); ok && ref["name"] == service {
			ref["port"] = port
		}
		for _, child := range node {
			setServicePort(child, service, port)
		}
	}
}
