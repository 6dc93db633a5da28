package hooks

import (
	"testing"

	"github.com/onsi/gomega"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func TestTheCopiesCoverWhereAllIsQueued(t *testing.T) {
	queue := func(name, namespace string) kueue.LocalQueue {
		return *utiltestingapi.MakeLocalQueue(name, namespace).Obj()
	}
	pilots := labels.SelectorFromSet(labels.Set{"pilot": "true"})
	for name, tc := range map[string]struct {
		scope  Scope
		queues []kueue.LocalQueue
		// want is the selector of the copies, or empty for no copies.
		want string
	}{
		"no default queue":            {queues: []kueue.LocalQueue{queue("named", "a")}},
		"default queues":              {queues: []kueue.LocalQueue{queue("default", "b"), queue("named", "c"), queue("default", "a")}, want: "kubernetes.io/metadata.name in (a,b),own in (1)"},
		"one, and managed namespaces": {scope: Scope{Namespaces: pilots}, queues: []kueue.LocalQueue{queue("default", "a")}, want: "kubernetes.io/metadata.name in (a),own in (1),pilot in (true)"},
		"jobs without a queue name":   {scope: Scope{Namespaces: labels.Everything(), WithoutQueueName: true}, want: "own in (1)"},
		"those, in some namespaces":   {scope: Scope{Namespaces: pilots, WithoutQueueName: true}, want: "own in (1),pilot in (true)"},
	} {
		t.Run(name, func(t *testing.T) {
			g := gomega.NewWithT(t)
			webhook := func(name string) admissionv1.MutatingWebhook {
				return admissionv1.MutatingWebhook{
					Name: name, ClientConfig: admissionv1.WebhookClientConfig{CABundle: []byte("ca")}, NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{"own": "1"}},
				}
			}
			selector, err := tc.scope.whereAllIsQueued(tc.queues)
			g.Expect(err).NotTo(gomega.HaveOccurred())
			got := complete([]admissionv1.MutatingWebhook{{Name: "shipped"}, {Name: "mpod-unnamed.kb.io"}}, []admissionv1.MutatingWebhook{webhook("mjob.kb.io"), webhook(namedRunWebhook), webhook("mpod.kb.io")}, selector)

			g.Expect(got).To(gomega.HaveEach(gomega.HaveField("ClientConfig.CABundle", []byte("ca"))))
			if tc.want == "" {
				g.Expect(got).To(gomega.HaveExactElements(gomega.HaveField("Name", "shipped")))
				return
			}
			g.Expect(got[1:]).To(gomega.HaveExactElements(gomega.HaveField("Name", "mpipelinerun-unnamed.kb.io"), gomega.HaveField("Name", "mpod-unnamed.kb.io")))
			g.Expect(got[1:]).To(gomega.HaveEach(gomega.HaveField("NamespaceSelector", gomega.WithTransform(metav1.FormatLabelSelector, gomega.Equal(tc.want)))))
		})
	}
}
