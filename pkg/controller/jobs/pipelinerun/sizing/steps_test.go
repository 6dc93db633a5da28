package sizing

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func containerOf(name, requests, limits string) corev1.Container {
	return corev1.Container{Name: name, Resources: corev1.ResourceRequirements{Requests: testingrun.Resources(requests), Limits: testingrun.Resources(limits)}}
}

func limitRangeOf(item corev1.LimitRangeItem) []corev1.LimitRange {
	return []corev1.LimitRange{{Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{item}}}}
}

func TestTrimSteps(t *testing.T) {
	two := []corev1.Container{containerOf("step-a", "cpu=3 memory=1Gi", "cpu=4"), containerOf("step-b", "cpu=1 memory=3Gi", "cpu=4")}
	for name, tc := range map[string]struct {
		containers     []corev1.Container
		limit          corev1.LimitRangeItem
		want, obstacle string
	}{
		"each resource has its own largest step": {containers: two, want: "cpu=3 memory=3Gi"},
		"a sidecar runs beside every step":       {containers: append(slices.Clone(two), containerOf("sidecar-db", "cpu=1", "")), want: "cpu=4 memory=3Gi"},
		"other resources stay": {
			containers: []corev1.Container{containerOf("step-a", "ephemeral-storage=1Gi", ""), containerOf("step-b", "ephemeral-storage=1Gi", "")}, want: "ephemeral-storage=2Gi",
		},
		"a ratio for containers": {
			containers: two, limit: corev1.LimitRangeItem{Type: corev1.LimitTypeContainer, MaxLimitRequestRatio: testingrun.Resources("cpu=1.6")}, want: "cpu=3500m memory=3Gi", obstacle: "LimitRange",
		},
		"a minimum for the Pod": {
			containers: two, limit: corev1.LimitRangeItem{Type: corev1.LimitTypePod, Min: testingrun.Resources("memory=3584Mi")}, want: "cpu=3 memory=3584Mi", obstacle: "LimitRange",
		},
		"a Guaranteed Pod": {
			containers: []corev1.Container{containerOf("step-a", "cpu=1 memory=1Gi", "cpu=1 memory=1Gi"), containerOf("step-b", "cpu=1 memory=1Gi", "cpu=1 memory=1Gi")},
			want:       "cpu=2 memory=2Gi", obstacle: "Guaranteed",
		},
	} {
		t.Run(name, func(t *testing.T) {
			g, spec := gomega.NewWithT(t), (&corev1.PodSpec{Containers: tc.containers}).DeepCopy()
			obstacle := TrimSteps(spec, limitRangeOf(tc.limit), Trimmable...)
			g.Expect(PodRequests(spec)).To(gomega.BeComparableTo(testingrun.Resources(tc.want)))
			if g.Expect(obstacle).To(gomega.ContainSubstring(tc.obstacle)); tc.obstacle == "" {
				g.Expect(obstacle).To(gomega.BeEmpty())
			}
		})
	}
}

func TestATrimmedPodIsValidAndNoSmallerThanAnyStep(t *testing.T) {
	g := gomega.NewWithT(t)
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		least, ratio := 1+random.Int64N(200), 2+random.Int64N(8)
		var spec corev1.PodSpec
		var largest, floors int64
		for i := range 2 + random.IntN(12) {
			request := least + random.Int64N(3000)
			limit := request * (1 + random.Int64N(ratio))
			spec.Containers = append(spec.Containers, containerOf(fmt.Sprint("step-", i), fmt.Sprintf("cpu=%dm", request), fmt.Sprintf("cpu=%dm", limit)))
			largest, floors = max(largest, request), floors+max(least, (limit+ratio-1)/ratio)
		}
		before := spec.DeepCopy()
		TrimSteps(&spec, limitRangeOf(corev1.LimitRangeItem{
			Type: corev1.LimitTypeContainer, Min: testingrun.Resources(fmt.Sprintf("cpu=%dm", least)), MaxLimitRequestRatio: testingrun.Resources(fmt.Sprint("cpu=", ratio)),
		}), Trimmable...)
		g.Expect(new(PodRequests(&spec)).Cpu().MilliValue()).To(gomega.Equal(max(largest, floors)), "seed %d", seed)
		for i, step := range spec.Containers {
			request, was := step.Resources.Requests.Cpu().MilliValue(), before.Containers[i].Resources
			g.Expect(step.Resources.Limits).To(gomega.Equal(was.Limits))
			g.Expect(request >= least && request*ratio >= was.Limits.Cpu().MilliValue() && request <= was.Requests.Cpu().MilliValue()).To(gomega.BeTrue(), "seed %d", seed)
		}
	}
}
