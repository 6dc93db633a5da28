package plan

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

const (
	task = `apiVersion: tekton.dev/v1
kind: Task
metadata: {name: work}
spec:
  steps: [{name: a, image: x, computeResources: {requests: {cpu: 1}}}, {name: b, image: x}]
`
	graph = `apiVersion: tekton.dev/v1
kind: Pipeline
metadata: {name: ci}
spec:
  params: [{name: shards, type: array, default: [a, b]}]
  tasks:
  - {name: first, taskRef: {name: work}}
  - {name: each, runAfter: [first], taskRef: {name: work}, matrix: {params: [{name: shard, value: "$(params.shards[*])"}]}}
  - {name: side, taskSpec: {steps: [{image: x, computeResources: {limits: {cpu: 1500m}}}]}}
  finally:
  - {name: end, taskSpec: {steps: [{image: x}]}}
`
	run = `apiVersion: tekton.dev/v1
kind: PipelineRun
metadata: {generateName: ci-}
spec: {pipelineRef: {name: ci}, params: [{name: shards, value: [a, b, c]}]}
`
	all = task + "---\n" + graph + "---\n" + run
)

type folder = map[string]string

// planOf runs the command in a folder of files, with no kubeconfig.
func planOf(t *testing.T, content folder, stdin io.Reader, args ...string) (stdout, stderr string, err error) {
	t.Helper()
	t.Chdir(t.TempDir())
	t.Setenv("KUBECONFIG", "absent")
	for name, text := range content {
		gomega.NewWithT(t).Expect(os.MkdirAll(filepath.Dir(name), 0o700)).To(gomega.Succeed())
		gomega.NewWithT(t).Expect(os.WriteFile(name, []byte(text), 0o600)).To(gomega.Succeed())
	}
	var out, errOut strings.Builder
	cmd := NewPlanCmd(clientgetter.New(genericclioptions.NewConfigFlags(false)), genericiooptions.IOStreams{In: stdin, Out: &out, ErrOut: &errOut})
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs(args)
	err = cmd.ExecuteContext(t.Context())
	return out.String(), errOut.String(), err
}

func mustPlan(t *testing.T, content folder, args ...string) string {
	t.Helper()
	stdout, stderr, err := planOf(t, content, strings.NewReader(all), args...)
	if err != nil || stderr != "" {
		t.Fatalf("%v: %v %s", args, err, stderr)
	}
	return stdout
}

func TestTable(t *testing.T) {
	const limitRange = "{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, default: {memory: 1Gi}}]}}"
	g := gomega.NewWithT(t)
	for _, tc := range []struct {
		content folder
		want    []string
	}{
		{folder{"a.yaml": all}, []string{`each +3 +cpu=1 `, `Sum: +cpu=5500m\n`, `Peak: +cpu=4500m\n`, `Largest Pod: +cpu=1500m \(side\)`, `Request nothing: +end\n`, "not checked"}},
		{folder{"a.yaml": task, "b.yaml": graph}, []string{"^Pipeline ci", `each +2 `}},
		{folder{"a.yaml": all, "b.yaml": limitRange}, []string{`first +1 +cpu=1,memory=1Gi`, `Request nothing: +<none>`}},
		{folder{"a.yaml": strings.Replace(all, "ci-}", "ci-, annotations: {kueue.x-k8s.io/max-parallel: each=1}}", 1)}, []string{`each +3 +cpu=1 +1 at a time`, `Peak: +cpu=2500m`}},
		{folder{"a.yaml": all, "b.yaml": "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration}"}, []string{`Needed to start: +cpu=5500m \(AllTasks\)`}},
	} {
		output := mustPlan(t, tc.content, "-f", ".")
		for _, want := range tc.want {
			g.Expect(output).To(gomega.MatchRegexp(want))
		}
	}
}

