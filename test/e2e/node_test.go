package e2e

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

// This file has what the specs on the real node share, and those about the node itself.

// onePod is what each Pod requests, and so the quota of a queue with room for one. The node has only the machine's CPUs.
const onePod = "cpu=50m"

// scripted makes a task of one Pod, with a step for each script.
func scripted(name string, scripts ...string) *testingrun.TaskWrapper {
	var spec tektonv1.TaskSpec
	for i, script := range scripts {
		spec.Steps = append(spec.Steps, tektonv1.Step{Name: fmt.Sprint("s", i), Image: node.BusyboxImage, Command: []string{"sh", "-c", script}})
	}
	spec.Steps[0].ComputeResources = testingrun.Requests(onePod)
	return testingrun.MakeTaskOf(name, spec)
}

// preempt creates a Job of high priority that needs the room of one Pod for a moment.
func (ns *namespace) preempt() *batchv1.Job {
	ginkgo.GinkgoHelper()
	job := testingjob.MakeJob("urgent", ns.name).Queue(queueName).WorkloadPriorityClass(ns.highPriority()).
		Request(corev1.ResourceCPU, strings.TrimPrefix(onePod, "cpu=")).Image(node.BusyboxImage, []string{"true"}).Obj()
	ns.create(job)
	return job
}

func (ns *namespace) hasSucceeded(job *batchv1.Job) bool {
	ginkgo.GinkgoHelper()
	must(ns.Get(ctx, client.ObjectKeyFromObject(job), job))
	return job.Status.Succeeded > 0
}

// outcome is how a run ended, without what depends on the time or the namespace.
type outcome struct {
	Verdict          string
	Results, Skipped []string
	// Tasks has the verdict of each attempt of each TaskRun, and then the names of its results.
	Tasks map[string][]string
}

func verdictOf(condition *apis.Condition) string {
	if condition == nil {
		return "none"
	}
	return fmt.Sprint(condition.Status, " ", condition.Reason)
}

func (ns *namespace) outcomeOf(name string) outcome {
	ginkgo.GinkgoHelper()
	var run tektonv1.PipelineRun
	var taskRuns tektonv1.TaskRunList
	must(ns.Get(ctx, ns.key(name), &run))
	must(ns.List(ctx, &taskRuns, client.InNamespace(ns.name)))
	found := outcome{Verdict: verdictOf(run.Status.GetCondition(apis.ConditionSucceeded)), Tasks: map[string][]string{}}
	for _, result := range run.Status.Results {
		found.Results = append(found.Results, result.Name)
	}
	for _, task := range run.Status.SkippedTasks {
		found.Skipped = append(found.Skipped, task.Name+": "+string(task.Reason))
	}
	for _, taskRun := range taskRuns.Items {
		if !metav1.IsControlledBy(&taskRun, &run) {
			continue
		}
		results := map[string]bool{}
		for _, attempt := range append(taskRun.Status.RetriesStatus, taskRun.Status) {
			found.Tasks[taskRun.Name] = append(found.Tasks[taskRun.Name], verdictOf(attempt.GetCondition(apis.ConditionSucceeded)))
		}
		for _, result := range taskRun.Status.Results {
			results[result.Name] = true
		}
		found.Tasks[taskRun.Name] = append(found.Tasks[taskRun.Name], slices.Sorted(maps.Keys(results))...)
	}
	slices.Sort(found.Results)
	slices.Sort(found.Skipped)
	return found
}

// allEnded reports whether every run and TaskRun of the namespace has ended.
func (ns *namespace) allEnded() bool {
	ginkgo.GinkgoHelper()
	var runs tektonv1.PipelineRunList
	var taskRuns tektonv1.TaskRunList
	must(ns.List(ctx, &runs, client.InNamespace(ns.name)))
	if slices.ContainsFunc(runs.Items, func(run tektonv1.PipelineRun) bool { return !run.IsDone() }) {
		return false
	}
	must(ns.List(ctx, &taskRuns, client.InNamespace(ns.name)))
	return !slices.ContainsFunc(taskRuns.Items, func(taskRun tektonv1.TaskRun) bool { return !taskRun.IsDone() })
}

