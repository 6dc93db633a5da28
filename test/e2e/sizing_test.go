package e2e

import (
	"encoding/json"
	"fmt"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// createYAML creates objects in the namespace, and returns the last one's name.
func (ns *namespace) createYAML(documents string) string {
	ginkgo.GinkgoHelper()
	objects, err := manifest.Parse([]byte(documents))
	must(err)
	for _, object := range objects {
		object.SetNamespace(ns.name)
		ns.create(object)
	}
	return objects[len(objects)-1].GetName()
}

func (ns *namespace) limitRange(item corev1.LimitRangeItem) {
	ginkgo.GinkgoHelper()
	item.Type = corev1.LimitTypeContainer
	ns.create(&corev1.LimitRange{ObjectMeta: ns.meta("limits"), Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{item}}})
	// The API server applies LimitRanges from a cache of its own.
	gomega.Eventually(func() (corev1.ResourceList, error) {
		probe := &corev1.Pod{ObjectMeta: ns.meta("probe"), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "probe", Image: "probe"}}}}
		err := ns.Create(ctx, probe, dryRun)
		return probe.Spec.Containers[0].Resources.Requests, err
	}).ShouldNot(gomega.BeEmpty())
}

// producer is a task whose array result "items" has n elements.
func producer(name string, n int) *testingrun.TaskWrapper {
	spec := testingrun.TaskSpec("")
	spec.Results = []tektonv1.TaskResult{{Name: "items", Type: tektonv1.ResultsTypeArray}}
	items, _ := json.Marshal(numbers(n))
	return testingrun.MakeTaskOf(name, spec).Annotation(sandbox.MessageAnnotation, fmt.Sprintf(`[{"key":"items","value":%q,"type":1}]`, items))
}

func numbers(n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = fmt.Sprint(i)
	}
	return values
}

