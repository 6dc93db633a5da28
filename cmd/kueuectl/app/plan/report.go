package plan

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// report is the plan of one run.
type report struct {
	title    string
	workload *kueue.Workload
	tasks    []taskReport
	// own is what the run holds besides its tasks, and admission all that it needs to start.
	sum, peak, own, admission corev1.ResourceList
	// trimmed says that the Pods ask for their largest step. stepSum and stepLargest are the peak without that and with it.
	trimmed              bool
	stepSum, stepLargest corev1.ResourceList
	// queue is nil if the fit was not judged.
	queue     *diagnosis.Queue
	obstacles []diagnosis.Finding
	// settingsFrom names the files whose LimitRanges, ConfigMaps or Configuration were applied.
	settingsFrom []string
}

type taskReport struct {
	sizing.Task
	requests corev1.ResourceList
	// pods is how many there are in all, and atOnce how many may run together.
	pods, atOnce     int32
	skipped, unknown bool
	// charged is the default for a task that requests nothing, and untrimmed says why its Pod asks for more than its largest step.
	charged   corev1.ResourceList
	untrimmed string
}

// cost returns the quota that one of its Pods needs.
func (t *taskReport) cost() corev1.ResourceList {
	return utilresource.MergeResourceListKeepFirst(t.requests, t.charged)
}

func newReport(title string, preview *pipelinerun.Preview, queue *diagnosis.Queue) *report {
	wl := preview.Workload
	r := &report{title: title, workload: wl, queue: queue, own: sizing.PodRequests(&taskquota.OwnPodSet(wl.Spec.PodSets).Template.Spec)}
	skipped := sizing.Skipped(preview.Tasks)
	var weights, sums, largest []corev1.ResourceList
	for _, task := range preview.Tasks {
		podSet := utilpodset.FindPodSetByName(taskquota.TaskPodSets(preview.PodSets), kueue.PodSetReference(task.Name))
		t := taskReport{Task: task, requests: sizing.Requests(podSet), skipped: skipped.Has(task.Name)}
		if task.Spec != nil && !t.skipped {
			pods, known := sizing.Pods(task.PipelineTask)
			if t.pods, t.atOnce, t.unknown = pods, podSet.Count, !known; t.unknown {
				t.pods = t.atOnce
			}
		}
		if charged := utilpodset.FindPodSetByName(taskquota.TaskPodSets(wl.Spec.PodSets), podSet.Name); charged != nil && sizing.IsDefaulted(charged) {
			t.charged = sizing.Requests(charged)
		}
		trim := preview.Trims[task.Name]
		if len(t.charged) > 0 {
			trim = sizing.Trim{Sum: t.charged, Largest: t.charged}
		}
		t.untrimmed, sums, largest = trim.Obstacle, append(sums, sizing.Times(trim.Sum, t.atOnce)), append(largest, sizing.Times(trim.Largest, t.atOnce))
		r.tasks, weights = append(r.tasks, t), append(weights, sizing.Times(t.cost(), t.atOnce))
		r.sum = utilresource.MergeResourceListKeepSum(r.sum, sizing.Times(t.cost(), t.pods))
	}
	r.peak, r.stepSum, r.stepLargest = sizing.Peak(preview.Tasks, weights), sizing.Peak(preview.Tasks, sums), sizing.Peak(preview.Tasks, largest)
	r.trimmed = wl.Annotations[tekton.StepRequestsAnnotation] == string(tekton.LargestStep)
	for i := range wl.Spec.PodSets {
		podSet := &wl.Spec.PodSets[i]
		r.admission = utilresource.MergeResourceListKeepSum(r.admission, sizing.Times(sizing.PodRequests(&podSet.Template.Spec), ptr.Deref(podSet.InitialCount, podSet.Count)))
	}
	// A task that is skipped stands in the way only if admission asks for it.
	r.obstacles = slices.DeleteFunc(queue.Obstacles(wl), func(found diagnosis.Finding) bool {
		return skipped.Has(found.Task) && ptr.Equal(utilpodset.FindPodSetByName(taskquota.TaskPodSets(wl.Spec.PodSets), kueue.PodSetReference(found.Task)).InitialCount, new(int32(0)))
	})
	return r
}
