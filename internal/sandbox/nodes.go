package sandbox

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
)

// The node pools. A node's name is its pool and a number.
const (
	PoolLabel    = "sandbox.kueue.x-k8s.io/pool"
	OnDemandPool = "on-demand"
	SpotPool     = "spot"

	nodesPerPool = 2
	kwokName     = "kwok"
)

//go:embed stages.yaml
var stages string

// stopping is a query for a Pod that is deleted, or whose deadline is up.
const stopping = `(.metadata.deletionTimestamp != null or .status.startTime != null and .spec.activeDeadlineSeconds != null and (.status.startTime | fromdate) + .spec.activeDeadlineSeconds <= now + 1)`

// Pods that share an affinity assistant all go to one node, so each node is large by itself.
var nodeCapacity = corev1.ResourceList{
	corev1.ResourceCPU:              resource.MustParse("2000"),
	corev1.ResourceMemory:           resource.MustParse("16Ti"),
	corev1.ResourceEphemeralStorage: resource.MustParse("64Ti"),
	corev1.ResourcePods:             resource.MustParse("2500"),
	"nvidia.com/gpu":                resource.MustParse("100"),
	"devices.kubevirt.io/kvm":       resource.MustParse("100"),
	"devices.kubevirt.io/tun":       resource.MustParse("100"),
	"devices.kubevirt.io/vhost-net": resource.MustParse("100"),
}

func (s *Sandbox) startNodes(ctx context.Context) error {
	filled := strings.NewReplacer("STOPPING", stopping, "NOP_IMAGE", node.HelperImage("nop")).Replace(stages)
	if err := errors.Join(os.WriteFile(s.state("stages.yaml"), []byte(filled), 0o600), s.writeLogsConfig()); err != nil {
		return err
	}
	managed := "--manage-all-nodes"
	if s.RealNode {
		managed = "--manage-nodes-with-label-selector=" + PoolLabel
	}
	err := s.spawn(s.controlLoop("scheduler"), program{name: kwokName, path: s.binary("kwok"), args: []string{
		"--kubeconfig=" + s.Kubeconfig(), managed, "--cidr=10.244.0.1/16", "--config=stages.yaml",
		"--config=" + s.share("node-initialize.yaml"), "--config=" + s.share("pod-ready.yaml"), "--config=" + logsConfigFile,
		"--node-ip=127.0.0.1", "--node-port=" + s.port(kubeletPort), "--server-address=" + s.address(kubeletPort),
		"--tls-cert-file=" + servingCertFile, "--tls-private-key-file=" + servingKeyFile,
	}})
	if err != nil {
		return err
	}
	c, err := s.Client()
	if err != nil {
		return err
	}
	for _, pool := range []string{OnDemandPool, SpotPool} {
		for i := range nodesPerPool {
			name := fmt.Sprintf("%s-%d", pool, i+1)
			err := c.Create(ctx, &corev1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
					PoolLabel: pool, corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64",
				}},
				Spec:   corev1.NodeSpec{Unschedulable: s.RealNode},
				Status: corev1.NodeStatus{Capacity: nodeCapacity.DeepCopy(), Allocatable: nodeCapacity.DeepCopy()},
			})
			if err != nil {
				return err
			}
		}
	}
	return s.await(ctx, kwokName, func(ctx context.Context) error {
		var nodes corev1.NodeList
		if err := c.List(ctx, &nodes); err != nil {
			return err
		}
		for i := range nodes.Items {
			if err := checkReady(&nodes.Items[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func checkReady(object *corev1.Node) error {
	if !slices.ContainsFunc(object.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}) {
		return fmt.Errorf("node %s is not ready", object.Name)
	}
	return nil
}
