package sizing

import (
	"cmp"
	"maps"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
)

// RunOnlyPodSets returns the one PodSet of a run whose Pods are not counted.
func RunOnlyPodSets(run *tektonv1.PipelineRun, s *settings.Settings) []kueue.PodSet {
	return (&Environment{}).RunOnlyPodSets(run, s)
}

// RunOnlyPodSets also keeps the run to the flavors that its RuntimeClass and its volumes allow.
func (e *Environment) RunOnlyPodSets(run *tektonv1.PipelineRun, s *settings.Settings) []kueue.PodSet {
	own := newPodSet(runPodSetName, 1, run.Spec.TaskRunTemplate.PodTemplate.DeepCopy(), false)
	e.confine(&own.Template.Spec, own.Template.Spec.RuntimeClassName, claimNames(run.Spec.Workspaces))
	own.Template.Spec.RuntimeClassName = nil
	own.Template.Spec.Containers = []corev1.Container{container(runContainer, s.Requests.DeepCopy())}
	return []kueue.PodSet{own}
}

// Reserve lets the held count of each task's PodSet move, and sets what admission asks for.
func Reserve(podSets []kueue.PodSet, tasks []Task, reservation tekton.Reservation) {
	stages := stagesOf(tasks)
	for i := taskquota.FirstTask; i < len(podSets); i++ {
		podSet := &podSets[i]
		task := &tasks[slices.IndexFunc(tasks, func(task Task) bool { return task.Name == string(podSet.Name) })]
		podSet.Downscale = &kueue.PodSetDownscale{Order: -stages[task.Name]}
		if neverRuns(task.PipelineTask) {
			// A task that never runs reserves nothing. It leaves the affinity assistant's group, whose flavor would otherwise have to fit it too.
			podSet.InitialCount, podSet.TopologyRequest = new(int32(0)), nil
		}
	}
	Order(podSets)
	if reservation == tekton.AllTasks {
		return
	}
	// A run with an assistant needs room for a task under every reservation. Otherwise assistants alone could fill the queue,
	// and the group's flavor, which admission fixes, could be one that has no room for any task.
	reserves := reservation == tekton.LargestTask || slices.ContainsFunc(podSets, func(podSet kueue.PodSet) bool { return SharesAssistantNode(&podSet) })
	ReserveLargest(podSets, func(podSet *kueue.PodSet) bool {
		return reserves && podSet.InitialCount == nil && IsOrdinary(podSet)
	})
}

// IsOrdinary reports whether a task asks for no GPU, licence or other scarce resource. Only such a task is reserved for.
func IsOrdinary(podSet *kueue.PodSet) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Keys(Requests(podSet))), func(name corev1.ResourceName) bool { return !taskquota.IsCommon(name) })
}

// ReserveLargest makes admission ask for one Pod of the largest eligible task, and for no other task.
func ReserveLargest(podSets []kueue.PodSet, eligible func(*kueue.PodSet) bool) {
	largest := Largest(podSets, eligible)
	for i := taskquota.FirstTask; i < len(podSets); i++ {
		if podSets[i].Downscale != nil {
			podSets[i].InitialCount = new(int32(0))
		}
	}
	if largest != nil {
		largest.InitialCount = new(int32(1))
	}
}

// Largest returns the largest eligible task, or nil. Among equals that is the last to run, so that the others can use its quota first.
func Largest(podSets []kueue.PodSet, eligible func(*kueue.PodSet) bool) (largest *kueue.PodSet) {
	for i := taskquota.FirstTask; i < len(podSets); i++ {
		if podSet := &podSets[i]; podSet.Downscale != nil && podSet.Count > 0 && eligible(podSet) && (largest == nil || compareSizes(podSet, largest) >= 0) {
			largest = podSet
		}
	}
	return largest
}

func compareSizes(a, b *kueue.PodSet) int {
	x, y := Requests(a), Requests(b)
	return cmp.Or(x.Cpu().Cmp(*y.Cpu()), x.Memory().Cmp(*y.Memory()), cmp.Compare(b.Downscale.Order, a.Downscale.Order))
}

// Requests returns what one Pod of a task's PodSet asks for.
func Requests(podSet *kueue.PodSet) corev1.ResourceList { return taskquota.Requests(podSet) }

// neverRuns reports whether a when expression is false whatever the other tasks do.
func neverRuns(task *tektonv1.PipelineTask) bool {
	return slices.ContainsFunc(task.When, func(when tektonv1.WhenExpression) bool {
		return when.CEL == "" && !hasVariable(when.Input) && !slices.ContainsFunc(when.Values, hasVariable) &&
			!tektonv1.WhenExpressions{when}.AllowsExecution(nil)
	})
}

// stagesOf returns the length of the longest chain of tasks before each task. Finally tasks come after all others.
func stagesOf(tasks []Task) map[string]int32 {
	before := make(map[string][]string, len(tasks))
	for _, task := range tasks {
		before[task.Name] = task.Deps()
	}
	stages := map[string]int32{}
	var stage func(name string) int32
	stage = func(name string) int32 {
		if _, seen := stages[name]; !seen {
			// Setting this before the recursion ends it if the tasks form a cycle. Tekton fails such a run.
			stages[name] = 0
			for _, earlier := range before[name] {
				stages[name] = max(stages[name], stage(earlier)+1)
			}
		}
		return stages[name]
	}
	for _, task := range tasks {
		if stage(task.Name); task.Finally {
			stages[task.Name] = MaxTasks
		}
	}
	return stages
}
