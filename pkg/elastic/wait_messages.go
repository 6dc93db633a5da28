package elastic

import (
	"fmt"
	"regexp"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

const (
	// messageLifetime is how long the amounts in a waiting workflow's status may be out of date.
	messageLifetime = time.Minute
	// swingPeriod is the least time between two writes of one cause. The head of a StrictFIFO
	// queue is tried on one flavor after another without end, and each can give another cause.
	swingPeriod = 5 * time.Second
	// rememberedWaits bounds the memory. A Workload that is forgotten costs one more write.
	rememberedWaits = 20_000
)

// WaitMessages spares the scheduler rewriting a waiting workflow's status whenever the missing amount changes.
// Quota moves with every task, so those writes would cost more than the tasks do. The zero value is ready for use.
type WaitMessages struct{ written *lru.Cache }

type waitMessage struct {
	cause, message string
	at             time.Time
	// earlier has the writes of the last swingPeriod before this one.
	earlier []waitMessage
}

// Repeats reports whether the Workload's status may stay as it is. If not, it expects the message to be written.
// Messages that have the same cause differ only in their details.
func (w *WaitMessages) Repeats(wl *kueue.Workload, cause, message string, now time.Time) bool {
	if !IsOfWorkflow(wl) {
		return false
	}
	if w.written == nil {
		w.written = lru.New(rememberedWaits)
	}
	stored, isCurrent := storedWait(wl)
	if stored == "" && IsForTask(wl) && w.siblingSaid(wl, cause) {
		return true
	}
	remembered, _ := w.written.Get(wl.UID)
	last, _ := remembered.(waitMessage)
	recent := slices.DeleteFunc(append(slices.Clone(last.earlier), waitMessage{cause: last.cause, at: last.at}), func(write waitMessage) bool { return now.Sub(write.at) >= swingPeriod })
	if isCurrent && last.message == stored &&
		(last.cause == cause && now.Sub(last.at) < messageLifetime || slices.ContainsFunc(recent, func(write waitMessage) bool { return write.cause == cause })) {
		return true
	}
	w.written.Add(wl.UID, waitMessage{cause: cause, message: message, at: now, earlier: recent})
	return isCurrent && stored == message
}

// siblingSaid reports whether another of the tasks that became ready with this one has been told the same. It takes note if not.
func (w *WaitMessages) siblingSaid(topUp *kueue.Workload, cause string) bool {
	key := fmt.Sprint(ParentOf(topUp).UID, topUp.CreationTimestamp.Unix(), cause)
	told, found := w.written.Get(key)
	if !found {
		w.written.Add(key, topUp.UID)
	}
	return found && told != topUp.UID
}

// storedWait returns the scheduler's last message, and whether that is about the Workload's present spec.
func storedWait(wl *kueue.Workload) (message string, isCurrent bool) {
	condition := ptr.Deref(meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved), metav1.Condition{})
	return condition.Message, condition.Status == metav1.ConditionFalse && condition.ObservedGeneration == wl.Generation
}

var shortfall = regexp.MustCompile(`pod set \S+|\S+ more needed|previously considered podsets requests \(\S+\)`)

// Gist drops from a scheduler's message how much a queue lacks, and for which PodSet first.
//
// Deprecated: the wording of those messages may change. Nothing in Kueue calls this.
func Gist(message string) string { return shortfall.ReplaceAllString(message, "") }

// RepeatsWait reports whether a workflow's Workload or top-up already gives this reason for waiting.
//
// Deprecated: use WaitMessages.
func RepeatsWait(wl *kueue.Workload, message string) bool {
	stored, isCurrent := storedWait(wl)
	return IsOfWorkflow(wl) && isCurrent && Gist(stored) == Gist(message)
}
