package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	"sigs.k8s.io/kueue/fork/test/harness"
)

func example(name string) string {
	return filepath.Join(harness.Root(), "site", "static", "examples", name)
}

var _ = ginkgo.Describe("The docs", func() {
	ginkgo.DescribeTable("have a partial preemption example that works as the page says", func(file, kind, borrower string) {
		ns := shared.newNamespace()
		apply := func(name string) {
			gomega.Expect(ns.kubectl("apply", "-f", example("partial-preemption/"+name))).To(gomega.ContainSubstring("created"))
		}
		apply("queues.yaml")
		apply(file)
		ns.awaitLive(borrower, 10)
		apply("owner.yaml")
		ns.awaitLive("report", 2)
		gomega.Expect(ns.kubectl("get", "events", "--field-selector", "reason=PartiallyPreempted")).To(gomega.ContainSubstring("takes 2 Pod(s)"))
		gomega.Expect(ns.kubectl("delete", "job", "report")).To(gomega.ContainSubstring("deleted"))
		ns.awaitLive(borrower, 10)
		ns.expectStopped(borrower, 2)
		// Both borrow from the same ClusterQueue.
		gomega.Expect(ns.kubectl("delete", kind, borrower)).To(gomega.ContainSubstring("deleted"))
		ns.awaitLive(borrower, 0)
	},
		ginkgo.Entry("for a Job", "borrower.yaml", "job", "frames"),
		ginkgo.Entry("for a run", "borrower-run.yaml", "pipelinerun", "shards"),
	)

	ginkgo.It("have a deploy example that works as the page says", func() {
		ns := shared.newNamespace()
		ns.queue(plenty)
		gomega.Expect(ns.kubectl("apply", "-f", example("tekton/deploy.yaml"))).To(gomega.ContainSubstring("created"))
		first := ns.submit(ns.run("deploy-1").PipelineRef("deploy"))
		ns.awaitRunning(first, "roll-out")
		second, third := ns.submit(ns.run("deploy-2").PipelineRef("deploy")), ns.submit(ns.run("deploy-3").PipelineRef("deploy"))
		ns.expectSuperseded(second, third.Name)
		gomega.Eventually(ns.ctl).WithArguments("list", "lock").Should(gomega.Equal("NAME             LIMIT   HOLDERS    WAITING   NEXT\ndeploy-staging   1       deploy-1   1         deploy-3\n"))
		ns.finish(first, "roll-out")
		ns.finish(third, "roll-out")
		ns.expectSuccess(first, third)
	})

	ginkgo.It("have a guide for three teams whose commands work, and print what it shows", long, inCI, func() {
		page, err := os.ReadFile(filepath.Join(harness.Root(), "site/content/en/docs/tasks/manage/three_teams.md"))
		must(err)
		for _, file := range []string{"nightly.yaml", "pull-request.yaml", "release.yaml", "deploy-production.yaml"} {
			gomega.Expect(string(page)).To(gomega.ContainSubstring("create -f site/static/examples/tekton/teams/" + file))
		}
		// Generated names, the widths that follow from them, and which shards are stopped differ from time to time.
		general := func(text string) string {
			return regexp.MustCompile(`(nightly|production)-\w{5}|test-\d| +`).ReplaceAllString(text, " ")
		}
		var output []byte
		for _, block := range regexp.MustCompile("(?s)```(shell|text)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
			if block[1] == "text" {
				gomega.Expect(general(string(output))).To(gomega.HaveSuffix(general(block[2])))
				continue
			}
			shell := exec.Command("bash", "-e", "-c", block[2])
			shell.Dir, shell.Env = harness.Root(), append(os.Environ(), "PATH="+shared.Bin+":"+os.Getenv("PATH"), "KUBECONFIG="+shared.Kubeconfig(), "HOME="+shared.Dir)
			output, err = shell.CombinedOutput()
			gomega.Expect(err).NotTo(gomega.HaveOccurred(), "%s\n%s", block[2], output)
		}
	})

	ginkgo.It("have a PipelineRun example that works as the page says", func() {
		ns := shared.newNamespace()
		gomega.Expect(ns.kubectl("apply", "-f", example("tekton/queues.yaml"))).To(gomega.ContainSubstring("user-queue created"))
		var runs []*tektonv1.PipelineRun
		for range 3 {
			name, err := ns.kubectl("create", "-f", example("tekton/sample-pipelinerun.yaml"), "-o", "jsonpath={.metadata.name}")
			gomega.Expect(err).NotTo(gomega.HaveOccurred(), name)
			runs = append(runs, &tektonv1.PipelineRun{ObjectMeta: ns.meta(strings.TrimSpace(name))})
		}
		ns.expectSuccess(runs...)
		ns.expectWithin("cpu=4")
		gomega.Expect(ns.kubectl("describe", "pipelinerun", runs[2].Name)).To(gomega.ContainSubstring("Waiting for its turn"))
	})
})
