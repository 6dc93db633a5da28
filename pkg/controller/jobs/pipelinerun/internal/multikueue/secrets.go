package multikueue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/pkg/util/api"
)

// syncSecrets keeps the worker's copies of the run's Secrets current while it runs, and gives them up when it ends.
// A copy is owned by the Workloads of all runs that use it, which exist before the runs do and go when they go.
func (f *following) syncSecrets(ctx context.Context, remote *tektonv1.PipelineRun) error {
	if !f.copySecrets || f.RemoteWorkload == nil {
		return nil
	}
	names, errs := resolve.SecretNames(remote)
	sync := f.copySecret
	if remote.IsDone() {
		sync = f.releaseSecret
	}
	for _, name := range names {
		if err := sync(ctx, client.ObjectKey{Namespace: remote.Namespace, Name: name}); err != nil {
			errs = errors.Join(errs, fmt.Errorf("copying Secret %s, which needs the roles in config/multikueue/secrets: %w", name, err))
		}
	}
	return errs
}

func (f *following) copySecret(ctx context.Context, key client.ObjectKey) error {
	var original, onWorker corev1.Secret
	err := f.api.Get(ctx, key, &original)
	// An admin may allow copying in some namespaces only.
	if apierrors.IsForbidden(err) {
		if f.Remote == nil {
			f.record(corev1.EventTypeWarning, reasonSecretNotCopied, fmt.Sprintf("Kueue may not read Secret %s; if it is to be copied, see config/multikueue/secrets", key.Name))
		}
		return nil
	}
	if err != nil {
		return client.IgnoreNotFound(err)
	}
	if travels, err := f.travels(&original); !travels {
		return err
	}
	found, err := read(ctx, f.worker, key, &onWorker)
	// A Secret that the worker has of its own is the one that its admin wants used.
	if err != nil || found && onWorker.Labels[kueue.MultiKueueOriginLabel] != f.group.Origin {
		return err
	}
	wanted := onWorker.DeepCopy()
	if !found {
		wanted.ObjectMeta, wanted.Type = api.CloneObjectMetaForCreation(&original.ObjectMeta), original.Type
		// This annotation can contain the Secret's data, and would keep the first values for ever.
		delete(wanted.Annotations, corev1.LastAppliedConfigAnnotation)
		metav1.SetMetaDataLabel(&wanted.ObjectMeta, kueue.MultiKueueOriginLabel, f.group.Origin)
	}
	wanted.Data = original.Data
	switch err := controllerutil.SetOwnerReference(f.RemoteWorkload, wanted, f.worker.Scheme()); {
	case err != nil || equality.Semantic.DeepEqual(wanted, &onWorker):
		return err
	case found:
		return f.worker.Update(ctx, wanted)
	}
	return f.worker.Create(ctx, wanted)
}

// gitSecretAnnotation names the Secret that Pipelines-as-Code has made for a run.
const gitSecretAnnotation = "pipelinesascode.tekton.dev/git-auth-secret"

// travels reports whether a Secret is meant to be copied. That of Pipelines-as-Code cannot have our label. It counts once it is
// owned by the run, which happens just after the run's creation. The annotation alone would let a run ask for any Secret.
func (f *following) travels(secret *corev1.Secret) (bool, error) {
	const patience = 15 * time.Second
	switch {
	case strings.EqualFold(secret.Labels[tekton.CopyToWorkerLabel], "true"):
		return true, nil
	case f.Run.Annotations[gitSecretAnnotation] != secret.Name:
		return false, nil
	case len(secret.OwnerReferences) == 0 && f.Remote == nil && f.Now.Sub(f.Run.CreationTimestamp.Time) < patience:
		return false, errNotOwnedYet
	}
	return slices.ContainsFunc(secret.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == f.Run.UID }), nil
}

var errNotOwnedYet = errors.New("its owner is not set yet")

func (f *following) releaseSecret(ctx context.Context, key client.ObjectKey) error {
	var onWorker corev1.Secret
	_, err := read(ctx, f.worker, key, &onWorker)
	own := slices.IndexFunc(onWorker.OwnerReferences, func(owner metav1.OwnerReference) bool { return owner.UID == f.RemoteWorkload.UID })
	switch {
	case own < 0:
		return err
	case len(onWorker.OwnerReferences) == 1:
		return client.IgnoreNotFound(f.worker.Delete(ctx, &onWorker, client.Preconditions{ResourceVersion: &onWorker.ResourceVersion}))
	}
	onWorker.OwnerReferences = slices.Delete(onWorker.OwnerReferences, own, own+1)
	return f.worker.Update(ctx, &onWorker)
}
