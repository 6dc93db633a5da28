package e2e

import (
	"fmt"
	"math/rand/v2"

	"github.com/onsi/ginkgo/v2"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// generator makes Tasks, LimitRanges and Tekton defaults. Its ranges keep every Pod valid: minimums < requests < limits.
type generator struct{ *rand.Rand }

func (g generator) chance(percent int) bool { return g.IntN(100) < percent }

// list has each resource with the given chance, in thousandths of a CPU or of a GiB.
func (g generator) list(percent, from, to int) corev1.ResourceList {
	var list corev1.ResourceList
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if !g.chance(percent) {
			continue
		}
		if list == nil {
			list = corev1.ResourceList{}
		}
		unit := "Mi"
		if name == corev1.ResourceCPU {
			unit = "m"
		}
		list[name] = resource.MustParse(fmt.Sprint(from+g.IntN(to-from+1), unit))
	}
	return list
}

func (g generator) requirements() corev1.ResourceRequirements {
	if g.chance(35) {
		return corev1.ResourceRequirements{}
	}
	return corev1.ResourceRequirements{Requests: g.list(45, 200, 1500), Limits: g.list(25, 2000, 4000)}
}

func (g generator) limitRange() corev1.LimitRangeItem {
	item := corev1.LimitRangeItem{DefaultRequest: g.list(60, 200, 1500), Default: g.list(30, 2000, 2000), Min: g.list(40, 10, 200)}
	if len(item.DefaultRequest) == 0 {
		item.DefaultRequest = resources("cpu=777m")
	}
	return item
}

func (g generator) containerDefaults() string {
	entries := map[string]corev1.ResourceRequirements{}
	for _, key := range []string{"default", "prefix-step", "prefix-sidecar", "step-s1", "prepare", "place-scripts", "working-dir-initializer"} {
		if g.chance(45) {
			entries[key] = g.requirements()
		}
	}
	data, err := yaml.Marshal(entries)
	must(err)
	return string(data)
}

func (g generator) task(name string) (*testingrun.TaskWrapper, tektonv1.PipelineTaskRunSpec) {
	var spec tektonv1.TaskSpec
	overrides := tektonv1.PipelineTaskRunSpec{PipelineTaskName: name}
	taskLevel := g.chance(25)
	if taskLevel {
		overrides.ComputeResources = &corev1.ResourceRequirements{Requests: g.list(40, 1000, 1900), Limits: g.list(40, 2000, 4000)}
	}
	if g.chance(40) {
		spec.StepTemplate = &tektonv1.StepTemplate{ComputeResources: g.requirements()}
	}
	for i := range 1 + g.IntN(5) {
		step := testingrun.Step(fmt.Sprintf("s%d", i), g.requirements())
		if g.chance(20) {
			step.Command, step.Script = nil, "true"
		}
		step.WorkingDir = []string{"", "", "", "", "/tmp", "src", "/workspace/src"}[g.IntN(7)]
		if !taskLevel && g.chance(20) {
			overrides.StepSpecs = append(overrides.StepSpecs, tektonv1.TaskRunStepSpec{Name: step.Name, ComputeResources: g.requirements()})
		}
		spec.Steps = append(spec.Steps, step)
	}
	for i := range g.IntN(3) {
		sidecar := tektonv1.Sidecar{Name: fmt.Sprintf("c%d", i), Image: "sidecar", ComputeResources: g.requirements()}
		if g.chance(30) {
			overrides.SidecarSpecs = append(overrides.SidecarSpecs, tektonv1.TaskRunSidecarSpec{Name: sidecar.Name, ComputeResources: g.requirements()})
		}
		spec.Sidecars = append(spec.Sidecars, sidecar)
	}
	return testingrun.MakeTaskOf(name, spec), overrides
}

var _ = ginkgo.Describe("Sizing of generated Tasks", func() {
	const seeds, tasksPerSeed = 12, 16
	for seed := range uint64(seeds) {
		ginkgo.It(fmt.Sprintf("matches the Pods that Tekton makes, with seed %d", seed), func() {
			g := generator{rand.New(rand.NewPCG(seed, 0))}
			ns := shared.newNamespace()
			ns.queue(plenty)
			// Every mix of the three occurs.
			if seed%4 != 0 {
				ns.limitRange(g.limitRange())
			}
			defaults := map[string]string{}
			if seed%3 != 0 {
				defaults["default-container-resource-requirements"] = g.containerDefaults()
			}
			ns.configureTekton(map[string]string{"enable-kubernetes-sidecar": fmt.Sprint(seed >= seeds/2)}, defaults)

			var tasks []*testingrun.TaskWrapper
			var overrides []tektonv1.PipelineTaskRunSpec
			for i := range tasksPerSeed {
				task, override := g.task(fmt.Sprintf("t%d", i))
				tasks, overrides = append(tasks, task), append(overrides, override)
			}
			run := ns.quickRun("run", tasks...)
			run.Spec.TaskRunSpecs = overrides
			if seed%2 == 1 {
				run.Annotation(tekton.StepRequestsAnnotation, string(tekton.LargestStep))
			}
			ns.expectExactSize(ns.submit(run))
		})
	}
})
