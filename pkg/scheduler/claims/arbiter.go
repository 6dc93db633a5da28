package claims

import (
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/partial"
	qcache "sigs.k8s.io/kueue/pkg/cache/queue"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/scheduler/flavorassigner"
	preemptioncommon "sigs.k8s.io/kueue/pkg/scheduler/preemption/common"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Period is how often the claims are worked out.
const Period = time.Second

// Arbiter keeps the claims up to date, beside the scheduler. The scheduler could not, since it sleeps while all that waits has been tried.
type Arbiter struct {
	Queues             *qcache.Manager
	Cache              *schdcache.Cache
	Client             client.Client
	Clock              clock.Clock
	FairSharing        bool
	QuotaCheckStrategy configapi.QuotaCheckStrategy
	Formatter          *resources.ResourceFormatter

	claims atomic.Pointer[Set]
	// retried is when the waiters were last sent to the scheduler again.
	retried time.Time
}

// Run returns when the context ends.
func (a *Arbiter) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(ctx context.Context) { a.Step(ctx) }, Period)
}

// Step works the claims out once. It returns when they may next change although no Workload does, or zero.
func (a *Arbiter) Step(ctx context.Context) (next time.Time) {
	now, continuing := a.Clock.Now(), a.Queues.Continuing()
	due := func(at time.Time) {
		if next.IsZero() || at.Before(next) {
			next = at
		}
	}
	var waiters []*workload.Info
	for _, info := range continuing {
		if from := claimsFrom(info.Obj); now.Before(from) {
			due(from)
		} else {
			waiters = append(waiters, info)
		}
	}
	v, retry := a.decide(ctx, waiters), sets.New[kueue.ClusterQueueReference]()
	before := ptr.Deref(a.claims.Swap(&v.claims), nil)
	a.Queues.Demands.Replace(v.demands)
	// No event tells those that a claim held back, or the one that has just got a claim, to try again.
	if !slices.EqualFunc(before, v.claims, isSame) {
		for _, c := range slices.Concat(before, v.claims) {
			retry.Insert(c.Info.ClusterQueue)
		}
	}
	// Nor is there an event for all that can hold a waiter up, such as a preemptor, or quota that comes back through a deleted LocalQueue.
	if len(waiters) > 0 {
		if now.Sub(a.retried) >= Patience {
			a.retried = now
			for _, info := range waiters {
				retry.Insert(info.ClusterQueue)
			}
			a.Queues.Broadcast()
		}
		due(a.retried.Add(Patience))
	}
	if len(retry) > 0 {
		qcache.NotifyRetryInadmissible(a.Queues, retry)
	}
	return next
}

func isSame(a, b *Claim) bool {
	return a.Info.Obj.UID == b.Info.Obj.UID && a.kind == b.kind && a.nominal == b.nominal && maps.EqualFunc(a.Quota, b.Quota, resources.Amount.Equal)
}

func (a *Arbiter) decide(ctx context.Context, waiters []*workload.Info) verdict {
	if len(waiters) == 0 {
		return verdict{}
	}
	snapshot, err := a.Cache.Snapshot(ctx, schdcache.WithContinuing(waiters))
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "Taking a snapshot, to find what started workflows wait for")
		return verdict{}
	}
	// Quota is not kept for a Workload that could not take it.
	waiters = slices.DeleteFunc(slices.Clone(waiters), func(info *workload.Info) bool {
		return !isPendingIn(snapshot, info) || workload.HasRetryChecks(info.Obj) || workload.HasRejectedChecks(info.Obj) ||
			workload.ValidateAdmissibility(ctx, a.Client, info, snapshot.ClusterQueue(info.ClusterQueue).NamespaceSelector) != nil
	})
	return decide(&situation{snapshot: snapshot, waiters: waiters, fairSharing: a.FairSharing, assign: func(info *workload.Info) (resources.FlavorResourceQuantities, bool) {
		return a.assign(ctx, snapshot, info)
	}})
}

func isPendingIn(snapshot *schdcache.Snapshot, info *workload.Info) bool {
	cq := snapshot.ClusterQueue(info.ClusterQueue)
	return cq != nil && cq.Workloads[workload.Key(info.Obj)] == nil
}

// assignLeast looks for unused quota for as few Pods as let the Workload go on.
func (a *Arbiter) assignLeast(ctx context.Context, snapshot *schdcache.Snapshot, info *workload.Info) flavorassigner.Assignment {
	cq := snapshot.ClusterQueue(info.ClusterQueue)
	counts := partial.InitialCounts(info.Obj, cq)
	if least := elastic.Asked(info.Obj).MinCount; least != nil && elastic.IsTopUp(info.Obj) && features.Enabled(features.PartialAdmission) {
		counts = []int32{*least}
	}
	return flavorassigner.New(info, cq, snapshot.ResourceFlavors, a.FairSharing, noVictims{}, nil, a.QuotaCheckStrategy, a.Formatter, 0).Assign(ctx, counts)
}

func (a *Arbiter) assign(ctx context.Context, snapshot *schdcache.Snapshot, info *workload.Info) (quota resources.FlavorResourceQuantities, borrows bool) {
	assignment := a.assignLeast(ctx, snapshot, info)
	if assignment.RepresentativeMode() != flavorassigner.Fit {
		return nil, false
	}
	return assignment.Usage.Quota, assignment.Borrows() > 0
}

// Lack says what a Workload lacks for the least that it needs. For a top-up, the scheduler's own message is about all its Pods, which need not fit together.
func (a *Arbiter) Lack(ctx context.Context, snapshot *schdcache.Snapshot, info workload.Info) string {
	info.LastAssignment = nil
	return new(a.assignLeast(ctx, snapshot, &info)).Message()
}

// Fits reports whether the snapshot as it stands has the unused quota that the Workload needs.
func (a *Arbiter) Fits(ctx context.Context, snapshot *schdcache.Snapshot, info *workload.Info) bool {
	quota, _ := a.assign(ctx, snapshot, info)
	return quota != nil
}

// noVictims has the flavor assigner look only at unused quota.
type noVictims struct{}

func (noVictims) SimulatePreemption(context.Context, *schdcache.ClusterQueueSnapshot, workload.Info, resources.FlavorResource, resources.Amount) (preemptioncommon.PreemptionPossibility, int) {
	return preemptioncommon.NoCandidates, 0
}

// Claims returns, for one scheduling cycle, the claims whose Workloads still wait. One that was admitted and has paused again starts over.
func (a *Arbiter) Claims(snapshot *schdcache.Snapshot, continuing []*workload.Info) (current Set) {
	all := ptr.Deref(a.claims.Load(), nil)
	if len(all) == 0 {
		return nil
	}
	waiting := sets.New[types.UID]()
	for _, info := range continuing {
		if !a.Clock.Now().Before(claimsFrom(info.Obj)) {
			waiting.Insert(info.Obj.UID)
		}
	}
	for _, c := range all {
		if waiting.Has(c.Info.Obj.UID) && isPendingIn(snapshot, c.Info) {
			current = append(current, new(*c))
		}
	}
	return current
}
