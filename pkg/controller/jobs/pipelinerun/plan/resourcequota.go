package plan

import (
	"math"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"knative.dev/pkg/apis"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
)

// A gated Pod counts against its namespace's ResourceQuota. So a task whose Pod the ResourceQuota refuses must not keep its quota,
// which that gated Pod may be waiting for. It gets quota again now and then, so that smaller Pods cannot fill the ResourceQuota for ever.

// firstRetry is how long after its TaskRun was made such a task first gets quota again. Each later time is twice as long after.
const firstRetry = 15 * time.Second

// Refused is a task whose Pod a ResourceQuota has refused.
type Refused struct{ Task, Cause string }

// LacksResourceQuota reports whether a ResourceQuota has refused the attempt's Pod. Tekton tries again every minute.
func LacksResourceQuota(attempt *tektonv1.TaskRunStatus) bool {
	return attempt.GetCondition(apis.ConditionSucceeded).IsUnknown() && reasonOf(attempt) == "ExceededResourceQuota" && !PodWasRefused(attempt)
}

func (m *member) lacksResourceQuota() bool {
	return m.wantsToRun() && len(m.gated)+len(m.live) == 0 && LacksResourceQuota(&m.taskRun.Status)
}

// awaitsResourceQuota reports whether the member's Pod was refused, and it is not yet time to get quota and ask for the Pod again.
func (p *planner) awaitsResourceQuota(m *member) bool {
	if !m.lacksResourceQuota() {
		return false
	}
	created, after := m.taskRun.CreationTimestamp.Time, firstRetry
	for refused := endOf(&m.taskRun.Status).Sub(created); after <= refused && after < math.MaxInt64/2; {
		after *= 2
	}
	// Tekton's own tries move the time of the refusal, and must not end the wait of a top-up.
	return !m.hasTopUp && !p.elapsed(created, after)
}

func (p *planner) noteRefusedTasks() {
	var due bool
	p.eachMember(func(t *task, m *member) {
		if !m.lacksResourceQuota() || p.over() {
			return
		}
		m.hasTopUp = slices.ContainsFunc(p.TopUps, func(topUp kueue.Workload) bool { return string(elastic.Asked(&topUp).Name) == t.name })
		if due = due || !p.awaitsResourceQuota(m); !slices.ContainsFunc(p.Refused, func(refused Refused) bool { return refused.Task == t.name }) {
			p.Refused = append(p.Refused, Refused{Task: t.name, Cause: m.taskRun.Status.GetCondition(apis.ConditionSucceeded).GetMessage()})
		}
	})
	p.StaysOnHold = len(p.Refused) > 0 && !due && !slices.ContainsFunc(p.TaskPods, func(pod corev1.Pod) bool { return awaitsUngating(&pod) })
}
