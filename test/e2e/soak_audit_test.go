package e2e

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/audit"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// withdrawn reports whether the Pod was hidden from Tekton, which is how a task is interrupted.
func withdrawn(pod audit.Pod) bool { return pod.Task() != "" && pod.Labels[plan.ManagedByLabel] == "" }

// countsUntil returns when a Pod ceased to count, or zero. Promise 1 excuses a Pod that is stopping because
// its run or Job has ended or is deleted. Stock Kueue also frees an evicted Job's quota while its Pods stop.
func (s *soaker) countsUntil(pod audit.Pod) time.Time {
	ends := []time.Time{pod.Ended, s.deleted[cmp.Or(pod.Run(), pod.Labels[batchv1.JobNameLabel])]}
	if !withdrawn(pod) {
		ends = append(ends, pod.Stopping)
	}
	if ends = slices.DeleteFunc(ends, time.Time.IsZero); len(ends) == 0 {
		return time.Time{}
	}
	return slices.MinFunc(ends, time.Time.Compare)
}

// auditQuota checks promise 1 at each moment when a Pod starts to count. It leaves out the affinity assistants, which the promise excuses in a pause.
func (s *soaker) auditQuota() {
	for _, meter := range s.meters {
		pods := slices.DeleteFunc(meter.Pods(), func(pod audit.Pod) bool { return pod.Schedulable.IsZero() || pod.Run() != "" && pod.Task() == "" })
		for _, starting := range pods {
			var names []string
			var milliCPU int
			for _, pod := range pods {
				if until := s.countsUntil(pod); !pod.Schedulable.After(starting.Schedulable) && (until.IsZero() || until.After(starting.Schedulable)) {
					requests := pod.Requests()
					names, milliCPU = append(names, pod.Name), milliCPU+int(requests.Cpu().MilliValue())
				}
			}
			gomega.Expect(milliCPU).To(gomega.BeNumerically("<=", 2*soakQuota*1000), "promise 1: as %s starts at %s, these count: %v", starting.Name, starting.Schedulable, names)
			s.counts["peak millicores"] = max(s.counts["peak millicores"], milliCPU)
		}
	}
}

// auditLocks goes by the Pods alone, which have the annotations of their run and their task. A holder counts from its first Pod's start to its last one's end.
func (s *soaker) auditLocks() {
	for _, meter := range s.meters {
		for name, limit := range map[string]int{"prod": 1, "repo=2": 2} {
			holders := audit.Spans(meter.Pods(), func(pod audit.Pod) string {
				switch {
				case pod.Annotations[tekton.LockAnnotation] != name || pod.Task() == "":
					return ""
				case s.taskLocks[pod.Run()]:
					return pod.Labels[pipeline.TaskRunLabelKey]
				default:
					return pod.Run()
				}
			})
			gomega.Expect(audit.MostAtOnce(holders)).To(gomega.BeNumerically("<=", limit), "the holders of %s: %v", name, holders)
			s.counts["holders of locks"] += len(holders)
		}
	}
}

// lostItsAPI is how Tekton itself fails a task whose Pod or request it was making when a server died.
var lostItsAPI = regexp.MustCompile(`connection refused|connection reset|unexpected EOF|http2: |apiserver not ready|is forbidden: User`)

