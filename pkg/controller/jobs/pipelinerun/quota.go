package pipelinerun

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/core/indexer"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadpatching "sigs.k8s.io/kueue/pkg/workload/patching"
)

// observeQueue reads what the run's ClusterQueue allows, and the run's top-ups. These are the cache's own objects.
func (r *Reconciler) observeQueue(ctx context.Context, s *plan.State, m *memo) error {
	queue, err := r.clusterQueueOf(ctx, s)
	if err != nil {
		return err
	}
	m.queue = queue.Name
	// A child run could wait for ever for the slot of its parent.
	s.WantsSlot = diagnosis.Covers(queue, tekton.RunResource) && !m.isChild
	s.CountsPods = diagnosis.Covers(queue, corev1.ResourcePods)
	if s.Workload == nil {
		return nil
	}
	hasChecks := queue.Spec.AdmissionChecksStrategy != nil && len(queue.Spec.AdmissionChecksStrategy.AdmissionChecks) > 0
	s.FixedCounts = !r.policy.Elastic || hasChecks || workload.HasQuotaReservation(s.Workload) && workload.IsAdmittedByTAS(s.Workload)

	topUps, err := r.topUpsOf(ctx, s.Workload)
	if err != nil {
		return err
	}
	s.TopUps = m.unseen.CorrectTopUps(topUps, s.Now)
	if plan.MayStall(s) {
		var neighbors kueue.WorkloadList
		err = r.client.List(ctx, &neighbors, client.MatchingFields{indexer.WorkloadClusterQueueKey: queue.Name}, client.UnsafeDisableDeepCopy)
		s.Neighbors = neighbors.Items
	}
	return err
}

func (r *Reconciler) topUpsOf(ctx context.Context, wl *kueue.Workload) ([]kueue.Workload, error) {
	var owned kueue.WorkloadList
	err := r.client.List(ctx, &owned, client.InNamespace(wl.Namespace), client.MatchingFields{indexer.OwnerReferenceUID: string(wl.UID)}, client.UnsafeDisableDeepCopy)
	return slices.DeleteFunc(owned.Items, func(other kueue.Workload) bool { return !elastic.IsTopUp(&other) }), err
}

// clusterQueueOf returns an empty queue if there is none.
func (r *Reconciler) clusterQueueOf(ctx context.Context, s *plan.State) (*kueue.ClusterQueue, error) {
	var localQueue kueue.LocalQueue
	if s.Workload != nil && s.Workload.Status.Admission != nil {
		localQueue.Spec.ClusterQueue = s.Workload.Status.Admission.ClusterQueue
	} else if err := r.client.Get(ctx, client.ObjectKey{Namespace: s.Run.Namespace, Name: string(jobframework.QueueNameForObject(s.Run))}, &localQueue); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	var queue kueue.ClusterQueue
	return &queue, client.IgnoreNotFound(r.client.Get(ctx, client.ObjectKey{Name: string(localQueue.Spec.ClusterQueue)}, &queue, client.UnsafeDisableDeepCopy))
}

// idleDelay spares two writes of the Workload where one task follows another under the same quota.
const idleDelay = time.Second

// writeAdmission returns how soon to look again if it has put the write off.
func (r *Reconciler) writeAdmission(ctx context.Context, job *PipelineRun, m *memo) (time.Duration, error) {
	admission, now := job.plan.Admission, r.clock.Now()
	if admission == nil || m.idleSince.IsZero() {
		m.idleSince = now
	}
	if left := idleDelay - now.Sub(m.idleSince); admission != nil && job.plan.AdmissionCanWait && left > 0 {
		return left, nil
	}
	if m.idleSince = (time.Time{}); admission == nil {
		return 0, nil
	}
	// The write is conditional on the version that the plan was made for.
	return 0, workloadpatching.PatchAdmissionStatus(ctx, r.client, job.workload, r.clock, func(wl *kueue.Workload) (bool, error) {
		wl.Status.Admission = admission
		return true, nil
	})
}
