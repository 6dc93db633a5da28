package plan

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestHoldUp(t *testing.T) {
	waiting := func(reason string) []corev1.ContainerStatus {
		return []corev1.ContainerStatus{{Name: "step-a", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason, Message: "no such image"}}}}
	}
	for name, tc := range map[string]struct {
		spec     corev1.PodSpec
		statuses []corev1.ContainerStatus
		age      time.Duration
		want     string
		recheck  time.Duration
	}{
		"being created":  {statuses: waiting("ContainerCreating"), age: 20 * time.Second, recheck: 40 * time.Second},
		"for a minute":   {spec: corev1.PodSpec{NodeName: "n"}, statuses: waiting("ContainerCreating"), age: time.Minute, want: "node n is still"},
		"an image":       {statuses: waiting("ImagePullBackOff"), want: "container step-a is in ImagePullBackOff: no such image"},
		"another's gate": {spec: corev1.PodSpec{SchedulingGates: []corev1.PodSchedulingGate{{Name: "example.com/scan"}}}, want: "it has the scheduling gate example.com/scan"},
		"no scheduler":   {spec: corev1.PodSpec{SchedulerName: "absent"}, age: time.Hour, want: `the scheduler "absent"`},
	} {
		created := time.Unix(1e9, 0)
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(created)}, Spec: tc.spec, Status: corev1.PodStatus{Phase: corev1.PodPending, ContainerStatuses: tc.statuses}}
		if got, recheck := HoldUp(pod, created.Add(tc.age)); !strings.HasPrefix(got, tc.want) || (got == "") != (tc.want == "") || recheck != tc.recheck {
			t.Errorf("%s: got %q and %s", name, got, recheck)
		}
	}
}
