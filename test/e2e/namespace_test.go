package e2e

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	testingjob "sigs.k8s.io/kueue/pkg/util/testingjobs/job"
)

const (
	queueName = "queue"
	plenty    = "cpu=1000 memory=4Ti ephemeral-storage=4Ti devices.kubevirt.io/kvm=10 devices.kubevirt.io/tun=10 devices.kubevirt.io/vhost-net=10"
)

var (
	task      = testingrun.MakeTask
	resources = testingrun.Resources
	dryRun    = client.DryRunAll
)

// namespace is one spec's part of a cluster, with a meter on its Pods.
type namespace struct {
	*cluster
	name  string
	meter *audit.Meter
}

func (c *cluster) newNamespace(labels ...string) *namespace {
	ginkgo.GinkgoHelper()
	object := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "e2e-"}}
	for _, label := range labels {
		metav1.SetMetaDataLabel(&object.ObjectMeta, label, "true")
	}
	return c.createNamespace(object)
}

func (c *cluster) createNamespace(object *corev1.Namespace) *namespace {
	ginkgo.GinkgoHelper()
	must(c.Create(ctx, object))
	ns := &namespace{cluster: c, name: object.Name}
	gomega.Eventually(func() error { return c.Get(ctx, ns.key("default"), &corev1.ServiceAccount{}) }).Should(gomega.Succeed())

	config, err := c.RESTConfig()
	must(err)
	meterCtx, stopMeter := context.WithCancel(ctx)
	ns.meter, err = audit.Watch(meterCtx, config, ns.name)
	must(err)
	ginkgo.DeferCleanup(func() {
		stopMeter()
		if ginkgo.CurrentSpecReport().Failed() {
			ginkgo.GinkgoWriter.Println(ns.kubectl("get", "pipelineruns,taskruns"))
			ginkgo.GinkgoWriter.Println(ns.kubectl("get", "pods,workloads"))
			ginkgo.GinkgoWriter.Println(ns.kubectl("get", "events", "--field-selector=involvedObject.kind!=Pod,involvedObject.kind!=TaskRun,reason!=SuccessfulCreate"))
		}
		for _, kind := range []client.Object{&tektonv1.PipelineRun{}, &batchv1.Job{}} {
			err := c.DeleteAllOf(ctx, kind, client.InNamespace(ns.name), client.PropagationPolicy(metav1.DeletePropagationBackground))
			if !meta.IsNoMatchError(err) {
				must(err)
			}
		}
	})
	return ns
}

func (ns *namespace) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: ns.name, Name: name}
}

func (ns *namespace) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: ns.name, Name: name}
}

func (ns *namespace) kubectl(args ...string) (string, error) {
	args = append([]string{"--kubeconfig", ns.Kubeconfig(), "--cache-dir", filepath.Join(ns.Dir, "cache"), "--namespace", ns.name}, args...)
	output, err := exec.Command(filepath.Join(ns.Bin, "kubectl"), args...).CombinedOutput()
	return string(output), err
}

func (ns *namespace) create(objects ...client.Object) {
	ginkgo.GinkgoHelper()
	for _, object := range objects {
		must(ns.Create(ctx, object))
	}
}

// update changes the newest version of an object.
func (c *cluster) update(object client.Object, change func()) {
	ginkgo.GinkgoHelper()
	must(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		change()
		return c.Update(ctx, object)
	}))
}

func (c *cluster) patch(object client.Object, format string, args ...any) error {
	return c.Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, format, args...)))
}

// setCondition plays the controller of an object, and gives it one true condition.
func (c *cluster) setCondition(object client.Object, conditionType string) error {
	const patch = `{"status":{"conditions":[{"type":%q,"status":"True","reason":"Test","message":"","lastTransitionTime":%q}]}}`
	return c.Status().Patch(ctx, object, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, patch, conditionType, time.Now().UTC().Format(time.RFC3339))))
}

func flavorQuota(flavor, quota string) kueue.FlavorQuotas {
	quotas := utiltestingapi.MakeFlavorQuotas(flavor)
	list := resources(quota)
	for _, name := range slices.Sorted(maps.Keys(list)) {
		quantity := list[name]
		quotas.Resource(name, quantity.String())
	}
	return *quotas.Obj()
}

// clusterQueue starts a ClusterQueue in which higher priorities preempt.
func (ns *namespace) clusterQueue(quotas ...kueue.FlavorQuotas) *utiltestingapi.ClusterQueueWrapper {
	return utiltestingapi.MakeClusterQueue(ns.name).ResourceGroup(quotas...).Preemption(kueue.ClusterQueuePreemption{
		WithinClusterQueue: kueue.PreemptionPolicyLowerPriority, ReclaimWithinCohort: kueue.PreemptionPolicyAny,
	})
}

func (ns *namespace) createQueue(localName string, wrapper *utiltestingapi.ClusterQueueWrapper) *kueue.ClusterQueue {
	ginkgo.GinkgoHelper()
	clusterQueue := wrapper.Obj()
	localQueue := utiltestingapi.MakeLocalQueue(localName, ns.name).ClusterQueue(clusterQueue.Name).Obj()
	ns.create(clusterQueue, localQueue)
	gomega.Eventually(func() ([]metav1.Condition, error) {
		err := ns.Get(ctx, ns.key(localName), localQueue)
		return localQueue.Status.Conditions, err
	}).Should(gomega.ContainElement(gomega.HaveField("Status", metav1.ConditionTrue)))
	return clusterQueue
}

