package replay

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/hints"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/internal/pace"
	"sigs.k8s.io/kueue/fork/internal/taskquota"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/scheduler/flavorassigner"
	"sigs.k8s.io/kueue/pkg/workload"
)

// This file works out, once for each shape and queue, what quota a run needs.

// grant is quota that has been taken, in each resource group.
type grant []resources.FlavorResourceQuantities

// need is the quota of one Pod. Pods of one size share one.
type need struct {
	cost map[corev1.ResourceName]int64
	// choices has, for each resource group that the Pod uses, its quota in each flavor that suits it.
	choices [][]resources.FlavorResourceQuantities
}

// size is a Shape in one queue.
type size struct {
	profile *pace.Profile
	info    *workload.Info
	isPaced bool
	// own is what the run keeps until it ends, and largest is a Pod of the task without room for which a paced run does not start.
	own, largest *need
	tasks        []taskSize
	// sponsor is the index of the task under whose reserved quota others may run, or -1.
	sponsor int
	// admission is the sum of own and of all that is reserved.
	admission map[corev1.ResourceName]int64
	canFit    bool
}

type taskSize struct {
	*need
	// reserved is how many Pods admission asks for, and atOnce how many may run together. 0 means any number.
	reserved, atOnce int
	// before counts the tasks that it comes after, and next has those that come after it.
	before int
	next   []int
}

func (q *queue) sizeOf(cluster *Cluster, shape *Shape) *size {
	if s := q.sizes[shape]; s != nil {
		return s
	}
	wl := shape.Workload
	s := &size{
		profile: pace.NewProfile(wl, cluster.NewInfo), info: &workload.Info{Obj: wl, ClusterQueue: q.Name}, isPaced: hints.IsPaced(wl),
		tasks: make([]taskSize, len(shape.Graph)), sponsor: -1, admission: map[corev1.ResourceName]int64{}, largest: &need{},
	}
	q.sizes[shape], s.own = s, q.needOf(cluster, s, taskquota.OwnIndex)
	add(s.admission, s.own.cost, 1)
	sponsor, hasSponsor := taskquota.Sponsor(wl.Spec.PodSets)
	for i, task := range shape.Graph {
		t := &s.tasks[i]
		t.need = &need{}
		if at := slices.IndexFunc(taskquota.TaskPodSets(wl.Spec.PodSets), func(podSet kueue.PodSet) bool { return string(podSet.Name) == task.Name }); at >= 0 {
			podSet := &wl.Spec.PodSets[taskquota.FirstTask+at]
			if t.reserved, t.atOnce = int(ptr.Deref(podSet.InitialCount, podSet.Count)), int(podSet.Count); t.atOnce > 0 {
				t.need = q.needOf(cluster, s, taskquota.FirstTask+at)
			}
			if hasSponsor && taskquota.FirstTask+at == sponsor && !s.isPaced {
				s.sponsor = i
			}
			if podSet.Name == s.profile.Largest {
				s.largest = t.need
			}
			add(s.admission, t.cost, t.reserved)
		}
		for j, earlier := range shape.Graph {
			if comesAfter(task, earlier) {
				t.before, s.tasks[j].next = t.before+1, append(s.tasks[j].next, i)
			}
		}
	}
	own, reserved, fits := q.reserve(s, mayBorrow)
	if fits {
		for _, grants := range reserved {
			q.giveBack(grants...)
		}
		s.canFit = !slices.ContainsFunc(s.tasks, func(t taskSize) bool { return q.find(t.need, mayBorrow) == nil })
		q.giveBack(own)
	}
	return s
}

func comesAfter(task, earlier forecast.Task) bool {
	return !earlier.Finally && (task.Finally || slices.Contains(task.After, earlier.Name))
}

func add(total, cost map[corev1.ResourceName]int64, pods int) {
	for name, amount := range cost {
		total[name] += amount * int64(pods)
	}
}

