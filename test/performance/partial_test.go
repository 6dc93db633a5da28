package performance

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/test/harness"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

// besideStock starts two sandboxes without Tekton: one with our manager and the gate on, and one with stock Kueue.
func besideStock(b *testing.B) (ours, stock *bench) {
	b.Helper()
	start := func(manager string) *bench {
		// With a rate limit, both would admit at that rate.
		const config = "{integrations: {frameworks: [batch/job]}, clientConnection: {qps: 10000, burst: 10000}}"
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
	ours, stock := besideStock(b)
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

// destroyedWork has an owner reclaim 1 to 4 of 40 CPUs, eight times, from two Jobs that each run 20 Pods of 30 s at a time.
// It returns for how many seconds, in all, the stopped Pods had run.
func (t *bench) destroyedWork() (seconds float64) {
	const jobs, pods, reclaims = 2, 20, 8
	t.createQueue("owner", "all", jobs*pods)
	t.createQueue("borrower", "all", 0)
	config, err := t.box.RESTConfig()
	t.must(err)
	meter, err := audit.Watch(t.Context(), config, namespace)
	t.must(err)
	job := func(name string, queue kueue.LocalQueueName, pods int32) *testingjob.JobWrapper {
		return testingjob.MakeJob(name, namespace).Queue(queue).Parallelism(pods).Completions(pods).BackoffLimit(1000).Request(corev1.ResourceCPU, "1")
	}
	for i := range jobs {
		borrower := job(fmt.Sprint("borrower", i), "borrower", pods).Completions(1000).PodAnnotation(sandbox.DurationAnnotation, "30s")
		t.must(t.Create(t.Context(), borrower.SetAnnotation(elasticapi.PartialPreemptionAnnotation, "true").Obj()))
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
	for _, pod := range slices.DeleteFunc(meter.Pods(), func(pod audit.Pod) bool { return pod.DeletionTimestamp == nil || pod.Ended.IsZero() }) {
		seconds += pod.Ended.Sub(pod.Schedulable).Seconds()
	}
	return seconds
}

// BenchmarkDestroyedWork gives both managers the same seeded stream of reclaims.
func BenchmarkDestroyedWork(b *testing.B) {
	ours, stock := besideStock(b)
	withStock, withOurs := stock.destroyedWork(), ours.destroyedWork()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(withStock, "stock-Pod-seconds")
	b.ReportMetric(withOurs, "Pod-seconds")
	ours.report(withOurs/withStock, "x-stock", 0.2)
}
