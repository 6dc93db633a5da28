package explain

import (
	"context"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"sync"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	visibility "sigs.k8s.io/kueue/apis/visibility/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

// localQueue is what was read about one. Any part may be missing.
type localQueue struct {
	*diagnosis.Queue
	// expected is by the name of a Workload. It has only the positions unless hasTimes.
	expected map[string]tekton.Expectation
	hasTimes bool
}

func queueOf(run *tektonv1.PipelineRun) client.ObjectKey {
	return client.ObjectKey{Namespace: run.Namespace, Name: string(jobframework.QueueNameForObject(run))}
}

// readQueues reads those of the runs that have not ended, several at a time.
func (r *reader) readQueues(ctx context.Context, runs ...tektonv1.PipelineRun) {
	for i := range runs {
		if run := &runs[i]; !run.IsDone() && metav1.HasLabel(run.ObjectMeta, tekton.HoldTasksLabel) {
			r.queues[queueOf(run)] = &localQueue{}
		}
	}
	const parallel = 8
	keys, shared := slices.Collect(maps.Keys(r.queues)), newOnce(r.Client)
	workqueue.ParallelizeUntil(ctx, parallel, len(keys), func(i int) {
		key, q := keys[i], r.queues[keys[i]]
		var err error
		q.Queue, err = diagnosis.ReadQueue(ctx, shared, key.Namespace, kueue.LocalQueueName(key.Name))
		if r.optional("the quota of LocalQueue "+key.String(), err); key.Name == "" || q.Queue != nil && q.Cluster == nil {
			return
		}
		subresource := func(name string) *rest.Request {
			return r.visibility.Get().Namespace(key.Namespace).Resource("localqueues").Name(key.Name).SubResource(name)
		}
		var forecast tekton.Forecast
		result := subresource("forecast").Do(ctx)
		data, _ := result.Raw()
		if err = result.Error(); err == nil {
			err = json.Unmarshal(data, &forecast)
		}
		if q.expected, q.hasTimes = forecast.Runs, err == nil; q.hasTimes {
			return
		}
		// The manager may be of an earlier release, or the user's role may be.
		r.optional("the expected times in LocalQueue "+key.String(), err)
		const page = 10_000
		q.expected = map[string]tekton.Expectation{}
		for offset := 0; offset == len(q.expected); offset += page {
			var summary visibility.PendingWorkloadsSummary
			err := subresource("pendingworkloads").Param("offset", strconv.Itoa(offset)).Param("limit", strconv.Itoa(page)).Do(ctx).Into(&summary)
			r.optional("the order of LocalQueue "+key.String(), err)
			for _, pending := range summary.Items {
				q.expected[pending.Name] = tekton.Expectation{Position: pending.PositionInClusterQueue + 1}
			}
		}
	})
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

// once is a client that reads each thing once. The ClusterQueues, flavors and cohorts are the same for many LocalQueues.
type once struct {
	client.Reader
	answers *sync.Map
}

func newOnce(c client.Reader) once { return once{c, &sync.Map{}} }

func (o once) read(key any, into runtime.Object, read func(runtime.Object) error) error {
	answer, _ := o.answers.LoadOrStore([2]any{reflect.TypeOf(into), key}, sync.OnceValues(func() (runtime.Object, error) {
		first := into.DeepCopyObject()
		return first, read(first)
	}))
	found, err := answer.(func() (runtime.Object, error))()
	reflect.ValueOf(into).Elem().Set(reflect.ValueOf(found).Elem())
	return err
}

func (o once) Get(ctx context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	return o.read(key, object, func(into runtime.Object) error { return o.Reader.Get(ctx, key, into.(client.Object)) })
}

func (o once) List(ctx context.Context, list client.ObjectList, _ ...client.ListOption) error {
	return o.read(nil, list, func(into runtime.Object) error { return o.Reader.List(ctx, into.(client.ObjectList)) })
}
