package simulate

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"sigs.k8s.io/yaml"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
)

func at(second int) string {
	return time.Date(2026, 3, 1, 9, 0, second, 0, time.UTC).Format(time.RFC3339)
}

// recorded returns a run whose task "build" has steps of 2 CPUs and of 1, and is followed by "test" with 1 CPU. Each takes 100 seconds.
func recorded(name string, created int) []string {
	taskRun := func(task string, from int, steps string) string {
		return fmt.Sprintf(`{apiVersion: tekton.dev/v1, kind: TaskRun, metadata: {name: %[1]s-%[2]s, namespace: team, creationTimestamp: %[3]q, labels: {tekton.dev/pipelineRun: %[1]s, tekton.dev/pipelineTask: %[2]s}},
  status: {podName: p, startTime: %[3]q, completionTime: %[4]q, conditions: [{type: Succeeded, status: "True"}], taskSpec: {steps: [%[5]s]}}}`, name, task, at(from), at(from+100), steps)
	}
	const step = "{name: s%[1]d, computeResources: {requests: {cpu: %[1]d}}}"
	return []string{
		fmt.Sprintf(`{apiVersion: tekton.dev/v1, kind: PipelineRun, metadata: {name: %[1]s, namespace: team, creationTimestamp: %[2]q, labels: {tekton.dev/pipeline: ci}}, spec: {pipelineRef: {name: ci}},
  status: {startTime: %[2]q, completionTime: %[3]q, conditions: [{type: Succeeded, status: "True"}],
    childReferences: [{kind: TaskRun, name: %[1]s-build, pipelineTaskName: build}, {kind: TaskRun, name: %[1]s-test, pipelineTaskName: test}],
    pipelineSpec: {tasks: [{name: build}, {name: test, params: [{name: image, value: $(tasks.build.results.image)}]}, {name: skipped}]}}}`, name, at(created), at(created+200)),
		taskRun("build", created, fmt.Sprintf(step, 2)+", "+fmt.Sprintf(step, 1)),
		taskRun("test", created+100, fmt.Sprintf(step, 1)),
	}
}

func burst(count int) (objects []string) {
	for i := range count {
		objects = append(objects, recorded(fmt.Sprint("run-", i), 0)...)
	}
	return objects
}

