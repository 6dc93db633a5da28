package claims

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims/demand"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	utilcmp "sigs.k8s.io/kueue/pkg/util/cmp"
	"sigs.k8s.io/kueue/pkg/workload"
)

// situation is all that the claims depend on.
type situation struct {
	snapshot *schdcache.Snapshot
	// waiters are what started workflows have needed for Patience or longer.
	waiters     []*workload.Info
	fairSharing bool
	// assign returns the least quota that lets the Workload go on, if the snapshot as it stands has that much unused. It is nil otherwise.
	assign func(*workload.Info) (quota resources.FlavorResourceQuantities, borrows bool)
}

type verdict struct {
	claims  Set
	demands map[types.NamespacedName]demand.Demand
}

type decision struct {
	*situation
	verdict
	// holders has those of the queues that share quota with each waiter's, by any of these queues.
	holders map[*schdcache.ClusterQueueSnapshot][]*holder
	// These have workflows: those that wait, those that are served before the present waiter, and those that must pause.
	waiting, served, pausing sets.Set[types.UID]
}

// decide gives each waiter, oldest first, a claim if holding younger work back would let it start. It leaves the snapshot as it found it.
func decide(s *situation) verdict {
	d := &decision{
		situation: s, verdict: verdict{demands: map[types.NamespacedName]demand.Demand{}}, holders: map[*schdcache.ClusterQueueSnapshot][]*holder{},
		waiting: sets.New[types.UID](), served: sets.New[types.UID](), pausing: sets.New[types.UID](),
	}
	var waiters Set
	for _, info := range s.waiters {
		c := &Claim{Entry: Entry{Info: info}, rank: rankOf(info.Obj), needs: sets.New(corev1.ResourcePods)}
		for _, total := range info.TotalRequests {
			if total.Requests != nil {
				total.Requests.ForEach(func(name corev1.ResourceName, _ int64) { c.needs.Insert(name) })
			}
		}
		waiters = append(waiters, c)
		d.waiting.Insert(c.rank.owner)
	}
	slices.SortFunc(waiters, func(a, b *Claim) int {
		return cmp.Or(a.rank.compare(b.rank), a.Info.Obj.CreationTimestamp.Compare(b.Info.Obj.CreationTimestamp.Time), cmp.Compare(a.Info.Obj.Name, b.Info.Obj.Name))
	})
	// A queue serves one claim against all work at a time. A second could be within the nominal quota, and so
	// come before a claim of another queue that comes before the first.
	busy := sets.New[kueue.ClusterQueueReference]()
	for _, c := range waiters {
		if busy.Has(c.Info.ClusterQueue) || d.pausing.Has(c.rank.owner) || !d.newTrial(c).judge() {
			continue
		}
		if d.claims = append(d.claims, c); c.kind == againstAll {
			busy.Insert(c.Info.ClusterQueue)
			d.served.Insert(c.rank.owner)
		}
	}
	slices.SortStableFunc(d.claims, func(a, b *Claim) int { return utilcmp.CompareBool(a.nominal, b.nominal) })
	return d.verdict
}

func (d *decision) holdersAround(cq *schdcache.ClusterQueueSnapshot) []*holder {
	if _, known := d.holders[cq]; !known {
		queues := QueuesAround(cq)
		holders := holdersIn(queues...)
		for _, member := range queues {
			d.holders[member] = holders
		}
	}
	return d.holders[cq]
}

func (d *decision) ask(h *holder, change func(*demand.Demand)) {
	key := client.ObjectKeyFromObject(h.Obj)
	asked := d.demands[key]
	change(&asked)
	d.demands[key] = asked
}

func (d *decision) newTrial(c *Claim) *trial {
	t := &trial{decision: d, claim: c, cq: d.snapshot.ClusterQueue(c.Info.ClusterQueue), gone: map[*holder]resources.FlavorResourceQuantities{}}
	t.around, t.isChild = d.holdersAround(t.cq), elastic.IsChild(c.Info.Obj)
	for _, h := range t.around {
		t.isChild = t.isChild || h.Obj.UID == c.rank.owner && elastic.IsChild(h.Obj)
	}
	return t
}
