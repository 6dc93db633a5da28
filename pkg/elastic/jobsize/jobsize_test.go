package jobsize

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
)

// pairs is a job whose Pods come in twos.
type pairs struct {
	corev1.ConfigMap
	pods     int32
	template map[string]string
}

func (p *pairs) Object() client.Object                           { return &p.ConfigMap }
func (p *pairs) CheckDownscale() error                           { return nil }
func (p *pairs) ScalePodSet(_ kueue.PodSetReference, pods int32) { p.pods = pods }
func (p *pairs) ScalablePodSets() []PodSet {
	return []PodSet{{Name: "main", Pods: p.pods, Unit: 2, DefaultMinCount: 2, Annotations: p.template, Path: field.NewPath("template")}}
}

func TestTheOriginalSizeSurvivesAnyResizes(t *testing.T) {
	g, random, job := gomega.NewWithT(t), rand.New(rand.NewPCG(1, 0)), &pairs{pods: 10}
	for range 200 {
		limit, before := random.Int32N(13), job.pods
		changed := Resize(job, map[kueue.PodSetReference]int32{"main": limit}, time.Now())
		want := min(10, limit/2*2)
		g.Expect(changed).To(gomega.Equal(want != before))
		undo := AtOriginalSize(job)
		g.Expect(job.pods).To(gomega.BeEquivalentTo(10))
		undo()
		g.Expect(job.pods).To(gomega.Equal(want))
	}
	Resize(job, nil, time.Now())
	g.Expect(job.pods).To(gomega.BeEquivalentTo(10))
	g.Expect(job.Annotations).To(gomega.BeEmpty())
}

func TestAForgedRecordCannotHidePods(t *testing.T) {
	for _, forged := range []string{`{"podSets":{"main":{"from":2,"to":10}}}`, `{"podSets":{"main":{"from":2,"to":2}}}`, "nonsense"} {
		job := &pairs{pods: 10}
		job.Annotations = map[string]string{elasticapi.ShrunkAnnotation: forged}
		AtOriginalSize(job)
		gomega.NewWithT(t).Expect(job.pods).To(gomega.BeEquivalentTo(10), forged)
	}
}

func TestDownscales(t *testing.T) {
	g := gomega.NewWithT(t)
	g.Expect(Downscales(&pairs{pods: 10})).To(gomega.HaveKeyWithValue(kueue.PodSetReference("main"), &kueue.PodSetDownscale{MinCount: 2, Step: new(int32(2))}))
	typed := map[string]string{
		elasticapi.MinCountAnnotation: " 4", elasticapi.OrderAnnotation: "-1\r\n", elasticapi.StepAnnotation: "+6", elasticapi.TimeoutSecondsAnnotation: "030",
	}
	g.Expect(Downscales(&pairs{pods: 10, template: typed})).To(
		gomega.HaveKeyWithValue(kueue.PodSetReference("main"), &kueue.PodSetDownscale{MinCount: 4, Order: -1, Step: new(int32(6)), TimeoutSeconds: new(int32(30))}))
	for key, value := range map[string]string{
		elasticapi.MinCountAnnotation: "12", elasticapi.OrderAnnotation: "first", elasticapi.StepAnnotation: "3", elasticapi.TimeoutSecondsAnnotation: "5m",
	} {
		_, errs := Downscales(&pairs{pods: 10, template: map[string]string{key: value}})
		g.Expect(errs.ToAggregate()).To(gomega.MatchError(gomega.And(gomega.ContainSubstring(key), gomega.ContainSubstring("must be a whole number"))))
	}
}

func TestWarnings(t *testing.T) {
	const optIn, minCount = elasticapi.PartialPreemptionAnnotation, elasticapi.MinCountAnnotation
	for name, tc := range map[string]struct {
		own, template map[string]string
		want          string
	}{
		"in their places":            {own: map[string]string{optIn: "true"}, template: map[string]string{minCount: "2", "other": "x"}},
		"turned off":                 {own: map[string]string{optIn: "false"}, template: map[string]string{minCount: "2"}},
		"a floor on the job":         {own: map[string]string{optIn: "true", minCount: "2"}, want: "move it to the template"},
		"the opt-in on the template": {template: map[string]string{optIn: "true"}, want: "move it to the job's own"},
		"misspelt":                   {own: map[string]string{optIn: "true"}, template: map[string]string{"kueue.x-k8s.io/podset-downscale-minCount": "2"}, want: "use one of " + minCount},
		"no opt-in":                  {template: map[string]string{minCount: "2"}, want: "give the job the annotation " + optIn},
	} {
		job, want := &pairs{pods: 10, template: tc.template}, gomega.BeEmpty()
		if job.Annotations = tc.own; tc.want != "" {
			want = gomega.ConsistOf(gomega.ContainSubstring(tc.want))
		}
		gomega.NewWithT(t).Expect(Warnings(job)).To(want, name)
	}
}
