package sizing

import (
	"maps"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

func allContainers(spec *corev1.PodSpec) []*corev1.Container {
	var all []*corev1.Container
	for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// applyContainerDefaults applies default-container-resource-requirements to the containers that have no resources.
func applyContainerDefaults(spec *corev1.PodSpec, configured map[string]corev1.ResourceRequirements) {
	// Containers that match one entry share its map, as they do in Tekton.
	// So what a LimitRange then adds to a step also reaches the sidecars and init containers.
	entries := map[string]corev1.ResourceRequirements{}
	for key, entry := range configured {
		if entry.Size() > 0 {
			entries[key] = *entry.DeepCopy()
		}
	}
	keys := slices.Sorted(maps.Keys(entries))
	for _, container := range allContainers(spec) {
		if container.Resources.Size() == 0 {
			container.Resources = entries[matchingEntry(container.Name, keys)]
		}
	}
}

func matchingEntry(container string, keys []string) string {
	const prefixMark = "prefix-"
	if slices.Contains(keys, container) {
		return container
	}
	for _, key := range keys {
		if prefix, found := strings.CutPrefix(key, prefixMark); found && strings.HasPrefix(container, prefix+"-") {
			return key
		}
	}
	return config.ResourceRequirementDefaultContainerKey
}

func containerLimits(limitRanges []corev1.LimitRange) []corev1.LimitRangeItem {
	var items []corev1.LimitRangeItem
	for i := range limitRanges {
		for _, item := range limitRanges[i].Spec.Limits {
			if item.Type == corev1.LimitTypeContainer {
				items = append(items, item)
			}
		}
	}
	return items
}

// shareLimitRange gives a step that requests none of a resource its share of the smallest default, but at least the largest minimum.
func shareLimitRange(steps []corev1.Container, limitRanges []corev1.LimitRange) {
	var defaults, minimums corev1.ResourceList
	for _, item := range containerLimits(limitRanges) {
		defaults = utilresource.MergeResourceListKeepMin(defaults, item.DefaultRequest)
		minimums = utilresource.MergeResourceListKeepMax(minimums, item.Min)
	}
	for i := range steps {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
			request := larger(share(name, defaults[name], len(steps)), minimums[name])
			if own := steps[i].Resources.Requests[name]; own.IsZero() && !request.IsZero() {
				setRequest(&steps[i], name, request)
			}
		}
	}
}

func larger(a, b resource.Quantity) resource.Quantity {
	if a.Cmp(b) < 0 {
		return b
	}
	return a
}

// applyAPIServerDefaults fills a missing request from the container's limit, or else from a LimitRange, and a missing limit from a LimitRange.
// Which of several LimitRanges the API server takes is not defined, so this takes the largest default.
func applyAPIServerDefaults(spec *corev1.PodSpec, limitRanges []corev1.LimitRange) {
	var defaults, defaultLimits corev1.ResourceList
	for _, item := range containerLimits(limitRanges) {
		defaults = utilresource.MergeResourceListKeepMax(defaults, item.DefaultRequest)
		defaultLimits = utilresource.MergeResourceListKeepMax(defaultLimits, item.Default)
	}
	for _, container := range allContainers(spec) {
		requests := corev1.ResourceList{}
		for _, layer := range []corev1.ResourceList{defaults, container.Resources.Limits, container.Resources.Requests} {
			for name, quantity := range layer {
				quantity = quantity.DeepCopy()
				quantity.RoundUp(resource.Milli)
				requests[name] = quantity
			}
		}
		container.Resources.Requests, container.Resources.Limits = requests, utilresource.MergeResourceListKeepFirst(container.Resources.Limits, defaultLimits)
	}
}
