package plan

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/expectations"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// refresh brings one of the manager's caches up to date. Each lags by itself.
func (r *modelRun) refresh(kind int) {
	switch kind {
	case 0:
		r.cache.Workload, r.cache.TopUps = r.Workload.DeepCopy(), (&kueue.WorkloadList{Items: r.TopUps}).DeepCopy().Items
	case 1:
		r.cache.TaskPods = (&corev1.PodList{Items: r.TaskPods}).DeepCopy().Items
	case 2:
		r.cache.TaskRuns = (&tektonv1.TaskRunList{Items: r.TaskRuns}).DeepCopy().Items
	default:
		r.cache.Run = r.Run.DeepCopy()
	}
}

// restart has the manager forget its writes, and fill its caches afresh.
func (r *modelRun) restart() {
	r.cache, r.unseen = new(*r.State), expectations.New()
	for kind := range 4 {
		r.refresh(kind)
	}
}

// observe returns what the reconciler takes the state to be.
func (r *modelRun) observe(now time.Time) *State {
	s := *r.cache
	s.Now, s.TaskRuns, s.TaskPods = now, slices.Clone(s.TaskRuns), slices.Clone(s.TaskPods)
	s.TopUps = r.unseen.CorrectTopUps(slices.Clone(s.TopUps), now)
	r.unseen.CorrectTaskRuns(s.TaskRuns)
	_ = r.unseen.CorrectPods(func(cached *corev1.Pod) (*corev1.Pod, error) {
		if i := slices.IndexFunc(r.TaskPods, func(pod corev1.Pod) bool { return pod.UID == cached.UID }); i >= 0 {
			return r.TaskPods[i].DeepCopy(), nil
		}
		return &corev1.Pod{}, nil
	}, s.TaskPods)
	return &s
}

// stored returns the API server's Pod, if that is the version that the plan was made for.
func (r *modelRun) stored(seen *corev1.Pod) *corev1.Pod {
	for i := range r.TaskPods {
		if pod := &r.TaskPods[i]; pod.UID == seen.UID && pod.ResourceVersion == seen.ResourceVersion {
			return pod
		}
	}
	return nil
}

func (w *world) decide(r *modelRun) Plan {
	s := r.observe(w.now)
	s.Placements, s.Demand.Pauses = nil, w.isInTheWay(r)
	if admission := s.Workload.Status.Admission; Admitted(s.Workload) {
		for _, a := range admission.PodSetAssignments {
			s.Placements = append(s.Placements, podset.PodSetInfo{Count: *a.Count, NodeSelector: map[string]string{"pool": string(a.Flavors[corev1.ResourceCPU])}})
		}
	}
	return Decide(s)
}

// reconcile applies a random part of the plan, as a manager does whose writes fail or that is killed between two.
func (w *world) reconcile(t *testing.T, r *modelRun) {
	if r.unseen.AwaitsWorkload(r.cache.Workload, w.now) {
		return
	}
	p := w.decide(r)
	w.checkNoWorkIsLost(t, r, &p)
	written := func() bool { return w.IntN(5) > 0 }
	for _, released := range p.Release {
		if written() {
			r.unseen.Released(released)
			r.TaskRuns[slices.IndexFunc(r.TaskRuns, func(one tektonv1.TaskRun) bool { return one.Name == released.Name })].Spec.Status = ""
		}
	}
	for _, ungating := range p.Ungate {
		r.unseen.WillUngate(ungating.Pod)
		if pod := r.stored(ungating.Pod); pod != nil && written() {
			pod.Spec.SchedulingGates, pod.Spec.NodeSelector = nil, ungating.Placement.NodeSelector
			w.touch(pod)
		}
	}
	for _, seen := range p.Withdraw {
		if pod := r.stored(seen); pod != nil && written() {
			pod.Labels = nil
			w.touch(pod)
		}
	}
	for _, restoring := range p.Restore {
		if pod := r.stored(restoring.Pod); pod != nil && written() {
			pod.Labels = map[string]string{ManagedByLabel: restoring.ManagedBy}
			w.touch(pod)
		}
	}
	for _, seen := range p.Delete {
		if pod := r.stored(seen); pod != nil && written() {
			pod.DeletionTimestamp = &metav1.Time{Time: w.now.Add(30 * time.Second)}
			w.touch(pod)
		}
	}
	for _, topUp := range p.Ask {
		if !r.unseen.AwaitsTopUp(topUp) && written() && !slices.ContainsFunc(r.TopUps, func(other kueue.Workload) bool { return other.Name == topUp.Name }) {
			w.born(topUp)
			r.TopUps = append(r.TopUps, *topUp)
			r.unseen.CreatedTopUp(topUp, w.now)
		}
	}
	for _, topUp := range p.Drop {
		if written() {
			r.TopUps = slices.DeleteFunc(r.TopUps, func(other kueue.Workload) bool { return other.UID == topUp.UID })
			r.unseen.DeletedTopUp(topUp)
		}
	}
	if r.cache.Workload.ResourceVersion == r.Workload.ResourceVersion && written() && w.writeWorkload(t, r, &p) {
		w.touch(r.Workload)
		r.unseen.WroteWorkload(r.Workload)
	}
}

