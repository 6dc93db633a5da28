package e2e

import (
	"slices"
	"time"

	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/onsi/gomega/types"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

func (ns *namespace) pods(match func(audit.Pod) bool) []audit.Pod {
	return slices.DeleteFunc(ns.meter.Pods(), func(pod audit.Pod) bool { return !match(pod) })
}

// started returns the Pods of a task that were ever allowed onto a node.
func (ns *namespace) started(run *tektonv1.PipelineRun, task string) []audit.Pod {
	return ns.pods(func(pod audit.Pod) bool {
		return pod.Run() == run.Name && pod.Task() == task && !pod.Schedulable.IsZero()
	})
}

// startedTasks returns the task of each Pod of the run that was ever allowed onto a node.
func (ns *namespace) startedTasks(run *tektonv1.PipelineRun) []string {
	var tasks []string
	for _, pod := range ns.meter.Pods() {
		if pod.Run() == run.Name && pod.Task() != "" && !pod.Schedulable.IsZero() {
			tasks = append(tasks, pod.Task())
		}
	}
	return tasks
}

func (ns *namespace) expectNoStart(run *tektonv1.PipelineRun, tasksSoFar ...string) {
	ginkgo.GinkgoHelper()
	gomega.Consistently(ns.startedTasks).WithArguments(run).Should(gomega.ConsistOf(tasksSoFar))
}

func (ns *namespace) awaitPod(match func(audit.Pod) bool) audit.Pod {
	ginkgo.GinkgoHelper()
	var running []audit.Pod
	gomega.Eventually(func() int {
		running = ns.pods(func(pod audit.Pod) bool {
			_, finishing := pod.Annotations[sandbox.DurationAnnotation]
			return match(pod) && pod.Live() && pod.Status.Phase == corev1.PodRunning && !finishing && pod.DeletionTimestamp == nil
		})
		return len(running)
	}).ShouldNot(gomega.BeZero(), "no such Pod is running")
	return running[0]
}

func (ns *namespace) awaitRunning(run *tektonv1.PipelineRun, task string) audit.Pod {
	ginkgo.GinkgoHelper()
	return ns.awaitPod(func(pod audit.Pod) bool { return pod.Run() == run.Name && pod.Task() == task })
}

func (ns *namespace) finishPod(pod audit.Pod, exitCode string) {
	ginkgo.GinkgoHelper()
	must(ns.patch(pod.DeepCopy(), `{"metadata":{"annotations":{%q:"1ms",%q:%q}}}`, sandbox.DurationAnnotation, sandbox.ExitCodeAnnotation, exitCode))
	gomega.Eventually(ns.pods).WithArguments(func(seen audit.Pod) bool { return seen.UID == pod.UID && seen.Live() }).Should(gomega.BeEmpty())
}

// finish waits for each task's Pod in turn, and lets it succeed.
func (ns *namespace) finish(run *tektonv1.PipelineRun, tasks ...string) {
	ginkgo.GinkgoHelper()
	for _, task := range tasks {
		ns.finishPod(ns.awaitRunning(run, task), "0")
	}
}

func (ns *namespace) awaitHeld(run *tektonv1.PipelineRun, task string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() (bool, error) {
		var taskRun tektonv1.TaskRun
		err := ns.Get(ctx, ns.key(run.Name+"-"+task), &taskRun)
		// An older cluster may have only the gate on the Pod, or the refusal of a Pod that has none.
		isOld := ns.Kubernetes != "" || ns.Tekton != ""
		gated := ns.pods(func(pod audit.Pod) bool { return metav1.IsControlledBy(pod, &taskRun) && pod.Schedulable.IsZero() })
		return taskRun.IsPending() || isOld && (len(gated) > 0 || plan.PodWasRefused(&taskRun.Status)), err
	}).Should(gomega.BeTrue())
}

func (ns *namespace) awaitEnd(run *tektonv1.PipelineRun) *apis.Condition {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() (bool, error) {
		err := ns.Get(ctx, ns.key(run.Name), run)
		return run.IsDone(), err
	}).WithTimeout(longTimeout).Should(gomega.BeTrue(), "run %s does not end", run.Name)
	return run.Status.GetCondition(apis.ConditionSucceeded)
}

func (ns *namespace) expectSuccess(runs ...*tektonv1.PipelineRun) {
	ginkgo.GinkgoHelper()
	for _, run := range runs {
		condition := ns.awaitEnd(run)
		gomega.Expect(condition.IsTrue()).To(gomega.BeTrue(), "run %s: %s: %s", run.Name, condition.Reason, condition.Message)
		// The meter's watch may lag behind the run.
		gomega.Eventually(ns.pods).WithArguments(func(pod audit.Pod) bool { return pod.Run() == run.Name && pod.Live() }).Should(gomega.BeEmpty())
	}
}

func (ns *namespace) expectFailure(run *tektonv1.PipelineRun, reason, message string) {
	ginkgo.GinkgoHelper()
	gomega.Expect(ns.awaitEnd(run).IsFalse()).To(gomega.BeTrue(), "run %s does not fail", run.Name)
	// Tekton may give its own words for the same fault first.
	gomega.Eventually(ns.awaitEnd).WithArguments(run).WithTimeout(10 * time.Second).Should(gomega.And(
		gomega.HaveField("Status", corev1.ConditionFalse), gomega.HaveField("Reason", reason), gomega.HaveField("Message", gomega.ContainSubstring(message)),
	))
}

func (ns *namespace) events(run *tektonv1.PipelineRun) ([]string, error) {
	var list corev1.EventList
	err := ns.List(ctx, &list, client.InNamespace(ns.name), client.MatchingFields{"involvedObject.name": run.Name})
	var events []string
	for _, event := range list.Items {
		events = append(events, event.Reason+": "+event.Message)
	}
	return events, err
}

