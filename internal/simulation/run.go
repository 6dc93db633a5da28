package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	"sigs.k8s.io/kueue/fork/pkg/controller/topup"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/fork/pkg/scheduler/claims"
	"sigs.k8s.io/kueue/pkg/podset"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
	"sigs.k8s.io/kueue/pkg/workload"
	workloadevict "sigs.k8s.io/kueue/pkg/workload/evict"
)

// run plays the reconciler of a PipelineRun, and the job framework.
type run struct {
	*pipeline
	// idleSince is when the plan first had quota to mark as idle, which the reconciler puts off for a second.
	idleSince time.Duration
}

func newRun(w *world, record *Record) *run {
	r := &run{pipeline: newPipeline(w, record), idleSince: Never}
	podSets := []kueue.PodSet{podSetOf("pipelinerun", 1, record.Requests)}
	podSets[0].PodsPerMember = new(int32(0))
	var tasks []sizing.Task
	for _, task := range record.Tasks {
		podSets, tasks = append(podSets, podSetOf(task.Name, task.Pods, task.Requests)), append(tasks, sizing.Task{PipelineTask: &tektonv1.PipelineTask{Name: task.Name, RunAfter: task.After}})
		if task.Interruptible {
			r.state.Settings.Interruptible = append(r.state.Settings.Interruptible, task.Name)
		}
	}
	sizing.Reserve(podSets, tasks, record.Reservation)
	if record.Reservation == tekton.RunOnly {
		podSets = podSets[:taskquota.FirstTask]
	}
	s := &r.state
	s.Reservation, s.Graph, s.ShortestFirst, s.Durations = record.Reservation, sizing.Graph(tasks), w.shortestFirst, w.history.Of(r.key(), w.clock.Now())
	r.declare()
	r.observePause()
	r.observeQueue(nil)
	s.Sized = podSets
	sized := plan.Size(s)
	s.Sized = nil
	wl := workloadOf(&record.Work, sized.PodSets)
	wl.Annotations, wl.OwnerReferences = sized.Mark(nil), []metav1.OwnerReference{{Name: r.Name, UID: s.Run.UID, Controller: new(true)}}
	if sized.Pace != nil {
		w.invalid = cmp.Or(w.invalid, hints.SetPace(wl, sized.Pace))
	}
	wl.Spec.OwnTopUps, wl.Spec.FinalRequests = new(true), new(true)
	if record.Parent != nil {
		wl.Spec.QueuedAt = hints.QueuedAt(w.workloads[record.Parent.Name])
	} else if sized.Delay > 0 {
		wl.Spec.QueuedAt = new(metav1.NewTime(w.clock.Now().Add(sized.Delay)))
		metav1.SetMetaDataAnnotation(&wl.ObjectMeta, hints.OwnPlaceAnnotation, "true")
	}
	w.create(wl)
	return r
}

func (r *run) key() forecast.Key { return forecast.Key{Pipeline: cmp.Or(r.Pipeline, r.Name)} }

func (r *run) observeQueue(admission *kueue.Admission) {
	var name kueue.ClusterQueueReference
	if local := r.localQueues[r.Queue]; admission != nil {
		name = admission.ClusterQueue
	} else if local != nil {
		name = local.Spec.ClusterQueue
	}
	queue := r.clusterQueues[string(name)]
	r.state.WantsSlot = queue != nil && diagnosis.Covers(queue, tekton.RunResource) && r.Parent == nil
	r.state.CountsPods = queue != nil && diagnosis.Covers(queue, corev1.ResourcePods)
	if r.state.FirstFlavors = nil; queue != nil {
		r.state.FirstFlavors = plan.FirstFlavors(queue)
	}
}

func (r *run) observe(ctx context.Context) (err error) {
	s, wl := &r.state, r.workloads[r.Name]
	s.Now, s.Workload, s.TopUps, s.Placements, s.Queue, s.Demand = r.clock.Now(), wl, nil, nil, nil, r.queues.Demands.Of(client.ObjectKeyFromObject(wl))
	s.Durations, s.OthersWait = r.history.Of(r.key(), s.Now), r.Reservation == tekton.Paced && plan.Admitted(wl) && claims.WaitsAhead(r.queues.Continuing(), wl)
	r.observeQueue(wl.Status.Admission)
	for _, name := range r.topUps {
		if topUp := r.workloads[name]; topUp != nil {
			s.TopUps = append(s.TopUps, *topUp)
		}
	}
	for i := 0; plan.Admitted(wl) && i < len(wl.Spec.PodSets); i++ {
		assignment := &wl.Status.Admission.PodSetAssignments[i]
		s.Placements = append(s.Placements, podset.PodSetInfo{Name: assignment.Name, Count: *assignment.Count, NodeSelector: map[string]string{poolLabel: string(assignment.Flavors[corev1.ResourceCPU])}})
	}
	if s.MovedTo, err = topup.MovedTo(ctx, r.store, wl); err == nil && plan.NeedsQueue(s) {
		s.Queue, err = diagnosis.ReadQueue(ctx, r.store, namespace, wl.Spec.QueueName)
	}
	return err
}