// writeWorkload makes one of the writes that the reconciler and the job framework would, and reports whether there was one.
func (w *world) writeWorkload(t *testing.T, r *modelRun, p *Plan) bool {
	wl, old := r.Workload, r.Workload.DeepCopy()
	switch reserved := workload.HasQuotaReservation(wl); {
	case p.Admission != nil && (!p.AdmissionCanWait || w.IntN(3) == 0):
		wl.Status.Admission = p.Admission.DeepCopy()
	case p.WriteCounts:
		for i := range wl.Spec.PodSets {
			wl.Spec.PodSets[i].Count = p.PodSets[i].Count
		}
		if !equality.Semantic.DeepEqual(wl.Spec.PodSets, elastic.PodSetsToCompare(wl, old)) {
			t.Fatal("the webhook would refuse the new counts")
		}
	case !reserved && !equality.Semantic.DeepEqual(wl.Spec.PodSets, p.PodSets):
		MarkResize(wl)
		wl.Generation++
		wl.Spec.PodSets = p.PodSets
	case reserved && !p.Active && p.Resize != "" && !workloadevict.IsEvicted(wl):
		r.dropQuota()
		wl.Status.Conditions = []metav1.Condition{{Type: kueue.WorkloadQuotaReserved, Status: metav1.ConditionFalse, Reason: kueue.WorkloadOnHold}}
	case !workload.ReclaimablePodsAreEqual(wl.Status.ReclaimablePods, p.Reclaimable):
		wl.Status.ReclaimablePods = p.Reclaimable
	case reserved && !p.Active && workloadevict.IsEvicted(wl), workload.IsOnHold(wl):
		r.dropQuota()
		wl.Status.SchedulingStats = &kueue.SchedulingStats{Evictions: []kueue.WorkloadSchedulingStatsEviction{{Count: int32(w.versions)}}}
	default:
		return false
	}
	if errs := elastic.Validate(wl, old); len(errs) > 0 {
		t.Fatalf("the webhook would refuse the Workload: %v", errs)
	}
	return true
}

// checkNoWorkIsLost is promise 2.
func (w *world) checkNoWorkIsLost(t *testing.T, r *modelRun, p *Plan) {
	if len(p.Cancel) > 0 || p.Stuck != "" || slices.ContainsFunc(p.Delete, func(pod *corev1.Pod) bool { return !isHidden(pod) }) {
		t.Fatalf("work is lost or stuck: %s", summary(p))
	}
	stopped := map[kueue.PodSetReference]int32{}
	for _, pod := range p.Withdraw {
		task, _, _ := strings.Cut(pod.Name, "-")
		if stopped[kueue.PodSetReference(task)]++; hasStarted(pod) && !r.Settings.Interrupts(task) {
			t.Fatalf("%s is stopped, and is not interruptible", pod.Name)
		}
	}
	for _, h := range elastic.Holdings(r.cache.Workload) {
		if asked := h.Held() - h.Allowed(); stopped[h.Name] > asked && Admitted(r.cache.Workload) {
			t.Fatalf("%d Pods of %s are stopped, and the scheduler asked for %d", stopped[h.Name], h.Name, asked)
		}
	}
	for name, times := range r.succeeded {
		if times > 1 {
			t.Fatalf("%s ran again after it had finished", name)
		}
	}
}

// checkQuota is promise 1: on each flavor, the Pods ask for no more than Kueue charges the Workload.
func (w *world) checkQuota(t *testing.T, r *modelRun) {
	held, used := map[kueue.ResourceFlavorReference]amount{}, map[kueue.ResourceFlavorReference]amount{}
	charge(held, r.Workload, r.Workload.Status.Admission)
	if admission := r.Workload.Status.Admission; admission != nil {
		own := &admission.PodSetAssignments[0]
		used[own.Flavors[corev1.ResourceCPU]] = amountOf(own.ResourceUsage)
	}
	for _, pod := range r.TaskPods {
		if len(pod.Spec.SchedulingGates) == 0 && (pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodRunning) {
			each, flavor := amountOf(pod.Spec.Containers[0].Resources.Requests), kueue.ResourceFlavorReference(pod.Spec.NodeSelector["pool"])
			each[2] = min(1, w.quota[2])
			used[flavor] = used[flavor].plus(each, 1)
		}
	}
	for flavor := range used {
		if !used[flavor].within(held[flavor]) {
			t.Fatalf("the Pods on flavor %s use %v, and %v is held", flavor, used[flavor], held[flavor])
		}
	}
}

// progress grows with every task that is made and every Pod that succeeds.
func (w *world) progress() (total int) {
	for _, r := range w.runs {
		total += len(r.TaskRuns) + len(r.Run.Status.SkippedTasks) + len(r.succeeded)
	}
	return total
}

func TestRunsKeepThePromises(t *testing.T) {
	for seed := range uint64(100) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(seed)
			reconcile := func(r *modelRun) { w.reconcile(t, r) }
			refresh := func(r *modelRun) { r.refresh(w.IntN(4)) }
			actors := []func(*modelRun){w.tekton, w.tekton, w.kubelet, w.scheduler, reconcile, reconcile, refresh, refresh, refresh, (*modelRun).restart}
			for quiet := 0; slices.ContainsFunc(w.runs, func(r *modelRun) bool { return !r.finished() }); quiet++ {
				r, before := pick(w, w.runs...), w.progress()
				pick(w, actors...)(r)
				w.now = w.now.Add(50 * time.Millisecond)
				w.endGracePeriods()
				w.checkQuota(t, r)
				// Promise 4.
				if w.progress() > before {
					quiet = 0
				} else if quiet > 5000 {
					for _, r := range w.runs {
						t.Logf("%s, finished: %t, top-ups: %d, plan: %s", r.Reservation, r.finished(), len(r.TopUps), summary(new(w.decide(r))))
					}
					t.Fatal("no run gets on")
				}
			}
		})
	}
}
