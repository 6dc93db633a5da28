package outlook

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/replay"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	utilpodset "sigs.k8s.io/kueue/pkg/util/podset"
	"sigs.k8s.io/kueue/pkg/util/priority"
	"sigs.k8s.io/kueue/pkg/workload"
)

// longestLine is how many of a queue's waiting runs are forecast. It bounds what a request can cost the manager.
const longestLine = 2000

// state is all that a forecast depends on. Its Cluster is used up.
type state struct {
	replay.Cluster
	// pending has the line of each ClusterQueue, in order.
	pending map[kueue.ClusterQueueReference][]*workload.Info
	// pods is by the UID of their run.
	pods map[types.UID][]*corev1.Pod
}

// answers is by LocalQueue, and then by the name of the Workload.
type answers map[types.NamespacedName]map[string]tekton.Expectation

func (a answers) set(wl *kueue.Workload, expected tekton.Expectation) {
	queue := types.NamespacedName{Namespace: wl.Namespace, Name: string(wl.Spec.QueueName)}
	if a[queue] == nil {
		a[queue] = map[string]tekton.Expectation{}
	}
	a[queue][wl.Name] = expected
}

// candidate is a run that takes part in the replay.
type candidate struct {
	*workload.Info
	*outline
	queue    kueue.ClusterQueueReference
	known    forecast.Durations
	expected tekton.Expectation
	// startIsKnown says that most of the runs that it waits for have a history.
	startIsKnown bool
}

func expect(s *state) answers {
	all, candidates := answers{}, []*candidate(nil)
	queues := s.Snapshot.ClusterQueues()
	for _, name := range slices.Sorted(maps.Keys(queues)) {
		candidates = append(candidates, s.candidatesOf(name, all)...)
	}
	// A pipeline with no history is taken to have tasks of the usual length.
	var usual []time.Duration
	for _, c := range candidates {
		usual = slices.AppendSeq(usual, maps.Values(c.known))
	}
	slices.Sort(usual)
	shapes, runs := map[string]*replay.Shape{}, make([]replay.Run, len(candidates))
	for i, c := range candidates {
		runs[i] = s.runOf(c, append(usual, time.Minute)[len(usual)/2], shapes)
	}
	isBlocked := map[kueue.ClusterQueueReference]bool{}
	for i, outcome := range replay.Play(&s.Cluster, runs) {
		c, isQueued := candidates[i], !runs[i].Admitted
		// The replay passes over a run that cannot fit beside the Jobs. In a StrictFIFO queue, that run holds up all behind it.
		if isQueued && isBlocked[c.queue] {
			outcome = replay.Outcome{Started: replay.Never, Ended: replay.Never}
		} else if isQueued && outcome.Started == replay.Never {
			isBlocked[c.queue] = s.StrictFIFO[c.queue]
		}
		at := func(offset time.Duration) *metav1.Time {
			return new(metav1.NewTime(s.Start.Add(offset).Round(time.Second)))
		}
		if isQueued && outcome.Started != replay.Never && (c.startIsKnown || outcome.Started < 2*time.Second) {
			c.expected.Start = at(outcome.Started)
		}
		switch {
		case outcome.Ended == replay.Never:
			c.expected.Unknown = tekton.OtherWork
		case c.known == nil || isQueued && c.expected.Start == nil:
			c.expected.Unknown = tekton.NoHistory
		case c.delegates():
			c.expected.Unknown = tekton.DelegatedTask
		default:
			c.expected.End = at(outcome.Ended)
		}
		all.set(c.Obj, c.expected)
	}
	return all
}

