package e2e

import (
	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

// diskOn makes the claim "disk", whose volume only nodes with this label can use.
func (ns *namespace) diskOn(label, value string) {
	ginkgo.GinkgoHelper()
	modes := []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	ns.create(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: ns.name}, Spec: corev1.PersistentVolumeSpec{
		Capacity: resources("storage=1Gi"), AccessModes: modes, ClaimRef: &corev1.ObjectReference{Namespace: ns.name, Name: "disk"},
		PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: "/disk"}},
		NodeAffinity: &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
			MatchExpressions: []corev1.NodeSelectorRequirement{{Key: label, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}},
		}}}},
	}}, &corev1.PersistentVolumeClaim{ObjectMeta: ns.meta("disk"), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: modes, VolumeName: ns.name, Resources: corev1.VolumeResourceRequirements{Requests: resources("storage=1Gi")},
	}})
}

var _ = ginkgo.Describe("The choice of a flavor", func() {
	var ns *namespace
	disk := &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "disk"}
	onDisk := func(run *testingrun.RunWrapper) *testingrun.RunWrapper {
		run.ClaimTemplate("w").Spec.Workspaces = []tektonv1.WorkspaceBinding{{Name: "w", PersistentVolumeClaim: disk}}
		return run
	}
	// The two parallel tasks do not fit one flavor together.
	sharing := func(name string) *testingrun.RunWrapper {
		return ns.quickRun(name, task("clone", "cpu=1").Workspace("w"), task("build", "cpu=3").Workspace("w").After("clone"), task("test", "cpu=3").Workspace("w").After("clone"))
	}
	expectAllOn := func(pool string) {
		ginkgo.GinkgoHelper()
		gomega.Expect(ns.meter.Pods()).To(gomega.HaveEach(gomega.HaveField("Spec.NodeName", gomega.HavePrefix(pool))))
	}
	ginkgo.BeforeEach(func() {
		ns = shared.newNamespace()
		ns.createQueue(queueName, ns.clusterQueue(flavorQuota(sandbox.OnDemandPool, "cpu=4 memory=4Gi"), flavorQuota(sandbox.SpotPool, "cpu=4 memory=4Gi")))
	})

	ginkgo.It("keeps tasks that share a volume together with no affinity assistant", func() {
		ns.configureTekton(map[string]string{"coschedule": "disabled"}, nil)
		ns.expectExactSize(ns.submit(sharing("run").ClaimTemplate("w")))
		expectAllOn(sandbox.OnDemandPool)
	})

	ginkgo.DescribeTable("takes one that reaches the volume", func(coschedule, label, value string) {
		ns.configureTekton(map[string]string{"coschedule": coschedule}, nil)
		ns.diskOn(label, value)
		ns.expectExactSize(ns.submit(onDisk(sharing("run"))))
		ns.expectSuccess(ns.submit(onDisk(sharing("uncounted")).Reservation(tekton.RunOnly).Annotation(tekton.RequestsAnnotationPrefix+"cpu", "1")))
		expectAllOn(sandbox.SpotPool)
	},
		ginkgo.Entry("with no assistant", "disabled", sandbox.PoolLabel, sandbox.SpotPool),
		ginkgo.Entry("with an assistant, on one node", "workspaces", corev1.LabelHostname, "spot-2"),
	)

	ginkgo.It("moves a task whose Pod turns out to need a volume that its flavor cannot reach", func() {
		ns.diskOn(sandbox.PoolLabel, sandbox.SpotPool)
		cached := task("a", "cpu=1")
		cached.TaskSpec.Volumes = []corev1.Volume{{Name: "cache", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: disk}}}
		run := ns.submit(ns.quickRun("run", cached))
		ns.expectSuccess(run)
		ns.expectEvent(run, "Resizing", "uses the claim disk")
		expectAllOn(sandbox.SpotPool)
	})

	ginkgo.It("counts the node selector of a RuntimeClass, for the affinity assistant too", func() {
		ns.create(&nodev1.RuntimeClass{
			ObjectMeta: metav1.ObjectMeta{Name: ns.name}, Handler: "vm", Scheduling: &nodev1.Scheduling{NodeSelector: map[string]string{sandbox.PoolLabel: sandbox.SpotPool}},
		})
		inVM := pod.Template{RuntimeClassName: &ns.name}
		ns.expectExactSize(ns.submit(ns.quickRun("alone", task("a", "cpu=1")).PodTemplate(inVM)))
		ns.expectExactSize(ns.submit(sharing("assisted").ClaimTemplate("w").PodTemplate(inVM)))
		expectAllOn(sandbox.SpotPool)
	})
})
