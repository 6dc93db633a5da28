package sizing

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/tektoncd/pipeline/pkg/apis/config"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

var resources, requests = testingrun.Resources, testingrun.Requests

func limits(list string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Limits: resources(list)}
}

func steps(all ...corev1.ResourceRequirements) []tektonv1.Step {
	var list []tektonv1.Step
	for i, one := range all {
		list = append(list, testingrun.Step(fmt.Sprint("s", i), one))
	}
	return list
}

func limitRange(defaultRequest, minimum string) corev1.LimitRange {
	return corev1.LimitRange{Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{
		{Type: corev1.LimitTypePod, Min: resources("cpu=100")},
		{Type: corev1.LimitTypeContainer, DefaultRequest: resources(defaultRequest), Min: resources(minimum)},
	}}}
}

func TestTaskRequests(t *testing.T) {
	none := corev1.ResourceRequirements{}
	sidecar := []tektonv1.Sidecar{{Name: "db"}}
	cases := map[string]struct {
		task        tektonv1.TaskSpec
		overrides   tektonv1.PipelineTaskRunSpec
		defaults    map[string]corev1.ResourceRequirements
		flags       config.FeatureFlags
		limitRanges []corev1.LimitRange
		want        string
	}{
		"nothing":                  {task: tektonv1.TaskSpec{Steps: steps(none)}},
		"steps add up":             {task: tektonv1.TaskSpec{Steps: steps(requests("cpu=1"), requests("cpu=2 memory=1Gi"))}, want: "cpu=3 memory=1Gi"},
		"a limit is the request":   {task: tektonv1.TaskSpec{Steps: steps(limits("cpu=2 nvidia.com/gpu=1"))}, want: "cpu=2 nvidia.com/gpu=1"},
		"each request is rounded":  {task: tektonv1.TaskSpec{Steps: steps(requests("cpu=100u"), requests("cpu=100u"))}, want: "cpu=2m"},
		"a Task with no step":      {limitRanges: []corev1.LimitRange{limitRange("cpu=1", "")}, want: "cpu=1"},
		"the template fills steps": {task: tektonv1.TaskSpec{StepTemplate: &tektonv1.StepTemplate{ComputeResources: requests("cpu=1 memory=1Gi")}, Steps: steps(none, requests("cpu=2")), Sidecars: sidecar}, want: "cpu=3 memory=2Gi"},
		"task-level requests wipe the steps' and round down": {
			task:      tektonv1.TaskSpec{Steps: steps(requests("memory=1Gi"), none, none)},
			overrides: tektonv1.PipelineTaskRunSpec{ComputeResources: new(requests("cpu=1"))},
			want:      "cpu=999m",
		},
		"a task-level limit goes whole to a step that had requests": {
			task:      tektonv1.TaskSpec{Steps: steps(requests("cpu=1m"), none)},
			overrides: tektonv1.PipelineTaskRunSpec{ComputeResources: new(limits("cpu=2"))},
			want:      "cpu=3",
		},
		"defaults match by name, then prefix, then default": {
			task:     tektonv1.TaskSpec{Steps: steps(none, none, limits("cpu=1m")), Sidecars: sidecar},
			defaults: map[string]corev1.ResourceRequirements{"step-s0": requests("cpu=1"), "prefix-step": requests("cpu=100m"), "default": requests("cpu=10m")},
			want:     "cpu=1111m",
		},
		"an init container that is absent takes no default": {
			task:     tektonv1.TaskSpec{Steps: steps(none)},
			defaults: map[string]corev1.ResourceRequirements{"place-scripts": requests("cpu=1"), "working-dir-initializer": requests("cpu=1")},
		},
		"a working directory from a variable needs its init container": {
			task:     tektonv1.TaskSpec{StepTemplate: &tektonv1.StepTemplate{WorkingDir: "$(workspaces.source.path)"}, Steps: steps(none)},
			defaults: map[string]corev1.ResourceRequirements{"working-dir-initializer": requests("cpu=1")},
			want:     "cpu=1",
		},
		"artifacts need the results sidecar": {
			task:     tektonv1.TaskSpec{Steps: []tektonv1.Step{{Args: []string{"$(step.artifacts.path)"}}}},
			defaults: map[string]corev1.ResourceRequirements{"sidecar-tekton-log-results": requests("cpu=1")},
			flags:    config.FeatureFlags{ResultExtractionMethod: config.ResultExtractionMethodSidecarLogs},
			want:     "cpu=1",
		},
		"steps share a LimitRange's default, and a sidecar gets it whole": {
			task:        tektonv1.TaskSpec{Steps: steps(none, none, requests("cpu=0")), Sidecars: sidecar},
			limitRanges: []corev1.LimitRange{limitRange("cpu=300m", "")},
			want:        "cpu=600m",
		},
		"a share is at least the minimum": {
			task:        tektonv1.TaskSpec{Steps: steps(none, none, none)},
			limitRanges: []corev1.LimitRange{limitRange("cpu=300m", "cpu=200m")},
			want:        "cpu=600m",
		},
		"of several LimitRanges, steps share the smallest default and a sidecar may get the largest": {
			task:        tektonv1.TaskSpec{Steps: steps(none, none), Sidecars: sidecar},
			limitRanges: []corev1.LimitRange{limitRange("cpu=1", ""), limitRange("cpu=200m", "")},
			want:        "cpu=1200m",
		},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			env := Environment{Defaults: &config.Defaults{DefaultContainerResourceRequirements: tc.defaults}, Flags: &tc.flags, LimitRanges: tc.limitRanges}
			got, err := TaskRequests(&tc.task, &tc.overrides, env)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(resources(tc.want), got, cmpopts.EquateEmpty()); diff != "" {
				t.Errorf("requests (-want +got):\n%s", diff)
			}
		})
	}
}