// queue creates the queue that runs use unless they name another.
func (ns *namespace) queue(quota string) *kueue.ClusterQueue {
	ginkgo.GinkgoHelper()
	return ns.createQueue(queueName, ns.clusterQueue(flavorQuota(anyFlavor, quota)))
}

// run starts a run in the queue. Its Pods run until the spec finishes them.
func (ns *namespace) run(name string, tasks ...*testingrun.TaskWrapper) *testingrun.RunWrapper {
	return testingrun.MakePipelineRun(name, ns.name, tasks...).Queue(queueName)
}

// quickRun is a run whose Pods end by themselves.
func (ns *namespace) quickRun(name string, tasks ...*testingrun.TaskWrapper) *testingrun.RunWrapper {
	return ns.run(name, tasks...).Annotation(sandbox.DurationAnnotation, "200ms")
}

func (ns *namespace) submit(wrapper *testingrun.RunWrapper) *tektonv1.PipelineRun {
	ginkgo.GinkgoHelper()
	ns.create(wrapper.Obj())
	return wrapper.Obj()
}

func (ns *namespace) createTask(name string, spec tektonv1.TaskSpec) *tektonv1.Task {
	ginkgo.GinkgoHelper()
	object := &tektonv1.Task{ObjectMeta: ns.meta(name), Spec: spec}
	ns.create(object)
	return object
}

// highPriority returns the name of a WorkloadPriorityClass above the default.
func (ns *namespace) highPriority() string {
	ginkgo.GinkgoHelper()
	must(client.IgnoreAlreadyExists(ns.Create(ctx, utiltestingapi.MakeWorkloadPriorityClass("high").PriorityValue(100).Obj())))
	return "high"
}

// occupy creates a Job of high priority, which takes quota until it is deleted.
func (ns *namespace) occupy(cpu string) *batchv1.Job {
	ginkgo.GinkgoHelper()
	job := testingjob.MakeJob("occupant", ns.name).Queue(queueName).WorkloadPriorityClass(ns.highPriority()).Request(corev1.ResourceCPU, cpu).Obj()
	ns.create(job)
	return job
}

func (ns *namespace) vacate(job *batchv1.Job) {
	ginkgo.GinkgoHelper()
	// The Job ends before it gives its quota back, as it would not if it were deleted.
	ns.finishPod(ns.awaitPod(func(pod audit.Pod) bool { return metav1.IsControlledBy(pod, job) }), "0")
}

func (ns *namespace) awaitOccupant(job *batchv1.Job) {
	ginkgo.GinkgoHelper()
	ns.awaitPod(func(pod audit.Pod) bool { return metav1.IsControlledBy(pod, job) })
}

// pauseRunWithAssistant has a Job of so much CPU preempt a run between its tasks "a" and "b".
func (ns *namespace) pauseRunWithAssistant(cpu string) (*tektonv1.PipelineRun, *batchv1.Job) {
	ginkgo.GinkgoHelper()
	run := ns.submit(ns.run("run", task("a", "cpu=1").Workspace("data"), task("b", "cpu=1").Workspace("data").After("a")).ClaimTemplate("data"))
	ns.awaitRunning(run, "a")
	job := ns.occupy(cpu)
	ns.expectEvent(run, "Paused", "Preempted")
	ns.finish(run, "a")
	ns.awaitOccupant(job)
	return run, job
}

func (ns *namespace) setSpecStatus(run *tektonv1.PipelineRun, status tektonv1.PipelineRunSpecStatus) {
	ginkgo.GinkgoHelper()
	must(ns.patch(run, `{"spec":{"status":%q}}`, status))
}

// configureTekton changes Tekton's ConfigMaps until the spec ends, and returns once its controller goes by them.
func (ns *namespace) configureTekton(flags, defaults map[string]string) {
	ginkgo.GinkgoHelper()
	ns.setTektonConfig(flags, defaults)
	ginkgo.DeferCleanup(func() { ns.setTektonConfig(nil, nil) })
}

var tektonConfigVersion int

func (ns *namespace) setTektonConfig(flags, defaults map[string]string) {
	ginkgo.GinkgoHelper()
	// The controller writes this marker on its Pods, and it sees the two ConfigMaps change in order.
	tektonConfigVersion++
	marker := fmt.Sprintf("tekton-%d", tektonConfigVersion)
	marked := map[string]string{"default-managed-by-label-value": marker}
	maps.Copy(marked, defaults)
	for _, entry := range []struct {
		name string
		data map[string]string
	}{{"feature-flags", flags}, {"config-defaults", marked}} {
		configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(ns.TektonIn, sandbox.TektonNamespace), Name: entry.name}}
		ns.update(configMap, func() { configMap.Data = entry.data })
	}
	gomega.Eventually(func(g gomega.Gomega) {
		probe := &tektonv1.TaskRun{
			ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "probe-"},
			Spec:       tektonv1.TaskRunSpec{TaskSpec: new(testingrun.TaskSpec(""))},
		}
		g.Expect(ns.Create(ctx, probe)).To(gomega.Succeed())
		defer func() { g.Expect(ns.Delete(ctx, probe)).To(gomega.Succeed()) }()
		// The webhook writes it on the TaskRun.
		g.Expect(probe.Labels).To(gomega.ContainElement(marker))
		var pod corev1.Pod
		g.Eventually(func() error {
			return ns.Get(ctx, client.ObjectKey{Namespace: "default", Name: probe.Name + "-pod"}, &pod)
		}).Should(gomega.Succeed())
		g.Expect(pod.Labels).To(gomega.ContainElement(marker))
	}).Should(gomega.Succeed())
}
