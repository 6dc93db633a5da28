package observe

import (
	"context"
	"fmt"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
)

// The runs that name their parent need no slot. So that this is no way round the limit on runs, there may be
// only so many generations of them below one run, and only so many of each generation at once.
const (
	maxGenerations = 3
	maxSiblings    = 3
)

// Family is what a child run has from its parent. The zero value is for any other run.
type Family struct {
	// Inherits says that Tekton has made the run, with its parent's annotations. IsNamed says that it names its parent.
	Inherits, IsNamed bool
	// Disowned says why a run that names its parent is not a child, or is empty.
	Disowned string
	// Place is the parent's place in line, or nil.
	Place *metav1.Time
	// Locks has those that the run takes because it is a child. Ancestors and Generation are for its record.
	Locks      locks.Limits
	Ancestors  []types.UID
	Generation int32
}

// IsChild reports whether the run needs no slot.
func (f *Family) IsChild() bool { return f.Inherits || f.IsNamed }

// AwaitedParent records the run's family in the memory. It returns the name of the parent if the run cannot be sized
// yet: because it is not known to be a child, or because the parent is not admitted, and so may start nothing.
func (o *Observer) AwaitedParent(ctx context.Context, run *tektonv1.PipelineRun, sized bool, m *Memory) (string, error) {
	if m.Inherits && sized || plan.Over(run) {
		return "", nil
	}
	kin, parent, err := runs.ReadKinship(ctx, o.Client, run)
	if m.Family = (Family{}); err != nil {
		return "", err
	} else if kin == runs.NoChild {
		return "", o.observeNamedParent(ctx, run, m)
	}
	wl, err := o.workloadOf(ctx, parent)
	if kin == runs.TrueChild {
		m.Family = childOf(parent, wl)
		m.Inherits = true
		// Tekton does not stop a child when its parent ends, so the child must hold the locks too.
		if own := locks.RecordOf(wl).Find(""); own != nil {
			m.Locks = own.Locks
		}
	}
	if sized || m.Inherits && plan.LetsChildrenStart(wl) {
		return "", err
	}
	return parent.Name, err
}

func (o *Observer) workloadOf(ctx context.Context, run *tektonv1.PipelineRun) (*kueue.Workload, error) {
	workloads, err := runs.ListWorkloads(ctx, o.Client, runs.KeyOf(run))
	return runs.OwnWorkload(run, workloads.Items), err
}

// childOf takes the parent's Workload, which may be nil.
func childOf(parent *tektonv1.PipelineRun, wl *kueue.Workload) (f Family) {
	if wl != nil {
		f.Place = hints.QueuedAt(wl)
	}
	if record := locks.RecordOf(wl); record != nil {
		f.Ancestors, f.Generation = record.Ancestors, record.Generation
	}
	f.Ancestors = append(slices.Clone(f.Ancestors), parent.UID)
	return f
}

// observeNamedParent is repeated on every pass, because the run needs a slot of its own once its parent has ended.
func (o *Observer) observeNamedParent(ctx context.Context, run *tektonv1.PipelineRun, m *Memory) error {
	if run.Annotations[tekton.ParentRunAnnotation] == "" {
		return nil
	}
	parent, whyNot, err := runs.NamedParent(ctx, o.Client, run)
	if m.Disowned = whyNot; parent == nil {
		return err
	}
	wl, err := o.workloadOf(ctx, parent)
	family := childOf(parent, wl)
	if family.Generation++; family.Generation > maxGenerations {
		m.Disowned = runs.Disowned(fmt.Sprintf("only %d generations of runs may name their parent", maxGenerations))
	} else if wl != nil {
		family.IsNamed, family.Locks = true, locks.Limits{fmt.Sprintf("child-runs-%.8s-%d", family.Ancestors[0], family.Generation): maxSiblings}
		m.Family = family
	}
	return err
}

// isPaused is also true for a child pipeline of a paused run.
func (o *Observer) isPaused(ctx context.Context, run *tektonv1.PipelineRun) bool {
	// Owner references can form a cycle.
	const deepest = 16
	for range deepest {
		owner, parent := runs.Owner(run, runs.GVK.Kind), &tektonv1.PipelineRun{}
		if settings.IsPaused(run.Annotations) {
			return true
		}
		if owner == nil || o.Client.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: owner.Name}, parent, client.UnsafeDisableDeepCopy) != nil ||
			parent.UID != owner.UID || plan.Over(parent) || parent.Spec.Status != "" {
			break
		}
		run = parent
	}
	return false
}
