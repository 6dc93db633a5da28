// Package runs serves a PipelineRun's placement, TaskRuns, Pods and logs from whichever cluster has them.
//
// It keeps no state and uses none of the controllers', so every replica can answer.
package runs

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"knative.dev/pkg/apis"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	visibility "sigs.k8s.io/kueue/apis/visibility/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
)

// +kubebuilder:rbac:groups="",resources=pods/log,verbs=get

type server struct {
	mgr ctrl.Manager
	cfg *configapi.Configuration
}

// NewStorage returns the resources to serve, which are none unless the framework is enabled.
func NewStorage(mgr ctrl.Manager, cfg *configapi.Configuration) map[string]rest.Storage {
	if !slices.Contains(cfg.Integrations.Frameworks, tekton.FrameworkName) {
		return nil
	}
	s := &server{mgr: mgr, cfg: cfg}
	return map[string]rest.Storage{
		"pipelineruns":           &parent{},
		"pipelineruns/placement": &subresource{server: s, serve: servePlacement},
		"pipelineruns/taskruns":  &subresource{server: s, serve: s.serveTaskRuns},
		"pipelineruns/pods":      &subresource{server: s, serve: s.servePods},
		"pipelineruns/log":       &subresource{server: s, serve: s.serveLog},
	}
}

// parent exists only so that subresources can. Like Kueue's others, it borrows a type that the server knows.
type parent struct{}

func (*parent) New() runtime.Object     { return &visibility.PendingWorkloadsSummary{} }
func (*parent) Destroy()                {}
func (*parent) NamespaceScoped() bool   { return true }
func (*parent) GetSingularName() string { return "pipelinerun" }

// subresource writes its own answer, because the server's scheme has neither Tekton's types nor Pods.
type subresource struct {
	parent
	*server
	serve func(http.ResponseWriter, *http.Request, *tektonv1.PipelineRun) error
}

var _ rest.Connecter = (*subresource)(nil)

func (*subresource) ConnectMethods() []string { return []string{http.MethodGet} }

func (*subresource) NewConnectOptions() (runtime.Object, bool, string) { return nil, false, "" }

// Connect is called once the user is known to be allowed this subresource of this run.
func (s *subresource) Connect(ctx context.Context, name string, _ runtime.Object, responder rest.Responder) (http.Handler, error) {
	var run tektonv1.PipelineRun
	if err := s.mgr.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: request.NamespaceValue(ctx), Name: name}, &run); err != nil {
		return nil, err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := s.serve(w, r, &run); err != nil {
			responder.Error(err)
		}
	}), nil
}

func servePlacement(w http.ResponseWriter, _ *http.Request, run *tektonv1.PipelineRun) error {
	condition := run.Status.GetCondition(apis.ConditionSucceeded)
	return writeJSON(w, &tekton.Placement{
		TypeMeta: metav1.TypeMeta{APIVersion: visibility.SchemeGroupVersion.String(), Kind: "PipelineRunPlacement"},
		Remote:   dispatch.IsRemote(run), Cluster: dispatch.Cluster(run), Finished: run.IsDone(),
		Reason: condition.GetReason(), Message: condition.GetMessage(),
	})
}

func (s *server) serveTaskRuns(w http.ResponseWriter, r *http.Request, run *tektonv1.PipelineRun) error {
	found, err := s.find(r.Context(), run, false)
	if err != nil {
		return err
	}
	return writeJSON(w, &tektonv1.TaskRunList{TypeMeta: metav1.TypeMeta{APIVersion: tektonv1.SchemeGroupVersion.String(), Kind: "TaskRunList"}, Items: found.taskRuns})
}

func (s *server) servePods(w http.ResponseWriter, r *http.Request, run *tektonv1.PipelineRun) error {
	found, err := s.find(r.Context(), run, true)
	if err != nil {
		return err
	}
	return writeJSON(w, &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: found.pods})
}

func writeJSON(w http.ResponseWriter, answer any) error {
	w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	return json.NewEncoder(w).Encode(answer)
}
