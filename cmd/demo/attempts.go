package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
)

// showAttempts prints how each run on a real node ended, with what its Pods used and which attempts failed.
func (b *burst) showAttempts(ctx context.Context, runs []tektonv1.PipelineRun) error {
	var taskRuns tektonv1.TaskRunList
	if err := b.client.List(ctx, &taskRuns); err != nil {
		return err
	}
	slices.SortFunc(runs, func(a, b tektonv1.PipelineRun) int {
		return strings.Compare(fmt.Sprintf("%9s", a.Name), fmt.Sprintf("%9s", b.Name))
	})
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "  RUN\tENDED\tTASK PODS\tCPU-SECONDS REQUESTED\tFAILED ATTEMPTS")
	for i := range runs {
		run := &runs[i]
		var pods int
		var cpuSeconds float64
		for _, pod := range b.meter.Pods() {
			if requests := pod.Requests(); pod.Run() == run.Name && pod.Task() != "" && !pod.Schedulable.IsZero() && !pod.Live() {
				pods++
				cpuSeconds += requests.Cpu().AsApproximateFloat64() * pod.Ended.Sub(pod.Schedulable).Seconds()
			}
		}
		fmt.Fprintf(table, "  %s\t%s\t%d\t%.1f\t%s\n", run.Name, run.Status.GetCondition(apis.ConditionSucceeded).GetReason(), pods, cpuSeconds, failedAttempts(run, taskRuns.Items))
	}
	fmt.Fprintln(table)
	return table.Flush()
}

func failedAttempts(run *tektonv1.PipelineRun, taskRuns []tektonv1.TaskRun) string {
	var failed []string
	for i := range taskRuns {
		taskRun := &taskRuns[i]
		for _, attempt := range append(taskRun.Status.RetriesStatus, taskRun.Status) {
			if condition := attempt.GetCondition(apis.ConditionSucceeded); condition.IsFalse() && metav1.IsControlledBy(taskRun, run) {
				failed = append(failed, taskRun.Labels[pipeline.PipelineTaskLabelKey]+": "+condition.Reason)
			}
		}
	}
	return strings.Join(failed, ", ")
}

// awaitNoQuota gives the last Pods their grace period.
func (b *burst) awaitNoQuota(ctx context.Context) error {
	err := wait.PollUntilContextTimeout(ctx, pollInterval, 2*time.Minute, true, func(ctx context.Context) (bool, error) {
		var queue kueue.ClusterQueue
		err := b.client.Get(ctx, client.ObjectKey{Name: queueName}, &queue)
		cpu, slots := reserved(&queue, corev1.ResourceCPU), reserved(&queue, tekton.RunResource)
		return cpu.IsZero() && slots.IsZero() && !slices.ContainsFunc(b.meter.Pods(), audit.Pod.Live), err
	})
	if err != nil {
		return fmt.Errorf("waiting for the last Pod to end and its quota to come back: %w", err)
	}
	fmt.Print("No quota is left reserved, and no Pod is left running.\n\n")
	return nil
}