// candidatesOf returns the queue's started runs and then its waiting ones. It takes the quota of the former out of the snapshot, and answers for runs that take no part.
func (s *state) candidatesOf(name kueue.ClusterQueueReference, all answers) (candidates []*candidate) {
	var withHistory int
	add := func(info *workload.Info, o *outline, expected tekton.Expectation) {
		known := s.History.Of(forecast.Key{Namespace: info.Obj.Namespace, Pipeline: o.Pipeline}, s.Start)
		// With nothing ahead in its own queue, a run waits for others of the cohort. Its own pipeline must then stand for theirs.
		startIsKnown := 2*withHistory >= len(candidates) && (withHistory > 0 || known != nil)
		if candidates = append(candidates, &candidate{Info: info, outline: o, queue: name, known: known, expected: expected, startIsKnown: startIsKnown}); known != nil {
			withHistory++
		}
	}
	cq := s.Snapshot.ClusterQueue(name)
	for _, key := range slices.Sorted(maps.Keys(cq.Workloads)) {
		info, owner := cq.Workloads[key], cq.Workloads[key]
		if parent := elastic.ParentOf(info.Obj); parent != nil {
			owner = cmp.Or(cq.Workloads[workload.NewReference(info.Obj.Namespace, parent.Name)], info)
		}
		if o := outlineOf(owner.Obj); o != nil {
			if cq.RemoveUsage(info.Usage()); owner == info {
				add(info, o, tekton.Expectation{})
			}
		} else if owner == info && elastic.OwnsTopUps(info.Obj) {
			all.set(info.Obj, tekton.Expectation{Unknown: tekton.NoHistory})
		}
	}
	line := s.pending[name]
	head := sync.OnceValue(func() string { return diagnosis.DescribeHead(line[0].Obj) })
	for i, info := range line {
		expected := tekton.Expectation{Position: int32(i + 1)}
		if s.StrictFIFO[name] && i > 0 && !elastic.Continues(info.Obj) {
			expected.Behind = head()
		}
		switch o := outlineOf(info.Obj); {
		case !elastic.OwnsTopUps(info.Obj) && o == nil:
			continue
		case i >= longestLine:
			expected.Unknown = tekton.FarBack
		case o == nil:
			expected.Unknown = tekton.NoHistory
		case isStuck(info.Obj):
			expected.Unknown = tekton.NotInLine
		case expected.Behind != "" && (outlineOf(line[0].Obj) == nil || isStuck(line[0].Obj)):
			expected.Unknown = tekton.OtherWork
		default:
			add(info, o, expected)
			continue
		}
		all.set(info.Obj, expected)
	}
	return candidates
}

func isStuck(wl *kueue.Workload) bool {
	wait, waits := diagnosis.Recorded(wl)
	return waits && !wait.Kind.Passes()
}

func (c *candidate) podSet(task string) *kueue.PodSet {
	return utilpodset.FindPodSetByName(taskquota.TaskPodSets(c.Obj.Spec.PodSets), kueue.PodSetReference(task))
}

// delegates reports whether the run has a task that runs elsewhere, for a time that is not learnt.
func (c *candidate) delegates() bool {
	for i, task := range c.Tasks {
		if podSet := c.podSet(task); podSet != nil && podSet.Count == 0 && !slices.Contains(c.Skipped, i) {
			return true
		}
	}
	return false
}

// runOf returns what is left of a run.
func (s *state) runOf(c *candidate, usual time.Duration, shapes map[string]*replay.Shape) replay.Run {
	wl := c.Obj
	key := fmt.Append(nil, wl.Annotations[tekton.OutlineAnnotation], hints.IsPaced(wl))
	for i := range wl.Spec.PodSets {
		podSet := &wl.Spec.PodSets[i]
		template, _ := podSet.Template.Spec.Marshal()
		key = append(fmt.Append(key, podSet.Count, ptr.Deref(podSet.InitialCount, -1)), template...)
	}
	if shapes[string(key)] == nil {
		shapes[string(key)] = &replay.Shape{Workload: wl, Graph: c.graph()}
	}
	run := replay.Run{
		Shape: shapes[string(key)], Queue: c.queue, Pipeline: forecast.Key{Namespace: wl.Namespace, Pipeline: c.Pipeline},
		Priority: priority.EffectivePriority(logr.Discard(), wl), Admitted: workload.HasQuotaReservation(wl), Since: s.Start.Sub(hints.QueuedAt(wl).Time), Tasks: make([]replay.Task, len(c.Tasks)),
	}
	var pods []*corev1.Pod
	if owner := metav1.GetControllerOfNoCopy(wl); owner != nil {
		pods = s.pods[owner.UID]
	}
	for i, name := range c.Tasks {
		duration, podSet := c.known[name], c.podSet(name)
		if c.known == nil {
			duration = usual
		}
		if podSet == nil || slices.Contains(c.Skipped, i) {
			continue
		}
		var succeeded int32
		task := &run.Tasks[i]
		for _, pod := range pods {
			switch released, _ := time.Parse(time.RFC3339, pod.Annotations[tekton.ReleasedAtAnnotation]); {
			case cmp.Or(pod.Labels[pipeline.PipelineTaskLabelKey], name) != name:
			case pod.Status.Phase == corev1.PodSucceeded:
				succeeded++
			case plan.UsesQuota(pod, s.Start):
				// One that is overdue is taken to need a tenth of its time so far.
				elapsed := s.Start.Sub(cmp.Or(released, pod.CreationTimestamp.Time))
				left := cmp.Or(duration, usual) - elapsed
				if left <= 0 {
					left = elapsed / 10
				}
				task.Pods, task.Running = append(task.Pods, left), task.Running+1
			}
		}
		// A task of a known pipeline that has no duration has never run to its end, and is most likely skipped.
		for due := int(min(elastic.Remaining(wl, podSet), podSet.Count-succeeded)); len(task.Pods) < due && duration > 0; {
			task.Pods = append(task.Pods, duration)
		}
	}
	return run
}
