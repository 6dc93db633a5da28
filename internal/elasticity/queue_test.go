package elasticity

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/pkg/features"
	utilslices "sigs.k8s.io/kueue/pkg/util/slices"
	utiltestingapi "sigs.k8s.io/kueue/pkg/util/testing/v1beta2"
)

func TestLetsCountsMove(t *testing.T) {
	features.SetFeatureGateDuringTest(t, features.TopologyAwareScheduling, true)
	flavors := []kueue.ResourceFlavor{*utiltestingapi.MakeResourceFlavor("plain").Obj(), *utiltestingapi.MakeResourceFlavor("racks").TopologyName("racks").Obj()}
	queue := func(flavors ...string) *utiltestingapi.ClusterQueueWrapper {
		return utiltestingapi.MakeClusterQueue("queue").ResourceGroup(utilslices.Map(flavors, func(name *string) kueue.FlavorQuotas {
			return *utiltestingapi.MakeFlavorQuotas(*name).Resource(corev1.ResourceCPU, "1").Obj()
		})...)
	}
	for name, tc := range map[string]struct {
		queue *utiltestingapi.ClusterQueueWrapper
		want  bool
	}{
		"a topology that the queue does not use": {queue("plain"), true},
		"a topology in one of its flavors":       {queue("plain", "racks"), false},
		"an admission check":                     {queue("plain").AdmissionChecks("check"), false},
	} {
		if got := QueueOf(tc.queue.Obj(), flavors).LetsCountsMove(&kueue.Workload{}); got != tc.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
