package diagnosis

import (
	"fmt"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"knative.dev/pkg/apis"
)

// This file has the waits that Kueue does not cause.

const moreResourceQuota = "raise that ResourceQuota, or wait for what counts against it in the namespace to end; more quota in the queue would not help"

// OfResourceQuota is the wait of a task whose Pod or TaskRun was refused, or that of the whole run for "".
func OfResourceQuota(task, refusal string) Finding {
	who := "The run"
	if task != "" {
		who = fmt.Sprintf("Task %q", task)
	}
	if _, detail, found := strings.Cut(refusal, "exceeded quota: "); found {
		name, amounts, _ := strings.Cut(detail, ", ")
		return Finding{Kind: ResourceQuota, Task: task, Remedy: moreResourceQuota, Cause: fmt.Sprintf("%s waits for room in a ResourceQuota of its namespace, %q (%s)", who, name, amounts)}
	}
	return Finding{Kind: ResourceQuota, Task: task, Remedy: moreResourceQuota, Cause: who + " waits for room in a ResourceQuota of its namespace: " + refusal}
}

// OfClaim returns the wait of a run whose PersistentVolumeClaim was refused, and whether it has that wait.
func OfClaim(run *tektonv1.PipelineRun) (Finding, bool) {
	condition := run.Status.GetCondition(apis.ConditionSucceeded)
	return OfResourceQuota("", condition.GetMessage()), condition.IsUnknown() && strings.HasPrefix(condition.GetMessage(), "Waiting for PVC creation")
}

// OfNode is the wait of a task whose Pod has quota and no node. The cause is the message of Kubernetes' scheduler.
func OfNode(task, cause string) Finding {
	// The rest is about Kubernetes' own preemption, and is most of the message.
	cause, _, _ = strings.Cut(cause, " preemption: ")
	remedy := "add a node that suits the Pod, or correct its requests and selectors; if nodes are often full, the queue has more quota than they have room"
	if strings.Contains(strings.ToLower(cause), "persistentvolumeclaim") {
		remedy = "create that claim, or see why it is not bound with kubectl describe pvc"
	}
	return Finding{Kind: Nodes, Task: task, Cause: fmt.Sprintf("Task %q waits for a node: %s", task, strings.TrimSuffix(cause, " no new claims to deallocate,")), Remedy: remedy}
}

// OfPod is the wait of a task whose Pod has quota, and does not start.
func OfPod(task, pod, cause string) Finding {
	return Finding{
		Kind: Pod, Task: task, Cause: fmt.Sprintf("Task %q waits for its Pod to start: %s", task, cause),
		Remedy: "mend what that names; kubectl describe pod " + pod + " has the details",
	}
}
