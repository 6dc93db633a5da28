package plan

import (
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"knative.dev/pkg/apis"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

// PodWasRefused reports whether the API server refused the attempt's Pod because Kueue's webhook had not gated it.
// The refusal names the policy, and Tekton quotes it.
func PodWasRefused(attempt *tektonv1.TaskRunStatus) bool {
	condition := attempt.GetCondition(apis.ConditionSucceeded)
	return condition.IsUnknown() && strings.Contains(condition.GetMessage(), tekton.RequireGatePolicy)
}

// retryRefusedPods keeps a pace, for the case that the manager runs and its webhook cannot be reached.
func (p *planner) retryRefusedPods() {
	p.eachMember(func(_ *task, m *member) {
		if m.wantsToRun() && !p.over() && len(m.gated)+len(m.live) == 0 && PodWasRefused(&m.taskRun.Status) && p.elapsed(endOf(&m.taskRun.Status), settleTime) {
			p.AskAgain = append(p.AskAgain, m.taskRun)
		}
	})
}