// The inputs come from caches and are shared between tasks, and an unstable size would resize a run for ever.
func TestTaskRequestsIsPure(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		some := func() corev1.ResourceRequirements {
			lists := []string{"", "", "cpu=333m", "memory=1Gi", "cpu=1 memory=100M"}
			return corev1.ResourceRequirements{Requests: resources(lists[random.IntN(5)]), Limits: resources(lists[random.IntN(5)])}
		}
		task := &tektonv1.TaskSpec{
			StepTemplate: &tektonv1.StepTemplate{ComputeResources: some()}, Steps: steps(some(), some(), some()),
			Sidecars: []tektonv1.Sidecar{{Name: "db", ComputeResources: some()}},
		}
		overrides := &tektonv1.PipelineTaskRunSpec{ComputeResources: new(some()), SidecarSpecs: []tektonv1.TaskRunSidecarSpec{{Name: "db", ComputeResources: some()}}}
		env := Environment{
			Defaults:    &config.Defaults{DefaultContainerResourceRequirements: map[string]corev1.ResourceRequirements{"default": some(), "prefix-step": some()}},
			Flags:       &config.FeatureFlags{EnableKubernetesSidecar: random.IntN(2) == 0},
			LimitRanges: []corev1.LimitRange{limitRange("cpu=1 memory=1Gi", "cpu=10m")},
		}
		before := []any{task.DeepCopy(), overrides.DeepCopy(), env.Defaults.DeepCopy().DefaultContainerResourceRequirements}
		first, err := TaskRequests(task, overrides, env)
		if err != nil {
			t.Fatal(err)
		}
		second, _ := TaskRequests(task, overrides, env)
		if diff := cmp.Diff(before, []any{task, overrides, env.Defaults.DefaultContainerResourceRequirements}) + cmp.Diff(first, second); diff != "" {
			t.Fatalf("seed %d changed its input or its answer:\n%s", seed, diff)
		}
	}
}

func TestPodCount(t *testing.T) {
	array, param := testingrun.ArrayParam, testingrun.Param
	matrix := func(params ...tektonv1.Param) *testingrun.TaskWrapper {
		return testingrun.MakeTask("a", "").WithMatrix(params...)
	}
	cases := map[string]struct {
		task              *testingrun.TaskWrapper
		maxParallel, want int32
	}{
		"no matrix":                       {task: testingrun.MakeTask("a", ""), want: 1},
		"a product":                       {task: matrix(array("x", "1", "2"), array("y", "1", "2", "3")), want: 6},
		"includes alone":                  {task: matrix().Include(param("x", "1")).Include(param("x", "2")), want: 2},
		"an include that matches nothing": {task: matrix(array("x", "1")).Include(param("x", "2")), want: 2},
		"an empty array":                  {task: matrix(param("x", "$(tasks.a.results.b[*])"), array("y")), want: 0},
		"single results":                  {task: matrix(array("x", "$(tasks.a.results.b[0])", "$(tasks.a.results.c)")), want: 2},
		"a whole result":                  {task: matrix(param("x", "$(tasks.a.results.b[*])")), want: 8},
		"a whole result in an array":      {task: matrix(array("x", "1", "$(tasks.a.results.b[*])")), want: 8},
		"a cap below the size":            {task: matrix(array("x", "1", "2", "3")), maxParallel: 2, want: 2},
		"a cap above the size":            {task: matrix(array("x", "1", "2", "3")), maxParallel: 9, want: 3},
		"a cap on an unknown size":        {task: matrix(param("x", "$(tasks.a.results.b[*])")), maxParallel: 20, want: 20},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			if got := podCount(&tc.task.PipelineTask, tc.maxParallel); got != tc.want {
				t.Errorf("got %d, want %d", got, tc.want)
			}
		})
	}
}

