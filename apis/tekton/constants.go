// Package tekton holds the names through which users and manifests talk to the PipelineRun integration.
package tekton

import corev1 "k8s.io/api/core/v1"

// FrameworkName enables the integration in the Configuration's integrations.frameworks.
const FrameworkName = "tekton.dev/pipelinerun"

// TaskRunFrameworkName enables the integration for TaskRuns that no PipelineRun owns as well.
const TaskRunFrameworkName = "tekton.dev/taskrun"

const (
	// HoldTasksLabel marks a run as managed. Tekton copies it to the run's TaskRuns and Pods, where
	// the admission policies match its presence, because taskRunSpecs can override its value.
	HoldTasksLabel = "kueue.x-k8s.io/hold-tasks"
	// HoldTasksQueued is the label's value on a run that Kueue made Pending.
	HoldTasksQueued = "true"
	// HoldTasksOwnerPending is the label's value on a run that its owner created Pending.
	HoldTasksOwnerPending = "owner-pending"

	// UncheckedLabel is on a run that was accepted while Kueue was down, until Kueue has seen it.
	UncheckedLabel = "kueue.x-k8s.io/unchecked"

	// ReleasedByOwnerAnnotation records that the owner has released such a run. It is a new key
	// and not a new value of the label, because Tekton can revert a changed value.
	ReleasedByOwnerAnnotation = "kueue.x-k8s.io/released-by-owner"

	// SizedAtGenerationAnnotation is on a Workload that was resized, and holds the generation that the resize made.
	SizedAtGenerationAnnotation = "kueue.x-k8s.io/sized-at-generation"

	// ReleasedAtAnnotation says when a task's Pod got its quota.
	ReleasedAtAnnotation = "kueue.x-k8s.io/released-at"

	// WithdrawnAtAnnotation says when a task's Pod was hidden from Tekton, to give its quota back.
	WithdrawnAtAnnotation = "kueue.x-k8s.io/withdrawn-at"

	// FailureAnnotation is on a run that Kueue failed, and holds the reason and the message.
	FailureAnnotation = "kueue.x-k8s.io/failure"

	// ResolvedSupersedeAnnotation is on a run whose supersede key depends on its Pipeline, and has the form "WhenStarted/key".
	ResolvedSupersedeAnnotation = "kueue.x-k8s.io/resolved-supersede"
	// SupersededByAnnotation is on a run that a newer one has ended, and names that.
	SupersededByAnnotation = "kueue.x-k8s.io/superseded-by"
	// UsageAnnotation is on a run that has ended, and holds a Usage as JSON.
	UsageAnnotation = "kueue.x-k8s.io/usage"
	// OutlineAnnotation is on a run's Workload, and holds the order of its tasks, from which its end is forecast.
	OutlineAnnotation = "kueue.x-k8s.io/outline"
	// SecondTryAnnotation marks a ResolutionRequest that repeats one whose params were refused, and counts the refusals.
	SecondTryAnnotation = "kueue.x-k8s.io/second-try"

	// SchedulingGate keeps a run's Pod from being scheduled until the Workload holds quota for it.
	SchedulingGate = "kueue.x-k8s.io/task"

	// RunResource limits the number of runs in a ClusterQueue that covers it.
	RunResource corev1.ResourceName = "tekton.dev/pipelineruns"
)

// WaitingCondition is on a run's Workload for as long as the run or one of its tasks waits. Its reason is the kind of the wait.
const WaitingCondition = "PipelineRunWaiting"

// The annotations that users set on a PipelineRun.
const (
	// ReservationAnnotation names what admission asks for. On the run's Workload it records what was applied.
	ReservationAnnotation = "kueue.x-k8s.io/reservation"
	// StepRequestsAnnotation says what a task's Pod asks for. It may also be on the run's Pipeline. On the Workload it records what was applied.
	StepRequestsAnnotation = "kueue.x-k8s.io/step-requests"
	// MaxParallelAnnotation has the form "N,task=N,...". It caps how many Pods of the whole run, and of a matrix, run at once.
	MaxParallelAnnotation = "kueue.x-k8s.io/max-parallel"
	// InterruptibleTasksAnnotation lists task names, or is "*".
	InterruptibleTasksAnnotation = "kueue.x-k8s.io/interruptible-tasks"
	// TimeoutExcludesWaitAnnotation is "true" or "false".
	TimeoutExcludesWaitAnnotation = "kueue.x-k8s.io/timeout-excludes-wait"
	// LockAnnotation has the form "NAME,NAME=N". It may also be on a Pipeline, a Task or a pipeline task.
	LockAnnotation = "kueue.x-k8s.io/lock"
	// SupersedeAnnotation holds a key. The run ends the older runs of its namespace that have the same.
	SupersedeAnnotation = "kueue.x-k8s.io/supersede"
	// SupersedeStartedAnnotation says what becomes of those of them that have started.
	SupersedeStartedAnnotation = "kueue.x-k8s.io/supersede-started"
	// ParentRunAnnotation names the run whose task has made this one, and waits for it.
	ParentRunAnnotation = "kueue.x-k8s.io/parent-run"
	// PausedAnnotation is "true" or "false". It alone may change after the run was created.
	PausedAnnotation = "kueue.x-k8s.io/paused"
	// RequestsAnnotationPrefix is followed by a resource name. The quantity is added to the PodSet of the run or the task that has it.
	RequestsAnnotationPrefix = "kueue.konflux-ci.dev/requests-"
)

// Reservation says what a run asks for at admission.
type Reservation string

// The values of ReservationAnnotation.
const (
	Paced       Reservation = "Paced"
	AllTasks    Reservation = "AllTasks"
	LargestTask Reservation = "LargestTask"
	OnDemand    Reservation = "OnDemand"
	RunOnly     Reservation = "RunOnly"
)

// StepRequests says what a task's Pod asks for, of its steps' requests.
type StepRequests string

// The values of StepRequestsAnnotation.
const (
	SumOfSteps  StepRequests = "Sum"
	LargestStep StepRequests = "Largest"
)

// WhenStarted says what becomes of a run that is superseded after it has started.
type WhenStarted string

// The values of SupersedeStartedAnnotation.
const (
	Cancel            WhenStarted = "Cancel"
	CancelWithFinally WhenStarted = "CancelWithFinally"
	Finish            WhenStarted = "Finish"
)

// Order says which of the runs of one priority starts first.
type Order string

// The values of integrations.pipelineRun.order.
const (
	OldestFirst   Order = "OldestFirst"
	ShortestFirst Order = "ShortestFirst"
)

// HistoryConfigMap is in Kueue's namespace, and holds the durations of earlier runs' tasks.
const HistoryConfigMap = "kueue-pipelinerun-history"

// The admission policies that hold a run's children. Each has a binding of the same name.
const (
	HoldTaskRunsPolicy = "kueue-hold-taskruns"
	GatePodsPolicy     = "kueue-gate-task-pods"
	// RequireGatePolicy refuses a task's Pod that neither GatePodsPolicy nor Kueue's webhook has gated.
	RequireGatePolicy = "kueue-require-task-gate"
)

// PendingTaskRunsAnnotation is on the integration's own webhook configuration, and says whether Tekton accepts a Pending TaskRun.
const PendingTaskRunsAnnotation = "kueue.x-k8s.io/pending-taskruns"
