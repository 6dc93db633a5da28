package diagnosis

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/utils/ptr"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/elasticity"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
	"sigs.k8s.io/kueue/pkg/workload"
)

// Obstacles returns what would keep a run from finishing even in an empty queue.
func (q *Queue) Obstacles(wl *kueue.Workload) []Finding {
	return q.obstacles(wl, func(podSet *kueue.PodSet) bool { return elastic.Remaining(wl, podSet) > 0 })
}

// admissionObstacles leaves out the tasks that admission does not ask for. They may yet be skipped.
func (q *Queue) admissionObstacles(wl *kueue.Workload) []Finding {
	var largest kueue.PodSetReference
	if q.paces(wl) {
		largest = hints.PaceOf(wl).Largest
	}
	return q.obstacles(wl, func(podSet *kueue.PodSet) bool { return q.admissionCount(wl, podSet) > 0 || podSet.Name == largest })
}

// paces reports whether the Workload is yet to start, and does so when its turn comes.
func (q *Queue) paces(wl *kueue.Workload) bool {
	return hints.IsPaced(wl) && !elastic.Continues(wl) && !q.FixesCounts(wl)
}

// FixesCounts reports whether the queue is known to admit the Workload only with all its Pods.
func (q *Queue) FixesCounts(wl *kueue.Workload) bool {
	return q != nil && q.Cluster != nil && !elasticity.QueueOf(q.Cluster, q.Flavors).LetsCountsMove(wl)
}

func (q *Queue) obstacles(wl *kueue.Workload, counts func(*kueue.PodSet) bool) []Finding {
	if q == nil {
		return nil
	}
	found := q.stateObstacles(wl)
	if q.Cluster == nil {
		return found
	}
	before := len(found)
	for i := range wl.Spec.PodSets {
		if podSet := &wl.Spec.PodSets[i]; counts(podSet) {
			found = append(found, q.podObstacles(podSet, i == taskquota.OwnIndex)...)
		}
	}
	if len(found) > before {
		return found
	}
	return append(found, q.sumObstacles(wl)...)
}

func (q *Queue) stateObstacles(wl *kueue.Workload) []Finding {
	one := func(kind Kind, remedy, format string, args ...any) []Finding {
		return []Finding{{Kind: kind, Cause: fmt.Sprintf(format, args...), Remedy: remedy}}
	}
	// A queue that is on hold, or is being deleted, lets a started run finish.
	started := workload.IsAdmitted(wl) || elastic.Continues(wl)
	stopped := func(policy *kueue.StopPolicy) bool {
		return ptr.Deref(policy, kueue.None) == kueue.HoldAndDrain || ptr.Deref(policy, kueue.None) == kueue.Hold && !started
	}
	const resume = "set its spec.stopPolicy to None"
	switch {
	case wl.Spec.QueueName == "":
		return one(MissingQueue, "add the label "+constants.QueueLabel, "The run names no queue")
	case q.Local == nil:
		return one(MissingQueue, "create it, or correct the label "+constants.QueueLabel, "LocalQueue %s doesn't exist in namespace %s", wl.Spec.QueueName, wl.Namespace)
	case q.Cluster == nil:
		return one(MissingQueue, "create it, or use another LocalQueue", "ClusterQueue %s, which LocalQueue %s names, doesn't exist", q.Local.Spec.ClusterQueue, q.Local.Name)
	case stopped(q.Local.Spec.StopPolicy):
		return one(StoppedQueue, resume, "LocalQueue %s is inactive, because it is stopped", q.Local.Name)
	case stopped(q.Cluster.Spec.StopPolicy):
		return one(StoppedQueue, resume, "ClusterQueue %s is inactive, because it is stopped", q.Cluster.Name)
	}
	// A condition that is older than the spec may still say that the queue is stopped.
	active := meta.FindStatusCondition(q.Cluster.Status.Conditions, kueue.ClusterQueueActive)
	if active != nil && active.Status == metav1.ConditionFalse && active.ObservedGeneration == q.Cluster.Generation && active.Reason != kueue.ClusterQueueActiveReasonStopped &&
		(!started || active.Reason != kueue.ClusterQueueActiveReasonTerminating) {
		return one(InactiveQueue, "have its administrator mend that", "ClusterQueue %s is inactive: %s", q.Cluster.Name, strings.TrimSuffix(active.Message, "."))
	}
	// The condition of a queue that is on hold gives that as its reason, whatever else is wrong.
	for _, group := range q.Cluster.Spec.ResourceGroups {
		if i := slices.IndexFunc(group.Flavors, func(quotas kueue.FlavorQuotas) bool { return q.flavor(quotas.Name) == nil }); i >= 0 && ptr.Equal(q.Cluster.Spec.StopPolicy, new(kueue.Hold)) {
			return one(InactiveQueue, "have its administrator mend that", "ClusterQueue %s is inactive: ResourceFlavor %s doesn't exist", q.Cluster.Name, group.Flavors[i].Name)
		}
	}
	if selector, err := metav1.LabelSelectorAsSelector(q.Cluster.Spec.NamespaceSelector); err == nil && !selector.Matches(labels.Set(q.NamespaceLabels)) {
		return one(InactiveQueue, "change its spec.namespaceSelector, or use another queue", "ClusterQueue %s does not select namespace %s", q.Cluster.Name, wl.Namespace)
	}
	return nil
}

