package hooks

import (
	"context"
	"encoding/json"
	"net/http"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"gomodules.xyz/jsonpatch/v2"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

// The paths in own_webhooks.yaml, whose conditions choose the objects that are not held yet.
const (
	HoldTaskRunPath = "/mutate-tekton-dev-v1-hold-taskrun"
	GatePodPath     = "/mutate--v1-gate-task-pod"
)

// HoldTaskRun makes a new TaskRun Pending, if Tekton knows that state.
func HoldTaskRun(c client.Reader) admission.HandlerFunc {
	return func(ctx context.Context, _ admission.Request) admission.Response {
		var own admissionv1.MutatingWebhookConfiguration
		// The gate on its Pod holds a TaskRun that is let through.
		if c.Get(ctx, client.ObjectKey{Name: ConfigurationName}, &own, client.UnsafeDisableDeepCopy) != nil || own.Annotations[tekton.PendingTaskRunsAnnotation] == "false" {
			return admission.Allowed("")
		}
		return admission.Patched("", jsonpatch.NewOperation("add", "/spec/status", tektonv1.TaskRunSpecStatusPending))
	}
}

// GatePod adds the scheduling gate to a new Pod.
func GatePod(_ context.Context, req admission.Request) admission.Response {
	var pod struct {
		Spec struct{ SchedulingGates []corev1.PodSchedulingGate }
	}
	if err := json.Unmarshal(req.Object.Raw, &pod); err != nil {
		return admission.Errored(http.StatusBadRequest, err)
	}
	return admission.Patched("", jsonpatch.NewOperation("add", "/spec/schedulingGates", append(pod.Spec.SchedulingGates, corev1.PodSchedulingGate{Name: tekton.SchedulingGate})))
}
