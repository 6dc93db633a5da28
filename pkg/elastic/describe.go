package elastic

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
)

// jobOf returns "Kind/name" for what the Workload stands for.
func jobOf(wl *kueue.Workload) string {
	if owner := metav1.GetControllerOfNoCopy(wl); owner != nil {
		return owner.Kind + "/" + owner.Name
	}
	return workloadKind.Kind + "/" + wl.Name
}

// Describe names the run or job that a Workload or a top-up is for, as in "Job team/train".
func Describe(wl *kueue.Workload) string {
	job := jobOf(wl)
	if parts := strings.Split(wl.Annotations[elasticapi.TopUpForAnnotation], "/"); len(parts) > 1 && IsTopUp(wl) {
		job = parts[0] + "/" + parts[1]
	}
	return strings.Replace(job, "/", " "+wl.Namespace+"/", 1)
}

// PreemptorMark comes before the preemptor's name, at the end of the message with which a workflow is evicted.
const PreemptorMark = "; preemptor: "

// NamePreemptor returns what to add to that message. Kueue's own words give only UIDs, and stay as they are for other victims.
func NamePreemptor(preemptor, victim *kueue.Workload) string {
	if !IsOfWorkflow(victim) {
		return ""
	}
	return PreemptorMark + Describe(preemptor)
}

// MinRuntimeMark comes before a time, in the scheduler's message for a Workload that waits for a borrower's minimum runtime.
const MinRuntimeMark = ". Borrowed quota is reclaimed once its Pods have had their minimum runtime, at the latest at "