// requestsOf leaves out the resources that the Configuration hides or transforms. The scheduler's own message covers those.
func (q *Queue) requestsOf(podSet *kueue.PodSet) corev1.ResourceList {
	requests := sizing.PodRequests(&podSet.Template.Spec)
	maps.DeleteFunc(requests, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return slices.ContainsFunc(q.Resources.ExcludeResourcePrefixes, func(prefix string) bool { return strings.HasPrefix(string(name), prefix) }) ||
			slices.ContainsFunc(q.Resources.Transformations, func(rule configapi.ResourceTransformation) bool { return rule.Input == name }) ||
			ptr.Deref(q.Resources.QuotaCheckStrategy, "") == configapi.QuotaCheckIgnoreUndeclared && !q.Covers(name)
	})
	return requests
}

// Covers is false if the ClusterQueue is unknown or missing.
func (q *Queue) Covers(name corev1.ResourceName) bool {
	return q != nil && q.Cluster != nil && Covers(q.Cluster, name)
}

// Covers reports whether the ClusterQueue has a quota of the resource.
func Covers(queue *kueue.ClusterQueue, name corev1.ResourceName) bool {
	return slices.ContainsFunc(queue.Spec.ResourceGroups, func(group kueue.ResourceGroup) bool { return slices.Contains(group.CoveredResources, name) })
}

// podObstacles returns why no flavor could ever take one Pod of the PodSet.
func (q *Queue) podObstacles(podSet *kueue.PodSet, own bool) []Finding {
	task, who := string(podSet.Name), fmt.Sprintf("Task %q", podSet.Name)
	if own {
		task, who = "", "The run itself"
	}
	requests := q.requestsOf(podSet)
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if amount := requests[name]; !q.Covers(name) {
			return []Finding{{
				Kind: NotCovered, Task: task, Remedy: "add that resource to its resourceGroups, or remove the request",
				Cause: fmt.Sprintf("%s requests %s of %s, which ClusterQueue %s does not cover", who, &amount, name, q.Cluster.Name),
			}}
		}
	}
	for _, group := range q.Cluster.Spec.ResourceGroups {
		wanted := utilmaps.FilterKeys(requests, group.CoveredResources)
		var misfits []string
		for _, flavor := range group.Flavors {
			misfits = append(misfits, q.misfit(flavor.Name, podSet, wanted))
		}
		if len(wanted) > 0 && !slices.Contains(misfits, "") {
			remedy := "raise the quota, or lower the request and create the run again"
			if !slices.ContainsFunc(group.Flavors, func(flavor kueue.FlavorQuotas) bool { return q.misfit(flavor.Name, podSet, nil) == "" }) {
				remedy = "give the queue a flavor with such nodes, or create the run again for the nodes that it has"
			}
			return []Finding{{
				Kind: TooLarge, Task: task, Remedy: remedy,
				Cause: fmt.Sprintf("%s can never fit ClusterQueue %s: %s", who, q.Cluster.Name, strings.Join(misfits, ", and ")),
			}}
		}
	}
	return nil
}

