package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/events"
	"k8s.io/utils/ptr"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/util/api"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

var gvk = tektonv1.SchemeGroupVersion.WithKind(pipeline.PipelineRunControllerName)

// PipelineRun presents a run, its Workload and the plan for them to the job framework.
//
// It is a ComposableJob so that the framework acts on the very objects that the plan was made for.
// If it read them again, it could find a newer Workload that does not match, and delete it.
type PipelineRun struct {
	run *tektonv1.PipelineRun
	// view, if set, is the run as the framework is to see it.
	view     *tektonv1.PipelineRun
	isChild  bool
	workload *kueue.Workload
	plan     plan.Plan
	// reservation is recorded on the Workload, so that a change of the default leaves the run as it is.
	reservation tekton.Reservation
	// gone says that only finalizers are left to remove.
	gone bool
	// canStart returns an error while starting the run is not safe.
	canStart func(context.Context) error
	// constructed says that the framework set out to create the Workload or to change its spec.
	constructed bool
}

var (
	_ jobframework.GenericJob              = (*PipelineRun)(nil)
	_ jobframework.ComposableJob           = (*PipelineRun)(nil)
	_ jobframework.TopLevelJob             = (*PipelineRun)(nil)
	_ jobframework.JobWithOnHold           = (*PipelineRun)(nil)
	_ jobframework.JobWithReclaimablePods  = (*PipelineRun)(nil)
	_ jobframework.JobWithPodLabelSelector = (*PipelineRun)(nil)
)

// NewJob returns an empty PipelineRun.
func NewJob() jobframework.GenericJob { return &PipelineRun{run: &tektonv1.PipelineRun{}} }

func isManaged(object client.Object) bool {
	_, found := object.GetLabels()[tekton.HoldTasksLabel]
	return found
}

func waitsForOwner(run *tektonv1.PipelineRun) bool {
	return run.IsPending() && run.Labels[tekton.HoldTasksLabel] == tekton.HoldTasksOwnerPending &&
		!metav1.HasAnnotation(run.ObjectMeta, tekton.ReleasedByOwnerAnnotation)
}

// tektonOwner returns the object's controller if that is of the given Tekton kind.
func tektonOwner(object client.Object, kind string) *metav1.OwnerReference {
	owner := metav1.GetControllerOfNoCopy(object)
	if owner == nil || schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != (schema.GroupKind{Group: gvk.Group, Kind: kind}) {
		return nil
	}
	return owner
}

func (j *PipelineRun) Object() client.Object { return cmp.Or(j.view, j.run) }

func (j *PipelineRun) GVK() schema.GroupVersionKind { return gvk }

// IsTopLevel gives a child run a Workload of its own.
func (j *PipelineRun) IsTopLevel() bool { return true }

func (j *PipelineRun) PodLabelSelector() string {
	return pipeline.PipelineRunLabelKey + "=" + j.run.Name
}

// IsSuspended is also true for a paused run. That has no mark of its own: its tasks are simply not released.
func (j *PipelineRun) IsSuspended() bool {
	return j.run.IsPending() || j.workload != nil && !workload.IsAdmitted(j.workload)
}

// Suspend works only on a run that is being created. Tekton refuses it later.
func (j *PipelineRun) Suspend() { j.run.Spec.Status = tektonv1.PipelineRunSpecStatusPending }

func (j *PipelineRun) IsActive() bool { return j.plan.Active }

// IsOnHold has the framework take the quota back and keep the Workload out of its queue, so that it can be resized.
func (j *PipelineRun) IsOnHold() bool {
	return j.plan.Resize != "" && !j.plan.Active && !workloadevict.IsEvicted(j.workload)
}

func (j *PipelineRun) PodsReady(context.Context, client.Client) bool { return j.plan.PodsReady }

func (j *PipelineRun) PodSets(context.Context, client.Client) ([]kueue.PodSet, error) {
	if j.plan.PodSets == nil {
		return nil, errors.New("the PipelineRun has not been sized")
	}
	return j.plan.PodSets, nil
}

func (j *PipelineRun) ReclaimablePods(context.Context, client.Client) ([]kueue.ReclaimablePod, error) {
	return j.plan.Reclaimable, nil
}

func (j *PipelineRun) Finished(context.Context) (message string, success, finished bool) {
	condition := j.run.Status.GetCondition(apis.ConditionSucceeded)
	return api.TruncateConditionMessage(condition.GetMessage()), condition.IsTrue(), j.plan.Ended
}

func (j *PipelineRun) Load(context.Context, client.Client, *types.NamespacedName) (bool, error) {
	return j.gone, nil
}

// errStartRefused marks an answer from the API server that the same request will get again.
var errStartRefused = errors.New("the run cannot be started")

func startRefused(err error) error {
	return fmt.Errorf("%w, because the API server refuses to update it; create it again: %w", errStartRefused, err)
}

// Run lets Tekton start the run. Its spec is immutable, so each Pod is placed later, when it is ungated.
func (j *PipelineRun) Run(ctx context.Context, c client.Client, wl *kueue.Workload, _ []podset.PodSetInfo, recorder events.EventRecorder, message string) error {
	if err := j.canStart(ctx); err != nil {
		return err
	}
	started, err := replaceSpecStatus(ctx, c, j.run, tektonv1.PipelineRunSpecStatusPending, "")
	if isRefusal(err) {
		return startRefused(err)
	}
	if started {
		metrics.RunWait.WithLabelValues(string(wl.Status.Admission.ClusterQueue)).Observe(time.Since(j.run.CreationTimestamp.Time).Seconds())
		recorder.Eventf(j.run, wl, corev1.EventTypeNormal, jobframework.ReasonStarted, jobframework.ReasonStarted, "%s", message)
	}
	return err
}

