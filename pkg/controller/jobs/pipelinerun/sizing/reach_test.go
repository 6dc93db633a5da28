package sizing

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/tektoncd/pipeline/pkg/apis/config"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// selector makes one term of each argument, such as "zone=a pool=spot".
func selector(terms ...string) *corev1.NodeSelector {
	var all corev1.NodeSelector
	for _, text := range terms {
		var term corev1.NodeSelectorTerm
		for requirement := range strings.FieldsSeq(text) {
			key, value, _ := strings.Cut(requirement, "=")
			term.MatchExpressions = append(term.MatchExpressions, corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}})
		}
		all.NodeSelectorTerms = append(all.NodeSelectorTerms, term)
	}
	return &all
}

func TestReaches(t *testing.T) {
	flavor := map[string]string{"zone": "a", "pool": "spot"}
	for name, tc := range map[string]struct {
		reach *corev1.NodeSelector
		want  bool
	}{
		"anywhere":                         {nil, true},
		"the flavor's zone":                {selector("zone=a rack=1"), true},
		"another zone":                     {selector("zone=b rack=1"), false},
		"one of two zones":                 {selector("zone=b", "zone=a"), true},
		"a label that the flavor lacks":    {selector("zone=b", "rack=1"), true},
		"the right zone of the wrong pool": {selector("zone=a pool=on-demand"), false},
	} {
		if got := Reaches(tc.reach, flavor); got != tc.want {
			t.Errorf("%s: got %t, want %t", name, got, tc.want)
		}
	}
}

func TestConfineAddsAReachOnce(t *testing.T) {
	var spec corev1.PodSpec
	for _, reach := range []*corev1.NodeSelector{selector("pool=a", "pool=b"), selector("zone=x", "zone=y"), nil, selector("zone=x", "zone=y")} {
		Confine(&spec, reach)
	}
	want := selector("pool=a zone=x", "pool=a zone=y", "pool=b zone=x", "pool=b zone=y")
	if diff := cmp.Diff(want, spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution); diff != "" {
		t.Errorf("the affinity differs (-want +got):\n%s", diff)
	}
}

func TestTasksThatShareAVolumeWithNoAssistant(t *testing.T) {
	onPool := func(task, pool string) tektonv1.PipelineTaskRunSpec {
		return tektonv1.PipelineTaskRunSpec{PipelineTaskName: task, PodTemplate: &pod.Template{NodeSelector: map[string]string{"pool": pool}}}
	}
	tolerant := onPool("b", "gpu")
	tolerant.PodTemplate.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
	inVM := tektonv1.PipelineTaskRunSpec{PipelineTaskName: "b", PodTemplate: &pod.Template{RuntimeClassName: new("vm")}}
	for name, tc := range map[string]struct {
		claim Claim
		specs []tektonv1.PipelineTaskRunSpec
		// want marks a task that is in the group with *, and one that has a node affinity with @.
		want string
	}{
		"share a flavor":                           {want: "a* b* apart"},
		"that can reach it":                        {claim: Claim{Reach: selector("zone=a")}, want: "a*@ b*@ apart"},
		"unless many nodes can use it":             {claim: Claim{ManyNodes: true, Reach: selector("zone=a")}, want: "apart a@ b@"},
		"also if one of them selects nodes":        {specs: []tektonv1.PipelineTaskRunSpec{onPool("a", "x")}, want: "a* b* apart"},
		"but not if they select different":         {specs: []tektonv1.PipelineTaskRunSpec{onPool("a", "x"), onPool("b", "y")}, want: "apart a b"},
		"or one tolerates what the other does not": {specs: []tektonv1.PipelineTaskRunSpec{tolerant}, want: "apart a b"},
		"even if only a RuntimeClass does that":    {specs: []tektonv1.PipelineTaskRunSpec{onPool("a", "x"), inVM}, want: "apart a b"},
	} {
		run := testingrun.MakePipelineRun("run", "ns", testingrun.MakeTask("apart", ""), testingrun.MakeTask("a", "").Workspace("w"), testingrun.MakeTask("b", "").Workspace("w")).Obj()
		run.Spec.TaskRunSpecs = tc.specs
		run.Spec.Workspaces = []tektonv1.WorkspaceBinding{{Name: "w", PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}}}
		var tasks []Task
		for _, task := range run.Spec.PipelineSpec.Tasks {
			tasks = append(tasks, Task{PipelineTask: &task, Spec: &task.TaskSpec.TaskSpec})
		}
		podSets, err := PodSets(run, tasks, &settings.Settings{}, Environment{
			Defaults: &config.Defaults{}, Flags: &config.FeatureFlags{Coschedule: config.CoscheduleDisabled}, Claims: map[string]Claim{"disk": tc.claim},
			RuntimeClasses: []nodev1.RuntimeClass{{ObjectMeta: metav1.ObjectMeta{Name: "vm"}, Scheduling: &nodev1.Scheduling{NodeSelector: map[string]string{"pool": "vm"}}}},
		})
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, podSet := range podSets[1:] {
			got = append(got, string(podSet.Name)+map[bool]string{true: "*"}[SharesAssistantNode(&podSet)]+map[bool]string{true: "@"}[podSet.Template.Spec.Affinity != nil])
		}
		if strings.Join(got, " ") != tc.want {
			t.Errorf("%s: got %q, want %q", name, got, tc.want)
		}
	}
}
