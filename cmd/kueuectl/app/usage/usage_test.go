package usage

import (
	"strings"
	"testing"
	"time"

	"github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"sigs.k8s.io/kueue/fork/apis/tekton"
)

var now = time.Date(2026, 3, 10, 12, 0, 0, 0, time.UTC)

func TestReport(t *testing.T) {
	const summary = `{"uid": "own", "waitSeconds": 30, "taskWaitSeconds": 5, "resourceSeconds": {"cpu": 5400, "memory": 3865470566400}}`
	printed := func(by, format string) string {
		r, err := newReport("2026-03-01", " 1D", by, now)
		gomega.NewWithT(t).Expect(err).NotTo(gomega.HaveOccurred())
		add := func(namespace, generateName, usage string, day int) {
			run := &metav1.ObjectMeta{Namespace: namespace, GenerateName: generateName, UID: "own", Annotations: map[string]string{tekton.UsageAnnotation: usage}}
			r.add(run, &metav1.Time{Time: time.Date(2026, 3, day, 0, 0, 0, 0, time.UTC)})
		}
		add("web", "ci-", summary, 1)
		add("web", "ci-", summary, 9)
		add("web", "too-early-", summary, 0)
		add("web", "too-late-", summary, 10)
		add("web", "a-copy-", strings.Replace(summary, "own", "other", 1), 2)
		add("web", "=1+1;@a\n", `{"uid": "own", "resourceSeconds": {"+gpu": 3600}}`, 2)
		add("api", "", summary, 2)
		var out strings.Builder
		gomega.NewWithT(t).Expect(formats[format](genericiooptions.IOStreams{Out: &out}, r)).To(gomega.Succeed())
		return out.String()
	}
	g := gomega.NewWithT(t)
	g.Expect(printed("pipeline", "csv")).To(gomega.Equal(`namespace,pipeline,runs,mean wait seconds,mean task wait seconds,cpu hours,memory GiB-hours,'+gpu hours
api,<inline>,1,30.0,5.0,1.500000,1.000000,0.000000
web,'=1+1 @a ,1,0.0,0.0,0.000000,0.000000,1.000000
web,ci,2,30.0,5.0,3.000000,2.000000,0.000000
`))
	g.Expect(printed("Namespaces", "")).To(gomega.MatchRegexp(`^NAMESPACE +RUNS +MEAN WAIT .*\napi +1 +30s +5s +1.50 +1.00 +0.00\nweb +3 +20s +3s +3.00 `))
	g.Expect(printed("namespace", "json")).To(gomega.And(gomega.ContainSubstring(`"withoutSummary": 1`), gomega.ContainSubstring(`"cpu": 10800`)))
}

func TestRefusals(t *testing.T) {
	for want, args := range map[string][3]string{
		`--since "01/02/2026": must be`: {"01/02/2026", "", "pipeline"},
		`--until "-1h"`:                 {"7d", "-1h", "pipeline"},
		"give an earlier one":           {"1h", "2h", "pipeline"},
		`--by "team"`:                   {"7d", "", "team"},
	} {
		_, err := newReport(args[0], args[1], args[2], now)
		gomega.NewWithT(t).Expect(err).To(gomega.MatchError(gomega.ContainSubstring(want)))
	}
}
