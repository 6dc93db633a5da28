// Package claims lets every started workflow finish, by one rule. When what it needs has waited for Patience, it claims that
// quota. Younger work then stops taking the quota, gives back what it holds of it, and pauses if that is the only way.
// Between queues, nominal quota and fair sharing come first. A Workload that is preempting has a claim too, on what it makes room for.
package claims

import (
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// Patience is how long a started workflow lets younger work pass. Until then, small tasks fill the gaps.
const Patience = 10 * time.Second

// Entry is a Workload with the quota that it would get, once its victims have gone.
type Entry struct {
	Info    *workload.Info
	Quota   resources.FlavorResourceQuantities
	Victims []*workload.Info
}

// resumesIdle reports whether the entry is a paused workflow that asks for no task's Pod, as one that waits for its child does.
func (e Entry) resumesIdle() bool {
	wl := e.Info.Obj
	if !elastic.WasAdmitted(wl) {
		return false
	}
	for i := 1; i < len(wl.Spec.PodSets); i++ {
		if e.Info.TotalRequests[i].Count > 0 && !ptr.Equal(wl.Spec.PodSets[i].InitialCount, new(int32(0))) {
			return false
		}
	}
	return len(wl.Spec.PodSets) > 1
}

type kind int

const (
	// againstNew holds back only new Workloads. The claim needs what jobs or workflows keep until they end, so those must go on.
	againstNew kind = iota
	// againstAll holds back the next tasks of started workflows too.
	againstAll
	// ofPreemptor is that of a preemptor in the cycle. The scheduler itself orders it among other preemptors.
	ofPreemptor
	// ofPassed is that of a preemptor that has left its queue's turn to a started workflow.
	ofPassed
	// ofDeferred is that of a preemptor that must leave the cycle to another. It holds back only its own victims.
	ofDeferred
)

// Claim keeps quota for a Workload that does not have it yet.
type Claim struct {
	Entry
	kind kind
	rank rank
	// needs has the resources that the Workload asks for, and nominal says that its queue need not borrow them.
	needs   sets.Set[corev1.ResourceName]
	nominal bool
	// share is what the queue's older work uses of the cohort. It is nil without fair sharing.
	share *schdcache.DRS
	// settled says that the snapshot counts the quota already.
	settled bool
}

// OfPreemptor returns the claim of an entry that is preempting, or that has made room for itself.
func OfPreemptor(e Entry) *Claim {
	return &Claim{Entry: e, kind: ofPreemptor, rank: rankOf(e.Info.Obj)}
}

// OfPassed returns the claim of such a Workload in a cycle in which it is not its queue's head.
func OfPassed(e Entry) *Claim { return &Claim{Entry: e, kind: ofPassed, rank: rankOf(e.Info.Obj)} }

// OfDeferred returns the claim of a preemptor that another preemptor's claim has set aside for one cycle.
func OfDeferred(e Entry) *Claim { return &Claim{Entry: e, kind: ofDeferred, rank: rankOf(e.Info.Obj)} }

// keepsOut reports whether the Workload is a victim of the claim's. A child is not kept out, because a draining workflow may wait for it.
func (c *Claim) keepsOut(wl *kueue.Workload) bool {
	return isEvictedFor(wl, c.Info.Obj) && !elastic.IsChild(wl)
}

// taker is whoever would take quota, or holds it.
type taker struct {
	cq    *schdcache.ClusterQueueSnapshot
	rank  rank
	quota resources.FlavorResourceQuantities
	// gaveWay says that it has just paused by itself, and so must not take back what it paused for.
	// If it would run nothing, not even its queue's nominal quota lets it.
	gaveWay, runsNothing bool
}

// outranks reports whether the claim of a waiting workflow comes before the taker. The snapshot must not count the taker's quota.
func (c *Claim) outranks(snapshot *schdcache.Snapshot, t taker) bool {
	cq, isYounger := snapshot.ClusterQueue(c.Info.ClusterQueue), c.rank.before(t.rank) || t.gaveWay
	if t.cq == cq {
		return isYounger && t.rank.owner != c.rank.owner
	}
	contested := maps.Clone(t.quota)
	maps.DeleteFunc(contested, func(fr resources.FlavorResource, amount resources.Amount) bool {
		return !c.needs.Has(fr.Resource) || amount.CmpInt64(0) == 0
	})
	switch {
	case t.gaveWay && t.runsNothing:
		return true
	case isOwn(t.cq, cq, contested):
		return false
	case c.nominal || !isYounger || c.share == nil:
		return c.nominal || isYounger
	}
	defer t.cq.SimulateUsageAddition(workload.Usage{Quota: t.quota})()
	return schdcache.CompareDRS(*c.share, t.cq.DominantResourceShare()) <= 0
}

// Set is some claims. Those that hold back all work are in the order in which they are served.
type Set []*Claim

// Has reports whether one of the claims is the Workload's.
func (s Set) Has(wl *kueue.Workload) bool {
	return slices.ContainsFunc(s, func(c *Claim) bool { return c.Info.Obj.UID == wl.UID })
}

// Against returns the claims that the entry must respect.
func (s Set) Against(snapshot *schdcache.Snapshot, e Entry, now time.Time) (binding Set) {
	wl := e.Info.Obj
	t := taker{cq: snapshot.ClusterQueue(e.Info.ClusterQueue), rank: rankOf(wl), quota: e.Quota}
	t.gaveWay, t.runsNothing = elastic.WasAdmitted(wl) && !workloadevict.IsEvicted(wl) && now.Before(claimsFrom(wl)), e.resumesIdle()
	var isServedFirst bool
	for _, c := range s {
		var binds bool
		switch {
		case c.Info.Obj.UID == wl.UID:
			// Two claims must not each wait for the other.
			isServedFirst = isServedFirst || c.kind == againstAll
		case !shareQuota(t.cq, snapshot.ClusterQueue(c.Info.ClusterQueue)):
		case c.kind == againstNew:
			binds = !elastic.Continues(wl) && c.outranks(snapshot, t)
		case c.kind == againstAll:
			binds = !isServedFirst && c.outranks(snapshot, t)
		case c.kind == ofPreemptor:
			// A workflow drains slowly, and the other victims must not come back meanwhile, to be preempted again.
			binds = isForStarted(wl) || !isOwn(t.cq, snapshot.ClusterQueue(c.Info.ClusterQueue), e.Quota)
		case c.kind == ofPassed:
			binds = e.Info.ClusterQueue != c.Info.ClusterQueue || t.rank.priority <= c.rank.priority
		case c.kind == ofDeferred:
			binds = c.keepsOut(wl)
		}
		if binds {
			binding = append(binding, c)
		}
	}
	return binding
}

func isForStarted(wl *kueue.Workload) bool { return elastic.IsTopUp(wl) || elastic.Continues(wl) }

// Objection says why an entry may not have its quota.
type Objection struct {
	Message string
	// Lapses says that it is only for this cycle.
	Lapses bool
}

// Objection returns nil if the entry fits beside all the claims.
func (s Set) Objection(snapshot *schdcache.Snapshot, e Entry) *Objection {
	if len(s) == 0 {
		return nil
	}
	cq := snapshot.ClusterQueue(e.Info.ClusterQueue)
	defer s.assume(snapshot, e.Victims)()
	for _, c := range s {
		objection := &Objection{Lapses: c.kind == ofPassed && c.Info.ClusterQueue != cq.Name || c.kind == ofPreemptor && !isForStarted(e.Info.Obj)}
		// A queue has one preemptor at a time, and two could count on the same victims.
		if c.kind == ofPassed && len(e.Victims) > 0 {
			objection.Message = "another workload is waiting for its preemptions to complete"
			return objection
		}
		// A victim that came back could change its preemptor's choice of flavors, and be evicted again.
		isVictim := c.kind == ofPassed && c.Info.ClusterQueue == cq.Name && c.keepsOut(e.Info.Obj)
		var lacking []string
		for fr, amount := range e.Quota {
			if c.Quota[fr].CmpInt64(0) > 0 && (amount.Cmp(cq.Available(fr)) > 0 || isVictim && amount.CmpInt64(0) > 0) {
				lacking = append(lacking, fmt.Sprintf("%s in flavor %s", fr.Resource, fr.Flavor))
			}
		}
		if len(lacking) > 0 {
			objection.Message = fmt.Sprintf("the unused quota for %s is kept for %s", slices.Min(lacking), c.beneficiary(cq.Name))
			return objection
		}
	}
	return nil
}

func (c *Claim) beneficiary(queue kueue.ClusterQueueReference) string {
	switch {
	case c.kind == ofPreemptor || c.kind == ofPassed || c.kind == ofDeferred:
		return "a workload that is preempting"
	case c.nominal && c.Info.ClusterQueue != queue:
		return "a waiting task of the queue that lends it"
	}
	return "a waiting task of an older workload"
}

// assume changes the snapshot to what it will be when the claims are served, and returns how to undo that.
func (s Set) assume(snapshot *schdcache.Snapshot, moreVictims []*workload.Info) func() {
	victims, served := map[workload.Reference]*workload.Info{}, map[types.UID]*Claim{}
	for _, c := range s {
		if !c.settled {
			served[c.Info.Obj.UID], moreVictims = c, slices.Concat(c.Victims, moreVictims)
		}
	}
	for _, victim := range moreVictims {
		victims[victim.VictimKey()] = victim
	}
	undo := []func(){snapshot.SimulateWorkloadUsageRemoval(slices.Collect(maps.Values(victims)))}
	for _, c := range served {
		undo = append(undo, snapshot.ClusterQueue(c.Info.ClusterQueue).SimulateUsageAddition(workload.Usage{Quota: c.Quota}))
	}
	return func() {
		for _, step := range undo {
			step()
		}
	}
}

// Withhold charges a queue what the claims will take from its unused quota, and returns how to undo that.
// It never adds to that quota, since the victims of a preemption still use theirs.
func (s Set) Withhold(snapshot *schdcache.Snapshot, name kueue.ClusterQueueReference) func() {
	if len(s) == 0 {
		return func() {}
	}
	cq, withheld := snapshot.ClusterQueue(name), resources.FlavorResourceQuantities{}
	for _, c := range s {
		for fr := range c.Quota {
			withheld[fr] = cq.Available(fr)
		}
	}
	undo := s.assume(snapshot, nil)
	for fr, unused := range withheld {
		withheld[fr] = unused.Sub(resources.MinAmount(unused, cq.Available(fr)))
	}
	undo()
	return cq.SimulateUsageAddition(workload.Usage{Quota: withheld})
}

// Settle is told when the snapshot has begun to count the Workload's quota.
func (s Set) Settle(wl *kueue.Workload) {
	for _, c := range s {
		c.settled = c.settled || c.Info.Obj.UID == wl.UID
	}
}
