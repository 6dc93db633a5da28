package jobsize

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/constants"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
)

// This file writes the sizes, and counts the Pods.

// settleTime is how long after a resize the job's controller may still create Pods for the old size.
const settleTime = time.Second

// PodOwner is a Job whose controller makes Pods from its spec.
type PodOwner interface {
	Job
	PodLabelSelector() string
}

// Delegator is a Job whose Pods may belong to other objects. Its controller must make those as copies of its spec and its annotations.
type Delegator interface {
	PodOwners(ctx context.Context, c client.Reader) ([]PodOwner, error)
}

// Chooser is a PodOwner that can be told which Pods to stop.
type Chooser interface {
	PodSetOf(pod *corev1.Pod) kueue.PodSetReference
	// ChooseSurplus names, in the spec, the Pods beyond its size. It reports whether that is a change.
	ChooseSurplus(pods []corev1.Pod) bool
}

// Autoscaled is a PodOwner whose PodSets have a Wanted.
type Autoscaled interface {
	SetWanted(name kueue.PodSetReference, pods int32)
}

// Progress is how far a job has followed its Workload.
type Progress struct {
	// Change says how the job was just resized, or is empty.
	Change string
	// IsSettled says that no more Pods will be made for an earlier size. Live then has the most that any owner has of each PodSet.
	IsSettled bool
	Live      map[kueue.PodSetReference]int32
	// Floors has the highest LeastMinCount of the job and the owners, which users can raise after admission.
	Floors map[kueue.PodSetReference]int32
}

func ownersOf(ctx context.Context, c client.Reader, job PodOwner) ([]PodOwner, error) {
	if delegator, delegates := job.(Delegator); delegates {
		return delegator.PodOwners(ctx, c)
	}
	return []PodOwner{job}, nil
}

func isShrunk(job Job) bool { return !ResizedAt(job).IsZero() }

func isSettled(job Job, now time.Time) bool { return now.Sub(ResizedAt(job)).Abs() >= settleTime }

// Restore gives a job that has been stopped its original size.
func Restore(ctx context.Context, c client.Client, job Job) error {
	return resizeSpec(ctx, c, job, nil, time.Time{})
}

func resizeSpec(ctx context.Context, c client.Client, job Job, limits map[kueue.PodSetReference]int32, now time.Time) error {
	if len(limits) == 0 && !isShrunk(job) {
		return nil
	}
	return clientutil.Patch(ctx, c, job.Object(), func() (bool, error) { return Resize(job, limits, now), nil })
}

// Follow gives a running job, and the owners of its Pods, the size that its Workload holds quota for.
func Follow(ctx context.Context, c client.Client, job PodOwner, wl *kueue.Workload, now time.Time) (Progress, error) {
	if !elastic.Is(wl) {
		return Progress{}, Restore(ctx, c, job)
	}
	owners, err := ownersOf(ctx, c, job)
	if err != nil {
		return Progress{}, err
	}
	before, limits := job.ScalablePodSets(), elastic.Limits(wl)
	// The parent goes first, so that an owner which its controller makes anew is of the new size.
	if len(owners) != 1 || owners[0].Object() != job.Object() {
		if err := resizeSpec(ctx, c, job, limits, now); err != nil {
			return Progress{}, err
		}
	}
	progress := Progress{IsSettled: true, Floors: floorsOf(append([]PodOwner{job}, owners...))}
	// The Pods of a floor would be started again if they were missing.
	progress.Live = maps.Clone(progress.Floors)
	for _, owner := range owners {
		if len(limits) == 0 && !isShrunk(owner) {
			continue
		}
		pods, err := podsOf(ctx, c, owner)
		if err != nil {
			return Progress{}, err
		}
		if err := clientutil.Patch(ctx, c, owner.Object(), func() (bool, error) { return fit(owner, wl, limits, pods, now), nil }); err != nil {
			return Progress{}, err
		}
		for name, count := range countLive(owner, pods) {
			progress.Live[name] = max(progress.Live[name], count)
		}
		progress.IsSettled = progress.IsSettled && isSettled(owner, now)
	}
	progress.IsSettled, progress.Change = progress.IsSettled && isSettled(job, now), describe(before, job.ScalablePodSets())
	return progress, nil
}

func floorsOf(jobs []PodOwner) map[kueue.PodSetReference]int32 {
	floors := map[kueue.PodSetReference]int32{}
	for _, job := range jobs {
		for _, podSet := range job.ScalablePodSets() {
			floors[podSet.Name] = max(floors[podSet.Name], podSet.LeastMinCount)
		}
	}
	return floors
}

// fit makes every change to an owner at once. With fewer Pods asked for and none named, its controller would choose for itself.
func fit(owner PodOwner, wl *kueue.Workload, limits map[kueue.PodSetReference]int32, pods []corev1.Pod, now time.Time) bool {
	before := owner.ScalablePodSets()
	changed := Resize(owner, limits, now)
	if autoscaled, is := owner.(Autoscaled); is {
		for i, podSet := range owner.ScalablePodSets() {
			if wanted := wantedAfter(&before[i], &podSet, wl); wanted != nil {
				autoscaled.SetWanted(podSet.Name, *wanted)
				changed = true
			}
		}
	}
	chooser, chooses := owner.(Chooser)
	return chooses && chooser.ChooseSurplus(pods) || changed
}

// wantedAfter returns the number of Pods that an autoscaled PodSet should now have, or nil to leave that to its autoscaler.
func wantedAfter(before, after *PodSet, wl *kueue.Workload) *int32 {
	switch {
	case after.Wanted == nil:
	case *after.Wanted > after.Pods:
		return &after.Pods
	// The Pods that the ceiling kept out come back at once, or their quota would look unwanted and be given up.
	case after.Pods > before.Pods && *after.Wanted >= before.Pods:
		for _, h := range elastic.Holdings(wl) {
			if regained := min(after.Pods, h.Allowed(), elastic.Remaining(wl, h.PodSet)); h.Name == after.Name && regained > *after.Wanted {
				return &regained
			}
		}
	}
	return nil
}

func podsOf(ctx context.Context, c client.Reader, owner PodOwner) ([]corev1.Pod, error) {
	selector, err := labels.Parse(owner.PodLabelSelector())
	if err != nil {
		return nil, err
	}
	var pods corev1.PodList
	err = c.List(ctx, &pods, client.InNamespace(owner.Object().GetNamespace()), client.MatchingLabelsSelector{Selector: selector}, client.UnsafeDisableDeepCopy)
	return pods.Items, err
}

func countLive(owner PodOwner, pods []corev1.Pod) map[kueue.PodSetReference]int32 {
	live := map[kueue.PodSetReference]int32{}
	for i := range pods {
		name := kueue.PodSetReference(pods[i].Labels[constants.PodSetLabel])
		if chooser, chooses := owner.(Chooser); chooses {
			name = chooser.PodSetOf(&pods[i])
		}
		if !utilpod.IsTerminated(&pods[i]) {
			live[name]++
		}
	}
	return live
}

// describe returns "" if no size has changed.
func describe(before, after []PodSet) string {
	var from, to int32
	for i := range after {
		switch podSet := &after[i]; {
		case podSet.Wanted == nil:
			from, to = from+before[i].Pods, to+podSet.Pods
		case podSet.Pods != before[i].Pods:
			return fmt.Sprintf("PodSet %s may now have up to %d Pod(s)", podSet.Name, podSet.Pods)
		}
	}
	if from == to {
		return ""
	}
	return fmt.Sprintf("Resized from %d to %d Pod(s)", from, to)
}
