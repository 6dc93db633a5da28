package plan

import (
	"cmp"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/internal/locks"
	utilcmp "sigs.k8s.io/kueue/pkg/util/cmp"
)

// This file says which members must not start whatever the quota: for a lock, for a pause, or for the run's max-parallel.

// LockWait is a wait for locks. Task is empty if the whole run waits.
type LockWait struct {
	Task  string
	Locks locks.Limits
}

// isDue reports whether the member needs quota. One that waits for a lock does not.
func (m *member) isDue() bool { return m.wantsToRun() && !m.awaitsLock }

// isPaused is false once the run is being stopped, so that its finally tasks can run and it can end.
func (s *State) isPaused() bool {
	return s.Paused && !Over(s.Run) && (s.Run.Spec.Status == "" || s.Run.Spec.Status == tektonv1.PipelineRunSpecStatusPending)
}

// holdRun keeps a run out of its queue that is paused, or lacks its own locks.
func (p *planner) holdRun() {
	if p.LockRecord = p.Locks; p.Locks.Is("", locks.Waiting) && !Over(p.Run) {
		p.Held, p.LockWaits = hints.HeldForLock, []LockWait{{Locks: p.Locks.Find("").Locks}}
	}
	if p.isPaused() {
		p.Held = hints.HeldForPause
	}
}

func (p *planner) holdMembers() {
	// A grant counts only once the Workload records it, because a new manager knows of no other.
	stored := locks.RecordOf(p.Workload)
	holdsAll := p.Held != "" || stored.Is("", locks.Waiting)
	p.eachMember(func(t *task, m *member) {
		needsLock := m.wantsToRun() && p.Locks != nil && (p.Locks.Tasks[t.name] != nil || t.name == "" && len(p.Locks.Tasks) > 0)
		m.awaitsLock = needsLock && !p.Locks.Is(m.name, locks.Held)
		m.isHeld = holdsAll || m.awaitsLock || needsLock && !stored.Is(m.name, locks.Held)
		if p.Locks.Is(m.name, locks.Waiting) && !slices.ContainsFunc(p.LockWaits, func(wait LockWait) bool { return wait.Task == t.name }) {
			p.LockWaits = append(p.LockWaits, LockWait{Task: t.name, Locks: p.Locks.Find(m.name).Locks})
		}
	})
	if p.Settings.MaxPods > 0 {
		p.limitPods()
	}
}

// limitPods gives the room that is left to the members that are nearest to a Pod, and then to those that became ready first.
func (p *planner) limitPods() {
	room, taken := p.Settings.MaxPods, map[*task]int32{}
	type candidate struct {
		*member
		of *task
	}
	var next []candidate
	p.eachMember(func(t *task, m *member) {
		room, taken[t] = room-int32(len(m.live)), taken[t]+int32(len(m.live))
		if m.wantsToRun() && !m.isHeld && (len(m.live) == 0 || len(m.gated) > 0) {
			next = append(next, candidate{m, t})
		}
	})
	slices.SortStableFunc(next, func(a, b candidate) int {
		return cmp.Or(utilcmp.CompareBool(!a.pending(), !b.pending()), a.taskRun.CreationTimestamp.Compare(b.taskRun.CreationTimestamp.Time))
	})
	for _, m := range next {
		if m.isHeld = room <= 0 || taken[m.of] >= cmp.Or(p.Settings.MaxParallel[m.of.name], p.Settings.MaxPods); !m.isHeld {
			room, taken[m.of] = room-1, taken[m.of]+1
		}
	}
}

// holdForTaskLocks has a run that only waits for locks give up its slot and its quota. Their holders may be waiting for just those.
func (p *planner) holdForTaskLocks() {
	if p.Held != "" || len(p.LockWaits) == 0 || p.Active || p.over() {
		return
	}
	var hasWork bool
	p.eachMember(func(_ *task, m *member) { hasWork = hasWork || !m.finished() && !m.awaitsLock })
	if !hasWork && (!Admitted(p.Workload) || p.elapsed(p.lastProgress(), settleTime)) {
		p.Held = hints.HeldForLock
	}
}

// LetsChildrenStart takes a parent's Workload, which may be nil. One that is held back for a task's lock may be waiting for a run that waits for its child.
func LetsChildrenStart(wl *kueue.Workload) bool {
	return Admitted(wl) || wl != nil && wl.Annotations[hints.HeldAnnotation] == hints.HeldForLock && !locks.RecordOf(wl).Is("", locks.Waiting)
}
