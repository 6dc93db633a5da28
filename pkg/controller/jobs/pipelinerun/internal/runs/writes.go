package runs

import (
	"context"
	"encoding/json"
	"errors"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// AsKueue is for a write that releases a run. The webhook undoes that for any other field manager.
func AsKueue(c client.Client) client.Client { return client.WithFieldOwner(c, "kueue") }

// ReplaceSpecStatus changes spec.status of a PipelineRun or TaskRun, and reports whether it did. Pending and cancellation
// share that field, so the write is conditional on its value. The resource version would conflict with every status update.
func ReplaceSpecStatus(ctx context.Context, c client.Client, object client.Object, from, to string) (bool, error) {
	operations := []map[string]any{{"op": "test", "path": "/metadata/uid", "value": object.GetUID()}}
	if from != "" {
		operations = append(operations, map[string]any{"op": "test", "path": "/spec/status", "value": from})
	}
	if to == "" {
		operations = append(operations, map[string]any{"op": "remove", "path": "/spec/status"})
	} else {
		operations = append(operations, map[string]any{"op": "add", "path": "/spec/status", "value": to})
	}
	patch, err := json.Marshal(operations)
	if err != nil {
		return false, err
	}
	// The answer is not needed, and decoding a large run is not cheap.
	target := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: object.GetNamespace(), Name: object.GetName()}}
	kind, err := c.GroupVersionKindFor(object)
	if err != nil {
		return false, err
	}
	target.SetGroupVersionKind(kind)
	err = c.Patch(ctx, target, client.RawPatch(types.JSONPatchType, patch))
	if isFailedTest(err) || apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}

// isFailedTest tells a failed JSON patch, which names no cause, from a failed validation.
func isFailedTest(err error) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsInvalid(err) && (status.ErrStatus.Details == nil || status.ErrStatus.Details.Name == "")
}

// IsRefusal reports whether a write was denied, by validation or by a policy. Webhooks differ in the code that they deny with.
func IsRefusal(err error) bool {
	return apierrors.IsBadRequest(err) || apierrors.IsInvalid(err) || apierrors.IsForbidden(err)
}

// Annotate sets one annotation, or removes it if the value is empty, whatever else has changed.
func Annotate(ctx context.Context, c client.Client, wl *kueue.Workload, key, value string) error {
	return clientutil.Patch(ctx, c, wl, func() (bool, error) {
		changed := wl.Annotations[key] != value
		if metav1.SetMetaDataAnnotation(&wl.ObjectMeta, key, value); value == "" {
			delete(wl.Annotations, key)
		}
		return changed, nil
	}, clientutil.WithLoose())
}

// DeletePod names the UID, because Tekton gives a Pod's successor the same name, and the version, because the Pod may have got a node.
func DeletePod(ctx context.Context, c client.Client, pod *corev1.Pod, options ...client.DeleteOption) error {
	return c.Delete(ctx, pod, append(options, client.Preconditions{UID: &pod.UID, ResourceVersion: &pod.ResourceVersion})...)
}
