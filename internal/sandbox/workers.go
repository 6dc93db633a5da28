package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

const (
	// MultiKueueCheck names the hub's AdmissionCheck, and its MultiKueueConfig.
	MultiKueueCheck = "multikueue"
	// MaxWorkers is about what one machine can bring up in time.
	MaxWorkers = 8

	hubAccount        = "kueue-hub"
	hubKubeconfigFile = "hub.kubeconfig"
)

// WorkerName returns the name of a worker's folder, component and MultiKueueCluster. The first is 1.
func WorkerName(number int) string { return fmt.Sprintf("worker-%d", number) }

// Worker returns a worker, which is a sandbox of its own.
func (s *Sandbox) Worker(name string) (*Sandbox, error) { return Open(filepath.Join(s.Dir, name)) }

// Kubeconfigs returns a value for KUBECONFIG that has a context for this cluster, which is the current one, and for each worker.
func (s *Sandbox) Kubeconfigs() string {
	paths := []string{s.Kubeconfig()}
	for _, name := range s.workerNames() {
		paths = append(paths, filepath.Join(s.Dir, name, filepath.Base(s.Kubeconfig())))
	}
	return strings.Join(paths, string(filepath.ListSeparator))
}

func (s *Sandbox) workerNames() []string {
	names := make([]string, s.Workers)
	for i := range names {
		names[i] = WorkerName(i + 1)
	}
	return names
}

// addWorker starts a worker, and gives the hub the credentials of the shipped ServiceAccount there.
func (s *Sandbox) addWorker(ctx context.Context, name string) error {
	options := s.Options
	options.Dir, options.Workers, options.WithoutTekton = filepath.Join(s.Dir, name), 0, false
	worker, err := up(ctx, options, name)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	if err := errors.Join(
		worker.installRoles(ctx, "worker.yaml"), worker.allowSecrets(ctx, "worker.yaml"), worker.allowOtherFrameworks(ctx),
		worker.writeAccountKubeconfig(ctx, hubAccount, hubKubeconfigFile),
	); err != nil {
		return err
	}
	kubeconfig, err := os.ReadFile(worker.state(hubKubeconfigFile))
	if err != nil {
		return err
	}
	return s.create(ctx,
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: kueueNamespace, Name: name}, Data: map[string][]byte{kueue.MultiKueueConfigSecretKey: kubeconfig}},
		&kueue.MultiKueueCluster{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: kueue.MultiKueueClusterSpec{
			ClusterSource: kueue.ClusterSource{KubeConfig: &kueue.KubeConfig{LocationType: kueue.SecretLocationType, Location: name}},
		}},
	)
}

// allowSecrets applies a manifest of config/multikueue/secrets if the Configuration has them copied.
func (s *Sandbox) allowSecrets(ctx context.Context, name string) error {
	config, err := s.kueueConfig()
	if err != nil || config.Integrations.PipelineRun == nil || !config.Integrations.PipelineRun.CopySecrets {
		return err
	}
	return s.installRoles(ctx, filepath.Join("secrets", name))
}

func (s *Sandbox) installRoles(ctx context.Context, name string) error {
	objects, err := manifest.Read(filepath.Join(s.share("multikueue"), name))
	for _, object := range objects {
		err = errors.Join(err, s.create(ctx, object))
	}
	return err
}

// allowOtherFrameworks adds to the shipped role. MultiKueue connects only if it may watch the kind of every enabled framework.
func (s *Sandbox) allowOtherFrameworks(ctx context.Context) error {
	config, err := s.kueueConfig()
	if err != nil || slices.Equal(config.Integrations.Frameworks, []string{tekton.FrameworkName}) {
		return err
	}
	role := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "sandbox-hub-other-frameworks"}}
	for group, resource := range map[string]string{"": "pods", "batch": "jobs", "apps": "statefulsets", "ray.io": "rayclusters", "jobset.x-k8s.io": "jobsets"} {
		role.Rules = append(role.Rules, rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, Verbs: []string{"get", "watch", "create", "update", "patch", "delete"}})
	}
	return s.create(ctx, role, &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: role.Name},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role.Name},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: kueueNamespace, Name: hubAccount}},
	})
}

// startWorkers starts them one after another, so that no two choose the same ports.
func (s *Sandbox) startWorkers(ctx context.Context) error {
	if s.Workers == 0 {
		return nil
	}
	for _, name := range s.workerNames() {
		if err := s.addWorker(ctx, name); err != nil {
			return err
		}
	}
	named := metav1.ObjectMeta{Name: MultiKueueCheck}
	check := &kueue.AdmissionCheck{ObjectMeta: named, Spec: kueue.AdmissionCheckSpec{
		ControllerName: kueue.MultiKueueControllerName,
		Parameters:     &kueue.AdmissionCheckParametersReference{APIGroup: kueue.SchemeGroupVersion.Group, Kind: "MultiKueueConfig", Name: MultiKueueCheck},
	}}
	if err := errors.Join(s.allowSecrets(ctx, "hub.yaml"), s.create(ctx, &kueue.MultiKueueConfig{ObjectMeta: named, Spec: kueue.MultiKueueConfigSpec{Clusters: s.workerNames()}}, check)); err != nil {
		return err
	}
	c, err := s.Client()
	if err != nil {
		return err
	}
	return s.await(ctx, Kueue, func(ctx context.Context) error {
		err := c.Get(ctx, client.ObjectKeyFromObject(check), check)
		if active := meta.FindStatusCondition(check.Status.Conditions, kueue.AdmissionCheckActive); err == nil && (active == nil || active.Reason != "Active") {
			return errors.New("the hub has not connected to every worker; each framework in its Configuration must be installed there")
		}
		return err
	})
}

func (s *Sandbox) create(ctx context.Context, objects ...client.Object) error {
	c, err := s.Client()
	if err != nil {
		return err
	}
	for _, object := range objects {
		if err := c.Create(ctx, object); err != nil {
			return fmt.Errorf("creating %s: %w", object.GetName(), err)
		}
	}
	return nil
}

// onWorker does something to the components whose loss is the loss of a worker. The rest only wait for its API server.
func (s *Sandbox) onWorker(name string, do func(worker *Sandbox, component string) error) error {
	worker, err := s.Worker(name)
	for _, component := range []string{APIServer, Tekton, Kueue} {
		if err == nil {
			err = do(worker, component)
		}
	}
	return err
}
