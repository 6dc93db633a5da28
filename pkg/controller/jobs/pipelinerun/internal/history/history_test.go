package history

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	testingrun "sigs.k8s.io/kueue/fork/pkg/util/testingjobs/pipelinerun"
)

func TestKeyOf(t *testing.T) {
	const pac = "pipelinesascode.tekton.dev/"
	key := func(run *testingrun.RunWrapper, tasks ...string) forecast.Key {
		var graph []forecast.Task
		for _, name := range tasks {
			graph = append(graph, forecast.Task{Name: name})
		}
		return KeyOf(run.Obj(), graph)
	}
	run := func(name string) *testingrun.RunWrapper { return testingrun.MakePipelineRun(name, "team") }
	fromFile := func(name, repository string) *testingrun.RunWrapper {
		return run(name).Label(pac+"original-prname", "on-push").Label(pac+"repository", repository)
	}
	atRevision := func(revision string) *testingrun.RunWrapper {
		return run(revision).RemotePipeline("git", testingrun.Param("revision", revision))
	}
	g := gomega.NewWithT(t)
	g.Expect(key(run("1"), "a", "b")).To(gomega.Equal(key(run("2"), "b", "a")))
	g.Expect(key(atRevision("1"), "a")).To(gomega.Equal(key(atRevision("2"), "a")))
	g.Expect(key(fromFile("1", "app"), "a")).To(gomega.Equal(key(fromFile("2", "app"), "a", "new")))
	g.Expect(key(run("1").PipelineRef("ci"), "a")).To(gomega.Equal(key(run("2").PipelineRef("ci"), "a", "new")))
	g.Expect(key(run("1"), "a")).NotTo(gomega.BeElementOf(
		key(run("1"), "b"), key(testingrun.MakePipelineRun("1", "other"), "a"), key(run("1").PipelineRef("a"), "a"), key(fromFile("1", "app"), "a")))
	g.Expect(key(fromFile("1", "app"), "a")).NotTo(gomega.Equal(key(fromFile("1", "lib"), "a")))
}

func lesson(pipeline any) forecast.Lesson {
	return forecast.Lesson{Key: forecast.Key{Namespace: "team", Pipeline: fmt.Sprint(pipeline)}, At: time.Now(), Tasks: []string{"a"}, Durations: forecast.Durations{"a": time.Minute}}
}

func TestStore(t *testing.T) {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: "kueue", Name: tekton.HistoryConfigMap}, Data: map[string]string{"team.broken": "{", "odd": "{}"}}
	api := fake.NewClientBuilder().WithObjects(stored).Build()
	synctest.Test(t, func(t *testing.T) {
		g := gomega.NewWithT(t)
		var updates int
		var failure error
		c := interceptor.NewClient(api, interceptor.Funcs{Update: func(ctx context.Context, c client.WithWatch, object client.Object, _ ...client.UpdateOption) error {
			if updates++; failure != nil {
				return failure
			}
			return c.Update(ctx, object)
		}})
		start := func() *Store {
			s := NewStore(c, c, clock.RealClock{}, "kueue")
			go func() { _ = s.Start(t.Context()) }()
			time.Sleep(time.Minute)
			return s
		}
		knows := func(s *Store, pipeline any) bool { return s.Of(lesson(pipeline).Key)["a"] == time.Minute }

		s := start()
		g.Expect(updates).To(gomega.BeZero())
		failure = errors.New("down")
		for i := range 20 {
			s.Learn(lesson(i))
		}
		time.Sleep(time.Second)
		g.Expect(knows(s, 19)).To(gomega.BeTrue())
		failure = nil
		time.Sleep(time.Hour)
		g.Expect(updates).To(gomega.Equal(2))
		g.Expect(knows(start(), 19)).To(gomega.BeTrue())

		g.Expect(c.Delete(t.Context(), stored)).To(gomega.Succeed())
		s.Learn(lesson("next"))
		time.Sleep(time.Minute)
		g.Expect([]bool{knows(s, 19), knows(s, "next"), knows(start(), "next")}).To(gomega.Equal([]bool{false, true, true}))
	})
}

func TestTheStoredHistoryIsBounded(t *testing.T) {
	known := forecast.History{}
	for i := range 10_000 {
		known.Learn(new(lesson(fmt.Sprintf("%016d", i))))
	}
	data, size, err := encode(known, time.Now())
	g := gomega.NewWithT(t)
	g.Expect(err).NotTo(gomega.HaveOccurred())
	g.Expect(size).To(gomega.BeNumerically("~", maxBytes-100, 100))
	g.Expect(decode(data)).To(gomega.HaveLen(len(known)))
}
