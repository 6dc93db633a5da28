package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/expectations"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// This file plays Tekton, the kubelet and the scheduler for the model test.

// amount is CPU, memory and Pods.
type amount [3]int64

func amountOf(list corev1.ResourceList) amount {
	return amount{list.Cpu().Value(), list.Memory().Value(), list.Pods().Value()}
}

func (a amount) plus(b amount, times int32) amount {
	for i := range a {
		a[i] += b[i] * int64(times)
	}
	return a
}

func (a amount) within(b amount) bool { return a[0] <= b[0] && a[1] <= b[1] && a[2] <= b[2] }

type modelTask struct {
	name, requests string
	members        int
	after          []int
	created        bool
}

type modelRun struct {
	// State is what the API server has, and cache what the manager has seen of it.
	*State
	cache *State
	// unseen is the reconciler's own memory of its writes.
	unseen *expectations.Writes
	tasks  []modelTask
	// succeeded counts the Pods of each TaskRun that ran to success.
	succeeded map[string]int
	// admitted is the Workload as the scheduler admitted it.
	admitted *kueue.Workload
	// admitting is an admission whose write is on the way.
	admitting *kueue.Admission
}

type world struct {
	*rand.Rand
	now     time.Time
	runs    []*modelRun
	flavors []kueue.ResourceFlavorReference
	quota   amount
	// troubles is how many more preemptions and failures may happen.
	troubles int
	versions int
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

func (w *world) touch(object metav1.Object) {
	w.versions++
	object.SetResourceVersion(fmt.Sprint(w.versions))
}

func (w *world) born(object metav1.Object) {
	w.touch(object)
	object.SetUID(types.UID(object.GetResourceVersion()))
	object.SetCreationTimestamp(metav1.NewTime(w.now))
}

// newWorld makes a queue that may be no larger than one run's own PodSet and one Pod.
func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), now: now, troubles: 10}
	w.flavors = []kueue.ResourceFlavorReference{"a", "b"}[:1+w.IntN(2)]
	w.quota = amount{pick[int64](w, 5, 5, 9), pick[int64](w, 5, 5, 9), pick[int64](w, 0, 0, 1, 3)}
	rigid := w.IntN(6) == 0
	if rigid {
		w.quota = amount{100, 100, 0}
	}
	for range 1 + w.IntN(3) {
		w.runs = append(w.runs, w.newRun(rigid))
	}
	return w
}

func (w *world) newRun(rigid bool) *modelRun {
	r := &modelRun{succeeded: map[string]int{}, State: &State{
		Run: testingrun.MakePipelineRun("run", "ns").Obj(), Workload: &kueue.Workload{}, Reservation: tekton.AllTasks,
		FixedCounts: rigid, CountsPods: w.quota[2] > 0, KeepsQuota: !rigid && w.IntN(8) == 0, NoPartialAdmission: w.IntN(8) == 0,
	}}
	r.Run.Status.PipelineSpec, r.FirstFlavors = &tektonv1.PipelineSpec{}, w.flavorsOf(w.flavors[0])
	podSets := []kueue.PodSet{podSet("pipelinerun", 1, pick(w, "0", "0", "1"))}
	r.Settings.Requests = sizing.Requests(&podSets[0])
	var tasks []sizing.Task
	var sum amount
	for i := range 1 + w.IntN(6) {
		reserved := fmt.Sprintf("cpu=%d memory=%d", w.IntN(5), w.IntN(5))
		// The real size and number of Pods may be above or below what was reserved.
		task := modelTask{name: fmt.Sprint("t", i), requests: pick(w, reserved, reserved, reserved, reserved, "cpu=3"), members: pick(w, 0, 1, 1, 1, 2, 4)}
		spec := testingrun.MakeTask(task.name, "")
		for earlier := range i {
			if w.IntN(3) == 0 {
				task.after, spec.RunAfter = append(task.after, earlier), append(spec.RunAfter, r.tasks[earlier].name)
			}
		}
		if w.IntN(2) == 0 {
			r.Settings.Interruptible = append(r.Settings.Interruptible, task.name)
		}
		one := podSet(task.name, pick(w, task.members, task.members, w.IntN(4)), "0")
		one.Template.Spec.Containers[0].Resources = testingrun.Requests(reserved)
		r.tasks, tasks, podSets = append(r.tasks, task), append(tasks, sizing.Task{PipelineTask: &spec.PipelineTask}), append(podSets, one)
		sum = sum.plus(amountOf(testingrun.Resources(reserved)).plus(amount{3}, 1), int32(max(int(one.Count), task.members)))
	}
	if !rigid {
		r.Reservation = pick(w, tekton.LargestTask, tekton.LargestTask, tekton.OnDemand, tekton.Paced, tekton.Paced)
		if sum.within(w.quota) && !r.CountsPods {
			r.Reservation = tekton.AllTasks
		}
		sizing.Reserve(podSets, tasks, r.Reservation)
	}
	r.Workload.Spec.PodSets, r.Workload.Annotations = podSets, map[string]string{elasticapi.OwnTopUpsAnnotation: "true"}
	w.born(r.Workload)
	r.restart()
	return r
}

