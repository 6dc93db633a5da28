package sizing

import (
	"math"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"sigs.k8s.io/kueue/fork/internal/forecast"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// Times returns what so many Pods request together.
func Times(requests corev1.ResourceList, pods int32) corev1.ResourceList {
	total := requests.DeepCopy()
	for name, quantity := range total {
		quantity.Mul(int64(pods))
		total[name] = quantity
	}
	return total
}

// Pods returns how many Pods the task has in all, or false if results decide that.
func Pods(task *tektonv1.PipelineTask) (int32, bool) {
	pods := podCount(task, math.MaxInt32)
	return pods, pods < math.MaxInt32
}

// Skipped returns the tasks that the params alone rule out, those that need their results, and all that follow the latter.
func Skipped(tasks []Task) sets.Set[string] {
	guarded, stranded := sets.New[string](), sets.New[string]()
	for _, task := range tasks {
		if neverRuns(task.PipelineTask) {
			guarded.Insert(task.Name)
		}
	}
	stages := stagesOf(tasks)
	for _, task := range slices.SortedFunc(slices.Values(tasks), func(a, b Task) int { return int(stages[a.Name] - stages[b.Name]) }) {
		lacksResult := slices.ContainsFunc(tektonv1.PipelineTaskResultRefs(task.PipelineTask), func(ref *tektonv1.ResultRef) bool { return guarded.Has(ref.PipelineTask) })
		if lacksResult || stranded.HasAny(task.Deps()...) {
			stranded.Insert(task.Name)
		}
	}
	return guarded.Union(stranded)
}

// Graph returns the order of the tasks.
func Graph(tasks []Task) []forecast.Task {
	graph := make([]forecast.Task, len(tasks))
	for i, task := range tasks {
		graph[i] = forecast.Task{Name: task.Name, After: task.Deps(), Finally: task.Finally}
	}
	return graph
}

// Peak returns, for each resource, the most that tasks which may run at the same time request together.
// A task's weight is what its Pods request at once. The graph must have no cycle.
func Peak(tasks []Task, weights []corev1.ResourceList) corev1.ResourceList {
	before := precedence(tasks)
	var peak corev1.ResourceList
	for _, weight := range weights {
		peak = utilresource.MergeResourceListKeepFirst(peak, weight)
	}
	for name := range peak {
		amounts := make([]float64, len(tasks))
		for i, weight := range weights {
			quantity := weight[name]
			amounts[i] = math.Round(quantity.AsApproximateFloat64() * 1000)
		}
		var total corev1.ResourceList
		for _, i := range heaviestAntichain(before, amounts) {
			total = utilresource.MergeResourceListKeepSum(total, weights[i])
		}
		peak[name] = total[name]
	}
	return peak
}

// precedence returns whether task i must end before task j starts.
func precedence(tasks []Task) [][]bool {
	before := make([][]bool, len(tasks))
	for i := range before {
		before[i] = make([]bool, len(tasks))
	}
	for j, task := range tasks {
		deps := task.Deps()
		for i, earlier := range tasks {
			before[i][j] = !earlier.Finally && (task.Finally || slices.Contains(deps, earlier.Name))
		}
	}
	for via := range tasks {
		for i := range tasks {
			for j := range tasks {
				before[i][j] = before[i][j] || before[i][via] && before[via][j]
			}
		}
	}
	return before
}

// heaviestAntichain takes the unordered tasks from a minimum cut, by the weighted form of Dilworth's theorem.
// Task i is two nodes: i, which the source feeds, and n+i, which feeds the sink.
func heaviestAntichain(before [][]bool, weights []float64) []int {
	n := len(weights)
	source, sink := 2*n, 2*n+1
	spare := make([][]float64, 2*n+2)
	for i := range spare {
		spare[i] = make([]float64, len(spare))
	}
	for i, weight := range weights {
		spare[source][i], spare[n+i][sink] = weight, weight
		for j := range weights {
			if before[i][j] {
				spare[i][n+j] = math.Inf(1)
			}
		}
	}
	from := reach(spare, source)
	for ; from[sink] >= 0; from = reach(spare, source) {
		flow := math.Inf(1)
		for at := sink; at != source; at = from[at] {
			flow = min(flow, spare[from[at]][at])
		}
		for at := sink; at != source; at = from[at] {
			spare[from[at]][at] -= flow
			spare[at][from[at]] += flow
		}
	}
	var antichain []int
	for i := range n {
		if from[i] >= 0 && from[n+i] < 0 {
			antichain = append(antichain, i)
		}
	}
	return antichain
}

// reach returns the node before each node on a shortest path from the source, or -1 where there is none.
func reach(spare [][]float64, source int) []int {
	from := slices.Repeat([]int{-1}, len(spare))
	from[source] = source
	for queue := []int{source}; len(queue) > 0; queue = queue[1:] {
		for next, room := range spare[queue[0]] {
			if room > 0 && from[next] < 0 {
				from[next], queue = queue[0], append(queue, next)
			}
		}
	}
	return from
}
