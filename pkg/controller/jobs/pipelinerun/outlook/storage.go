package outlook

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/utils/ptr"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	visibility "sigs.k8s.io/kueue/apis/visibility/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/replay"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/history"
	qcache "sigs.k8s.io/kueue/pkg/cache/queue"
	schdcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/workload"
)

// storage answers every LocalQueue from one forecast, which it makes only when it is asked.
type storage struct {
	mgr    ctrl.Manager
	cfg    *configapi.Configuration
	cache  *schdcache.Cache
	queues *qcache.Manager

	mu         sync.Mutex
	answers    answers
	validUntil time.Time
}

// NewStorage returns the resource to serve, which is none unless the framework is enabled.
func NewStorage(mgr ctrl.Manager, cfg *configapi.Configuration, cache *schdcache.Cache, queues *qcache.Manager) map[string]rest.Storage {
	if !slices.Contains(cfg.Integrations.Frameworks, tekton.FrameworkName) && !slices.Contains(cfg.Integrations.Frameworks, tekton.TaskRunFrameworkName) {
		return nil
	}
	return map[string]rest.Storage{"localqueues/forecast": &storage{mgr: mgr, cfg: cfg, cache: cache, queues: queues}}
}

var _ rest.Connecter = (*storage)(nil)

// New borrows a type that the server knows. Connect writes its own answer.
func (*storage) New() runtime.Object                               { return &visibility.PendingWorkloadsSummary{} }
func (*storage) Destroy()                                          {}
func (*storage) ConnectMethods() []string                          { return []string{http.MethodGet} }
func (*storage) NewConnectOptions() (runtime.Object, bool, string) { return nil, false, "" }

func (s *storage) Connect(ctx context.Context, name string, _ runtime.Object, _ rest.Responder) (http.Handler, error) {
	all, err := s.current(ctx)
	if err != nil {
		return nil, err
	}
	answer := &tekton.Forecast{
		TypeMeta: metav1.TypeMeta{APIVersion: visibility.SchemeGroupVersion.String(), Kind: "LocalQueueForecast"},
		Runs:     all[types.NamespacedName{Namespace: request.NamespaceValue(ctx), Name: name}],
	}
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", runtime.ContentTypeJSON)
		// It fails only if the caller has gone.
		_ = json.NewEncoder(w).Encode(answer)
	}), nil
}

// current keeps a forecast for so long that no caller can make the manager spend more than a tenth of a core on them.
func (s *storage) current(ctx context.Context) (answers, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now := time.Now(); now.After(s.validUntil) {
		observed, err := s.observe(ctx, now)
		if err != nil {
			return nil, err
		}
		s.answers = expect(observed)
		s.validUntil = now.Add(max(100*time.Millisecond, 10*time.Since(now)))
	}
	return s.answers, nil
}

func (s *storage) observe(ctx context.Context, now time.Time) (*state, error) {
	observed := &state{
		// Whatever a queue does not cover has kept the run out of the line already.
		Cluster: replay.Cluster{Start: now, NewInfo: s.queues.NewInfo, StrictFIFO: map[kueue.ClusterQueueReference]bool{}, IgnoresUncovered: true, Latency: replay.Measured},
		pending: map[kueue.ClusterQueueReference][]*workload.Info{}, pods: map[types.UID][]*corev1.Pod{},
	}
	var pods corev1.PodList
	var queues kueue.ClusterQueueList
	var snapshotErr, historyErr error
	observed.Snapshot, snapshotErr = s.cache.Snapshot(ctx)
	observed.History, historyErr = history.Read(ctx, s.mgr.GetAPIReader(), ptr.Deref(s.cfg.Namespace, configapi.DefaultNamespace))
	if err := errors.Join(snapshotErr, historyErr, s.mgr.GetClient().List(ctx, &queues, client.UnsafeDisableDeepCopy),
		s.mgr.GetClient().List(ctx, &pods, client.HasLabels{tekton.HoldTasksLabel}, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, err
	}
	for i := range queues.Items {
		name := kueue.ClusterQueueReference(queues.Items[i].Name)
		observed.StrictFIFO[name], observed.pending[name] = queues.Items[i].Spec.QueueingStrategy == kueue.StrictFIFO, s.queues.PendingWorkloadsInfo(name)
	}
	for i := range pods.Items {
		pod := &pods.Items[i]
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == pipeline.TaskRunControllerName {
			run := cmp.Or(types.UID(pod.Labels[pipeline.PipelineRunUIDLabelKey]), owner.UID)
			observed.pods[run] = append(observed.pods[run], pod)
		}
	}
	return observed, nil
}
