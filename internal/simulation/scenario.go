// Package simulation plays runs and jobs through Kueue's real scheduler and the real decisions about a run, on a virtual clock.
// It stands in for the API server, the job framework, Tekton and the kubelets. Time passes in whole seconds.
package simulation

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/supersede"
)

// Scenario is a cluster and the work that it gets. All times count from the start.
type Scenario struct {
	FairSharing, ShortestFirst bool
	// History is what earlier runs have shown, by Work.Pipeline. The runs of the scenario add to a copy.
	History map[string]forecast.Durations
	// The flavors of the queues are made for them, and each ClusterQueue gets a LocalQueue of the same name.
	Queues  []kueue.ClusterQueue
	Cohorts []kueue.Cohort
	Work    []Work
	Streams []Stream
	Edits   []Edit
	// Limit is when to stop if some work has not ended.
	Limit time.Duration
}

// Work is a run if it has tasks, and otherwise a job of one Pod.
type Work struct {
	Name     string
	Queue    string
	At       time.Duration
	Priority int32
	// Requests is what a job needs, or what a run keeps from its start to its end.
	Requests corev1.ResourceList
	// Duration is that of a job.
	Duration    time.Duration
	Reservation tekton.Reservation
	// Pipeline is the same for runs that learn from each other. It may be empty.
	Pipeline string
	// QueuesPods says that the run starts at once, and that each Pod has a Workload of its own, as under Kueue's Pod integration.
	QueuesPods bool
	Tasks      []Task
	Locks      locks.Limits
	Supersede  supersede.Rule
	MaxPods    int32
	// PausedFrom and PausedUntil are equal for a run that is never paused.
	PausedFrom, PausedUntil time.Duration
}

// Task is a pipeline task. With no Pods it is a child pipeline if it has one, and otherwise a custom task.
type Task struct {
	Name          string
	After         []string
	Pods          int32
	Requests      corev1.ResourceList
	Duration      time.Duration
	Interruptible bool
	Child         *Work
	Locks         locks.Limits
}

// Stream submits the same work again and again, from its time on. It keeps at most two copies waiting.
type Stream struct {
	Work
	Every, Until time.Duration
}

// Edit replaces one queue, or deletes a LocalQueue.
type Edit struct {
	At           time.Duration
	ClusterQueue *kueue.ClusterQueue
	LocalQueue   *kueue.LocalQueue
	Deletes      bool
	// ForgetsLocks stands for a restart, after which only the Workloads say who holds a lock.
	ForgetsLocks bool
}

// Result has all the work that was submitted, child runs and the copies of streams included.
type Result struct {
	Work []*Record
	// TopUps is how many were created.
	TopUps int
}

// Never is the time of what did not happen.
const Never time.Duration = -1

// Record is what became of one run or job.
type Record struct {
	Work
	// Parent is nil except for a child run, which has its parent's time of submission.
	Parent         *Record
	Started, Ended time.Duration
	Pods           []*Pod
	// Pauses is how often it gave up all its quota before its end.
	Pauses       int
	SupersededBy string
}

// Pod is one attempt of a task or a job. It waited for quota from Ready on, and used it from Started to Ended.
type Pod struct {
	Task, Member          string
	Requests              corev1.ResourceList
	Flavor                kueue.ResourceFlavorReference
	Ready, Started, Ended time.Duration
	Succeeded             bool
}
