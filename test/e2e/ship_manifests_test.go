package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

// facts turns objects into lines of the form "path=value". It leaves out labels, and order wherever an item has a name or is a scalar.
func facts(objects []*unstructured.Unstructured) sets.Set[string] {
	lines := sets.New[string]()
	var walk func(path string, node any)
	walkObjects := func(path string, objects []*unstructured.Unstructured) {
		for _, object := range objects {
			name := object.GetName()
			if object.GetKind() == "Job" || object.GetKind() == "ConfigMap" {
				name = nameHash.ReplaceAllString(name, "")
			}
			unstructured.RemoveNestedField(object.Object, "metadata", "labels")
			unstructured.RemoveNestedField(object.Object, "metadata", "name")
			walk(path+object.GetKind()+"/"+name, object.Object)
		}
	}
	walk = func(path string, node any) {
		switch node := node.(type) {
		case map[string]any:
			for key, child := range node {
				walk(path+"."+key, child)
			}
		case []any:
			for i, child := range node {
				key := ""
				if fields, ok := child.(map[string]any); ok {
					if key, ok = fields["name"].(string); !ok {
						key = strconv.Itoa(i)
					}
				}
				walk(path+"["+key+"]", child)
			}
		default:
			if text := fmt.Sprint(node); strings.HasSuffix(path, ".yaml") {
				walkObjects(path+":", parseObjects(text, nil))
			} else {
				lines.Insert(path + "=" + text)
			}
		}
	}
	walkObjects("", objects)
	return lines
}

// nameHash is what Helm's Job and kustomize's ConfigMap end in.
var nameHash = regexp.MustCompile(`-([0-9a-f]{8}|[2456789bcdfghkmt]{10})$`)

var _ = ginkgo.Describe("The manifests", install, func() {
	ginkgo.It("differ from the chart only where Kueue's own do", func() {
		a := newAdmin()
		ours, err := manifest.Read(filepath.Join(a.dir, "manifests.yaml"))
		must(err)
		differences := facts(ours).SymmetricDifference(facts(parseObjects(a.template(a.chart))))
		stock := facts(parseObjects(a.try("kubectl", "kustomize", inBin("share", "stock", "config", "default")))).
			SymmetricDifference(facts(parseObjects(a.template(inBin("share", "stock", "kueue")))))
		// Each tool has its own way to keep a CRD, to notice a changed ConfigMap and to replace a Job. The chart spells out one default.
		expected := regexp.MustCompile(`helm\.sh/resource-policy|config-checksum|reinvocationPolicy=Never|^Job/kueue-queues.*(ttlSecondsAfterFinished|configMap\.name)`)
		gomega.Expect(slices.DeleteFunc(slices.Sorted(maps.Keys(differences.Difference(stock))), expected.MatchString)).To(gomega.BeEmpty())
	})

	ginkgo.It("queue runs after one command, and can be removed with the queues kept", func() {
		b := startBareCluster()
		ns := b.namespace("builds")
		file := "manifests.yaml"
		if b.Kubernetes != "" {
			file = "manifests-before-1.36.yaml"
		}
		b.must("kubectl", "apply", "--server-side", "--filename", file)
		b.must("kubectl", "wait", "--namespace", kueueSystem, "--for", "condition=Complete", "job/kueue-queues", "--timeout=1m")
		b.must("kubectl", "get", "localqueue", "pipelines", "--namespace", "default")
		b.must("kueuectl", "create", "localqueue", queueName, "--namespace", ns.name, "--clusterqueue", "pipelines")
		ns.expectSuccess(ns.submit(ns.quickRun("first", task("a", "cpu=5"), task("b", "cpu=5"))), ns.submit(ns.quickRun("second", task("a", "cpu=5"))))
		ns.expectPeak("cpu=5")
		expectCleanLog(b.awaitManager(kueueSystem))

		queued := ns.submit(ns.quickRun("queued", task("a", "cpu=9")))
		ns.expectEvent(queued, "Queued", "")
		must(os.CopyFS(filepath.Join(b.dir, "uninstall"), os.DirFS(example("tekton/uninstall"))))
		b.must("cp", file, "uninstall/manifests.yaml")
		b.must("kubectl", "delete", "--kustomize", "uninstall", "--ignore-not-found")
		b.must("./release-runs.sh")
		ns.expectSuccess(queued)
		b.must("kubectl", "get", "clusterqueue", "pipelines")
	})
})
