// Package ray shrinks the worker groups of a RayCluster, a RayJob or a RayService. The head and the submitter never shrink.
package ray

import (
	"context"
	"errors"
	"math"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	rayutils "github.com/ray-project/kuberay/ray-operator/controllers/ray/utils"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/pkg/elastic/jobsize"
	"sigs.k8s.io/kueue/pkg/workloadslicing"
)

// Job is the cluster that one of the three kinds describes. It points into that object.
type Job struct {
	object client.Object
	// spec is nil for a RayJob that runs on another's cluster.
	spec *rayv1.RayClusterSpec
	path *field.Path
}

// Of takes a RayCluster, a RayJob or a RayService.
func Of(object client.Object) *Job {
	j := &Job{object: object, path: field.NewPath("spec")}
	switch object := object.(type) {
	case *rayv1.RayCluster:
		j.spec = &object.Spec
	case *rayv1.RayJob:
		j.spec, j.path = object.Spec.RayClusterSpec, j.path.Child("rayClusterSpec")
	case *rayv1.RayService:
		j.spec, j.path = &object.Spec.RayClusterSpec, j.path.Child("rayClusterConfig")
	}
	return j
}

// Clusters returns a RayCluster itself, or those that KubeRay has made for a RayJob or a RayService. A RayService has two during an upgrade.
func Clusters(ctx context.Context, c client.Reader, object client.Object) (clusters []jobsize.PodOwner, err error) {
	if _, isCluster := object.(*rayv1.RayCluster); isCluster {
		return []jobsize.PodOwner{cluster{Of(object)}}, nil
	}
	var list rayv1.RayClusterList
	err = c.List(ctx, &list, client.InNamespace(object.GetNamespace()), client.MatchingLabels{rayutils.RayOriginatedFromCRNameLabelKey: object.GetName()})
	for i := range list.Items {
		if metav1.IsControlledBy(&list.Items[i], object) {
			clusters = append(clusters, cluster{Of(&list.Items[i])})
		}
	}
	return clusters, err
}

func (j *Job) Object() client.Object { return j.object }

func (j *Job) isAutoscaled() bool { return ptr.Deref(j.spec.EnableInTreeAutoscaling, false) }

func hostsOf(group *rayv1.WorkerGroupSpec) int32 { return max(group.NumOfHosts, 1) }

func podsIn(group *rayv1.WorkerGroupSpec, replicas *int32, fallback int32) int32 {
	return int32(min(int64(ptr.Deref(replicas, fallback))*int64(hostsOf(group)), math.MaxInt32))
}

func replicasFor(group *rayv1.WorkerGroupSpec, pods int32) *int32 { return new(pods / hostsOf(group)) }

func (j *Job) group(name kueue.PodSetReference) *rayv1.WorkerGroupSpec {
	for i := range j.spec.WorkerGroupSpecs {
		if group := &j.spec.WorkerGroupSpecs[i]; kueue.NewPodSetReference(group.GroupName) == name {
			return group
		}
	}
	return nil
}

// ScalablePodSets returns the worker groups.
func (j *Job) ScalablePodSets() (podSets []jobsize.PodSet) {
	for i := 0; j.spec != nil && i < len(j.spec.WorkerGroupSpecs); i++ {
		group, path := &j.spec.WorkerGroupSpecs[i], j.path.Child("workerGroupSpecs").Index(i)
		// KubeRay keeps minReplicas whatever replicas says.
		floor := podsIn(group, group.MinReplicas, 0)
		podSet := jobsize.PodSet{
			Name: kueue.NewPodSetReference(group.GroupName), Pods: podsIn(group, group.Replicas, 1), Unit: hostsOf(group), DefaultMinCount: floor, LeastMinCount: floor,
			Annotations: group.Template.Annotations, Path: path.Child("template"), SizePath: path.Child("replicas"), FloorPath: path.Child("minReplicas"),
		}
		if j.isAutoscaled() {
			podSet.Wanted, podSet.Pods, podSet.SizePath = new(podSet.Pods), podsIn(group, group.MaxReplicas, math.MaxInt32), path.Child("maxReplicas")
		}
		podSets = append(podSets, podSet)
	}
	return podSets
}

// ScalePodSet sets replicas, or maxReplicas under an autoscaler. KubeRay replaces no cluster or Pod for a change of either.
func (j *Job) ScalePodSet(name kueue.PodSetReference, pods int32) {
	switch group := j.group(name); {
	case group == nil:
	case !j.isAutoscaled():
		group.Replicas = replicasFor(group, pods)
	case pods == math.MaxInt32:
		// That is the default, which stands for no ceiling.
		group.MaxReplicas = &pods
	default:
		group.MaxReplicas = replicasFor(group, pods)
	}
}

func (j *Job) CheckDownscale() error {
	switch {
	case j.spec == nil:
		return errors.New("a RayJob with a clusterSelector has no Pods of its own; put this annotation on the RayCluster")
	case j.isAutoscaled() && !workloadslicing.Enabled(j.object):
		return errors.New("without workload slices, the Ray autoscaler would undo a shrink; add the annotation " + workloadslicing.EnabledAnnotationKey + `: "true", or remove enableInTreeAutoscaling`)
	}
	return nil
}
