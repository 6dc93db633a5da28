package replay

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/simulation"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/features"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

const second = time.Second

func queueOf(name string, cpus int) *utiltestingapi.ClusterQueueWrapper {
	return utiltestingapi.MakeClusterQueue(name).Cohort("all").ResourceGroup(*utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, fmt.Sprint(cpus)).Obj())
}

func task(name string, cpus, pods int, duration time.Duration, after ...string) simulation.Task {
	podSet := utiltestingapi.MakePodSet("", 1).Request(corev1.ResourceCPU, fmt.Sprint(cpus)).Obj()
	return simulation.Task{Name: name, After: after, Pods: int32(pods), Requests: sizing.Requests(podSet), Duration: duration}
}

func runsOf(work []simulation.Work) (runs []Run) {
	shapes := map[string]*Shape{}
	for _, w := range work {
		run := Run{Queue: kueue.ClusterQueueReference(w.Queue), Pipeline: forecast.Key{Pipeline: w.Pipeline}, Priority: int64(w.Priority), At: w.At}
		podSets := []kueue.PodSet{*utiltestingapi.MakePodSet("run", 1).Obj()}
		podSets[0].Template.Spec.Containers[0].Resources.Requests = w.Requests
		var tasks []sizing.Task
		for _, t := range w.Tasks {
			podSets = append(podSets, *utiltestingapi.MakePodSet(kueue.PodSetReference(t.Name), int(t.Pods)).Request(corev1.ResourceCPU, t.Requests.Cpu().String()).Obj())
			tasks = append(tasks, sizing.Task{PipelineTask: &tektonv1.PipelineTask{Name: t.Name, RunAfter: t.After}})
			run.Tasks = append(run.Tasks, Task{Pods: slices.Repeat([]time.Duration{t.Duration}, int(t.Pods))})
		}
		if shapes[w.Pipeline] == nil {
			sizing.Reserve(podSets, tasks, w.Reservation)
			wl := &kueue.Workload{Spec: kueue.WorkloadSpec{PodSets: podSets}}
			if w.Reservation == tekton.Paced {
				_ = hints.SetPace(wl, &hints.Pace{Largest: sizing.Largest(podSets, sizing.IsOrdinary).Name})
			}
			shapes[w.Pipeline] = &Shape{Workload: wl, Graph: sizing.Graph(tasks)}
		}
		run.Shape = shapes[w.Pipeline]
		runs = append(runs, run)
	}
	return runs
}

func play(t *testing.T, queues []kueue.ClusterQueue, shortestFirst bool, runs []Run) []Outcome {
	t.Helper()
	cluster, err := NewCluster(t.Context(), &Queues{ClusterQueues: queues})
	if err != nil {
		t.Fatal(err)
	}
	cluster.Latency, cluster.ShortestFirst = Latency{}, shortestFirst
	return Play(cluster, runs)
}

func TestWhenRunsStartAndEnd(t *testing.T) {
	work := func(name string, reservation tekton.Reservation, tasks ...simulation.Task) simulation.Work {
		return simulation.Work{Pipeline: name, Queue: "own", Reservation: reservation, Tasks: tasks}
	}
	one := func(cpus int, reservation tekton.Reservation) simulation.Work {
		return work(fmt.Sprint(cpus), reservation, task("a", cpus, 1, 10*second))
	}
	chain := func(reservation tekton.Reservation) simulation.Work {
		return work("chain", reservation, task("a", 1, 1, 10*second), task("b", 3, 1, 10*second, "a"))
	}
	urgent, keeps := one(4, tekton.AllTasks), one(3, tekton.OnDemand)
	urgent.Priority, keeps.Requests = 1, task("", 1, 0, 0).Requests
	own := []kueue.ClusterQueue{*queueOf("own", 4).Obj()}
	for name, tc := range map[string]struct {
		queues []kueue.ClusterQueue
		work   []simulation.Work
		edit   func([]Run)
		want   string
	}{
		"AllTasks gives back task by task": {own, []simulation.Work{chain(tekton.AllTasks), one(1, tekton.AllTasks)}, nil, "0s-20s 10s-20s"},
		"LargestTask lends its quota":      {own, []simulation.Work{chain(tekton.LargestTask), one(1, tekton.AllTasks)}, nil, "0s-20s 0s-10s"},
		"a small run passes":               {own, []simulation.Work{one(3, tekton.AllTasks), one(3, tekton.AllTasks), one(1, tekton.AllTasks)}, nil, "0s-10s 10s-20s 0s-10s"},
		"but not under StrictFIFO": {
			[]kueue.ClusterQueue{*queueOf("own", 4).QueueingStrategy(kueue.StrictFIFO).Obj()},
			[]simulation.Work{one(3, tekton.AllTasks), one(3, tekton.AllTasks), one(1, tekton.AllTasks)}, nil, "0s-10s 10s-20s 10s-20s",
		},
		"a higher priority":     {own, []simulation.Work{one(1, tekton.AllTasks), urgent}, nil, "10s-20s 0s-10s"},
		"borrowing":             {append(own, *queueOf("lender", 2).Obj()), []simulation.Work{one(3, tekton.Paced), one(3, tekton.Paced), one(3, tekton.Paced)}, nil, "0s-10s 0s-10s 10s-20s"},
		"too large":             {own, []simulation.Work{one(5, tekton.Paced), one(1, tekton.Paced)}, nil, "-1ns--1ns 0s-10s"},
		"a matrix in waves":     {own, []simulation.Work{work("m", tekton.Paced, task("a", 2, 5, 10*second))}, nil, "0s-30s"},
		"idle runs are no trap": {own, []simulation.Work{keeps, keeps, keeps}, nil, "0s-10s 10s-20s 20s-30s"},
		"a run that is under way": {own, []simulation.Work{one(4, tekton.Paced), chain(tekton.Paced)}, func(runs []Run) {
			runs[1].Admitted, runs[1].Tasks = true, []Task{{}, {Pods: []time.Duration{4 * second}, Running: 1}}
		}, "4s-14s 0s-4s"},
		"a run that waits for an approval": {own, []simulation.Work{chain(tekton.Paced), one(4, tekton.Paced)}, func(runs []Run) {
			runs[0].Tasks[1].Delay, runs[0].Tail = time.Minute, second
		}, "0s-1m21s 10s-20s"},
	} {
		t.Run(name, func(t *testing.T) {
			runs := runsOf(tc.work)
			if tc.edit != nil {
				tc.edit(runs)
			}
			var got []string
			for _, outcome := range play(t, tc.queues, false, runs) {
				got = append(got, fmt.Sprint(outcome.Started, "-", outcome.Ended))
			}
			gomega.NewWithT(t).Expect(strings.Join(got, " ")).To(gomega.Equal(tc.want))
		})
	}
}

