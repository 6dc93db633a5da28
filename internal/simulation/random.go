package simulation

import (
	"fmt"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
)

// LongestPod is how long a task or a job of a random scenario may take.
const LongestPod = 8 * time.Second

type generator struct {
	*rand.Rand
	Scenario
	flavors   []kueue.ResourceFlavorReference
	resources []corev1.ResourceName
}

// Random returns a small, crowded scenario in which each Pod fits its queue. Every edit is undone later, so all its work can finish.
func Random(seed uint64) *Scenario {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), Scenario: Scenario{Limit: time.Hour}, resources: []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}}
	g.FairSharing, g.flavors = g.chance(3), pick(g, []kueue.ResourceFlavorReference{"a"}, []kueue.ResourceFlavorReference{"a"}, []kueue.ResourceFlavorReference{"a", "b"})
	g.addQueues()
	for i := range 2 + g.IntN(3) {
		queue := &g.Queues[g.IntN(len(g.Queues))]
		work := g.run(queue, 2)
		work.Name, work.Queue, work.At, work.Priority = fmt.Sprint("run", i), queue.Name, g.seconds(0, 5), pick[int32](g, 0, 0, 0, 0, 100)
		g.Work = append(g.Work, work)
	}
	for i := range pick(g, 0, 1, 1, 1, 2) {
		small := Work{Name: fmt.Sprint("stream", i), Queue: g.Queues[g.IntN(len(g.Queues))].Name, At: g.seconds(6, 8), Requests: amounts(1, g.Int64N(2)), Duration: g.seconds(5, 8)}
		if g.chance(2) {
			small.Tasks = []Task{{Name: "small", Pods: pick[int32](g, 1, 1, 3), Requests: small.Requests, Duration: small.Duration}}
			small.Requests, small.Reservation = nil, pick(g, tekton.LargestTask, tekton.OnDemand, tekton.Paced)
		}
		g.Streams = append(g.Streams, Stream{Work: small, Every: g.seconds(2, 3), Until: 80 * time.Second})
	}
	if g.chance(3) {
		g.addEdit(&g.Queues[g.IntN(len(g.Queues))])
	}
	return &g.Scenario
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g *generator) chance(oneIn int) bool { return g.IntN(oneIn) == 0 }

func (g *generator) seconds(least, most int) time.Duration {
	return time.Duration(least+g.IntN(most-least+1)) * time.Second
}

func quantity(amount int64) *resource.Quantity {
	return resource.NewQuantity(amount, resource.DecimalSI)
}

func amounts(cpu, memory int64) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: *quantity(cpu), corev1.ResourceMemory: *quantity(memory)}
}

func (g *generator) quotas(nominal int64, withLimits bool) kueue.ResourceGroup {
	group := kueue.ResourceGroup{CoveredResources: g.resources}
	for _, flavor := range g.flavors {
		quotas := kueue.FlavorQuotas{Name: flavor}
		for _, name := range g.resources {
			quota := kueue.ResourceQuota{Name: name, NominalQuota: *quantity(nominal)}
			if withLimits && g.chance(6) {
				quota.BorrowingLimit = quantity(2 + g.Int64N(2))
			}
			if withLimits && nominal > 0 && g.chance(6) {
				quota.LendingLimit = quantity(g.Int64N(nominal))
			}
			quotas.Resources = append(quotas.Resources, quota)
		}
		group.Flavors = append(group.Flavors, quotas)
	}
	return group
}

func (g *generator) addQueues() {
	count, onlyBorrow := pick(g, 1, 2, 2, 3), g.chance(3)
	cohort := func(name string, parent kueue.CohortReference, nominal int64) {
		g.Cohorts = append(g.Cohorts, kueue.Cohort{
			ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: kueue.CohortSpec{ParentName: parent, ResourceGroups: []kueue.ResourceGroup{g.quotas(nominal, false)}},
		})
	}
	if count > 1 {
		if cohort("root", "", map[bool]int64{false: g.Int64N(2), true: 4 + g.Int64N(3)}[onlyBorrow]); g.chance(3) {
			cohort("branch", "root", 0)
		}
	}
	for i := range count {
		nominal := pick[int64](g, 2, 3, 4, 6)
		spec := kueue.ClusterQueueSpec{
			NamespaceSelector: &metav1.LabelSelector{}, QueueingStrategy: pick(g, kueue.BestEffortFIFO, kueue.BestEffortFIFO, kueue.StrictFIFO),
			Preemption: &kueue.ClusterQueuePreemption{
				WithinClusterQueue:  pick(g, kueue.PreemptionPolicyNever, kueue.PreemptionPolicyLowerPriority, kueue.PreemptionPolicyLowerOrNewerEqualPriority),
				ReclaimWithinCohort: pick(g, kueue.PreemptionPolicyNever, kueue.PreemptionPolicyNever, kueue.PreemptionPolicyLowerPriority, kueue.PreemptionPolicyAny),
			},
		}
		if spec.Preemption.ReclaimWithinCohort != kueue.PreemptionPolicyNever && !g.FairSharing && g.chance(2) {
			spec.Preemption.BorrowWithinCohort = &kueue.BorrowWithinCohort{Policy: kueue.BorrowWithinCohortPolicyLowerPriority}
		}
		if count > 1 {
			if spec.CohortName = kueue.CohortReference(g.Cohorts[g.IntN(len(g.Cohorts))].Name); onlyBorrow {
				nominal = 0
			}
		}
		if spec.ResourceGroups = []kueue.ResourceGroup{g.quotas(nominal, count > 1)}; g.chance(4) {
			slots := kueue.FlavorQuotas{Name: kueue.ResourceFlavorReference(fmt.Sprint("slots", i)), Resources: []kueue.ResourceQuota{{Name: tekton.RunResource, NominalQuota: *quantity(1 + g.Int64N(3))}}}
			spec.ResourceGroups = append(spec.ResourceGroups, kueue.ResourceGroup{CoveredResources: []corev1.ResourceName{tekton.RunResource}, Flavors: []kueue.FlavorQuotas{slots}})
		}
		g.Queues = append(g.Queues, kueue.ClusterQueue{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("queue", i)}, Spec: spec})
	}
}