func TestStepsAndDefaults(t *testing.T) {
	const steps = `apiVersion: tekton.dev/v1
kind: Pipeline
metadata: {name: ci, annotations: {}}
spec:
  tasks:
  - {name: free, taskSpec: {steps: [{image: x}]}}
  - {name: build, taskSpec: {steps: [{image: x, computeResources: {requests: {cpu: 2}}}, {image: x, computeResources: {requests: {cpu: 1}}}]}}
`
	const config = "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, featureGates: {PartialPreemption: true}, integrations: {pipelineRun: {%s}}}"
	const limitRange = "{apiVersion: v1, kind: LimitRange, metadata: {name: l}, spec: {limits: [{type: Container, %s}]}}"
	largest := strings.Replace(steps, "annotations: {}", "annotations: {kueue.x-k8s.io/step-requests: ' largest'}", 1)
	guaranteed := regexp.MustCompile(`requests: {(cpu: \d)}`).ReplaceAllString(largest, "requests: {$1, memory: 1Gi}, limits: {$1, memory: 1Gi}")
	g := gomega.NewWithT(t)
	for _, tc := range []struct{ pipeline, other, want string }{
		{steps, "", `build +1 +cpu=3 (?s:.*)would lower the peak to cpu=2; set (?s:.*)Needed to start: +<none> \(Paced\)`},
		{largest, "", `build +1 +cpu=2 (?s:.*)lowers the peak from cpu=3`},
		{strings.NewReplacer("cpu: 2", "memory: 2Gi", "cpu: 1", "memory: 1Gi").Replace(largest), "", `build +1 +memory=2Gi `},
		{steps, fmt.Sprintf(config, "stepRequests: Largest"), `build +1 +cpu=2 `},
		{largest, fmt.Sprintf(limitRange, "min: {cpu: 10m}, max: {cpu: 2400m}, maxLimitRequestRatio: {cpu: 2.4}"), `build +1 +cpu=2400m `},
		{largest, fmt.Sprintf(limitRange, "default: {cpu: 2}, defaultRequest: {cpu: 1}, maxLimitRequestRatio: {cpu: 1.6}"), `build +1 +cpu=2250m +cannot be trimmed.*LimitRange`},
		{guaranteed, fmt.Sprintf(limitRange, "default: {cpu: 1, memory: 1Gi}"), `build +1 +cpu=3,memory=2Gi +cannot be trimmed.*Guaranteed`},
		{steps, fmt.Sprintf(config, "defaultTaskRequests: {cpu: 250m}"), `free +1 +<none> +charged cpu=250m by default(?s:.*)Sum: +cpu=3250m\nPeak: +cpu=3250m`},
		{steps, fmt.Sprintf(config, "defaultTaskRequests: {cpu: 4}"), `Largest Pod: +cpu=4 \(free\)`},
	} {
		g.Expect(mustPlan(t, folder{"a.yaml": tc.pipeline + "---\n" + tc.other}, "-f", ".")).To(gomega.MatchRegexp(tc.want))
	}
	_, _, err := planOf(t, folder{"a.yaml": strings.Replace(largest, "largest", "most", 1)}, nil, "-f", ".")
	g.Expect(err).To(gomega.MatchError(gomega.MatchRegexp("the Pipeline's metadata.annotations.*must be Sum or Largest")))
}

