package sandbox

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"os"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	certutil "k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

const (
	kubeRayName = "kuberay"
	jobSetName  = "jobset"

	jobSetConfig = `
apiVersion: config.jobset.x-k8s.io/v1alpha1
kind: Configuration
leaderElection: {leaderElect: false}
internalCertManagement: {enable: false}
metrics: {bindAddress: "0"}
health: {healthProbeBindAddress: "0"}
webhook: {host: 127.0.0.1, port: %s, certDir: %s}
`
)

var rayFrameworks = []string{"ray.io/raycluster", "ray.io/rayjob", "ray.io/rayservice"}

// startOperators starts the controllers of the other frameworks that Kueue's Configuration enables.
func (s *Sandbox) startOperators(ctx context.Context) error {
	for _, operator := range []struct {
		frameworks []string
		start      func(context.Context) error
	}{{rayFrameworks, s.startKubeRay}, {[]string{"jobset.x-k8s.io/jobset"}, s.startJobSet}} {
		enabled, err := s.frameworkEnabled(operator.frameworks...)
		if enabled {
			err = operator.start(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Sandbox) startKubeRay(ctx context.Context) error {
	objects, err := manifest.Read(s.share("kuberay.yaml"))
	if err != nil {
		return err
	}
	c, err := s.Client()
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := c.Create(ctx, object); err != nil {
			return fmt.Errorf("creating %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	for _, kind := range []string{"RayCluster", "RayJob", "RayService"} {
		if err := s.awaitKind(ctx, c, &unstructured.Unstructured{Object: map[string]any{"apiVersion": "ray.io/v1", "kind": kind}}); err != nil {
			return err
		}
	}
	return s.spawn(program{name: kubeRayName, path: s.binary(kubeRayName), env: []string{"KUBECONFIG=" + s.Kubeconfig()}})
}

// awaitKind waits until the object's kind is served. A controller exits if it starts before that.
func (s *Sandbox) awaitKind(ctx context.Context, c client.Client, object client.Object) error {
	return s.await(ctx, APIServer, func(context.Context) error {
		_, err := c.IsObjectNamespaced(object)
		return err
	})
}

func (s *Sandbox) startJobSet(ctx context.Context) error {
	service := client.ObjectKey{Namespace: "jobset-system", Name: "jobset-webhook-service"}
	cert, key, err := certutil.GenerateSelfSignedCertKey(service.Name+"."+service.Namespace+".svc", nil, nil)
	if err != nil {
		return err
	}
	objects, err := manifest.Read(s.share("jobset.yaml"))
	if err != nil {
		return err
	}
	for _, object := range objects {
		webhooks, _ := object.Object["webhooks"].([]any)
		for _, webhook := range webhooks {
			fields, _ := webhook.(map[string]any)
			err = errors.Join(err, unstructured.SetNestedField(fields, base64.StdEncoding.EncodeToString(cert), "clientConfig", "caBundle"))
		}
	}
	err = errors.Join(err,
		os.MkdirAll(s.state(jobSetName), 0o700),
		os.WriteFile(s.state(jobSetName, corev1.TLSCertKey), cert, 0o600),
		os.WriteFile(s.state(jobSetName, corev1.TLSPrivateKeyKey), key, 0o600),
		os.WriteFile(s.state("jobset.yaml"), fmt.Appendf(nil, jobSetConfig, s.port(jobSetWebhookPort), jobSetName), 0o600),
		s.install(ctx, objects, service, jobSetWebhookPort),
	)
	if err != nil {
		return err
	}
	c, err := s.Client()
	if err != nil {
		return err
	}
	probe := &unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": map[string]any{"namespace": service.Namespace, "name": "probe"},
	}}
	if err := s.awaitKind(ctx, c, probe); err != nil {
		return err
	}
	if err := s.spawn(program{name: jobSetName, path: s.binary(jobSetName), args: []string{"-config=jobset.yaml"}, env: []string{"KUBECONFIG=" + s.Kubeconfig()}}); err != nil {
		return err
	}
	return s.await(ctx, jobSetName, func(ctx context.Context) error { return c.Create(ctx, probe, client.DryRunAll) })
}
