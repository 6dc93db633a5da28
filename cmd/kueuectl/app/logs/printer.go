package logs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/rest"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

const (
	pollInterval = time.Second
	stepPrefix   = "step-"
)

// printer prints the logs of one run.
type printer struct {
	genericiooptions.IOStreams
	client          rest.Interface
	namespace, name string
	follow          bool
	task            string
	tail            int64

	// pods is the last answer about the run's Pods, oldest first.
	pods atomic.Pointer[[]corev1.Pod]
	// over says that there will be no further answer.
	over atomic.Bool
	// output keeps the lines of parallel tasks whole.
	output sync.Mutex
}

func (p *printer) request(subresource string) *rest.Request {
	return p.client.Get().Namespace(p.namespace).Resource("pipelineruns").Name(p.name).SubResource(subresource)
}

func (p *printer) get(ctx context.Context, subresource string, into any) error {
	result := p.request(subresource).Do(ctx)
	if err := result.Error(); err != nil {
		if status, ok := errors.AsType[*apierrors.StatusError](err); ok && apierrors.IsNotFound(err) && !strings.Contains(status.Error(), "tekton.dev") {
			return fmt.Errorf("%w; Kueue serves logs only with the framework %s and the feature gate VisibilityOnDemand on", err, tekton.FrameworkName)
		}
		return err
	}
	body, _ := result.Raw()
	return json.Unmarshal(body, into)
}

// poll reads the run before its Pods, so that no Pod of a finished run is missed.
func (p *printer) poll(ctx context.Context) (*tekton.Placement, error) {
	var placement tekton.Placement
	var pods corev1.PodList
	if err := p.get(ctx, "placement", &placement); err != nil {
		return nil, err
	}
	if err := p.get(ctx, "pods", &pods); err != nil {
		return nil, err
	}
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	p.pods.Store(&pods.Items)
	return &placement, nil
}

func (p *printer) printRun(ctx context.Context) error {
	group, ctx := errgroup.WithContext(ctx)
	if !p.follow {
		// One Pod after another, beside the loop.
		group.SetLimit(2)
	}
	group.Go(func() error {
		printed := sets.New[types.UID]()
		for said := ""; ; {
			placement, err := p.poll(ctx)
			if err != nil {
				return err
			}
			var running bool
			for _, pod := range *p.pods.Load() {
				if p.task != "" && pod.Labels[pipeline.PipelineTaskLabelKey] != p.task {
					continue
				}
				running = running || pod.Status.Phase == corev1.PodRunning
				if !printed.Has(pod.UID) && slices.ContainsFunc(pod.Status.ContainerStatuses, hasStarted) {
					printed.Insert(pod.UID)
					group.Go(func() error { return p.printPod(ctx, &pod) })
				}
			}
			last := !p.follow || placement.Finished && !running
			if note := p.noLogs(placement); len(printed) == 0 && note != said && (last || placement.Reason != "Running") {
				said = note
				fmt.Fprintln(p.ErrOut, note)
			}
			if last {
				p.over.Store(true)
				return nil
			}
			if err := sleep(ctx); err != nil {
				return err
			}
		}
	})
	return group.Wait()
}

func (p *printer) noLogs(placement *tekton.Placement) string {
	subject := "PipelineRun " + p.name
	if p.task != "" {
		subject = fmt.Sprintf("Task %q of %s", p.task, subject)
	}
	return fmt.Sprintf("%s has no Pod that has started. %s", subject, placement.Message)
}

func sleep(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(pollInterval):
		return nil
	}
}

func hasStarted(status corev1.ContainerStatus) bool {
	return status.State.Running != nil || status.State.Terminated != nil
}

// stepState goes by the last poll. A step has ended, too, if its run or its Pod has, or the Pod is gone.
func (p *printer) stepState(uid types.UID, container string) (started, ended bool) {
	pods := *p.pods.Load()
	i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.UID == uid })
	if i < 0 {
		return false, true
	}
	ended = p.over.Load() || pods[i].Status.Phase == corev1.PodSucceeded || pods[i].Status.Phase == corev1.PodFailed
	for _, status := range pods[i].Status.ContainerStatuses {
		if status.Name == container {
			return hasStarted(status), ended || status.State.Terminated != nil
		}
	}
	return false, ended
}
