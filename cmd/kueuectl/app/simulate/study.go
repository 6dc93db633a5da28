package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/cli-runtime/pkg/printers"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/replay"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	utilmaps "sigs.k8s.io/kueue/pkg/util/maps"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// This file decides which replays to make, and makes them.

// Report is what -o json prints.
type Report struct {
	// Runs is how many were replayed, and From when the first of them was created.
	Runs     int       `json:"runs"`
	From     time.Time `json:"from"`
	LeftOut  []Count   `json:"leftOut"`
	Notes    []Count   `json:"notes"`
	Recorded Figures   `json:"recorded"`
	Results  []*Result `json:"results"`
}

// Result is one replay.
type Result struct {
	// Quota is that of all the queues together.
	Quota corev1.ResourceList `json:"quota"`
	// Unless flags chose them, these are the defaults, which a run's annotations override.
	Reservation  tekton.Reservation  `json:"reservation"`
	StepRequests tekton.StepRequests `json:"stepRequests"`
	Order        tekton.Order        `json:"order"`
	// SmallestFor is the target that no smaller quota was found to meet, or empty.
	SmallestFor string `json:"smallestFor,omitempty"`
	Figures
	// InUse is the mean share of the quota that the Pods of tasks request.
	InUse map[corev1.ResourceName]float64 `json:"inUse"`
}

type study struct {
	*input
	*trace
}

func (o *options) study(ctx context.Context, in *input) (*Report, error) {
	s := &study{in, newTrace(&in.records)}
	in.runs, in.taskRuns = nil, nil
	wantsSlot := slices.ContainsFunc(append(slices.Clone(o.quotas), in.total()), func(quota corev1.ResourceList) bool { return !new(quota[tekton.RunResource]).IsZero() })
	var ways []*sizedRuns
	for i, w := range o.ways {
		leftOut := tally{}
		if i == 0 {
			leftOut = s.leftOut
		}
		all, err := in.size(ctx, s.trace, w, wantsSlot, leftOut)
		if err != nil {
			return nil, err
		} else if all.runs == nil {
			return nil, nothingToReplay(s.leftOut.sorted())
		}
		ways = append(ways, all)
	}
	first := ways[0]
	actual := make([]replay.Outcome, len(first.traced))
	for i, run := range first.traced {
		actual[i] = run.actual
		for task, pod := range run.pods {
			if pod != nil && len(first.sizes[i].charged[task]) == 0 {
				s.notes.add("tasks that request nothing, and so take no quota; to charge them, give their namespace's LimitRange, or a Configuration with defaultTaskRequests", run.String()+" "+first.sizes[i].Graph[task].Name)
			}
		}
	}
	report := &Report{
		Runs: len(first.runs), From: first.traced[0].created.UTC(), LeftOut: s.leftOut.sorted(), Notes: s.notes.sorted(),
		Recorded: measure(first, actual, func(size *sized) []corev1.ResourceList { return size.requested }),
	}
	quotas, base, err := o.quotasToTry(in, measure(first, actual, charged).Peak)
	if err != nil {
		return nil, err
	}
	var work []func() (*Result, error)
	for _, quota := range quotas {
		for _, all := range ways {
			work = append(work, func() (*Result, error) { return s.replay(ctx, all, quota) })
		}
	}
	for i := 0; o.target != nil && i < len(ways); i++ {
		work = append(work, func() (*Result, error) { return s.smallest(ctx, ways[i], base, o.target) })
	}
	report.Results = make([]*Result, len(work))
	var workers errgroup.Group
	workers.SetLimit(runtime.GOMAXPROCS(0))
	for i := range work {
		workers.Go(func() (err error) {
			report.Results[i], err = work[i]()
			return err
		})
	}
	return report, workers.Wait()
}

func charged(size *sized) []corev1.ResourceList { return size.charged }

func nothingToReplay(leftOut []Count) error {
	lines := []string{"there is no finished run to replay; give both PipelineRuns and TaskRuns, as from: kubectl get pipelineruns,taskruns -A -o json"}
	for _, count := range leftOut {
		lines = append(lines, "Left out: "+count.String())
	}
	return errors.New(printers.EscapeTerminal(strings.Join(lines, "\n")))
}

