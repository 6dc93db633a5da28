package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

const (
	kueueNamespace      = "kueue-system"
	kueueKubeconfigFile = "kueue.kubeconfig"
	kueueCertsDir       = "kueue-certs"
	visibilityGroup     = "visibility.kueue.x-k8s.io"
	visibilityVersion   = "v1beta2"
	tokenSeconds        = 365 * 24 * 60 * 60
)

func (s *Sandbox) installKueue(ctx context.Context) error {
	objects, err := manifest.Read(s.share("kueue.yaml"))
	if err != nil {
		return err
	}
	if s.Kueue != "" {
		if err := s.dropUnservedWebhooks(objects); err != nil {
			return err
		}
	}
	if err := s.install(ctx, objects, client.ObjectKey{Namespace: kueueNamespace, Name: "kueue-webhook-service"}, kueueWebhookPort); err != nil {
		return err
	}
	if err := s.installVisibility(ctx, objects); err != nil {
		return err
	}
	return s.writeAccountKubeconfig(ctx, "kueue-controller-manager", kueueKubeconfigFile)
}

// installVisibility creates the APIService that goes through the webhooks' Service.
func (s *Sandbox) installVisibility(ctx context.Context, objects []*unstructured.Unstructured) error {
	if enabled, err := s.visibilityEnabled(); !enabled {
		return err
	}
	i := slices.IndexFunc(objects, func(object *unstructured.Unstructured) bool {
		return object.GetName() == visibilityVersion+"."+visibilityGroup
	})
	setServicePort(objects[i].Object, "kueue-webhook-service", int64(s.BasePort+kueueVisibilityPort))
	return s.create(ctx, objects[i])
}

func (s *Sandbox) writeAccountKubeconfig(ctx context.Context, name, file string) error {
	return s.writeTokenKubeconfig(ctx, client.ObjectKey{Namespace: kueueNamespace, Name: name}, file)
}

func (s *Sandbox) writeTokenKubeconfig(ctx context.Context, key client.ObjectKey, file string) error {
	c, err := s.Client()
	if err != nil {
		return err
	}
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name}}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(tokenSeconds))}}
	if err := c.SubResource("token").Create(ctx, account, request); err != nil {
		return fmt.Errorf("requesting the token of %s: %w", key.Name, err)
	}
	return s.writeKubeconfig(s.state(file), request.Status.Token)
}

// dropUnservedWebhooks lets a stock manager, which has no PipelineRun webhook, stand in for ours.
func (s *Sandbox) dropUnservedWebhooks(objects []*unstructured.Unstructured) error {
	if enabled, err := s.frameworkEnabled(tekton.FrameworkName, tekton.TaskRunFrameworkName); enabled || err != nil {
		return err
	}
	for _, object := range objects {
		if webhooks, ok := object.Object["webhooks"].([]any); ok {
			object.Object["webhooks"] = slices.DeleteFunc(webhooks, func(webhook any) bool {
				fields, _ := webhook.(map[string]any)
				name, _ := fields["name"].(string)
				return strings.Contains(name, "pipelinerun")
			})
		}
	}
	return nil
}

// SpawnKueue starts the manager and does not wait for it. It reads the user's
// Configuration again, if that is still there, so that a restart can change it.
func (s *Sandbox) SpawnKueue() error {
	if err := s.writeKueueConfig(); err != nil && !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return s.spawn(s.manager(Kueue, kueueConfigFile))
}

func (s *Sandbox) manager(name, configFile string) program {
	return program{
		name: name, path: cmp.Or(s.Kueue, s.binary("kueue")),
		args: []string{"--config=" + configFile, "--kubeconfig=" + kueueKubeconfigFile, "--zap-log-level=2"},
	}
}

func (s *Sandbox) startKueue(ctx context.Context) error {
	if err := s.SpawnKueue(); err != nil {
		return err
	}
	c, err := s.Client()
	if err != nil {
		return err
	}
	return s.await(ctx, Kueue, func(ctx context.Context) error {
		if err := s.mountKueueCerts(ctx, c); err != nil {
			return err
		}
		// This passes through the API server, so it also proves that the webhook's CA is in place.
		if err := c.Create(ctx, &kueue.ResourceFlavor{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}, client.DryRunAll); err != nil {
			return err
		}
		return s.probeVisibility(ctx)
	})
}

func (s *Sandbox) probeVisibility(ctx context.Context) error {
	if enabled, err := s.visibilityEnabled(); !enabled {
		return err
	}
	api, err := s.discovery()
	if err != nil {
		return err
	}
	err = api.Get().AbsPath("apis", visibilityGroup, visibilityVersion).Do(ctx).Error()
	if err == nil {
		return nil
	}
	// The API server checks an unavailable APIService ever more rarely, until something about it changes.
	// On a real cluster its endpoints would, when the manager is back.
	touch := fmt.Appendf(nil, `{"metadata":{"annotations":{"probed-at":%q}}}`, time.Now().Format(time.RFC3339Nano))
	return errors.Join(err, api.Patch(types.MergePatchType).AbsPath("apis/apiregistration.k8s.io/v1/apiservices", visibilityVersion+"."+visibilityGroup).Body(touch).Do(ctx).Error())
}

// mountKueueCerts plays the kubelet: Kueue writes its certificate to a Secret and waits for the files.
func (s *Sandbox) mountKueueCerts(ctx context.Context, c client.Client) error {
	if _, err := os.Stat(s.state(kueueCertsDir)); err == nil {
		return nil
	}
	var secret corev1.Secret
	if err := c.Get(ctx, client.ObjectKey{Namespace: kueueNamespace, Name: "kueue-webhook-server-cert"}, &secret); err != nil {
		return err
	}
	if len(secret.Data[corev1.TLSCertKey]) == 0 {
		return errors.New("the manager has not made its certificate yet")
	}
	const staging = kueueCertsDir + ".new"
	if err := os.MkdirAll(s.state(staging), 0o700); err != nil {
		return err
	}
	for name, data := range secret.Data {
		if err := os.WriteFile(s.state(staging, name), data, 0o600); err != nil {
			return err
		}
	}
	return os.Rename(s.state(staging), s.state(kueueCertsDir))
}
