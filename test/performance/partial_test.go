package performance

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/onsi/gomega"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/test/harness"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

// besideStock starts two sandboxes without Tekton: one with our manager and the gate on, and one with stock Kueue.
func besideStock(b *testing.B, frameworks string) (ours, stock *bench) {
	b.Helper()
	start := func(manager string) *bench {
		// With a rate limit, both would admit at that rate.
		config := "{integrations: {frameworks: [" + frameworks + "]}, clientConnection: {qps: 10000, burst: 10000}}"
		t := startSandbox(b, sandbox.Options{Kueue: manager, WithoutTekton: true}, config)
		t.must(t.Create(b.Context(), utiltestingapi.MakeResourceFlavor("any").Obj()))
		return t
	}
	return start(""), start(filepath.Join(harness.Root(), "bin", "stock-kueue"))
}

func (t *bench) createQueue(name string, cohort kueue.CohortReference, cpus int) *kueue.ClusterQueue {
	queue := utiltestingapi.MakeClusterQueue(name).Cohort(cohort).
		ResourceGroup(*utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, fmt.Sprint(cpus)).Obj()).
		Preemption(kueue.ClusterQueuePreemption{ReclaimWithinCohort: kueue.PreemptionPolicyAny}).Obj()
	t.must(t.Create(t.Context(), queue))
	t.must(t.Create(t.Context(), utiltestingapi.MakeLocalQueue(name, namespace).ClusterQueue(name).Obj()))
	return queue
}

func (t *bench) createWorkloads(queue string, count int) {
	var group errgroup.Group
	group.SetLimit(4)
	for i := range count {
		group.Go(func() error {
			return t.Create(t.Context(), utiltestingapi.MakeWorkload(fmt.Sprint(queue, "-", i), namespace).Queue(kueue.LocalQueueName(queue)).Request(corev1.ResourceCPU, "1").Obj())
		})
	}
	t.must(group.Wait())
}

// admitBacklog times the admission of Workloads that all wait until their queue gets quota.
func (t *bench) admitBacklog(name string, size int) time.Duration {
	queue := t.createQueue(name, "", 0)
	t.createWorkloads(name, size)
	last := utiltestingapi.MakeWorkload(name, namespace).Queue(kueue.LocalQueueName(name)).Priority(-1).Request(corev1.ResourceCPU, "1").Obj()
	t.must(t.Create(t.Context(), last))
	status := func() (kueue.ClusterQueueStatus, error) {
		err := t.Get(t.Context(), client.ObjectKeyFromObject(queue), queue)
		return queue.Status, err
	}
	t.Eventually(status, time.Minute, 100*time.Millisecond).Should(gomega.HaveField("PendingWorkloads", gomega.BeEquivalentTo(size+1)))
	time.Sleep(2 * time.Second)
	const patch = `[{"op":"replace","path":"/spec/resourceGroups/0/flavors/0/resources/0/nominalQuota","value":%d}]`
	start := time.Now()
	t.must(t.Patch(t.Context(), queue, client.RawPatch(types.JSONPatchType, fmt.Appendf(nil, patch, size+1))))
	// The queue's own status is updated only once a second.
	t.Eventually(func() (*kueue.Admission, error) {
		err := t.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: name}, last)
		return last.Status.Admission, err
	}, 5*time.Minute, 25*time.Millisecond).ShouldNot(gomega.BeNil())
	elapsed := time.Since(start)
	t.Eventually(status, time.Minute, 100*time.Millisecond).Should(gomega.HaveField("AdmittedWorkloads", gomega.BeEquivalentTo(size+1)))
	time.Sleep(time.Second)
	return elapsed
}

// BenchmarkThroughput admits rigid Workloads, in rounds that alternate between the managers.
func BenchmarkThroughput(b *testing.B) {
	const rounds, size = 5, 300
	ours, stock := besideStock(b, "batch/job")
	times := map[*bench][]time.Duration{}
	for round := range rounds {
		for _, t := range []*bench{ours, stock} {
			times[t] = append(times[t], t.admitBacklog(fmt.Sprint("round", round), size))
		}
	}
	b.Logf("ours %v, stock %v", times[ours], times[stock])
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(size/medianMillis(times[stock])*1000, "stock-admissions/s")
	ours.report(medianMillis(times[ours])/medianMillis(times[stock]), "x-stock-time", 1.05)
}

const borrowers, podsEach = 2, 20