// run returns one whose child pipelines go at most this deep.
func (g *generator) run(queue *kueue.ClusterQueue, depth int) Work {
	limits, flavor := diagnosis.Queue{Cluster: queue, ClusterQueues: g.Queues, Cohorts: g.Cohorts}, pick(g, g.flavors...)
	cpu, memory := new(limits.Capacity(flavor, corev1.ResourceCPU)).Value(), new(limits.Capacity(flavor, corev1.ResourceMemory)).Value()
	work := Work{Reservation: pick(g, tekton.LargestTask, tekton.OnDemand, tekton.Paced, tekton.Paced)}
	if g.chance(4) {
		work.Requests, cpu, memory = amounts(1, 1), cpu-1, memory-1
	}
	var allCPU, allMemory int64
	for i := range 1 + g.IntN(4) {
		task := Task{Name: fmt.Sprint("task", i), Duration: g.seconds(1, int(LongestPod.Seconds()))}
		for _, earlier := range work.Tasks {
			if !g.chance(3) {
				task.After = append(task.After, earlier.Name)
			}
		}
		switch kind := g.IntN(20); {
		case kind == 0 && depth > 0:
			task.Child = new(g.run(queue, depth-1))
		case kind == 1:
			task.Duration *= 3
		default:
			task.Pods, task.Interruptible, task.Requests = pick[int32](g, 1, 1, 1, 3), g.chance(4), amounts(pick(g, 1, cpu, 1+g.Int64N(cpu)), pick(g, 0, 1, g.Int64N(memory+1)))
			allCPU, allMemory = allCPU+int64(task.Pods)*task.Requests.Cpu().Value(), allMemory+int64(task.Pods)*task.Requests.Memory().Value()
		}
		work.Tasks = append(work.Tasks, task)
	}
	if allCPU <= cpu && allMemory <= memory && g.chance(2) {
		work.Reservation = tekton.AllTasks
	}
	return work
}

func (g *generator) addEdit(queue *kueue.ClusterQueue) {
	edit := Edit{At: g.seconds(2, 20)}
	undo := Edit{At: edit.At + pick(g, g.seconds(1, 5), g.seconds(60, 90))}
	if g.chance(3) {
		edit.LocalQueue, undo.LocalQueue = LocalQueue(queue.Name, queue.Name), LocalQueue(queue.Name, queue.Name)
		switch spec := &edit.LocalQueue.Spec; g.IntN(4) {
		case 0:
			edit.Deletes = true
		case 1:
			spec.ClusterQueue = kueue.ClusterQueueReference(g.Queues[g.IntN(len(g.Queues))].Name)
		default:
			spec.StopPolicy = new(pick(g, kueue.Hold, kueue.Hold, kueue.HoldAndDrain))
		}
	} else {
		edit.ClusterQueue, undo.ClusterQueue = queue.DeepCopy(), queue
		switch spec, group := &edit.ClusterQueue.Spec, &edit.ClusterQueue.Spec.ResourceGroups[0]; g.IntN(6) {
		case 0:
			spec.CohortName = "alone"
		case 1:
			group.Flavors[0].Resources[0] = kueue.ResourceQuota{Name: corev1.ResourceCPU, NominalQuota: *quantity(min(1, group.Flavors[0].Resources[0].NominalQuota.Value()))}
		case 2:
			group.Flavors = group.Flavors[len(group.Flavors)-1:]
		case 3:
			spec.QueueingStrategy = kueue.StrictFIFO
		default:
			spec.StopPolicy = new(pick(g, kueue.Hold, kueue.Hold, kueue.HoldAndDrain))
		}
	}
	g.Edits = append(g.Edits, edit, undo)
}