// followLogs starts "kueuectl logs -f", and returns a check that it has ended well.
func (ns *namespace) followLogs(run string) (expectEnd func() string) {
	ginkgo.GinkgoHelper()
	var output strings.Builder
	cmd := ns.kueuectl("logs", "pipelinerun", run, "--follow", "--cache-dir", filepath.Join(ns.Dir, "cache"))
	cmd.Stdout, cmd.Stderr = &output, &output
	must(cmd.Start())
	ended := make(chan error, 1)
	go func() { ended <- cmd.Wait() }()
	ginkgo.DeferCleanup(func() { _ = cmd.Process.Kill() })
	return func() string {
		ginkgo.GinkgoHelper()
		var err error
		gomega.Eventually(ended).Should(gomega.Receive(&err), "kueuectl still follows the logs of %s", run)
		gomega.Expect(err).NotTo(gomega.HaveOccurred(), output.String())
		return output.String()
	}
}

// machineState is what a node could change on the machine.
func machineState() (state []string) {
	ginkgo.GinkgoHelper()
	for _, file := range []string{"self/mountinfo", "sys/vm/overcommit_memory", "sys/kernel/panic", "sys/kernel/panic_on_oops", "sys/kernel/hostname", "sys/net/ipv4/ip_forward"} {
		content, err := os.ReadFile("/proc/" + file)
		must(err)
		state = append(state, string(content))
	}
	interfaces, err := net.Interfaces()
	must(err)
	paths, err := filepath.Glob("/*/*/kubelet")
	must(err)
	return append(append(state, paths...), strconv.Itoa(len(interfaces)))
}

var _ = ginkgo.Describe("The real node", realNode, func() {
	ginkgo.It("runs a container, reaches only the API server, changes nothing on the machine, and goes when its folder does", inCI, func() {
		before, dir := machineState(), filepath.Join(ginkgo.GinkgoT().TempDir(), "a sandbox")
		gomega.Expect(command("sandbox", "up", "--real-node", "--without-tekton", "--dir", dir, "--owner-pid", strconv.Itoa(os.Getpid()))).To(gomega.ContainSubstring("real node"))
		box, err := sandbox.Open(dir)
		must(err)
		c, err := box.Client()
		must(err)
		ns := &namespace{cluster: &cluster{Sandbox: box, Client: c}, name: "default"}
		probe := fmt.Sprintf("ip route; nc -w 2 %s 443 </dev/null && echo reaches the API server; touch /machine/probe", node.APIServerAddress)
		ns.create(&corev1.Pod{ObjectMeta: ns.meta("probe"), Spec: corev1.PodSpec{
			RestartPolicy: corev1.RestartPolicyNever, HostNetwork: true,
			Containers: []corev1.Container{{Name: "probe", Image: node.BusyboxImage, Command: []string{"sh", "-c", probe}, VolumeMounts: []corev1.VolumeMount{{Name: "etc", MountPath: "/machine"}}}},
			Volumes:    []corev1.Volume{{Name: "etc", VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/etc"}}}},
		}})
		gomega.Eventually(ns.kubectl).WithArguments("logs", "probe").WithPolling(time.Second).Should(gomega.And(
			gomega.ContainSubstring("reaches the API server"), gomega.ContainSubstring("Read-only file system"), gomega.Not(gomega.ContainSubstring("default via")),
		))
		gomega.Expect(machineState()).To(gomega.Equal(before))

		// The kubelet may write a file meanwhile.
		gomega.Eventually(os.RemoveAll).WithArguments(dir).Should(gomega.Succeed())
		gomega.Eventually(processesIn).WithArguments(dir).Should(gomega.BeEmpty())
		// A cgroup cannot be removed while it has a process.
		for _, cgroup := range box.Node.Cgroups {
			gomega.Expect(cgroup.Dir).NotTo(gomega.BeADirectory())
		}
		gomega.Expect(machineState()).To(gomega.Equal(before))
	})

	ginkgo.It("runs the demo", func() {
		output, err := command("demo", "-real-node", "-runs=6")
		gomega.Expect(err).NotTo(gomega.HaveOccurred(), output)
		for _, want := range []string{"3 of 6 runs succeeded", "StepOOM", "CreateContainerConfigError", "never exceeded the quota", "No quota is left reserved"} {
			gomega.Expect(output).To(gomega.ContainSubstring(want))
		}
	})
})
