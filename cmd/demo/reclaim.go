package main

import (
	"context"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

const (
	borrower, owner     = "borrower", "owner"
	lentPods, ownerPods = 10, 2
	sceneLimit          = 2 * time.Minute
)

// showReclaim has an owner take 2 of its 10 CPUs back from a Job that borrows them all.
func showReclaim(ctx context.Context, c client.Client, meter *audit.Meter) error {
	fmt.Printf("\nPartial preemption. A Job borrows all %d CPUs of another queue, whose owner then needs %d for a while.\n\n", lentPods, ownerPods)
	job := func(name string, pods int32) *testingjob.JobWrapper {
		return testingjob.MakeJob(name, namespace).Queue(kueue.LocalQueueName(name)).Parallelism(pods).Completions(pods).Request(corev1.ResourceCPU, "1")
	}
	objects := []client.Object{utiltestingapi.MakeResourceFlavor(owner).Obj()}
	for name, cpus := range map[string]int{owner: lentPods, borrower: 0} {
		quota := utiltestingapi.MakeFlavorQuotas(owner).Resource(corev1.ResourceCPU, fmt.Sprint(cpus)).Obj()
		objects = append(objects,
			utiltestingapi.MakeClusterQueue(name).Cohort(owner).ResourceGroup(*quota).
				Preemption(kueue.ClusterQueuePreemption{ReclaimWithinCohort: kueue.PreemptionPolicyAny}).Obj(),
			utiltestingapi.MakeLocalQueue(name, namespace).ClusterQueue(name).Obj())
	}
	for _, object := range append(objects, job(borrower, lentPods).SetAnnotation(elasticapi.PartialPreemptionAnnotation, "true").Obj()) {
		if err := c.Create(ctx, object); err != nil {
			return err
		}
	}
	count := func(name string, match func(audit.Pod) bool) (n int) {
		for _, pod := range meter.Pods() {
			if pod.Labels[batchv1.JobNameLabel] == name && match(pod) {
				n++
			}
		}
		return n
	}
	start := time.Now()
	await := func(borrowed, owned int, caption string) error {
		err := wait.PollUntilContextTimeout(ctx, pollInterval, sceneLimit, true, func(context.Context) (bool, error) {
			return count(borrower, audit.Pod.Live) == borrowed && count(owner, audit.Pod.Live) == owned, nil
		})
		if err != nil {
			return fmt.Errorf("waiting for %d Pods of the borrower and %d of the owner: %w", borrowed, owned, err)
		}
		fmt.Printf("%5.0fs %9d %6d   %s\n", time.Since(start).Seconds(), borrowed, owned, caption)
		return nil
	}
	fmt.Printf("%6s %9s %6s   (Pods)\n", "TIME", "BORROWER", "OWNER")
	if err := await(lentPods, 0, "the borrower has it all"); err != nil {
		return err
	}
	if err := c.Create(ctx, job(owner, ownerPods).PodAnnotation(sandbox.DurationAnnotation, "3s").Obj()); err != nil {
		return err
	}
	if err := await(lentPods-ownerPods, ownerPods, "the borrower has shrunk, and the owner runs"); err != nil {
		return err
	}
	if err := await(lentPods, 0, "the owner is done, and the borrower has grown back"); err != nil {
		return err
	}
	fmt.Printf("\n%d of the borrower's %d Pods were stopped.\n", count(borrower, func(pod audit.Pod) bool { return !pod.Live() }), lentPods)
	return nil
}