func (r *modelRun) done(index int) bool {
	return r.tasks[index].created && !slices.ContainsFunc(r.TaskRuns, func(taskRun tektonv1.TaskRun) bool {
		return strings.HasPrefix(taskRun.Name, r.tasks[index].name+"-") && !taskRun.IsDone()
	})
}

func (r *modelRun) finished() bool {
	for i := range r.tasks {
		if !r.done(i) {
			return false
		}
	}
	return true
}

func (w *world) trouble() bool {
	if w.troubles > 0 && w.IntN(8) == 0 {
		w.troubles--
		return true
	}
	return false
}

func (w *world) tekton(r *modelRun) {
	task := &r.tasks[w.IntN(len(r.tasks))]
	if !task.created && r.admitted != nil && !slices.ContainsFunc(task.after, func(i int) bool { return !r.done(i) }) {
		task.created = true
		for i := range task.members {
			r.addTaskRun(taskRun(fmt.Sprint(task.name, "-", i)).Held())
		}
		if task.members == 0 {
			r.Run.Status.SkippedTasks = append(r.Run.Status.SkippedTasks, tektonv1.SkippedTask{Name: task.name})
		}
	}
	for i := range r.TaskRuns {
		one := &r.TaskRuns[i]
		has := func(is func(*corev1.Pod) bool) bool {
			return slices.ContainsFunc(r.TaskPods, func(pod corev1.Pod) bool { return pod.Name == one.Name && is(&pod) })
		}
		// Tekton knows only what a Pod that it can see shows. It retries a failed Pod, and makes one that is gone again.
		switch {
		case !strings.HasPrefix(one.Name, task.name+"-") || one.IsPending() || one.IsDone():
		case has(func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded && !isHidden(pod) }):
			one.Status = taskRun(one.Name).Done().Status
		case !has(func(pod *corev1.Pod) bool { return pod.Status.Phase != corev1.PodFailed || isHidden(pod) }):
			pod := taskPod(one.Name, task.requests, gated)
			w.born(&pod)
			r.TaskPods = append(r.TaskPods, pod)
		}
	}
}

func (w *world) kubelet(r *modelRun) {
	r.TaskPods = slices.DeleteFunc(r.TaskPods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil && w.IntN(3) == 0 })
	for i := range r.TaskPods {
		pod := &r.TaskPods[i]
		switch {
		case !IsLive(pod) || pod.DeletionTimestamp != nil || w.IntN(2) == 0:
			continue
		case pod.Status.Phase == corev1.PodPending:
			pod.Status.Phase = corev1.PodRunning
		case w.IntN(4) > 0:
			continue
		case w.trouble():
			pod.Status = podOfA(corev1.PodFailed, "step-a=1").Status
		default:
			pod.Status = podOfA(corev1.PodSucceeded, "step-a=0").Status
			r.succeeded[pod.Name]++
		}
		w.touch(pod)
	}
}

// endGracePeriods kills the deleted Pods that are still there, as a kubelet does whether or not it is its turn.
func (w *world) endGracePeriods() {
	for _, r := range w.runs {
		r.TaskPods = slices.DeleteFunc(r.TaskPods, func(pod corev1.Pod) bool {
			return pod.DeletionTimestamp != nil && w.now.After(pod.DeletionTimestamp.Time)
		})
	}
}

// charge adds what Kueue would charge for an admission.
func charge(usage map[kueue.ResourceFlavorReference]amount, wl *kueue.Workload, admission *kueue.Admission) {
	for i := 0; admission != nil && i < len(admission.PodSetAssignments); i++ {
		if a := &admission.PodSetAssignments[i]; *a.Count > 0 {
			each := amountOf(a.ResourceUsage)
			for j := range each {
				each[j] /= int64(*a.Count)
			}
			flavor := a.Flavors[corev1.ResourceCPU]
			usage[flavor] = usage[flavor].plus(each, min(*a.Count, elastic.Remaining(wl, &wl.Spec.PodSets[i])))
		}
	}
}

