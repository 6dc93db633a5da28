package size

import (
	"context"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	"github.com/tektoncd/pipeline/pkg/resolution/common"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/line"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// This file connects the line at Tekton's resolvers to the controller.

type requestQueue = workqueue.TypedRateLimitingInterface[ctrl.Request]

func (r *Sizer) ticketOf(ctx context.Context, run *tektonv1.PipelineRun) line.Ticket {
	// A missing class is reported when the Workload is made.
	_, priority, _ := jobframework.ExtractPriority(ctx, r.Client, run, sizing.RunOnlyPodSets(run, &settings.Settings{}), nil)
	return line.Ticket{
		Run: runs.KeyOf(run), Queue: string(jobframework.QueueNameForObject(run)), Priority: priority, Created: run.CreationTimestamp.Time,
	}
}

// Turns wakes each run whose turn has come.
func (r *Sizer) Turns() source.Source {
	return source.Func(func(_ context.Context, queue requestQueue) error {
		r.Line.OnTurn(func(run types.NamespacedName) { queue.Add(ctrl.Request{NamespacedName: run}) })
		return nil
	})
}

// OpenRequests tells the line about our ResolutionRequests.
func (r *Sizer) OpenRequests() handler.TypedEventHandler[*resolutionv1beta1.ResolutionRequest, ctrl.Request] {
	type request = *resolutionv1beta1.ResolutionRequest
	note := func(seen request) {
		if resolver, key := seen.Labels[common.LabelKeyResolverType], client.ObjectKeyFromObject(seen); seen.IsDone() {
			r.Line.Answered(resolver, key)
		} else {
			r.Line.Opened(resolver, key, seen.CreationTimestamp.Time)
		}
	}
	return handler.TypedFuncs[request, ctrl.Request]{
		CreateFunc: func(_ context.Context, e event.TypedCreateEvent[request], _ requestQueue) { note(e.Object) },
		UpdateFunc: func(_ context.Context, e event.TypedUpdateEvent[request], _ requestQueue) { note(e.ObjectNew) },
		DeleteFunc: func(_ context.Context, e event.TypedDeleteEvent[request], _ requestQueue) {
			// One that had its answer made room then, and its name may be open again by now.
			if !e.Object.IsDone() || e.DeleteStateUnknown {
				r.Line.Gone(e.Object.Labels[common.LabelKeyResolverType], client.ObjectKeyFromObject(e.Object))
			}
		},
	}
}
