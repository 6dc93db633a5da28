// Package hooks maintains the integration's own webhook configuration, and serves the webhooks that
// hold a run's TaskRuns and Pods on a cluster that has no MutatingAdmissionPolicy.
package hooks

import (
	"context"
	"errors"
	"maps"
	"slices"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingwebhookconfigurations,resourceNames=zz-kueue-pipelinerun,verbs=get;patch

const (
	// ConfigurationName names the object in config/components/pipelinerun/own_webhooks.yaml. The admission policies read it too.
	ConfigurationName = "zz-kueue-pipelinerun"
	// activeAnnotation tells the policies that a manager will see to the runs that they hold.
	activeAnnotation = "kueue.x-k8s.io/checks-runs"
	// taskRunsAnnotation tells them the same about TaskRuns that no PipelineRun owns.
	taskRunsAnnotation = "kueue.x-k8s.io/checks-taskruns"
	// namedRunWebhook is in Kueue's configuration, where Kueue or cert-manager maintains the CA bundle.
	namedRunWebhook = "mpipelinerun-named.kb.io"
)

// Kueue's own webhooks let a run or a task's Pod pass that names no queue, so that it does not depend on Kueue being up.
// Where everything must be queued, these copies of them do not. They are by the name of the original.
var unnamed = map[string]struct{ name, condition string }{
	namedRunWebhook: {"mpipelinerun-unnamed.kb.io", `!object.metadata.?labels[?'kueue.x-k8s.io/hold-tasks'].hasValue()`},
	"mpod.kb.io": {"mpod-unnamed.kb.io", `[object.metadata.?labels.orValue({})].all(labels,
		!('kueue.x-k8s.io/hold-tasks' in labels || 'kueue.x-k8s.io/queue-name' in labels) &&
		('tekton.dev/taskRun' in labels || labels[?'app.kubernetes.io/component'].orValue('') == 'affinity-assistant'))`},
}

// Scope is the part of Kueue's Configuration that says which jobs are queued.
type Scope struct {
	// Namespaces may be nil, for all.
	Namespaces       labels.Selector
	WithoutQueueName bool
	TaskRuns         bool
	// off says that the framework is not enabled.
	off bool
}

// SetupWhileOff is for a manager that has the integration's manifests without the framework. It has Kueue's Pod webhook see
// Tekton's Pods in every namespace, as it does in stock Kueue, and stops the policies from holding new runs.
func SetupWhileOff(mgr ctrl.Manager) error {
	err := mgr.GetAPIReader().Get(context.Background(), client.ObjectKey{Name: ConfigurationName}, &admissionv1.MutatingWebhookConfiguration{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil
	} else if err != nil {
		return err
	}
	return Setup(mgr, Scope{WithoutQueueName: true, off: true})
}

// Setup adds the controller to the manager.
func Setup(mgr ctrl.Manager, scope Scope) error {
	toOwn := handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request {
		return []ctrl.Request{{NamespacedName: client.ObjectKey{Name: ConfigurationName}}}
	})
	return ctrl.NewControllerManagedBy(mgr).
		Named("pipelinerun_webhooks").
		Watches(&admissionv1.MutatingWebhookConfiguration{}, toOwn).
		Watches(&kueue.LocalQueue{}, toOwn, builder.WithPredicates(predicate.NewPredicateFuncs(isDefault), predicate.GenerationChangedPredicate{})).
		Complete(reconcile.AsReconciler(mgr.GetClient(), &reconciler{mgr.GetClient(), scope}))
}

func isDefault(queue client.Object) bool {
	return queue.GetName() == string(constants.DefaultLocalQueueName)
}

type reconciler struct {
	client client.Client
	scope  Scope
}

func (r *reconciler) Reconcile(ctx context.Context, own *admissionv1.MutatingWebhookConfiguration) (ctrl.Result, error) {
	var all admissionv1.MutatingWebhookConfigurationList
	var queues kueue.LocalQueueList
	if err := errors.Join(r.client.List(ctx, &all), r.client.List(ctx, &queues, client.UnsafeDisableDeepCopy)); err != nil {
		return ctrl.Result{}, err
	}
	source := slices.IndexFunc(all.Items, func(one admissionv1.MutatingWebhookConfiguration) bool {
		return slices.ContainsFunc(one.Webhooks, isNamedRunWebhook)
	})
	selector, err := r.scope.whereAllIsQueued(queues.Items)
	if err != nil || source < 0 {
		return ctrl.Result{}, err
	}
	return ctrl.Result{}, clientutil.Patch(ctx, r.client, own, func() (bool, error) {
		before := own.DeepCopy()
		own.Webhooks = complete(own.Webhooks, all.Items[source].Webhooks, selector)
		if metav1.SetMetaDataAnnotation(&own.ObjectMeta, activeAnnotation, "true"); r.scope.off {
			delete(own.Annotations, activeAnnotation)
			own.Webhooks = slices.DeleteFunc(own.Webhooks, func(webhook admissionv1.MutatingWebhook) bool { return webhook.Name == unnamed[namedRunWebhook].name })
		}
		if metav1.SetMetaDataAnnotation(&own.ObjectMeta, taskRunsAnnotation, "true"); !r.scope.TaskRuns {
			delete(own.Annotations, taskRunsAnnotation)
		}
		return !equality.Semantic.DeepEqual(before, own), nil
	})
}

func isNamedRunWebhook(webhook admissionv1.MutatingWebhook) bool {
	return webhook.Name == namedRunWebhook
}

// whereAllIsQueued selects the namespaces in which a run that names no queue is queued. It returns nil if there are none.
func (s Scope) whereAllIsQueued(queues []kueue.LocalQueue) (*metav1.LabelSelector, error) {
	selector := &metav1.LabelSelector{}
	if s.Namespaces != nil {
		var err error
		if selector, err = metav1.ParseToLabelSelector(s.Namespaces.String()); err != nil {
			return nil, err
		}
	}
	if s.WithoutQueueName {
		return selector, nil
	}
	var namespaces []string
	for i := range queues {
		if isDefault(&queues[i]) {
			namespaces = append(namespaces, queues[i].Namespace)
		}
	}
	if namespaces == nil {
		return nil, nil
	}
	slices.Sort(namespaces)
	selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: corev1.LabelMetadataName, Operator: metav1.LabelSelectorOpIn, Values: namespaces})
	return selector, nil
}

