package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// world plays Tekton, the kubelet, the scheduler and the job framework around Decide, in a random order.
type world struct {
	*State
	*rand.Rand
	tasks []modelTask
	// succeeded counts the Pods of each TaskRun that ran to success.
	succeeded map[string]int
	// troubles is how many more preemptions and failures may happen.
	troubles int
	// seen is the Workload as the scheduler last read it, and admitting says that its write is on the way.
	seen      *kueue.Workload
	admitting bool
}

type modelTask struct {
	name, cpu string
	members   int
	after     int
	created   bool
}

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), succeeded: map[string]int{}, troubles: 8}
	w.State = &State{Now: now, Run: testingrun.MakePipelineRun("run", "ns").Obj(), Workload: &kueue.Workload{}}
	w.Workload.Spec.PodSets = []kueue.PodSet{podSet("pipelinerun", 1, "0")}
	for i := range 1 + w.IntN(6) {
		// The real size and number of Pods may be above or below what was reserved.
		task := modelTask{name: fmt.Sprint("t", i), cpu: []string{"1", "2", "2", "3"}[w.IntN(4)], members: w.IntN(5), after: w.IntN(i+1) - 1}
		w.tasks = append(w.tasks, task)
		w.Workload.Spec.PodSets = append(w.Workload.Spec.PodSets, podSet(task.name, w.IntN(4), "2"))
	}
	return w
}

func (w *world) done(index int) bool {
	return index < 0 || w.tasks[index].created && !slices.ContainsFunc(w.TaskRuns, func(taskRun tektonv1.TaskRun) bool {
		return strings.HasPrefix(taskRun.Name, w.tasks[index].name+"-") && !taskRun.IsDone()
	})
}

func (w *world) tekton() {
	index := w.IntN(len(w.tasks))
	task := &w.tasks[index]
	if !task.created && w.done(task.after) {
		task.created = true
		for i := range task.members {
			w.addTaskRun(taskRun(fmt.Sprint(task.name, "-", i)).Held())
		}
		if task.members == 0 {
			w.Run.Status.SkippedTasks = append(w.Run.Status.SkippedTasks, tektonv1.SkippedTask{Name: task.name})
		}
	}
	for i := range w.TaskRuns {
		one := &w.TaskRuns[i]
		hasPod := slices.ContainsFunc(w.TaskPods, func(pod corev1.Pod) bool { return pod.Name == one.Name && pod.Status.Phase != corev1.PodFailed })
		switch {
		case !strings.HasPrefix(one.Name, task.name+"-") || one.IsPending() || one.IsDone():
		case w.succeeded[one.Name] > 0:
			one.Status = taskRun(one.Name).Done().Status
		case !hasPod:
			w.TaskPods = append(w.TaskPods, taskPod(one.Name, "cpu="+task.cpu, gated))
		}
	}
}

func (w *world) trouble() bool {
	if w.troubles > 0 && w.IntN(6) == 0 {
		w.troubles--
		return true
	}
	return false
}

func (w *world) kubelet() {
	for i := range w.TaskPods {
		switch pod := &w.TaskPods[i]; {
		case !IsLive(pod) || w.IntN(2) == 0:
		case pod.Status.Phase == corev1.PodPending:
			pod.Status.Phase = corev1.PodRunning
		case w.trouble():
			pod.Status.Phase = corev1.PodFailed
		default:
			pod.Status.Phase = corev1.PodSucceeded
			w.succeeded[pod.Name]++
		}
	}
}

func (w *world) scheduler() {
	switch {
	case w.admitting:
		w.admitAs(w.seen)
		w.admitting = false
	case !workload.HasQuotaReservation(w.Workload):
		w.seen, w.admitting = w.Workload.DeepCopy(), true
	case !workloadevict.IsEvicted(w.Workload) && w.trouble():
		w.evict()
	}
}

// reconcile applies a random part of the plan, as a manager does that is killed between two writes.
func (w *world) reconcile(t *testing.T) {
	p := Decide(w.State)
	if len(p.Cancel)+len(p.Delete) > 0 || p.Stuck != "" {
		t.Fatalf("work is lost or stuck: %s", summary(&p))
	}
	written := func() bool { return w.IntN(4) > 0 }
	for _, released := range p.Release {
		if written() {
			released.Spec.Status = ""
		}
	}
	for _, ungating := range p.Ungate {
		if written() {
			ungating.Pod.Spec.SchedulingGates = nil
		}
	}
	for _, pod := range p.Withdraw {
		if pod.Status.Phase != corev1.PodPending {
			t.Fatalf("the started Pod %s is withdrawn", pod.Name)
		}
		if written() {
			pod.Status.Phase = corev1.PodFailed
		}
	}
	switch wl := w.Workload; {
	case !written():
	case workload.HasQuotaReservation(wl) && !p.Active && (p.Resize != "" || workloadevict.IsEvicted(wl)):
		w.dropQuota()
	case !workload.HasQuotaReservation(wl):
		if !equality.Semantic.DeepEqual(wl.Spec.PodSets, p.PodSets) {
			MarkResize(wl)
			wl.Generation++
		}
		wl.Spec.PodSets, wl.Status.ReclaimablePods = p.PodSets, p.Reclaimable
	default:
		wl.Status.ReclaimablePods = p.Reclaimable
	}
}

// checkQuota compares the Pods with what Kueue would charge the Workload.
func (w *world) checkQuota(t *testing.T) {
	for i, podSet := range w.Workload.Spec.PodSets {
		var held, used int64
		if admission := w.Workload.Status.Admission; admission != nil {
			count := min(*admission.PodSetAssignments[i].Count, podSet.Count-reclaimed(w.Workload.Status.ReclaimablePods, podSet.Name))
			held = int64(count) * w.seen.Spec.PodSets[i].Template.Spec.Containers[0].Resources.Requests.Cpu().Value()
		}
		for _, pod := range w.TaskPods {
			if strings.HasPrefix(pod.Name, string(podSet.Name)+"-") && len(pod.Spec.SchedulingGates) == 0 &&
				(pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodRunning) {
				used += pod.Spec.Containers[0].Resources.Requests.Cpu().Value()
			}
		}
		if used > held {
			t.Fatalf("the Pods of %s use %d CPUs, and %d are held", podSet.Name, used, held)
		}
	}
}

func (w *world) finished() bool {
	for i := range w.tasks {
		if !w.done(i) {
			return false
		}
	}
	return true
}

func TestRunsFinishWithinTheirQuota(t *testing.T) {
	for seed := range uint64(1000) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			w := newWorld(seed)
			actors := []func(){w.tekton, w.kubelet, w.scheduler, func() { w.reconcile(t) }}
			for step := 0; !w.finished(); step++ {
				if step > 10_000 {
					t.Fatalf("the run does not finish: %s", summary(new(Decide(w.State))))
				}
				actors[w.IntN(len(actors))]()
				w.checkQuota(t)
			}
			for _, one := range w.TaskRuns {
				if w.succeeded[one.Name] != 1 {
					t.Errorf("%s succeeded %d times", one.Name, w.succeeded[one.Name])
				}
			}
		})
	}
}