var _ = ginkgo.Describe("Sizing", func() {
	var ns *namespace
	step, requests := testingrun.Step, testingrun.Requests
	threeSteps := func() tektonv1.TaskSpec {
		return tektonv1.TaskSpec{Steps: []tektonv1.Step{step("a", requests("cpu=100m memory=1Gi")), step("b", requests("")), step("c", requests(""))}}
	}
	withSidecar := func(spec tektonv1.TaskSpec, list string) tektonv1.TaskSpec {
		spec.Sidecars = []tektonv1.Sidecar{{Name: "db", Image: "db", ComputeResources: requests(list)}}
		return spec
	}
	expectRequests := func(run *tektonv1.PipelineRun, want map[string]string) {
		ginkgo.GinkgoHelper()
		wl := ns.expectExactSize(run)
		for task, list := range want {
			gomega.Expect(requestsOf(podSet(wl, task))).To(equalResources(resources(list)), "task %s", task)
		}
	}

	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.queue(plenty)
	})

	ginkgo.It("follows StepActions, stepTemplate, stepSpecs, sidecarSpecs and task-level resources", func() {
		ns.createYAML(`{apiVersion: tekton.dev/v1beta1, kind: StepAction, metadata: {name: action}, spec: {image: step, script: "true"}}`)
		templated := withSidecar(threeSteps(), "")
		templated.StepTemplate = &tektonv1.StepTemplate{ComputeResources: requests("cpu=1")}
		action := *templated.DeepCopy()
		action.Steps[1] = tektonv1.Step{Name: "b", Ref: &tektonv1.Ref{Name: "action"}, ComputeResources: requests("memory=1Gi")}
		limitOnly := tektonv1.TaskSpec{Steps: []tektonv1.Step{step("a", corev1.ResourceRequirements{Limits: resources("cpu=2")})}}

		run := ns.submit(ns.quickRun("run",
			testingrun.MakeTaskOf("template", templated), testingrun.MakeTaskOf("action", action), testingrun.MakeTaskOf("limit", limitOnly),
			testingrun.MakeTaskOf("overridden", withSidecar(threeSteps(), "cpu=1 memory=1Gi")), testingrun.MakeTaskOf("whole", withSidecar(threeSteps(), "cpu=50m")),
		).TaskRunSpec(tektonv1.PipelineTaskRunSpec{
			PipelineTaskName: "overridden",
			StepSpecs:        []tektonv1.TaskRunStepSpec{{Name: "a", ComputeResources: requests("cpu=3")}},
			SidecarSpecs:     []tektonv1.TaskRunSidecarSpec{{Name: "db", ComputeResources: requests("cpu=2")}},
		}).TaskRunSpec(tektonv1.PipelineTaskRunSpec{PipelineTaskName: "whole", ComputeResources: new(requests("cpu=1"))}))
		expectRequests(run, map[string]string{
			"template": "cpu=2100m memory=1Gi", "action": "cpu=2100m memory=2Gi", "limit": "cpu=2", "overridden": "cpu=5 memory=2Gi", "whole": "cpu=1049m",
		})
	})

	ginkgo.It("follows Tekton's default container resources, its results sidecar and native sidecars", func() {
		ns.configureTekton(map[string]string{"results-from": "sidecar-logs", "enable-kubernetes-sidecar": "true"}, map[string]string{
			"default-container-resource-requirements": `
default: {requests: {cpu: 10m}}
prefix-sidecar: {requests: {cpu: 200m}}
step-b: {requests: {cpu: "1"}}
place-scripts: {requests: {memory: 5Gi}}`,
		})
		scripted := testingrun.TaskSpec("memory=1Gi")
		scripted.Steps[0].Command, scripted.Steps[0].Script = nil, "true"
		results := testingrun.TaskSpec("cpu=1")
		results.Results = []tektonv1.TaskResult{{Name: "out"}}
		run := ns.submit(ns.run("run",
			testingrun.MakeTaskOf("defaults", withSidecar(threeSteps(), "")), testingrun.MakeTaskOf("scripted", scripted), testingrun.MakeTaskOf("results", results),
		))
		// Tekton would read results from the sidecar's log, which a simulated Pod does not have. So the run is not finished.
		for task, want := range map[string]string{"defaults": "cpu=1310m memory=1Gi", "scripted": "cpu=10m memory=5Gi", "results": "cpu=1200m"} {
			gomega.Expect(ns.awaitRunning(run, task).Requests()).To(equalResources(resources(want)), "the Pod of %s", task)
			gomega.Expect(requestsOf(podSet(ns.workload(run), task))).To(equalResources(resources(want)), "the PodSet of %s", task)
		}
		gomega.Expect(ns.workload(run).Generation).To(gomega.BeEquivalentTo(1))
	})

	ginkgo.It("shares a LimitRange among steps, and charges no more although a Pod's sum is above the container maximum", func() {
		ns.limitRange(corev1.LimitRangeItem{DefaultRequest: resources("cpu=900m"), Max: resources("cpu=1"), Min: resources("cpu=10m")})
		large := tektonv1.TaskSpec{Steps: []tektonv1.Step{step("a", requests("cpu=1")), step("b", requests("cpu=1"))}}
		run := ns.submit(ns.quickRun("run",
			testingrun.MakeTaskOf("prepare-decides", threeSteps()), testingrun.MakeTaskOf("sidecar", withSidecar(threeSteps(), "")), testingrun.MakeTaskOf("large", large),
		))
		expectRequests(run, map[string]string{"prepare-decides": "cpu=900m memory=1Gi", "sidecar": "cpu=1600m memory=1Gi", "large": "cpu=2"})
		gomega.Expect(ns.workload(run).Status.Admission.PodSetAssignments[0].ResourceUsage).To(gomega.BeEmpty())
	})

	ginkgo.It("charges a RuntimeClass's overhead once", func() {
		ns.create(&nodev1.RuntimeClass{ObjectMeta: metav1.ObjectMeta{Name: ns.name}, Handler: "vm", Overhead: &nodev1.Overhead{PodFixed: resources("cpu=250m")}})
		run := ns.submit(ns.run("run", task("a", "cpu=1")).PodTemplate(pod.Template{RuntimeClassName: &ns.name}))
		gomega.Expect(ns.awaitRunning(run, "a").Requests()).To(equalResources(resources("cpu=1250m")))
		ns.expectReserved("1250m")
	})

	ginkgo.It("counts a matrix that is literal, from params, with include, or empty", func() {
		array, param := testingrun.ArrayParam, testingrun.Param
		wrapper := ns.quickRun("run",
			task("literal", "cpu=1").WithMatrix(array("x", "1", "2"), array("y", "1", "2")),
			task("given", "cpu=1").WithMatrix(param("x", "$(params.given[*])")),
			task("defaulted", "cpu=1").WithMatrix(array("x", "$(params.defaulted[*])", "more")),
			task("include", "cpu=1").WithMatrix(array("x", "1", "2")).Include(param("x", "2")).Include(param("x", "3")),
			task("empty", "cpu=1").WithMatrix(param("x", "$(params.none[*])")),
		).Params(array("given", "1", "2", "3"), array("none"))
		wrapper.Spec.PipelineSpec.Params = append(wrapper.Spec.PipelineSpec.Params,
			tektonv1.ParamSpec{Name: "defaulted", Type: tektonv1.ParamTypeArray, Default: new(array("", "1").Value)})
		run := ns.submit(wrapper)
		wl := ns.expectExactSize(run)
		for task, want := range map[string]int{"literal": 4, "given": 3, "defaulted": 2, "include": 3, "empty": 0} {
			gomega.Expect(podSet(wl, task).Count).To(gomega.BeEquivalentTo(want), "task %s", task)
			gomega.Expect(ns.started(run, task)).To(gomega.HaveLen(want), "task %s", task)
		}
	})

	ginkgo.It("runs a matrix from results in waves of 8 under AllTasks", func() {
		run := ns.submit(ns.run("run",
			producer("list", 11).Annotation(sandbox.DurationAnnotation, "1ms"),
			task("each", "cpu=1").WithMatrix(testingrun.Param("x", "$(tasks.list.results.items[*])")),
		).Reservation(tekton.AllTasks))
		gomega.Eventually(ns.started).WithArguments(run, "each").Should(gomega.HaveLen(8))
		gomega.Consistently(ns.started).WithArguments(run, "each").Should(gomega.HaveLen(8))
		for range 11 {
			ns.finish(run, "each")
		}
		gomega.Expect(podSet(ns.expectExactSize(run), "each").Count).To(gomega.BeEquivalentTo(8))
		ns.expectPeak("cpu=8")
	})

	ginkgo.It("caps a matrix at max-parallel", func() {
		run := ns.submit(ns.quickRun("run", task("each", "cpu=1").WithMatrix(testingrun.ArrayParam("x", numbers(5)...))).
			Annotation(tekton.MaxParallelAnnotation, " Each = 2, "))
		gomega.Expect(podSet(ns.expectExactSize(run), "each").Count).To(gomega.BeEquivalentTo(2))
		gomega.Expect(ns.started(run, "each")).To(gomega.HaveLen(5))
		ns.expectWithin("cpu=2")
	})

	ginkgo.It("queues a v1beta1 run of a v1beta1 Pipeline and Task", func() {
		name := ns.createYAML(`
apiVersion: tekton.dev/v1beta1
kind: Task
metadata: {name: old}
spec:
  stepTemplate: {resources: {requests: {memory: 1Gi}}}
  steps: [{name: a, image: step, command: ["true"], resources: {requests: {cpu: 300m}}}, {name: b, image: step, command: ["true"]}]
---
apiVersion: tekton.dev/v1beta1
kind: Pipeline
metadata: {name: old}
spec: {tasks: [{name: a, taskRef: {name: old}}]}
---
apiVersion: tekton.dev/v1beta1
kind: PipelineRun
metadata:
  name: run
  labels: {kueue.x-k8s.io/queue-name: queue}
  annotations: {sandbox.kueue.x-k8s.io/duration: 1ms}
spec:
  pipelineRef: {name: old}
  taskRunSpecs: [{pipelineTaskName: a, stepOverrides: [{name: b, resources: {requests: {cpu: "1"}}}]}]`)
		expectRequests(&tektonv1.PipelineRun{ObjectMeta: ns.meta(name)}, map[string]string{"a": "cpu=1300m memory=2Gi"})
	})

	ginkgo.It("queues a pipeline of 127 tasks, one of which has the name of the run's own PodSet", func() {
		tasks := []*testingrun.TaskWrapper{task("pipelinerun", "cpu=1")}
		for i := range 126 {
			tasks = append(tasks, task(fmt.Sprintf("t%d", i), "cpu=1").Never())
		}
		gomega.Expect(ns.expectExactSize(ns.submit(ns.quickRun("run", tasks...))).Spec.PodSets).To(gomega.HaveLen(128))
	})
})
