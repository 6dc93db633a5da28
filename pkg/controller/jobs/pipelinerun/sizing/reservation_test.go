package sizing

import (
	"fmt"
	"strings"
	"testing"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	"k8s.io/utils/ptr"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func TestReserve(t *testing.T) {
	task := testingrun.MakeTask
	undecided := task("undecided", "cpu=2 memory=1").Never().After("first")
	undecided.When[0].Input = "$(tasks.first.results.answer)"
	wrappers := []*testingrun.TaskWrapper{
		task("last", "cpu=1"), task("equal", "cpu=2 memory=1").After("undecided"), undecided, task("first", "cpu=2"),
		task("never", "cpu=9").Never(), task("gpu", "cpu=8 example.com/gpu=1").After("first"),
	}
	// Each PodSet is shown as name:order:initialCount.
	const largest = "last:-127:0 equal:-2:1 undecided:-1:0 first:0:0 never:0:0 gpu:-1:0"
	cases := map[string]struct {
		reservation tekton.Reservation
		assistant   bool
		want        string
	}{
		"AllTasks":                   {tekton.AllTasks, false, "last:-127:1 equal:-2:1 undecided:-1:1 first:0:1 never:0:0 gpu:-1:1"},
		"LargestTask":                {tekton.LargestTask, false, largest},
		"OnDemand":                   {tekton.OnDemand, false, "last:-127:0 equal:-2:0 undecided:-1:0 first:0:0 never:0:0 gpu:-1:0"},
		"OnDemand with an assistant": {tekton.OnDemand, true, largest},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			run := testingrun.MakePipelineRun("run", "ns", wrappers...)
			if tc.assistant {
				run.ClaimTemplate("data")
			}
			var tasks []Task
			for i, one := range run.Spec.PipelineSpec.Tasks {
				tasks = append(tasks, Task{PipelineTask: &one, Spec: &one.TaskSpec.TaskSpec, Finally: i == 0})
			}
			defaults := config.FromContextOrDefaults(t.Context())
			podSets, err := PodSets(run.Obj(), tasks, &settings.Settings{}, Environment{Defaults: defaults.Defaults, Flags: defaults.FeatureFlags})
			if err != nil {
				t.Fatal(err)
			}
			Reserve(podSets, tasks, tc.reservation)
			var got []string
			for _, podSet := range podSets[1:] {
				got = append(got, fmt.Sprintf("%s:%d:%d", podSet.Name, podSet.Downscale.Order, ptr.Deref(podSet.InitialCount, podSet.Count)))
			}
			if strings.Join(got, " ") != tc.want || podSets[0].Downscale != nil {
				t.Errorf("got %s, want %s and a rigid PodSet for the run", got, tc.want)
			}
		})
	}
}
