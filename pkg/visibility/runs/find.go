package runs

import (
	"context"
	"fmt"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/pkg/controller/admissionchecks/multikueue"
)

// readTimeout makes a request to a worker that does not answer fail soon.
const readTimeout = 5 * time.Second

// children are what a run and its child runs own, in the cluster that has them.
type children struct {
	config   *rest.Config
	reader   client.Reader
	taskRuns []tektonv1.TaskRun
	pods     []corev1.Pod
}

func (s *server) find(ctx context.Context, run *tektonv1.PipelineRun, withPods bool) (*children, error) {
	found := &children{config: s.mgr.GetConfig(), reader: s.mgr.GetAPIReader(), taskRuns: []tektonv1.TaskRun{}, pods: []corev1.Pod{}}
	if !dispatch.IsRemote(run) {
		return found, found.add(ctx, run, withPods, sets.New[types.UID]())
	}
	if dispatch.Cluster(run) == "" {
		return found, nil
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	remote, err := s.connect(ctx, run, found)
	switch {
	case err != nil:
	case remote != nil:
		err = found.add(ctx, remote, withPods, sets.New[types.UID]())
	case run.IsDone():
		return nil, apierrors.NewResourceExpired(fmt.Sprintf(
			"PipelineRun %s is no longer on worker %s, which keeps a finished run for integrations.pipelineRun.remoteRetention", run.Name, dispatch.Cluster(run)))
	}
	return found, workerError(run, err)
}

// connect points the children at the run's worker, and returns its copy there, or nil.
func (s *server) connect(ctx context.Context, run *tektonv1.PipelineRun, found *children) (_ *tektonv1.PipelineRun, err error) {
	if found.config, err = multikueue.RESTConfig(ctx, s.mgr.GetClient(), s.cfg, dispatch.Cluster(run)); err != nil {
		return nil, err
	}
	// The hub's mapper saves asking the worker for its API.
	if found.reader, err = client.New(found.config, client.Options{Scheme: s.mgr.GetScheme(), Mapper: s.mgr.GetRESTMapper()}); err != nil {
		return nil, err
	}
	var remote tektonv1.PipelineRun
	if err := found.reader.Get(ctx, client.ObjectKeyFromObject(run), &remote); err != nil || !dispatch.IsCurrentCopy(&remote, run) {
		return nil, client.IgnoreNotFound(err)
	}
	return &remote, nil
}

// workerError names the worker. Its own status would mislead: a refusal is of the hub, and not of the user.
func workerError(run *tektonv1.PipelineRun, err error) error {
	if err == nil || !dispatch.IsRemote(run) {
		return err
	}
	return apierrors.NewServiceUnavailable(fmt.Sprintf("cannot read PipelineRun %s from worker %s: %v", run.Name, dispatch.Cluster(run), err))
}

// add narrows by the label, which anybody can set, and decides by the owner.
func (c *children) add(ctx context.Context, run *tektonv1.PipelineRun, withPods bool, visited sets.Set[types.UID]) error {
	visited.Insert(run.UID)
	labelled := []client.ListOption{client.InNamespace(run.Namespace), client.MatchingLabels{pipeline.PipelineRunUIDLabelKey: string(run.UID)}}
	var taskRuns tektonv1.TaskRunList
	var pods corev1.PodList
	err := c.reader.List(ctx, &taskRuns, labelled...)
	if err == nil && withPods {
		err = c.reader.List(ctx, &pods, labelled...)
	}
	if err != nil {
		return err
	}
	owned := sets.New[types.UID]()
	for i := range taskRuns.Items {
		if taskRun := &taskRuns.Items[i]; metav1.IsControlledBy(taskRun, run) {
			owned.Insert(taskRun.UID)
			c.taskRuns = append(c.taskRuns, *taskRun)
		}
	}
	for i := range pods.Items {
		if owner := metav1.GetControllerOfNoCopy(&pods.Items[i]); owner != nil && owned.Has(owner.UID) {
			c.pods = append(c.pods, pods.Items[i])
		}
	}
	for _, ref := range run.Status.ChildReferences {
		if ref.Kind != pipeline.PipelineRunControllerName {
			continue
		}
		var child tektonv1.PipelineRun
		err := client.IgnoreNotFound(c.reader.Get(ctx, client.ObjectKey{Namespace: run.Namespace, Name: ref.Name}, &child))
		// Owner references can form a cycle.
		if err == nil && metav1.IsControlledBy(&child, run) && !visited.Has(child.UID) {
			err = c.add(ctx, &child, withPods, visited)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
