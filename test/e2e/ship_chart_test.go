package e2e

import (
	"encoding/json"
	"fmt"
	"runtime"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/test/harness"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

var _ = ginkgo.Describe("The packaged chart", install, ginkgo.Ordered, func() {
	var (
		b  *bareCluster
		ns *namespace
	)
	// The helpers of a namespace look for the ClusterQueue of its name.
	withQuota := func(quota string, more ...string) []string {
		amounts, err := json.Marshal(resources("memory=64Gi " + quota))
		must(err)
		values := b.write("values.yaml", fmt.Sprintf("queues: {name: %s, namespaces: [%[1]s], quota: %s}", queueName, amounts))
		return append([]string{"--values", values}, more...)
	}

	ginkgo.BeforeAll(func() {
		b = startBareCluster()
		ns = b.namespace(queueName)
	})

	ginkgo.It("comes with checksums, and a kueuectl of its version", func() {
		gomega.Expect(strings.Count(b.must("sha256sum", "--check", "SHA256SUMS"), ": OK")).To(gomega.Equal(6))
		gomega.Expect(b.version).To(gomega.MatchRegexp(`^v0\.\d+\.\d+-tekton\.\d+\.\d+\.\d+$`))
		gomega.Expect(b.must("./kueuectl-"+runtime.GOOS+"-"+runtime.GOARCH, "version")).To(gomega.ContainSubstring(b.version))
	})

	ginkgo.It("queues runs after one command, with the image's own programs", func() {
		gomega.Expect(b.helmInstall(b.chart, withQuota("cpu=1")...)).To(gomega.ContainSubstring("kueue.x-k8s.io/queue-name: queue"))
		first, second := ns.submit(ns.quickRun("first", task("a", "cpu=1"))), ns.submit(ns.quickRun("second", task("a", "cpu=1")))
		ns.expectSuccess(first, second)
		ns.expectPeak("cpu=1")
		gomega.Eventually(ns.kubectl).WithArguments("get", "--raw", "/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces/queue/pipelineruns/first/placement").
			Should(gomega.ContainSubstring(`"finished":true`))
		gomega.Expect(ns.kubectl("get", "apiservice", "v1beta2.visibility.kueue.x-k8s.io", "-o", "jsonpath={.spec.insecureSkipTLSVerify}")).To(gomega.BeEmpty())
		expectCleanLog(b.awaitManager(kueueSystem))
	})

	ginkgo.It("paces runs that request nothing with no limit on runs, and keeps a limit that an upgrade finds", func() {
		covered := func() string {
			return b.must("kubectl", "get", "clusterqueue", queueName, "-o", "jsonpath={.spec.resourceGroups[0].flavors[0].resources}")
		}
		gomega.Expect(covered()).NotTo(gomega.ContainSubstring(string(tekton.RunResource)))
		runs := ns.burst(3, ns.run("free", task("a", "")))
		ns.awaitRunning(runs[1], "a")
		ns.expectEvent(runs[2], "Queued", "its turn")
		gomega.Expect(runs[2].Annotations).To(gomega.HaveKeyWithValue(tekton.TimeoutExcludesWaitAnnotation, "true"))
		b.helmInstall(b.chart, withQuota("cpu=1", "--set", "queues.maxRuns=7")...)
		b.helmInstall(b.chart, withQuota("cpu=1")...)
		gomega.Expect(covered()).To(gomega.ContainSubstring(`"tekton.dev/pipelineruns","nominalQuota":"7"`))
		b.helmInstall(b.chart, withQuota("cpu=1", "--set", "queues.maxRuns=null")...)
		gomega.Expect(covered()).NotTo(gomega.ContainSubstring(string(tekton.RunResource)))
		for _, run := range runs {
			ns.finish(run, "a")
		}
		ns.expectSuccess(runs...)
	})

	ginkgo.It("queues TaskRuns in a new install, and leaves that as it is in an upgrade", func() {
		config := func() string {
			return b.must("kubectl", "get", "configmap", "-n", kueueSystem, "kueue-manager-config", "-o", "jsonpath={.data}")
		}
		gomega.Expect(config()).To(gomega.ContainSubstring(tekton.TaskRunFrameworkName))
		ns.create(ns.loneTaskRun("lone", "cpu=1"))
		ns.finishTaskRun("lone")
		gomega.Expect(ns.workloads()).To(gomega.ContainElement(gomega.HaveField("Name", gomega.HavePrefix("taskrun-lone"))))
		b.helmInstall(b.chart, withQuota("cpu=1", `--set=kueue.managerConfig.frameworks.tekton\.dev/taskrun=false`)...)
		b.helmInstall(b.chart, withQuota("cpu=1")...)
		gomega.Expect(config()).NotTo(gomega.ContainSubstring(tekton.TaskRunFrameworkName))
	})

	ginkgo.It("gives the manager and the Job no right to install", func() {
		can := func(account, request string) string {
			output, _ := b.try("kubectl", append([]string{"auth", "can-i", "--as=system:serviceaccount:kueue-system:kueue-" + account}, strings.Fields(request)...)...)
			return strings.Fields(output)[0]
		}
		gomega.Expect(can("controller-manager", "patch pipelineruns.tekton.dev")).To(gomega.Equal("yes"))
		gomega.Expect(can("queues", "patch clusterqueues/queue")).To(gomega.Equal("yes"))
		for _, request := range []string{
			"create customresourcedefinitions", "create mutatingadmissionpolicies", "update mutatingadmissionpolicies/kueue-hold-taskruns",
			"create pipelines.tekton.dev", "patch tasks.tekton.dev", "create pipelineruns.tekton.dev", "create taskruns.tekton.dev", "delete taskruns.tekton.dev",
		} {
			gomega.Expect(can("controller-manager", request)).To(gomega.Equal("no"), request)
		}
		for _, request := range []string{"patch clusterqueues/other", "delete clusterqueues/queue", "get secrets"} {
			gomega.Expect(can("queues", request)).To(gomega.Equal("no"), request)
		}
	})

	ginkgo.It("upgrades its queue and its Configuration under runs in flight", func() {
		before := b.awaitManager(kueueSystem)
		running := ns.submit(ns.run("running", task("a", "cpu=1"), task("b", "cpu=1").After("a")))
		ns.awaitRunning(running, "a")
		waiting := ns.submit(ns.run("waiting", task("a", "cpu=1")))
		ns.expectNoStart(waiting)

		b.helmInstall(b.chart, withQuota("cpu=2", "--set", "kueue.managerConfig.overrides.integrations.pipelineRun.reservation=OnDemand")...)
		gomega.Expect(b.awaitManager(kueueSystem)).NotTo(gomega.Equal(before))
		ns.finish(waiting, "a")
		ns.finish(running, "a", "b")
		later := ns.submit(ns.quickRun("later", task("a", "cpu=1")))
		ns.expectSuccess(running, waiting, later)
		gomega.Expect(ns.startedTasks(running)).To(gomega.ConsistOf("a", "b"))
		gomega.Expect(ns.workload(later).Annotations).To(gomega.HaveKeyWithValue(tekton.ReservationAnnotation, "OnDemand"))
		ns.expectPeak("cpu=2")
	})

	ginkgo.It("keeps the CRDs and the queues when it is uninstalled, and strands no run", func() {
		started := ns.submit(ns.run("started", task("a", "cpu=2"), task("b", "cpu=2").After("a")))
		ns.awaitRunning(started, "a")
		held := ns.submit(ns.quickRun("held", task("a", "cpu=2")))
		ns.awaitHeld(held, "a")
		queued := ns.submit(ns.quickRun("queued", task("a", "cpu=2")).Annotation(tekton.ReservationAnnotation, "AllTasks"))
		ns.expectEvent(queued, "Queued", "")
		owners := ns.quickRun("owners", task("a", "cpu=1"))
		owners.Spec.Status = tektonv1.PipelineRunSpecStatusPending
		ns.submit(owners)
		early, err := b.try("./release-runs.sh")
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(early).To(gomega.ContainSubstring("Uninstall Kueue first"))

		b.must("helm", "uninstall", "kueue", "--namespace", kueueSystem, "--wait")
		gomega.Eventually(b.try).WithArguments("kubectl", "get", "pods", "--namespace", kueueSystem).Should(gomega.BeEmpty())
		must(b.Get(ctx, client.ObjectKey{Name: queueName}, &kueue.ClusterQueue{}))
		must(b.Get(ctx, ns.key(queueName), &kueue.LocalQueue{}))
		ns.expectNoStart(held)
		b.must("./release-runs.sh")
		gomega.Expect(b.must("./release-runs.sh")).To(gomega.BeEmpty())
		ns.expectSuccess(held, queued)
		ns.expectNoStart(owners.Obj())
		gomega.Expect(ns.workloads()).To(gomega.HaveEach(gomega.HaveField("Finalizers", gomega.BeEmpty())))

		ginkgo.By("installing again beside a run that was released")
		b.helmInstall(b.chart, withQuota("cpu=2")...)
		b.awaitManager(kueueSystem)
		ns.setSpecStatus(owners.Obj(), "")
		ns.expectExactSize(owners.Obj())
		ns.finish(started, "a", "b")
		ns.expectSuccess(started)
	})

	ginkgo.It("queues and finishes a public pipeline", func() {
		names, err := harness.FixtureNames()
		must(err)
		if len(names) == 0 {
			ginkgo.Skip(harness.NoFixtures)
		}
		fixture, err := harness.ReadFixture("konflux-docker-build-oci-ta")
		must(err)
		builds := b.namespace("builds")
		b.helmInstall(b.chart, withQuota(leastQuota(fixture, ""), "--set", "queues.name=builds,queues.namespaces={builds}",
			"--set", "kueue.managerConfig.overrides.integrations.pipelineRun.defaultTaskRequests=null")...)
		fixture.Run.SetLabels(map[string]string{constants.QueueLabel: "builds"})
		for _, object := range append(fixture.Definitions, fixture.Run) {
			object.SetNamespace(builds.name)
			builds.create(object)
		}
		expectFixture(builds, fixture, "")
		expectCleanLog(b.awaitManager(kueueSystem))
	})

	ginkgo.It("is refused over a Tekton that is too old, and so is a run that names a queue", func() {
		label := func(release string) {
			b.must("kubectl", "label", "--overwrite", "customresourcedefinition", "pipelineruns.tekton.dev", "pipeline.tekton.dev/release="+release)
		}
		label("v1.5.2")
		defer label("v1.6.0")
		output, _ := b.try("helm", "upgrade", "kueue", b.chart, "--namespace", kueueSystem, "--reuse-values")
		gomega.Expect(output).To(gomega.ContainSubstring("v1.5.2 is too old. Upgrade it"))
		gomega.Eventually(func() error { return b.Create(ctx, ns.run("early", task("a", "")).Obj(), dryRun) }).
			Should(gomega.MatchError(gomega.ContainSubstring("upgrade that to 1.6 or later")))
		ns.expectSuccess(ns.submit(testingrun.MakePipelineRun("unqueued", ns.name, task("a", "")).Annotation(sandbox.DurationAnnotation, "1ms")))
	})

	ginkgo.It("takes the values of the docs", func() {
		for _, name := range []string{"team-a", "team-b"} {
			must(b.Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}))
		}
		b.helmInstall(b.chart, "--values", example("tekton/values.yaml"))
		b.awaitManager(kueueSystem)
		gomega.Expect(b.must("kubectl", "get", "localqueues", "--all-namespaces")).To(gomega.MatchRegexp(`team-a +pipelines(?s:.*)team-b +pipelines`))
	})

	ginkgo.It("queues one namespace as a pilot, leaves the others alone, and backs out", func() {
		b.helmInstall(b.chart, "--values", example("tekton/pilot-values.yaml"))
		b.awaitManager(kueueSystem)
		labelsIn := func(namespace string) (map[string]string, error) {
			run := testingrun.MakePipelineRun("run", namespace, task("a", "")).Obj()
			err := b.Create(ctx, run, dryRun)
			return run.Labels, err
		}
		gomega.Eventually(labelsIn).WithArguments("team-a").Should(gomega.HaveKeyWithValue(constants.QueueLabel, "default"))
		other := ns.submit(ns.quickRun("not-in-the-pilot", task("a", "cpu=100")))
		gomega.Expect(other.Labels).NotTo(gomega.HaveKey(tekton.HoldTasksLabel))
		ns.expectSuccess(other)

		b.must("kubectl", "delete", "localqueue", "default", "--namespace", "team-a")
		gomega.Eventually(labelsIn).WithArguments("team-a").Should(gomega.BeEmpty())
	})

	ginkgo.It("does not overwrite a queue that somebody else made", func() {
		must(b.Create(ctx, utiltestingapi.MakeResourceFlavor("theirs").NodeLabel("pool", "theirs").Obj()))
		b.must("helm", "upgrade", "kueue", b.chart, "--namespace", kueueSystem, "--reuse-values", "--set", "queues.name=theirs")
		b.must("kubectl", "wait", "--namespace", kueueSystem, "--for", "condition=Failed", "job", "--all", "--timeout=1m")
		gomega.Expect(b.must("sh", "-c", `cat "$0"/logs/pod-kueue-queues-*`, b.Dir)).To(gomega.ContainSubstring("ResourceFlavor theirs is refused: somebody else made it"))
		gomega.Expect(b.must("kubectl", "get", "resourceflavor", "theirs", "-o", "jsonpath={.spec.nodeLabels.pool}")).To(gomega.Equal("theirs"))
	})
})