func simulate(t *testing.T, input string, args ...string) (string, error) {
	t.Helper()
	t.Setenv("KUBECONFIG", "absent")
	var out strings.Builder
	cmd := NewSimulateCmd(clientgetter.New(genericclioptions.NewConfigFlags(false)), genericiooptions.IOStreams{In: strings.NewReader(input), Out: &out, ErrOut: &out})
	cmd.SilenceErrors = true
	cmd.SetArgs(append([]string{"-f", "-"}, args...))
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func documents(objects []string) string { return strings.Join(objects, "\n---\n") }

func reportOf(t *testing.T, objects []string, args ...string) *Report {
	t.Helper()
	output, err := simulate(t, documents(objects), append(args, "-o", "json")...)
	var report Report
	if err != nil || json.Unmarshal([]byte(output), &report) != nil {
		t.Fatalf("%v: %v %s", args, err, output)
	}
	return &report
}

func about(seconds float64) gomega.OmegaMatcher { return gomega.BeNumerically("~", seconds, 5) }

func TestQuotasAndWays(t *testing.T) {
	g := gomega.NewWithT(t)
	r := reportOf(t, burst(2), "--quota", " CPU=2, 3,cpu=6")
	g.Expect([]any{r.Runs, r.Recorded.MakespanSeconds, r.Recorded.Peak.Cpu().String(), r.Recorded.Mean.Cpu().String()}).To(gomega.Equal([]any{2, 200.0, "6", "4"}))
	g.Expect(r.Results).To(gomega.HaveExactElements(
		gomega.HaveField("NeverFit", 2),
		gomega.And(gomega.HaveField("MakespanSeconds", about(400)), gomega.HaveField("Wait.P95", about(200)), gomega.HaveField("RunTime.P50", about(200))),
		gomega.And(gomega.HaveField("MakespanSeconds", about(200)), gomega.HaveField("InUse", gomega.ContainElement(gomega.BeNumerically("~", 0.66, 0.01)))),
	))
	r = reportOf(t, burst(2), "--quota=cpu=4", "--reservation=alltasks,OnDemand", "--step-requests=Sum,largest")
	g.Expect(r.Results).To(gomega.HaveExactElements(
		gomega.HaveField("MakespanSeconds", about(400)), gomega.HaveField("MakespanSeconds", about(300)),
		gomega.HaveField("MakespanSeconds", about(300)), gomega.HaveField("MakespanSeconds", about(200)),
	))
	g.Expect(reportOf(t, burst(2), "--quota=cpu=4,5,memory=1Gi,2Gi", "--compare").Results).To(gomega.HaveLen(24))
	g.Expect(reportOf(t, burst(3), "--quota=tekton.dev/pipelineruns=1").Results).To(gomega.ConsistOf(gomega.HaveField("MakespanSeconds", about(602))))
	g.Expect(reportOf(t, burst(4)).Results).To(gomega.HaveLen(4))
}

func TestTheSmallestQuota(t *testing.T) {
	g := gomega.NewWithT(t)
	for target, want := range map[string]string{"p95=10s": "12", "P50 = 10s": "6", "max=1h": "3"} {
		r := reportOf(t, burst(4), "--target-wait", target)
		g.Expect(r.Results).To(gomega.HaveLen(1))
		g.Expect(r.Results[0].Quota.Cpu().String()).To(gomega.Equal(want), target)
	}
}

func TestATaskThatFoundNoNodeIsNoDemand(t *testing.T) {
	g, stuck := gomega.NewWithT(t), recorded("stuck", 0)
	stuck[1] = strings.NewReplacer(`status: "True"`, `status: "False", reason: TaskRunTimeout`, "cpu: 2", "cpu: 3000").Replace(stuck[1])
	r := reportOf(t, append(burst(1), stuck...), "--quota=cpu=4")
	g.Expect(r.Recorded.Peak.Cpu().String()).To(gomega.Equal("3"))
	g.Expect(r.LeftOut).To(gomega.ConsistOf(gomega.HaveField("Example", "team/stuck-build")))
}

func TestAConfigurationWithoutTheGate(t *testing.T) {
	output, err := simulate(t, documents(append(burst(1), "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration}")), "--quota=cpu=4", "--reservation=OnDemand")
	gomega.NewWithT(t).Expect(output, err).To(gomega.And(gomega.ContainSubstring("PartialPreemption off"), gomega.Not(gomega.ContainSubstring("OnDemand"))))
}

func TestQueuesInTheFiles(t *testing.T) {
	queue := func(name string, cpus int, rest string) string {
		return fmt.Sprintf(`{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: %s}, spec: {%s
  resourceGroups: [{coveredResources: [cpu], flavors: [{name: any, resources: [{name: cpu, nominalQuota: %d}]}]}]}}`, name, rest, cpus)
	}
	const local = "{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: ci, namespace: team}, spec: {clusterQueue: own}}"
	const config = "{apiVersion: config.kueue.x-k8s.io/v1beta2, kind: Configuration, featureGates: {PartialPreemption: true}, integrations: {pipelineRun: {stepRequests: Largest}}}"
	for name, tc := range map[string]struct {
		objects []string
		args    []string
		total   float64
	}{
		"one queue":         {objects: []string{queue("own", 3, "")}, total: 400},
		"another's quota":   {objects: []string{queue("own", 3, ""), queue("other", 3, ""), local}, total: 400},
		"borrowing":         {objects: []string{queue("own", 3, "cohortName: all,"), queue("other", 3, "cohortName: all,"), local}, total: 200},
		"shares of a quota": {objects: []string{queue("own", 1, ""), queue("other", 2, ""), local}, args: []string{"--quota=cpu=12"}, total: 300},
		"a Configuration":   {objects: []string{queue("own", 4, ""), config}, total: 200},
	} {
		gomega.NewWithT(t).Expect(reportOf(t, append(burst(2), tc.objects...), tc.args...).Results).To(gomega.ConsistOf(gomega.HaveField("MakespanSeconds", about(tc.total))), name)
	}
}

func TestUntidyRecords(t *testing.T) {
	edited := func(index int, pairs ...string) []string {
		objects := recorded("odd", 1000)
		objects[index] = strings.NewReplacer(pairs...).Replace(objects[index])
		return objects
	}
	for name, tc := range map[string]struct {
		objects       []string
		runs          int
		total         float64
		leftOut, note string
	}{
		"unfinished":        {objects: edited(0, "completionTime", "finallyStartTime", `"True"`, "Unknown"), runs: 1, total: 200, leftOut: "have not finished: 1, such as team/odd"},
		"a pruned TaskRun":  {objects: recorded("odd", 1000)[:2], runs: 2, total: 1200, note: "pruned TaskRuns"},
		"none like it":      {objects: edited(0, "pipelineRef: {name: ci}", "pipelineRef: {name: cd}")[:1], runs: 1, total: 200, leftOut: "TaskRuns are not in the input"},
		"a pruned run":      {objects: recorded("odd", 1000)[1:], runs: 1, total: 200, leftOut: "PipelineRun is not in the input: 2"},
		"given twice":       {objects: burst(1), runs: 1, total: 200},
		"unreadable":        {objects: edited(1, "cpu: 2", "cpu: lots"), runs: 2, total: 1200, leftOut: "TaskRuns that cannot be read: 1, such as odd-build in standard input", note: "pruned"},
		"a date far off":    {objects: edited(0, at(1200), "9999-01-01T00:00:00Z"), runs: 1, total: 200, leftOut: "more than 30 days"},
		"a lone TaskRun":    {objects: edited(1, "tekton.dev/pipelineRun: odd,", "")[1:2], runs: 2, total: 1100},
		"v1beta1":           {objects: edited(1, "dev/v1", "dev/v1beta1", "computeResources", "resources"), runs: 2, total: 1200},
		"an approval":       {objects: append(edited(0, at(1200), at(1700))[:2], edited(2, at(1100), at(1600), at(1200), at(1700))[2]), runs: 2, total: 1700},
		"requests of none":  {objects: edited(2, "requests: {cpu: 1}", ""), runs: 2, total: 1200, note: "request nothing"},
		"a lock is ignored": {objects: edited(0, "labels:", "annotations: {kueue.x-k8s.io/lock: a}, labels:"), runs: 2, total: 1200, note: "without their locks"},
		"a retry": {
			objects: edited(1, fmt.Sprintf("startTime: %q", at(1000)), fmt.Sprintf("startTime: %q, retriesStatus: [{podName: q, startTime: %q, completionTime: %q}]", at(1060), at(1000), at(1060))),
			runs:    2, total: 1200,
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, r := gomega.NewWithT(t), reportOf(t, append(burst(1), tc.objects...), "--quota=cpu=3")
			g.Expect([]any{r.Runs, r.Results[0].MakespanSeconds, len(r.LeftOut) > 0, len(r.Notes) > 0}).To(gomega.HaveExactElements(tc.runs, about(tc.total), tc.leftOut != "", tc.note != ""), "%+v", r)
			g.Expect(fmt.Sprint(r.LeftOut)).To(gomega.ContainSubstring(tc.leftOut))
			g.Expect(fmt.Sprint(r.Notes)).To(gomega.ContainSubstring(tc.note))
		})
	}
}

