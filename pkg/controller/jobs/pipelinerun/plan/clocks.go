package plan

import (
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/timeouts"
)

// A shorter wait cannot be told from none, because a start time is kept in whole seconds.
const negligibleWait = 2 * time.Second

// restartClocks looks after TaskRuns that were released and wait all the same: for a retry, after an interruption, or with an oversized Pod.
func (p *planner) restartClocks() {
	p.eachMember(func(_ *task, m *member) {
		taskRun := m.taskRun
		if !m.wantsToRun() || p.over() || taskRun.Status.StartTime == nil {
			return
		}
		if m.awaitsNewPod() {
			p.Wake = append(p.Wake, taskRun)
			return
		}
		// The write that went with the ungating may have failed, or been undone by Tekton.
		if len(m.live) > 0 && m.releasedAt().Sub(taskRun.Status.StartTime.Time) > negligibleWait {
			p.RestartClock = append(p.RestartClock, taskRun)
			return
		}
		waits := len(m.gated) > 0 || slices.ContainsFunc(m.live, isHidden)
		if !waits || taskRun.Spec.Timeout == nil || taskRun.Spec.Timeout.Duration <= 0 {
			return
		}
		// The start time is kept in whole seconds.
		allowed := max(taskRun.Spec.Timeout.Duration/2, time.Second)
		ungated := p.starts(m)
		if ungated {
			allowed = min(allowed, negligibleWait)
		}
		left := allowed - p.Now.Sub(taskRun.Status.StartTime.Time)
		if left <= 0 {
			p.RestartClock = append(p.RestartClock, taskRun)
			left = allowed
		}
		if !ungated {
			p.recheck(left)
		}
	})
}

// starts reports whether the plan ungates a Pod of the member.
func (p *planner) starts(m *member) bool {
	return slices.ContainsFunc(p.Ungate, func(u Ungating) bool { return slices.Contains(m.gated, u.Pod) })
}

// releasedAt returns when the member's last Pod got quota, or zero.
func (m *member) releasedAt() (last time.Time) {
	for _, pod := range m.pods {
		if released, err := time.Parse(time.RFC3339, pod.Annotations[tekton.ReleasedAtAnnotation]); err == nil && released.After(last) && !IsGated(pod) {
			last = released
		}
	}
	return last
}

// enforceTimeouts works the waits out from the TaskRuns and Pods, so that it needs no record and covers an outage too.
func (p *planner) enforceTimeouts() {
	timedOut := timeouts.JustTimedOut(p.Run, p.Now)
	if !p.Settings.TimeoutExcludesWait && !timedOut {
		return
	}
	var usage timeouts.Usage
	orNow := func(at *metav1.Time) time.Time { return ptr.Deref(at, metav1.NewTime(p.Now)).Time }
	p.eachMember(func(_ *task, m *member) {
		if m.taskRun == nil {
			return
		}
		status := &m.taskRun.Status
		start, end := orNow(status.StartTime), orNow(status.CompletionTime)
		if released := m.releasedAt(); released.After(start) {
			start = released
		}
		if m.wantsToRun() && len(m.live) == 0 && (len(m.gated) > 0 || len(m.pods) == 0) || start.After(end) {
			start = end
		}
		usage.Waiting = append(usage.Waiting, timeouts.Span{From: m.taskRun.CreationTimestamp.Time, To: start})
		usage.Running = append(usage.Running, timeouts.Span{From: start, To: end})
		for i := range status.RetriesStatus {
			attempt := &status.RetriesStatus[i]
			usage.Running = append(usage.Running, timeouts.Span{From: orNow(attempt.StartTime), To: orNow(attempt.CompletionTime)})
		}
	})
	var left time.Duration
	if p.Settings.TimeoutExcludesWait {
		p.RunStatus, left = timeouts.Check(p.Run, &usage, p.Now)
	}
	if left > 0 {
		p.recheck(left)
	}
	if waited := usage.Waited(); timedOut && waited > negligibleWait {
		p.RunStatus, p.TimeoutNote = timeouts.NoteWait(p.Run, p.RunStatus, waited)
	}
}