func TestFilesAsPeopleKeepThem(t *testing.T) {
	g := gomega.NewWithT(t)
	want := mustPlan(t, nil, "-f", "-", "-o", "json")
	asJSON := func(text string) string {
		data, err := yaml.YAMLToJSON([]byte(text))
		g.Expect(err).NotTo(gomega.HaveOccurred())
		return string(data)
	}
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(all)
	g.Expect(err).NotTo(gomega.HaveOccurred())
	list := fmt.Sprintf(`{"apiVersion": "v1", "kind": "List", "items": [%s, %s, %s]}`, asJSON(task), asJSON(graph), asJSON(run))
	for name, content := range map[string]folder{
		"folders":      {".tekton/run.YML": run, "a b/c/task.yaml": task, "pipeline.json": asJSON(graph), "README.md": ": ["},
		"CRLF and BOM": {"a.yaml": "\ufeff---\r\n" + strings.ReplaceAll(all, "\n", "\r\n")},
		"UTF-16":       {"a.yaml": utf16},
		"a List":       {"a.json": "\ufeff" + list},
		"JSON objects": {"a.json": asJSON(task) + "\n" + asJSON(graph) + asJSON(run)},
		"v1beta1":      {"a.yaml": strings.NewReplacer("dev/v1", "dev/v1beta1", "computeResources", "resources").Replace(all)},
		"unrelated":    {"a.yaml": all + "---\n# nothing\n---\n[1]\n---\n{apiVersion: other.dev/v1, kind: Task, metadata: {name: work}, spec: 1}"},
		"repeated":     {"a.yaml": all, "b.yaml": task},
		"a bundle":     {"a.yaml": strings.ReplaceAll(all, "taskRef: {name: work}", "taskRef: {resolver: bundles, params: [{name: name, value: work}]}")},
		"git":          {"t/work.yaml": task, "a.yaml": strings.ReplaceAll(all, "taskRef: {name: work}", "taskRef: {resolver: git, params: [{name: pathInRepo, value: t/work.yaml}]}")},
	} {
		g.Expect(mustPlan(t, content, "-f", ".", "-o", "JSON")).To(gomega.Equal(want), name)
	}
	g.Expect(mustPlan(t, folder{"a": task, "b,c": graph, "d": run}, "-f", "a", "b,c", "-f", "d", "./d", "-o", "json")).To(gomega.Equal(want))
}

func TestFormats(t *testing.T) {
	g := gomega.NewWithT(t)
	var wl kueue.Workload
	g.Expect(yaml.UnmarshalStrict([]byte(mustPlan(t, nil, "-f", "-", "-o", "yaml", "-q", "team")), &wl)).To(gomega.Succeed())
	g.Expect([]any{wl.Kind, string(wl.Spec.QueueName), len(wl.Spec.PodSets), wl.Spec.PodSets[2].Count}).To(gomega.Equal([]any{"Workload", "team", 5, int32(3)}))

	var list kueue.WorkloadList
	g.Expect(json.Unmarshal([]byte(mustPlan(t, folder{"a.yaml": run}, "-f", "-", "-f", "a.yaml", "-o", "json")), &list)).To(gomega.Succeed())
	g.Expect(list.Items).To(gomega.HaveEach(gomega.HaveField("Kind", "Workload")))
	g.Expect(list.Items).To(gomega.HaveLen(2))

	//nolint:dupword // One edge ends where the next begins.
	g.Expect(mustPlan(t, folder{"a.yaml": strings.Replace(all, "generateName: ci-", `name: 'a"]<b'`, 1)}, "-f", ".", "-o", "mermaid")).To(gomega.Equal(`flowchart TD
  subgraph r0["PipelineRun a#34;#93;#60;b"]
    r0t0["first<br/>1 x cpu=1"]
    r0t1["each<br/>3 x cpu=1"]
    r0t2["side<br/>1 x cpu=1500m"]
    r0t3["end<br/>1 x #60;none#62;"]
    r0t0 --> r0t1
    r0t1 -.-> r0t3
    r0t2 -.-> r0t3
  end
`))
}

