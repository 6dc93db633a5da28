package pipelinerun

import (
	"context"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	elasticmetrics "sigs.k8s.io/kueue/fork/pkg/elastic/metrics"
)

// sizingReasons are those with which a run fails before it has a size.
var sizingReasons = []string{
	tektonv1.PipelineRunReasonCouldntGetPipeline.String(), tektonv1.PipelineRunReasonCouldntGetTask.String(),
	tektonv1.PipelineRunReasonFailedValidation.String(), reasonTooManyTasks, reasonInvalidAnnotation, reasonCannotQueue,
}

// measure records what a run holds, uses and waits for.
func measure(s *plan.State, p *plan.Plan, m *memo) {
	sample := metrics.Sample{Queue: m.queue, Cause: m.cause, WaitingTasks: len(p.Waits)}
	if held := elastic.Held(s.Workload); held != nil {
		sample.Held, sample.InUse = map[corev1.ResourceName]float64{}, map[corev1.ResourceName]float64{}
		addTo(sample.Held, held)
		for _, pods := range [][]corev1.Pod{s.TaskPods, s.Assistants} {
			for i := range pods {
				if plan.UsesQuota(&pods[i], s.Now) {
					addTo(sample.InUse, sizing.PodRequests(&pods[i].Spec))
				}
			}
		}
	}
	metrics.SetRun(client.ObjectKeyFromObject(s.Run), sample)
}

func addTo(total map[corev1.ResourceName]float64, amounts corev1.ResourceList) {
	for name, amount := range amounts {
		total[name] += amount.AsApproximateFloat64()
	}
}

func countFailure(reason string) {
	if slices.Contains(sizingReasons, reason) {
		metrics.SizingFailures.WithLabelValues(reason).Inc()
	}
}

// forget drops all that is kept in memory about a run.
func (r *Reconciler) forget(run types.NamespacedName) {
	r.memos.Delete(run)
	r.line.Leave(run)
	metrics.ForgetRun(run)
}

// queueSeries keeps the metrics' series in step with the ClusterQueues. It wakes no run.
func queueSeries() handler.EventHandler {
	for _, reason := range sizingReasons {
		metrics.SizingFailures.WithLabelValues(reason)
	}
	set := func(object client.Object) {
		if queue, ok := object.(*kueue.ClusterQueue); ok {
			metrics.SetQueue(queue)
			elasticmetrics.SetQueue(queue.Name)
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, _ requestQueue) { set(e.Object) },
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ requestQueue) { set(e.ObjectNew) },
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ requestQueue) {
			metrics.ForgetQueue(e.Object.GetName())
			elasticmetrics.ForgetQueue(e.Object.GetName())
		},
	}
}
