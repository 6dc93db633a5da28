package e2e

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
)

var _ = ginkgo.Describe("On the real node, the packaged chart", realNode, inCI, ginkgo.Ordered, func() {
	var (
		b  *bareCluster
		ns *namespace
	)
	install := func(more ...string) {
		ginkgo.GinkgoHelper()
		values := b.write("values.yaml", fmt.Sprintf("queues: {name: %s, namespaces: [%[1]s], quota: {cpu: 100m}}", queueName))
		b.helmInstall(b.chart, append([]string{"--values", values}, more...)...)
	}
	// manager waits until one Pod is left, and it is ready.
	manager := func() corev1.Pod {
		ginkgo.GinkgoHelper()
		var pods corev1.PodList
		gomega.Eventually(func() ([]corev1.Pod, error) {
			err := b.List(ctx, &pods, client.InNamespace(kueueSystem), client.MatchingLabels{"control-plane": "controller-manager"})
			return pods.Items, err
		}).Should(gomega.ConsistOf(gomega.And(
			gomega.HaveField("DeletionTimestamp", gomega.BeNil()), gomega.HaveField("Status.ContainerStatuses", gomega.ConsistOf(gomega.HaveField("Ready", true))),
		)))
		return pods.Items[0]
	}
	// underWay does something to the manager while runs are running and queued, and expects it to cost them nothing.
	underWay := func(name string, disturb func(before corev1.Pod)) {
		ginkgo.GinkgoHelper()
		before := manager()
		var runs []*tektonv1.PipelineRun
		for i := range 3 {
			runs = append(runs, ns.submit(ns.run(fmt.Sprint(name, i), scripted("a", "sleep 6"), scripted("b", "sleep 3").After("a"), scripted("c", "true").After("b"))))
		}
		ns.awaitRunning(runs[0], "a")
		disturb(before)
		ns.expectSuccess(runs...)
		for _, run := range runs {
			gomega.Expect(ns.startedTasks(run)).To(gomega.Equal([]string{"a", "b", "c"}))
		}
		after := manager()
		gomega.Expect(after.UID).NotTo(gomega.Equal(before.UID))
		gomega.Expect(after.Status.ContainerStatuses[0].RestartCount).To(gomega.BeZero())
		gomega.Expect(harness.AlarmingLines([]byte(b.must("kubectl", "logs", "--namespace", kueueSystem, after.Name)))).To(gomega.BeEmpty())
		ns.expectNothingLeft()
		ns.expectPeak("cpu=100m")
	}

	ginkgo.BeforeAll(func() {
		box := startSandbox(sandbox.Options{WithoutKueue: true, RealNode: true}, "")
		c, err := box.Client()
		must(err)
		b = &bareCluster{cluster: &cluster{Sandbox: box, Client: c}, admin: newAdmin()}
		b.kubeconfig = box.Kubeconfig()
		b.must("sandbox", "load", "--dir", box.Dir, filepath.Join(b.dir, "image.tar"))
		ns = b.namespace(queueName)
		ns.create(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: kueueSystem, Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}})
	})

	// The manager's log goes with its node.
	ginkgo.JustAfterEach(func() {
		if ginkgo.CurrentSpecReport().Failed() {
			ginkgo.GinkgoWriter.Println(b.try("kubectl", "get", "pods", "--namespace", kueueSystem))
			ginkgo.GinkgoWriter.Println(b.try("kubectl", "logs", "--namespace", kueueSystem, "--selector=control-plane=controller-manager", "--tail=100"))
		}
	})

	ginkgo.It("runs the manager from our image, with its probes, its user and its limits, at the restricted Pod Security level", func() {
		install()
		pod := manager()
		container, status := pod.Spec.Containers[0], pod.Status.ContainerStatuses[0]
		gomega.Expect(pod.Spec.NodeName).To(gomega.Equal(node.Name))
		gomega.Expect([]*corev1.Probe{container.ReadinessProbe, container.LivenessProbe}).NotTo(gomega.ContainElement(gomega.BeNil()))
		gomega.Expect(container.SecurityContext.ReadOnlyRootFilesystem).To(gomega.HaveValue(gomega.BeTrue()))
		// The kubelet starts such a container only if the image's user is a number other than 0.
		gomega.Expect(pod.Spec.SecurityContext.RunAsNonRoot).To(gomega.HaveValue(gomega.BeTrue()))
		gomega.Expect(status.Resources.Limits).To(gomega.HaveKey(corev1.ResourceMemory))

		run := ns.submit(testingrun.MakePipelineRun("first", ns.name, scripted("a", "echo from a container")).Queue(queueName))
		ns.expectSuccess(run)
		gomega.Eventually(ns.ctl).WithArguments("logs", "pipelinerun", run.Name).Should(gomega.ContainSubstring("[a : s0] from a container"))
	})

	ginkgo.It("is upgraded while runs are under way", func() {
		underWay("upgraded-", func(corev1.Pod) {
			install("--set", "kueue.managerConfig.overrides.integrations.pipelineRun.reservation=OnDemand")
		})
	})

	ginkgo.It("loses its manager's Pod while runs are under way", func() {
		underWay("deleted-", func(before corev1.Pod) { must(b.Delete(ctx, &before)) })
	})

	ginkgo.It("refuses and fails none of a stream of runs while two managers are replaced by ones that run as a user of the platform's", func() {
		two := []string{"--set", "highAvailability=true,kueue.controllerManager.manager.resources.requests.cpu=10m,kueue.controllerManager.manager.resources.requests.memory=100Mi"}
		install(two...)
		var runs []*tektonv1.PipelineRun
		var refusals []error
		streaming, stop := context.WithCancel(ctx)
		var stream wait.Group
		stream.Start(func() {
			var sent int
			// Most are dry runs, which meet the same webhooks and cost the node nothing.
			wait.UntilWithContext(streaming, func(context.Context) {
				run := ns.run(fmt.Sprint("stream-", sent), scripted("a", "true")).Obj()
				if sent++; sent%50 > 0 {
					refusals = append(refusals, b.Create(ctx, run, dryRun))
				} else {
					runs, refusals = append(runs, run), append(refusals, b.Create(ctx, run))
				}
			}, 100*time.Millisecond)
		})
		defer stream.Wait()
		defer stop()
		// OpenShift takes the user from such a range.
		install(append(two, "--set", "kueue.controllerManager.manager.podSecurityContext.runAsUser=1000680000")...)
		gomega.Eventually(b.try).WithArguments("kubectl", "get", "pods", "--namespace", kueueSystem, "--selector=control-plane=controller-manager", "-o=jsonpath={..spec.securityContext.runAsUser}/{..phase}").
			Should(gomega.Equal("1000680000 1000680000/Running Running"))
		stop()
		stream.Wait()

		ginkgo.AddReportEntry(fmt.Sprintf("%d runs were sent, of which %d were real", len(refusals), len(runs)))
		must(errors.Join(refusals...))
		gomega.Expect(runs).NotTo(gomega.BeEmpty())
		ns.expectSuccess(runs...)
		ns.expectPeak("cpu=100m")
	})
})
