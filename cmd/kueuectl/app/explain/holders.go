package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/pkg/elastic"
	"sigs.k8s.io/kueue/pkg/util/priority"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// Holder is a run or job that holds quota which the explained run could use.
type Holder struct {
	// Name is as in "PipelineRun team/build-1".
	Name         string              `json:"name"`
	ClusterQueue string              `json:"clusterQueue"`
	Priority     int32               `json:"priority"`
	Holds        corev1.ResourceList `json:"holds"`
}

// readHolders returns those of the run's ClusterQueue and of the others in its cohort, largest first. It reports whether it could look beyond the namespace.
func (r *reader) readHolders(ctx context.Context, f *facts, own string) (holders []Holder, seesAll bool) {
	queues := []string{own}
	for i := 0; f.queue != nil && i < len(f.queue.ClusterQueues); i++ {
		if other := &f.queue.ClusterQueues[i]; other.Name != own && other.Spec.CohortName == f.queue.Cluster.Spec.CohortName && other.Status.ReservingWorkloads > 0 {
			queues = append(queues, other.Name)
		}
	}
	var admitted []kueue.Workload
	for _, queue := range queues {
		var list kueue.WorkloadList
		err := r.List(ctx, &list, client.MatchingFields{"status.admission.clusterQueue": queue})
		if seesAll = err == nil && own != ""; seesAll {
			admitted = append(admitted, list.Items...)
			continue
		} else if !apierrors.IsForbidden(err) {
			r.optional("the Workloads of other namespaces", err)
		}
		admitted = nil
		for _, wl := range r.workloads {
			if admission := wl.Status.Admission; admission != nil && (slices.Contains(queues, string(admission.ClusterQueue)) || wl.Spec.QueueName == f.workload.Spec.QueueName) {
				admitted = append(append(admitted, *wl), r.topUps[wl.UID]...)
			}
		}
		break
	}
	return holdersOf(admitted), seesAll
}

func holdersOf(workloads []kueue.Workload) (holders []Holder) {
	byUID := map[types.UID]*kueue.Workload{}
	for i := range workloads {
		byUID[workloads[i].UID] = &workloads[i]
	}
	places := map[string]int{}
	for i := range workloads {
		wl, name := &workloads[i], elastic.Describe(&workloads[i])
		if parent := elastic.ParentOf(wl); parent != nil && byUID[parent.UID] != nil && elastic.Folded(wl, byUID[parent.UID]) {
			continue
		}
		if held := elastic.Held(wl); !workloadfinish.IsFinished(wl) && runclient.Resources(held) != none {
			if _, found := places[name]; !found {
				places[name], holders = len(holders), append(holders, Holder{Name: name, ClusterQueue: string(wl.Status.Admission.ClusterQueue), Priority: priority.Priority(wl)})
			}
			holders[places[name]].Holds = utilresource.MergeResourceListKeepSum(holders[places[name]].Holds, held)
		}
	}
	slices.SortFunc(holders, func(a, b Holder) int { return cmp.Or(b.Holds.Cpu().Cmp(*a.Holds.Cpu()), cmp.Compare(a.Name, b.Name)) })
	return holders
}

// holderLines returns the largest holders, one on each line.
func (e *Explanation) holderLines() (lines []string) {
	const most = 5
	for _, h := range e.Holders[:min(most, len(e.Holders))] {
		line := fmt.Sprintf("%s: %s, priority %d", h.Name, runclient.Resources(h.Holds), h.Priority)
		if e.ClusterQueue != "" && h.ClusterQueue != e.ClusterQueue {
			line += ", in ClusterQueue " + h.ClusterQueue
		}
		lines = append(lines, line)
	}
	if len(e.Holders) > most {
		lines = append(lines, fmt.Sprintf("and %d more, which -o yaml lists", len(e.Holders)-most))
	}
	if e.HoldersHidden {
		lines = append(lines, "(you may not see the Workloads of other namespaces)")
	}
	return lines
}