func job(name string, queue kueue.LocalQueueName, pods int32) *testingjob.JobWrapper {
	return testingjob.MakeJob(name, namespace).Queue(queue).Parallelism(pods).Completions(pods).BackoffLimit(1000).Request(corev1.ResourceCPU, "1")
}

// borrowingJob runs Pods of 30 s, one after another.
func borrowingJob(name string) client.Object {
	return job(name, "borrower", podsEach).Completions(1000).PodAnnotation(sandbox.DurationAnnotation, "30s").Obj()
}

// borrowingRayJob has workers that run until they are stopped. Its other Pods request nothing.
func borrowingRayJob(name string) client.Object {
	free := corev1.PodTemplateSpec{Spec: corev1.PodSpec{RestartPolicy: corev1.RestartPolicyNever, Containers: []corev1.Container{{Name: "ray", Image: "ray"}}}}
	worker := free.DeepCopy()
	worker.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1")}
	return &rayv1.RayJob{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{constants.QueueLabel: "borrower"}},
		Spec: rayv1.RayJobSpec{Entrypoint: "work", ShutdownAfterJobFinishes: true, SubmitterPodTemplate: &free, RayClusterSpec: &rayv1.RayClusterSpec{
			HeadGroupSpec:    rayv1.HeadGroupSpec{RayStartParams: map[string]string{}, Template: free},
			WorkerGroupSpecs: []rayv1.WorkerGroupSpec{{GroupName: "workers", Replicas: new(int32(podsEach)), RayStartParams: map[string]string{}, Template: *worker}},
		}},
	}
}

// destroyedWork has an owner reclaim 1 to 4 of 40 CPUs, eight times, from two borrowers that each run 20 Pods of 1 CPU.
// It returns for how many seconds, in all, those of the Pods that were stopped had run.
func (t *bench) destroyedWork(borrower func(name string) client.Object) (seconds float64) {
	const reclaims = 8
	t.must(rayv1.AddToScheme(t.Scheme()))
	t.createQueue("owner", "all", borrowers*podsEach)
	t.createQueue("borrower", "all", 0)
	config, err := t.box.RESTConfig()
	t.must(err)
	meter, err := audit.Watch(t.Context(), config, namespace)
	t.must(err)
	for i := range borrowers {
		object := borrower(fmt.Sprint("borrower", i))
		object.SetAnnotations(map[string]string{elasticapi.PartialPreemptionAnnotation: "true"})
		t.must(t.Create(t.Context(), object))
	}
	random := rand.New(rand.NewPCG(1, 0))
	var owners []*batchv1.Job
	// By the clock, so that neither manager's pace changes the stream.
	next := time.Now()
	for i := range reclaims {
		next = next.Add(time.Duration(8000+random.IntN(4000)) * time.Millisecond)
		time.Sleep(time.Until(next))
		owners = append(owners, job(fmt.Sprint("owner", i), "owner", 1+random.Int32N(4)).PodAnnotation(sandbox.DurationAnnotation, "1s").Obj())
		t.must(t.Create(t.Context(), owners[i]))
	}
	for _, owner := range owners {
		t.Eventually(func() (batchv1.JobStatus, error) {
			err := t.Get(t.Context(), client.ObjectKeyFromObject(owner), owner)
			return owner.Status, err
		}, time.Minute, 100*time.Millisecond).Should(gomega.HaveField("CompletionTime", gomega.Not(gomega.BeNil())))
	}
	time.Sleep(3 * time.Second)
	for _, pod := range slices.DeleteFunc(meter.Pods(), func(pod audit.Pod) bool {
		return pod.DeletionTimestamp == nil || pod.Ended.IsZero() || len(pod.Requests()) == 0
	}) {
		seconds += pod.Ended.Sub(pod.Schedulable).Seconds()
	}
	return seconds
}

// BenchmarkDestroyedWork gives both managers the same seeded stream of reclaims.
func BenchmarkDestroyedWork(b *testing.B) { benchmarkDestroyedWork(b, "batch/job", borrowingJob) }

func BenchmarkDestroyedWorkInRayJobs(b *testing.B) {
	benchmarkDestroyedWork(b, "batch/job, ray.io/rayjob", borrowingRayJob)
}

func benchmarkDestroyedWork(b *testing.B, frameworks string, borrower func(name string) client.Object) {
	b.Helper()
	ours, stock := besideStock(b, frameworks)
	withStock, withOurs := stock.destroyedWork(borrower), ours.destroyedWork(borrower)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(withStock, "stock-Pod-seconds")
	b.ReportMetric(withOurs, "Pod-seconds")
	ours.report(withOurs/withStock, "x-stock", 0.2)
}
