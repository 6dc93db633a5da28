package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/test/harness"
)

func command(name string, args ...string) (string, error) {
	cmd := exec.Command(filepath.Join(harness.Root(), "bin", name), args...)
	cmd.Dir = harness.Root()
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// processesIn finds processes by their working directory, and so does not rely on the sandbox's own records.
func processesIn(dir string) []string {
	links, _ := filepath.Glob("/proc/[0-9]*/cwd")
	if len(links) == 0 {
		ginkgo.Skip("this system has no /proc")
	}
	var found []string
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir) {
			found = append(found, link)
		}
	}
	return found
}

var _ = ginkgo.Describe("The sandbox command", long, func() {
	var dir string
	self := strconv.Itoa(os.Getpid())
	ginkgo.BeforeEach(func() { dir = filepath.Join(ginkgo.GinkgoT().TempDir(), "a sandbox") })

	ginkgo.It("runs beside another sandbox, restarts each component, and leaves no process behind", func() {
		gomega.Expect(command("sandbox", "up", "--dir", dir, "--owner-pid", self)).To(gomega.ContainSubstring("kubelet is simulated"))
		gomega.Expect(processesIn(dir)).To(gomega.HaveLen(10))
		output, err := command("sandbox", "up", "--dir", dir)
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(output).To(gomega.ContainSubstring("a sandbox is running"))

		for component, processes := range map[string]int{sandbox.Kueue: 1, sandbox.Tekton: 3, sandbox.APIServer: 1} {
			gomega.Expect(command("sandbox", "stop", "--dir", dir, component)).To(gomega.BeEmpty())
			gomega.Expect(processesIn(dir)).To(gomega.HaveLen(10 - processes))
			gomega.Expect(command("sandbox", "start", "--dir", dir, component)).To(gomega.BeEmpty())
		}
		box, err := sandbox.Open(dir)
		must(err)
		ginkgo.DeferCleanup(func() {
			gomega.Expect(command("sandbox", "down", "--dir", dir)).To(gomega.BeEmpty())
			gomega.Expect(processesIn(dir)).To(gomega.BeEmpty())
		})
		ns := connect(box).newNamespace()
		ns.queue("cpu=1")
		ns.expectExactSize(ns.submit(ns.quickRun("run", task("a", "cpu=1"))))
	})

	ginkgo.It("names the cause when Kueue refuses its Configuration, and leaves no process behind", func() {
		config := dir + ".yaml"
		must(os.WriteFile(config, []byte("\ufeffintegrations:\r\n  frameworks: [tekton.dev/typo]\r\n"), 0o600))
		output, err := command("sandbox", "up", "--dir", dir, "--config", config, "--without-tekton")
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(output).To(gomega.ContainSubstring("tekton.dev/typo"))
		gomega.Expect(processesIn(dir)).To(gomega.BeEmpty())
	})

	ginkgo.It("goes down when its folder is removed", func() {
		gomega.Expect(command("sandbox", "up", "--dir", dir, "--without-tekton", "--owner-pid", self)).To(gomega.ContainSubstring("Ready"))
		must(os.RemoveAll(dir))
		gomega.Eventually(processesIn).WithArguments(dir).Should(gomega.BeEmpty())
	})

	ginkgo.It("goes down when its owner is killed", func() {
		owner := exec.Command("sleep", "600")
		must(owner.Start())
		_, err := command("sandbox", "up", "--dir", dir, "--without-tekton", "--owner-pid", strconv.Itoa(owner.Process.Pid))
		running := processesIn(dir)
		must(owner.Process.Kill())
		gomega.Expect(owner.Wait()).To(gomega.HaveOccurred())
		must(err)
		gomega.Expect(running).NotTo(gomega.BeEmpty())
		gomega.Eventually(processesIn).WithArguments(dir).Should(gomega.BeEmpty())
	})
})

var _ = ginkgo.Describe("The demo", long, func() {
	expectDemo := func(args ...string) {
		ginkgo.GinkgoHelper()
		temp := ginkgo.GinkgoT().TempDir()
		ginkgo.GinkgoT().Setenv("TMPDIR", temp)
		output, err := command("demo", append(args, "-runs=3", "-duration=1s")...)
		gomega.Expect(err).NotTo(gomega.HaveOccurred(), output)
		for _, want := range []string{"kubelet is simulated", "WAITING", "3 of 3 runs succeeded", "never exceeded the quota"} {
			gomega.Expect(output).To(gomega.ContainSubstring(want))
		}
		gomega.Expect(strings.Count(output, "2 of the borrower's 10 Pods were stopped")).To(gomega.Equal(2), output)
		gomega.Expect(processesIn(temp)).To(gomega.BeEmpty())
		gomega.Expect(os.ReadDir(temp)).To(gomega.BeEmpty())
	}

	ginkgo.It("runs its own example", func() { expectDemo() })

	ginkgo.It("runs a Pipeline that was not written for it: no run, no durations, no commands, and results that matter", func() {
		folder := ginkgo.GinkgoT().TempDir()
		must(os.WriteFile(filepath.Join(folder, "pipeline.YML"), []byte(`
{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}
---
apiVersion: tekton.dev/v1beta1
kind: Pipeline
metadata: {name: plain, namespace: elsewhere}
spec:
  params: [{name: revision}]
  workspaces: [{name: source}]
  tasks:
  - {name: list, taskSpec: {results: [{name: items, type: array}], steps: [{image: list}]}}
  - name: each
    matrix: {params: [{name: item, value: "$(tasks.list.results.items[*])"}]}
    taskSpec: {params: [{name: item}], steps: [{image: each, resources: {requests: {cpu: "1"}}}]}`), 0o600))
		expectDemo("-pipeline", folder)
	})

	ginkgo.It("says so when a folder holds no pipeline", func() {
		output, err := command("demo", "-pipeline", ginkgo.GinkgoT().TempDir())
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(output).To(gomega.ContainSubstring("holds no Pipeline or PipelineRun"))
	})
})
