package diagnosis

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	utiltesting "sigs.k8s.io/kueue/pkg/util/testing"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func podSet(name string, count, initial int32, requests string) kueue.PodSet {
	return kueue.PodSet{
		Name: kueue.PodSetReference(name), Count: count, InitialCount: &initial,
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: testingrun.Requests(requests)}}}},
	}
}

func TestOfRun(t *testing.T) {
	gpu := func(_ *Queue, wl *kueue.Workload) { wl.Spec.PodSets[1] = podSet("build", 1, 1, "example.com/gpu=1") }
	for name, tc := range map[string]struct {
		change func(*Queue, *kueue.Workload)
		kind   Kind
		says   string
	}{
		"it fits":          {func(*Queue, *kueue.Workload) {}, Quota, "Waiting for quota in LocalQueue lq"},
		"no label":         {func(_ *Queue, wl *kueue.Workload) { wl.Spec.QueueName = "" }, MissingQueue, "names no queue"},
		"no LocalQueue":    {func(q *Queue, _ *kueue.Workload) { *q = Queue{} }, MissingQueue, "LocalQueue lq doesn't exist"},
		"no ClusterQueue":  {func(q *Queue, _ *kueue.Workload) { q.Cluster = nil }, MissingQueue, "ClusterQueue cq"},
		"stopped":          {func(q *Queue, _ *kueue.Workload) { q.Local.Spec.StopPolicy = new(kueue.Hold) }, StoppedQueue, "stopPolicy"},
		"other namespaces": {func(q *Queue, _ *kueue.Workload) { q.Cluster.Spec.NamespaceSelector = nil }, InactiveQueue, "does not select namespace ns"},
		"inactive": {func(q *Queue, _ *kueue.Workload) {
			q.Cluster.Status.Conditions = []metav1.Condition{{Type: kueue.ClusterQueueActive, Status: metav1.ConditionFalse, Message: "no flavor"}}
		}, InactiveQueue, "no flavor"},
		"deactivated": {func(_ *Queue, wl *kueue.Workload) { wl.Spec.Active = new(false) }, Deactivated, "spec.active"},
		"not covered": {gpu, NotCovered, `Task "build" requests 1 of example.com/gpu`},
		"excluded": {func(q *Queue, wl *kueue.Workload) {
			gpu(q, wl)
			q.Resources.ExcludeResourcePrefixes = []string{"example.com"}
		}, Quota, ""},
		"transformed": {func(q *Queue, wl *kueue.Workload) {
			gpu(q, wl)
			q.Resources.Transformations = []configapi.ResourceTransformation{{Input: "example.com/gpu"}}
		}, Quota, ""},
		"too large":               {func(_ *Queue, wl *kueue.Workload) { wl.Spec.PodSets[1] = podSet("build", 1, 1, "cpu=5") }, TooLarge, "flavor large allows at most 4"},
		"too large, but not yet":  {func(_ *Queue, wl *kueue.Workload) { wl.Spec.PodSets[1] = podSet("build", 1, 0, "cpu=5") }, Quota, ""},
		"too large all together":  {func(_ *Queue, wl *kueue.Workload) { wl.Spec.PodSets[1].InitialCount = nil }, TooLarge, "reserves 12 of cpu"},
		"the run's own too large": {func(_ *Queue, wl *kueue.Workload) { wl.Spec.PodSets[0] = podSet("own", 1, 1, "cpu=9") }, TooLarge, "The run itself"},
		"large flavor is deselected": {func(_ *Queue, wl *kueue.Workload) {
			wl.Spec.PodSets[1].Template.Spec.NodeSelector = map[string]string{"pool": "small"}
		}, TooLarge, "excludes flavor large"},
		"large flavor is tainted": {func(q *Queue, _ *kueue.Workload) {
			q.Flavors[0].Spec.NodeTaints = []corev1.Taint{{Key: "spot", Effect: corev1.TaintEffectNoSchedule}}
		}, TooLarge, "taint spot"},
	} {
		q := &Queue{
			Local: utiltestingapi.MakeLocalQueue("lq", "ns").ClusterQueue("cq").Obj(),
			Cluster: utiltestingapi.MakeClusterQueue("cq").ResourceGroup(
				*utiltestingapi.MakeFlavorQuotas("small").Resource(corev1.ResourceCPU, "2").Obj(),
				*utiltestingapi.MakeFlavorQuotas("large").Resource(corev1.ResourceCPU, "4").Obj()).Obj(),
			Flavors: []kueue.ResourceFlavor{*utiltestingapi.MakeResourceFlavor("large").NodeLabel("pool", "large").Obj()},
		}
		wl := utiltestingapi.MakeWorkload("wl", "ns").Queue("lq").PodSets(podSet("own", 1, 1, ""), podSet("build", 3, 1, "cpu=4")).Obj()
		tc.change(q, wl)
		if got := OfRun(wl, q); got.Kind != tc.kind || !strings.Contains(got.String(), tc.says) || got.Remedy == "" {
			t.Errorf("%s: got %#v, want %s with %q", name, got, tc.kind, tc.says)
		}
	}
}

func TestCapacityIsTheSchedulers(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		quota := func(hasParent bool) kueue.FlavorQuotas {
			nominal, borrowing, lending := random.IntN(8), "", ""
			if hasParent && random.IntN(2) == 0 {
				borrowing = strconv.Itoa(random.IntN(8))
			}
			if hasParent && random.IntN(2) == 0 {
				lending = strconv.Itoa(random.IntN(nominal + 1))
			}
			return *utiltestingapi.MakeFlavorQuotas("f").Resource(corev1.ResourceCPU, strconv.Itoa(nominal), borrowing, lending).Obj()
		}
		cohort := func(among int) kueue.CohortReference {
			return kueue.CohortReference(fmt.Sprint("c", random.IntN(among)))
		}
		cache, q := schdcache.New(utiltesting.NewFakeClient()), &Queue{}
		cache.AddOrUpdateResourceFlavor(logr.Discard(), utiltestingapi.MakeResourceFlavor("f").Obj())
		for i := range 4 {
			wrapper := utiltestingapi.MakeCohort(kueue.CohortReference(fmt.Sprint("c", i))).ResourceGroup(quota(i > 0))
			if i > 0 {
				wrapper.Parent(cohort(i))
			}
			q.Cohorts = append(q.Cohorts, *wrapper.Obj())
			q.ClusterQueues = append(q.ClusterQueues, *utiltestingapi.MakeClusterQueue(fmt.Sprint("q", i)).Cohort(cohort(5)).ResourceGroup(quota(true)).Obj())
			if cohortErr, queueErr := cache.AddOrUpdateCohort(&q.Cohorts[i]), cache.AddClusterQueue(t.Context(), &q.ClusterQueues[i]); cohortErr != nil || queueErr != nil {
				t.Fatal(cohortErr, queueErr)
			}
		}
		snapshot, err := cache.Snapshot(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		for i := range q.ClusterQueues {
			q.Cluster = &q.ClusterQueues[i]
			want := snapshot.ClusterQueue(kueue.ClusterQueueReference(q.Cluster.Name)).PotentialAvailable(resources.FlavorResource{Flavor: "f", Resource: corev1.ResourceCPU})
			if got := q.Capacity("f", corev1.ResourceCPU); got.MilliValue() != want.Int64() {
				t.Errorf("seed %d, %s: got %s, want %dm", seed, q.Cluster.Name, &got, want.Int64())
			}
		}
	}
}