// RunWithPodSetsInfo is Run, in memory.
func (j *PipelineRun) RunWithPodSetsInfo(context.Context, client.Client, []podset.PodSetInfo) error {
	if j.run.IsPending() {
		j.run.Spec.Status = ""
	}
	return nil
}

// RestorePodSetsInfo has nothing to undo, because placement is never written to the run.
func (j *PipelineRun) RestorePodSetsInfo(context.Context, []podset.PodSetInfo) bool { return false }

// Stop has nothing left to do: the plan, which is applied first, has held back or deleted what it must.
func (j *PipelineRun) Stop(context.Context, client.Client, []podset.PodSetInfo, jobframework.StopReason, string) ([]client.Object, error) {
	return nil, nil
}

func (j *PipelineRun) ForEach(visit func(runtime.Object)) { visit(j.run) }

func (j *PipelineRun) ConstructComposableWorkload(ctx context.Context, c client.Client, _ events.EventRecorder, labelKeys, annotationKeys sets.Set[string]) (*kueue.Workload, error) {
	j.constructed = true
	wl, err := jobframework.ConstructWorkload(ctx, c, j, labelKeys, annotationKeys)
	if err != nil {
		return nil, err
	}
	if dispatch.HubUID(j.run) != "" {
		// The hub finds and watches the Workload by these.
		wl.Name = workloadName(j.run)
		metav1.SetMetaDataLabel(&wl.ObjectMeta, kueue.MultiKueueOriginLabel, j.run.Labels[kueue.MultiKueueOriginLabel])
	}
	if dispatch.IsRemote(j.run) {
		metav1.SetMetaDataAnnotation(&wl.ObjectMeta, hints.AllChecksAnnotation, "true")
	}
	own := &wl.Spec.PodSets[0]
	metav1.SetMetaDataAnnotation(&wl.ObjectMeta, tekton.ReservationAnnotation, string(j.reservation))
	metav1.SetMetaDataAnnotation(&wl.ObjectMeta, elasticapi.OwnTopUpsAnnotation, "true")
	hints.SetFinalRequests(wl)
	hints.SetPods(wl, own.Name, len(sizing.Assistants(own)))
	if j.workload != nil {
		// The framework copies only the new spec into this object, and writes it.
		utilmaps.Copy(&j.workload.Annotations, wl.Annotations)
		plan.MarkResize(j.workload)
	}
	if parent := tektonOwner(j.run, gvk.Kind); j.isChild && parent != nil {
		workloads, err := listWorkloads(ctx, c, client.ObjectKey{Namespace: j.run.Namespace, Name: parent.Name})
		if err != nil || len(workloads.Items) == 0 {
			return wl, err
		}
		hints.SetQueuedAt(wl, hints.QueuedAt(&workloads.Items[0]).Time)
	}
	return wl, nil
}

func (j *PipelineRun) ListChildWorkloads(ctx context.Context, c client.Client, key types.NamespacedName) (*kueue.WorkloadList, error) {
	return listWorkloads(ctx, c, key)
}

func listWorkloads(ctx context.Context, c client.Reader, run types.NamespacedName) (*kueue.WorkloadList, error) {
	var workloads kueue.WorkloadList
	return &workloads, c.List(ctx, &workloads, client.InNamespace(run.Namespace), jobframework.OwnerReferenceIndexFieldMatcher(gvk, run.Name))
}

// FindMatchingWorkloads reports an outdated Workload as one to delete. The framework then updates it in place if it holds no quota.
func (j *PipelineRun) FindMatchingWorkloads(ctx context.Context, c client.Client, _ events.EventRecorder) (*kueue.Workload, []*kueue.Workload, error) {
	if j.workload == nil {
		return nil, nil, nil
	}
	if equivalent, err := j.EquivalentToWorkload(ctx, c, j.workload); err != nil || !equivalent {
		return nil, []*kueue.Workload{j.workload}, err
	}
	return j.workload, nil, nil
}

// EquivalentToWorkload accepts any Workload that holds quota. The plan says when that must be given up.
func (j *PipelineRun) EquivalentToWorkload(_ context.Context, _ client.Client, wl *kueue.Workload) (bool, error) {
	if workload.HasQuotaReservation(wl) || wl.DeletionTimestamp != nil || plan.Over(j.run) {
		return true, nil
	}
	return equality.Semantic.DeepEqual(wl.Spec.PodSets, j.plan.PodSets) && wl.Spec.QueueName == jobframework.QueueName(j) &&
		ptr.Equal(wl.Spec.MaximumExecutionTimeSeconds, jobframework.MaximumExecutionTimeSeconds(j)), nil
}

func (j *PipelineRun) EnsureWorkloadOwnedByAllMembers(ctx context.Context, c client.Client, _ events.EventRecorder, wl *kueue.Workload) error {
	return jobframework.EnsurePrebuiltWorkloadOwnership(ctx, c, wl, j.run)
}
