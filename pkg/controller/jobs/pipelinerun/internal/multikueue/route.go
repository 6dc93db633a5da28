package multikueue

import (
	"context"
	"errors"
	"fmt"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/features"
)

// route is where a queue sends its runs.
type route struct {
	// known is false while the LocalQueue, its ClusterQueue or one of its checks does not exist.
	known bool
	// check is the MultiKueue check, or nil for a queue that runs them here.
	check *kueue.AdmissionCheck
}

func routeOf(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun) (route, error) {
	if !features.Enabled(features.MultiKueue) {
		return route{known: true}, nil
	}
	var localQueue kueue.LocalQueue
	var queue kueue.ClusterQueue
	err := c.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: string(jobframework.QueueNameForObject(run))}, &localQueue, client.UnsafeDisableDeepCopy)
	if err == nil {
		err = c.Get(ctx, client.ObjectKey{Name: string(localQueue.Spec.ClusterQueue)}, &queue, client.UnsafeDisableDeepCopy)
	}
	for _, name := range checksOf(&queue) {
		var check kueue.AdmissionCheck
		if checkErr := c.Get(ctx, client.ObjectKey{Name: name}, &check); checkErr != nil {
			err = checkErr
		} else if check.Spec.ControllerName == kueue.MultiKueueControllerName {
			return route{known: true, check: &check}, nil
		}
	}
	return route{known: err == nil}, client.IgnoreNotFound(err)
}

func checksOf(queue *kueue.ClusterQueue) []string {
	var names []string
	if queue.Spec.AdmissionChecksStrategy != nil {
		for _, rule := range queue.Spec.AdmissionChecksStrategy.AdmissionChecks {
			names = append(names, string(rule.Name))
		}
	}
	return names
}

// suits reports whether the run can ever start through this route. Its spec.managedBy cannot change.
func (r route) suits(run *tektonv1.PipelineRun) bool {
	return !r.known || (r.check != nil) == dispatch.IsRemote(run)
}

// CheckRoute refuses a run that has not started anywhere, and whose queue has changed so that it never will.
func CheckRoute(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun, wl *kueue.Workload) error {
	queued := dispatch.AwaitsWorker(run) || run.IsPending() && !dispatch.IsRemote(run)
	if wl == nil || !queued || plan.Over(run) {
		return nil
	}
	route, err := routeOf(ctx, c, run)
	if err != nil || route.suits(run) {
		return err
	}
	change := "now dispatches runs to workers, and this one was created to run here"
	if route.check == nil {
		change = "no longer dispatches runs to workers, and this one was created for a worker"
	}
	return &failure.Refusal{Reason: failure.ReasonCannotDispatch, Message: fmt.Sprintf("LocalQueue %s %s. Its spec.managedBy cannot change; create the run again", wl.Spec.QueueName, change)}
}

// SetManagedBy keeps Tekton from starting a new run that is for a worker. It undoes that for a run that is made from
// such a run's manifest and names a local queue.
func SetManagedBy(ctx context.Context, c, api client.Reader, run *tektonv1.PipelineRun) error {
	route, err := routeOf(ctx, c, run)
	kin, _, kinErr := runs.ReadKinship(ctx, api, run)
	switch managedBy := ptr.Deref(run.Spec.ManagedBy, pipeline.ManagedBy); {
	case !route.known || kin != runs.NoChild:
	case route.check != nil && managedBy == pipeline.ManagedBy:
		run.Spec.ManagedBy = new(kueue.MultiKueueControllerName)
	case route.check == nil && managedBy == kueue.MultiKueueControllerName:
		run.Spec.ManagedBy = nil
	}
	return errors.Join(err, kinErr)
}

// MarkRemote makes the run's label say whether it is for a worker. Such a run also gets its Pipeline's name, which tkn and
// the pruner select by, and which Tekton adds only to the runs that it manages.
func MarkRemote(run *tektonv1.PipelineRun) {
	if delete(run.Labels, tekton.RemoteLabel); ptr.Deref(run.Spec.ManagedBy, "") == kueue.MultiKueueControllerName {
		metav1.SetMetaDataLabel(&run.ObjectMeta, tekton.RemoteLabel, "true")
		if ref := run.Spec.PipelineRef; ref != nil && ref.Name != "" && len(validation.IsValidLabelValue(ref.Name)) == 0 {
			metav1.SetMetaDataLabel(&run.ObjectMeta, pipeline.PipelineLabelKey, ref.Name)
		}
	}
}

// ClearManagedBy is for a new run with no queue. One that is made from the spec of a dispatched run would otherwise never start.
func ClearManagedBy(run *tektonv1.PipelineRun) {
	if ptr.Deref(run.Spec.ManagedBy, "") == kueue.MultiKueueControllerName && jobframework.QueueNameForObject(run) == "" {
		run.Spec.ManagedBy = nil
	}
}

// ValidateRoute refuses a queue through which the run could never start.
func ValidateRoute(ctx context.Context, c client.Reader, run *tektonv1.PipelineRun) field.ErrorList {
	path := field.NewPath("metadata", "labels").Key(constants.QueueLabel)
	switch route, err := routeOf(ctx, c, run); {
	case err != nil:
		return field.ErrorList{field.InternalError(path, err)}
	case route.suits(run):
		return nil
	case route.check == nil:
		return field.ErrorList{field.Forbidden(path, "names a queue that runs pipelines here, and this run is for a worker; create a new run in that queue")}
	}
	return field.ErrorList{field.Forbidden(path, fmt.Sprintf("names a queue that dispatches runs to workers, which needs spec.managedBy to be %s from the start; "+
		"create the run in this queue as tekton.dev/v1, because v1beta1 loses that field, and leave the field unset", kueue.MultiKueueControllerName))}
}
