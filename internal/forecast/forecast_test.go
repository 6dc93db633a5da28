package forecast

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/onsi/gomega"

	"sigs.k8s.io/kueue/fork/apis/hints"
)

var now = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestMeanPods(t *testing.T) {
	graph := []Task{{Name: "clone"}, {Name: "build", After: []string{"clone"}}, {Name: "lint", After: []string{"clone"}}, {Name: "notify", Finally: true}}
	all := map[string]int32{"clone": 1, "build": 4, "lint": 1, "notify": 1}
	for name, tc := range map[string]struct {
		pods  map[string]int32
		known Durations
		want  hints.MeanPods
	}{
		"all tasks are alike with no history": {pods: all, want: hints.MeanPods{"clone": 0.334, "build": 1.334, "lint": 0.334, "notify": 0.334}},
		"the longest chain is the length": {
			pods: all, known: Durations{"clone": time.Second, "build": 8 * time.Second, "lint": 2 * time.Second, "notify": time.Second},
			want: hints.MeanPods{"clone": 0.1, "build": 3.2, "lint": 0.2, "notify": 0.1},
		},
		"a new task is like the others": {
			pods: all, known: Durations{"clone": time.Second, "build": 3 * time.Second, "gone": time.Hour},
			want: hints.MeanPods{"clone": 0.167, "build": 2, "lint": 0.334, "notify": 0.334},
		},
		"a task with no Pods takes no time": {pods: map[string]int32{"lint": 1, "notify": 1}, want: hints.MeanPods{"lint": 0.5, "notify": 0.5}},
		"nothing is left":                   {want: hints.MeanPods{}},
	} {
		gomega.NewWithT(t).Expect(Of(graph, tc.pods, tc.known).MeanPods()).To(gomega.Equal(tc.want), name)
	}
}

func TestAMeanLiesBetweenOnePodAndAll(t *testing.T) {
	g := gomega.NewWithT(t)
	for seed := range uint64(200) {
		random, pods, known := rand.New(rand.NewPCG(seed, 0)), map[string]int32{}, Durations{}
		var graph []Task
		for i := range 1 + random.IntN(8) {
			// The edges may form a cycle, or name a task that is not there.
			task := Task{Name: fmt.Sprint(i), After: []string{fmt.Sprint(random.IntN(9))}, Finally: random.IntN(5) == 0}
			graph, pods[task.Name], known[task.Name] = append(graph, task), 1+random.Int32N(3), time.Duration(random.IntN(3)*random.IntN(1000))*time.Second
		}
		var total float64
		for name, mean := range Of(graph, pods, known).MeanPods() {
			total += mean
			g.Expect(mean).To(gomega.And(gomega.BeNumerically(">", 0), gomega.BeNumerically("<=", pods[string(name)])), "seed %d", seed)
		}
		g.Expect(total).To(gomega.BeNumerically(">=", 0.5), "seed %d", seed)
	}
}

func TestDelay(t *testing.T) {
	for work, want := range map[float64]time.Duration{0: 0, 1: DelayPerDoubling, 63: 6 * DelayPerDoubling, 1e30: MaxDelay} {
		gomega.NewWithT(t).Expect(Delay(work)).To(gomega.Equal(want))
	}
}

func TestLearn(t *testing.T) {
	g, h, key := gomega.NewWithT(t), History{}, Key{Namespace: "team", Pipeline: "ci"}
	h.Learn(&Lesson{Key: key, At: now, Tasks: []string{"a", "b", "c", "d"}, Durations: Durations{"a": 10 * time.Second, "b": -time.Second, "c": time.Second}})
	h.Learn(&Lesson{Key: key, At: now, Tasks: []string{"a", "b", "d", "e"}, Durations: Durations{"a": 20 * time.Second, "e": 1000 * time.Hour}})
	g.Expect(h.Of(key, now.Add(Lifetime))).To(gomega.Equal(Durations{"a": 15 * time.Second, "b": time.Second, "e": 24 * time.Hour}))
	g.Expect(h.Of(key, now.Add(Lifetime+time.Second))).To(gomega.BeNil())
	g.Expect(h.Of(Key{Namespace: "other", Pipeline: "ci"}, now)).To(gomega.BeNil())
}

func TestOneNamespaceCannotPushAnotherOut(t *testing.T) {
	h := History{{"quiet", "old"}: {Learned: now.Add(-time.Hour)}, {"quiet", "expired"}: {Learned: now.Add(-2 * Lifetime)}}
	for i := range 100 {
		h[Key{"noisy", fmt.Sprint(i)}] = Entry{Learned: now.Add(time.Duration(i) * time.Second)}
	}
	h.Prune(now, 30, func(Key) int { return 10 })
	gomega.NewWithT(t).Expect(h).To(gomega.And(gomega.HaveLen(3), gomega.HaveKey(Key{"quiet", "old"}), gomega.HaveKey(Key{"noisy", "98"}), gomega.HaveKey(Key{"noisy", "99"})))
}
