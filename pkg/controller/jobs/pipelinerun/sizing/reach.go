package sizing

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8slabels "k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// A volume's reach is the nodes from which it can be used, in terms of the labels that ResourceFlavors select by.
// It is nil if it rules out no flavor.

// Claim is what is known about a PersistentVolumeClaim.
type Claim struct {
	// ManyNodes says that its access modes let several nodes use it at once.
	ManyNodes bool
	Reach     *corev1.NodeSelector
}

// ManyNodes reports whether a claim with these access modes can be used by several nodes at once.
func ManyNodes(modes []corev1.PersistentVolumeAccessMode) bool {
	return slices.Contains(modes, corev1.ReadWriteMany) || slices.Contains(modes, corev1.ReadOnlyMany)
}

// Narrow returns a volume's node affinity without the requirements on other labels.
func Narrow(affinity *corev1.NodeSelector, keep func(label string) bool) *corev1.NodeSelector {
	if affinity == nil {
		return nil
	}
	var reach corev1.NodeSelector
	for _, term := range affinity.NodeSelectorTerms {
		kept := slices.DeleteFunc(slices.Clone(term.MatchExpressions), func(r corev1.NodeSelectorRequirement) bool { return !keep(r.Key) })
		// A node need match only one term.
		if len(kept) == 0 {
			return nil
		}
		reach.NodeSelectorTerms = append(reach.NodeSelectorTerms, corev1.NodeSelectorTerm{MatchExpressions: kept})
	}
	return &reach
}

// Reaches reports whether some node with a flavor's labels may be within reach.
func Reaches(reach *corev1.NodeSelector, labels map[string]string) bool {
	reach = Narrow(reach, func(label string) bool {
		_, found := labels[label]
		return found
	})
	if reach == nil {
		return true
	}
	matches, _ := nodeaffinity.NewLazyErrorNodeSelector(reach).Match(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
	return matches
}

// Confine adds the reach to the node affinity of a PodSet's template, unless that already implies it.
func Confine(spec *corev1.PodSpec, reach *corev1.NodeSelector) {
	if reach == nil {
		return
	}
	current := []corev1.NodeSelectorTerm{{}}
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil && spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		current = spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	var both corev1.NodeSelector
	for _, own := range current {
		if slices.ContainsFunc(reach.NodeSelectorTerms, func(term corev1.NodeSelectorTerm) bool { return implies(own, term) }) {
			both.NodeSelectorTerms = append(both.NodeSelectorTerms, own)
			continue
		}
		for _, term := range reach.NodeSelectorTerms {
			both.NodeSelectorTerms = append(both.NodeSelectorTerms, corev1.NodeSelectorTerm{
				MatchExpressions: slices.Concat(own.MatchExpressions, term.MatchExpressions), MatchFields: own.MatchFields,
			})
		}
	}
	spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &both}}
}

func implies(a, b corev1.NodeSelectorTerm) bool {
	return !slices.ContainsFunc(b.MatchExpressions, func(wanted corev1.NodeSelectorRequirement) bool {
		return !slices.ContainsFunc(a.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return equality.Semantic.DeepEqual(r, wanted) })
	})
}

// confine adds what the API server and the scheduler will add to the placement of a Pod with this RuntimeClass and these claims.
func (e *Environment) confine(spec *corev1.PodSpec, runtimeClass *string, claims []string) {
	for _, class := range e.RuntimeClasses {
		if runtimeClass == nil || class.Name != *runtimeClass || class.Scheduling == nil {
			continue
		}
		if len(class.Scheduling.NodeSelector) > 0 {
			// Where the two contradict each other, the API server refuses the Pod.
			selector := maps.Clone(class.Scheduling.NodeSelector)
			maps.Copy(selector, spec.NodeSelector)
			spec.NodeSelector = selector
		}
		spec.Tolerations = slices.Concat(spec.Tolerations, class.Scheduling.Tolerations)
	}
	for _, claim := range claims {
		Confine(spec, e.Claims[claim].Reach)
	}
}

// canShareFlavor reports whether each flavor whose labels and taints suit one of the templates suits the other too.
func canShareFlavor(a, b *corev1.PodSpec) bool {
	equal := equality.Semantic.DeepEqual
	covers := func(strict, loose *corev1.PodSpec) bool {
		return k8slabels.SelectorFromSet(loose.NodeSelector).Matches(k8slabels.Set(strict.NodeSelector)) && (loose.Affinity == nil || equal(strict.Affinity, loose.Affinity))
	}
	return equal(a.Tolerations, b.Tolerations) && (covers(a, b) || covers(b, a))
}
