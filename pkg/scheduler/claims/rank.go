package claims

import (
	"cmp"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/types"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
)

// This file has what decides who goes first: the rank of a Workload, and the quota of its queue.

// rank orders all work by priority and then by age. A top-up has its parent's.
type rank struct {
	priority int64
	place    time.Time
	created  string
	owner    types.UID
}

func rankOf(wl *kueue.Workload) rank {
	r := rank{priority: priority.EffectivePriority(logr.Discard(), wl), place: hints.QueuedAt(wl).Time, created: hints.CreatedAt(wl), owner: wl.UID}
	if parent := elastic.ParentOf(wl); parent != nil {
		r.owner = parent.UID
	}
	return r
}

func (r rank) compare(other rank) int {
	return cmp.Or(cmp.Compare(other.priority, r.priority), r.place.Compare(other.place), cmp.Compare(r.created, other.created), cmp.Compare(r.owner, other.owner))
}

func (r rank) before(other rank) bool { return r.compare(other) < 0 }

// claimsFrom returns when a Workload that a started workflow needs has waited long enough to claim quota.
func claimsFrom(wl *kueue.Workload) time.Time {
	if paused := meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadQuotaReserved); paused != nil && elastic.WasAdmitted(wl) {
		return paused.LastTransitionTime.Add(Patience)
	}
	return wl.CreationTimestamp.Add(Patience)
}

func shareQuota(a, b *schdcache.ClusterQueueSnapshot) bool {
	return a == b || a.HasParent() && b.HasParent() && a.Parent().Root() == b.Parent().Root()
}

// isOwn reports whether the quota is within what the queue, or a cohort of it that the other queue is not in, has of its own.
func isOwn(cq, other *schdcache.ClusterQueueSnapshot, quota resources.FlavorResourceQuantities) bool {
	fits, rest := schdcache.QuantitiesFitInQuota(cq, quota)
	for cohort := range cq.PathParentToRoot() {
		if fits || contains(cohort, other) {
			break
		}
		fits, rest = schdcache.QuantitiesFitInQuota(cohort, rest)
	}
	return fits
}

func contains(cohort *schdcache.CohortSnapshot, cq *schdcache.ClusterQueueSnapshot) bool {
	for ancestor := range cq.PathParentToRoot() {
		if ancestor == cohort {
			return true
		}
	}
	return false
}

// WaitsAhead reports whether one of the waiters is in an admitted workflow's queue, and ranks before it.
func WaitsAhead(waiters []*workload.Info, wl *kueue.Workload) bool {
	own := rankOf(wl)
	return slices.ContainsFunc(waiters, func(waiter *workload.Info) bool {
		return waiter.ClusterQueue == wl.Status.Admission.ClusterQueue && rankOf(waiter.Obj).before(own)
	})
}
