package plan

import (
	"testing"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func TestDefaultsStrandNothing(t *testing.T) {
	queueOf := func(cpu string, flavor *utiltestingapi.ResourceFlavorWrapper) *diagnosis.Queue {
		quota := utiltestingapi.MakeFlavorQuotas("a").Resource(corev1.ResourceCPU, cpu).Obj()
		return &diagnosis.Queue{Cluster: utiltestingapi.MakeClusterQueue("queue").ResourceGroup(*quota).Obj(), Flavors: []kueue.ResourceFlavor{*flavor.Obj()}}
	}
	plain := utiltestingapi.MakeResourceFlavor("a")
	tainted := utiltestingapi.MakeResourceFlavor("a").Taint(corev1.Taint{Key: "only-some", Effect: corev1.TaintEffectNoSchedule})
	for name, tc := range map[string]struct {
		queue       *diagnosis.Queue
		reservation tekton.Reservation
		want        string
	}{
		"only what the queue covers":           {queueOf("9", plain), tekton.Paced, "cpu=2"},
		"no more than fits beside the run":     {queueOf("2500m", plain), tekton.Paced, "cpu=1500m"},
		"a share where admission needs it all": {queueOf("6", plain), tekton.AllTasks, "cpu=1"},
		"none where no flavor takes the task":  {queueOf("9", tainted), tekton.Paced, ""},
		"none while the queue is missing":      {&diagnosis.Queue{}, tekton.Paced, ""},
	} {
		t.Run(name, func(t *testing.T) {
			g, free := gomega.NewWithT(t), *utiltestingapi.MakePodSet("free", 4).Obj()
			s := &State{
				Run: testingrun.MakePipelineRun("run", "ns").Obj(), Sized: []kueue.PodSet{podSet("pipelinerun", 1, "1"), free, podSet("sized", 1, "1")},
				Queue: tc.queue, Reservation: tc.reservation, DefaultTaskRequests: testingrun.Resources("cpu=2 memory=1Gi"),
			}
			g.Expect(NeedsQueue(s)).To(gomega.BeTrue())
			podSets := PodSets(s)
			g.Expect(diagnosis.Amounts(sizing.Requests(&podSets[1]))).To(gomega.Equal(diagnosis.Amounts(testingrun.Resources(tc.want))))
			g.Expect(podSets[2]).To(gomega.Equal(s.Sized[2]))

			s.Workload, s.Queue = &kueue.Workload{Spec: kueue.WorkloadSpec{PodSets: podSets}}, queueOf("100", plain)
			g.Expect(sizing.Requests(&PodSets(s)[1])).To(gomega.BeComparableTo(testingrun.Resources("cpu=2")), "a queued run follows its queue")
			s.Workload.Spec.PodSets = s.Sized
			g.Expect(PodSets(s)[1]).To(gomega.Equal(free), "a stored Workload that was charged no default stays as it is")
		})
	}
}
