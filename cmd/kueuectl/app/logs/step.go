package logs

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// A longer line is printed in parts, so that memory stays bounded.
	maxLine = 64 << 10
	// silentPolls is how long the stream of a step that has ended may stay open with nothing to read.
	silentPolls = 3
)

var errStepEnded = errors.New("the step has ended")

// printPod prints the steps in the order in which they run.
func (p *printer) printPod(ctx context.Context, pod *corev1.Pod) error {
	for _, container := range pod.Spec.Containers {
		if !strings.HasPrefix(container.Name, stepPrefix) {
			continue
		}
		started, ended := p.stepState(pod.UID, container.Name)
		for ; p.follow && !started && !ended; started, ended = p.stepState(pod.UID, container.Name) {
			if err := sleep(ctx); err != nil {
				return err
			}
		}
		if !started {
			continue
		}
		switch err := p.printStep(ctx, pod, container.Name, p.follow && !ended); {
		case apierrors.IsBadRequest(err) || apierrors.IsNotFound(err) || isGone(err, pod.Name):
			// An interrupted Pod is deleted, and its successor is printed in its turn.
			fmt.Fprintf(p.ErrOut, "No log of %s in Pod %s: %v\n", container.Name, pod.Name, err)
		case err != nil:
			return fmt.Errorf("reading the log of %s in Pod %s: %w", container.Name, pod.Name, err)
		}
	}
	return nil
}

// isGone tells the refusal of a Pod that the run no longer has from a refusal of the user.
func isGone(err error, pod string) bool {
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && apierrors.IsForbidden(err) && status.ErrStatus.Details != nil && status.ErrStatus.Details.Name == pod
}

func (p *printer) printStep(ctx context.Context, pod *corev1.Pod, container string, follow bool) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := p.request("log").Param("pod", pod.Name).Param("container", container).
		Param("follow", strconv.FormatBool(follow)).Param("tailLines", strconv.FormatInt(p.tail, 10)).Stream(ctx)
	if err != nil {
		return err
	}
	defer stream.Close()
	// waited counts the polls since a read began, and is negative while a line is being written.
	var waited atomic.Int64
	// Not every kubelet closes the stream when its container ends.
	go func() {
		for follow && sleep(ctx) == nil {
			if _, ended := p.stepState(pod.UID, container); ended && waited.Add(1) >= silentPolls {
				cancel(errStepEnded)
			}
		}
	}()
	prefix := fmt.Sprintf("[%s : %s] ", taskName(p.name, pod), strings.TrimPrefix(container, stepPrefix))
	for lines := bufio.NewReaderSize(stream, maxLine); ; {
		waited.Store(0)
		line, _, err := lines.ReadLine()
		if errors.Is(err, io.EOF) || err != nil && errors.Is(context.Cause(ctx), errStepEnded) {
			return nil
		} else if err != nil {
			return err
		}
		waited.Store(-1 << 62)
		p.output.Lock()
		_, err = fmt.Fprintf(p.Out, "%s%s\n", prefix, line)
		p.output.Unlock()
		if err != nil {
			return err
		}
	}
}

// taskName prefers the end of the TaskRun's name, which tells the members of a matrix apart, unless Tekton has hashed it.
func taskName(run string, pod *corev1.Pod) string {
	task := pod.Labels[pipeline.PipelineTaskLabelKey]
	if member, found := strings.CutPrefix(pod.Labels[pipeline.TaskRunLabelKey], run+"-"+task); found {
		return task + member
	}
	return task
}
