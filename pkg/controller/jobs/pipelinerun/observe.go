package pipelinerun

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/workload"
)

// observe gathers the state of a run. Its Pods are the cache's own, and must be copied before they are changed.
func (r *Reconciler) observe(ctx context.Context, run *tektonv1.PipelineRun, wl *kueue.Workload, m *memo) (*plan.State, error) {
	s := &plan.State{
		Now: r.clock.Now(), Run: run, Workload: wl, DrainTimeout: r.policy.DrainTimeout,
		KeepsQuota: !features.Enabled(features.ReclaimablePods), NoPartialAdmission: !features.Enabled(features.PartialAdmission),
	}
	if plan.EndIsDue(run, s.Now) {
		s.EndDueSince = cmp.Or(m.endDueSince, s.Now)
	}
	m.endDueSince, s.Refusals = s.EndDueSince, m.refusals
	// Sizing reports what is wrong with these.
	s.Settings, _ = settings.Parse(run.Annotations)
	s.Reservation, _ = r.policy.ReservationFor(&s.Settings)
	if isInherited(wl) {
		s.Reservation = tekton.RunOnly
	} else if wl != nil {
		s.Reservation = cmp.Or(tekton.Reservation(wl.Annotations[tekton.ReservationAnnotation]), tekton.AllTasks)
	}
	err := r.observeQueue(ctx, s, m)
	if err != nil {
		return nil, err
	}
	if s.TaskRuns, err = r.taskRunsOf(ctx, run, m); err != nil {
		return nil, err
	}
	if err := r.observePods(ctx, s, m); err != nil {
		return nil, err
	}
	if s.Reach, err = r.reachOfGatedPods(ctx, s, m); err != nil {
		return nil, err
	}
	s.ChildQueued, err = r.childQueued(ctx, run)
	return s, err
}

// placements may fail for good, as when a flavor was deleted. That must not keep the quota from going back.
func (r *Reconciler) placements(ctx context.Context, s *plan.State) ([]podset.PodSetInfo, error) {
	if !plan.Admitted(s.Workload) || plan.Over(s.Run) {
		return nil, nil
	}
	placements, err := jobframework.PodSetsInfoFromStatus(ctx, r.client, s.Workload)
	if podset.IsPermanent(err) {
		return nil, &refusal{reason: reasonCannotStart, message: err.Error()}
	} else if err != nil {
		return nil, fmt.Errorf("no task can be placed on its flavor: %w", err)
	}
	return placements, nil
}

func (r *Reconciler) taskRunsOf(ctx context.Context, run *tektonv1.PipelineRun, m *memo) ([]tektonv1.TaskRun, error) {
	var list tektonv1.TaskRunList
	if err := r.tektonCache.List(ctx, &list, client.InNamespace(run.Namespace), client.MatchingFields{taskRunsByRun: run.Name}); err != nil {
		return nil, err
	}
	taskRuns := slices.DeleteFunc(list.Items, func(taskRun tektonv1.TaskRun) bool { return !metav1.IsControlledBy(&taskRun, run) })
	m.unseen.CorrectTaskRuns(taskRuns)
	return taskRuns, nil
}

func (r *Reconciler) observePods(ctx context.Context, s *plan.State, m *memo) error {
	// The run's own references find the Pod of a TaskRun that was just deleted.
	taskRuns := sets.New(childNames(s.Run, pipeline.TaskRunControllerName)...)
	for i := range s.TaskRuns {
		taskRuns.Insert(s.TaskRuns[i].Name)
	}
	for _, name := range sets.List(taskRuns) {
		pods, err := listPods(ctx, r.client, s.Run.Namespace, podsByTaskRun, name)
		if err != nil {
			return err
		}
		s.TaskPods = append(s.TaskPods, pods...)
	}
	var err error
	if s.Assistants, err = listPods(ctx, r.client, s.Run.Namespace, assistantsByRun, s.Run.Name); err != nil {
		return err
	}
	return m.unseen.CorrectPods(func(cached *corev1.Pod) (*corev1.Pod, error) {
		current := &corev1.Pod{}
		return current, client.IgnoreNotFound(r.api.Get(ctx, client.ObjectKeyFromObject(cached), current))
	}, s.TaskPods, s.Assistants)
}

func listPods(ctx context.Context, c client.Reader, namespace, index, value string) ([]corev1.Pod, error) {
	var pods corev1.PodList
	err := c.List(ctx, &pods, client.InNamespace(namespace), client.MatchingFields{index: value}, client.UnsafeDisableDeepCopy)
	return pods.Items, err
}

func childNames(run *tektonv1.PipelineRun, kind string) []string {
	var names []string
	for i := range run.Status.ChildReferences {
		if ref := &run.Status.ChildReferences[i]; ref.Kind == kind {
			names = append(names, ref.Name)
		}
	}
	return names
}

func (r *Reconciler) childRuns(ctx context.Context, run *tektonv1.PipelineRun) ([]*tektonv1.PipelineRun, error) {
	var children []*tektonv1.PipelineRun
	for _, name := range childNames(run, gvk.Kind) {
		child := &tektonv1.PipelineRun{}
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: name}, child); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if metav1.IsControlledBy(child, run) && !child.IsDone() {
			children = append(children, child)
		}
	}
	return children, nil
}

// childQueued returns since when any run below this one has been waiting for quota, for itself or for a task.
func (r *Reconciler) childQueued(ctx context.Context, run *tektonv1.PipelineRun) (earliest time.Time, err error) {
	note := func(since time.Time) {
		if earliest.IsZero() || !since.IsZero() && since.Before(earliest) {
			earliest = since
		}
	}
	children, err := r.childRuns(ctx, run)
	for _, child := range children {
		var wl kueue.Workload
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: workloadName(child)}, &wl); apierrors.IsNotFound(err) {
			continue
		} else if err != nil {
			return earliest, err
		}
		topUps, err := r.topUpsOf(ctx, &wl)
		if err != nil {
			return earliest, err
		}
		for _, one := range append(topUps, wl) {
			if workload.IsAdmissible(&one) {
				note(one.CreationTimestamp.Time)
			}
		}
		below, err := r.childQueued(ctx, child)
		if err != nil {
			return earliest, err
		}
		note(below)
	}
	return earliest, err
}
