package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// serveMetrics stands in front of the API server, and does what metrics-server would: it answers for metrics.k8s.io with what the node's kubelet has measured.
func (ns *namespace) serveMetrics(node string) string {
	config, err := ns.RESTConfig()
	must(err)
	api, err := rest.HTTPClientFor(config)
	must(err)
	target, err := url.Parse(config.Host)
	must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = api.Transport
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer ginkgo.GinkgoRecover()
		if !strings.HasPrefix(r.URL.Path, "/apis/metrics.k8s.io/") {
			proxy.ServeHTTP(w, r)
			return
		}
		var summary struct {
			Pods []struct {
				PodRef     map[string]string
				Containers []struct {
					CPU    struct{ UsageNanoCores int64 }
					Memory struct{ WorkingSetBytes int64 }
				}
			}
		}
		measured, err := api.Get(config.Host + "/api/v1/nodes/" + node + "/proxy/stats/summary?only_cpu_and_memory=true")
		must(err)
		defer measured.Body.Close()
		must(json.NewDecoder(measured.Body).Decode(&summary))
		items := []any{}
		for _, pod := range summary.Pods {
			var containers []any
			for _, c := range pod.Containers {
				containers = append(containers, map[string]any{"usage": map[string]string{"cpu": fmt.Sprint(c.CPU.UsageNanoCores, "n"), "memory": fmt.Sprint(c.Memory.WorkingSetBytes)}})
			}
			items = append(items, map[string]any{"metadata": pod.PodRef, "containers": containers})
		}
		w.Header().Set("Content-Type", "application/json")
		must(json.NewEncoder(w).Encode(map[string]any{"apiVersion": "metrics.k8s.io/v1beta1", "kind": "PodMetricsList", "items": items}))
	}))
	ginkgo.DeferCleanup(server.Close)
	return server.URL
}

var _ = ginkgo.Describe("On a real node, kueuectl", realNode, func() {
	ginkgo.It("shows what each task uses beside what it requests", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=1")
		run := ns.submit(ns.run("run", scripted("busy", "head -c 40000000 /dev/zero > /dev/shm/kept; while true; do :; done"), scripted("idle", "sleep 600")))
		server := ns.serveMetrics(ns.awaitRunning(run, "busy").Spec.NodeName)
		gomega.Eventually(ns.ctl).WithArguments("top", "pipelinerun", run.Name, "--server", server).WithPolling(time.Second).Should(gomega.MatchRegexp(
			`^RUN +TASK +POD +CPU .*\nrun +busy +run-busy-pod +\d{3,}m +50m +\d{3,}% +[3-9]\dMi +<none> +-\nrun +idle +run-idle-pod +\d{1,2}m +50m +\d{1,2}% `))
	})

	ginkgo.It("says why a Pod does not start, and does not call its task running", func() {
		ns := shared.newNamespace()
		ns.queue("cpu=1")
		mounts, pulls := scripted("mounts", "true"), scripted("pulls", "true")
		mounts.TaskSpec.Volumes = []corev1.Volume{{Name: "key", VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "absent"}}}}
		mounts.TaskSpec.Steps[0].VolumeMounts = []corev1.VolumeMount{{Name: "key", MountPath: "/key"}}
		pulls.TaskSpec.Steps[0].Image, pulls.TaskSpec.Steps[0].ImagePullPolicy = "localhost/absent:1", corev1.PullNever
		ns.expectExplained(ns.submit(ns.run("mounts", mounts)), `Waits: +Task "mounts" waits for its Pod to start: .*secret "absent" not found`, "mounts +waiting")
		ns.expectCause(ns.submit(ns.run("pulls", pulls)), "Pod", "ErrImageNeverPull", "kubectl describe pod pulls-pulls-pod")
	})
})