func TestRefusals(t *testing.T) {
	with := func(old, replacement string) folder {
		return folder{"a.yaml": strings.Replace(all, old, replacement, 1)}
	}
	for want, content := range map[string]folder{
		`b.yaml: document 2: .*line`:                                {"a.yaml": all, "b.yaml": task + "---\nb: ["},
		`b.yaml: .*more than 16 MiB`:                                {"a.yaml": all, "b.yaml": strings.Repeat("#", manifest.MaxBytes)},
		`hold no PipelineRun or Pipeline`:                           {"a.yaml": task},
		`a.yaml: PipelineRun ci: task "first": Task "work" is not`:  {"a.yaml": graph + "---\n" + run},
		`Task "work" differs between a.yaml and b.yaml`:             {"a.yaml": all, "b.yaml": strings.Replace(task, "cpu: 1", "cpu: 2", 1)},
		`a.yaml: .*cycle`:                                           with("{name: first,", "{name: first, runAfter: [each],"),
		`a.yaml: .*typo`:                                            with("runAfter: [first]", "runAfter: [typo]"),
		`a.yaml: Task work: spec.steps\[0\].*requests\[cpu\].*lots`: with("cpu: 1}", "cpu: lots}"),
		`requests\[cpu\].*1e999999999`:                              with("cpu: 1}", `cpu: "1e999999999"}`),
		`v1alpha1 is not served`:                                    with("dev/v1", "dev/v1alpha1"),
		`the hub resolver needs a cluster`:                          with("taskRef: {name: work}", "taskRef: {resolver: hub}"),
		`kueue.x-k8s.io/reservation`:                                with("ci-}", "ci-, annotations: {kueue.x-k8s.io/reservation: some}}"),
		`has 204 tasks`:                                             with("  finally:", strings.Repeat("  - {name: t, taskRef: {name: work}}\n", 200)+"  finally:"),
		`b.yaml: .*if it is a template`:                             {"a.yaml": all, "b.yaml": task + "  description: {{ .Values.text }}"},
		`b.yaml: ConfigMap feature-flags: .*maybe`:                  {"a.yaml": all, "b.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: feature-flags}, data: {coschedule: maybe}}"},
		`^a.yaml: Pipeline p: the pipeline has no tasks`:            {"a.yaml": "{apiVersion: tekton.dev/v1, kind: Pipeline, metadata: {name: p}}"},
		`task "first" has nothing to run`:                           with("first, taskRef: {name: work}", "first"),
		`has 257 combinations`:                                      with("{name: first,", "{name: first, matrix: {include: ["+strings.Repeat("{params: [{name: a, value: b}]},", 257)+"]},"),
		`has 300 combinations`:                                      with("[a, b, c]", "["+strings.Repeat("a,", 300)+"]"),
	} {
		stdout, _, err := planOf(t, content, nil, "-f", ".")
		gomega.NewWithT(t).Expect(err).To(gomega.MatchError(gomega.MatchRegexp(want)), stdout)
	}
	_, stderr, err := planOf(t, with("computeResources", "resources"), nil, "-f", ".")
	gomega.NewWithT(t).Expect(stderr, err).To(gomega.ContainSubstring(`a.yaml: Task work: unknown field "spec.steps[0].resources"`))
	_, stderr, err = planOf(t, folder{"a.yaml": task, "b.yaml": strings.Replace(graph, ", default: [a, b]", "", 1)}, nil, "-f", ".")
	gomega.NewWithT(t).Expect(stderr, err).To(gomega.ContainSubstring(`task "each" depend on the param "shards", which has no value`))
}

func TestPublicPipelines(t *testing.T) {
	root := os.Getenv("PIPELINE_FIXTURES")
	if root == "" {
		t.Skip("skipped: PIPELINE_FIXTURES does not name the folder of public pipelines")
	}
	g := gomega.NewWithT(t)
	measured, err := filepath.Glob(filepath.Join(root, "*", "expected.json"))
	g.Expect(measured, err).NotTo(gomega.BeEmpty())
	for _, file := range measured {
		var want struct{ Sum, Peak corev1.ResourceList }
		data, err := os.ReadFile(file)
		g.Expect(err).NotTo(gomega.HaveOccurred())
		g.Expect(json.Unmarshal(data, &want)).To(gomega.Succeed())
		output := mustPlan(t, nil, "-f", filepath.Dir(file))
		for label, amounts := range map[string]corev1.ResourceList{"\nSum:": want.Sum, "\nPeak:": want.Peak} {
			_, rest, _ := strings.Cut(output, label)
			got := testingrun.Resources(strings.NewReplacer(",", " ", "<none>", "").Replace(strings.Fields(rest)[0]))
			for name, amount := range amounts {
				if amount.Cmp(got[name]) != 0 {
					t.Errorf("%s: %s %s is %v, and %s was measured", file, label[1:], name, new(got[name]), &amount)
				}
			}
		}
	}
}
