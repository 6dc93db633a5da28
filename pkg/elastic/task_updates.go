package elastic

import (
	"sync"
	"time"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

const (
	// busyPeriod is how long tasks may change a queue's status every second, and slowPeriod how often they do after that.
	busyPeriod = time.Minute
	slowPeriod = 10 * time.Second
)

// TaskUpdates spares a busy ClusterQueue a write of its status for every task that starts or ends. The zero value is ready for use.
type TaskUpdates struct {
	mu     sync.Mutex
	queues map[kueue.ClusterQueueReference]*activity
}

type activity struct {
	// since is when the changes began to follow each other with no gap of slowPeriod, and last is the latest of them.
	since, last time.Time
	deferred    bool
}

// Pass calls notify for a change of a Workload, of which either side may be nil. It gathers those that only a task of a busy queue has made.
func (u *TaskUpdates) Pass(old, wl *kueue.Workload, now time.Time, notify func(old, wl *kueue.Workload)) {
	switch queue, isTaskChange := taskChange(old, wl); {
	case !isTaskChange:
		notify(old, wl)
	case queue != "" && !u.gathers(queue, now, func() { notify(old, wl) }):
		notify(old, wl)
	}
}

// taskChange returns no queue for a top-up that holds nothing, since a queue's status does not count those.
func taskChange(old, wl *kueue.Workload) (queue kueue.ClusterQueueReference, isTaskChange bool) {
	var holds int
	for _, side := range []*kueue.Workload{old, wl} {
		if side != nil && side.Status.Admission != nil {
			queue, holds = side.Status.Admission.ClusterQueue, holds+1
		}
		isTaskChange = isTaskChange || side != nil && IsForTask(side)
	}
	return queue, isTaskChange || holds == 2 && OwnsTopUps(wl) && len(old.Status.Conditions) == len(wl.Status.Conditions)
}

func (u *TaskUpdates) gathers(queue kueue.ClusterQueueReference, now time.Time, notify func()) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.queues == nil {
		u.queues = map[kueue.ClusterQueueReference]*activity{}
	}
	a := u.queues[queue]
	if a == nil || now.Sub(a.last) > slowPeriod {
		a = &activity{since: now}
		u.queues[queue] = a
	}
	if a.last = now; now.Sub(a.since) < busyPeriod {
		return false
	}
	if !a.deferred {
		a.deferred = true
		time.AfterFunc(slowPeriod, func() {
			u.mu.Lock()
			a.deferred = false
			u.mu.Unlock()
			notify()
		})
	}
	return true
}
