package jobsize

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
)

var annotationsPath = field.NewPath("metadata", "annotations")

// OptInPath is where a job opts in to partial preemption.
var OptInPath = annotationsPath.Key(elasticapi.PartialPreemptionAnnotation)

// OptedIn reports whether the job asks for partial preemption.
func OptedIn(job metav1.Object) (bool, *field.Error) {
	value, found := job.GetAnnotations()[elasticapi.PartialPreemptionAnnotation]
	switch clean := strings.ToLower(strings.TrimSpace(value)); {
	case !found || clean == "false":
		return false, nil
	case clean == "true":
		return true, nil
	}
	return false, field.Invalid(OptInPath, value, `must be "true" or "false"`)
}

// Downscales reads the annotations of the job's scalable PodSets.
func Downscales(job Job) (map[kueue.PodSetReference]*kueue.PodSetDownscale, field.ErrorList) {
	if err := job.CheckDownscale(); err != nil {
		return nil, field.ErrorList{field.Forbidden(OptInPath, err.Error())}
	}
	r := recorded(job)
	downscales := map[kueue.PodSetReference]*kueue.PodSetDownscale{}
	var errs field.ErrorList
	for _, podSet := range job.ScalablePodSets() {
		pods := r.original(&podSet)
		number := func(key string, fallback, least, most, unit int32) int32 {
			value, found := podSet.Annotations[key]
			if !found {
				return fallback
			}
			n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 32)
			if err != nil || int32(n) < least || int32(n) > most || int32(n)%unit != 0 {
				text := requirement(least, most, unit)
				if err == nil && key == elasticapi.MinCountAnnotation && int32(n) < least && podSet.FloorPath != nil {
					text += fmt.Sprintf("; for fewer Pods, also lower %s", podSet.FloorPath)
				}
				errs = append(errs, field.Invalid(podSet.Path.Child("metadata", "annotations").Key(key), value, text))
			}
			return int32(n)
		}
		downscale := &kueue.PodSetDownscale{
			MinCount: number(elasticapi.MinCountAnnotation, podSet.DefaultMinCount, podSet.LeastMinCount, pods, podSet.Unit),
			Order:    number(elasticapi.OrderAnnotation, 0, math.MinInt32, math.MaxInt32, 1),
			Step:     new(number(elasticapi.StepAnnotation, podSet.Unit, podSet.Unit, math.MaxInt32, podSet.Unit)),
		}
		if seconds := number(elasticapi.TimeoutSecondsAnnotation, 0, 1, math.MaxInt32, 1); seconds > 0 {
			downscale.TimeoutSeconds = &seconds
		}
		downscales[podSet.Name] = downscale
	}
	if len(errs) > 0 {
		return nil, errs
	}
	return downscales, nil
}

func requirement(least, most, unit int32) string {
	text := "must be a whole number"
	switch {
	case most < math.MaxInt32:
		text += fmt.Sprintf(" from %d to %d", least, most)
	case least > math.MinInt32:
		text += fmt.Sprintf(" of at least %d", least)
	}
	if unit > 1 {
		text += fmt.Sprintf(", and a multiple of %d, because it counts Pods and they stop %d at a time", unit, unit)
	}
	return text
}

// Flag sets the downscale flag on the PodSets of a job that has opted in.
// A job whose annotations the webhook never saw, and would have refused, stays all or nothing.
func Flag(job Job, podSets []kueue.PodSet) {
	if optedIn, _ := OptedIn(job.Object()); !optedIn {
		return
	}
	downscales, _ := Downscales(job)
	for i := range podSets {
		if downscale := downscales[podSets[i].Name]; downscale != nil {
			// The count of a slice is changed in place, and its floor must still hold then.
			if podSets[i].Downscale = downscale; !IsAutoscaled(job) {
				downscale.MinCount = min(downscale.MinCount, podSets[i].Count)
			}
		}
	}
}