func TestAListGivesTheSameAsDocuments(t *testing.T) {
	g := gomega.NewWithT(t)
	want, err := simulate(t, documents(burst(3)), "--quota=cpu=4")
	g.Expect(want, err).To(gomega.MatchRegexp(`recorded .* 3m20s .* cpu=9\ncpu=4 +Paced, Sum, OldestFirst .* \d+% +cpu=4\n$`))
	asJSON, err := yaml.YAMLToJSON([]byte("{kind: List, items: [" + strings.Join(burst(3), ",") + "]}"))
	g.Expect(err).NotTo(gomega.HaveOccurred())
	asYAML, err := yaml.JSONToYAML(asJSON)
	g.Expect(err).NotTo(gomega.HaveOccurred())
	g.Expect(simulate(t, string(asJSON), "--quota=cpu=4")).To(gomega.Equal(want))
	g.Expect(simulate(t, string(asYAML), "--quota=cpu=4")).To(gomega.Equal(want))
}

func TestNamesStayText(t *testing.T) {
	g := gomega.NewWithT(t)
	input := strings.ReplaceAll(documents(append(burst(2), recorded("odd", 0)[1])), "pipeline: ci", `pipeline: "<script>\e[2J"`)
	input = strings.ReplaceAll(input, "name: odd-build", `name: "<img src=x>\e[2J"`)
	page, err := simulate(t, input, "--quota=cpu=3", "-o", "HTML")
	g.Expect(page, err).To(gomega.And(gomega.ContainSubstring("team/&lt;script&gt;"), gomega.ContainSubstring("&lt;img"), gomega.ContainSubstring("<svg")))
	g.Expect(page).NotTo(gomega.MatchRegexp(`<script|<img|<link|url\(|NaN|ZgotmplZ`))
	g.Expect(simulate(t, input, "--quota=cpu=3")).To(gomega.And(gomega.ContainSubstring("<img"), gomega.Not(gomega.ContainSubstring("\x1b"))))
}

func TestRefusals(t *testing.T) {
	long := t.TempDir() + "/long.json"
	gomega.NewWithT(t).Expect([]error{os.WriteFile(long, nil, 0o600), os.Truncate(long, maxBytes+1)}).To(gomega.HaveEach(gomega.BeNil()))
	for want, args := range map[string][]string{
		`--quota "48": it must name a resource`:  {"--quota=48"},
		`"lots" must be a quantity`:              {"--quota=cpu=lots"},
		`"-1" must be a quantity of more than 0`: {"--quota=cpu=-1"},
		`"1e999999999" must be`:                  {"--quota=cpu=1e999999999"},
		`more than 200 quotas`:                   {"--quota=cpu=" + strings.Repeat("1,", 20) + "memory=" + strings.Repeat("1,", 20) + "1"},
		`--reservation "some": must be`:          {"--reservation=some"},
		`--target-wait "p95=2": .*with its unit`: {"--target-wait=p95=2"},
		`--target-wait p95=0s: no quota of cpu`:  {"--target-wait=p95=0s"},
		`--output "xml"`:                         {"-o", "xml"},
		`longer than 16 GiB; export a shorter`:   {"-f", long},
		`--quota: no task requests any cpus, so`: {"--quota=cpus=4"},
	} {
		_, err := simulate(t, documents(burst(1)), args...)
		gomega.NewWithT(t).Expect(err).To(gomega.MatchError(gomega.MatchRegexp(want)))
	}
	_, err := simulate(t, recorded("run", 0)[0])
	gomega.NewWithT(t).Expect(err).To(gomega.MatchError(gomega.MatchRegexp("give both PipelineRuns and TaskRuns.*\nLeft out: runs whose TaskRuns")))
}
