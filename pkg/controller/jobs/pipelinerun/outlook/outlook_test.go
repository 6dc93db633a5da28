package outlook

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/onsi/gomega"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/replay"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
	"sigs.k8s.io/kueue/pkg/workload"
)

var now = time.Unix(1e9, 0)

// runOf returns the Workload of a run whose task "b" follows "a". Each needs half the queue, and they are reserved together.
func runOf(name, pipelineName string) *utiltestingapi.WorkloadWrapper {
	graph := []forecast.Task{{Name: "a"}, {Name: "b", After: []string{"a"}}}
	wl := utiltestingapi.MakeWorkload(name, "ns").Queue("lq").Creation(now).
		Annotation(tekton.OutlineAnnotation, Outline(testingrun.MakePipelineRun(name, "ns").PipelineRef(pipelineName).Obj(), graph, nil)).
		PodSets(*utiltestingapi.MakePodSet("run", 1).Obj(), *utiltestingapi.MakePodSet("a", 1).Request(corev1.ResourceCPU, "1").Obj(), *utiltestingapi.MakePodSet("b", 1).Request(corev1.ResourceCPU, "1").Obj())
	wl.OwnerReferences = []metav1.OwnerReference{{Kind: "PipelineRun", Name: name, UID: types.UID(name), Controller: new(true)}}
	return wl
}

func admitted(wl *utiltestingapi.WorkloadWrapper) *kueue.Workload {
	admission := utiltestingapi.MakeAdmission("cq").Obj()
	admission.PodSetAssignments = nil
	for _, podSet := range wl.Spec.PodSets {
		assignment := utiltestingapi.MakePodSetAssignment(podSet.Name)
		if cpu := podSet.Template.Spec.Containers[0].Resources.Requests.Cpu(); !cpu.IsZero() {
			assignment.Assignment(corev1.ResourceCPU, "any", cpu.String())
		}
		admission.PodSetAssignments = append(admission.PodSetAssignments, assignment.Obj())
	}
	return wl.ReserveQuotaAt(admission, now).Obj()
}

func TestExpect(t *testing.T) {
	stuck := metav1.Condition{Type: tekton.WaitingCondition, Status: metav1.ConditionTrue, Reason: "TooLarge"}
	delegating := runOf("next", "known").Obj()
	delegating.Spec.PodSets[2].Count = 0
	for name, tc := range map[string]struct {
		started *kueue.Workload
		elapsed time.Duration
		line    []*kueue.Workload
		strict  bool
		want    map[string]string
	}{
		"a line": {
			started: admitted(runOf("first", "known")), elapsed: 40 * time.Second, line: []*kueue.Workload{runOf("next", "known").Obj(), runOf("last", "new").Obj()},
			want: map[string]string{"first": "- 260", "next": "260 560", "last": "560 - NoHistory"},
		},
		"a task that is overdue": {started: admitted(runOf("first", "known")), elapsed: 500 * time.Second, want: map[string]string{"first": "- 250"}},
		"behind a new pipeline": {
			started: admitted(runOf("first", "new")), line: []*kueue.Workload{runOf("next", "known").Obj()}, want: map[string]string{"first": "- - NoHistory", "next": "- - NoHistory"},
		},
		"behind a Job": {
			started: admitted(utiltestingapi.MakeWorkload("job", "ns").Request(corev1.ResourceCPU, "1")), line: []*kueue.Workload{runOf("next", "known").Obj()},
			want: map[string]string{"next": "- - OtherWork"},
		},
		"a custom task": {line: []*kueue.Workload{delegating}, want: map[string]string{"next": "0 - DelegatedTask"}},
		"a head that waits for a Job": {
			started: admitted(utiltestingapi.MakeWorkload("job", "ns").Request(corev1.ResourceCPU, "1")), line: []*kueue.Workload{runOf("head", "known").Obj(), delegating}, strict: true,
			want: map[string]string{"head": "- - OtherWork", "next": "- - OtherWork PipelineRun ns/head"},
		},
		"a head that is stuck": {
			line: []*kueue.Workload{runOf("head", "known").Condition(stuck).Obj(), runOf("next", "known").Obj()}, strict: true,
			want: map[string]string{"head": "- - NotInLine", "next": "- - OtherWork PipelineRun ns/head"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := gomega.NewWithT(t)
			queue := utiltestingapi.MakeClusterQueue("cq").ResourceGroup(*utiltestingapi.MakeFlavorQuotas("any").Resource(corev1.ResourceCPU, "2").Obj())
			cluster, err := replay.NewCluster(t.Context(), &replay.Queues{ClusterQueues: []kueue.ClusterQueue{*queue.Obj()}})
			g.Expect(err).NotTo(gomega.HaveOccurred())
			cluster.Start, cluster.Latency, cluster.StrictFIFO["cq"] = now, replay.Latency{}, tc.strict
			cluster.History[forecast.Key{Namespace: "ns", Pipeline: outlineOf(runOf("", "known").Obj()).Pipeline}] = forecast.Entry{Learned: now, Seconds: map[string]float64{"a": 100, "b": 200}}
			s := &state{Cluster: *cluster, pending: map[kueue.ClusterQueueReference][]*workload.Info{}, pods: map[types.UID][]*corev1.Pod{
				"first": {{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.NewTime(now.Add(-tc.elapsed)), Labels: map[string]string{pipeline.PipelineTaskLabelKey: "a"}}}},
			}}
			if cq := s.Snapshot.ClusterQueue("cq"); tc.started != nil {
				cq.Workloads[workload.Key(tc.started)] = workload.NewInfo(tc.started)
				cq.AddUsage(workload.NewInfo(tc.started).Usage())
			}
			for _, wl := range tc.line {
				s.pending["cq"] = append(s.pending["cq"], workload.NewInfo(wl))
			}
			got := map[string]string{}
			for name, expected := range expect(s)[types.NamespacedName{Namespace: "ns", Name: "lq"}] {
				var fields []any
				for _, at := range []*metav1.Time{expected.Start, expected.End} {
					if fields = append(fields, "-"); at != nil {
						fields[len(fields)-1] = at.Sub(now).Seconds()
					}
				}
				got[name] = strings.TrimSpace(fmt.Sprintln(append(fields, expected.Unknown, expected.Behind)...))
			}
			g.Expect(got).To(gomega.Equal(tc.want))
		})
	}
}
