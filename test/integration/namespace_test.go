package integration

import (
	"fmt"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

const queueName = "queue"

var task = testingrun.MakeTask

// namespace is one spec's part of a cluster. Its ClusterQueue has the same name.
type namespace struct {
	*cluster
	name string
}

// newNamespace makes a queue in which higher priorities preempt, with a quota such as "cpu=2 pods=1".
func newNamespace(quota string, checks ...kueue.AdmissionCheckReference) *namespace {
	ginkgo.GinkgoHelper()
	return hub.createNamespace(metav1.ObjectMeta{GenerateName: "spec-"}, quota, checks...)
}

func (c *cluster) createNamespace(name metav1.ObjectMeta, quota string, checks ...kueue.AdmissionCheckReference) *namespace {
	ginkgo.GinkgoHelper()
	object := &corev1.Namespace{ObjectMeta: name}
	must(c.Create(ctx, object))
	ns := &namespace{cluster: c, name: object.Name}
	quotas := utiltestingapi.MakeFlavorQuotas(flavor)
	for resource, amount := range testingrun.Resources(quota) {
		quotas.Resource(resource, amount.String())
	}
	clusterQueue := utiltestingapi.MakeClusterQueue(ns.name).ResourceGroup(*quotas.Obj()).
		Preemption(kueue.ClusterQueuePreemption{WithinClusterQueue: kueue.PreemptionPolicyLowerPriority})
	if len(checks) > 0 {
		clusterQueue.AdmissionChecks(checks...)
	}
	localQueue := utiltestingapi.MakeLocalQueue(queueName, ns.name).ClusterQueue(ns.name).Obj()
	ns.create(&corev1.ServiceAccount{ObjectMeta: ns.meta("default")}, clusterQueue.Obj(), localQueue)
	await(ns, localQueue, "active", func(queue *kueue.LocalQueue) bool {
		return meta.IsStatusConditionTrue(queue.Status.Conditions, kueue.LocalQueueActive)
	})
	return ns
}

func (ns *namespace) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: ns.name, Name: name}
}

func (ns *namespace) create(objects ...client.Object) {
	ginkgo.GinkgoHelper()
	for _, object := range objects {
		must(ns.Create(ctx, object))
	}
}

func (ns *namespace) run(name string, tasks ...*testingrun.TaskWrapper) *testingrun.RunWrapper {
	return testingrun.MakePipelineRun(name, ns.name, tasks...).Queue(queueName)
}

func (ns *namespace) submit(run *testingrun.RunWrapper) *tektonv1.PipelineRun {
	ginkgo.GinkgoHelper()
	ns.create(run.Obj())
	return run.Obj()
}

func (ns *namespace) update(object client.Object, change func()) {
	ginkgo.GinkgoHelper()
	ns.edit(object, change, func() error { return ns.Update(ctx, object) })
}

func (ns *namespace) setStatus(object client.Object, change func()) {
	ginkgo.GinkgoHelper()
	ns.edit(object, change, func() error { return ns.Status().Update(ctx, object) })
}

func (ns *namespace) edit(object client.Object, change func(), write func() error) {
	ginkgo.GinkgoHelper()
	must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		must(ns.Get(ctx, client.ObjectKeyFromObject(object), object))
		change()
		return write()
	}))
}

// metric returns the value of the series that has a label of this value.
func (ns *namespace) metric(name, label string) float64 {
	ginkgo.GinkgoHelper()
	value, err := harness.Metric(ns.Sandbox, name, fmt.Sprintf("=%q", label))
	must(err)
	return value
}

// setMetadata patches one of the "labels" or "annotations". A nil value removes it.
func (ns *namespace) setMetadata(object client.Object, kind, key string, value *string) error {
	quoted := "null"
	if value != nil {
		quoted = fmt.Sprintf("%q", *value)
	}
	return ns.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{%q:{%q:%s}}}`, kind, key, quoted)))
}

// poll returns a function that reads the object again and judges it.
func poll[T client.Object](ns *namespace, object T, is func(T) bool) func() (bool, error) {
	return func() (bool, error) {
		err := ns.Get(ctx, client.ObjectKeyFromObject(object), object)
		return err == nil && is(object), err
	}
}

func await[T client.Object](ns *namespace, object T, state string, is func(T) bool) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(poll(ns, object, is)).Should(gomega.BeTrue(), "%s is not %s", object.GetName(), state)
}

func expectToStay[T client.Object](ns *namespace, object T, state string, is func(T) bool) {
	ginkgo.GinkgoHelper()
	gomega.Consistently(poll(ns, object, is)).Should(gomega.BeTrue(), "%s does not stay %s", object.GetName(), state)
}

// workloadsOf returns the Workload of a run, or the top-ups of a Workload.
func (ns *namespace) workloadsOf(owner metav1.Object) []kueue.Workload {
	ginkgo.GinkgoHelper()
	var list kueue.WorkloadList
	must(ns.List(ctx, &list, client.InNamespace(ns.name)))
	return slices.DeleteFunc(list.Items, func(wl kueue.Workload) bool {
		return !slices.ContainsFunc(wl.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() })
	})
}

func (ns *namespace) workloadOf(owner metav1.Object) *kueue.Workload {
	ginkgo.GinkgoHelper()
	var found []kueue.Workload
	gomega.Eventually(func() int {
		found = ns.workloadsOf(owner)
		return len(found)
	}).Should(gomega.Equal(1), "the number of Workloads of %s", owner.GetName())
	return &found[0]
}

// eventsOf returns a message for each time that an event of this reason was recorded.
func (ns *namespace) eventsOf(run *tektonv1.PipelineRun, reason string) (messages []string) {
	ginkgo.GinkgoHelper()
	var list corev1.EventList
	must(ns.List(ctx, &list, client.InNamespace(ns.name), client.MatchingFields{"involvedObject.uid": string(run.UID), "reason": reason}))
	for _, event := range list.Items {
		if messages = append(messages, event.Message); event.Series != nil {
			messages = append(messages, slices.Repeat([]string{event.Message}, int(event.Series.Count)-1)...)
		}
	}
	return messages
}

func (ns *namespace) expectEvent(run *tektonv1.PipelineRun, reason, message string) {
	ginkgo.GinkgoHelper()
	gomega.Eventually(ns.eventsOf).WithArguments(run, reason).Should(gomega.ContainElement(gomega.ContainSubstring(message)))
}

// expectFailure plays Tekton's part in the failure of a queued run, which Kueue releases first.
func (ns *namespace) expectFailure(run *tektonv1.PipelineRun, reason, message string) {
	ginkgo.GinkgoHelper()
	ns.startRun(run)
	ns.expectVerdict(run, reason, message)
}

func (ns *namespace) expectVerdict(run *tektonv1.PipelineRun, reason, message string) {
	ginkgo.GinkgoHelper()
	await(ns, run, "done", (*tektonv1.PipelineRun).IsDone)
	verdict := run.Status.GetCondition(apis.ConditionSucceeded)
	gomega.Expect(verdict.Reason).To(gomega.Equal(reason))
	gomega.Expect(verdict.Message).To(gomega.ContainSubstring(message))
}
