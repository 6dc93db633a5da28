package plan

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"k8s.io/utils/ptr"
	"knative.dev/pkg/kmap"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

// This file says which locks a run asks for, and at what priority it runs.

// Claims returns the state's record with a claim for each task that needs a lock now or later. It is nil for a run that has no record.
// A member keeps its claim through retries and interruptions, and until its last Pod has ended.
func Claims(s *State) *locks.Record {
	if s.Locks == nil {
		return nil
	}
	record, ts := s.Locks.Clone(), groupTasks(s)
	if record.Claims = nil; s.Locks.Find("") != nil {
		own := *s.Locks.Find("")
		if s.Workload == nil && HasStarted(s) {
			own.State = locks.Held
		}
		record.Claims = append(record.Claims, own)
	}
	mayWait := !Over(s.Run) && !s.isPaused() && !record.Is("", locks.Waiting)
	for _, name := range slices.Sorted(maps.Keys(record.Tasks)) {
		t, limits := ts.get(name), record.Tasks[name]
		if len(t.members) == 0 && !t.skipped {
			fixed := maps.Clone(limits)
			maps.DeleteFunc(fixed, func(lock string, _ int32) bool { return locks.HasVariable(lock) })
			record.Claims = append(record.Claims, locks.Claim{Task: name, Locks: fixed, State: locks.Later})
		}
		for _, m := range t.members {
			claim := locks.Claim{Task: name, Member: m.name, Locks: limits, State: locks.Later}
			if stored := s.Locks.Find(m.name); stored != nil {
				claim = *stored
			} else if filled := s.MemberLocks[m.name]; filled != nil {
				claim.Locks = filled
			} else if !limits.IsFixed() {
				continue
			}
			switch {
			case m.finished():
				continue
			case claim.State == locks.Held || len(m.live) > 0:
				claim.State = locks.Held
			case mayWait && m.wantsToRun():
				claim.State = locks.Waiting
			default:
				claim.State = locks.Later
			}
			record.Claims = append(record.Claims, claim)
		}
	}
	return record
}

// UnnamedLocks returns the locks whose names the params of a TaskRun must complete, by the name of that TaskRun.
func UnnamedLocks(s *State) map[string]locks.Limits {
	if s.Locks == nil || len(s.Locks.Tasks) == 0 {
		return nil
	}
	unnamed := map[string]locks.Limits{}
	for name, t := range groupTasks(s) {
		for _, m := range t.members {
			if limits := s.Locks.Tasks[name]; !limits.IsFixed() && m.taskRun != nil && !m.finished() && s.Locks.Find(m.name) == nil {
				unnamed[m.name] = limits
			}
		}
	}
	return unnamed
}

// Priority returns that of the run's Workload, or the higher one that its age gives it. If that is yet to come, it also returns when.
func Priority(s *State) (int32, time.Duration) {
	if s.Workload == nil {
		return math.MinInt32, 0
	}
	own := ptr.Deref(s.Workload.Spec.Priority, 0)
	if s.Ageing == nil || own >= s.Ageing.Priority || Over(s.Run) {
		return own, 0
	}
	if left := hints.QueuedAt(s.Workload).Add(s.Ageing.After.Duration).Sub(s.Now); left > 0 {
		return own, left
	}
	return s.Ageing.Priority, 0
}

// raisePriority leaves the boost to others, unless the run has locks or can age. A worker's Workload has the boost of the hub's.
func (p *planner) raisePriority() {
	if p.Workload == nil || p.Ageing == nil && p.Locks == nil || Over(p.Run) || p.Workload.Labels[kueue.MultiKueueOriginLabel] != "" {
		return
	}
	priority, after := Priority(p.State)
	if after > 0 {
		p.recheck(after)
	}
	if p.Locks != nil {
		priority, p.HoldsUpStarted = max(priority, p.LockVerdict.Priority), p.LockVerdict.HoldsUpStarted && !Admitted(p.Workload)
	}
	p.Boost = new(int32(min(int64(priority)-int64(ptr.Deref(p.Workload.Spec.Priority, 0)), math.MaxInt32)))
}

// Mark returns a Workload's annotations with those through which the plan holds locks, holds the Workload back, and moves it forward.
func (p *Plan) Mark(annotations map[string]string) map[string]string {
	marks := map[string]string{hints.HeldAnnotation: p.Held, hints.HoldsUpAnnotation: ""}
	if p.HoldsUpStarted {
		marks[hints.HoldsUpAnnotation] = "true"
	}
	if p.LockRecord != nil {
		marks[locks.Annotation] = p.LockRecord.String()
	}
	if p.Boost != nil {
		if marks[constants.PriorityBoostAnnotationKey] = strconv.Itoa(int(*p.Boost)); *p.Boost == 0 {
			marks[constants.PriorityBoostAnnotationKey] = ""
		}
	}
	marked := kmap.Union(annotations, marks)
	maps.DeleteFunc(marked, func(key, value string) bool {
		_, isOurs := marks[key]
		return isOurs && value == ""
	})
	return marked
}
