// Package supersede decides, with no client, which runs a newer one ends.
package supersede

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
)

// Rule is what a run does to older ones. The zero value is for a run that has no key.
type Rule struct {
	Key         string
	WhenStarted tekton.WhenStarted
}

// NewRule takes a key whose variables have been replaced.
func NewRule(key string, whenStarted tekton.WhenStarted) Rule {
	if key = strings.TrimSpace(key); key == "" || locks.HasVariable(key) {
		return Rule{}
	}
	return Rule{Key: key, WhenStarted: cmp.Or(whenStarted, tekton.CancelWithFinally)}
}

// String returns the value of tekton.ResolvedSupersedeAnnotation.
func (r Rule) String() string { return string(r.WhenStarted) + "/" + r.Key }

// RuleOf reads the run alone. A child pipeline has its parent's annotations and a worker's copy those of the hub's run, so they have no rule.
func RuleOf(run *tektonv1.PipelineRun) Rule {
	whenStarted, key, isResolved := strings.Cut(run.Annotations[tekton.ResolvedSupersedeAnnotation], "/")
	if !isResolved {
		whenStarted, key = run.Annotations[tekton.SupersedeStartedAnnotation], run.Annotations[tekton.SupersedeAnnotation]
	}
	owner := metav1.GetControllerOfNoCopy(run)
	if key == "" || !metav1.HasLabel(run.ObjectMeta, tekton.HoldTasksLabel) || dispatch.HubUID(run) != "" || owner != nil && owner.Kind == pipeline.PipelineRunControllerName {
		return Rule{}
	}
	if locks.HasVariable(key) {
		key = (&resolve.Resolver{Run: run}).Expand(key)
	}
	parsed, _ := tekton.ParseWhenStarted(whenStarted)
	return NewRule(key, parsed)
}

// Decide returns the newest of the rivals that ends the run, and the spec.status that does it. The rivals are the runs that have its key.
// One that has ended counts too, so the outcome does not depend on when Kueue looks.
func Decide(run *tektonv1.PipelineRun, rivals []tektonv1.PipelineRun) (by string, status tektonv1.PipelineRunSpecStatus) {
	if plan.Over(run) || run.Spec.Status != "" && !run.IsPending() {
		return "", ""
	}
	own := plan.Order(run)
	var newer []*tektonv1.PipelineRun
	for i := range rivals {
		if plan.Order(&rivals[i]) > own {
			newer = append(newer, &rivals[i])
		}
	}
	slices.SortFunc(newer, func(a, b *tektonv1.PipelineRun) int { return cmp.Compare(plan.Order(b), plan.Order(a)) })
	for _, rival := range newer {
		switch whenStarted := RuleOf(rival).WhenStarted; {
		case run.IsPending() || dispatch.AwaitsWorker(run) || whenStarted == tekton.Cancel:
			return rival.Name, tektonv1.PipelineRunSpecStatusCancelled
		case whenStarted == tekton.CancelWithFinally:
			return rival.Name, tektonv1.PipelineRunSpecStatusCancelledRunFinally
		}
	}
	return "", ""
}
