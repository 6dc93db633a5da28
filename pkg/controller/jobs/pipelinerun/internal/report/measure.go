package report

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	elasticmetrics "sigs.k8s.io/kueue/fork/pkg/elastic/metrics"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// measure records what a run holds, uses and waits for.
func measure(f *Facts, cause diagnosis.Kind) {
	s := f.State
	sample := metrics.Sample{Queue: f.QueueName, LocalQueue: string(jobframework.QueueNameForObject(s.Run)), Cause: cause, WaitingTasks: len(f.Plan.Waits)}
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
	metrics.SetRun(runs.KeyOf(s.Run), sample)
}

func addTo(total map[corev1.ResourceName]float64, amounts corev1.ResourceList) {
	for name, amount := range amounts {
		total[name] += amount.AsApproximateFloat64()
	}
}

// QueueSeries keeps the metrics' series in step with the ClusterQueues. It wakes no run.
func QueueSeries() handler.EventHandler {
	for _, reason := range failure.SizingReasons {
		metrics.SizingFailures.WithLabelValues(reason)
	}
	set := func(object client.Object) {
		if queue, ok := object.(*kueue.ClusterQueue); ok {
			metrics.SetQueue(queue)
			elasticmetrics.SetQueue(queue.Name)
		}
	}
	return handler.Funcs{
		CreateFunc: func(_ context.Context, e event.CreateEvent, _ workqueue.TypedRateLimitingInterface[ctrl.Request]) {
			set(e.Object)
		},
		UpdateFunc: func(_ context.Context, e event.UpdateEvent, _ workqueue.TypedRateLimitingInterface[ctrl.Request]) {
			set(e.ObjectNew)
		},
		DeleteFunc: func(_ context.Context, e event.DeleteEvent, _ workqueue.TypedRateLimitingInterface[ctrl.Request]) {
			metrics.ForgetQueue(e.Object.GetName())
			elasticmetrics.ForgetQueue(e.Object.GetName())
		},
	}
}
