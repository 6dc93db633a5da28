package elastic

import (
	"cmp"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

const (
	// A ClusterQueue is busy once its workflows have changed for busyPeriod, with no gap of slowPeriod.
	busyPeriod = time.Minute
	// slowPeriod is how long the changes of a busy queue are gathered, unless none comes for a lull.
	slowPeriod, lull = 30 * time.Second, 8 * time.Second
)

// TaskUpdates spares a busy ClusterQueue and its LocalQueues a write of their status for every task that starts or ends.
// The zero value is ready for use.
type TaskUpdates struct {
	mu     sync.Mutex
	queues map[kueue.ClusterQueueReference]*activity
}

type activity struct {
	// since is when the changes began, and last is the latest of them.
	since, last time.Time
	// gathered has one notification for each LocalQueue, and the timer sends them by due.
	gathered map[types.NamespacedName]func()
	due      time.Time
	timer    *time.Timer
}

// Pass calls notify, now or later, for a change of a Workload, of which either side may be nil. queueOf says where a pending one waits.
func (u *TaskUpdates) Pass(old, wl *kueue.Workload, now time.Time, queueOf func(*kueue.Workload) (kueue.ClusterQueueReference, bool), notify func(old, wl *kueue.Workload)) {
	first, last := cmp.Or(old, wl), cmp.Or(wl, old)
	if !ReportsOwnWaits(last) || first.Spec.QueueName != last.Spec.QueueName {
		notify(old, wl)
		return
	}
	var queue kueue.ClusterQueueReference
	if admission := cmp.Or(first.Status.Admission, last.Status.Admission); admission != nil {
		queue = admission.ClusterQueue
	} else if IsForTask(last) {
		// A queue's status does not count a top-up that holds nothing.
		return
	} else {
		queue, _ = queueOf(last)
	}
	if local := (types.NamespacedName{Namespace: last.Namespace, Name: string(last.Spec.QueueName)}); !u.gathers(queue, local, now, func() { notify(old, wl) }) {
		notify(old, wl)
	}
}

func (u *TaskUpdates) gathers(queue kueue.ClusterQueueReference, local types.NamespacedName, now time.Time, notify func()) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.queues == nil {
		u.queues = map[kueue.ClusterQueueReference]*activity{}
	}
	a := u.queues[queue]
	if a == nil || now.Sub(a.last) >= slowPeriod {
		a = &activity{since: now}
		u.queues[queue] = a
	}
	if a.last = now; now.Sub(a.since) < busyPeriod {
		return false
	}
	if a.gathered == nil {
		a.gathered, a.due, a.timer = map[types.NamespacedName]func(){}, now.Add(slowPeriod), time.AfterFunc(lull, func() { u.flush(a) })
	}
	a.gathered[local] = notify
	a.timer.Reset(min(lull, a.due.Sub(now)))
	return true
}

func (u *TaskUpdates) flush(a *activity) {
	u.mu.Lock()
	gathered := a.gathered
	a.gathered = nil
	u.mu.Unlock()
	for _, notify := range gathered {
		notify()
	}
}