// auditWork checks promise 2: each task of a run that nobody stopped succeeds exactly once.
func (s *soaker) auditWork() {
	last := map[types.UID]audit.Pod{}
	for _, meter := range s.meters {
		for _, pod := range meter.Pods() {
			last[pod.UID] = pod
		}
	}
	succeeded, byTaskRun := map[string]int{}, map[string]int{}
	for pod := range maps.Values(last) {
		s.counts["Pods"]++
		if withdrawn(pod) {
			s.counts["interrupted Pods"]++
		} else if pod.Task() != "" && pod.Status.Phase == corev1.PodSucceeded {
			succeeded[pod.Run()]++
			byTaskRun[pod.Labels[pipeline.TaskRunLabelKey]]++
		}
	}
	gomega.Expect(byTaskRun).To(gomega.HaveEach(1), "promise 2: a finished task ran again")
	var runs tektonv1.PipelineRunList
	must(s.List(ctx, &runs, client.InNamespace(s.name)))
	for _, run := range runs.Items {
		if !s.cancelled[run.Name].IsZero() || !s.deleted[run.Name].IsZero() {
			continue
		}
		if by := run.Annotations[tekton.SupersededByAnnotation]; by != "" {
			gomega.Expect(s.keys[by]).To(gomega.And(gomega.Not(gomega.BeEmpty()), gomega.Equal(s.keys[run.Name])), "%s was superseded by %s", run.Name, by)
			gomega.Expect(runs.Items).NotTo(gomega.ContainElement(gomega.Satisfy(func(other tektonv1.PipelineRun) bool {
				return other.Name == by && other.CreationTimestamp.Before(&run.CreationTimestamp)
			})), "%s was superseded by an older run", run.Name)
			s.counts["superseded runs"]++
			continue
		}
		condition := run.Status.GetCondition(apis.ConditionSucceeded)
		messages, err := s.kubectl("get", "taskruns", "-l", pipeline.PipelineRunLabelKey+"="+run.Name, "-o", "jsonpath={..conditions[*].message}")
		must(err)
		if messages += condition.Message; condition.IsFalse() && lostItsAPI.MatchString(messages) {
			s.counts["runs that Tekton failed as a server died"]++
			continue
		}
		gomega.Expect(condition.IsTrue()).To(gomega.BeTrue(), "promise 2: %s: %s", run.Name, messages)
		gomega.Expect(succeeded[run.Name]).To(gomega.Equal(s.pods[run.Name]), "promise 2: the Pods of %s", run.Name)
		s.counts["runs that succeeded"]++
	}
}

// auditOutages checks the rest of promise 3.
func (s *soaker) auditOutages() {
	for _, meter := range s.meters {
		for _, pod := range meter.Pods() {
			for _, outage := range s.outages {
				started := pod.Run() != "" && pod.Schedulable.After(outage[0]) && pod.Schedulable.Before(outage[1])
				gomega.Expect(started).To(gomega.BeFalse(), "promise 3: %s started while no manager ran", pod.Name)
			}
		}
	}
}

func (s *soaker) auditLeftovers() {
	eventually := func(check func(g gomega.Gomega)) {
		gomega.EventuallyWithOffset(1, func(g gomega.Gomega) { s.revive(); check(g) }).WithTimeout(longTimeout).WithPolling(time.Second).Should(gomega.Succeed())
	}
	eventually(func(g gomega.Gomega) {
		var pods corev1.PodList
		var taskRuns tektonv1.TaskRunList
		var queues kueue.ClusterQueueList
		must(s.List(ctx, &pods, client.InNamespace(s.name)))
		must(s.List(ctx, &taskRuns, client.InNamespace(s.name)))
		must(s.List(ctx, &queues))
		for i := range pods.Items {
			g.Expect(plan.IsGated(&pods.Items[i]) || plan.IsLive(&pods.Items[i])).To(gomega.BeFalse(), "Pod %s is left", pods.Items[i].Name)
		}
		for _, taskRun := range taskRuns.Items {
			g.Expect(taskRun.IsDone()).To(gomega.BeTrue(), "TaskRun %s is left", taskRun.Name)
		}
		for _, wl := range s.workloads() {
			g.Expect(workloadfinish.IsFinished(&wl) && len(wl.Finalizers) == 0).To(gomega.BeTrue(), "Workload %s is left", wl.Name)
		}
		for _, queue := range queues.Items {
			g.Expect([]int32{queue.Status.PendingWorkloads, queue.Status.ReservingWorkloads, queue.Status.AdmittedWorkloads}).To(gomega.HaveEach(gomega.BeZero()))
			for _, usage := range queue.Status.FlavorsReservation[0].Resources {
				g.Expect(usage.Total.IsZero()).To(gomega.BeTrue(), "ClusterQueue %s still counts %s", queue.Name, usage.Name)
			}
		}
	})
	// A finished run keeps its Workload and its requests until it is deleted.
	for _, kind := range []client.Object{&tektonv1.PipelineRun{}, &batchv1.Job{}} {
		must(s.DeleteAllOf(ctx, kind, client.InNamespace(s.name), client.PropagationPolicy(metav1.DeletePropagationBackground)))
	}
	eventually(func(g gomega.Gomega) {
		for _, list := range []client.ObjectList{&kueue.WorkloadList{}, &resolutionv1beta1.ResolutionRequestList{}, &tektonv1.PipelineRunList{}, &tektonv1.TaskRunList{}, &corev1.PodList{}} {
			must(s.List(ctx, list, client.InNamespace(s.name)))
			g.Expect(meta.LenList(list)).To(gomega.BeZero(), "a %T is not empty", list)
		}
	})
}
