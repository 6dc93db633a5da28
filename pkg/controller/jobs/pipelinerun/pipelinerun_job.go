package pipelinerun

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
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
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/outlook"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/podset"
	"sigs.k8s.io/kueue/pkg/util/api"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// PipelineRun presents a run, its Workload and the plan for them to the job framework.
//
// It is a ComposableJob so that the framework acts on the very objects that the plan was made for.
// If it read them again, it could find a newer Workload that does not match, and delete it.
type PipelineRun struct {
	run *tektonv1.PipelineRun
	// view, if set, is the run as the framework is to see it.
	view     *tektonv1.PipelineRun
	workload *kueue.Workload
	plan     plan.Plan
	// These are recorded on the Workload, so that a change of a default leaves the run as it is.
	reservation  tekton.Reservation
	stepRequests tekton.StepRequests
	// outline is for a Workload that is being made or has gained a task, and is otherwise empty.
	outline string
	// queuedAt is the place in line of a child run's parent, or nil. With hasOwnPlace, it is a new place of the run's own.
	queuedAt    *metav1.Time
	hasOwnPlace bool
	// hasHintFields says that the Workload can have the gated fields. Otherwise it gets the annotations that stand for them.
	hasHintFields bool
	// gone says that only finalizers are left to remove.
	gone bool
	// cannotStart says why starting the run is not safe, or is nil.
	cannotStart error
}

func newJob(state *plan.State, decided *plan.Plan, policy settings.Policy) *PipelineRun {
	var outline string
	if state.Sized != nil && state.Graph != nil && state.Reservation != tekton.RunOnly {
		outline = outlook.Outline(state.Run, state.Graph, state.Skipped)
	}
	return &PipelineRun{
		outline: outline, run: state.Run, workload: state.Workload, plan: *decided, reservation: state.Reservation, stepRequests: state.StepRequests,
		hasHintFields: policy.Elastic && !dispatch.IsRemote(state.Run), gone: state.Run.DeletionTimestamp != nil && decided.Ended,
	}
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

func (j *PipelineRun) Object() client.Object {
	run := cmp.Or(j.view, j.run)
	if lonetask.Is(run) {
		return &tektonv1.TaskRun{ObjectMeta: run.ObjectMeta}
	}
	return run
}

func (j *PipelineRun) GVK() schema.GroupVersionKind { return runs.KindOf(j.run) }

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

// Run lets Tekton start the run. Its spec is immutable, so each Pod is placed later, when it is ungated.
func (j *PipelineRun) Run(ctx context.Context, c client.Client, wl *kueue.Workload, _ []podset.PodSetInfo, recorder events.EventRecorder, message string) error {
	if j.cannotStart != nil {
		return j.cannotStart
	}
	started, err := runs.ReplaceSpecStatus(ctx, runs.AsKueue(c), j.run, tektonv1.PipelineRunSpecStatusPending, "")
	if runs.IsRefusal(err) {
		return failure.StartRefused(err)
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
	wl, err := jobframework.ConstructWorkload(ctx, c, j, labelKeys, annotationKeys)
	if err != nil {
		return nil, err
	}
	if dispatch.HubUID(j.run) != "" {
		// The hub finds and watches the Workload by these.
		wl.Name = runs.WorkloadName(j.run)
		metav1.SetMetaDataLabel(&wl.ObjectMeta, kueue.MultiKueueOriginLabel, j.run.Labels[kueue.MultiKueueOriginLabel])
	}
	if dispatch.IsRemote(j.run) {
		metav1.SetMetaDataAnnotation(&wl.ObjectMeta, hints.AllChecksAnnotation, "true")
	}
	metav1.SetMetaDataAnnotation(&wl.ObjectMeta, tekton.ReservationAnnotation, string(j.reservation))
	if j.stepRequests == tekton.LargestStep {
		metav1.SetMetaDataAnnotation(&wl.ObjectMeta, tekton.StepRequestsAnnotation, string(j.stepRequests))
	}
	if j.plan.Pace != nil {
		if err := hints.SetPace(wl, j.plan.Pace); err != nil {
			return nil, err
		}
	}
	if j.outline != "" {
		metav1.SetMetaDataAnnotation(&wl.ObjectMeta, tekton.OutlineAnnotation, j.outline)
	}
	if created := hints.CreatedAt(j.run); created != "" {
		metav1.SetMetaDataAnnotation(&wl.ObjectMeta, hints.CreatedAtAnnotation, created)
	}
	if j.workload == nil {
		wl.Annotations = j.plan.Mark(wl.Annotations)
	}
	if j.hasOwnPlace {
		metav1.SetMetaDataAnnotation(&wl.ObjectMeta, hints.OwnPlaceAnnotation, "true")
	}
	// The PodSets are the plan's, which must stay as they are.
	wl.Spec.PodSets = slices.Clone(wl.Spec.PodSets)
	own := taskquota.OwnPodSet(wl.Spec.PodSets)
	own.PodsPerMember = new(int32(len(sizing.Assistants(own))))
	wl.Spec.OwnTopUps, wl.Spec.FinalRequests, wl.Spec.QueuedAt = new(true), new(true), j.queuedAt
	if j.workload != nil && !j.hasOwnPlace {
		// The parent may have ended since.
		wl.Spec.QueuedAt = cmp.Or(j.workload.Spec.QueuedAt, j.queuedAt)
	}
	if !j.hasHintFields {
		elastic.MoveHintsToAnnotations(wl)
	}
	return wl, nil
}

func (j *PipelineRun) ListChildWorkloads(ctx context.Context, c client.Client, key types.NamespacedName) (*kueue.WorkloadList, error) {
	return runs.ListWorkloads(ctx, c, runs.Key(key.Namespace, j.GVK().Kind, key.Name))
}

// FindMatchingWorkloads reports an outdated Workload as one to delete. The framework then updates it in place if it holds no quota.
func (j *PipelineRun) FindMatchingWorkloads(context.Context, client.Client, events.EventRecorder) (*kueue.Workload, []*kueue.Workload, error) {
	if j.workload != nil && !j.matches(j.workload) {
		return nil, []*kueue.Workload{j.workload}, nil
	}
	return j.workload, nil, nil
}

func (j *PipelineRun) EquivalentToWorkload(_ context.Context, _ client.Client, wl *kueue.Workload) (bool, error) {
	return j.matches(wl), nil
}

// matches accepts any Workload that holds quota. The plan says when that must be given up.
func (j *PipelineRun) matches(wl *kueue.Workload) bool {
	if workload.HasQuotaReservation(wl) || wl.DeletionTimestamp != nil || plan.Over(j.run) {
		return true
	}
	// The first comparison is several times faster, and answers for nearly every run.
	return (reflect.DeepEqual(wl.Spec.PodSets, j.plan.PodSets) || equality.Semantic.DeepEqual(wl.Spec.PodSets, j.plan.PodSets)) && wl.Spec.QueueName == jobframework.QueueName(j) &&
		ptr.Equal(wl.Spec.MaximumExecutionTimeSeconds, jobframework.MaximumExecutionTimeSeconds(j))
}

func (j *PipelineRun) EnsureWorkloadOwnedByAllMembers(ctx context.Context, c client.Client, _ events.EventRecorder, wl *kueue.Workload) error {
	return jobframework.EnsurePrebuiltWorkloadOwnership(ctx, c, wl, j.run)
}