// assign returns an admission for these counts, or nil if they do not fit.
func (w *world) assign(wl *kueue.Workload, counts []int32) *kueue.Admission {
	usage := map[kueue.ResourceFlavorReference]amount{}
	for _, r := range w.runs {
		charge(usage, r.Workload, r.Workload.Status.Admission)
		charge(usage, r.admitted, r.admitting)
		for i := range r.TopUps {
			if !elastic.Folded(&r.TopUps[i], r.Workload) {
				charge(usage, &r.TopUps[i], r.TopUps[i].Status.Admission)
			}
		}
	}
	admission := &kueue.Admission{}
	for i := range wl.Spec.PodSets {
		each := amountOf(sizing.Requests(&wl.Spec.PodSets[i]))
		if w.quota[2] > 0 && (i > 0 || elastic.IsTopUp(wl)) {
			each[2] = 1
		}
		index := slices.IndexFunc(w.flavors, func(flavor kueue.ResourceFlavorReference) bool {
			return elastic.AllowsFlavor(wl, corev1.ResourceCPU, flavor) && (counts[i] == 0 || usage[flavor].plus(each, counts[i]).within(w.quota))
		})
		if index < 0 {
			return nil
		}
		flavor, total := w.flavors[index], amount{}.plus(each, counts[i])
		usage[flavor] = usage[flavor].plus(total, 1)
		charged := testingrun.Resources(fmt.Sprintf("cpu=%d memory=%d pods=%d", total[0], total[1], total[2]))
		if w.quota[2] == 0 {
			delete(charged, corev1.ResourcePods)
		}
		admission.PodSetAssignments = append(admission.PodSetAssignments, kueue.PodSetAssignment{Name: wl.Spec.PodSets[i].Name, Count: &counts[i], Flavors: w.flavorsOf(flavor), ResourceUsage: charged})
	}
	return admission
}

func (w *world) flavorsOf(flavor kueue.ResourceFlavorReference) map[corev1.ResourceName]kueue.ResourceFlavorReference {
	flavors := map[corev1.ResourceName]kueue.ResourceFlavorReference{corev1.ResourceCPU: flavor, corev1.ResourceMemory: flavor}
	if w.quota[2] > 0 {
		flavors[corev1.ResourcePods] = flavor
	}
	return flavors
}

func (w *world) admit(wl *kueue.Workload, admission *kueue.Admission, generation int64) {
	w.touch(wl)
	wl.Status.Admission, wl.Status.Conditions = admission, []metav1.Condition{
		{Type: kueue.WorkloadQuotaReserved, Status: metav1.ConditionTrue, ObservedGeneration: generation, LastTransitionTime: metav1.NewTime(w.now)},
		{Type: kueue.WorkloadAdmitted, Status: metav1.ConditionTrue},
	}
}

func (w *world) scheduler(r *modelRun) {
	for i := range r.TopUps {
		topUp := &r.TopUps[i]
		for count := topUp.Spec.PodSets[0].Count; count > 0 && !workload.HasQuotaReservation(topUp); count-- {
			if admission := w.assign(topUp, []int32{count}); admission != nil {
				w.admit(topUp, admission, 0)
			}
		}
	}
	switch wl := r.Workload; {
	case r.admitting != nil:
		// This write is not conditional, so the Workload may have been resized meanwhile.
		w.admit(wl, r.admitting, r.admitted.Generation)
		r.admitting = nil
	case r.finished():
		w.touch(wl)
		r.dropQuota()
	case !workload.HasQuotaReservation(wl):
		counts := elastic.InitialCounts(wl)
		for i := len(counts); i < len(wl.Spec.PodSets); i++ {
			counts = append(counts, elastic.Remaining(wl, &wl.Spec.PodSets[i]))
		}
		if r.admitting = w.assign(wl, counts); r.admitting != nil && !workload.IsOnHold(wl) {
			r.admitted = wl.DeepCopy()
		} else {
			r.admitting = nil
		}
	case !workloadevict.IsEvicted(wl) && w.trouble():
		w.preempt(r)
	}
}

func (w *world) preempt(r *modelRun) {
	w.touch(r.Workload)
	for _, h := range elastic.Holdings(r.Workload) {
		if spare := min(h.Allowed(), elastic.Remaining(r.Workload, h.PodSet)) - h.Floor(); spare > 0 && w.IntN(4) > 0 {
			h.RequestShrink(h.Floor()+w.Int32N(spare), w.now)
			return
		}
	}
	r.evict()
}

// isInTheWay reports whether nothing runs, while the run holds quota of its own and an older run waits.
func (w *world) isInTheWay(r *modelRun) bool {
	runsPods := func(r *modelRun) bool {
		return slices.ContainsFunc(r.TaskPods, func(pod corev1.Pod) bool { return IsLive(&pod) })
	}
	waits := func(r *modelRun) bool { return len(r.TopUps) > 0 }
	return !r.Settings.Requests.Cpu().IsZero() && !slices.ContainsFunc(w.runs, runsPods) && slices.ContainsFunc(w.runs[:slices.Index(w.runs, r)], waits)
}
