package ray

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/onsi/gomega"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	rayutils "github.com/ray-project/kuberay/ray-operator/controllers/ray/utils"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	elasticapi "sigs.k8s.io/kueue/fork/apis/elastic"
	"sigs.k8s.io/kueue/fork/pkg/elastic/jobsize"
)

var now = time.Unix(1e9, 0)

// worker has been ready for so many seconds.
func worker(name string, age int, changes ...func(*corev1.Pod)) corev1.Pod {
	pod := corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{rayutils.RayNodeGroupLabelKey: "g", rayutils.RayNodeTypeLabelKey: string(rayv1.WorkerNode)}},
		Spec:       corev1.PodSpec{NodeName: "node"},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(now.Add(-time.Duration(age) * time.Second))},
		}},
	}
	for _, change := range changes {
		change(&pod)
	}
	return pod
}

func notReady(pod *corev1.Pod)    { pod.Status.Conditions = nil }
func terminating(pod *corev1.Pod) { pod.DeletionTimestamp = &metav1.Time{Time: now} }
func gated(pod *corev1.Pod)       { pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "gate"}} }
func labelled(key, value string) func(*corev1.Pod) {
	return func(pod *corev1.Pod) { pod.Labels[key] = value }
}

func TestSurplus(t *testing.T) {
	inReplica := func(name string) func(*corev1.Pod) { return labelled(rayutils.RayWorkerReplicaNameKey, name) }
	for name, tc := range map[string]struct {
		replicas, hosts int32
		named, want     []string
		pods            []corev1.Pod
	}{
		"none":              {replicas: 2, pods: []corev1.Pod{worker("a", 1), worker("b", 1, notReady)}},
		"the youngest":      {replicas: 1, pods: []corev1.Pod{worker("a", 2), worker("b", 9), worker("c", 1)}, want: []string{"a", "c"}},
		"not ready":         {replicas: 1, pods: []corev1.Pod{worker("a", 1), worker("b", 9, notReady)}, want: []string{"b"}},
		"gated":             {replicas: 1, pods: []corev1.Pod{worker("a", 1, notReady), worker("b", 9, notReady, gated)}, want: []string{"b"}},
		"already stopping":  {replicas: 1, pods: []corev1.Pod{worker("a", 1, notReady), worker("b", 9, terminating)}, want: []string{"b"}},
		"a choice stands":   {replicas: 1, named: []string{"b"}, pods: []corev1.Pod{worker("a", 1, notReady), worker("b", 9)}, want: []string{"b"}},
		"and is not undone": {replicas: 2, named: []string{"b", "a"}, pods: []corev1.Pod{worker("a", 1), worker("b", 9)}, want: []string{"b", "a"}},
		"until it is gone":  {replicas: 1, named: []string{"b"}, pods: []corev1.Pod{worker("a", 1)}},
		"other Pods":        {pods: []corev1.Pod{worker("a", 1, labelled(rayutils.RayNodeGroupLabelKey, "h")), worker("b", 1, labelled(rayutils.RayNodeTypeLabelKey, "head"))}},
		"whole replicas": {
			replicas: 1, hosts: 2, want: []string{"a1", "a2"},
			pods: []corev1.Pod{worker("a1", 9, inReplica("a")), worker("a2", 9, inReplica("a"), notReady), worker("b1", 1, inReplica("b")), worker("b2", 1, inReplica("b"))},
		},
	} {
		group := &rayv1.WorkerGroupSpec{GroupName: "g", Replicas: &tc.replicas, NumOfHosts: tc.hosts, ScaleStrategy: rayv1.ScaleStrategy{WorkersToDelete: tc.named}}
		gomega.NewWithT(t).Expect(surplus(group, tc.pods)).To(gomega.Equal(tc.want), name)
	}
}

func TestNoMoreStopThanMust(t *testing.T) {
	g, random := gomega.NewWithT(t), rand.New(rand.NewPCG(1, 0))
	for range 200 {
		var pods []corev1.Pod
		for i := range 10 {
			pods = append(pods, worker(fmt.Sprint(i), random.IntN(5)))
		}
		group, stopped := &rayv1.WorkerGroupSpec{GroupName: "g", Replicas: new(int32(10))}, map[string]bool{}
		for range 20 {
			*group.Replicas = max(0, *group.Replicas-random.Int32N(2))
			group.ScaleStrategy.WorkersToDelete = surplus(group, pods)
			for _, name := range group.ScaleStrategy.WorkersToDelete {
				stopped[name] = true
			}
			g.Expect(stopped).To(gomega.HaveLen(10 - int(*group.Replicas)))
			if pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return stopped[pod.Name] && random.IntN(3) == 0 }); len(pods) > 0 {
				notReady(&pods[random.IntN(len(pods))])
			}
		}
	}
}

