package e2e

import (
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// ctl runs kueuectl in the namespace.
func (ns *namespace) ctl(args ...string) (string, error) {
	return command("kueuectl", append(args, "--kubeconfig", ns.Kubeconfig(), "--cache-dir", ns.Dir+"/cache", "--namespace", ns.name)...)
}

func (ns *namespace) createPipeline(name string, tasks ...*testingrun.TaskWrapper) {
	ginkgo.GinkgoHelper()
	ns.create(&tektonv1.Pipeline{ObjectMeta: ns.meta(name), Spec: tektonv1.PipelineSpec{Tasks: testingrun.Tasks(tasks...)}})
}

func (ns *namespace) expectExplained(run *tektonv1.PipelineRun, patterns ...string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func(g gomega.Gomega) {
		output, err := ns.ctl("explain", "pipelinerun", run.Name)
		g.Expect(err).NotTo(gomega.HaveOccurred(), output)
		for _, pattern := range patterns {
			g.Expect(output).To(gomega.MatchRegexp(pattern))
		}
	}).WithPolling(300 * time.Millisecond).Should(gomega.Succeed())
}

// waitEvents returns Kueue's events about the run's waits, each as often as it was recorded.
func (ns *namespace) waitEvents(run *tektonv1.PipelineRun) []string {
	ginkgo.GinkgoHelper()
	var list corev1.EventList
	must(ns.List(ctx, &list, client.InNamespace(ns.name), client.MatchingFields{"involvedObject.name": run.Name}))
	var events []string
	for _, event := range list.Items {
		if !strings.HasPrefix(event.Action, event.Reason+"-") {
			continue
		}
		if events = append(events, event.Message); event.Series != nil {
			events = append(events, slices.Repeat([]string{event.Message}, int(event.Series.Count)-1)...)
		}
	}
	return events
}

