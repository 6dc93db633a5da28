package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

const (
	borrowerQueue, ownerQueue = "borrower", "owner"
	lentPods, ownerPods       = 10, 2
	sceneLimit                = 2 * time.Minute
)

func job(name string, queue kueue.LocalQueueName, pods int32) *testingjob.JobWrapper {
	return testingjob.MakeJob(name, namespace).Queue(queue).Parallelism(pods).Completions(pods).Request(corev1.ResourceCPU, "1")
}

// showReclaim has an owner take 2 of its 10 CPUs back from a PipelineRun that borrows them all, and then from a Job.
func showReclaim(ctx context.Context, c client.Client, meter *audit.Meter) error {
	objects := []client.Object{utiltestingapi.MakeResourceFlavor(ownerQueue).Obj()}
	for name, cpus := range map[string]int{ownerQueue: lentPods, borrowerQueue: 0} {
		quota := utiltestingapi.MakeFlavorQuotas(ownerQueue).Resource(corev1.ResourceCPU, fmt.Sprint(cpus)).Obj()
		objects = append(objects,
			utiltestingapi.MakeClusterQueue(name).Cohort(ownerQueue).ResourceGroup(*quota).
				Preemption(kueue.ClusterQueuePreemption{ReclaimWithinCohort: kueue.PreemptionPolicyAny}).Obj(),
			utiltestingapi.MakeLocalQueue(name, namespace).ClusterQueue(name).Obj())
	}
	for _, object := range objects {
		if err := c.Create(ctx, object); err != nil {
			return err
		}
	}
	var shards []string
	for i := range lentPods {
		shards = append(shards, fmt.Sprint(i))
	}
	run := testingrun.MakePipelineRun("tests", namespace, testingrun.MakeTask("shard", "cpu=1").WithMatrix(testingrun.ArrayParam("shard", shards...))).
		Queue(borrowerQueue).Annotation(tekton.InterruptibleTasksAnnotation, "shard").Obj()
	if err := reclaimFrom(ctx, c, meter, run, "A PipelineRun with an interruptible matrix"); err != nil {
		return err
	}
	if err := c.Delete(ctx, run, client.PropagationPolicy(metav1.DeletePropagationBackground)); err != nil {
		return err
	}
	return reclaimFrom(ctx, c, meter, job("frames", borrowerQueue, lentPods).SetAnnotation(elasticapi.PartialPreemptionAnnotation, "true").Obj(), "A Job")
}

func reclaimFrom(ctx context.Context, c client.Client, meter *audit.Meter, borrower client.Object, what string) error {
	fmt.Printf("\n%s borrows all %d CPUs of another queue, whose owner then needs %d for a while.\n\n", what, lentPods, ownerPods)
	owner := job("owner-after-"+borrower.GetName(), ownerQueue, ownerPods).PodAnnotation(sandbox.DurationAnnotation, "3s").Obj()
	count := func(of client.Object, match func(audit.Pod) bool) (n int) {
		for _, pod := range meter.Pods() {
			if strings.HasPrefix(pod.Name, of.GetName()+"-") && match(pod) {
				n++
			}
		}
		return n
	}
	running := func(pod audit.Pod) bool { return pod.Live() && pod.Status.Phase == corev1.PodRunning }
	start := time.Now()
	fmt.Printf("%6s %9s %6s   (Pods)\n", "TIME", "BORROWER", "OWNER")
	for _, step := range []struct {
		create          client.Object
		borrowed, owned int
		caption         string
	}{
		{borrower, lentPods, 0, "the borrower has it all"},
		{owner, lentPods - ownerPods, ownerPods, "the borrower has shrunk, and the owner runs"},
		{nil, lentPods, 0, "the owner is done, and the borrower has grown back"},
	} {
		if step.create != nil {
			if err := c.Create(ctx, step.create); err != nil {
				return err
			}
		}
		err := wait.PollUntilContextTimeout(ctx, pollInterval, sceneLimit, true, func(context.Context) (bool, error) {
			return count(borrower, running) == step.borrowed && count(owner, running) == step.owned, nil
		})
		if err != nil {
			return fmt.Errorf("waiting for %d Pods of the borrower and %d of the owner: %w", step.borrowed, step.owned, err)
		}
		fmt.Printf("%5.0fs %9d %6d   %s\n", time.Since(start).Seconds(), step.borrowed, step.owned, step.caption)
	}
	fmt.Printf("\n%d of the borrower's %d Pods were stopped.\n", count(borrower, func(pod audit.Pod) bool { return !pod.Live() }), lentPods)
	return nil
}
