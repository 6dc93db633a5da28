package simulate

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/replay"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
)

// This file has the manager's code size the recorded runs, once for all that are alike.

// way is one way of queueing. Where a field is empty, the run's annotation or the Configuration decides.
type way struct {
	reservation  tekton.Reservation
	stepRequests tekton.StepRequests
	order        tekton.Order
}

// sized is what runs of one size have in common.
type sized struct {
	replay.Shape
	// charged is what a Pod of each task takes of the quota, and requested what it asked of the recorded cluster.
	charged, requested []corev1.ResourceList
	err                error
}

// sizedRuns has the runs that can be replayed in one way. The three lists are in the same order.
type sizedRuns struct {
	way
	traced []*tracedRun
	sizes  []*sized
	runs   []replay.Run
}

// size adds the runs that it cannot size, or that have no queue, to the tally.
func (in *input) size(ctx context.Context, t *trace, w way, wantsSlot bool, leftOut tally) (*sizedRuns, error) {
	schemeOnly, err := runclient.New(&rest.Config{})
	if err != nil {
		return nil, err
	}
	ctx = config.ToContext(ctx, in.tekton)
	all, known, queues := &sizedRuns{way: w}, map[string]*sized{}, map[[2]string]kueue.ClusterQueueReference{}
	for _, run := range t.runs {
		key := fmt.Appendf(nil, "%p", run.graph)
		for i, pod := range run.pods {
			key = fmt.Appendf(key, " %p %d", pod, len(run.tasks[i].Pods))
		}
		if in.LimitRanges != nil {
			key = fmt.Append(key, " ", run.Namespace)
		}
		if known[string(key)] == nil {
			known[string(key)] = in.sizeOne(ctx, schemeOnly, run, w, wantsSlot)
		}
		local := [2]string{run.Namespace, run.filing.Queue}
		if _, found := queues[local]; !found {
			queues[local] = in.queueOf(local[0], local[1])
		}
		switch size := known[string(key)]; {
		case size.err != nil:
			leftOut.add("runs that Kueue would refuse", fmt.Sprintf("%s: %v", run, size.err))
		case queues[local] == "":
			leftOut.add("runs for which the files have no LocalQueue with a ClusterQueue", run.String())
		default:
			all.traced, all.sizes = append(all.traced, run), append(all.sizes, size)
			all.runs = append(all.runs, replay.Run{
				Shape: &size.Shape, Queue: queues[local], Pipeline: forecast.Key{Namespace: run.Namespace, Pipeline: run.filing.HistoryKey},
				Priority: in.priorities[run.filing.PriorityClass], At: run.created.Sub(t.start), Tasks: run.tasks, Tail: run.tail,
			})
		}
	}
	return all, nil
}

// asRun returns a run that has the Pods which the recorded one had.
func (r *tracedRun) asRun(w way) *tektonv1.PipelineRun {
	run := &tektonv1.PipelineRun{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: "run", Annotations: maps.Clone(r.graph.Annotations)}}
	run.Spec = tektonv1.PipelineRunSpec{Status: tektonv1.PipelineRunSpecStatusPending, Workspaces: r.graph.Workspaces}
	for key, value := range map[string]string{tekton.ReservationAnnotation: string(w.reservation), tekton.StepRequestsAnnotation: string(w.stepRequests)} {
		if value != "" {
			run.Annotations[key] = value
		}
	}
	tasks := slices.Concat(r.graph.Tasks, r.graph.Finally)
	for i, pod := range r.pods {
		if pod == nil {
			continue
		}
		// A TaskRun has its run's annotations too.
		own, overrides := maps.Clone(pod.Requests), pod.Overrides
		maps.DeleteFunc(own, func(key, _ string) bool { return metav1.HasAnnotation(run.ObjectMeta, key) })
		tasks[i].TaskSpec, overrides.PipelineTaskName = &tektonv1.EmbeddedTask{TaskSpec: pod.Spec, Metadata: tektonv1.PipelineTaskMetadata{Annotations: own}}, tasks[i].Name
		if pods := len(r.tasks[i].Pods); pods > 1 {
			tasks[i].Matrix = matrixOf(pods)
		}
		run.Spec.TaskRunSpecs = append(run.Spec.TaskRunSpecs, overrides)
	}
	run.Spec.PipelineSpec = &tektonv1.PipelineSpec{Tasks: tasks[:len(r.graph.Tasks)], Finally: tasks[len(r.graph.Tasks):]}
	return run.DeepCopy()
}

func (in *input) sizeOne(ctx context.Context, schemeOnly client.Client, r *tracedRun, w way, wantsSlot bool) *sized {
	policy := in.Policy()
	policy.AllowRunOnly = true
	preview, err := pipelinerun.NewPreview(ctx, schemeOnly, &resolve.Resolver{Run: r.asRun(w)}, policy, in.LimitRangesIn(r.Namespace), wantsSlot)
	if err != nil {
		return &sized{err: err}
	}
	s := &sized{Shape: replay.Shape{Workload: preview.Workload, Graph: sizing.Graph(preview.Tasks)}}
	wasTrimmed, _ := tekton.ParseStepRequests(r.graph.Annotations[tekton.StepRequestsAnnotation])
	for _, task := range preview.Tasks {
		name, trim := kueue.PodSetReference(task.Name), preview.Trims[task.Name]
		podSet := cmp.Or(utilpodset.FindPodSetByName(taskquota.TaskPodSets(s.Workload.Spec.PodSets), name), utilpodset.FindPodSetByName(taskquota.TaskPodSets(preview.PodSets), name))
		if wasTrimmed == tekton.LargestStep {
			trim.Sum = trim.Largest
		}
		s.charged, s.requested = append(s.charged, sizing.Requests(podSet)), append(s.requested, trim.Sum)
	}
	return s
}
