package elastic

import (
	"testing"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/pkg/features"
)

func workflow() *kueue.Workload {
	wl, _ := holding(4)
	wl.Spec.QueuedAt, wl.Spec.FinalRequests, wl.Spec.OwnTopUps, wl.Spec.PodSets[0].PodsPerMember = new(metav1.NewTime(now)), new(true), new(true), new(int32(3))
	return wl
}

func TestHintsMeanTheSameAsFieldsAndAsAnnotations(t *testing.T) {
	g := gomega.NewWithT(t)
	fields, annotations := workflow(), workflow()
	MoveHintsToAnnotations(annotations)
	g.Expect(hintFields(annotations)).To(gomega.BeEmpty())
	for _, wl := range []*kueue.Workload{fields, annotations} {
		g.Expect(hints.QueuedAt(wl).Time).To(gomega.BeTemporally("==", now))
		g.Expect(hints.Pods(wl, "main", 2)).To(gomega.BeEquivalentTo(6))
		g.Expect(hints.Pods(wl, "other", 2)).To(gomega.BeEquivalentTo(2))
		g.Expect([]bool{hints.HasFinalRequests(wl), OwnsTopUps(wl), Continues(wl)}).To(gomega.HaveEach(true))
	}
}

func TestAWorkloadWithAPlaceOfItsOwnIsNoChild(t *testing.T) {
	wl := workflow()
	if wl.Annotations = map[string]string{hints.OwnPlaceAnnotation: "true"}; Continues(wl) {
		t.Error("it would pass the head of a StrictFIFO queue")
	}
}

func TestATaskGoesBeforeARunOfTheSameSecond(t *testing.T) {
	run, _ := holding(4)
	task := NewTopUp(workflow(), &kueue.PodSet{Name: "a"}, 1, elasticapi.TopUpReady, nil)
	got := []int{ContinuingFirst(task, run), ContinuingFirst(run, task), ContinuingFirst(run, run), ContinuingFirst(task, task)}
	gomega.NewWithT(t).Expect(got).To(gomega.Equal([]int{-1, 1, 0, 0}))
}

func TestAStoredTopUpIsPinnedByItsAnnotation(t *testing.T) {
	wl, _ := holding(4)
	wl.Annotations = map[string]string{elasticapi.TopUpFlavorsAnnotation: "cpu=spot,memory=spot"}
	if !AllowsFlavor(wl, corev1.ResourceMemory, "spot") || AllowsFlavor(wl, corev1.ResourceMemory, "on-demand") {
		t.Error("the annotation does not pin memory to its flavor")
	}
}

func TestHintFieldsNeedTheGate(t *testing.T) {
	g := gomega.NewWithT(t)
	plain, _ := holding(4)
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, true)
	g.Expect(validateHints(workflow(), nil)).To(gomega.BeEmpty())
	features.SetFeatureGateDuringTest(t, features.PartialPreemption, false)
	g.Expect(validateHints(workflow(), nil)).To(gomega.HaveLen(4))
	g.Expect(validateHints(workflow(), plain)).To(gomega.HaveLen(4))
	g.Expect(validateHints(workflow(), workflow())).To(gomega.BeEmpty(), "a Workload from when the gate was on")
}

func TestWaitMessages(t *testing.T) {
	var messages WaitMessages
	wl := workflow()
	for i, step := range []struct {
		cause, message string
		after          time.Duration
		resized, want  bool
	}{
		{cause: "no fit", message: "1 more"},
		{cause: "no fit", message: "2 more", after: time.Second, want: true},
		{cause: "preempting", message: "2 more, preempting", after: 2 * time.Second},
		{cause: "no fit", message: "2 more", after: 3 * time.Second, want: true},
		{cause: "preempting", message: "3 more, preempting", after: 2*time.Second + messageLifetime},
		{cause: "preempting", message: "3 more, preempting", after: time.Hour, want: true},
		{cause: "preempting", message: "3 more, preempting", after: time.Hour, resized: true},
	} {
		if step.resized {
			wl.Generation++
		}
		if got := messages.Repeats(wl, step.cause, step.message, now.Add(step.after)); got != step.want {
			t.Fatalf("step %d: got %t", i, got)
		} else if !got {
			wl.Status.Conditions = []metav1.Condition{{Type: kueue.WorkloadQuotaReserved, Status: metav1.ConditionFalse, Message: step.message, ObservedGeneration: wl.Generation}}
		}
	}
	if wl.Spec.OwnTopUps = nil; messages.Repeats(wl, "preempting", "3 more, preempting", now.Add(time.Hour)) {
		t.Error("an ordinary Workload's status is left as it is")
	}
}

func TestTasksOfOneSizeAreScheduledAlike(t *testing.T) {
	shapeOf := func(task kueue.PodSetReference, purpose string) map[string]any {
		shape := map[string]any{"podSets": []map[string]any{{"name": task}}}
		AddSchedulingShape(shape, NewTopUp(workflow(), &kueue.PodSet{Name: task}, 1, purpose, nil))
		return shape
	}
	g := gomega.NewWithT(t)
	g.Expect(shapeOf("a", elasticapi.TopUpReady)).To(gomega.Equal(shapeOf("b", elasticapi.TopUpReady)))
	g.Expect(shapeOf("a", elasticapi.TopUpReady)).NotTo(gomega.Equal(shapeOf("a", elasticapi.TopUpResume)))
}
