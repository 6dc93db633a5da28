package plan

import (
	"cmp"
	"math"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
)

// usageWindow is how long after its Workload finished a run still gets its summary. Later its TaskRuns may be gone, and an upgrade would write to every old run.
const usageWindow = 10 * time.Minute

// UsageToRecord returns the summary that a run should be given now, or nil.
func UsageToRecord(s *State, decided *Plan) *tekton.Usage {
	if !decided.Ended || !s.Run.IsDone() || s.Workload == nil || s.Run.DeletionTimestamp != nil || tekton.UsageOf(s.Run) != nil {
		return nil
	}
	if finished := meta.FindStatusCondition(s.Workload.Status.Conditions, kueue.WorkloadFinished); finished != nil && s.Now.Sub(finished.LastTransitionTime.Time) > usageWindow {
		return nil
	}
	usage := &tekton.Usage{UID: s.Run.UID, ResourceSeconds: map[corev1.ResourceName]float64{}}
	between := func(from, to time.Time) int64 { return int64(max(0, to.Sub(from)) / time.Second) }
	charge := func(requests corev1.ResourceList, seconds int64) {
		for name, amount := range requests {
			if name != tekton.RunResource && seconds > 0 {
				usage.ResourceSeconds[name] = math.Round(1000*(usage.ResourceSeconds[name]+amount.AsApproximateFloat64()*float64(seconds))) / 1000
			}
		}
	}
	orElse := func(at *metav1.Time, fallback time.Time) time.Time {
		return ptr.Deref(at, metav1.NewTime(fallback)).Time
	}
	ended := orElse(s.Run.Status.CompletionTime, s.Now)
	for name, t := range groupTasks(s) {
		podSet := utilpodset.FindPodSetByName(taskquota.TaskPodSets(s.Workload.Spec.PodSets), kueue.PodSetReference(name))
		for _, m := range t.members {
			if m.taskRun == nil {
				continue
			}
			last, attempts := orElse(m.taskRun.Status.CompletionTime, ended), m.attempts(ended)
			var ran int64
			for _, attempt := range attempts {
				ran += between(attempt[0], attempt[1])
			}
			if usage.TaskWaitSeconds += max(0, between(m.taskRun.CreationTimestamp.Time, last)-ran); podSet != nil {
				charge(sizing.Requests(podSet), ran)
			}
		}
	}
	if lonetask.Is(s.Run) {
		usage.WaitSeconds, usage.TaskWaitSeconds = usage.TaskWaitSeconds, 0
		return usage
	}
	// Tekton gives a start time to a run that is cancelled while it is queued.
	started := ended
	if len(s.Run.Status.ChildReferences) > 0 {
		started = orElse(s.Run.Status.StartTime, ended)
		for i := range s.TaskRuns {
			// Kueue moves the run's start time, where its timeouts leave waits out.
			started = slices.MinFunc([]time.Time{started, s.TaskRuns[i].CreationTimestamp.Time}, time.Time.Compare)
		}
	}
	usage.WaitSeconds = between(s.Run.CreationTimestamp.Time, started)
	charge(sizing.PodRequests(&taskquota.OwnPodSet(s.Workload.Spec.PodSets).Template.Spec), between(started, ended))
	return usage
}

// attempts returns when each attempt of the member got its quota, and when it ended.
func (m *member) attempts(runEnded time.Time) (spans [][2]time.Time) {
	for _, attempt := range slices.Concat(m.taskRun.Status.RetriesStatus, []tektonv1.TaskRunStatus{m.taskRun.Status}) {
		if attempt.StartTime == nil || attempt.PodName == "" {
			continue
		}
		from, to := attempt.StartTime.Time, cmp.Or(attempt.CompletionTime, &metav1.Time{Time: runEnded}).Time
		if at := slices.IndexFunc(m.pods, func(pod *corev1.Pod) bool { return pod.Name == attempt.PodName }); at >= 0 {
			if released := (&member{pods: m.pods[at : at+1]}).releasedAt(); IsGated(m.pods[at]) {
				continue
			} else if released.After(from) {
				from = released
			}
		}
		spans = append(spans, [2]time.Time{from, to})
	}
	return spans
}
