package plan

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/onsi/gomega"
)

// planned returns the title and the sum of each plan.
func planned(output string) string {
	var plans []string
	for _, match := range regexp.MustCompile(`(?sm)^(Pipeline[^\n]*)\n.*?^Sum: +(\S+)`).FindAllStringSubmatch(output, -1) {
		plans = append(plans, match[1]+" "+match[2])
	}
	return strings.Join(plans, "; ")
}

func TestRepositories(t *testing.T) {
	sized := func(cpus int) string { return strings.Replace(task, "cpu: 1", fmt.Sprint("cpu: ", cpus), 1) }
	labelled := func(cpus int, version string) string {
		return strings.Replace(sized(cpus), "name: work", "name: work, labels: {app.kubernetes.io/version: '"+version+"'}", 1)
	}
	runOf := func(name, pipelineTask string) string {
		return fmt.Sprintf("apiVersion: tekton.dev/v1\nkind: PipelineRun\nmetadata: {name: %s}\nspec: {pipelineSpec: {tasks: [{name: a, %s}]}}\n", name, pipelineTask)
	}
	resolved := func(resolver string, params ...string) string {
		var list []string
		for i := 0; i < len(params); i += 2 {
			list = append(list, fmt.Sprintf("{name: %s, value: '%s'}", params[i], params[i+1]))
		}
		return runOf("r", fmt.Sprintf("taskRef: {resolver: %s, params: [%s]}", resolver, strings.Join(list, ", ")))
	}
	const inline = "taskSpec: {steps: [{image: x, computeResources: {requests: {cpu: 7}}}]}"
	const template = `
  params: [{name: last, default: z}, {name: namespace}]
  resourcetemplates:
  - {apiVersion: v1, kind: Secret}
  - apiVersion: tekton.dev/v1
    kind: PipelineRun
    metadata: {generateName: push-, namespace: $(tt.params.namespace)}
    spec: {pipelineRef: {name: ci}, params: [{name: shards, value: [a, b, c, $(tt.params.last)]}]}
`
	catalog := func(run string) folder {
		return folder{"run.yaml": run, "task/work/0.1/work.yaml": sized(1), "task/work/0.2/work.yaml": sized(2), "task/work/0.10/work.yaml": sized(10)}
	}
	for name, tc := range map[string]struct {
		content             folder
		args                []string
		want, warns, failed string
	}{
		"one run fails": {
			content: folder{"a.yaml": runOf("bad", "taskRef: {name: absent}"), "b.yaml": runOf("good", inline), "c.yaml": runOf("worse", "taskSpec: 1")},
			want:    "PipelineRun good cpu=7", failed: `^a.yaml: PipelineRun bad: .*"absent".*\nc.yaml: PipelineRun worse: `,
		},
		"one document does not parse": {content: folder{"a.yaml": "b: [\n---\n" + runOf("good", inline)}, want: "PipelineRun good cpu=7", failed: "a.yaml: document 1"},
		"other files": {
			content: folder{"a.yaml": runOf("good", inline), "b.yaml": "b: [", "node_modules/c.yaml": runOf("foreign", inline)},
			want:    "PipelineRun good cpu=7", warns: "b.yaml: .* is passed over",
		},
		"a Pipeline that no run uses": {content: folder{"a.yaml": graph, "b.yaml": task, "c.yaml": runOf("demo", inline)}, want: "PipelineRun demo cpu=7; Pipeline ci cpu=4500m"},
		"a Pipeline beside its sample": {
			content: folder{"a.yaml": graph, "t/b.yaml": task, "t/c.yaml": run}, args: []string{"a.yaml", "t"}, want: "PipelineRun ci cpu=5500m; Pipeline ci cpu=4500m",
		},
		"two versions of a Pipeline": {
			content: folder{"1/p.yaml": graph, "2/p.yaml": strings.Replace(graph, "[a, b]", "[a]", 1), "b.yaml": task},
			want:    "Pipeline ci (1/p.yaml) cpu=4500m; Pipeline ci (2/p.yaml) cpu=3500m",
		},
		"picking a run":      {content: folder{"a.yaml": all, "b.yaml": runOf("bad", "taskRef: {name: absent}")}, args: []string{".", "--name", "ci-"}, want: "PipelineRun ci cpu=5500m"},
		"picking a Pipeline": {content: folder{"a.yaml": all}, args: []string{".", "--name", " Pipeline/ci"}, want: "Pipeline ci cpu=4500m"},
		"picking nothing":    {content: folder{"a.yaml": all}, args: []string{".", "--name", "cd"}, failed: "choose from: pipelinerun/ci, pipeline/ci"},
		"a path":             {content: catalog(resolved("git", "pathInRepo", "task/work/0.2/work.yaml")), want: "PipelineRun r cpu=2"},
		"a URL":              {content: catalog(resolved("http", "url", "https://example.com/raw/main/task/work/0.10/work.yaml?a=b")), want: "PipelineRun r cpu=10"},
		"a hub's version":    {content: catalog(resolved("hub", "name", "work", "version", "0.2.0")), want: "PipelineRun r cpu=2"},
		"a bundle's tag":     {content: catalog(resolved("bundles", "name", "work", "bundle", "example.com:5000/work:0.1@sha256:12")), want: "PipelineRun r cpu=1"},
		"a version's label":  {content: folder{"r.yaml": resolved("hub", "name", "work", "version", "0.3"), "a.yaml": labelled(1, "0.1"), "b.yaml": labelled(3, "0.3")}, want: "PipelineRun r cpu=3"},
		"a missing version":  {content: catalog(resolved("hub", "name", "work", "version", "0.3")), failed: `version 0.3 of Task "work" is not in the files`},
		"only another version": {
			content: catalog(resolved("git", "pathInRepo", "task/work/0.2/work.yaml")), args: []string{"run.yaml", "task/work/0.1"},
			want: "PipelineRun r cpu=1", warns: `version 0.2 of Task "work" is not in the files, so version 0.1`,
		},
		"a file of another name": {content: folder{"r.yaml": resolved("git", "pathInRepo", "b/task.yaml"), "a/task.yaml": sized(1), "b/task.yaml": sized(2)}, want: "PipelineRun r cpu=2"},
		"a TriggerTemplate": {
			content: folder{"a.yaml": graph, "b.yaml": task, "c.yaml": "apiVersion: triggers.tekton.dev/v1beta1\nkind: TriggerTemplate\nmetadata: {name: t}\nspec:" + template},
			args:    []string{".", "--name=push"}, want: "PipelineRun push (in TriggerTemplate t) cpu=6500m",
		},
		"an EventListener": {
			content: folder{"a.yaml": graph, "b.yaml": task, "c.yaml": "apiVersion: triggers.tekton.dev/v1beta1\nkind: EventListener\nmetadata: {name: l}\nspec:\n triggers:\n - template:\n    spec:" + strings.ReplaceAll(template, "\n", "\n    ")},
			want:    "PipelineRun push (in EventListener l) cpu=6500m",
		},
		"a binding": {
			content: folder{
				"a.yaml": "apiVersion: triggers.tekton.dev/v1beta1\nkind: TriggerBinding\nspec: {params: [{name: cpu, value: '6'}]}",
				"b.yaml": "apiVersion: triggers.tekton.dev/v1beta1\nkind: TriggerTemplate\nmetadata: {name: t}\nspec:\n params: [{name: cpu, default: '1'}]\n resourcetemplates:\n - " +
					strings.ReplaceAll(runOf("r", strings.Replace(inline, "7", "$(tt.params.cpu)", 1)), "\n", "\n   "),
			},
			want: "PipelineRun r (in TriggerTemplate t) cpu=6",
		},
		"Tasks of one name": {
			content: folder{"a/r.yaml": runOf("r", "taskRef: {name: work}"), "a/t.yaml": sized(3), "b/r.yaml": runOf("r", "taskRef: {name: work}"), "b/t/t.yaml": sized(2)},
			want:    "PipelineRun r (a/r.yaml) cpu=3; PipelineRun r (b/r.yaml) cpu=2", warns: "b/r.yaml: .* nearest .* b/t/t.yaml",
		},
		"another repository's file": {
			content: folder{"r.yaml": resolved("git", "pathInRepo", "gpu/work.yaml"), "t.yaml": task}, want: "PipelineRun r cpu=1", warns: `gpu/work.yaml is not among the files, so Task "work" in t.yaml`,
		},
		"a remote Task": {
			content: folder{"r.yaml": runOf("r, annotations: {pipelinesascode.tekton.dev/task-1: '[git-clone, https://example.com/gpu/work.yaml]'}", "taskRef: {name: work}"), "t.yaml": task},
			want:    "PipelineRun r cpu=1", warns: "gpu/work.yaml is not among the files",
		},
		"a misspelt kind": {content: folder{"a.yaml": runOf("good", inline), "b.yaml": strings.Replace(runOf("b", inline), "Run", "run", 1)}, want: "PipelineRun good cpu=7", warns: "b.yaml: b is passed over"},
		"a kustomization": {content: folder{"a.yaml": runOf("good", inline), "kustomization.yaml": "kind: Kustomization\npatches: []"}, want: "PipelineRun good cpu=7", warns: "patches are not applied"},
		"placeholders": {
			content: folder{"a.yaml": runOf("r", "params: [{name: a, value: {{ revision }}}, {name: b, value: {{body.commits[0].id}}}], "+inline)}, want: "PipelineRun r cpu=7",
		},
		"a placeholder that decides": {
			content: folder{"a.yaml": runOf("r", `when: [{input: "{{ event_type }}", operator: in, values: [push]}], `+inline)},
			want:    "PipelineRun r cpu=7", warns: `depend on the param "event_type"`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := gomega.NewWithT(t)
			if tc.args == nil {
				tc.args = []string{"."}
			}
			stdout, stderr, err := planOf(t, tc.content, nil, append([]string{"-f"}, tc.args...)...)
			if tc.failed == "" {
				g.Expect(err).NotTo(gomega.HaveOccurred())
			} else {
				g.Expect(err).To(gomega.MatchError(gomega.MatchRegexp(tc.failed)))
			}
			g.Expect(planned(stdout)).To(gomega.Equal(tc.want))
			g.Expect(stderr).To(gomega.MatchRegexp(cmp.Or(tc.warns, "^$")))
		})
	}
}
