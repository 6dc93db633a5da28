package e2e

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

const forever = "sleep 3600"

// mishap is one way for the task "a" to fail.
type mishap struct {
	// scripts are those of the task's two steps, if they do more than succeed.
	scripts []string
	edit    func(*testingrun.TaskWrapper)
	// act is done to each of the task's Pods once it runs.
	act func(*namespace, *tektonv1.PipelineRun, audit.Pod)
	// reason is the one that the task's first attempt must end with, so that the mishap is known to have happened.
	reason string
	// drains says that it fails only a task that is not interruptible. One that is runs again, which another spec checks.
	drains bool
}

func inSecondStep(edit func(*tektonv1.Step)) func(*testingrun.TaskWrapper) {
	return func(task *testingrun.TaskWrapper) { edit(&task.TaskSpec.Steps[1]) }
}

func mounting(source corev1.VolumeSource, subPath string) func(*testingrun.TaskWrapper) {
	return func(task *testingrun.TaskWrapper) {
		task.TaskSpec.Volumes = []corev1.Volume{{Name: "data", VolumeSource: source}}
		task.TaskSpec.Steps[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data", SubPath: subPath}}
	}
}

func cancelWith(status tektonv1.PipelineRunSpecStatus) func(*namespace, *tektonv1.PipelineRun, audit.Pod) {
	return func(ns *namespace, run *tektonv1.PipelineRun, _ audit.Pod) { ns.setSpecStatus(run, status) }
}

var absent = corev1.LocalObjectReference{Name: "absent"}

var mishaps = map[string]mishap{
	"a step that fails": {scripts: []string{"exit 1", "true"}, reason: "StepFailed"},
	"a missing Secret": {reason: "CreateContainerConfigError", edit: inSecondStep(func(step *tektonv1.Step) {
		step.Env = []corev1.EnvVar{{Name: "TOKEN", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: absent, Key: "token"}}}}
	})},
	"a missing ConfigMap": {reason: "CreateContainerConfigError", edit: inSecondStep(func(step *tektonv1.Step) {
		step.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: absent}}}
	})},
	"a volume of a missing Secret": {reason: "TaskRunTimeout", edit: func(task *testingrun.TaskWrapper) {
		mounting(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: absent.Name}}, "")(task.WithTimeout(10 * time.Second))
	}},
	// The machine's files are read-only for the node, so the kubelet cannot make the folder.
	"a missing subPath": {reason: "CreateContainerConfigError", edit: mounting(corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/usr"}}, absent.Name)},
	"an image that runs as root": {reason: "CreateContainerConfigError", edit: inSecondStep(func(step *tektonv1.Step) {
		step.SecurityContext = &corev1.SecurityContext{RunAsNonRoot: new(true)}
	})},
	"a Pod that Pod Security refuses": {reason: "PodAdmissionFailed", edit: inSecondStep(func(step *tektonv1.Step) {
		step.SecurityContext = &corev1.SecurityContext{Capabilities: &corev1.Capabilities{Add: []corev1.Capability{"SYS_TIME"}}}
	})},
	"an image that cannot be pulled": {reason: "TaskRunImagePullFailed", edit: inSecondStep(func(step *tektonv1.Step) { step.Image = "localhost/absent:1" })},
	"an OOM kill": {scripts: []string{"tail /dev/zero", "true"}, reason: "StepOOM", edit: func(task *testingrun.TaskWrapper) {
		task.TaskSpec.Steps[0].ComputeResources.Limits = resources("memory=48Mi")
	}},
	"a timeout":         {scripts: []string{forever, "true"}, reason: "TaskRunTimeout", edit: func(task *testingrun.TaskWrapper) { task.WithTimeout(15 * time.Second) }},
	"a cancel":          {scripts: []string{forever, "true"}, reason: "TaskRunCancelled", act: cancelWith(tektonv1.PipelineRunSpecStatusCancelled)},
	"a graceful cancel": {scripts: []string{forever, "true"}, reason: "TaskRunCancelled", act: cancelWith(tektonv1.PipelineRunSpecStatusCancelledRunFinally)},
	"an eviction through the API": {scripts: []string{forever, "true"}, reason: "StepFailed", drains: true, act: func(ns *namespace, _ *tektonv1.PipelineRun, pod audit.Pod) {
		must(client.IgnoreNotFound(ns.SubResource("eviction").Create(ctx, pod.DeepCopy(), &policyv1.Eviction{})))
	}},
	"an eviction by the kubelet": {
		scripts: []string{"head -c 2000000 /dev/zero >/data/file; " + forever, "true"}, reason: "PodEvicted",
		edit: mounting(corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: new(resource.MustParse("1Mi"))}}, ""),
	},
	// Tekton makes working directories in an init container.
	"a failing init container": {reason: "InitContainerFailed", edit: inSecondStep(func(step *tektonv1.Step) { step.WorkingDir = "/workspace/" + strings.Repeat("x", 300) })},
}

