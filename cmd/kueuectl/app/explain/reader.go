package explain

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	visibility "sigs.k8s.io/kueue/apis/visibility/v1beta2"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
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
	names     map[types.UID]string
	// locks is by namespace.
	locks  map[string]map[string]*locks.Line
	queues map[client.ObjectKey]*diagnosis.Queue
	lines  map[client.ObjectKey]map[string]*visibility.PendingWorkload
}

func newReader(ctx context.Context, getter clientgetter.ClientGetter, warnings io.Writer) (*reader, error) {
	r := &reader{
		warnings: warnings, workloads: map[types.UID]*kueue.Workload{}, topUps: map[types.UID][]kueue.Workload{}, events: map[types.UID][]corev1.Event{},
		names: map[types.UID]string{}, queues: map[client.ObjectKey]*diagnosis.Queue{}, lines: map[client.ObjectKey]map[string]*visibility.PendingWorkload{},
	}
	config, err := getter.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	clientset, err := getter.KueueClientSet()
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
			r.names[wl.UID] = fmt.Sprintf("Workload %s", workload.Key(wl))
		case elastic.IsTopUp(wl):
			r.topUps[owner.UID] = append(r.topUps[owner.UID], *wl)
		default:
			r.workloads[owner.UID], r.names[wl.UID] = wl, fmt.Sprintf("%s %s/%s", owner.Kind, wl.Namespace, owner.Name)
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
	for parent, topUps := range r.topUps {
		for i := range topUps {
			r.names[topUps[i].UID] = r.names[parent]
		}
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

// factsOf needs readWorkloads to have been called. It leaves the run's children out.
func (r *reader) factsOf(ctx context.Context, run *tektonv1.PipelineRun) *facts {
	f := &facts{run: run, workload: r.workloads[run.UID], events: r.events[run.UID], names: r.names, locks: r.locks[run.Namespace]}
	wl := f.workload
	if wl == nil {
		return f
	}
	f.topUps, f.events = r.topUps[wl.UID], append(f.events, r.events[wl.UID]...)
	key := client.ObjectKey{Namespace: run.Namespace, Name: string(jobframework.QueueNameForObject(run))}
	queue, known := r.queues[key]
	if !known {
		var err error
		queue, err = diagnosis.ReadQueue(ctx, r, key.Namespace, kueue.LocalQueueName(key.Name))
		r.optional("the quota of LocalQueue "+key.String(), err)
		r.queues[key] = queue
	}
	f.queue = withoutHiddenResources(queue, wl)
	if workload.IsAdmissible(wl) && key.Name != "" && (queue == nil || queue.Cluster != nil) {
		f.place = r.lineOf(ctx, key)[wl.Name]
	}
	return f
}

// withoutHiddenResources tells from the scheduler's figures which resources the manager's Configuration excludes or transforms.
func withoutHiddenResources(queue *diagnosis.Queue, wl *kueue.Workload) *diagnosis.Queue {
	if queue == nil {
		return nil
	}
	counted := map[kueue.PodSetReference]corev1.ResourceList{}
	for _, podSet := range wl.Status.ResourceRequests {
		counted[podSet.Name] = podSet.Resources
	}
	adjusted := *queue
	for i := range wl.Spec.PodSets {
		podSet := &wl.Spec.PodSets[i]
		for name := range sizing.PodRequests(&podSet.Template.Spec) {
			if resources, tried := counted[podSet.Name]; tried && elastic.Remaining(wl, podSet) > 0 {
				if _, found := resources[name]; !found {
					adjusted.Resources.ExcludeResourcePrefixes = append(adjusted.Resources.ExcludeResourcePrefixes, string(name))
				}
			}
		}
	}
	return &adjusted
}

// lineOf returns the Workloads that wait in a LocalQueue, by name.
func (r *reader) lineOf(ctx context.Context, queue client.ObjectKey) map[string]*visibility.PendingWorkload {
	const page = 10_000
	if r.lines[queue] != nil {
		return r.lines[queue]
	}
	line := map[string]*visibility.PendingWorkload{}
	for offset := 0; offset == len(line); offset += page {
		var summary visibility.PendingWorkloadsSummary
		err := r.visibility.Get().Namespace(queue.Namespace).Resource("localqueues").Name(queue.Name).SubResource("pendingworkloads").
			Param("offset", strconv.Itoa(offset)).Param("limit", strconv.Itoa(page)).Do(ctx).Into(&summary)
		r.optional("the order of LocalQueue "+queue.String(), err)
		for i := range summary.Items {
			line[summary.Items[i].Name] = &summary.Items[i]
		}
	}
	r.lines[queue] = line
	return line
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
}
