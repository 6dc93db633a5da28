package runs

import (
	"cmp"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/lonetask"
)

// One controller serves PipelineRuns and the TaskRuns that none owns. The key of such a TaskRun has a prefix that no name can have.
const taskRunPrefix = "taskrun/"

// Key returns the key of a run of the kind.
func Key(namespace, kind, name string) types.NamespacedName {
	if kind == lonetask.GVK.Kind {
		name = taskRunPrefix + name
	}
	return types.NamespacedName{Namespace: namespace, Name: name}
}

// KeyOf returns the key of a run.
func KeyOf(run *tektonv1.PipelineRun) types.NamespacedName {
	return Key(run.Namespace, run.Kind, run.Name)
}

// Split returns the kind of a key's run, and the key of its object.
func Split(key types.NamespacedName) (schema.GroupVersionKind, client.ObjectKey) {
	if name, isTaskRun := strings.CutPrefix(key.Name, taskRunPrefix); isTaskRun {
		return lonetask.GVK, client.ObjectKey{Namespace: key.Namespace, Name: name}
	}
	return GVK, key
}

// KindOf returns the kind of the object that the run stands for.
func KindOf(run *tektonv1.PipelineRun) schema.GroupVersionKind {
	kind, _ := Split(KeyOf(run))
	return kind
}

// RunOf returns the controller of a run's Workload, or nil for another Workload.
func RunOf(wl client.Object) *metav1.OwnerReference {
	return cmp.Or(Owner(wl, GVK.Kind), Owner(wl, lonetask.GVK.Kind))
}

// UIDLabel returns the label that has the UID of a run of the kind, on its Pods.
func UIDLabel(kind string) string {
	if kind == lonetask.GVK.Kind {
		return pipeline.TaskRunUIDLabelKey
	}
	return pipeline.PipelineRunUIDLabelKey
}