func TestAResizeKeepsTheClusterAndCanBeUndone(t *testing.T) {
	g := gomega.NewWithT(t)
	for _, ceiling := range []int32{0, 9, math.MaxInt32} {
		service := &rayv1.RayService{Spec: rayv1.RayServiceSpec{RayClusterSpec: rayv1.RayClusterSpec{
			EnableInTreeAutoscaling: new(ceiling > 0), WorkerGroupSpecs: []rayv1.WorkerGroupSpec{{GroupName: "G", Replicas: new(int32(4)), MaxReplicas: new(max(4, ceiling)), NumOfHosts: 2}},
		}}}
		original := service.Spec.RayClusterSpec.DeepCopy()
		g.Expect(jobsize.Resize(Of(service), map[kueue.PodSetReference]int32{"g": 5}, now)).To(gomega.BeTrue())
		g.Expect(rayutils.GetWorkerGroupDesiredReplicas(service.Spec.RayClusterSpec.WorkerGroupSpecs[0])).To(gomega.BeEquivalentTo(4))
		hash, err := rayutils.GenerateHashWithoutReplicasAndWorkersToDelete(*original)
		g.Expect(err).NotTo(gomega.HaveOccurred())
		g.Expect(rayutils.GenerateHashWithoutReplicasAndWorkersToDelete(service.Spec.RayClusterSpec)).To(gomega.Equal(hash))
		jobsize.Resize(Of(service), nil, now)
		g.Expect(&service.Spec.RayClusterSpec).To(gomega.Equal(original))
	}
	g.Expect(Of(&rayv1.RayJob{}).CheckDownscale()).To(gomega.MatchError(gomega.ContainSubstring("clusterSelector")))
}

func shrinkableJob(autoscaled bool) *rayv1.RayJob {
	return &rayv1.RayJob{Spec: rayv1.RayJobSpec{RayClusterSpec: &rayv1.RayClusterSpec{
		EnableInTreeAutoscaling: &autoscaled,
		WorkerGroupSpecs:        []rayv1.WorkerGroupSpec{{GroupName: "g", Replicas: new(int32(8)), MinReplicas: new(int32(4)), MaxReplicas: new(int32(8))}},
	}}}
}

func TestEditsWhileShrunk(t *testing.T) {
	type group = rayv1.WorkerGroupSpec
	resize := func(pods int32) func(*rayv1.RayJob, *group) {
		return func(job *rayv1.RayJob, _ *group) {
			jobsize.Resize(Of(job), map[kueue.PodSetReference]int32{"g": pods}, now)
		}
	}
	for name, tc := range map[string]struct {
		autoscaled bool
		edit       func(*rayv1.RayJob, *group)
		refused    string
	}{
		"the size":             {edit: func(_ *rayv1.RayJob, g *group) { *g.Replicas = 8 }, refused: "workerGroupSpecs[0].replicas"},
		"the ceiling":          {autoscaled: true, edit: func(_ *rayv1.RayJob, g *group) { *g.MaxReplicas = 8 }, refused: "workerGroupSpecs[0].maxReplicas"},
		"a floor above":        {edit: func(_ *rayv1.RayJob, g *group) { *g.MinReplicas = 7 }, refused: "workerGroupSpecs[0].minReplicas"},
		"one above a ceiling":  {autoscaled: true, edit: func(_ *rayv1.RayJob, g *group) { *g.MinReplicas = 7 }, refused: "workerGroupSpecs[0].minReplicas"},
		"a floor that fits":    {edit: func(_ *rayv1.RayJob, g *group) { *g.MinReplicas = 6 }},
		"the record":           {edit: func(job *rayv1.RayJob, _ *group) { job.Annotations = nil }, refused: elasticapi.ShrunkAnnotation},
		"the autoscaler's own": {autoscaled: true, edit: func(_ *rayv1.RayJob, g *group) { *g.Replicas = 5 }},
		"a further shrink":     {edit: resize(5)},
		"a restore":            {edit: resize(8)},
	} {
		old := shrinkableJob(tc.autoscaled)
		resize(6)(old, nil)
		job := old.DeepCopy()
		tc.edit(job, &job.Spec.RayClusterSpec.WorkerGroupSpecs[0])
		want := gomega.BeEmpty()
		if tc.refused != "" {
			want = gomega.ConsistOf(gomega.HaveField("Field", gomega.ContainSubstring(tc.refused)))
		}
		gomega.NewWithT(t).Expect(jobsize.ValidateUpdate(Of(old), Of(job))).To(want, name)
	}
}

func TestAResizeStopsAtMinReplicas(t *testing.T) {
	for _, autoscaled := range []bool{false, true} {
		job := Of(shrinkableJob(autoscaled))
		jobsize.Resize(job, map[kueue.PodSetReference]int32{"g": 2}, now)
		gomega.NewWithT(t).Expect(jobsize.Pods(job)).To(gomega.BeEquivalentTo(4))
	}
}
