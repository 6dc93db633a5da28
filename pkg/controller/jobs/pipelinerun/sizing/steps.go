package sizing

import (
	"fmt"
	"math"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubectl/pkg/util/qos"

	kueueresources "sigs.k8s.io/kueue/pkg/resources"
)

// Steps run one at a time, and Tekton's Pod requests their sum. Trimming lowers their requests until they add up to the largest.

// Trimmable has the resources whose requests can be changed on a Pod that exists.
var Trimmable = []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}

// Trim is what a task's Pod requests as Tekton makes it, and once it is trimmed.
type Trim struct {
	Sum, Largest corev1.ResourceList
	// Obstacle says why Largest is more than the largest step needs, or is empty.
	Obstacle string
}

// Trims returns the Trim of each task that has a Pod.
func Trims(run *tektonv1.PipelineRun, tasks []Task, env Environment) (map[string]Trim, error) {
	// Tekton's merge of Pod templates changes the run.
	run, trims := &tektonv1.PipelineRun{Spec: *run.Spec.DeepCopy()}, map[string]Trim{}
	for _, task := range tasks {
		if task.Spec == nil {
			continue
		}
		spec, err := taskPod(task.Spec, new(run.GetTaskRunSpec(task.Name)), env)
		if err != nil {
			return nil, fmt.Errorf("task %q: %w", task.Name, err)
		}
		sum := PodRequests(spec)
		obstacle := TrimSteps(spec, env.LimitRanges, Trimmable...)
		trims[task.Name] = Trim{Sum: sum, Largest: PodRequests(spec), Obstacle: obstacle}
	}
	return trims, nil
}

// TrimSteps trims these resources, as far as the API server would allow. It says why it could not go all the way, or returns "".
func TrimSteps(spec *corev1.PodSpec, limitRanges []corev1.LimitRange, names ...corev1.ResourceName) (obstacle string) {
	isGuaranteed := qos.ComputePodQOS(&corev1.Pod{Spec: *spec}) == corev1.PodQOSGuaranteed
	for _, name := range names {
		var steps []*corev1.Container
		var requests, floors []int64
		var beside int64
		for i := range spec.Containers {
			container := &spec.Containers[i]
			if request := kueueresources.ResourceValue(name, container.Resources.Requests[name]); !strings.HasPrefix(container.Name, stepPrefix) {
				beside += request
			} else if request > 0 {
				// A request cannot be removed.
				floor := max(1, leastRequest(limitRanges, corev1.LimitTypeContainer, name, container.Resources.Limits))
				steps, requests, floors = append(steps, container), append(requests, request), append(floors, min(request, floor))
			}
		}
		if len(steps) < 2 {
			continue
		} else if isGuaranteed {
			return "every container requests its limits, and Kubernetes does not let a Guaranteed Pod change that"
		}
		podLimits := resourcehelper.PodLimits(&corev1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})
		target := max(slices.Max(requests), sumOf(floors), leastRequest(limitRanges, corev1.LimitTypePod, name, podLimits)-beside)
		if target > slices.Max(requests) && target > int64(len(steps)) {
			obstacle = fmt.Sprintf("a LimitRange's min or maxLimitRequestRatio for %s allows no less", name)
		}
		for i, request := range scale(requests, floors, target) {
			steps[i].Resources.Requests[name] = kueueresources.NewResourceFormatter().ResourceQuantity(name, request)
		}
	}
	return obstacle
}

// leastRequest returns what the LimitRanges ask of a container or a Pod that has these limits.
func leastRequest(limitRanges []corev1.LimitRange, kind corev1.LimitType, name corev1.ResourceName, limits corev1.ResourceList) (least int64) {
	for i := range limitRanges {
		for _, item := range limitRanges[i].Spec.Limits {
			if item.Type != kind {
				continue
			}
			least = max(least, kueueresources.ResourceValue(name, item.Min[name]))
			if ratio := item.MaxLimitRequestRatio[name]; ratio.Sign() > 0 {
				least = max(least, int64(math.Ceil(float64(kueueresources.ResourceValue(name, limits[name]))*1000/float64(ratio.MilliValue()))))
			}
		}
	}
	return least
}

// scale lowers what each request has above its floor by the same share, so that they add up to the target.
func scale(requests, floors []int64, target int64) []int64 {
	if target >= sumOf(requests) {
		return requests
	}
	share, scaled := float64(target-sumOf(floors))/float64(sumOf(requests)-sumOf(floors)), slices.Clone(floors)
	for i := range scaled {
		scaled[i] += int64(share * float64(requests[i]-floors[i]))
	}
	// What rounding has left over goes to the first steps that can take it.
	for i := range scaled {
		scaled[i] = min(requests[i], max(floors[i], scaled[i]+target-sumOf(scaled)))
	}
	return scaled
}

func sumOf(amounts []int64) (sum int64) {
	for _, amount := range amounts {
		sum += amount
	}
	return sum
}
