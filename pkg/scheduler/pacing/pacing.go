// Package pacing starts workflows at the rate at which their queue can serve them. A paced workflow reserves nothing for its tasks.
// It is admitted, in order, when the mean demands of those that have started leave room for it in what the queue can get.
package pacing

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/internal/pace"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/partial"
	qcache "sigs.k8s.io/kueue/pkg/cache/queue"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
)

const (
	// IdlePeriod is how long quota may lie idle, with no task waiting, before a workflow starts whatever the estimates say.
	IdlePeriod = pace.IdlePeriod
	// leadLifetime ends the lead of a workflow that the scheduler no longer tries, as when its namespace is not selected any more.
	leadLifetime = 4 * IdlePeriod
	// rememberedProfiles bounds the memory. A profile that is forgotten is worked out again.
	rememberedProfiles = 2000
)

// Cycle is what pacing needs of one scheduling cycle.
type Cycle struct {
	Snapshot *schdcache.Snapshot
	// Fits reports whether the snapshot as it stands has room for a Workload, and Preempts whether that would make room.
	Fits, Preempts func(*workload.Info) bool
	// Lack says why it has no room.
	Lack func(*workload.Info) string
	// admitted has the paced workflows of this cycle, which the snapshot does not list.
	admitted []*workload.Info
}

// Pacer holds paced workflows back. A restart may lose all that it remembers.
type Pacer struct {
	queues   *qcache.Manager
	clock    clock.Clock
	profiles *lru.Cache

	mu    sync.Mutex
	lines map[kueue.ClusterQueueReference]*line
}

// line is what is remembered about a queue that has paced workflows.
type line struct {
	// leads has the workflows that are the first to wait for their pools. Those behind them must not take the room that they wait for.
	leads map[workload.Reference]lead
	// busyAt is when a task last waited or a workflow last started.
	busyAt time.Time
	// retryAt is when to try the queue's workflows again, or zero if none has been held back since the last time.
	retryAt time.Time
}

type lead struct {
	lacks []pace.Pool
	tried time.Time
}

// New returns a Pacer for the queues.
func New(queues *qcache.Manager, clock clock.Clock) *Pacer {
	return &Pacer{queues: queues, clock: clock, profiles: lru.New(rememberedProfiles), lines: map[kueue.ClusterQueueReference]*line{}}
}

func (p *Pacer) lineOf(name kueue.ClusterQueueReference) *line {
	if p.lines[name] == nil {
		p.lines[name] = &line{leads: map[workload.Reference]lead{}, busyAt: p.clock.Now()}
	}
	return p.lines[name]
}

