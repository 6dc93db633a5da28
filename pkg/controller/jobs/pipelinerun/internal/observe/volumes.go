package observe

import (
	"context"
	"errors"
	"fmt"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
)

// This file finds out which flavors can reach a run's volumes. It reads from the API server, because a cache
// would hold every volume of the cluster, and a run needs each of its own only once.

// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims;persistentvolumes,verbs=get

// flavorLabels returns the node labels that any flavor selects by.
func (o *Observer) flavorLabels(ctx context.Context) (sets.Set[string], error) {
	var flavors kueue.ResourceFlavorList
	err := o.Client.List(ctx, &flavors, client.UnsafeDisableDeepCopy)
	labels := sets.New[string]()
	for i := range flavors.Items {
		labels = labels.Union(sets.KeySet(flavors.Items[i].Spec.NodeLabels))
	}
	return labels, err
}

// workspaceClaims reads the existing claims that the run's workspaces name.
func (o *Observer) workspaceClaims(ctx context.Context, run *tektonv1.PipelineRun, m *Memory) (map[string]sizing.Claim, error) {
	claims := map[string]sizing.Claim{}
	for _, binding := range run.Spec.Workspaces {
		if source := binding.PersistentVolumeClaim; source != nil {
			labels, err := o.flavorLabels(ctx)
			if err != nil {
				return nil, err
			}
			if claims[source.ClaimName], err = o.readClaim(ctx, client.ObjectKey{Namespace: run.Namespace, Name: source.ClaimName}, labels, m); err != nil {
				return nil, err
			}
		}
	}
	return claims, nil
}

// reachOfGatedPods covers what sizing could not know: a volume that an earlier task's Pod has bound, or that a Task names itself.
func (o *Observer) reachOfGatedPods(ctx context.Context, s *plan.State, m *Memory) (map[string]*corev1.NodeSelector, error) {
	names := sets.New[string]()
	for _, pods := range [][]corev1.Pod{s.TaskPods, s.Assistants} {
		for i := range pods {
			if plan.IsGated(&pods[i]) {
				names.Insert(plan.ClaimsOf(&pods[i])...)
			}
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	labels, err := o.flavorLabels(ctx)
	if err != nil || len(labels) == 0 {
		return nil, err
	}
	reach := map[string]*corev1.NodeSelector{}
	for name := range names {
		claim, err := o.readClaim(ctx, client.ObjectKey{Namespace: s.Run.Namespace, Name: name}, labels, m)
		if err != nil {
			return nil, err
		}
		reach[name] = claim.Reach
	}
	return reach, nil
}

// readClaim takes a claim that does not exist for one that is not bound yet.
func (o *Observer) readClaim(ctx context.Context, key client.ObjectKey, labels sets.Set[string], m *Memory) (sizing.Claim, error) {
	// The name may have variables in it.
	if known, found := m.boundClaims[key.Name]; found || len(validation.IsDNS1123Subdomain(key.Name)) > 0 {
		return known, nil
	}
	var claim corev1.PersistentVolumeClaim
	var volume corev1.PersistentVolume
	err := o.API.Get(ctx, key, &claim)
	found := sizing.Claim{ManyNodes: sizing.ManyNodes(claim.Spec.AccessModes)}
	if err == nil && claim.Spec.VolumeName != "" {
		if err = o.API.Get(ctx, client.ObjectKey{Name: claim.Spec.VolumeName}, &volume); err == nil {
			found.Reach, err = o.reachOf(ctx, &volume, labels)
		}
		if err == nil {
			utilmaps.Copy(&m.boundClaims, map[string]sizing.Claim{key.Name: found})
		}
	}
	if client.IgnoreNotFound(err) != nil {
		return found, fmt.Errorf("reading the volume of PersistentVolumeClaim %s: %w", key.Name, err)
	}
	return found, nil
}

func (o *Observer) reachOf(ctx context.Context, volume *corev1.PersistentVolume, labels sets.Set[string]) (*corev1.NodeSelector, error) {
	if volume.Spec.NodeAffinity == nil || volume.Spec.NodeAffinity.Required == nil {
		return nil, nil
	}
	affinity := volume.Spec.NodeAffinity.Required
	for i := range affinity.NodeSelectorTerms {
		// A local volume names only its node, so the node's other labels have to be looked up.
		term := &affinity.NodeSelectorTerms[i]
		host := slices.IndexFunc(term.MatchExpressions, func(e corev1.NodeSelectorRequirement) bool {
			return e.Key == corev1.LabelHostname && e.Operator == corev1.NodeSelectorOpIn && len(e.Values) == 1
		})
		if host < 0 {
			continue
		}
		var nodes corev1.NodeList
		if err := o.API.List(ctx, &nodes, client.MatchingLabels{corev1.LabelHostname: term.MatchExpressions[host].Values[0]}); err != nil {
			return nil, err
		}
		if len(nodes.Items) != 1 {
			continue
		}
		for _, label := range sets.List(labels) {
			requirement := corev1.NodeSelectorRequirement{Key: label, Operator: corev1.NodeSelectorOpDoesNotExist}
			if value, found := nodes.Items[0].Labels[label]; found {
				requirement.Operator, requirement.Values = corev1.NodeSelectorOpIn, []string{value}
			}
			term.MatchExpressions = append(term.MatchExpressions, requirement)
		}
	}
	return sizing.Narrow(affinity, labels.Has), nil
}

// Environment returns what sizing needs, except for Tekton's configuration. For a run that goes to a worker,
// this cluster's volumes and RuntimeClasses do not matter.
func (o *Observer) Environment(ctx context.Context, run *tektonv1.PipelineRun, m *Memory) (sizing.Environment, error) {
	limitRanges, err := o.limitRanges(ctx, run.Namespace)
	if err != nil || dispatch.IsRemote(run) {
		return sizing.Environment{LimitRanges: limitRanges}, err
	}
	var classes nodev1.RuntimeClassList
	claims, err := o.workspaceClaims(ctx, run, m)
	err = errors.Join(err, o.Client.List(ctx, &classes))
	return sizing.Environment{LimitRanges: limitRanges, RuntimeClasses: classes.Items, Claims: claims}, err
}
