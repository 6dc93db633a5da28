package elastic

import (
	"regexp"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/hints"
)

// OwnsTopUps reports whether the Workload is a workflow's, whose controller asks for top-ups as tasks become ready.
func OwnsTopUps(wl *kueue.Workload) bool {
	return wl.Annotations[elasticapi.OwnTopUpsAnnotation] == "true"
}

// IsForTask reports whether the Workload is a top-up that a workflow cannot finish without.
func IsForTask(wl *kueue.Workload) bool {
	purpose := wl.Labels[elasticapi.TopUpLabel]
	return (purpose == elasticapi.TopUpReady || purpose == elasticapi.TopUpResume) && IsTopUp(wl)
}

// Continues reports whether a started workflow waits for the Workload: a task's top-up, or a child workflow.
func Continues(wl *kueue.Workload) bool {
	return IsForTask(wl) || !IsTopUp(wl) && metav1.HasAnnotation(wl.ObjectMeta, hints.QueuedAtAnnotation)
}

// StatusBatchPeriod returns how long a LocalQueue's status may lag behind a change of the Workload. A workflow's changes with every task.
func StatusBatchPeriod(wl *kueue.Workload, usual time.Duration) time.Duration {
	if OwnsTopUps(wl) || IsForTask(wl) {
		return 10 * usual
	}
	return usual
}

var shortfall = regexp.MustCompile(`pod set \S+|\S+ more needed|previously considered podsets requests \(\S+\)`)

// Gist drops from a scheduler's message how much a queue lacks, and for which PodSet first. That changes with every admission.
func Gist(message string) string { return shortfall.ReplaceAllString(message, "") }

// RepeatsWait reports whether a workflow's Workload or top-up already gives this reason for waiting.
// Quota moves with every task, and rewriting the amount each time would cost more than the tasks do.
func RepeatsWait(wl *kueue.Workload, message string) bool {
	if !OwnsTopUps(wl) && !IsForTask(wl) {
		return false
	}
	condition := meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved)
	return condition != nil && condition.Status == metav1.ConditionFalse && condition.ObservedGeneration == wl.Generation && Gist(condition.Message) == Gist(message)
}
