// Package trust lets the API server verify the visibility server, with no certificate beyond the webhooks' own.
package trust

import (
	"context"
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	cliflag "k8s.io/component-base/cli/flag"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
)

// +kubebuilder:rbac:groups=apiregistration.k8s.io,resources=apiservices,resourceNames=v1beta2.visibility.kueue.x-k8s.io,verbs=get;patch

const (
	apiServiceName = "v1beta2.visibility.kueue.x-k8s.io"
	checkInterval  = 15 * time.Second
)

// Start keeps the webhooks' CA in the APIService. It returns what makes the server present their
// certificate to a client that asks for their Service, through which config/default leads the API server.
// An installation that manages its certificates itself is left as it is.
func Start(ctx context.Context, mgr ctrl.Manager, cfg *configapi.Configuration) func(*genericoptions.SecureServingOptions) {
	if cfg.InternalCertManagement == nil || !*cfg.InternalCertManagement.Enable {
		return nil
	}
	dir := cfg.Webhook.CertDir
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := injectCA(ctx, mgr, *cfg.InternalCertManagement.WebhookServiceName, filepath.Join(dir, "ca.crt")); err != nil {
			mgr.GetLogger().Error(err, "The API server cannot verify the visibility server", "apiService", apiServiceName)
		}
	}, checkInterval)
	return func(options *genericoptions.SecureServingOptions) {
		options.SNICertKeys = append(options.SNICertKeys, cliflag.NamedCertKey{CertFile: filepath.Join(dir, corev1.TLSCertKey), KeyFile: filepath.Join(dir, corev1.TLSPrivateKeyKey)})
		// The self-signed certificate for other clients can stay in memory, so the manager also runs outside a container.
		options.ServerCert.CertDirectory = ""
	}
}

func injectCA(ctx context.Context, mgr ctrl.Manager, webhookService, caFile string) error {
	apiService := &unstructured.Unstructured{}
	apiService.SetGroupVersionKind(schema.GroupVersionKind{Group: "apiregistration.k8s.io", Version: "v1", Kind: "APIService"})
	err := mgr.GetAPIReader().Get(ctx, client.ObjectKey{Name: apiServiceName}, apiService)
	service, _, _ := unstructured.NestedString(apiService.Object, "spec", "service", "name")
	// Kueue's own manifests grant no access, and lead the API server elsewhere.
	if apierrors.IsForbidden(err) {
		return nil
	} else if err != nil || service != webhookService {
		return client.IgnoreNotFound(err)
	}
	ca, err := os.ReadFile(caFile)
	wanted := base64.StdEncoding.EncodeToString(ca)
	if current, _, _ := unstructured.NestedString(apiService.Object, "spec", "caBundle"); err != nil || current == wanted {
		return err
	}
	return mgr.GetClient().Patch(ctx, apiService, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec":{"caBundle":%q}}`, wanted)))
}
