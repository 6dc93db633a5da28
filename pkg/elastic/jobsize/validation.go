package jobsize

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
)

const untilRestored = " while preemption has shrunk it; wait until it is restored, or delete the job"

// ValidateUpdate refuses an edit after which a shrunk job would start Pods that hold no quota, or forget its original size.
func ValidateUpdate(old, job Job) field.ErrorList {
	before, after, oldPodSets := recorded(old), recorded(job), old.ScalablePodSets()
	var errs field.ErrorList
	for _, podSet := range job.ScalablePodSets() {
		c, shrunk := before.PodSets[podSet.Name]
		i := slices.IndexFunc(oldPodSets, func(other PodSet) bool { return other.Name == podSet.Name })
		switch {
		case !shrunk || i < 0:
		case after.PodSets[podSet.Name] == c && podSet.Pods != c.To:
			errs = append(errs, field.Forbidden(cmp.Or(podSet.SizePath, podSet.Path), "the job's number of Pods cannot be edited"+untilRestored))
		case podSet.LeastMinCount > max(podSet.Pods, oldPodSets[i].LeastMinCount):
			errs = append(errs, field.Forbidden(cmp.Or(podSet.FloorPath, podSet.Path), fmt.Sprintf("the job cannot have more than %d of these Pods", podSet.Pods)+untilRestored))
		case podSet.Pods == oldPodSets[i].Pods && after.original(&podSet) != before.original(&oldPodSets[i]):
			errs = append(errs, field.Forbidden(annotationsPath.Key(elasticapi.ShrunkAnnotation), "the record of the job's original size cannot be edited"+untilRestored))
		}
	}
	return errs
}

var podSetAnnotations = []string{elasticapi.MinCountAnnotation, elasticapi.OrderAnnotation, elasticapi.StepAnnotation, elasticapi.TimeoutSecondsAnnotation}

func isForPodSets(key string) bool {
	return strings.HasPrefix(strings.ToLower(key), "kueue.x-k8s.io/podset-downscale")
}

// Warnings names the annotations of partial preemption that have no effect where they are.
func Warnings(job Job) (warnings []string) {
	warn := func(parent *field.Path, key, remedy string) {
		warnings = append(warnings, fmt.Sprintf("%s has no effect; %s", parent.Key(key), remedy))
	}
	optedIn, _ := OptedIn(job.Object())
	podSets := job.ScalablePodSets()
	if err := job.CheckDownscale(); optedIn && err != nil && len(podSets) == 0 {
		warn(annotationsPath, elasticapi.PartialPreemptionAnnotation, err.Error())
	}
	for _, key := range slices.Sorted(maps.Keys(job.Object().GetAnnotations())) {
		if isForPodSets(key) {
			warn(annotationsPath, key, "move it to the template of the Pods that it is for")
		}
	}
	_, hasChosen := job.Object().GetAnnotations()[elasticapi.PartialPreemptionAnnotation]
	for _, podSet := range podSets {
		path := podSet.Path.Child("metadata", "annotations")
		for _, key := range slices.Sorted(maps.Keys(podSet.Annotations)) {
			switch {
			case key == elasticapi.PartialPreemptionAnnotation && !hasChosen:
				warn(path, key, "move it to the job's own metadata")
			case !isForPodSets(key):
			case !slices.Contains(podSetAnnotations, key):
				warn(path, key, "use one of "+strings.Join(podSetAnnotations, ", "))
			case !hasChosen:
				warn(path, key, "give the job the annotation "+elasticapi.PartialPreemptionAnnotation+`: "true"`)
			}
		}
	}
	return warnings
}
