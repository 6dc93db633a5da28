package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// PodProgram names the program of a Pod that RunContainers runs, as Log takes it.
func PodProgram(pod string) string { return "pod-" + pod }

// RunContainers runs the program of each Pod whose image is a key of images, until the context ends. The value is
// a folder with the image's files. The program is a plain process, with the Pod's arguments, variables, volumes and account.
// It needs Options.WithoutKueue.
func (s *Sandbox) RunContainers(ctx context.Context, images map[string]string) error {
	c, err := s.Client()
	if err != nil {
		return err
	}
	noTasks, err := labels.Parse("!tekton.dev/taskRun")
	if err != nil {
		return err
	}
	started := sets.New[string]()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		var pods corev1.PodList
		if err := c.List(ctx, &pods, client.MatchingLabelsSelector{Selector: noTasks}, client.MatchingFields{"status.phase": string(corev1.PodRunning)}); err != nil {
			return
		}
		wanted := sets.New[string]()
		for _, pod := range pods.Items {
			image, known := images[pod.Spec.Containers[0].Image]
			if !known || pod.DeletionTimestamp != nil {
				continue
			}
			name := PodProgram(pod.Name)
			wanted.Insert(name)
			err := s.mountVolumes(ctx, c, &pod)
			if err == nil && !s.alive(name) && (!started.Has(name) || pod.Spec.RestartPolicy == corev1.RestartPolicyAlways) {
				if err = s.startContainer(ctx, c, &pod, image); err == nil {
					started.Insert(name)
				}
			}
			// A volume's source may not exist yet.
			if client.IgnoreNotFound(err) != nil && ctx.Err() == nil {
				log.Printf("Pod %s: %v", pod.Name, err)
			}
		}
		for name := range started.Difference(wanted) {
			s.terminate(name)
			started.Delete(name)
		}
	}, 500*time.Millisecond)
	return nil
}

func (s *Sandbox) podRoot(pod *corev1.Pod) string { return s.state("pods", string(pod.UID)) }

func (s *Sandbox) startContainer(ctx context.Context, c client.Client, pod *corev1.Pod, image string) error {
	container := pod.Spec.Containers[0]
	if len(container.Command) == 0 {
		return errors.New("its container names no command")
	}
	kubeconfig := PodProgram(pod.Name) + ".kubeconfig"
	if err := s.writeTokenKubeconfig(ctx, client.ObjectKey{Namespace: pod.Namespace, Name: cmp.Or(pod.Spec.ServiceAccountName, "default")}, kubeconfig); err != nil {
		return err
	}
	p := program{
		name: PodProgram(pod.Name), path: filepath.Join(image, container.Command[0]), args: slices.Concat(container.Command[1:], container.Args),
		env: []string{"KUBECONFIG=" + s.state(kubeconfig), "PATH=" + filepath.Join(image, "bin")},
	}
	for _, mount := range container.VolumeMounts {
		for i, arg := range p.args {
			if before, after, found := strings.Cut(arg, mount.MountPath); found && (before == "" || strings.HasSuffix(before, "=")) {
				p.args[i] = before + s.podRoot(pod) + mount.MountPath + after
			}
		}
	}
	for _, variable := range container.Env {
		p.env = append(p.env, variable.Name+"="+variable.Value)
	}
	if container.Command[0] == "/manager" {
		// Its visibility server does not read KUBECONFIG.
		p.args = append(p.args, "--kubeconfig="+kubeconfig)
	}
	if pod.Spec.RestartPolicy != corev1.RestartPolicyAlways {
		p.exited = func(code int) {
			end := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:"1ms",%q:"%d"}}}`, DurationAnnotation, ExitCodeAnnotation, code)
			// The Pod may be gone.
			_ = c.Patch(ctx, pod, client.RawPatch(types.MergePatchType, end))
		}
	}
	return s.spawn(p)
}

// terminate lets a manager hand its lease over, as SIGKILL would not.
func (s *Sandbox) terminate(name string) {
	p, err := s.process(name)
	if err != nil {
		return
	}
	defer p.Close()
	if pid, err := p.pid(); err == nil && p.alive() {
		_ = syscall.Kill(-pid, syscall.SIGTERM)
	}
}