// setting is what a mishap is crossed with. Every run has a finally task.
type setting struct {
	retries                      int
	sidecar, matrix, interrupted bool
	flags                        map[string]string
}

// trial is one run of a mishap, in a namespace of its own.
type trial struct {
	*namespace
	mishap
	run *tektonv1.PipelineRun
	// preemptor is nil until the task's first Pod is let onto the node.
	preemptor   *batchv1.Job
	interrupted bool
	actedOn     map[string]bool
}

func startTrial(m mishap, s setting, queued bool) *trial {
	ginkgo.GinkgoHelper()
	object := &corev1.Namespace{}
	object.GenerateName = "trial-"
	if m.reason == "PodAdmissionFailed" {
		object.Labels = map[string]string{"pod-security.kubernetes.io/enforce": "baseline"}
	}
	t := &trial{namespace: shared.createNamespace(object), mishap: m, interrupted: s.interrupted && queued && !m.drains, actedOn: map[string]bool{}}
	failing := scripted("a", slices.Concat(m.scripts, []string{"true", "true"})[:2]...).WithRetries(s.retries)
	if m.edit != nil {
		m.edit(failing)
	}
	if s.sidecar {
		withSidecar(failing)
	}
	if s.matrix {
		failing.WithMatrix(testingrun.ArrayParam("member", "x", "y"))
	}
	run := testingrun.MakePipelineRun("run", t.name, failing).Finally(scripted("last", "echo finally"))
	if queued {
		t.queue(onePod + " memory=1Gi")
		if run.Queue(queueName); !m.drains {
			run.Annotation(tekton.InterruptibleTasksAnnotation, "a")
		}
	}
	t.run = t.submit(run)
	return t
}

// advance plays the user, and reports whether the run has ended.
func (t *trial) advance() bool {
	ginkgo.GinkgoHelper()
	for _, pod := range t.started(t.run, "a") {
		// The preemption races with the mishap, and the outcome must be the same whichever comes first.
		if t.interrupted && t.preemptor == nil {
			t.preemptor = t.preempt()
		}
		runs := pod.Live() && pod.Stopping.IsZero() && pod.Annotations["tekton.dev/ready"] != ""
		if t.act != nil && runs && !t.actedOn[string(pod.UID)] && (!t.interrupted || t.hasSucceeded(t.preemptor)) {
			t.actedOn[string(pod.UID)] = true
			t.act(t.namespace, t.run, pod)
		}
	}
	return t.allEnded()
}

var _ = ginkgo.Describe("On the real node, a run ends as it does with no queue,", realNode, func() {
	const atOnce = 5
	cross := func(description string, s setting, ci bool) {
		for names := range slices.Chunk(slices.Sorted(maps.Keys(mishaps)), atOnce) {
			labels := ginkgo.Label()
			if ci {
				labels = inCI
			}
			ginkgo.It(description+", after "+strings.Join(names, ", or "), labels, func() {
				if s.flags != nil {
					shared.newNamespace().configureTekton(s.flags, nil)
				}
				var queued, plain []*trial
				var logs []func() string
				for i, name := range names {
					queued, plain = append(queued, startTrial(mishaps[name], s, true)), append(plain, startTrial(mishaps[name], s, false))
					logs = append(logs, queued[i].followLogs("run"))
				}
				going := slices.Concat(queued, plain)
				gomega.Eventually(func() int {
					going = slices.DeleteFunc(going, (*trial).advance)
					return len(going)
				}).WithTimeout(5*time.Minute).WithPolling(time.Second).Should(gomega.BeZero(), "some runs do not end")
				for i, name := range names {
					ginkgo.By(name)
					want := plain[i].outcomeOf("run")
					gomega.Expect(want.Tasks).To(gomega.ContainElement(gomega.ContainElement("False "+mishaps[name].reason)), "with no queue")
					gomega.Expect(queued[i].outcomeOf("run")).To(gomega.BeComparableTo(want))
					queued[i].expectNothingLeft()
					queued[i].expectWithin(onePod)
					if output := logs[i](); want.Tasks["run-last"] != nil {
						gomega.Expect(output).To(gomega.ContainSubstring("[last : s0] finally"))
					}
				}
			})
		}
	}
	cross("with a retry beside a sidecar", setting{retries: 1, sidecar: true}, true)
	cross("with a retry beside a native sidecar", setting{retries: 1, sidecar: true, flags: map[string]string{"enable-kubernetes-sidecar": "true"}}, false)
	cross("in a matrix", setting{matrix: true}, false)
	cross("with a retry and an interruption", setting{retries: 1, interrupted: true}, false)
	cross("with a sidecar, where Tekton keeps cancelled Pods", setting{sidecar: true, flags: map[string]string{"keep-pod-on-cancel": "true"}}, false)
})