func (r *run) step(ctx context.Context) (time.Duration, error) {
	r.endIfSuperseded()
	due := sooner(r.advance(), r.observePause())
	if err := errors.Join(r.observe(ctx), r.askForLocks()); err != nil {
		return Never, err
	}
	if err := r.checkQuota(); err != nil {
		return Never, err
	}
	p := plan.Decide(&r.state)
	if p.Stuck != "" || len(p.Cancel) > 0 {
		return Never, fmt.Errorf("the plan cancels %d TaskRuns, and is stuck with %q", len(p.Cancel), p.Stuck)
	}
	if wl := r.state.Workload; p.MeanPods != nil {
		r.queues.Estimates.Set(wl, p.MeanPods)
	} else {
		r.queues.Estimates.Forget(wl.UID)
	}
	for _, topUp := range p.Drop {
		r.remove(topUp.Name)
	}
	for _, topUp := range p.Ask {
		if r.create(topUp); !slices.Contains(r.topUps, topUp.Name) {
			r.topUps = append(r.topUps, topUp.Name)
		}
		r.TopUps++
	}
	if r.apply(&p) {
		due = r.now
	}
	if p.Admission == nil || !p.AdmissionCanWait {
		r.idleSince = Never
	} else if r.idleSince = sooner(r.idleSince, r.now); r.idleSince == r.now {
		p.Admission, due = nil, sooner(due, r.now+time.Second)
	}
	if r.syncWorkload(&p); p.RecheckAfter > 0 {
		due = sooner(due, r.now+(p.RecheckAfter+time.Second-1).Truncate(time.Second))
	}
	return due, nil
}

// checkQuota compares the Pods with what the Workload holds.
func (r *run) checkQuota() error {
	var used corev1.ResourceList
	for i := range r.state.TaskPods {
		if pod := &r.state.TaskPods[i]; plan.IsLive(pod) && r.Reservation != tekton.RunOnly {
			used = utilresource.MergeResourceListKeepSum(used, pod.Spec.Containers[0].Resources.Requests)
		}
	}
	for name, amount := range used {
		if held := elastic.Held(r.state.Workload)[name]; amount.Cmp(held) > 0 {
			return fmt.Errorf("its Pods use %s of %s, and it holds %s", &amount, name, &held)
		}
	}
	return nil
}

// syncWorkload makes the next write that the reconciler or the job framework would.
func (r *run) syncWorkload(p *plan.Plan) {
	wl := r.state.Workload
	reserved, evicted := workload.HasQuotaReservation(wl), workloadevict.IsEvicted(wl)
	unset := func(reason string) func(*kueue.Workload) {
		return func(wl *kueue.Workload) { workload.UnsetQuotaReservationWithCondition(wl, reason, "", r.clock.Now()) }
	}
	switch marked := p.Mark(wl.Annotations); {
	case !p.Ended && !maps.Equal(marked, wl.Annotations):
		r.update(wl, func(wl *kueue.Workload) { wl.Annotations = marked })
	case p.Admission != nil:
		r.update(wl, func(wl *kueue.Workload) { wl.Status.Admission = p.Admission })
	case p.Ended:
		r.Ended = r.now
		r.desk.Leave(namespace, func(party *locks.Party) bool { return party.Name == r.Name })
		r.history.Learn(new(plan.LessonOf(&r.state, r.key())))
		if r.remove(r.Name); r.Parent != nil {
			r.wake(r.Parent.Name)
		}
	case (!reserved || p.WriteInitialCounts) && !equality.Semantic.DeepEqual(wl.Spec.PodSets, p.PodSets):
		r.update(wl, func(wl *kueue.Workload) {
			if !reserved {
				plan.MarkResize(wl)
			}
			wl.Generation, wl.Spec.PodSets = wl.Generation+1, p.PodSets
		})
	case reserved && !evicted && !p.Active && p.Resize != "":
		r.Pauses++
		r.update(wl, unset(kueue.WorkloadOnHold))
	case !workload.ReclaimablePodsAreEqual(wl.Status.ReclaimablePods, p.Reclaimable):
		r.update(wl, func(wl *kueue.Workload) { wl.Status.ReclaimablePods = p.Reclaimable })
	case reserved && evicted && !p.Active:
		r.clearAdmission(wl, r.Record)
	case workload.IsOnHold(wl) && !p.StaysOnHold && p.Held == "":
		r.update(wl, unset(kueue.WorkloadQuotaReservedReasonPendingEvaluation))
	}
}
