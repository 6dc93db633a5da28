package simulation

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// job starts over when it is evicted.
type job struct {
	*world
	*Record
	running *Pod
}

func podSetOf(name string, count int32, requests corev1.ResourceList) kueue.PodSet {
	return kueue.PodSet{Name: kueue.PodSetReference(name), Count: count, Template: corev1.PodTemplateSpec{Spec: podSpecOf(requests)}}
}

func podSpecOf(requests corev1.ResourceList) corev1.PodSpec {
	return corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Resources: corev1.ResourceRequirements{Requests: requests.DeepCopy()}}}}
}

func workloadOf(work *Work, podSets []kueue.PodSet) *kueue.Workload {
	return &kueue.Workload{
		ObjectMeta: metav1.ObjectMeta{Name: work.Name},
		Spec:       kueue.WorkloadSpec{QueueName: kueue.LocalQueueName(work.Queue), Priority: &work.Priority, PodSets: podSets},
	}
}

func newJob(w *world, record *Record) *job {
	w.create(workloadOf(&record.Work, []kueue.PodSet{podSetOf("main", 1, record.Requests)}))
	return &job{world: w, Record: record}
}

func (j *job) step(context.Context) (time.Duration, error) {
	switch wl := j.workloads[j.Name]; {
	case j.running != nil && j.running.Started+j.Duration <= j.now:
		j.running.Ended, j.running.Succeeded, j.Ended = j.now, true, j.now
		j.remove(j.Name)
	case workloadevict.IsEvicted(wl) && workload.HasQuotaReservation(wl):
		if j.running != nil {
			j.running.Ended, j.running = j.now, nil
		}
		j.clearAdmission(wl, j.Record)
	case workload.IsAdmitted(wl):
		if j.running == nil {
			j.running = &Pod{Requests: j.Requests, Flavor: wl.Status.Admission.PodSetAssignments[0].Flavors[corev1.ResourceCPU], Ready: j.At, Started: j.now, Ended: Never}
			j.Pods, j.Started = append(j.Pods, j.running), sooner(j.Started, j.now)
		}
		return j.running.Started + j.Duration, nil
	}
	return Never, nil
}

// clearAdmission does what the job framework does for an evicted Workload whose Pods have stopped.
func (w *world) clearAdmission(wl *kueue.Workload, record *Record) {
	record.Pauses++
	w.update(wl, func(wl *kueue.Workload) {
		evicted := meta.FindStatusCondition(wl.Status.Conditions, kueue.WorkloadEvicted)
		workload.SetRequeuedCondition(wl, evicted.Reason, evicted.Message, evicted.Reason == kueue.WorkloadEvictedByPreemption)
		workload.UnsetQuotaReservationWithCondition(wl, kueue.WorkloadQuotaReservedReasonPendingEvaluation, evicted.Message, w.clock.Now())
	})
}