func (ns *namespace) expectEvent(run *tektonv1.PipelineRun, reason, message string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ns.events).WithArguments(run).Should(gomega.ContainElement(gomega.And(gomega.HavePrefix(reason+": "), gomega.ContainSubstring(message))))
}

func (ns *namespace) workloads(options ...client.ListOption) []kueue.Workload {
	ginkgo.GinkgoHelper()
	var list kueue.WorkloadList
	must(ns.List(ctx, &list, append(options, client.InNamespace(ns.name))...))
	return list.Items
}

func (ns *namespace) awaitWorkload(run *tektonv1.PipelineRun, state string, is func(*kueue.Workload) bool) *kueue.Workload {
	ginkgo.GinkgoHelper()
	var found []kueue.Workload
	gomega.Eventually(func() bool {
		found = ns.workloads(client.MatchingLabels{constants.JobUIDLabel: string(run.UID)})
		return len(found) == 1 && is(&found[0])
	}).Should(gomega.BeTrue(), "run %s has no Workload that is %s", run.Name, state)
	return &found[0]
}

func (ns *namespace) workload(run *tektonv1.PipelineRun) *kueue.Workload {
	ginkgo.GinkgoHelper()
	return ns.awaitWorkload(run, "there", func(*kueue.Workload) bool { return true })
}

func (ns *namespace) awaitNoQuota(run *tektonv1.PipelineRun) {
	ginkgo.GinkgoHelper()
	ns.awaitWorkload(run, "without quota", func(wl *kueue.Workload) bool { return !workload.HasQuotaReservation(wl) })
}

// expectReserved waits for the ClusterQueue to count this much CPU as taken.
func (ns *namespace) expectReserved(cpu string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() (string, error) {
		var queue kueue.ClusterQueue
		err := ns.Get(ctx, client.ObjectKey{Name: ns.name}, &queue)
		var total resource.Quantity
		for _, flavor := range queue.Status.FlavorsReservation {
			for _, usage := range flavor.Resources {
				if usage.Name == corev1.ResourceCPU {
					total.Add(usage.Total)
				}
			}
		}
		return total.String(), err
	}).Should(gomega.Equal(cpu))
}

// expectPeak checks the most that the Pods ever asked for at once. Reaching it shows that the quota was also used.
func (ns *namespace) expectPeak(peak string) {
	ginkgo.GinkgoHelper()
	for name, want := range resources(peak) {
		got := ns.meter.Peak()[name]
		gomega.Expect(got.String()).To(gomega.Equal(want.String()), "the peak of %s", name)
	}
}

func (ns *namespace) expectWithin(quota string) {
	ginkgo.GinkgoHelper()
	for name, limit := range resources(quota) {
		peak := ns.meter.Peak()[name]
		gomega.Expect(peak.MilliValue()).To(gomega.BeNumerically("<=", limit.MilliValue()), "the Pods overran the quota of %s", name)
	}
}

// expectNothingLeft waits until nothing in the namespace runs, waits, or holds quota or a finalizer.
func (ns *namespace) expectNothingLeft() {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func(g gomega.Gomega) {
		for _, pod := range ns.meter.Pods() {
			g.Expect(pod.Ended).NotTo(gomega.BeZero(), "Pod %s is left", pod.Name)
		}
		var taskRuns tektonv1.TaskRunList
		g.Expect(ns.List(ctx, &taskRuns, client.InNamespace(ns.name))).To(gomega.Succeed())
		for _, taskRun := range taskRuns.Items {
			g.Expect(taskRun.IsDone()).To(gomega.BeTrue(), "TaskRun %s is left", taskRun.Name)
		}
		for _, wl := range ns.workloads() {
			g.Expect(workloadfinish.IsFinished(&wl) && len(wl.Finalizers) == 0).To(gomega.BeTrue(), "Workload %s is left", wl.Name)
		}
	}).Should(gomega.Succeed())
	ns.expectReserved("0")
}

func podSet(wl *kueue.Workload, name string) *kueue.PodSet {
	ginkgo.GinkgoHelper()
	found := utilpodset.FindPodSetByName(wl.Spec.PodSets, kueue.PodSetReference(name))
	gomega.Expect(found).NotTo(gomega.BeNil(), "there is no PodSet %s", name)
	return found
}

func requestsOf(podSet *kueue.PodSet) corev1.ResourceList {
	return resourcehelper.PodRequests(&corev1.Pod{Spec: podSet.Template.Spec}, resourcehelper.PodResourcesOptions{})
}

func equalResources(want corev1.ResourceList) types.GomegaMatcher {
	return gomega.BeComparableTo(want, cmpopts.EquateEmpty(), cmpopts.IgnoreMapEntries(func(_ corev1.ResourceName, q resource.Quantity) bool { return q.IsZero() }))
}

// expectExactSize checks a run that succeeds against its real Pods, and returns its Workload.
func (ns *namespace) expectExactSize(run *tektonv1.PipelineRun) *kueue.Workload {
	ginkgo.GinkgoHelper()
	ns.expectSuccess(run)
	wl := ns.workload(run)
	tasks := ns.startedTasks(run)
	gomega.Expect(tasks).NotTo(gomega.BeEmpty())
	events, err := ns.events(run)
	must(err)
	gomega.Expect(wl.Annotations).NotTo(gomega.HaveKey(tekton.SizedAtGenerationAnnotation), "a resize has covered for a wrong size: %q", events)
	for _, task := range slices.Compact(slices.Sorted(slices.Values(tasks))) {
		for _, pod := range ns.started(run, task) {
			gomega.Expect(requestsOf(podSet(wl, task))).To(equalResources(pod.Requests()), "task %s", task)
		}
	}
	return wl
}
