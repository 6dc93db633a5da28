package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/wait"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

const rowInterval = 2 * time.Second

// follow prints the state of the burst until every run has ended.
func (b *burst) follow(ctx context.Context) error {
	shown := corev1.ResourceCPU
	if _, found := b.quota[shown]; !found {
		shown = tekton.RunResource
	}
	quota := b.quota[shown]
	fmt.Printf("%6s %8s %8s %6s %5s   %s: # requested by Pods, + reserved, . free\n", "TIME", "WAITING", "RUNNING", "DONE", "PODS", shown)

	start := time.Now()
	var lastRow, lastProgress time.Time
	var podsSeen int
	return wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		if err := b.scriptPods(ctx); err != nil || time.Since(lastRow) < rowInterval {
			return false, err
		}
		lastRow = time.Now()
		var runs tektonv1.PipelineRunList
		var queue kueue.ClusterQueue
		if err := errors.Join(b.client.List(ctx, &runs), b.client.Get(ctx, client.ObjectKey{Name: queueName}, &queue)); err != nil {
			return false, err
		}
		var waiting, done int
		for i := range runs.Items {
			if runs.Items[i].IsDone() {
				done++
			} else if runs.Items[i].IsPending() {
				waiting++
			}
		}
		inUse, held := b.meter.InUse(), reserved(&queue, shown)
		fmt.Printf("%5.0fs %8d %8d %6d %5d   %s %s of %s reserved\n", time.Since(start).Seconds(), waiting, len(runs.Items)-waiting-done, done,
			inUse.Pods().Value(), bar(inUse[shown], held, quota), format(held), format(quota))

		if seen := len(b.meter.Pods()); seen != podsSeen || lastProgress.IsZero() {
			podsSeen, lastProgress = seen, time.Now()
		}
		if time.Since(lastProgress) > stallLimit {
			return false, fmt.Errorf("no Pod was created for %s; the pipeline may need a node, a controller or a duration that the sandbox lacks", stallLimit)
		}
		return done == len(runs.Items), nil
	})
}

func reserved(queue *kueue.ClusterQueue, name corev1.ResourceName) resource.Quantity {
	for _, flavor := range queue.Status.FlavorsReservation {
		for _, usage := range flavor.Resources {
			if usage.Name == name {
				return usage.Total
			}
		}
	}
	return resource.Quantity{}
}

func bar(inUse, held, quota resource.Quantity) string {
	const width = 30
	cells := func(q resource.Quantity) int {
		return min(width, int(width*q.AsApproximateFloat64()/quota.AsApproximateFloat64()+0.5))
	}
	used := cells(inUse)
	taken := max(used, cells(held))
	return "[" + strings.Repeat("#", used) + strings.Repeat("+", taken-used) + strings.Repeat(".", width-taken) + "]"
}

// summarize prints what the Pods showed, and returns an error if the quota was exceeded or a simulated run failed.
func (b *burst) summarize(ctx context.Context) error {
	var runs tektonv1.PipelineRunList
	if err := b.client.List(ctx, &runs); err != nil {
		return err
	}
	var problems []error
	for i := range runs.Items {
		if condition := runs.Items[i].Status.GetCondition(apis.ConditionSucceeded); !condition.IsTrue() {
			problems = append(problems, fmt.Errorf("%s failed: %s: %s", runs.Items[i].Name, condition.Reason, condition.Message))
		}
	}
	fmt.Printf("\n%d of %d runs succeeded, with %d Pods.\n\n", len(runs.Items)-len(problems), len(runs.Items), len(b.meter.Pods()))
	if b.realNode {
		// Real scripts may fail. What counts is that each run gave its quota back.
		problems = []error{b.awaitNoQuota(ctx), b.showAttempts(ctx, runs.Items)}
	}

	peak := b.meter.Peak()
	if peak == nil {
		peak = corev1.ResourceList{}
	}
	peak[tekton.RunResource] = *resource.NewQuantity(int64(b.meter.PeakRuns()), resource.DecimalSI)
	demand := utilresource.MergeResourceListKeepFirst(b.demand, corev1.ResourceList{tekton.RunResource: *resource.NewQuantity(int64(b.size), resource.DecimalSI)})
	fmt.Println("The last column is measured from the Pods.")
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "  RESOURCE\tSUM OF ALL TASKS\tQUOTA\tMOST AT ONCE")
	verdict := "The Pods never exceeded the quota."
	for _, name := range slices.Sorted(maps.Keys(b.quota)) {
		fmt.Fprintf(table, "  %s\t%s\t%s\t%s\n", name, format(demand[name]), format(b.quota[name]), format(peak[name]))
		if most := peak[name]; most.Cmp(b.quota[name]) > 0 {
			verdict = "The Pods exceeded the quota."
			problems = append(problems, fmt.Errorf("the quota of %s was exceeded", name))
		}
	}
	problems = append(problems, table.Flush())
	fmt.Printf("\n%s\n%s\n", verdict, b.setting())
	return errors.Join(problems...)
}

func describe(list corev1.ResourceList) string {
	if len(list) == 0 {
		return "nothing"
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(list)) {
		parts = append(parts, format(list[name])+" "+string(name))
	}
	return strings.Join(parts, ", ")
}

// format prefers "23.5" to "23500m" and "6.1Gi" to "6208Mi".
func format(quantity resource.Quantity) string {
	value := quantity.AsApproximateFloat64()
	switch {
	case value >= 1<<30:
		return fmt.Sprintf("%.1fGi", value/(1<<30))
	case value >= 1<<20:
		return fmt.Sprintf("%.0fMi", value/(1<<20))
	}
	return fmt.Sprintf("%.6g", value)
}
