package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// ask starts a request for a subresource of a run. An empty user is the administrator.
func (ns *namespace) ask(user string, run *tektonv1.PipelineRun, subresource string) *rest.Request {
	config, err := ns.RESTConfig()
	must(err)
	config.Impersonate.UserName = user
	return kubernetes.NewForConfigOrDie(config).CoreV1().RESTClient().Get().
		AbsPath("/apis/visibility.kueue.x-k8s.io/v1beta2/namespaces", ns.name, "pipelineruns", run.Name, subresource)
}

func answer[T any](request *rest.Request) (value T, err error) {
	result := request.Do(ctx)
	if err := result.Error(); err != nil {
		return value, err
	}
	body, _ := result.Raw()
	return value, json.Unmarshal(body, &value)
}

// viewer returns a user who has Kubernetes' own role "view" in the namespace.
func (ns *namespace) viewer() string {
	gomega.Expect(ns.kubectl("create", "rolebinding", "viewer", "--clusterrole=view", "--user", ns.name)).To(gomega.ContainSubstring("created"))
	return ns.name
}

func (ns *namespace) kueuectl(args ...string) *exec.Cmd {
	return exec.Command(filepath.Join(ns.Bin, "kueuectl"), append([]string{"--kubeconfig", ns.Kubeconfig(), "--namespace", ns.name}, args...)...)
}

// expectServed checks every subresource of a run whose task "a" has run in the namespace "where".
func (ns *namespace) expectServed(run *tektonv1.PipelineRun, where *namespace) {
	ginkgo.GinkgoHelper()
	user, stranger := ns.viewer(), ns.newNamespace().viewer()
	gomega.Eventually(func() (tekton.Placement, error) { return answer[tekton.Placement](ns.ask(user, run, "placement")) }).
		Should(gomega.And(gomega.HaveField("Cluster", clusterOf(run)), gomega.HaveField("Remote", ns != where)))

	// This one has the run's labels, and belongs to nobody.
	impostor := &tektonv1.TaskRun{ObjectMeta: where.meta("impostor"), Spec: tektonv1.TaskRunSpec{TaskSpec: new(testingrun.TaskSpec(""))}}
	pod := where.started(run, "a")[0]
	impostor.Labels = map[string]string{pipeline.PipelineRunUIDLabelKey: pod.Labels[pipeline.PipelineRunUIDLabelKey]}
	where.create(impostor)
	where.awaitLive("impostor", 1)
	gomega.Expect(answer[tektonv1.TaskRunList](ns.ask(user, run, "taskruns"))).To(gomega.HaveField("Items", gomega.ConsistOf(gomega.HaveField("Name", run.Name+"-a"))))
	gomega.Expect(answer[corev1.PodList](ns.ask(user, run, "pods"))).To(gomega.HaveField("Items", gomega.ConsistOf(gomega.HaveField("UID", pod.UID))))
	must(where.AppendLog("one", "two", "<three>"))
	log := func(user, pod string) *rest.Request { return ns.ask(user, run, "log").Param("pod", pod) }
	gomega.Expect(log(user, pod.Name).Param("container", pod.Spec.Containers[0].Name).Param("tailLines", "2").DoRaw(ctx)).
		To(gomega.WithTransform(func(text []byte) []string { return strings.SplitAfter(string(text), "\n") }, gomega.And(gomega.HaveLen(3), gomega.ContainElement("<three>\n"))))

	for _, other := range []string{"impostor-pod", "../" + pod.Name} {
		gomega.Expect(log(user, other).Do(ctx).Error()).To(gomega.MatchError(apierrors.IsForbidden, "forbidden"))
	}
	gomega.Expect(log(user, pod.Name).Param("tail", "many").Do(ctx).Error()).To(gomega.MatchError(gomega.ContainSubstring("must be a number")))
	for _, subresource := range []string{"placement", "taskruns", "pods", "log"} {
		gomega.Expect(ns.ask(stranger, run, subresource).Param("pod", pod.Name).Do(ctx).Error()).To(gomega.MatchError(gomega.ContainSubstring("cannot get resource")))
	}
	must(where.Delete(ctx, impostor))
}

