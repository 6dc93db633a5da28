// Package jobsize keeps a job at the size that it holds quota for, and keeps the record from which it is restored.
package jobsize

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
)

// Job is what an integration implements so that preemption can shrink its jobs.
type Job interface {
	Object() client.Object
	// ScalablePodSets describes, as the spec stands, the PodSets whose size can change while the job runs.
	ScalablePodSets() []PodSet
	// ScalePodSet makes the spec ask for this many Pods of one of them. It changes nothing else.
	ScalePodSet(name kueue.PodSetReference, pods int32)
	// CheckDownscale returns why shrinking this particular job would not be safe, or nil.
	CheckDownscale() error
}

// PodSet describes a part of a job that can be scaled. Sizes are in Pods.
type PodSet struct {
	Name kueue.PodSetReference
	Pods int32
	// Unit is the number of Pods that the job can only start and stop together, at least 1.
	Unit int32
	// DefaultMinCount is the floor where the user sets none, and LeastMinCount the lowest that the user may set.
	DefaultMinCount, LeastMinCount int32
	// Annotations are those of the Pod template, which is at Path.
	Annotations map[string]string
	Path        *field.Path
	// SizePath is the field that ScalePodSet writes, and FloorPath the one that sets LeastMinCount, if any does.
	SizePath, FloorPath *field.Path
	// Busy says that the job would not stop any of these Pods now.
	Busy bool
	// Wanted is set where an autoscaler chooses the number of Pods, and is that number. Pods is then its ceiling.
	Wanted *int32
}

type record struct {
	PodSets map[kueue.PodSetReference]change `json:"podSets"`
	At      time.Time                        `json:"at"`
}

type change struct {
	From int32 `json:"from"`
	To   int32 `json:"to"`
}

func recorded(job Job) record {
	var r record
	if value, found := job.Object().GetAnnotations()[elasticapi.ShrunkAnnotation]; found && json.Unmarshal([]byte(value), &r) != nil {
		return record{}
	}
	return r
}

// original trusts the record only where it describes the spec, and never to make the job look smaller than it is.
func (r record) original(podSet *PodSet) int32 {
	if c, found := r.PodSets[podSet.Name]; found && c.To == podSet.Pods {
		return max(c.From, podSet.Pods)
	}
	return podSet.Pods
}

// AtOriginalSize gives the job its original size until the returned function is called.
// The Workload describes the original, and would be deleted if it did not match.
func AtOriginalSize(job Job) (undo func()) {
	r := recorded(job)
	if len(r.PodSets) == 0 {
		return func() {}
	}
	podSets := job.ScalablePodSets()
	for i := range podSets {
		job.ScalePodSet(podSets[i].Name, r.original(&podSets[i]))
	}
	return func() {
		for i := range podSets {
			job.ScalePodSet(podSets[i].Name, podSets[i].Pods)
		}
	}
}

// Resize limits the given PodSets to these numbers of Pods, and gives the others their original size.
// It reports whether it changed the job.
func Resize(job Job, limits map[kueue.PodSetReference]int32, now time.Time) bool {
	before, after := recorded(job), record{PodSets: map[kueue.PodSetReference]change{}, At: now}
	var scaled bool
	for _, podSet := range job.ScalablePodSets() {
		from := before.original(&podSet)
		to := from
		if limit, found := limits[podSet.Name]; found && max(limit, podSet.LeastMinCount) < from {
			to = max(limit-limit%podSet.Unit, podSet.LeastMinCount)
			after.PodSets[podSet.Name] = change{From: from, To: to}
		}
		if to != podSet.Pods {
			job.ScalePodSet(podSet.Name, to)
			scaled = true
		}
	}
	if !scaled && maps.Equal(before.PodSets, after.PodSets) {
		return false
	}
	annotations := map[string]string{}
	maps.Copy(annotations, job.Object().GetAnnotations())
	delete(annotations, elasticapi.ShrunkAnnotation)
	// A record of numbers and a time always encodes.
	if value, _ := json.Marshal(after); len(after.PodSets) > 0 {
		annotations[elasticapi.ShrunkAnnotation] = string(value)
	}
	job.Object().SetAnnotations(annotations)
	return true
}

// ResizedAt returns when a shrunk job was last resized.
func ResizedAt(job Job) time.Time { return recorded(job).At }

// Pods returns how many Pods the job's scalable PodSets ask for.
func Pods(job Job) (total int32) {
	for _, podSet := range job.ScalablePodSets() {
		total += podSet.Pods
	}
	return total
}

// IsAutoscaled reports whether the job's sizes are ceilings.
func IsAutoscaled(job Job) bool {
	return slices.ContainsFunc(job.ScalablePodSets(), func(podSet PodSet) bool { return podSet.Wanted != nil })
}

// Busy returns the PodSets that cannot shrink now.
func Busy(job Job) (names []kueue.PodSetReference) {
	for _, podSet := range job.ScalablePodSets() {
		if podSet.Busy {
			names = append(names, podSet.Name)
		}
	}
	return names
}