// complete gives our webhooks the CA bundle of Kueue's, and adds the copies for the namespaces of the selector.
func complete(own, kueues []admissionv1.MutatingWebhook, selector *metav1.LabelSelector) []admissionv1.MutatingWebhook {
	for _, copied := range unnamed {
		own = slices.DeleteFunc(own, func(webhook admissionv1.MutatingWebhook) bool { return webhook.Name == copied.name })
	}
	bundle := kueues[slices.IndexFunc(kueues, isNamedRunWebhook)].ClientConfig.CABundle
	for i := range own {
		own[i].ClientConfig.CABundle = bundle
	}
	for _, webhook := range kueues {
		if copied, found := unnamed[webhook.Name]; found && selector != nil {
			webhook.Name, webhook.MatchConditions = copied.name, []admissionv1.MatchCondition{{Name: "not-queued-yet", Expression: copied.condition}}
			webhook.NamespaceSelector = intersect(webhook.NamespaceSelector, selector)
			own = append(own, webhook)
		}
	}
	return own
}

// intersect uses only matchExpressions, which are all that the policy kueue-hold-runs reads.
func intersect(selectors ...*metav1.LabelSelector) *metav1.LabelSelector {
	all := &metav1.LabelSelector{}
	for _, selector := range selectors {
		all.MatchExpressions = append(all.MatchExpressions, selector.MatchExpressions...)
		for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
			all.MatchExpressions = append(all.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{selector.MatchLabels[key]}})
		}
	}
	return all
}