// needOf returns the need of the PodSet at an index.
func (q *queue) needOf(cluster *Cluster, s *size, index int) *need {
	n, wl := &need{cost: map[corev1.ResourceName]int64{}}, s.info.Obj
	for name, amount := range s.profile.Costs[index] {
		if name == corev1.ResourcePods {
			amount = hints.Pods(wl, wl.Spec.PodSets[index].Name, 1)
		}
		if q.RGByResource(name) != nil {
			n.cost[name] = amount
		} else if name != corev1.ResourcePods && !cluster.IgnoresUncovered {
			n.choices = append(n.choices, nil)
		}
	}
	for i := range q.ResourceGroups {
		group := &q.ResourceGroups[i]
		var choices []resources.FlavorResourceQuantities
		var isUsed bool
		for _, flavor := range group.Flavors {
			quota := resources.FlavorResourceQuantities{}
			for name, amount := range n.cost {
				if group.CoveredResources.Has(name) {
					quota[resources.FlavorResource{Flavor: flavor, Resource: name}], isUsed = resources.NewAmount(amount), true
				}
			}
			if flavorassigner.Takes(cluster.Snapshot, s.info, index, group, flavor) {
				choices = append(choices, quota)
			}
		}
		if isUsed {
			n.choices = append(n.choices, choices)
		}
	}
	key := fmt.Sprint(n.choices)
	if q.needs[key] == nil {
		q.needs[key] = n
	}
	return q.needs[key]
}

// limit says how much of a resource a queue may take.
type limit func(*queue, resources.FlavorResource) resources.Amount

func mayBorrow(q *queue, fr resources.FlavorResource) resources.Amount { return q.Available(fr) }

// ownQuota counts what the queue has lent out as its own.
func ownQuota(q *queue, fr resources.FlavorResource) resources.Amount {
	return q.QuotaFor(fr).Nominal.Sub(q.ResourceNode.Usage[fr])
}

func withoutBorrowing(q *queue, fr resources.FlavorResource) resources.Amount {
	return resources.MinAmount(ownQuota(q, fr), q.Available(fr))
}

// unlimited is for what has its quota whatever the replay counts.
func unlimited(*queue, resources.FlavorResource) resources.Amount { return resources.Unlimited }

// find returns the first flavors that have room, or nil.
func (q *queue) find(n *need, room limit) grant {
	found := grant{}
	for _, choices := range n.choices {
		at := slices.IndexFunc(choices, func(quota resources.FlavorResourceQuantities) bool {
			for fr, amount := range quota {
				if room(q, fr).Cmp(amount) < 0 {
					return false
				}
			}
			return true
		})
		if at < 0 {
			return nil
		}
		found = append(found, choices[at])
	}
	return found
}

// seize takes quota even if there is none. It takes nothing for a Pod that no flavor suits.
func (q *queue) seize(n *need) grant {
	found := q.find(n, mayBorrow)
	if found == nil {
		found = q.find(n, unlimited)
	}
	q.take(found)
	return found
}

func (q *queue) take(g grant) {
	for _, quota := range g {
		q.AddUsage(workload.Usage{Quota: quota})
	}
}

func (q *queue) giveBack(grants ...grant) {
	for _, g := range grants {
		for _, quota := range g {
			q.RemoveUsage(workload.Usage{Quota: quota})
		}
	}
}

// reserve takes all that admission asks for, or nothing.
func (q *queue) reserve(s *size, room limit) (own grant, reserved [][]grant, fits bool) {
	// Most tries fail, and the sums show that sooner.
	for name, amount := range s.admission {
		left := resources.NewAmount(amount)
		for _, flavor := range q.RGByResource(name).Flavors {
			left = left.Sub(resources.MinAmount(left, resources.MaxAmount(resources.NewAmount(0), room(q, resources.FlavorResource{Flavor: flavor, Resource: name}))))
		}
		if left.CmpInt64(0) > 0 {
			return nil, nil, false
		}
	}
	if own = q.find(s.own, room); own == nil {
		return nil, nil, false
	}
	q.take(own)
	reserved = make([][]grant, len(s.tasks))
	for i, t := range s.tasks {
		for range t.reserved {
			found := q.find(t.need, room)
			if found == nil {
				q.giveBack(append(slices.Concat(reserved...), own)...)
				return nil, nil, false
			}
			q.take(found)
			reserved[i] = append(reserved[i], found)
		}
	}
	return own, reserved, true
}
