package e2e

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/test/harness"
)

// This file has what the specs of "make dist" share.

const (
	kueueSystem   = "kueue-system"
	stockImage    = "stock:v0"
	platformImage = "shell:v0"
)

// admin is somebody with a copy of the released files, in a folder outside the checkout.
type admin struct {
	dir        string
	chart      string
	version    string
	kubeconfig string
}

func inBin(elem ...string) string {
	return filepath.Join(append([]string{harness.Root(), "bin"}, elem...)...)
}

func newAdmin() *admin {
	ginkgo.GinkgoHelper()
	a := &admin{dir: filepath.Join(ginkgo.GinkgoT().TempDir(), "a release"), kubeconfig: os.DevNull}
	must(os.CopyFS(a.dir, os.DirFS(inBin("dist"))))
	a.version = strings.TrimSpace(a.must(filepath.Join(harness.Root(), "hack", "version.sh")))
	a.chart = "kueue-tekton-" + strings.TrimPrefix(a.version, "v") + ".tgz"
	return a
}

// try returns the command's standard output, or all its output if it fails.
func (a *admin) try(name string, args ...string) (string, error) {
	if _, err := os.Stat(inBin(name)); err == nil {
		name = inBin(name)
	}
	var stderr strings.Builder
	cmd := exec.Command(name, args...)
	cmd.Dir, cmd.Stderr = a.dir, &stderr
	cmd.Env = []string{"HOME=" + a.dir, "KUBECONFIG=" + a.kubeconfig, "PATH=" + inBin() + ":" + os.Getenv("PATH")}
	output, err := cmd.Output()
	if err != nil {
		return string(output) + stderr.String(), err
	}
	return string(output), nil
}

func (a *admin) must(name string, args ...string) string {
	ginkgo.GinkgoHelper()
	output, err := a.try(name, args...)
	gomega.Expect(err).NotTo(gomega.HaveOccurred(), output)
	return output
}

func (a *admin) write(name, content string) string {
	ginkgo.GinkgoHelper()
	must(os.WriteFile(filepath.Join(a.dir, name), []byte(content), 0o600))
	return name
}

// ociDocument has the fields that matter here of an index, a manifest and a configuration.
type ociDocument struct {
	Manifests, Layers []struct {
		Digest      string
		Annotations map[string]string
	}
	Config struct{ Digest, User string }
}

// unpackImage reads the archive with tar, and so shares no code with its maker. It returns the image's name and its files.
func (a *admin) unpackImage() (name, root string) {
	ginkgo.GinkgoHelper()
	blob := func(digest string) string { return "blobs/" + strings.Replace(digest, ":", "/", 1) }
	read := func(file string) (document ociDocument) {
		must(json.Unmarshal([]byte(a.must("tar", "-xOf", "image.tar", file)), &document))
		return document
	}
	top := read("index.json").Manifests[0]
	image := read(blob(read(blob(top.Digest)).Manifests[0].Digest))
	gomega.Expect(read(blob(image.Config.Digest)).Config.User).To(gomega.Equal("65532:65532"))
	root = filepath.Join(a.dir, "image")
	must(os.Mkdir(root, 0o700))
	for _, layer := range image.Layers {
		a.must("tar", "-xf", "image.tar", blob(layer.Digest))
		a.must("tar", "-xzf", blob(layer.Digest), "-C", root)
	}
	// The archive has the name in full, and the chart leaves the default registry out.
	return path.Base(top.Annotations["io.containerd.image.name"]), root
}

// otherImage makes a folder of links to programs of this machine.
func (a *admin) otherImage(name string, links map[string]string) string {
	ginkgo.GinkgoHelper()
	root := filepath.Join(a.dir, strings.Replace(name, ":", "-", 1))
	must(os.MkdirAll(filepath.Join(root, "bin"), 0o700))
	for link, program := range links {
		target, err := exec.LookPath(program)
		must(err)
		must(os.Symlink(target, filepath.Join(root, link)))
	}
	return root
}

// bareCluster has Tekton and no Kueue. It runs the programs of the Pods that an admin installs.
type bareCluster struct {
	*cluster
	*admin
}

func startBareCluster() *bareCluster {
	ginkgo.GinkgoHelper()
	a := newAdmin()
	name, root := a.unpackImage()
	images := map[string]string{
		name:          root,
		stockImage:    a.otherImage(stockImage, map[string]string{"manager": inBin("stock-kueue")}),
		platformImage: a.otherImage(platformImage, map[string]string{"bin/sh": "sh", "bin/sleep": "sleep", "bin/kubectl": inBin("kubectl")}),
	}
	box := startSandbox(sandbox.Options{WithoutKueue: true}, "")
	a.kubeconfig = box.Kubeconfig()
	c, err := box.Client()
	must(err)

	running, stop := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- box.RunContainers(running, images) }()
	ginkgo.DeferCleanup(func() {
		stop()
		must(<-done)
	})
	return &bareCluster{cluster: &cluster{Sandbox: box, Client: c}, admin: a}
}

func (b *bareCluster) namespace(name string) *namespace {
	ginkgo.GinkgoHelper()
	return b.createNamespace(&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
}

// helmInstall installs or upgrades the release "kueue", as the docs do.
func (b *bareCluster) helmInstall(chart string, args ...string) string {
	ginkgo.GinkgoHelper()
	return b.must("helm", append([]string{"upgrade", "--install", "kueue", chart, "--namespace", kueueSystem, "--create-namespace", "--wait", "--wait-for-jobs", "--timeout=2m"}, args...)...)
}

// awaitManager waits until one manager is left, and it leads and answers. KWOK calls a Pod ready before then. It returns its log's path.
func (b *bareCluster) awaitManager(namespace string) string {
	ginkgo.GinkgoHelper()
	var log string
	gomega.Eventually(func(g gomega.Gomega) {
		var pods corev1.PodList
		g.Expect(b.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels{"control-plane": "controller-manager"})).To(gomega.Succeed())
		g.Expect(pods.Items).To(gomega.HaveLen(1))
		log = b.Log(sandbox.PodProgram(pods.Items[0].Name))
		g.Expect(os.ReadFile(log)).To(gomega.ContainSubstring("Starting workers"))
		g.Expect(b.Create(ctx, &kueue.ResourceFlavor{ObjectMeta: metav1.ObjectMeta{GenerateName: "probe-"}}, dryRun)).To(gomega.Succeed())
	}).Should(gomega.Succeed())
	return log
}