// Objection says why a Workload must wait its turn, or returns "". canGoOn says that the scheduler could admit it.
func (p *Pacer) Objection(c *Cycle, info *workload.Info, canGoOn bool) string {
	cq := c.Snapshot.ClusterQueue(info.ClusterQueue)
	if !hints.IsPaced(info.Obj) || elastic.Continues(info.Obj) || !partial.CountsMove(info.Obj, cq) {
		return ""
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	now, key, l, own := p.clock.Now(), workload.Key(info.Obj), p.lineOf(cq.Name), p.profileOf(info.Obj)
	demand, smallest := own.Load(c.Snapshot, info, own.MeanPods)
	_, led := l.leads[key]
	delete(l.leads, key)
	var v pace.Verdict
	for other, ahead := range l.leads {
		if demand.Touches(ahead.lacks) && p.queues.IsAhead(cq.Name, other, info) {
			v.Lacks = append(v.Lacks, ahead.lacks...)
		}
	}
	if len(v.Lacks) == 0 {
		largest, rank := withOnePodOf(info, own.Largest), priority.EffectivePriority(logr.Discard(), info.Obj)
		v = pace.Decide(&pace.Situation{
			Queue: cq, Priority: rank, Load: demand, Smallest: smallest, CanGoOn: canGoOn, Started: p.startedAround(c, cq), Quiet: now.Sub(l.busyAt),
			Fits: func() bool { return c.Fits(largest) }, Preempts: func() bool { return c.Preempts(largest) },
			RemovePreemptible: func() func() { return c.Snapshot.SimulateWorkloadUsageRemoval(preemptible(cq, rank)) },
		})
		if len(v.Lacks) > 0 {
			l.leads[key] = lead{lacks: v.Lacks, tried: now}
		} else if led {
			// Those that waited behind it may have been set aside.
			l.retryAt = now
		}
	}
	switch {
	case len(v.Lacks) > 0:
		l.retryAt = cmp.Or(l.retryAt, l.nextLook(now))
		first := slices.MinFunc(v.Lacks, func(a, b pace.Pool) int { return cmp.Compare(a.Resource, b.Resource) })
		return fmt.Sprintf("the workloads ahead of it are expected to use the quota of %s", first.Resource)
	case v.Excluded && canGoOn:
		l.retryAt = cmp.Or(l.retryAt, l.nextLook(now))
		if own.NeverFits(c.Snapshot, info) {
			return c.Lack(withOnePodOf(info, own.Largest))
		}
		return "other work has the quota that it needs"
	}
	return ""
}

// preemptible returns the jobs of the queue that the tasks of a workflow of this priority could preempt.
func preemptible(cq *schdcache.ClusterQueueSnapshot, rank int64) (victims []*workload.Info) {
	if policy := cq.Preemption.WithinClusterQueue; policy != "" && policy != kueue.PreemptionPolicyNever {
		for _, info := range cq.Workloads {
			if pacedOwner(cq, info) == nil && priority.EffectivePriority(logr.Discard(), info.Obj) < rank {
				victims = append(victims, info)
			}
		}
	}
	return victims
}

// nextLook returns when the queue may have been idle for long enough.
func (l *line) nextLook(now time.Time) time.Time {
	if due := l.busyAt.Add(IdlePeriod); due.After(now) {
		return due
	}
	return now.Add(IdlePeriod)
}

// Admitted must be told of every admission.
func (p *Pacer) Admitted(c *Cycle, info *workload.Info) {
	if hints.IsPaced(info.Obj) && partial.CountsMove(info.Obj, c.Snapshot.ClusterQueue(info.ClusterQueue)) {
		p.mu.Lock()
		defer p.mu.Unlock()
		c.admitted, p.lineOf(info.ClusterQueue).busyAt = append(c.admitted, info), p.clock.Now()
	}
}

func withOnePodOf(info *workload.Info, name kueue.PodSetReference) *workload.Info {
	wl, result := *info.Obj, *info
	wl.Spec.PodSets = slices.Clone(wl.Spec.PodSets)
	for i := range wl.Spec.PodSets {
		if podSet := &wl.Spec.PodSets[i]; podSet.Name == name && elastic.Remaining(&wl, podSet) > 0 {
			podSet.InitialCount = new(int32(1))
		}
	}
	result.Obj, result.LastAssignment = &wl, nil
	return &result
}

func (p *Pacer) profileOf(wl *kueue.Workload) *pace.Profile {
	type key struct {
		uid        types.UID
		generation int64
	}
	if known, found := p.profiles.Get(key{wl.UID, wl.Generation}); found {
		return known.(*pace.Profile)
	}
	result := pace.NewProfile(wl, p.queues.NewInfo)
	p.profiles.Add(key{wl.UID, wl.Generation}, result)
	return result
}

// pacedOwner returns the paced workflow that an admitted Workload is, or is a top-up of. It returns nil for other work.
func pacedOwner(cq *schdcache.ClusterQueueSnapshot, info *workload.Info) *workload.Info {
	if parent := elastic.ParentOf(info.Obj); parent != nil {
		info = cq.Workloads[workload.NewReference(info.Obj.Namespace, parent.Name)]
	}
	if info == nil || !hints.IsPaced(info.Obj) || !partial.CountsMove(info.Obj, cq) {
		return nil
	}
	return info
}

func (p *Pacer) startedAround(c *Cycle, own *schdcache.ClusterQueueSnapshot) (all []*pace.Started) {
	for _, cq := range claims.QueuesAround(own) {
		found := map[*workload.Info]*pace.Started{}
		of := func(info *workload.Info) *pace.Started {
			if found[info] == nil {
				profile := p.profileOf(info.Obj)
				pods, isKnown := p.queues.Estimates.Of(info.Obj.UID)
				if !isKnown {
					pods = profile.MeanPods
				}
				demand, _ := profile.Load(c.Snapshot, info, pods)
				found[info] = &pace.Started{Queue: cq, Priority: priority.EffectivePriority(logr.Discard(), info.Obj), Load: demand, Holds: resources.FlavorResourceQuantities{}}
				all = append(all, found[info])
			}
			return found[info]
		}
		for _, info := range cq.Workloads {
			if owner := pacedOwner(cq, info); owner == info {
				hold(of(owner), info.TotalRequests[min(taskquota.FirstTask, len(info.TotalRequests)):])
			} else if owner != nil {
				hold(of(owner), info.TotalRequests)
			}
		}
		for _, info := range c.admitted {
			if info.ClusterQueue == cq.Name {
				of(info)
			}
		}
	}
	return all
}

func hold(w *pace.Started, podSets []workload.PodSetResources) {
	for i := range podSets {
		if total := &podSets[i]; total.Count > 0 && total.Requests != nil {
			for name, amount := range total.Requests.Iter() {
				fr := resources.FlavorResource{Flavor: total.Flavors[name], Resource: name}
				w.Holds[fr] = w.Holds[fr].AddInt64(amount)
			}
		}
	}
}

// Run returns when the context ends.
func (p *Pacer) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { p.Step() }, time.Second)
}

// Step sends the workflows that were held back to the scheduler again, when no event would: because an estimate has changed,
// quota has been idle, or one that led has gone. It returns when that is next due, or zero.
func (p *Pacer) Step() (next time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.lines) == 0 {
		return next
	}
	now, changed, retry := p.clock.Now(), p.queues.Estimates.Changed(), sets.New[kueue.ClusterQueueReference]()
	for _, info := range p.queues.Continuing() {
		if l := p.lines[info.ClusterQueue]; l != nil && elastic.IsForTask(info.Obj) && now.Sub(info.Obj.CreationTimestamp.Time) >= pace.ShortWait {
			l.busyAt = now
		}
	}
	for name, l := range p.lines {
		for key, ahead := range l.leads {
			if now.Sub(ahead.tried) > leadLifetime || !p.queues.IsAhead(name, key, nil) {
				delete(l.leads, key)
				l.retryAt = now
			}
		}
		switch {
		case l.retryAt.IsZero():
			if len(l.leads) == 0 && now.Sub(l.busyAt) > time.Hour {
				delete(p.lines, name)
			}
		case changed.Has(name) || !now.Before(l.retryAt):
			l.retryAt = time.Time{}
			retry.Insert(name)
		case next.IsZero() || l.retryAt.Before(next):
			next = l.retryAt
		}
	}
	if len(retry) > 0 {
		qcache.NotifyRetryInadmissible(p.queues, retry)
	}
	return next
}
