// Package expectations corrects what the manager's caches show about a run by the writes that they may not show yet.
// A restart may lose all of it, because the caches then start afresh.
package expectations

import (
	"maps"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	utilpod "sigs.k8s.io/kueue/pkg/util/pod"
)

// Timeout is how long a new object is expected in the cache. One that somebody deletes at once may never be seen.
const Timeout = 5 * time.Second

// Writes has the writes for one run that have not been seen yet. It is not safe for concurrent use.
type Writes struct {
	ungatedPods, releasedTaskRuns, deletedTopUps sets.Set[types.UID]
	createdTopUps                                map[string]time.Time
	// workloadVersion is the newest version of the Workload that was read or written.
	workloadVersion string
	workloadCreated time.Time
}

// New returns Writes that expect nothing.
func New() *Writes {
	return &Writes{
		ungatedPods: sets.New[types.UID](), releasedTaskRuns: sets.New[types.UID](), deletedTopUps: sets.New[types.UID](), createdTopUps: map[string]time.Time{},
	}
}

// WillUngate must precede the write, which may take effect even if it returns an error.
func (w *Writes) WillUngate(pod *corev1.Pod) { w.ungatedPods.Insert(pod.UID) }

// CorrectPods replaces each Pod that the cache shows gated, and that no longer is. Its quota would be given away twice.
// The write may have failed, so read must return the API server's Pod of that name, or an empty one.
func (w *Writes) CorrectPods(read func(*corev1.Pod) (*corev1.Pod, error), lists ...[]corev1.Pod) error {
	unseen := sets.New[types.UID]()
	for _, pods := range lists {
		for i := range pods {
			if !utilpod.HasGate(&pods[i], tekton.SchedulingGate) || !w.ungatedPods.Has(pods[i].UID) {
				continue
			}
			current, err := read(&pods[i])
			if err != nil {
				return err
			}
			if current.UID == pods[i].UID && !utilpod.HasGate(current, tekton.SchedulingGate) {
				pods[i] = *current
				unseen.Insert(current.UID)
			}
		}
	}
	w.ungatedPods = unseen
	return nil
}

// Released takes note of a TaskRun that is Pending no more.
func (w *Writes) Released(taskRun *tektonv1.TaskRun) { w.releasedTaskRuns.Insert(taskRun.UID) }

// CorrectTaskRuns shows the released ones as such. A started TaskRun cannot become Pending again.
func (w *Writes) CorrectTaskRuns(taskRuns []tektonv1.TaskRun) {
	unseen := sets.New[types.UID]()
	for i := range taskRuns {
		if taskRun := &taskRuns[i]; taskRun.IsPending() && w.releasedTaskRuns.Has(taskRun.UID) {
			taskRun.Spec.Status = ""
			unseen.Insert(taskRun.UID)
		}
	}
	w.releasedTaskRuns = unseen
}

// CreatedTopUp takes note of a new top-up.
func (w *Writes) CreatedTopUp(topUp *kueue.Workload, now time.Time) {
	w.createdTopUps[topUp.Name] = now
}

// DeletedTopUp takes note of a top-up that is gone.
func (w *Writes) DeletedTopUp(topUp *kueue.Workload) { w.deletedTopUps.Insert(topUp.UID) }

// CorrectTopUps removes the deleted ones, whose quota may be another Workload's by now.
func (w *Writes) CorrectTopUps(topUps []kueue.Workload, now time.Time) []kueue.Workload {
	maps.DeleteFunc(w.createdTopUps, func(_ string, at time.Time) bool { return now.Sub(at) >= Timeout })
	unseen := sets.New[types.UID]()
	for i := range topUps {
		if topUp := &topUps[i]; w.deletedTopUps.Has(topUp.UID) {
			unseen.Insert(topUp.UID)
		} else {
			delete(w.createdTopUps, topUp.Name)
		}
	}
	w.deletedTopUps = unseen
	return slices.DeleteFunc(topUps, func(topUp kueue.Workload) bool { return unseen.Has(topUp.UID) })
}

// AwaitsTopUp reports whether this top-up has been created already.
func (w *Writes) AwaitsTopUp(topUp *kueue.Workload) bool {
	return !w.createdTopUps[topUp.Name].IsZero()
}

// AwaitsTopUps reports whether any top-up that was created is still to be seen.
func (w *Writes) AwaitsTopUps() bool { return len(w.createdTopUps) > 0 }

// CreatedWorkload takes note that the run has a Workload now.
func (w *Writes) CreatedWorkload(now time.Time) { w.workloadCreated = now }

// WroteWorkload takes note of the Workload's version.
func (w *Writes) WroteWorkload(wl *kueue.Workload) { w.workloadVersion = wl.ResourceVersion }

// AwaitsWorkload reports whether the cached Workload, which may be nil, is older than the last write.
// It could then show quota that has been given back.
func (w *Writes) AwaitsWorkload(wl *kueue.Workload, now time.Time) bool {
	if wl == nil {
		return now.Sub(w.workloadCreated) < Timeout
	}
	w.workloadCreated = time.Time{}
	order, err := resourceversion.CompareResourceVersion(wl.ResourceVersion, w.workloadVersion)
	return err == nil && order < 0
}
