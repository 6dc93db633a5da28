package keepspec

import (
	"bytes"
	"context"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations,resourceNames=zz-kueue-keep-tekton-spec,verbs=patch

const (
	configurationName = "zz-kueue-keep-tekton-spec"
	// runWebhook is in Kueue's own configuration, where Kueue or cert-manager maintains the CA bundle.
	runWebhook = "mpipelinerun.kb.io"
)

// SetupCACopy keeps the webhook's CA bundle equal to that of Kueue's other webhooks, whoever makes their certificate.
func SetupCACopy(mgr ctrl.Manager) error {
	return ctrl.NewControllerManagedBy(mgr).
		Named("keep_spec_ca").
		Watches(&admissionv1.MutatingWebhookConfiguration{}, handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request {
			return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: configurationName}}}
		})).
		Complete(reconcile.AsReconciler(mgr.GetClient(), caCopier{mgr.GetClient()}))
}

type caCopier struct{ client client.Client }

func (c caCopier) Reconcile(ctx context.Context, own *admissionv1.MutatingWebhookConfiguration) (ctrl.Result, error) {
	var all admissionv1.MutatingWebhookConfigurationList
	if err := c.client.List(ctx, &all); err != nil || len(own.Webhooks) == 0 {
		return ctrl.Result{}, err
	}
	for i := range all.Items {
		webhooks := all.Items[i].Webhooks
		if source := slices.IndexFunc(webhooks, func(webhook admissionv1.MutatingWebhook) bool { return webhook.Name == runWebhook }); source >= 0 {
			return ctrl.Result{}, clientutil.Patch(ctx, c.client, own, func() (bool, error) {
				bundle, target := webhooks[source].ClientConfig.CABundle, &own.Webhooks[0].ClientConfig
				changed := !bytes.Equal(bundle, target.CABundle)
				target.CABundle = bundle
				return changed, nil
			})
		}
	}
	return ctrl.Result{}, nil
}
