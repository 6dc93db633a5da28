package runs

import (
	"cmp"
	"context"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/core/indexer"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// WorkloadName is the same for a run on the hub and for its copy on a worker.
func WorkloadName(run *tektonv1.PipelineRun) string {
	return jobframework.GetWorkloadNameForOwnerWithGVK(run.GetName(), cmp.Or(dispatch.HubUID(run), run.GetUID()), KindOf(run))
}

// ListWorkloads takes what KeyOf returns. It also returns those of earlier runs of the same name.
func ListWorkloads(ctx context.Context, c client.Reader, run types.NamespacedName) (*kueue.WorkloadList, error) {
	var workloads kueue.WorkloadList
	kind, key := Split(run)
	return &workloads, c.List(ctx, &workloads, client.InNamespace(key.Namespace), jobframework.OwnerReferenceIndexFieldMatcher(kind, key.Name))
}

// OwnWorkload returns the run's Workload, or nil. It goes by the owner's UID, because a run's metadata can change the name.
func OwnWorkload(run *tektonv1.PipelineRun, workloads []kueue.Workload) (own *kueue.Workload) {
	for i := range workloads {
		if wl := &workloads[i]; metav1.IsControlledBy(wl, run) && (own == nil || wl.Name == WorkloadName(run)) {
			own = wl
		}
	}
	return own
}

// TopUps returns the cache's own objects.
func TopUps(ctx context.Context, c client.Reader, wl *kueue.Workload) ([]kueue.Workload, error) {
	var owned kueue.WorkloadList
	err := c.List(ctx, &owned, client.InNamespace(wl.Namespace), client.MatchingFields{indexer.OwnerReferenceUID: string(wl.UID)}, client.UnsafeDisableDeepCopy)
	return slices.DeleteFunc(owned.Items, func(other kueue.Workload) bool { return !elastic.IsTopUp(&other) }), err
}

// tektonKueuePodSet is the only PodSet of a Workload that the external controller tekton-kueue has made.
const tektonKueuePodSet = "pod-set-1"

// IsInherited reports whether tekton-kueue made the Workload, which may be nil.
func IsInherited(wl *kueue.Workload) bool {
	return wl != nil && taskquota.OwnPodSet(wl.Spec.PodSets).Name == tektonKueuePodSet
}
