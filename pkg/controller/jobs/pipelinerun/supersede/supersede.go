// Package supersede decides, with no client, which runs a newer one ends.
package supersede

import (
	"cmp"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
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
	// A run that the webhook has not seen may be a copy, with the mark of its original.
	if !isResolved || metav1.HasLabel(run.ObjectMeta, tekton.UncheckedLabel) {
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
	var newer []*tektonv1.PipelineRun
	for i := range rivals {
		if isNewer(&rivals[i], run) && !descends(&rivals[i], run, rivals) {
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

// isNewer is false both ways if nothing tells which came first, as for runs that were created in one second while Kueue was down. So the newest is never ended.
func isNewer(a, b *tektonv1.PipelineRun) bool {
	isStamped := func(run *tektonv1.PipelineRun) bool {
		return hints.CreatedAt(run) != "" && !metav1.HasLabel(run.ObjectMeta, tekton.UncheckedLabel)
	}
	return plan.Order(a) > plan.Order(b) && (!a.CreationTimestamp.Equal(&b.CreationTimestamp) || isStamped(a) && isStamped(b))
}

// descends reports whether the run names the ancestor as its parent, by itself or through other rivals. Such a run is a part of the ancestor's work.
func descends(run, ancestor *tektonv1.PipelineRun, rivals []tektonv1.PipelineRun) bool {
	parsed, _ := settings.Parse(run.Annotations)
	parent := parsed.Parent
	if parent == "" || parent == ancestor.Name {
		return parent != ""
	}
	at := slices.IndexFunc(rivals, func(rival tektonv1.PipelineRun) bool {
		return rival.Name == parent && plan.Order(&rival) < plan.Order(run)
	})
	return at >= 0 && descends(&rivals[at], ancestor, rivals)
}