var _ = ginkgo.Describe("A run that waits", func() {
	var ns *namespace
	ginkgo.BeforeEach(func() { ns = shared.newNamespace() })

	ginkgo.It("has its cause said once, in an event and by kueuectl, whatever else happens", func() {
		ns.queue("cpu=2")
		stopped := ns.clusterQueue(flavorQuota(anyFlavor, "cpu=2"))
		stopped.Name += "-stopped"
		stoppedQueue := ns.createQueue("stopped", stopped)
		ns.update(stoppedQueue, func() { stoppedQueue.Spec.StopPolicy = new(kueue.Hold) })
		cases := []struct {
			run         *testingrun.RunWrapper
			kind, cause string
		}{
			{ns.run("no-queue", task("a", "cpu=1")).Queue("nowhere"), "MissingQueue", "LocalQueue nowhere doesn't exist"},
			{ns.run("no-task", testingrun.MakeTaskRef("a", "absent")), "MissingReference", `Task "absent" not found`},
			{ns.run("memory", task("a", "cpu=1 memory=1Gi")), "NotCovered", `Task "a" requests 1Gi of memory, which ClusterQueue ` + ns.name + " does not cover"},
			{ns.run("large", task("a", "cpu=1"), task("big", "cpu=3")), "TooLarge", `Task "big" can never fit .* 3 of cpu .* at most 2`},
			// The scheduler never looks at a second run of the same size.
			{ns.run("large-too", task("a", "cpu=1"), task("big", "cpu=3")), "TooLarge", `Task "big" can never fit`},
			{ns.run("sum", task("a", "cpu=2"), task("b", "cpu=2")).Reservation(tekton.AllTasks), "TooLarge", "reserves 4 of cpu at once"},
			{ns.run("stopped", task("a", "cpu=1")).Queue("stopped"), "StoppedQueue", "because it is stopped"},
		}
		for _, c := range cases {
			ns.submit(c.run)
		}
		for _, c := range cases {
			gomega.Eventually(ns.waitEvents).WithArguments(c.run.Obj()).Should(gomega.ContainElement(gomega.MatchRegexp(c.cause)))
			ns.expectExplained(c.run.Obj(), "Waits: +.*"+c.cause, `To unblock: +\w`)
			gomega.Expect(ns.ctl("list", "pipelinerun", "-o", "wide")).To(gomega.MatchRegexp(`(?m)^%s .* %s .*%s`, c.run.Name, c.kind, c.cause))
		}

		ginkgo.By("moving quota, and restarting the manager")
		ns.expectSuccess(ns.submit(ns.quickRun("passing", task("a", "cpu=1"), task("b", "cpu=2").After("a"))))
		ns.restartKueue("")
		ns.expectSuccess(ns.submit(ns.quickRun("later", task("a", "cpu=1"))))
		ns.expectMetric("kueue_pipelinerun_waiting_runs", `cause="TooLarge"`, 3)
		for _, c := range cases {
			gomega.Expect(ns.waitEvents(c.run.Obj())).To(gomega.HaveLen(1), c.run.Name)
		}
	})

	ginkgo.It("is explained task by task, with its place in line and who preempted it", func() {
		ns.queue("cpu=3")
		each := task("each", "cpu=1").WithMatrix(testingrun.ArrayParam("n", "1", "2")).After("first")
		run := ns.submit(ns.run("run", task("first", "cpu=1"), task("never", "cpu=1").Never(), each, task("steady", "cpu=1").After("first"),
			task("next", "cpu=2").After("steady"), task("last", "cpu=1").After("next", "each")).
			Reservation(tekton.OnDemand).Annotation(tekton.InterruptibleTasksAnnotation, "each"))
		ns.finish(run, "first")
		ns.awaitLive("run", 3)
		ns.submit(ns.run("second", task("a", "cpu=3")))
		time.Sleep(time.Second)
		third := ns.submit(ns.run("third", task("a", "cpu=3")))
		ns.expectExplained(run, "State: +Running", "Holds: +cpu=3", "first +done", "never +skipped", "each +running +cpu=1 +2 running", "last +not due")
		ns.expectExplained(third, "State: +Queued", "Place in line: +2")
		gomega.Expect(ns.ctl("explain", "pr", "third", "-o", "jsonpath={.position} {.waits[0].kind}")).To(gomega.Equal("2 Quota"))
		gomega.Expect(ns.ctl("list", "pipelineruns", "--no-headers")).To(gomega.MatchRegexp(`^run +queue +Running .*\nsecond +queue +Queued +1 +Quota .*\nthird .*\n$`))
		gomega.Expect(ns.ctl("list", "pr", "-o", "name", "--field-selector", "metadata.name=third")).To(gomega.Equal("pipelinerun.tekton.dev/third\n"))
		gomega.Expect(ns.ctl("list", "pr", "-A", "-l", "kueue.x-k8s.io/queue-name=queue")).To(gomega.MatchRegexp(`^NAMESPACE +NAME(?s:.*)%s +third`, ns.name))
		gomega.Expect(ns.ctl("list", "pr", "-l", "no=such")).To(gomega.ContainSubstring("No resources found"))
		output, err := ns.ctl("explain", "pipelinerun", "absent")
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(output).To(gomega.ContainSubstring(`"absent" not found`))

		ginkgo.By("interrupting a member")
		ns.awaitOccupant(ns.occupy("1"))
		ns.expectExplained(run, "each +interrupted +cpu=1 +1 interrupted, 1 running, needs cpu=1", "Preempted by: +Job "+ns.name+"/occupant")
		must(ns.DeleteAllOf(ctx, &corev1.Event{}, client.InNamespace(ns.name), client.MatchingFields{"reason": "Interrupted"}))
		ns.expectExplained(run, "each +interrupted")

		ginkgo.By("pausing the run")
		ns.create(ns.job("whole", queueName, 2).WorkloadPriorityClass(ns.highPriority()).Obj())
		ns.expectExplained(run, "State: +Paused", "Preempted by: +Job "+ns.name+"/whole", "steady +running")
		ns.finish(run, "steady")
		ns.expectExplained(run, "State: +Paused", "next +held", "Place in line: +1")
		ns.expectEvent(run, "Paused", "Waiting for quota")
		events := ns.waitEvents(run)
		gomega.Expect(slices.Compact(slices.Sorted(slices.Values(events)))).To(gomega.ConsistOf(events))
	})

	ginkgo.It("says how much a task waits for, to a user who may read only the namespace", func() {
		ns.queue("cpu=3")
		run := ns.submit(ns.run("run", task("a", "cpu=2"), task("b", "cpu=2")))
		ns.expectExplained(run, " waiting +cpu=2 +needs cpu=2", "Waits: +Task .* 2 of cpu")
		gomega.Expect(ns.kubectl("create", "role", "reader", "--verb=get,list", "--resource=pipelineruns.tekton.dev,taskruns.tekton.dev,pods,workloads.kueue.x-k8s.io")).To(gomega.ContainSubstring("created"))
		gomega.Expect(ns.kubectl("create", "rolebinding", "reader", "--role=reader", "--user=reader")).To(gomega.ContainSubstring("created"))
		gomega.Eventually(ns.ctl).WithArguments("explain", "pipelinerun", "run", "--as=reader").Should(gomega.MatchRegexp(`Warning: going on without(?s:.*)needs cpu=2`))
	})
})
