package e2e

import (
	"os"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

// This file has what the specs of partial preemption share.

const ownerQueue = "owner"

// lend makes a cohort in which the default queue has nothing, and borrows from an owner that may reclaim.
func (ns *namespace) lend(quota, nothing string) {
	ginkgo.GinkgoHelper()
	owner := ns.clusterQueue(flavorQuota(anyFlavor, quota)).Cohort(kueue.CohortReference(ns.name))
	owner.Name += "-owner"
	ns.createQueue(ownerQueue, owner)
	ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, nothing)).Cohort(kueue.CohortReference(ns.name)))
}

// job starts a Job of 1-CPU Pods that fails with its first failed Pod.
func (ns *namespace) job(name string, queue kueue.LocalQueueName, pods int32) *testingjob.JobWrapper {
	return testingjob.MakeJob(name, ns.name).Queue(queue).Parallelism(pods).Completions(pods).BackoffLimit(0).Request(corev1.ResourceCPU, "1")
}

func (ns *namespace) shrinkable(name string, pods int32) *testingjob.JobWrapper {
	return ns.job(name, queueName, pods).SetAnnotation(elasticapi.PartialPreemptionAnnotation, "true")
}

// start creates a Job and waits for all its Pods to run.
func (ns *namespace) start(wrapper *testingjob.JobWrapper) *batchv1.Job {
	ginkgo.GinkgoHelper()
	ns.create(wrapper.Obj())
	ns.awaitLive(wrapper.Name, int(*wrapper.Spec.Parallelism))
	return wrapper.Obj()
}

// podsOf returns every Pod so far whose name starts with the prefix and a dash.
func (ns *namespace) podsOf(prefix string) []audit.Pod {
	return ns.pods(func(pod audit.Pod) bool { return strings.HasPrefix(pod.Name, prefix+"-") })
}

func (ns *namespace) live(prefix string) []audit.Pod {
	return slices.DeleteFunc(ns.podsOf(prefix), func(pod audit.Pod) bool { return !pod.Live() })
}

func (ns *namespace) awaitLive(prefix string, count int) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(func() []corev1.PodPhase {
		var phases []corev1.PodPhase
		for _, pod := range ns.live(prefix) {
			phases = append(phases, pod.Status.Phase)
		}
		return phases
	}).Should(gomega.ConsistOf(slices.Repeat([]corev1.PodPhase{corev1.PodRunning}, count)), "the Pods of %s", prefix)
}

// expectStopped checks how many Pods were ever told to stop.
func (ns *namespace) expectStopped(prefix string, count int) {
	ginkgo.GinkgoHelper()
	var stopped []string
	for _, pod := range ns.podsOf(prefix) {
		if pod.DeletionTimestamp != nil {
			stopped = append(stopped, pod.Name)
		}
	}
	gomega.Expect(stopped).To(gomega.HaveLen(count), "the stopped Pods of %s", prefix)
}

// endPods lets the live Pods succeed, and does not wait for that.
func (ns *namespace) endPods(prefix string) {
	ginkgo.GinkgoHelper()
	for _, pod := range ns.live(prefix) {
		if _, ending := pod.Annotations[sandbox.DurationAnnotation]; !ending && pod.DeletionTimestamp == nil {
			must(ns.patch(pod.DeepCopy(), `{"metadata":{"annotations":{%q:"1ms"}}}`, sandbox.DurationAnnotation))
		}
	}
}

// complete lets each of a Job's Pods succeed as it comes.
func (ns *namespace) complete(job *batchv1.Job) {
	ginkgo.GinkgoHelper()
	completions := *job.Spec.Completions
	gomega.Eventually(func() (*metav1.Time, error) {
		ns.endPods(job.Name)
		err := ns.Get(ctx, ns.key(job.Name), job)
		return job.Status.CompletionTime, err
	}).ShouldNot(gomega.BeNil(), "Job %s did not complete", job.Name)
	gomega.Expect([]int32{*job.Spec.Completions, job.Status.Succeeded, job.Status.Failed}).To(gomega.Equal([]int32{completions, completions, 0}))
}

func (ns *namespace) topUps() []kueue.Workload {
	return slices.DeleteFunc(ns.workloads(), func(wl kueue.Workload) bool { return !elastic.IsTopUp(&wl) })
}

// restartKueue kills the manager, and starts it with another Configuration.
func (c *cluster) restartKueue(config string) {
	ginkgo.GinkgoHelper()
	must(c.Stop(sandbox.Kueue))
	must(os.WriteFile(c.Config, []byte(config), 0o600))
	must(c.Start(ctx, sandbox.Kueue))
}