// flavor returns nil if there is none of that name.
func (q *Queue) flavor(name kueue.ResourceFlavorReference) *kueue.ResourceFlavorSpec {
	if i := slices.IndexFunc(q.Flavors, func(flavor kueue.ResourceFlavor) bool { return flavor.Name == string(name) }); i >= 0 {
		return &q.Flavors[i].Spec
	}
	return nil
}

// misfit says why the flavor could never take the Pod, or returns "".
func (q *Queue) misfit(name kueue.ResourceFlavorReference, podSet *kueue.PodSet, requests corev1.ResourceList) string {
	if flavor, spec := q.flavor(name), &podSet.Template.Spec; flavor != nil {
		if utilmaps.HaveConflict(flavor.NodeLabels, spec.NodeSelector) != nil {
			if taskquota.Grouped(podSet) {
				return fmt.Sprintf("its node selector, or the node of its affinity assistant, excludes flavor %s", name)
			}
			return fmt.Sprintf("its node selector excludes flavor %s", name)
		}
		if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil && !sizing.Reaches(spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution, flavor.NodeLabels) {
			return fmt.Sprintf("its node affinity, or that of its volume, excludes flavor %s", name)
		}
		repels := func(taint *corev1.Taint) bool { return taint.Effect != corev1.TaintEffectPreferNoSchedule }
		if taint, found := corev1helpers.FindMatchingUntoleratedTaint(logr.Discard(), flavor.NodeTaints, slices.Concat(spec.Tolerations, flavor.Tolerations), repels, true); found {
			return fmt.Sprintf("it does not tolerate the taint %s of flavor %s", taint.Key, name)
		}
	}
	for _, resourceName := range slices.Sorted(maps.Keys(requests)) {
		if amount, capacity := requests[resourceName], q.Capacity(name, resourceName); amount.Cmp(capacity) > 0 {
			return fmt.Sprintf("it requests %s of %s where flavor %s allows at most %s", &amount, resourceName, name, &capacity)
		}
	}
	return ""
}

// admissionCount returns how many Pods admission asks for. Where counts cannot move, that is all of them.
func (q *Queue) admissionCount(wl *kueue.Workload, podSet *kueue.PodSet) int32 {
	if q.FixesCounts(wl) {
		return elastic.Remaining(wl, podSet)
	}
	return min(elastic.Remaining(wl, podSet), ptr.Deref(podSet.InitialCount, podSet.Count))
}

// sumObstacles returns why Pods that each fit could never be admitted together.
func (q *Queue) sumObstacles(wl *kueue.Workload) []Finding {
	var sum corev1.ResourceList
	for i := range wl.Spec.PodSets {
		podSet := &wl.Spec.PodSets[i]
		if count := q.admissionCount(wl, podSet); count > 0 {
			sum = utilresource.MergeResourceListKeepSum(sum, sizing.Times(q.requestsOf(podSet), count))
		}
	}
	for _, group := range q.Cluster.Spec.ResourceGroups {
		for _, name := range group.CoveredResources {
			var capacity resource.Quantity
			for _, flavor := range group.Flavors {
				capacity.Add(q.Capacity(flavor.Name, name))
			}
			if amount := sum[name]; amount.Cmp(capacity) > 0 {
				remedy := "raise the quota"
				if reservation := tekton.Reservation(wl.Annotations[tekton.ReservationAnnotation]); cmp.Or(reservation, tekton.AllTasks) == tekton.AllTasks && elastic.Is(wl) {
					remedy += ", or create the run again with the reservation " + string(tekton.Paced)
				}
				return []Finding{{
					Kind: TooLarge, Remedy: remedy,
					Cause: fmt.Sprintf("The run can never be admitted: it reserves %s of %s at once, and ClusterQueue %s allows at most %s", &amount, name, q.Cluster.Name, &capacity),
				}}
			}
		}
	}
	return nil
}
