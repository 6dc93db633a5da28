package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	"sigs.k8s.io/kueue/fork/internal/audit"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
)

// Each param of these has a namesake in the Pipeline or in another Task, which matters to Tekton only if the Task is embedded.
const trickyDefinitions = `
apiVersion: tekton.dev/v1beta1
kind: StepAction
metadata: {name: say}
spec:
  params: [{name: text}, {name: words, type: array}, {name: ending, default: "$(params.text)!"}]
  image: say
  command: [say]
  args: ["$(params.text)", "$(params.words[*])", "$(params.words[1])"]
  env: [{name: ENDING, value: "$(params.ending)"}]
---
apiVersion: tekton.dev/v1
kind: Task
metadata:
  name: speak
  labels: {team: voices}
  annotations: {sandbox.kueue.x-k8s.io/termination-message: '[{"key":"list","value":"[\"r1\",\"r2\"]","type":1}]'}
spec:
  params: [{name: text, default: own}, {name: words, type: array, default: [w1, w2]}]
  results: [{name: list, type: array}]
  steps:
  - {name: plain, image: say, command: [say], args: ["$(params.text)", "$(params['words'][*])", "$(context.task.name)"]}
  - name: by-name
    ref: {name: say}
    params: [{name: text, value: "<$(params.text)>"}, {name: words, value: "$(params.words[*])"}]
  - name: by-resolver
    ref: {resolver: cluster, params: [{name: kind, value: stepaction}, {name: name, value: say}, {name: namespace, value: NAMESPACE}]}
    params: [{name: text, value: t}, {name: words, value: [a, "$(params.text)"]}]
---
apiVersion: tekton.dev/v1
kind: Task
metadata: {name: list}
spec: {params: [{name: flags, type: array, default: [f]}], steps: [{image: say, command: [say], args: ["$(params.flags[*])"]}]}
---
apiVersion: tekton.dev/v1
kind: Task
metadata: {name: line}
spec: {params: [{name: flags, default: f}], steps: [{image: say, command: [say], env: [{name: FLAGS, value: "-$(params.flags)"}]}]}
---
apiVersion: tekton.dev/v1
kind: Pipeline
metadata: {name: tricky, labels: {tier: test}}
spec:
  params: [{name: text, default: outer}, {name: words, type: array, default: [o1, o2]}]
  tasks:
  - {name: list, taskRef: {name: list}}
  - {name: line, taskRef: {name: line}}
  - {name: defaults, taskRef: {name: speak}}
  - name: passed
    taskRef: {resolver: cluster, params: [{name: kind, value: task}, {name: name, value: speak}, {name: namespace, value: NAMESPACE}]}
    params: [{name: text, value: "$(params.text) of $(context.pipeline.name)"}, {name: words, value: [p1, "$(params.words[0])"]}]
  - {name: from-results, taskRef: {name: speak}, params: [{name: words, value: "$(tasks.defaults.results.list[*])"}]}
  finally:
  - {name: matrix, taskRef: {name: speak}, matrix: {params: [{name: text, value: [m1, m2]}]}}
`

func (ns *namespace) apply(manifests string) (string, error) {
	path := filepath.Join(ginkgo.GinkgoT().TempDir(), "objects.yaml")
	must(os.WriteFile(path, []byte(strings.ReplaceAll(manifests, "NAMESPACE", ns.name)), 0o600))
	return ns.kubectl("apply", "-f", path)
}

// commands describes what each step of the run was told to do, and its Pod's labels.
func (ns *namespace) commands(run *tektonv1.PipelineRun) []string {
	var commands []string
	for _, pod := range ns.pods(func(pod audit.Pod) bool { return pod.Run() == run.Name }) {
		for _, step := range pod.Spec.Containers {
			commands = append(commands, fmt.Sprintf("%s/%s %q %v %s", pod.Task(), step.Name, step.Args[slices.Index(step.Args, "--"):], step.Env,
				[]string{pod.Labels[pipeline.PipelineLabelKey], pod.Labels[pipeline.TaskLabelKey], pod.Labels["team"], pod.Labels["tier"]}))
		}
	}
	return commands
}

func (f *fleet) describeDefinitions() {
	ginkgo.It("give each step on a worker the arguments that it gets on the hub", func() {
		s := f.spread(plenty, plenty)
		gomega.Expect(s.apply(trickyDefinitions)).To(gomega.ContainSubstring("tricky created"))
		tricky := func(name string) *testingrun.RunWrapper {
			return s.quickRun(name).PipelineRef("tricky").PodTemplate(pod.Template{Env: []corev1.EnvVar{{Name: "TEXT", Value: "$(params.text)"}}})
		}
		local, run := s.submit(tricky("local").Queue(s.localQueue())), s.submit(tricky("remote"))
		s.expectSuccess(local, run)
		worker, _ := s.placed(run)
		want := s.commands(local)
		gomega.Expect(want).To(gomega.HaveLen(17))
		// If Tekton makes the Pod of a resolved Task at its second try, it takes the TaskRun's name for the Task's.
		for i := range want {
			want[i] = strings.Replace(want[i], `"local-passed"]`, `"speak"]`, 1)
		}
		gomega.Expect(worker.commands(run)).To(gomega.ConsistOf(want))
	})

	ginkgo.It("that are missing are reported before the run holds quota", func() {
		s := f.spread(plenty, plenty)
		run := s.submit(s.quickRun("run", testingrun.MakeTaskRef("a", "later")))
		s.expectWaiting(run, "PipelineRunPending", `Task "later" not found`)
		gomega.Expect(s.workloads()).To(gomega.BeEmpty())
		s.createTask("later", testingrun.TaskSpec("cpu=1"))
		s.expectSuccess(run)
	})

	ginkgo.It("of every public pipeline travel, and the worker's Pods are as the hub sized them", func() {
		var checks []func()
		for _, name := range fixtureNames() {
			fixture, err := harness.ReadFixture(name)
			must(err)
			s := f.spread(plenty, leastQuota(fixture, ""))
			fixture.Run.SetName("run")
			run := s.define(fixture)("run")
			checks = append(checks, func() {
				ginkgo.By(name)
				s.expectSuccess(run)
				worker, _ := s.placed(run)
				expectFixture(worker, fixture, "")
				s.expectNothingOnHub()
			})
		}
		for _, check := range checks {
			check()
		}
	})
}