func podSetsOf(t *testing.T, run *testingrun.RunWrapper, coschedule string) []kueue.PodSet {
	t.Helper()
	var tasks []Task
	for i := range run.Spec.PipelineSpec.Tasks {
		task := Task{PipelineTask: &run.Spec.PipelineSpec.Tasks[i]}
		if task.TaskSpec != nil {
			task.Spec = &task.TaskSpec.TaskSpec
		}
		tasks = append(tasks, task)
	}
	podSets, err := PodSets(run.Obj(), tasks, &settings.Settings{}, Environment{Defaults: &config.Defaults{}, Flags: &config.FeatureFlags{Coschedule: coschedule}})
	if err != nil {
		t.Fatal(err)
	}
	return podSets
}

func TestAssistants(t *testing.T) {
	propagated := testingrun.TaskSpec("")
	propagated.Steps[0].Script = "ls $(workspaces.two.path)"
	run := testingrun.MakePipelineRun("run", "ns",
		testingrun.MakeTask("bound", "").Workspace("one"), testingrun.MakeTaskOf("propagated", propagated),
		testingrun.MakeTask("apart", "").Workspace("empty"), testingrun.MakeCustomTask("custom"),
	).ClaimTemplate("one").ClaimTemplate("two")
	claim := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "same"}
	run.Spec.Workspaces = append(run.Spec.Workspaces, tektonv1.WorkspaceBinding{Name: "empty", EmptyDir: &corev1.EmptyDirVolumeSource{}},
		tektonv1.WorkspaceBinding{Name: "x", PersistentVolumeClaim: claim}, tektonv1.WorkspaceBinding{Name: "y", PersistentVolumeClaim: claim})
	cases := map[string]struct {
		wantAssistants int
		wantSharing    []kueue.PodSetReference
	}{
		config.CoscheduleWorkspaces:   {3, []kueue.PodSetReference{"pipelinerun", "bound", "propagated"}},
		config.CoschedulePipelineRuns: {1, []kueue.PodSetReference{"pipelinerun", "bound", "propagated", "apart"}},
		config.CoscheduleDisabled:     {0, []kueue.PodSetReference{"bound", "propagated"}},
	}
	for coschedule, tc := range cases {
		t.Run(coschedule, func(t *testing.T) {
			podSets := podSetsOf(t, run, coschedule)
			if got := len(Assistants(&podSets[0])); got != tc.wantAssistants {
				t.Errorf("got %d assistants, want %d", got, tc.wantAssistants)
			}
			var sharing []kueue.PodSetReference
			for i := range podSets {
				if SharesAssistantNode(&podSets[i]) {
					sharing = append(sharing, podSets[i].Name)
				}
			}
			if diff := cmp.Diff(tc.wantSharing, sharing); diff != "" {
				t.Errorf("PodSets that share nodes (-want +got):\n%s", diff)
			}
		})
	}
}

func TestTemplateKeepsOnlyRequestsAndPlacement(t *testing.T) {
	tolerations := []corev1.Toleration{{Key: "spot"}, {Key: "$(params.taint)"}}
	run := testingrun.MakePipelineRun("run", "ns", testingrun.MakeTask("a", "cpu=1")).
		PodTemplate(pod.Template{Tolerations: tolerations, PriorityClassName: new("high"), Env: []corev1.EnvVar{{Name: "TOKEN"}}}).
		TaskRunSpec(tektonv1.PipelineTaskRunSpec{PipelineTaskName: "a", PodTemplate: &pod.Template{NodeSelector: map[string]string{"os": "linux", "arch": "$(params.arch)"}}})
	before := run.DeepCopy()
	want := corev1.PodSpec{
		Containers: []corev1.Container{{Name: "task", Resources: requests("cpu=1")}}, PriorityClassName: "high",
		NodeSelector: map[string]string{"os": "linux"}, Tolerations: tolerations[:1],
	}
	if diff := cmp.Diff(want, podSetsOf(t, run, config.CoscheduleWorkspaces)[1].Template.Spec) + cmp.Diff(before, run.Obj()); diff != "" {
		t.Errorf("the template or the run (-want +got):\n%s", diff)
	}
}
