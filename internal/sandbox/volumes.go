package sandbox

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
)

// mountVolumes keeps the files of a Pod's ConfigMaps and Secrets current, below its root.
func (s *Sandbox) mountVolumes(ctx context.Context, c client.Client, pod *corev1.Pod) error {
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		i := slices.IndexFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Name == mount.Name })
		files, err := readVolume(ctx, c, pod.Namespace, pod.Spec.Volumes[i])
		if err != nil {
			return err
		}
		if config, found := files[managerConfigKey]; found {
			if files[managerConfigKey], err = s.localize(config, pod); err != nil {
				return err
			}
		}
		dir := filepath.Join(s.podRoot(pod), mount.MountPath)
		if mount.SubPath != "" {
			dir, files = filepath.Dir(dir), map[string][]byte{filepath.Base(dir): files[mount.SubPath]}
		}
		// The manager takes the certificate as the sign that all the files are there.
		names := slices.DeleteFunc(slices.Collect(maps.Keys(files)), func(name string) bool { return name == corev1.TLSCertKey })
		for _, name := range append(names, corev1.TLSCertKey) {
			if err := replaceFile(filepath.Join(dir, name), files[name]); err != nil {
				return err
			}
		}
	}
	return nil
}

func readVolume(ctx context.Context, c client.Client, namespace string, volume corev1.Volume) (map[string][]byte, error) {
	var (
		secret    corev1.Secret
		configMap corev1.ConfigMap
		err       error
	)
	if volume.Secret != nil {
		err = c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: volume.Secret.SecretName}, &secret)
		return secret.Data, err
	}
	if volume.ConfigMap != nil {
		err = c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: volume.ConfigMap.Name}, &configMap)
	}
	files := map[string][]byte{}
	for name, text := range configMap.Data {
		files[name] = []byte(text)
	}
	return files, err
}

func replaceFile(path string, content []byte) error {
	if current, _ := os.ReadFile(path); bytes.Equal(current, content) {
		return nil
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path))
}

// localize changes only what a container would give the manager: its namespace, its own address and its file system.
func (s *Sandbox) localize(config []byte, pod *corev1.Pod) ([]byte, error) {
	var given configapi.Configuration
	if err := yaml.Unmarshal(config, &given); err != nil {
		return nil, err
	}
	host := podHost(pod.UID)
	local, localErr := json.Marshal(map[string]any{
		"namespace":        pod.Namespace,
		"leaderElection":   map[string]any{"resourceNamespace": pod.Namespace},
		"webhook":          map[string]any{"host": host, "certDir": s.podRoot(pod) + cmp.Or(given.Webhook.CertDir, configapi.DefaultWebhookCertDir)},
		"health":           map[string]any{"healthProbeBindAddress": host + cmp.Or(given.Health.HealthProbeBindAddress, configapi.DefaultHealthProbeBindAddress)},
		"metrics":          map[string]any{"bindAddress": host + cmp.Or(given.Metrics.BindAddress, configapi.DefaultMetricsBindAddress)},
		"visibilityServer": map[string]any{"bindAddress": host},
	})
	config, err := yaml.YAMLToJSON(config)
	if err := errors.Join(err, localErr); err != nil {
		return nil, err
	}
	return jsonpatch.MergePatch(config, local)
}
