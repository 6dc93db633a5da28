package dispatch

import (
	"cmp"
	"fmt"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/kmap"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/timeouts"
	"sigs.k8s.io/kueue/pkg/util/api"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// hubOnly has the labels and annotations by which tools around Tekton claim a run. On a copy, they would have the worker's Pipelines-as-Code
// report it a second time, its Results overwrite the hub's record, and its pruner delete it when the hub's would.
var hubOnly = []string{
	"pipelinesascode.tekton.dev/state",
	"results.tekton.dev/result", "results.tekton.dev/record", "results.tekton.dev/log", "results.tekton.dev/eventlist",
	"results.tekton.dev/stored", "results.tekton.dev/childReadyForDeletion",
	"pruner.tekton.dev/ttlSecondsAfterFinished",
}

// Copy returns the run to create on a worker, from the hub's run with its definitions inlined.
func Copy(inlined *tektonv1.PipelineRun, origin string) *tektonv1.PipelineRun {
	remote := &tektonv1.PipelineRun{ObjectMeta: api.CloneObjectMetaForCreation(&inlined.ObjectMeta), Spec: inlined.Spec}
	remote.GenerateName = inlined.GenerateName
	delete(remote.Annotations, corev1.LastAppliedConfigAnnotation)
	delete(remote.Labels, tekton.RemoteLabel)
	delete(remote.Annotations, tekton.PausedAnnotation)
	for _, key := range hubOnly {
		delete(remote.Labels, key)
		delete(remote.Annotations, key)
	}
	// The worker's webhook sets the hold label again, which shows that the run is queued there.
	delete(remote.Labels, tekton.HoldTasksLabel)
	metav1.SetMetaDataLabel(&remote.ObjectMeta, kueue.MultiKueueOriginLabel, origin)
	metav1.SetMetaDataAnnotation(&remote.ObjectMeta, tekton.DispatchedFromAnnotation, fmt.Sprintf("%s/%s", inlined.Name, inlined.UID))
	remote.Spec.ManagedBy = nil
	// The worker adds its own allowance. One with an earlier release would not know the hub's.
	if remote.Spec.Timeouts = remote.Spec.Timeouts.DeepCopy(); remote.Spec.Timeouts != nil {
		timeouts.Restore(remote.Spec.Timeouts)
	}
	remote.Spec.Status = cmp.Or(remote.Spec.Status, tektonv1.PipelineRunSpecStatusPending)
	return remote
}

// Pending returns the status of a hub's run that has not started. The cluster may be empty.
func Pending(cluster, message string) tektonv1.PipelineRunStatus {
	var status tektonv1.PipelineRunStatus
	status.Conditions = []apis.Condition{{
		Type: apis.ConditionSucceeded, Status: corev1.ConditionUnknown,
		Reason: tektonv1.PipelineRunReasonPending.String(), Message: api.TruncateConditionMessage(message),
	}}
	if cluster != "" {
		status.Annotations = map[string]string{tekton.ClusterAnnotation: cluster}
	}
	return status
}

// Mirror returns the status that the hub's run should have while its copy exists.
func Mirror(s *State) tektonv1.PipelineRunStatus {
	cluster := Cluster(s.Run)
	// The end of the hub's run frees its locks. A worker's Workload finishes when the copy's Pods have ended.
	if s.Remote.IsDone() && HoldsLocks(s.Workload) && s.RemoteWorkload != nil && !workloadfinish.IsFinished(s.RemoteWorkload) {
		return s.Run.Status
	}
	status := *s.Remote.Status.DeepCopy()
	// The worker's pipeline spec has its Tasks inlined, and would be most of what the hub stores.
	status.PipelineSpec, status.ObservedGeneration = nil, 0
	if condition := status.GetCondition(apis.ConditionSucceeded); condition == nil || condition.Reason == tektonv1.PipelineRunReasonPending.String() {
		status.Conditions = Pending(cluster, "Starting on worker "+cluster).Conditions
	}
	status.Annotations = kmap.Union(status.Annotations, map[string]string{tekton.ClusterAnnotation: cluster, tekton.RemoteUIDAnnotation: string(s.Remote.UID)})
	wl := s.RemoteWorkload
	if wl == nil || s.Remote.IsDone() {
		return status
	}
	if s.Pauses() && metav1.HasAnnotation(wl.ObjectMeta, tekton.PausedByHubAnnotation) && !workload.HasQuotaReservation(wl) {
		status.Annotations[tekton.DrainedAnnotation] = "true"
	}
	// A worker with an earlier release writes only the annotation.
	recorded, _ := diagnosis.Recorded(wl)
	for i := range status.Conditions {
		if wait, condition := cmp.Or(recorded.Cause, wl.Annotations[tekton.WaitsForAnnotation]), &status.Conditions[i]; wait != "" && condition.Type == apis.ConditionSucceeded {
			condition.Message = api.TruncateConditionMessage(fmt.Sprintf("%s. On worker %s: %s", condition.Message, cluster, wait))
		}
	}
	return status
}

// Stop returns the spec.status that the copy must be given, or "".
func Stop(run, remote *tektonv1.PipelineRun) tektonv1.PipelineRunSpecStatus {
	if run.IsPending() || run.Spec.Status == remote.Spec.Status || remote.IsCancelled() || remote.IsDone() {
		return ""
	}
	return run.Spec.Status
}
