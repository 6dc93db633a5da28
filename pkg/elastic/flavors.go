package elastic

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
)

// Avoided has, for some PodSets, the flavors on which their Pods found no node.
type Avoided map[kueue.PodSetReference][]kueue.ResourceFlavorReference

// AvoidedBy reads a Workload's annotation.
func AvoidedBy(wl *kueue.Workload) Avoided {
	avoided := Avoided{}
	for entry := range strings.SplitSeq(wl.Annotations[elasticapi.AvoidFlavorsAnnotation], ",") {
		if podSet, flavor, found := strings.Cut(entry, "="); found {
			avoided.Add(kueue.PodSetReference(podSet), kueue.ResourceFlavorReference(flavor))
		}
	}
	return avoided
}

// Add has the PodSet avoid one more flavor.
func (a Avoided) Add(podSet kueue.PodSetReference, flavor kueue.ResourceFlavorReference) {
	if !slices.Contains(a[podSet], flavor) {
		a[podSet] = append(a[podSet], flavor)
	}
}

// String returns the value of the annotation.
func (a Avoided) String() string {
	var entries []string
	for podSet, flavors := range a {
		for _, flavor := range flavors {
			entries = append(entries, string(podSet)+"="+string(flavor))
		}
	}
	slices.Sort(entries)
	return strings.Join(entries, ",")
}

// Avoids reports whether any of the PodSets at these positions must not get the flavor.
func Avoids(wl *kueue.Workload, flavor kueue.ResourceFlavorReference, podSets ...int) bool {
	if wl.Annotations[elasticapi.AvoidFlavorsAnnotation] == "" {
		return false
	}
	avoided := AvoidedBy(wl)
	return slices.ContainsFunc(podSets, func(i int) bool { return slices.Contains(avoided[wl.Spec.PodSets[i].Name], flavor) })
}

// HasAvoidedFlavor reports whether one of the Workload's assignments has a flavor that its PodSet avoids.
func HasAvoidedFlavor(wl *kueue.Workload, assignment *kueue.PodSetAssignment) bool {
	if wl.Annotations[elasticapi.AvoidFlavorsAnnotation] == "" {
		return false
	}
	return sets.New(slices.Collect(maps.Values(assignment.Flavors))...).HasAny(AvoidedBy(wl)[assignment.Name]...)
}

// avoidedFor returns the annotation's value for a top-up of the PodSet.
func avoidedFor(parent *kueue.Workload, podSet kueue.PodSetReference) string {
	return Avoided{podSet: AvoidedBy(parent)[podSet]}.String()
}

// AvoidsTheSame reports whether the top-up still avoids the flavors that its parent's PodSet does.
func AvoidsTheSame(topUp, parent *kueue.Workload) bool {
	return topUp.Annotations[elasticapi.AvoidFlavorsAnnotation] == avoidedFor(parent, Asked(topUp).Name)
}
