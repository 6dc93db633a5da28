package main

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"github.com/tektoncd/pipeline/pkg/result"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

const (
	namespace = "default"
	queueName = "demo"
	// runLimit is only for a pipeline that requests nothing, which cannot be paced by its requests.
	runLimit = 4

	pollInterval = 250 * time.Millisecond
	// This outlasts the time for which Kueue tries a failing reference.
	stallLimit = 4 * time.Minute
)

type burst struct {
	client   client.Client
	meter    *audit.Meter
	size     int
	duration time.Duration
	realNode bool
	quota    corev1.ResourceList
	// demand is what all the tasks of all the runs request.
	demand corev1.ResourceList
}

func (b *burst) setting() string {
	if b.realNode {
		return containers
	}
	return simulated
}

func (b *burst) submit(ctx context.Context, in *input) error {
	for _, object := range in.definitions {
		if err := b.client.Create(ctx, object); client.IgnoreAlreadyExists(err) != nil {
			return fmt.Errorf("creating %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	for i := range b.size {
		run := in.runs[i%len(in.runs)].DeepCopy()
		run.SetName(fmt.Sprintf("run-%d", i+1))
		run.SetLabels(labels.Merge(run.GetLabels(), labels.Set{constants.QueueLabel: queueName}))
		run.SetFinalizers(nil)
		unstructured.RemoveNestedField(run.Object, "spec", "status")
		if err := b.client.Create(ctx, run); err != nil {
			return fmt.Errorf("creating a PipelineRun: %w", err)
		}
	}
	return nil
}

// openQueue waits for Kueue to size the runs, and then makes a queue that is too small for them all.
func (b *burst) openQueue(ctx context.Context) error {
	var workloads kueue.WorkloadList
	err := wait.PollUntilContextTimeout(ctx, pollInterval, stallLimit, true, func(ctx context.Context) (bool, error) {
		if err := b.reportWarning(ctx); err != nil {
			return false, err
		}
		err := b.client.List(ctx, &workloads)
		return len(workloads.Items) == b.size, err
	})
	if err != nil {
		return fmt.Errorf("sizing the runs: %w", err)
	}
	var largest corev1.ResourceList
	for i := range workloads.Items {
		var total corev1.ResourceList
		for _, podSet := range workloads.Items[i].Spec.PodSets {
			for range podSet.Count {
				total = utilresource.MergeResourceListKeepSum(total, audit.Pod{Pod: &corev1.Pod{Spec: podSet.Template.Spec}}.Requests())
			}
		}
		largest = utilresource.MergeResourceListKeepMax(largest, total)
		b.demand = utilresource.MergeResourceListKeepSum(b.demand, total)
	}
	fmt.Printf("Kueue sized a run at %d task PodSets, which request %s.\n", len(workloads.Items[0].Spec.PodSets)-1, describe(largest))

	if b.quota = largest; largest.Cpu().IsZero() {
		b.quota = utilresource.MergeResourceListKeepFirst(largest, corev1.ResourceList{tekton.RunResource: *resource.NewQuantity(runLimit, resource.DecimalSI)})
	}
	fmt.Printf("The queue's quota is %s.\nThat is the sum of one run's tasks. Runs start as fast as it can serve them, and take it task by task.\n\n", describe(b.quota))
	group := kueue.ResourceGroup{CoveredResources: slices.Sorted(maps.Keys(b.quota)), Flavors: []kueue.FlavorQuotas{{Name: queueName}}}
	for _, name := range group.CoveredResources {
		group.Flavors[0].Resources = append(group.Flavors[0].Resources, kueue.ResourceQuota{Name: name, NominalQuota: b.quota[name]})
	}
	for _, object := range []client.Object{
		&kueue.ResourceFlavor{},
		&kueue.ClusterQueue{Spec: kueue.ClusterQueueSpec{NamespaceSelector: &metav1.LabelSelector{}, ResourceGroups: []kueue.ResourceGroup{group}}},
		&kueue.LocalQueue{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Spec: kueue.LocalQueueSpec{ClusterQueue: queueName}},
	} {
		object.SetName(queueName)
		if err := b.client.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// reportWarning returns why a run cannot be sized. Nothing in the sandbox will mend that, so there is no use in waiting.
func (b *burst) reportWarning(ctx context.Context) error {
	var events corev1.EventList
	fields := client.MatchingFields{"type": corev1.EventTypeWarning, "involvedObject.kind": pipeline.PipelineRunControllerName}
	if err := b.client.List(ctx, &events, fields); err != nil {
		return err
	}
	for _, event := range events.Items {
		// A run that is Queued has its size, and lacks only the queue that is made next.
		if strings.Contains(event.ReportingController, tekton.FrameworkName) && event.Reason != "Queued" {
			return fmt.Errorf("%s: %s", event.Reason, strings.TrimPrefix(event.Message, "Will try again: "))
		}
	}
	return nil
}

// scriptPods gives a duration, and placeholders for its results, to each task's Pod that would otherwise never end.
func (b *burst) scriptPods(ctx context.Context) error {
	for _, seen := range b.meter.Pods() {
		if b.realNode || seen.Task() == "" || !seen.Live() || metav1.HasAnnotation(seen.ObjectMeta, sandbox.DurationAnnotation) {
			continue
		}
		var taskRun tektonv1.TaskRun
		if err := b.client.Get(ctx, client.ObjectKey{Namespace: namespace, Name: seen.Labels[pipeline.TaskRunLabelKey]}, &taskRun); err != nil {
			return client.IgnoreNotFound(err)
		}
		if taskRun.Status.TaskSpec == nil {
			continue
		}
		message, err := placeholderResults(taskRun.Status.TaskSpec.Results)
		if err != nil {
			return err
		}
		pod := seen.DeepCopy()
		err = clientutil.Patch(ctx, b.client, pod, func() (bool, error) {
			pod.Annotations = labels.Merge(labels.Set{sandbox.DurationAnnotation: b.duration.String(), sandbox.MessageAnnotation: message}, pod.Annotations)
			return true, nil
		}, clientutil.WithLoose())
		if client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func placeholderResults(declared []tektonv1.TaskResult) (string, error) {
	results := []result.RunResult{}
	for _, one := range declared {
		value := placeholderValue(string(one.Type), one.Properties)
		text := []byte(value.StringVal)
		if value.Type != tektonv1.ParamTypeString {
			var err error
			if text, err = json.Marshal(value); err != nil {
				return "", err
			}
		}
		results = append(results, result.RunResult{Key: one.Name, Value: string(text), ResultType: result.TaskRunResultType})
	}
	message, err := json.Marshal(results)
	return string(message), err
}
