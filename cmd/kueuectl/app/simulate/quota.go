package simulate

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/pkg/resources"
)

// maxReplays bounds the quotas times the ways of queueing.
const maxReplays = 200

// parseQuotas takes "cpu=16,32,memory=64Gi", which is two quotas. Each flag adds its own.
func parseQuotas(flags []string) (all []corev1.ResourceList, err error) {
	for _, flag := range flags {
		values := map[corev1.ResourceName][]resource.Quantity{}
		var name corev1.ResourceName
		for entry := range strings.SplitSeq(flag, ",") {
			if key, value, found := strings.Cut(entry, "="); found {
				name, entry = corev1.ResourceName(strings.ToLower(strings.TrimSpace(key))), value
			}
			amount, err := parseAmount(name, strings.TrimSpace(entry))
			if err != nil {
				return nil, fmt.Errorf("--quota %q: %w, as in cpu=16,32 or cpu=16,memory=64Gi", flag, err)
			}
			values[name] = append(values[name], amount)
		}
		quotas := []corev1.ResourceList{{}}
		for _, name := range slices.Sorted(maps.Keys(values)) {
			var more []corev1.ResourceList
			for _, quota := range quotas {
				for _, amount := range values[name] {
					more = append(more, maps.Clone(quota))
					more[len(more)-1][name] = amount
				}
			}
			if quotas = more; len(all)+len(quotas) > maxReplays {
				return nil, fmt.Errorf("--quota: that makes more than %d quotas; try fewer", maxReplays)
			}
		}
		all = append(all, quotas...)
	}
	return all, nil
}

func parseAmount(name corev1.ResourceName, text string) (amount resource.Quantity, err error) {
	if len(validation.IsQualifiedName(string(name))) > 0 {
		return amount, errors.New("it must name a resource")
	}
	if !settings.HugeQuantity.MatchString(text) {
		amount, _ = resource.ParseQuantity(text)
	}
	if amount.Sign() <= 0 || amount.AsApproximateFloat64() > 1e15 {
		return amount, fmt.Errorf("%q must be a quantity of more than 0", text)
	}
	return amount, nil
}

// oneQueue is the name of the ClusterQueue and its flavor, where the files have none.
const oneQueue = "all"

func queueWith(quota corev1.ResourceList) kueue.ClusterQueue {
	group := kueue.ResourceGroup{CoveredResources: slices.Sorted(maps.Keys(quota)), Flavors: []kueue.FlavorQuotas{{Name: oneQueue}}}
	for _, name := range group.CoveredResources {
		group.Flavors[0].Resources = append(group.Flavors[0].Resources, kueue.ResourceQuota{Name: name, NominalQuota: quota[name]})
	}
	return kueue.ClusterQueue{ObjectMeta: metav1.ObjectMeta{Name: oneQueue}, Spec: kueue.ClusterQueueSpec{ResourceGroups: []kueue.ResourceGroup{group}}}
}

// eachQuota visits those of the queues and of the cohorts.
func eachQuota(queues []kueue.ClusterQueue, cohorts []kueue.Cohort, visit func(*kueue.ResourceQuota)) {
	var groups []kueue.ResourceGroup
	for i := range queues {
		groups = append(groups, queues[i].Spec.ResourceGroups...)
	}
	for i := range cohorts {
		groups = append(groups, cohorts[i].Spec.ResourceGroups...)
	}
	for _, group := range groups {
		for _, flavor := range group.Flavors {
			for i := range flavor.Resources {
				visit(&flavor.Resources[i])
			}
		}
	}
}

func times(name corev1.ResourceName, amount resource.Quantity, factor float64) resource.Quantity {
	return quantityOf(name, amount.AsApproximateFloat64()*factor)
}

// quantityOf rounds to a thousandth of a CPU, to a mebibyte of what is counted in bytes, and otherwise to a whole number.
func quantityOf(name corev1.ResourceName, value float64) resource.Quantity {
	const mebibyte = 1 << 20
	value = min(value, 1e15)
	switch name {
	case corev1.ResourceCPU:
		return *resource.NewMilliQuantity(int64(math.Round(1000*value)), resource.DecimalSI)
	case corev1.ResourceMemory, corev1.ResourceEphemeralStorage:
		return *resource.NewQuantity(int64(math.Ceil(value/mebibyte-1e-6))*mebibyte, resource.BinarySI)
	}
	return resources.NewResourceFormatter().ResourceQuantity(name, int64(math.Round(value)))
}
