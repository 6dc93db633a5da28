package report

import (
	"context"
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
)

// heads remembers the first of each line for a second, because finding it means sorting the line.
type heads struct {
	mu      sync.Mutex
	since   time.Time
	byQueue map[string]*kueue.Workload
}

// headBefore describes the Workload that keeps this one waiting in a StrictFIFO queue, or returns "". The queue may be nil.
func (r *Reporter) headBefore(ctx context.Context, wl *kueue.Workload, queue *kueue.ClusterQueue, now time.Time) string {
	// What a started run needs passes a head.
	if r.Pending == nil || queue == nil || queue.Spec.QueueingStrategy != kueue.StrictFIFO || !workload.IsAdmissible(wl) || elastic.Continues(wl) {
		return ""
	}
	r.heads.mu.Lock()
	defer r.heads.mu.Unlock()
	if now.Sub(r.heads.since) > time.Second {
		r.heads.since, r.heads.byQueue = now, map[string]*kueue.Workload{}
	}
	var head kueue.Workload
	waits := func(known *kueue.Workload) bool {
		return known != nil && r.Client.Get(ctx, client.ObjectKeyFromObject(known), &head, client.UnsafeDisableDeepCopy) == nil && workload.IsAdmissible(&head)
	}
	if !waits(r.heads.byQueue[queue.Name]) || priority.Priority(wl) > priority.Priority(&head) {
		line := r.Pending(kueue.ClusterQueueReference(queue.Name))
		if len(line) == 0 || !waits(line[0].Obj) {
			return ""
		}
		r.heads.byQueue[queue.Name] = line[0].Obj
	}
	if head.UID == wl.UID {
		return ""
	}
	return diagnosis.DescribeHead(&head)
}
