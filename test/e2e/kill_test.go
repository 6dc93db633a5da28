package e2e

import (
	"context"
	"encoding/pem"
	"fmt"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/webhook/admission"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
)

// interceptWrites holds each of the manager's writes to the namespace's Workloads, Jobs, runs and Pods until it is told whether to allow it.
func (ns *namespace) interceptWrites() (writes <-chan chan<- bool, stop func()) {
	ginkgo.GinkgoHelper()
	requests, stopped := make(chan chan<- bool), make(chan struct{})
	var reached atomic.Bool
	server := httptest.NewTLSServer(&admission.Webhook{Handler: admission.HandlerFunc(func(_ context.Context, request admission.Request) admission.Response {
		reached.Store(true)
		if strings.HasSuffix(request.UserInfo.Username, ":kueue-controller-manager") {
			allowed := make(chan bool, 1)
			select {
			case requests <- allowed:
				return admission.ValidationResponse(<-allowed, "")
			case <-stopped:
			}
		}
		return admission.Allowed("")
	})})
	hook := &admissionv1.ValidatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{GenerateName: ns.name}, Webhooks: []admissionv1.ValidatingWebhook{{
		Name: "intercept.example.com", AdmissionReviewVersions: []string{"v1"},
		SideEffects: new(admissionv1.SideEffectClassNone), FailurePolicy: new(admissionv1.Ignore),
		NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: ns.name}},
		ClientConfig: admissionv1.WebhookClientConfig{
			URL: &server.URL, CABundle: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
		},
		Rules: []admissionv1.RuleWithOperations{{Operations: []admissionv1.OperationType{admissionv1.OperationAll}, Rule: admissionv1.Rule{
			APIGroups: []string{"*"}, APIVersions: []string{"*"}, Resources: []string{"workloads", "workloads/status", "jobs", "pods", "pipelineruns", "pipelineruns/status"},
		}}},
	}}}
	ns.create(hook)
	gomega.Eventually(func() (bool, error) {
		err := ns.Create(ctx, ns.job("probe", queueName, 1).Obj(), dryRun)
		return reached.Load(), err
	}).Should(gomega.BeTrue())
	return requests, func() {
		close(stopped)
		must(ns.Delete(ctx, hook))
		server.Close()
	}
}

// killAfterEachWrite begins something and, until it is done, kills and restarts the manager between each write
// that changes a held count, a target, a top-up, the victim's size or a dispatch, and its next write. It returns the number of kills.
func (ns *namespace) killAfterEachWrite(begin func(), done func() bool) (kills int) {
	ginkgo.GinkgoHelper()
	state := func() string {
		var text strings.Builder
		for _, wl := range ns.workloads() {
			if elastic.IsTopUp(&wl) {
				fmt.Fprint(&text, wl.UID, wl.Status.Admission != nil)
			}
			if len(wl.Status.AdmissionChecks) > 0 {
				fmt.Fprint(&text, wl.Status.NominatedClusterNames, wl.Status.ClusterName != nil)
			}
			for _, h := range elastic.Holdings(&wl) {
				fmt.Fprint(&text, h.Held(), h.Allowed())
			}
		}
		var runs tektonv1.PipelineRunList
		must(ns.List(ctx, &runs, client.InNamespace(ns.name)))
		for _, run := range runs.Items {
			if run.Spec.ManagedBy != nil {
				fmt.Fprint(&text, run.Spec.Status, run.Status.Annotations[tekton.ClusterAnnotation])
			}
		}
		var jobs batchv1.JobList
		must(ns.List(ctx, &jobs, client.InNamespace(ns.name), client.MatchingFields{"metadata.name": "victim"}))
		for _, victim := range jobs.Items {
			fmt.Fprint(&text, *victim.Spec.Parallelism)
		}
		return text.String()
	}
	last := state()
	judge := func(answer chan<- bool) {
		var allowed bool
		defer func() { answer <- allowed }()
		if allowed = state() == last; !allowed {
			must(ns.Stop(sandbox.Kueue))
			kills++
			last = state()
			// Not Start, which returns only after the manager has made more writes.
			must(ns.SpawnKueue())
		}
	}
	writes, stop := ns.interceptWrites()
	defer func() { must(ns.Start(ctx, sandbox.Kueue)) }()
	defer stop()
	begin()
	gomega.Eventually(func() bool {
		select {
		case answer := <-writes:
			judge(answer)
		case <-time.After(100 * time.Millisecond):
		}
		return done()
	}).WithTimeout(longTimeout).WithPolling(time.Millisecond).Should(gomega.BeTrue())
	return kills
}
