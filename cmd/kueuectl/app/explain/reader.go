package explain

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/client-go/clientset/versioned"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/workload"
)

// reader gathers facts. However many runs it is asked about, it reads each queue and each list once.
type reader struct {
	client.Client
	visibility rest.Interface
	namespace  string
	warnings   io.Writer

	// workloads, topUps and events are by the UID of what they belong to.
	workloads map[types.UID]*kueue.Workload
	topUps    map[types.UID][]kueue.Workload
	events    map[types.UID][]corev1.Event
	// locks is by namespace.
	locks  map[string]map[string]*locks.Line
	queues map[client.ObjectKey]*localQueue
	// mu guards the warnings.
	mu sync.Mutex
}

func newReader(ctx context.Context, getter clientgetter.ClientGetter, warnings io.Writer) (*reader, error) {
	r := &reader{
		warnings: warnings, workloads: map[types.UID]*kueue.Workload{}, topUps: map[types.UID][]kueue.Workload{}, events: map[types.UID][]corev1.Event{},
		queues: map[client.ObjectKey]*localQueue{},
	}
	config, err := getter.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	clientset, err := versioned.NewForConfig(runclient.Unthrottled(config))
	if err != nil {
		return nil, err
	}
	r.visibility = clientset.VisibilityV1beta2().RESTClient()
	if r.namespace, _, err = getter.ToRawKubeConfigLoader().Namespace(); err != nil {
		return nil, err
	}
	// The manager serves this API. While it is down, nothing records why a task waits.
	if apierrors.IsServiceUnavailable(r.visibility.Get().Do(ctx).Error()) {
		fmt.Fprintln(warnings, "Warning: Kueue's manager does not answer. See that it is running: while it is down, no run or task starts.")
	}
	r.Client, err = runclient.New(config)
	return r, err
}

// optional lets a user with few permissions see the rest.
func (r *reader) optional(what string, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err != nil {
		fmt.Fprintf(r.warnings, "Warning: going on without %s: %v\n", what, err)
	}
}

func (r *reader) readWorkloads(ctx context.Context) error {
	var list kueue.WorkloadList
	if err := r.List(ctx, &list, client.InNamespace(r.namespace)); err != nil {
		return err
	}
	for i := range list.Items {
		wl := &list.Items[i]
		switch owner := metav1.GetControllerOfNoCopy(wl); {
		case owner == nil:
		case elastic.IsTopUp(wl):
			r.topUps[owner.UID] = append(r.topUps[owner.UID], *wl)
		default:
			r.workloads[owner.UID] = wl
		}
	}
	r.locks = map[string]map[string]*locks.Line{}
	byNamespace := map[string][]kueue.Workload{}
	for _, wl := range list.Items {
		byNamespace[wl.Namespace] = append(byNamespace[wl.Namespace], wl)
	}
	for namespace, workloads := range byNamespace {
		r.locks[namespace] = locks.Lines(locks.PartiesOf(workloads))
	}
	return nil
}

func (r *reader) readEvents(ctx context.Context, selector client.MatchingFields) {
	var list corev1.EventList
	r.optional("events", r.List(ctx, &list, client.InNamespace(r.namespace), selector))
	for _, event := range list.Items {
		r.events[event.InvolvedObject.UID] = append(r.events[event.InvolvedObject.UID], event)
	}
}

// factsOf needs readWorkloads and readQueues to have been called. It leaves the run's children out.
func (r *reader) factsOf(run *tektonv1.PipelineRun, now time.Time) *facts {
	f := &facts{now: now, run: run, workload: r.workloads[run.UID], events: r.events[run.UID], workloads: r.workloads, locks: r.locks[run.Namespace]}
	wl := f.workload
	if wl == nil {
		return f
	}
	f.topUps, f.events = r.topUps[wl.UID], append(f.events, r.events[wl.UID]...)
	q := cmp.Or(r.queues[queueOf(run)], &localQueue{})
	expected, isKnown := q.expected[wl.Name]
	if f.queue = withoutHiddenResources(q.Queue, wl); workload.IsAdmissible(wl) {
		f.position = expected.Position
	}
	// The forecast may be a few seconds older than the Workload.
	if q.hasTimes && (isKnown || !workload.IsAdmissible(wl)) {
		f.expected = &expected
	}
	if f.queue != nil {
		f.queue.Head = expected.Behind
	}
	return f
}

func (r *reader) readChildren(ctx context.Context, f *facts) {
	var taskRuns tektonv1.TaskRunList
	var pods corev1.PodList
	read := func(resource string, into client.ObjectList) error {
		if lonetask.Is(f.run) && resource == "taskruns" {
			return r.List(ctx, into, client.InNamespace(f.run.Namespace), client.MatchingFields{"metadata.name": f.run.Name})
		} else if lonetask.Is(f.run) {
			return r.List(ctx, into, client.InNamespace(f.run.Namespace), client.MatchingLabels{pipeline.TaskRunUIDLabelKey: string(f.run.UID)})
		}
		if !dispatch.IsRemote(f.run) {
			return r.List(ctx, into, client.InNamespace(f.run.Namespace), client.MatchingLabels{pipeline.PipelineRunLabelKey: f.run.Name})
		}
		data, err := r.visibility.Get().Namespace(f.run.Namespace).Resource("pipelineruns").Name(f.run.Name).SubResource(resource).DoRaw(ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(data, into)
	}
	if f.started() || lonetask.Is(f.run) {
		r.optional("the run's TaskRuns", read("taskruns", &taskRuns))
		r.optional("the run's Pods", read("pods", &pods))
	}
	f.taskRuns, f.pods = taskRuns.Items, pods.Items
	// Only an event says that a volume cannot be mounted, or that the Pod of an affinity assistant was refused.
	waiting := slices.DeleteFunc(slices.Clone(f.pods), func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodPending || plan.IsGated(&pod) })
	if len(waiting) > 0 && !dispatch.IsRemote(f.run) {
		var warnings corev1.EventList
		r.optional("the events of the run's Pods", r.List(ctx, &warnings, client.InNamespace(f.run.Namespace), client.MatchingFields{"type": corev1.EventTypeWarning}))
		f.events = append(f.events, warnings.Items...)
	}
}
