package pipelinerun

import (
	"context"
	"strings"
	"sync"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/util/api"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// adoptWorkload gives a hub's copy the Workload that the hub made for it, and reports whether there is one.
// The change of the Workload wakes the run again. It is not a prebuilt Workload, which the framework would never resize.
func (r *Reconciler) adoptWorkload(ctx context.Context, run *tektonv1.PipelineRun) (bool, error) {
	if dispatch.HubUID(run) == "" || run.DeletionTimestamp != nil {
		return false, nil
	}
	var wl kueue.Workload
	err := r.client.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: workloadName(run)}, &wl)
	if err != nil || len(wl.OwnerReferences) > 0 || wl.Labels[kueue.MultiKueueOriginLabel] == "" {
		return false, client.IgnoreNotFound(err)
	}
	controllerutil.AddFinalizer(&wl, kueue.ResourceInUseFinalizerName)
	return true, jobframework.EnsurePrebuiltWorkloadOwnership(ctx, r.client, &wl, run)
}

// tellHub notes what a hub's copy waits for on its Workload. The hub watches that, and does not see events.
func (r *Reconciler) tellHub(ctx context.Context, job *PipelineRun, m *memo) error {
	if dispatch.HubUID(job.run) == "" || job.workload == nil || plan.Over(job.run) {
		return nil
	}
	var waits []string
	if m.said != "" {
		waits = append(waits, m.said)
	}
	queue := sync.OnceValue(func() *diagnosis.Queue { return r.queueOf(ctx, job.workload) })
	for _, wait := range job.plan.Waits {
		waits = append(waits, diagnosis.OfTask(job.workload, queue(), wait.Task, wait.Pods, wait.Requests, "").String())
	}
	message := api.TruncateEventMessage(strings.Join(waits, "; "))
	if job.workload.Annotations[tekton.WaitsForAnnotation] == message {
		return nil
	}
	err := annotate(ctx, r.client, job.workload, tekton.WaitsForAnnotation, message)
	if err == nil {
		m.unseen.WroteWorkload(job.workload)
	}
	return client.IgnoreNotFound(err)
}

// annotate sets one annotation, or removes it if the value is empty, whatever else has changed.
func annotate(ctx context.Context, c client.Client, wl *kueue.Workload, key, value string) error {
	return clientutil.Patch(ctx, c, wl, func() (bool, error) {
		changed := wl.Annotations[key] != value
		if metav1.SetMetaDataAnnotation(&wl.ObjectMeta, key, value); value == "" {
			delete(wl.Annotations, key)
		}
		return changed, nil
	}, clientutil.WithLoose())
}
