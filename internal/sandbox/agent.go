package sandbox

import (
	"context"
	"errors"
	"log"
	"os"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func (s *Sandbox) agent() program {
	return program{name: "agent", path: s.binary("sandbox"), args: []string{"agent", "--dir", s.Dir}}
}

// RunAgent is the sandbox's own process. It provisions volumes, writes the containers' log,
// and brings the sandbox down when its owner ends or its folder is removed.
func (s *Sandbox) RunAgent(ctx context.Context) error {
	c, err := s.Client()
	if err != nil {
		return err
	}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := s.provisionVolumes(ctx, c); err != nil {
			log.Print(err)
		}
	}, time.Second)
	go wait.UntilWithContext(ctx, s.tickLog, logInterval)
	if s.proxiesServices() {
		go func() { log.Print(s.proxyServices(c)) }()
	}
	if s.RealNode {
		go s.relayAPIServer(ctx)
	}
	processes := map[string]process{}
	_ = wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, func(context.Context) (bool, error) {
		names := s.started()
		for _, name := range names {
			if _, open := processes[name]; !open {
				if p, err := s.process(name); err == nil {
					processes[name] = p
				}
			}
		}
		return len(names) == 0 || s.Owner != 0 && errors.Is(syscall.Kill(s.Owner, 0), syscall.ESRCH), nil
	})
	for _, p := range processes {
		err = errors.Join(err, p.kill())
	}
	return errors.Join(err, s.Down())
}

// provisionVolumes keeps one volume for each claim, of whatever class it names. Kubernetes does the binding.
func (s *Sandbox) provisionVolumes(ctx context.Context, c client.WithWatch) error {
	claims, err := c.Watch(ctx, &corev1.PersistentVolumeClaimList{})
	if err != nil {
		return err
	}
	defer claims.Stop()
	for event := range claims.ResultChan() {
		claim, ok := event.Object.(*corev1.PersistentVolumeClaim)
		switch {
		case ok && event.Type == watch.Deleted:
			err = client.IgnoreNotFound(c.Delete(ctx, volumeFor(claim)))
		case ok && claim.Spec.VolumeName == "":
			volume := volumeFor(claim)
			err = errors.Join(s.makeVolumeDir(volume), client.IgnoreAlreadyExists(c.Create(ctx, volume)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// makeVolumeDir lets any user of a real container write to the volume. Its files go when the node does.
func (s *Sandbox) makeVolumeDir(volume *corev1.PersistentVolume) error {
	if s.Node == nil {
		return nil
	}
	dir := s.Node.Path(volume.Spec.HostPath.Path)
	return errors.Join(os.MkdirAll(dir, 0o755), os.Chmod(dir, 0o777))
}

func volumeFor(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	name := "pvc-" + string(claim.UID)
	return &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: corev1.PersistentVolumeSpec{
			Capacity:         corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()},
			AccessModes:      claim.Spec.AccessModes,
			VolumeMode:       claim.Spec.VolumeMode,
			StorageClassName: ptr.Deref(claim.Spec.StorageClassName, ""),
			ClaimRef:         &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID},
			PersistentVolumeSource: corev1.PersistentVolumeSource{
				HostPath: &corev1.HostPathVolumeSource{Path: "/var/lib/volumes/" + name},
			},
		},
	}
}