// quotasToTry also returns the quota whose proportions a search keeps.
func (o *options) quotasToTry(in *input, demand corev1.ResourceList) (quotas []corev1.ResourceList, base corev1.ResourceList, err error) {
	for _, quota := range o.quotas {
		if err := in.checkQuota(quota, demand); err != nil {
			return nil, nil, err
		}
	}
	switch {
	case o.quotas != nil:
		return o.quotas, o.quotas[0], nil
	case in.hasQueues():
		if base = utilmaps.FilterKeys(in.total(), []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}); o.target != nil && new(base[leading(base)]).IsZero() {
			return nil, nil, errors.New("--target-wait: the ClusterQueues have no cpu or memory to vary; name a resource with --quota")
		}
		return []corev1.ResourceList{nil}, base, nil
	}
	name := leading(demand)
	if new(demand[name]).IsZero() {
		return nil, nil, errors.New("no task requests anything, so no quota would hold it back; give a Configuration with integrations.pipelineRun.defaultTaskRequests, or limit the runs with --quota tekton.dev/pipelineruns=N")
	}
	base = corev1.ResourceList{name: demand[name]}
	for _, share := range []float64{0.25, 0.5, 0.75, 1} {
		if quota := stepsOf(base).at(int(math.Ceil(share * float64(stepsOf(base).count)))); o.target == nil && (quotas == nil || !equality.Semantic.DeepEqual(quota, quotas[len(quotas)-1])) {
			quotas = append(quotas, quota)
		}
	}
	return quotas, base, nil
}

// leading returns the resource that a quota is mostly thought of in.
func leading(quota corev1.ResourceList) corev1.ResourceName {
	for _, name := range append([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory}, slices.Sorted(maps.Keys(quota))...) {
		if amount := quota[name]; !amount.IsZero() {
			return name
		}
	}
	return corev1.ResourceCPU
}

// steps are the multiples of a round amount of the leading resource. The other resources keep their proportion to it.
type steps struct {
	base corev1.ResourceList
	// share is one step's share of the base, which is so many steps.
	share float64
	count int
}

func stepsOf(base corev1.ResourceList) steps {
	name, step := leading(base), 1.0
	amount := new(base[name]).AsApproximateFloat64()
	switch {
	case name == corev1.ResourceCPU && amount < 4:
		step = 0.1
	case name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage:
		step = 256 << 20
	}
	return steps{base: base, share: step / amount, count: int(math.Ceil(amount/step - 1e-9))}
}

func (s steps) at(count int) corev1.ResourceList {
	quota := corev1.ResourceList{}
	for name, amount := range s.base {
		quota[name] = times(name, amount, s.share*float64(count))
	}
	return quota
}

func (s *study) replay(ctx context.Context, all *sizedRuns, quota corev1.ResourceList) (*Result, error) {
	cluster, err := replay.NewCluster(ctx, s.queuesWith(quota))
	if err != nil {
		return nil, err
	}
	policy := s.Policy()
	policy.AllowRunOnly = true
	reservation, _ := policy.ReservationFor(&settings.Settings{Reservation: all.reservation})
	order, _ := tekton.ParseOrder(policy.Order)
	r := &Result{
		Quota: utilresource.MergeResourceListKeepFirst(quota, s.total()), Reservation: reservation, Order: cmp.Or(all.order, order, tekton.OldestFirst),
		StepRequests: policy.StepRequestsFor(&settings.Settings{StepRequests: all.stepRequests}, &settings.Settings{}), InUse: map[corev1.ResourceName]float64{},
	}
	cluster.Start, cluster.ShortestFirst = s.start, r.Order == tekton.ShortestFirst
	r.Figures = measure(all, replay.Play(cluster, all.runs), charged)
	for name, mean := range r.Mean {
		if amount := r.Quota[name]; !amount.IsZero() {
			r.InUse[name] = rounded(mean.AsApproximateFloat64() / amount.AsApproximateFloat64())
		}
	}
	return r, ctx.Err()
}

// smallest halves the range, on the assumption that more quota makes no wait longer.
func (s *study) smallest(ctx context.Context, all *sizedRuns, base corev1.ResourceList, goal *target) (*Result, error) {
	scale := stepsOf(base)
	var best *Result
	for low, high := 0, 0; best == nil || high-low > 1; {
		count := (low + high) / 2
		if best == nil {
			count = max(scale.count, 4*low)
		}
		r, err := s.replay(ctx, all, scale.at(count))
		const ample = 4096
		switch {
		case err != nil:
			return nil, err
		case r.NeverFit == 0 && goal.of(r.Wait) <= goal.wait:
			best, high = r, count
		case best != nil || count < ample*scale.count:
			low = count
		case r.NeverFit > 0:
			return nil, fmt.Errorf("--target-wait: %d runs, such as %s, fit no quota of %s; see that the queues cover all that they request, in a flavor that suits them", r.NeverFit, r.NeverFitExample, leading(base))
		default:
			return nil, fmt.Errorf("--target-wait %s: no quota of %s meets it, and the least is %s; allow longer", goal, leading(base), goal.of(r.Wait).Round(100*time.Millisecond))
		}
	}
	best.SmallestFor = goal.String()
	return best, nil
}
