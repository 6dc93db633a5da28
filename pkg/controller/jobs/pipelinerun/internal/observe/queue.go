package observe

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/topup"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// observeQueue reads what the run's ClusterQueue allows, and the run's top-ups. These are the cache's own objects.
func (o *Observer) observeQueue(ctx context.Context, s *plan.State, m *Memory) error {
	queue, err := o.clusterQueueOf(ctx, s)
	if err != nil {
		return err
	}
	m.Queue, m.StrictFIFO = queue.Name, queue.Spec.QueueingStrategy == kueue.StrictFIFO
	// A child run could wait for ever for the slot of its parent.
	s.WantsSlot = diagnosis.Covers(queue, tekton.RunResource) && !m.IsChild() && !lonetask.Is(s.Run)
	s.CountsPods = diagnosis.Covers(queue, corev1.ResourcePods)
	if s.Workload == nil {
		return nil
	}
	var flavors kueue.ResourceFlavorList
	if err := o.Client.List(ctx, &flavors, client.UnsafeDisableDeepCopy); err != nil {
		return err
	}
	s.FixedCounts = !o.Policy.Elastic || !elasticity.QueueOf(queue, flavors.Items).LetsCountsMove(s.Workload)

	topUps, err := runs.TopUps(ctx, o.Client, s.Workload)
	if err != nil {
		return err
	}
	s.TopUps = m.Unseen.CorrectTopUps(topUps, s.Now)
	s.Demand = o.Demands.Of(client.ObjectKeyFromObject(s.Workload))
	if s.Reservation == tekton.Paced && plan.Admitted(s.Workload) && o.Waiters != nil {
		s.FirstFlavors, s.OthersWait = plan.FirstFlavors(queue), claims.WaitsAhead(o.Waiters(), s.Workload)
	}
	s.MovedTo, err = topup.MovedTo(ctx, o.Client, s.Workload)
	return err
}

// clusterQueueOf returns an empty queue if there is none.
func (o *Observer) clusterQueueOf(ctx context.Context, s *plan.State) (*kueue.ClusterQueue, error) {
	var localQueue kueue.LocalQueue
	if s.Workload != nil && s.Workload.Status.Admission != nil {
		localQueue.Spec.ClusterQueue = s.Workload.Status.Admission.ClusterQueue
	} else if err := o.Client.Get(ctx, client.ObjectKey{Namespace: s.Run.Namespace, Name: string(jobframework.QueueNameForObject(s.Run))}, &localQueue); client.IgnoreNotFound(err) != nil {
		return nil, err
	}
	var queue kueue.ClusterQueue
	return &queue, client.IgnoreNotFound(o.Client.Get(ctx, client.ObjectKey{Name: string(localQueue.Spec.ClusterQueue)}, &queue, client.UnsafeDisableDeepCopy))
}
