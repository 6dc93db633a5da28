package simulate

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/ptr"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/internal/files"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/internal/replay"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// This file reads the queues, and says which of them a run is for.

// input is all that was read.
type input struct {
	records
	files.Settings
	tekton      *config.Config
	queues      replay.Queues
	localQueues []kueue.LocalQueue
	priorities  map[string]int64
}

func decodeInto[T any](list *[]T, object manifest.Object, warn files.Warn) error {
	var decoded T
	err := files.Decode(object, &decoded, warn)
	*list = append(*list, decoded)
	return err
}

// readOthers decodes the objects that are not Tekton's.
func (in *input) readOthers(warn files.Warn) error {
	// They were read on several goroutines.
	name := func(object manifest.Object) string {
		return object.GetKind() + "/" + object.GetNamespace() + "/" + object.GetName()
	}
	slices.SortFunc(in.others, func(a, b manifest.Object) int {
		return cmp.Or(cmp.Compare(name(a), name(b)), cmp.Compare(b.File, a.File))
	})
	var classes []kueue.WorkloadPriorityClass
	for i, object := range in.others {
		var err error
		switch kind := object.GroupVersionKind(); {
		case kind.Group != kueue.SchemeGroupVersion.Group:
			err = in.Read(object, warn)
		case i > 0 && name(object) == name(in.others[i-1]):
			warn("%s: %s %s is passed over, because %s has it too", object.File, kind.Kind, object.GetName(), in.others[i-1].File)
		case kind.Kind == "ClusterQueue":
			// That is its name in v1beta1.
			if cohort, found, _ := unstructured.NestedString(object.Object, "spec", "cohort"); found {
				unstructured.RemoveNestedField(object.Object, "spec", "cohort")
				_ = unstructured.SetNestedField(object.Object, cohort, "spec", "cohortName")
			}
			delete(object.Object, "status")
			err = decodeInto(&in.queues.ClusterQueues, object, warn)
		case kind.Kind == "LocalQueue":
			delete(object.Object, "status")
			err = decodeInto(&in.localQueues, object, warn)
		case kind.Kind == "Cohort":
			err = decodeInto(&in.queues.Cohorts, object, warn)
		case kind.Kind == "ResourceFlavor":
			err = decodeInto(&in.queues.Flavors, object, warn)
		case kind.Kind == "WorkloadPriorityClass":
			err = decodeInto(&classes, object, warn)
		}
		if err != nil {
			return err
		}
	}
	for _, class := range classes {
		in.priorities[class.Name] = int64(class.Value)
	}
	configuration := in.Kueue()
	if in.queues.Resources = ptr.Deref(configuration.Resources, configapi.Resources{}); configuration.FairSharing != nil {
		warn("the replay has no fair sharing; borrowed quota goes by priority and age")
	}
	if !in.Policy().Elastic {
		warn("the Configuration leaves the feature gate PartialPreemption off, so every run reserves AllTasks")
	}
	for i := range in.queues.ClusterQueues {
		if queue := &in.queues.ClusterQueues[i]; ptr.Deref(queue.Spec.StopPolicy, kueue.None) != kueue.None || queue.Spec.NamespaceSelector != nil && queue.Spec.NamespaceSelector.Size() > 0 {
			warn("ClusterQueue %s is replayed as open to every namespace, whatever its stopPolicy and namespaceSelector say", queue.Name)
		}
	}
	if !in.hasQueues() {
		in.queues.Resources.QuotaCheckStrategy = new(configapi.QuotaCheckIgnoreUndeclared)
	}
	return nil
}

func (in *input) hasQueues() bool { return len(in.queues.ClusterQueues) > 0 }

// total returns the nominal quota of the queues and cohorts in the files.
func (in *input) total() (total corev1.ResourceList) {
	eachQuota(in.queues.ClusterQueues, in.queues.Cohorts, func(quota *kueue.ResourceQuota) {
		total = utilresource.MergeResourceListKeepSum(total, corev1.ResourceList{quota.Name: quota.NominalQuota})
	})
	return total
}

// checkQuota refuses what looks like a misspelt resource, and one that cannot be shared out among the queues in the files.
func (in *input) checkQuota(quota, demand corev1.ResourceList) error {
	for _, name := range slices.Sorted(maps.Keys(quota)) {
		if _, isRequested := demand[name]; !isRequested && !in.hasQueues() && !taskquota.IsCommon(name) && name != corev1.ResourcePods && name != tekton.RunResource {
			return fmt.Errorf("--quota: no task requests any %s, so correct that name; at their peak they request %s", name, runclient.Resources(demand))
		}
		if total := in.total()[name]; in.hasQueues() && total.IsZero() {
			return fmt.Errorf("--quota: the ClusterQueues in the files have no quota of %s; give them some, or leave it out", name)
		}
	}
	return nil
}

// queuesWith returns queues that have so much in all. Those in the files keep their shares, and their other resources.
func (in *input) queuesWith(quota corev1.ResourceList) *replay.Queues {
	queues := in.queues
	if !in.hasQueues() {
		queues.ClusterQueues = []kueue.ClusterQueue{queueWith(quota)}
		return &queues
	}
	queues.ClusterQueues = (&kueue.ClusterQueueList{Items: queues.ClusterQueues}).DeepCopy().Items
	queues.Cohorts = (&kueue.CohortList{Items: queues.Cohorts}).DeepCopy().Items
	total := in.total()
	eachQuota(queues.ClusterQueues, queues.Cohorts, func(given *kueue.ResourceQuota) {
		wanted, has := quota[given.Name], total[given.Name]
		for _, amount := range []*resource.Quantity{&given.NominalQuota, given.BorrowingLimit, given.LendingLimit} {
			if amount != nil && !wanted.IsZero() && wanted.Cmp(has) != 0 {
				*amount = times(given.Name, *amount, wanted.AsApproximateFloat64()/has.AsApproximateFloat64())
			}
		}
	})
	return &queues
}

// queueOf returns the ClusterQueue of a run, or "". Runs from before Kueue name no queue, so their namespace's only LocalQueue will do.
func (in *input) queueOf(namespace, named string) kueue.ClusterQueueReference {
	switch {
	case !in.hasQueues():
		return oneQueue
	case len(in.queues.ClusterQueues) == 1 && in.localQueues == nil:
		return kueue.ClusterQueueReference(in.queues.ClusterQueues[0].Name)
	}
	own := slices.DeleteFunc(slices.Clone(in.localQueues), func(local kueue.LocalQueue) bool { return !files.SameNamespace(local.Namespace, namespace) })
	name := cmp.Or(strings.TrimSpace(named), string(constants.DefaultLocalQueueName))
	at := slices.IndexFunc(own, func(local kueue.LocalQueue) bool { return local.Name == name })
	if at < 0 && len(own) == 1 {
		at = 0
	}
	if at < 0 || !slices.ContainsFunc(in.queues.ClusterQueues, func(queue kueue.ClusterQueue) bool { return queue.Name == string(own[at].Spec.ClusterQueue) }) {
		return ""
	}
	return own[at].Spec.ClusterQueue
}
