// Package runclient has what the commands for PipelineRuns share.
package runclient

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// Scheme knows the types of Kubernetes, Tekton and Kueue.
var Scheme = runtime.NewScheme()

func init() {
	builder := runtime.NewSchemeBuilder(clientgoscheme.AddToScheme, tektonv1.AddToScheme, resolutionv1beta1.AddToScheme, kueue.AddToScheme)
	utilruntime.Must(builder.AddToScheme(Scheme))
}

// Unthrottled leaves it to the API server to slow a command down. At the client's default rate, a large pipeline's Tasks would take half a minute.
func Unthrottled(config *rest.Config) *rest.Config {
	config = rest.CopyConfig(config)
	config.QPS = -1
	return config
}

// New returns a client, and makes no request.
func New(config *rest.Config) (client.Client, error) {
	// Without a logger, a command that has run for half a minute would print a stack trace.
	log.SetLogger(klog.Background())
	return client.New(Unthrottled(config), client.Options{Scheme: Scheme})
}

// Resources returns a table's cell for the amounts that are not zero.
func Resources(list corev1.ResourceList) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(list)) {
		if amount := list[name]; !amount.IsZero() {
			parts = append(parts, string(name)+"="+amount.String())
		}
	}
	return cmp.Or(strings.Join(parts, ","), "<none>")
}
