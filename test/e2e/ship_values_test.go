package e2e

import (
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

func (a *admin) template(chart string, args ...string) (string, error) {
	return a.try("helm", append([]string{"template", "kueue", chart, "--namespace", kueueSystem, "--kube-version", "1.36.0"}, args...)...)
}

func parseObjects(text string, err error) []*unstructured.Unstructured {
	ginkgo.GinkgoHelper()
	gomega.Expect(err).NotTo(gomega.HaveOccurred(), text)
	objects, err := manifest.Parse([]byte(text))
	must(err)
	return objects
}

func fileIn(objects []*unstructured.Unstructured, name string) string {
	for _, object := range objects {
		if text, found, _ := unstructured.NestedString(object.Object, "data", name); found {
			return text
		}
	}
	return ""
}

var _ = ginkgo.Describe("The chart's values", install, ginkgo.Ordered, ginkgo.ContinueOnFailure, func() {
	var a *admin
	ginkgo.BeforeAll(func() { a = newAdmin() })
	render := func(values string) []*unstructured.Unstructured {
		ginkgo.GinkgoHelper()
		return parseObjects(a.template(a.chart, "--values", a.write("values.yaml", values)))
	}

	ginkgo.It("render nothing with kueue.enabled false", func() {
		gomega.Expect(render("kueue: {enabled: false}")).To(gomega.BeEmpty())
	})

	ginkgo.It("render the same each time, with no hook, as Argo CD and Flux need", func() {
		first, err := a.template(a.chart)
		must(err)
		gomega.Expect(strings.Contains(first, "helm.sh/hook")).To(gomega.BeFalse())
		second, err := a.template(a.chart, "--is-upgrade")
		must(err)
		gomega.Expect(second).To(gomega.Equal(first))
	})

	ginkgo.It("add a framework and a gate to the Configuration, and reach upstream's values", func() {
		objects := render(`
kueue:
  controllerManager:
    replicas: 3
    featureGates: [{name: TopologyAwareScheduling, enabled: false}]
  managerConfig:
    frameworks: {kubeflow.org/tfjob: true, ray.io/rayjob: false}
    overrides: {featureGates: {PartialAdmission: false}, clientConnection: {qps: 7}}`)
		var config configapi.Configuration
		must(yaml.UnmarshalStrict([]byte(fileIn(objects, "controller_manager_config.yaml")), &config))
		gomega.Expect(config.Integrations.Frameworks).To(gomega.And(
			gomega.ContainElements(tekton.FrameworkName, tekton.TaskRunFrameworkName, "batch/job", "kubeflow.org/tfjob"), gomega.Not(gomega.ContainElement("ray.io/rayjob"))))
		gomega.Expect(config.FeatureGates).To(gomega.Equal(map[string]bool{"PartialPreemption": true, "PartialAdmission": false, "TopologyAwareScheduling": false}))
		gomega.Expect(*config.ClientConnection.QPS).To(gomega.BeEquivalentTo(7))
		gomega.Expect(*config.ClientConnection.Burst).To(gomega.BeEquivalentTo(500))
		gomega.Expect(objects).To(gomega.ContainElement(gomega.HaveField("Object", gomega.HaveKeyWithValue("spec", gomega.HaveKeyWithValue("replicas", int64(3))))))
	})

	ginkgo.It("give the same queues when typed with spaces, quotes, repeats and CRLF", func() {
		clean := render("queues: {name: ci, namespaces: [a, b], maxRuns: 4, quota: {cpu: 16}}")
		typed := render("\ufeffqueues:\r\n  name: 'ci '\r\n  namespaces: [a, ' b', a]\r\n  maxRuns: '4'\r\n  quota:\r\n    cpu: ' 16'\r\n")
		gomega.Expect(fileIn(typed, "queues.yaml")).To(gomega.And(gomega.Equal(fileIn(clean, "queues.yaml")), gomega.ContainSubstring(`nominalQuota: "16"`)))
	})

	ginkgo.It("can leave out a default resource and the limit on runs", func() {
		gomega.Expect(fileIn(render("queues: {maxRuns: null, quota: {memory: null}}"), "queues.yaml")).To(gomega.ContainSubstring(`coveredResources: ["cpu"]`))
	})

	ginkgo.DescribeTable("limit the runs of a new queue unless all are paced", func(overrides string, limits bool) {
		queues := fileIn(render("kueue: {managerConfig: {overrides: "+overrides+"}}"), "queues.yaml")
		gomega.Expect(strings.Contains(queues, `"tekton.dev/pipelineruns", nominalQuota: "10"`)).To(gomega.Equal(limits), queues)
	},
		ginkgo.Entry("by default", "{}", false),
		ginkgo.Entry("under another reservation", "{integrations: {pipelineRun: {reservation: OnDemand}}}", true),
		ginkgo.Entry("with no default requests", "{integrations: {pipelineRun: {defaultTaskRequests: null}}}", true),
		ginkgo.Entry("with the gate off", "{featureGates: {PartialPreemption: false}}", true),
	)

	ginkgo.DescribeTable("have the mutating policies only where the cluster serves them", func(want int, args ...string) {
		objects := parseObjects(a.template(a.chart, args...))
		gomega.Expect(slices.DeleteFunc(objects, func(object *unstructured.Unstructured) bool { return object.GetKind() != "MutatingAdmissionPolicy" })).To(gomega.HaveLen(want))
	},
		ginkgo.Entry("1.36", 4),
		ginkgo.Entry("1.33", 0, "--kube-version=1.33.0"),
		ginkgo.Entry("a 1.36 that lists its kinds without them", 0, "--api-versions=v1/Pod"),
		ginkgo.Entry("one that lists them", 4, "--api-versions=v1/Pod,admissionregistration.k8s.io/v1/MutatingAdmissionPolicy"),
	)

	ginkgo.It("can let runs start unqueued while Kueue is down", func() {
		named := func(values string) any {
			for _, object := range render(values) {
				webhooks, _, _ := unstructured.NestedSlice(object.Object, "webhooks")
				for _, webhook := range webhooks {
					if fields := webhook.(map[string]any); fields["name"] == "mpipelinerun-named.kb.io" {
						return fields["failurePolicy"]
					}
				}
			}
			return nil
		}
		gomega.Expect(named("{}")).To(gomega.Equal("Fail"))
		gomega.Expect(named("{startUnqueuedWhileDown: true, kueue: {managerConfig: {frameworks: {pod: false, statefulset: false}}}}")).To(gomega.Equal("Ignore"))
	})

	ginkgo.It("give two managers and a disruption budget, if they ask for high availability", func() {
		const replicas, budget = "Deployment/kueue-controller-manager.spec.replicas=", "PodDisruptionBudget/kueue-manager-pdb.spec.minAvailable=1"
		gomega.Expect(facts(render("{}"))).To(gomega.And(gomega.HaveKey(replicas+"1"), gomega.Not(gomega.HaveKey(budget))))
		gomega.Expect(facts(render("highAvailability: true"))).To(gomega.And(gomega.HaveKey(replicas+"2"), gomega.HaveKey(budget)))
		gomega.Expect(facts(render("{highAvailability: true, kueue: {controllerManager: {replicas: 3}}}"))).To(gomega.HaveKey(replicas + "3"))
	})

	ginkgo.It("leave the user and the group to the platform", func() {
		gomega.Expect(facts(render("{}"))).NotTo(gomega.HaveKey(gomega.MatchRegexp(`^(Deployment|Job)/.*securityContext\.(runAsUser|runAsGroup|fsGroup)`)))
	})

	ginkgo.It("work with cert-manager", func() {
		objects := render("kueue: {enableCertManager: true}")
		gomega.Expect(objects).To(gomega.ContainElement(gomega.WithTransform((*unstructured.Unstructured).GetKind, gomega.Equal("Certificate"))))
		gomega.Expect(fileIn(objects, "controller_manager_config.yaml")).To(gomega.ContainSubstring("internalCertManagement:\n  enable: false"))
	})

	ginkgo.DescribeTable("are refused with a remedy", func(want string, args ...string) {
		output, err := a.template(a.chart, args...)
		gomega.Expect(err).To(gomega.HaveOccurred())
		gomega.Expect(output).To(gomega.ContainSubstring(want))
	},
		ginkgo.Entry("an old cluster", "Upgrade the cluster to 1.33", "--kube-version=1.32.4"),
		ginkgo.Entry("unqueued runs whose Pods would be refused", "Set both to false", "--set=startUnqueuedWhileDown=true"),
		ginkgo.Entry("a name that no Service can have", "Use a shorter release name", "--set=kueue.fullnameOverride=platform-tekton-queueing-kueue"),
		ginkgo.Entry("no image", "Set it to where you pushed", "--set=kueue.controllerManager.manager.image.repository="),
		ginkgo.Entry("an empty Configuration", "put your fields in kueue.managerConfig.overrides", "--set=kueue.managerConfig.controllerManagerConfigYaml="),
		ginkgo.Entry("a queue with the framework off", "Turn it on, or set queues.enabled=false", `--set=kueue.managerConfig.frameworks.tekton\.dev/pipelinerun=false`),
		ginkgo.Entry("a reservation with the gate off", "Turn the gate on",
			"--set=kueue.managerConfig.overrides.featureGates.PartialPreemption=false,kueue.managerConfig.overrides.integrations.pipelineRun.reservation=OnDemand"),
		ginkgo.Entry("an unknown reservation", "Use AllTasks", "--set=kueue.managerConfig.overrides.integrations.pipelineRun.reservation=Some"),
		ginkgo.Entry("an unknown order", "Use OldestFirst", "--set=kueue.managerConfig.overrides.integrations.pipelineRun.order=Fastest"),
		ginkgo.Entry("two managers of certificates", "Turn one of them off", "--set=kueue.enableCertManager=true,kueue.managerConfig.overrides.internalCertManagement.enable=true"),
		ginkgo.Entry("no name", "queues.name is", "--set=queues.name="),
		ginkgo.Entry("no namespace", "List the namespaces", "--set-json=queues.namespaces=[]"),
		ginkgo.Entry("Kueue's own namespace", "name another namespace", "--set=queues.namespaces={kueue-system}"),
		ginkgo.Entry("no quota", "Give it each resource", "--set=queues.quota.cpu=null,queues.quota.memory=null"),
		ginkgo.Entry("a bad quantity", "queues.quota.memory is \"32 GB\". Use a quantity", "--set=queues.quota.memory=32 GB"),
		ginkgo.Entry("no runs", "Use 1 or more", "--set=queues.maxRuns=0"),
		ginkgo.Entry("a second limit on runs", "set queues.maxRuns", `--set=queues.quota.tekton\.dev/pipelineruns=3`),
		ginkgo.Entry("a misspelt key", "maxruns", "--set=queues.maxruns=3"),
	)
})
