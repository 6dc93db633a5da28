package e2e

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// fault is the one write of a namespace that fails. Writes are counted by kind, because their order varies.
type fault struct {
	kind    string
	ordinal int
	// lands says that the write takes effect, and only its answer is lost.
	lands bool
}

// saboteur fails a manager's writes, through proxies in front of the API servers.
type saboteur struct {
	mu     sync.Mutex
	faults map[string]fault
	// writes counts by namespace and kind.
	writes map[string]map[string]int
}

var (
	writtenPath = regexp.MustCompile(`/namespaces/([^/]+)/(workloads|pipelineruns|taskruns|pods|resolutionrequests|secrets|jobs|rayclusters|rayjobs|rayservices)(?:/([^/]+))?(/status)?$`)
	// These Jobs only take quota, and upstream's code alone writes them and their Workloads.
	rigidJob = regexp.MustCompile(`^(job-)?(occupant|whole|owner)\b|"name":"job-(occupant|whole|owner)-`)
)

// sabotage restarts the cluster's manager behind a proxy.
func (c *cluster) sabotage(config string) *saboteur {
	ginkgo.GinkgoHelper()
	s := &saboteur{faults: map[string]fault{}, writes: map[string]map[string]int{}}
	must(c.RouteKueue(s.proxy(c, "")))
	c.restartKueue(config)
	return s
}

// intercept has a hub reach a worker through a proxy too.
func (s *saboteur) intercept(hub, worker *cluster, name string) {
	ginkgo.GinkgoHelper()
	server, ca := s.proxy(worker, "remote ")
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: kueueSystem, Name: name}}
	hub.update(secret, func() {
		config, err := clientcmd.Load(secret.Data[kueue.MultiKueueConfigSecretKey])
		must(err)
		config.Clusters[worker.Context].Server, config.Clusters[worker.Context].CertificateAuthorityData = server, ca
		secret.Data[kueue.MultiKueueConfigSecretKey], err = clientcmd.Write(*config)
		must(err)
	})
}

// proxy serves the cluster's API. The prefix sets the kinds of its writes apart.
func (s *saboteur) proxy(c *cluster, prefix string) (address string, ca []byte) {
	ginkgo.GinkgoHelper()
	config, err := c.RESTConfig()
	must(err)
	target, err := url.Parse(config.Host)
	must(err)
	reverse := httputil.NewSingleHostReverseProxy(target)
	reverse.FlushInterval, reverse.ErrorLog = -1, log.New(io.Discard, "", 0)
	reverse.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(config))
	must(err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		f, fails := s.count(r, prefix)
		if !fails {
			reverse.ServeHTTP(w, r)
			return
		}
		if f.lands {
			reverse.ServeHTTP(httptest.NewRecorder(), r)
		}
		http.Error(w, "injected fault", http.StatusInternalServerError)
	}))
	server.EnableHTTP2 = true
	server.StartTLS()
	ginkgo.DeferCleanup(func() {
		must(server.Config.Close())
		server.Close()
	})
	return server.URL, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
}

// count takes note of a write of ours, and reports whether it is the one to fail.
func (s *saboteur) count(r *http.Request, prefix string) (fault, bool) {
	match := writtenPath.FindStringSubmatch(r.URL.Path)
	if r.Method == http.MethodGet || match == nil {
		return fault{}, false
	}
	namespace, resource, name := match[1], match[2], match[3]
	if r.Method == http.MethodPost {
		body, _ := io.ReadAll(r.Body)
		r.Body, name = io.NopCloser(bytes.NewReader(body)), string(body)
	}
	if rigidJob.MatchString(name) {
		return fault{}, false
	} else if resource == "workloads" && strings.Contains(name, "-top-up-") {
		resource = "top-ups"
	}
	kind := prefix + r.Method + " " + resource + match[4]

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.writes[namespace] == nil {
		s.writes[namespace] = map[string]int{}
	}
	s.writes[namespace][kind]++
	f := s.faults[namespace]
	return f, f.kind == kind && f.ordinal == s.writes[namespace][kind]
}

func (s *saboteur) arm(namespace string, f fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.faults[namespace] = f
}

func (s *saboteur) writesOf(namespace string) map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.writes[namespace])
}

// failEachWrite plays a story once to learn its writes, which must include these kinds, and then twice for each write.
// Every playing has a namespace of its own.
func (s *saboteur) failEachWrite(prepare func() (namespace string, play func()), kinds ...string) {
	clean, play := prepare()
	play()
	writes := s.writesOf(clean)
	gomega.Expect(slices.Collect(maps.Keys(writes))).To(gomega.ContainElements(kinds))
	var faults []fault
	for _, kind := range slices.Sorted(maps.Keys(writes)) {
		for i := range writes[kind] {
			faults = append(faults, fault{kind, i + 1, false}, fault{kind, i + 1, true})
		}
	}
	var struck int
	for batch := range slices.Chunk(faults, 8) {
		var group sync.WaitGroup
		namespaces, passed := make([]string, len(batch)), make([]bool, len(batch))
		for i, f := range batch {
			namespace, play := prepare()
			namespaces[i] = namespace
			s.arm(namespace, f)
			group.Go(func() {
				defer ginkgo.GinkgoRecover()
				play()
				passed[i] = true
			})
		}
		if group.Wait(); slices.Contains(passed, false) {
			i := slices.Index(passed, false)
			ginkgo.AddReportEntry(fmt.Sprintf("It failed in %s, with the fault %+v", namespaces[i], batch[i]))
			return
		}
		for i, f := range batch {
			if s.writesOf(namespaces[i])[f.kind] >= f.ordinal {
				struck++
			}
		}
	}
	// A playing may need fewer writes of a kind than the first one did.
	ginkgo.AddReportEntry(fmt.Sprintf("%d of %d faults struck, among the writes %v", struck, len(faults), writes))
	gomega.Expect(struck).To(gomega.BeNumerically(">=", len(faults)*3/4))
}