var _ = ginkgo.Describe("The visibility API", func() {
	ginkgo.It("serves a local run's own objects to the viewers of its namespace, over verified TLS", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=1")
		run := ns.submit(ns.run("run", task("a", "cpu=1")))
		ns.awaitRunning(run, "a")
		ns.expectServed(run, ns)
		gomega.Expect(ns.kubectl("get", "apiservice", "v1beta2.visibility.kueue.x-k8s.io", "-o", "yaml")).
			To(gomega.And(gomega.ContainSubstring("caBundle"), gomega.Not(gomega.ContainSubstring("insecureSkipTLSVerify"))))
		gomega.Expect(ns.kueuectl("logs", "pipelinerun", "run", "--tail=3").CombinedOutput()).To(gomega.ContainSubstring("[a : main] <three>\n"))
		output, err := ns.kueuectl("logs", "pipelinerun", "absent").CombinedOutput()
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(string(output)).To(gomega.Equal("Error: pipelineruns.tekton.dev \"absent\" not found\n"))
	})
})

func (f *fleet) describeVisibility() {
	ginkgo.It("streams a log through the hub for longer than a minute, and kueuectl follows a run to its end", func() {
		s := f.spread(plenty, "cpu=1")
		run, worker := s.start(s.run("run", task("a", "cpu=1"), task("b", "cpu=1").After("a")), "a")
		output := gbytes.NewBuffer()
		follower := s.kueuectl("logs", "pipelinerun", "run", "-f", "--tail=1")
		follower.Stdout, follower.Stderr = output, output
		must(follower.Start())
		ended := make(chan error, 1)
		go func() { ended <- follower.Wait() }()
		ginkgo.DeferCleanup(func() { _ = follower.Process.Kill() })

		stream, err := s.ask("", run, "log").Param("pod", "run-a-pod").Param("follow", "true").Param("tailLines", "0").Stream(ctx)
		must(err)
		defer stream.Close()
		began := time.Now()
		s.expectServed(run, worker)
		for lines := bufio.NewScanner(stream); time.Since(began) < 70*time.Second; {
			gomega.Expect(lines.Scan()).To(gomega.BeTrue(), "the stream ended after %s: %v", time.Since(began), lines.Err())
		}
		must(worker.AppendLog("late"))
		gomega.Eventually(output).Should(gbytes.Say(`\[a : main\] late\n`))
		worker.finish(run, "a")
		gomega.Eventually(output).Should(gbytes.Say(`\[b : main\] `))
		worker.finish(run, "b")
		gomega.Eventually(ended).Should(gomega.Receive(gomega.BeNil()), "%s", output.Contents())
	})

	ginkgo.It("serves a finished run from a replica that does not lead, until the retention is over", func() {
		s := f.spread(plenty, "cpu=1")
		run := s.submit(s.quickRun("run", task("a", "cpu=1")))
		s.expectSuccess(run)
		worker, _ := s.placed(run)
		s.create(&coordinationv1.Lease{
			ObjectMeta: metav1.ObjectMeta{Namespace: "kueue-system", Name: "taken"},
			Spec:       coordinationv1.LeaseSpec{HolderIdentity: new("another"), LeaseDurationSeconds: new(int32(3600)), RenewTime: new(metav1.NowMicro())},
		})
		f.reconfigure(fmt.Sprintf(fleetConfig, "0s") + "leaderElection: {leaderElect: true, resourceName: taken}")
		s.expectServed(run, worker)

		f.hub.restartKueue(fmt.Sprintf(fleetConfig, "8s"))
		worker.expectCleared()
		gomega.Expect(s.ask("", run, "pods").Do(ctx).Error()).To(gomega.MatchError(gomega.ContainSubstring("is no longer on worker " + clusterOf(run))))
		second := s.submit(s.quickRun("second", task("a", "cpu=1")))
		s.expectSuccess(second)
		gomega.Expect(answer[corev1.PodList](s.ask("", second, "pods"))).To(gomega.HaveField("Items", gomega.HaveLen(1)))
		for _, worker := range s.workers {
			worker.expectCleared()
		}
		s.expectSuccess(run, second)
	})
}
