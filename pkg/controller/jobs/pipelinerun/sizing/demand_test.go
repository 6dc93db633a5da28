package sizing

import (
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/sets"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// Each set of finished tasks that a run can reach is tried, with all the tasks that are then ready.
func TestPeakIsTheHeaviestMoment(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		n := 1 + random.IntN(9)
		tasks, weights, needs := make([]Task, n), make([]corev1.ResourceList, n), make([]int, n)
		ordinary := max(1, n-random.IntN(3))
		for i := range tasks {
			tasks[i] = Task{PipelineTask: &tektonv1.PipelineTask{Name: strconv.Itoa(i)}, Finally: i >= ordinary}
			weights[i] = corev1.ResourceList{corev1.ResourceCPU: *resource.NewMilliQuantity(random.Int64N(5)*350, resource.DecimalSI)}
			for earlier := range min(i, ordinary) {
				if tasks[i].Finally {
					needs[i] |= 1 << earlier
				} else if random.IntN(3) == 0 {
					needs[i], tasks[i].RunAfter = needs[i]|1<<earlier, append(tasks[i].RunAfter, strconv.Itoa(earlier))
				}
			}
		}
		var want int64
		for finished := range 1 << n {
			var ready int64
			reachable := true
			for i := range tasks {
				if due := needs[i]&finished == needs[i]; finished&(1<<i) != 0 {
					reachable = reachable && due
				} else if due {
					ready += weights[i].Cpu().MilliValue()
				}
			}
			if reachable {
				want = max(want, ready)
			}
		}
		if peak := Peak(tasks, weights); peak.Cpu().MilliValue() != want {
			t.Errorf("seed %d: the peak is %s, want %dm", seed, peak.Cpu(), want)
		}
	}
}

func TestSkipped(t *testing.T) {
	consumer := testingrun.MakeTask("consumer", "")
	consumer.Params = tektonv1.Params{testingrun.Param("p", "$(tasks.guarded.results.r)")}
	var tasks []Task
	for _, task := range testingrun.Tasks(
		testingrun.MakeTask("after-consumer", "").After("consumer"), consumer,
		testingrun.MakeTask("after-guarded", "").After("guarded"), testingrun.MakeTask("guarded", "").Never(),
	) {
		tasks = append(tasks, Task{PipelineTask: &task})
	}
	if got, want := sets.List(Skipped(tasks)), []string{"after-consumer", "consumer", "guarded"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