// randomBurst returns more work than its queues can do at once.
func randomBurst(seed uint64, reservation tekton.Reservation) *simulation.Scenario {
	random := rand.New(rand.NewPCG(seed, 0))
	s := &simulation.Scenario{Limit: 24 * time.Hour, ShortestFirst: seed%4 == 3}
	for i := range 1 + random.IntN(2) {
		s.Queues = append(s.Queues, *queueOf(fmt.Sprint("queue-", i), 8+random.IntN(5)).Obj())
	}
	var pipelines [][]simulation.Task
	for range 3 {
		var tasks []simulation.Task
		for i := range 2 + random.IntN(3) {
			t := task(fmt.Sprint("t", i), 1+random.IntN(2), 1+random.IntN(4)/3, time.Duration(20+random.IntN(60))*second)
			if i > 0 {
				t.After = []string{fmt.Sprint("t", random.IntN(i))}
			}
			if reservation == tekton.AllTasks {
				t.Pods = 1
			}
			tasks = append(tasks, t)
		}
		pipelines = append(pipelines, tasks)
	}
	for i := range 40 {
		kind := random.IntN(len(pipelines))
		s.Work = append(s.Work, simulation.Work{
			Name: fmt.Sprint("run-", i), Pipeline: fmt.Sprint(kind), Queue: s.Queues[random.IntN(len(s.Queues))].Name, At: time.Duration(2*i) * second,
			Priority: int32(random.IntN(8) / 7), Reservation: reservation, Tasks: pipelines[kind],
		})
	}
	return s
}

func TestItAgreesWithTheScheduler(t *testing.T) {
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	for _, reservation := range []tekton.Reservation{tekton.Paced, tekton.AllTasks, tekton.LargestTask, tekton.OnDemand} {
		for seed := range uint64(4) {
			scenario := randomBurst(seed, reservation)
			truth, err := simulation.Play(t.Context(), scenario)
			if err != nil {
				t.Fatal(err)
			}
			var total, stay [2]float64
			for i, outcome := range play(t, scenario.Queues, scenario.ShortestFirst, runsOf(scenario.Work)) {
				for side, ended := range []time.Duration{truth.Work[i].Ended, outcome.Ended} {
					total[side], stay[side] = max(total[side], ended.Seconds()), stay[side]+(ended-scenario.Work[i].At).Seconds()
				}
			}
			offTotal, offStay := total[1]/total[0]-1, stay[1]/stay[0]-1
			t.Logf("%s, seed %d: the total time is %+.1f%% off, and the mean time to a run's end %+.1f%%", reservation, seed, 100*offTotal, 100*offStay)
			if max(math.Abs(offTotal), math.Abs(offStay)) > 0.15 {
				t.Fail()
			}
		}
	}
}

func TestPodsStayWithinTheQuota(t *testing.T) {
	for seed := range uint64(200) {
		scenario := randomBurst(seed, []tekton.Reservation{tekton.Paced, tekton.AllTasks, tekton.LargestTask, tekton.OnDemand}[seed/4%4])
		var quota int64
		for _, queue := range scenario.Queues {
			quota += queue.Spec.ResourceGroups[0].Flavors[0].Resources[0].NominalQuota.Value()
		}
		requested := make([]int64, 2*time.Hour/second)
		for i, outcome := range play(t, scenario.Queues, scenario.ShortestFirst, runsOf(scenario.Work)) {
			var pods int32
			for _, task := range scenario.Work[i].Tasks {
				pods += task.Pods
			}
			if outcome.Ended == Never || len(outcome.Pods) != int(pods) {
				t.Fatalf("seed %d: run %d has %d Pods, and its outcome is %+v", seed, i, pods, outcome)
			}
			for _, pod := range outcome.Pods {
				for at := pod.From; at < pod.To; at += second {
					requested[at/second] += scenario.Work[i].Tasks[pod.Task].Requests.Cpu().Value()
				}
			}
		}
		if peak := slices.Max(requested); peak > quota {
			t.Errorf("seed %d: the Pods request %d CPUs of %d", seed, peak, quota)
		}
	}
}
