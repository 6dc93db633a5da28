package installation

import (
	"context"
	"errors"
	"fmt"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ErrTooOld says that Kubernetes or Tekton is older than is supported.
var ErrTooOld = errors.New("this cluster is too old for Kueue to queue PipelineRuns")

// Versions checks those of Kubernetes and Tekton. Nothing but that refusal goes by a version.
type Versions struct {
	api    client.Reader
	server discovery.ServerVersionInterface
	clock  clock.Clock
	last   recent
}

// NewVersions returns Versions that ask the manager's API server.
func NewVersions(mgr ctrl.Manager, clock clock.Clock) (*Versions, error) {
	server, err := discovery.NewDiscoveryClientForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	return &Versions{api: mgr.GetAPIReader(), server: server, clock: clock}, err
}

// Check returns ErrTooOld, or why the versions cannot be read.
func (v *Versions) Check(ctx context.Context) error {
	return v.last.check(ctx, v.clock, func(ctx context.Context) error {
		crd := &metav1.PartialObjectMetadata{}
		crd.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
		if err := v.api.Get(ctx, client.ObjectKey{Name: runsCRD}, crd); err != nil {
			return err
		}
		kubernetes, err := v.server.ServerVersion()
		if err != nil {
			return err
		}
		return checkVersions(kubernetes.GitVersion, crd.Labels["pipeline.tekton.dev/release"])
	})
}

// checkVersions accepts what is no version, such as the "devel" of a Tekton that was built from source.
func checkVersions(kubernetes, tekton string) error {
	for _, one := range []struct{ product, found, oldest string }{{"Kubernetes", kubernetes, "1.33"}, {"Tekton Pipelines", tekton, "1.6"}} {
		if found, err := version.ParseGeneric(one.found); err == nil && found.LessThan(version.MustParseGeneric(one.oldest)) {
			return fmt.Errorf("%w: it has %s %s; upgrade that to %s or later, or create the run with no queue", ErrTooOld, one.product, one.found, one.oldest)
		}
	}
	return nil
}
