// Package elastic holds the names through which users and job integrations talk to partial preemption.
package elastic

// The annotations that users set.
const (
	// PartialPreemptionAnnotation, when "true" on a job, lets preemption shrink it.
	PartialPreemptionAnnotation = "kueue.x-k8s.io/partial-preemption"

	// These go on a Pod template and set its PodSet's downscale fields. Counts are in Pods.
	MinCountAnnotation       = "kueue.x-k8s.io/podset-downscale-min-count"
	OrderAnnotation          = "kueue.x-k8s.io/podset-downscale-order"
	StepAnnotation           = "kueue.x-k8s.io/podset-downscale-step"
	TimeoutSecondsAnnotation = "kueue.x-k8s.io/podset-downscale-timeout-seconds"
)

// ShrunkAnnotation is Kueue's record, on a job, of the sizes that it has changed.
const ShrunkAnnotation = "kueue.x-k8s.io/shrunk"

// OwnTopUpsAnnotation, when "true" on a Workload, stands for spec.ownTopUps.
const OwnTopUpsAnnotation = "kueue.x-k8s.io/own-top-ups"

// AvoidFlavorsAnnotation is on a Workload, and has the form "podSet=flavor,...". The scheduler gives those PodSets other flavors.
const AvoidFlavorsAnnotation = "kueue.x-k8s.io/avoid-flavors"

// The marks of a top-up, a Workload that asks for more of one PodSet of the Workload that owns it.
const (
	// TopUpLabel says what the top-up is for.
	TopUpLabel = "kueue.x-k8s.io/top-up"
	// TopUpRegain is the label's value on a top-up for Pods that preemption took.
	TopUpRegain = "regain"
	// TopUpReady is its value on a top-up for a workflow's task that has become ready.
	TopUpReady = "ready"
	// TopUpResume is its value on a top-up for a workflow's interruptible task whose Pod exists and waits, as after an interruption.
	TopUpResume = "resume"
	// TopUpRetry is its value on a top-up for a workflow's task whose Pod was refused, and may be again. It preempts nothing.
	TopUpRetry = "retry"

	// TopUpFlavorsAnnotation has the form "resource=flavor,...", and stands for the requiredFlavors of the top-up's PodSet.
	TopUpFlavorsAnnotation = "kueue.x-k8s.io/top-up-flavors"
	// TopUpForAnnotation has the form "Kind/name/podSet", and tells people which job and task a top-up is for.
	TopUpForAnnotation = "kueue.x-k8s.io/top-up-for"
	// TopUpAdmissionAnnotation identifies the admission of the owner that the top-up was made for.
	TopUpAdmissionAnnotation = "kueue.x-k8s.io/top-up-admission"
)

// The reasons of events, on a Workload and on its job.
const (
	ReasonPartiallyPreempted = "PartiallyPreempted"
	ReasonRegained           = "Regained"
)
