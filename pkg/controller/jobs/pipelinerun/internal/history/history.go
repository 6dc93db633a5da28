// Package history keeps the durations of earlier runs' tasks, in one ConfigMap of Kueue's own namespace.
package history

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
)

// +kubebuilder:rbac:groups="",namespace=kueue-system,resources=configmaps,verbs=create
// +kubebuilder:rbac:groups="",namespace=kueue-system,resources=configmaps,resourceNames=kueue-pipelinerun-history,verbs=get;update

const (
	// maxBytes is half of what a ConfigMap may hold.
	maxBytes = 512 << 10
	// A write is followed by a pause that grows with its size, so that a large history does not churn etcd.
	shortestPause, bytesPerSecond = 2 * time.Second, 8 << 10
	retryPause                    = 30 * time.Second
	// maxUnsaved bounds the memory while the ConfigMap cannot be written.
	maxUnsaved = 1000
)

// KeyOf tells a run's pipeline from the others of its namespace. One that is inlined, or fetched at a revision, has no name that lasts.
// It goes by the names of its tasks, unless Pipelines-as-Code says which file it is from.
func KeyOf(run *tektonv1.PipelineRun, graph []forecast.Task) forecast.Key {
	const pac = "pipelinesascode.tekton.dev/"
	var parts []string
	switch ref := run.Spec.PipelineRef; {
	case run.Labels[pac+"original-prname"] != "":
		parts = []string{pac, run.Labels[pac+"repository"], run.Labels[pac+"original-prname"]}
		// A child run has its parent's labels.
		if owner := metav1.GetControllerOfNoCopy(run); owner != nil {
			parts = append(parts, run.Labels["tekton.dev/pipelineTask"])
		}
	case ref != nil && ref.Resolver == "":
		parts = []string{"pipelineRef:", ref.Name}
	default:
		for _, task := range graph {
			parts = append(parts, task.Name)
		}
		slices.Sort(parts)
	}
	return forecast.Key{Namespace: run.Namespace, Pipeline: fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(parts, " "))))}
}

// Store answers from memory, and saves what it learns in the background. It runs only on the leader.
type Store struct {
	client    client.Writer
	api       client.Reader
	clock     clock.Clock
	namespace string
	wake      chan struct{}

	mu      sync.Mutex
	known   forecast.History
	unsaved []forecast.Lesson
}

// NewStore returns a store that knows nothing until it has been started.
func NewStore(c client.Writer, api client.Reader, clock clock.Clock, namespace string) *Store {
	return &Store{client: c, api: api, clock: clock, namespace: namespace, wake: make(chan struct{}, 1), known: forecast.History{}}
}

// Of returns the durations of a pipeline's tasks, or nil. The store may be nil.
func (s *Store) Of(key forecast.Key) forecast.Durations {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known.Of(key, s.clock.Now())
}

// Learn takes note of a run that has ended.
func (s *Store) Learn(lesson forecast.Lesson) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(lesson.Durations) == 0 || len(s.unsaved) >= maxUnsaved {
		return
	}
	s.known.Learn(&lesson)
	s.unsaved = append(s.unsaved, lesson)
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// Start returns when the context ends.
func (s *Store) Start(ctx context.Context) error {
	for ctx.Err() == nil {
		size, err := s.sync(ctx)
		pause, wake := max(shortestPause, time.Duration(size/bytesPerSecond)*time.Second), s.wake
		if err != nil {
			ctrl.LoggerFrom(ctx).Error(err, "Keeping the durations of tasks. Runs are paced less well meanwhile", "configMap", tekton.HistoryConfigMap)
			pause = retryPause
		}
		select {
		case <-ctx.Done():
		case <-s.clock.After(pause):
		}
		if err == nil {
			select {
			case <-ctx.Done():
			case <-wake:
			}
		}
	}
	return nil
}

// sync adds the unsaved lessons to what the ConfigMap holds now, so that deleting it makes the store forget. It returns the bytes written.
func (s *Store) sync(ctx context.Context) (size int, err error) {
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: tekton.HistoryConfigMap}}
	if err := s.api.Get(ctx, client.ObjectKeyFromObject(stored), stored); client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	s.mu.Lock()
	lessons := s.unsaved
	s.mu.Unlock()
	known := decode(stored.Data)
	for i := range lessons {
		known.Learn(&lessons[i])
	}
	if len(lessons) > 0 {
		if stored.Data, size, err = encode(known, s.clock.Now()); err != nil {
			return 0, err
		} else if stored.ResourceVersion == "" {
			err = s.client.Create(ctx, stored)
		} else {
			err = s.client.Update(ctx, stored)
		}
		if err != nil {
			return 0, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.known, s.unsaved = known, s.unsaved[len(lessons):]
	for i := range s.unsaved {
		s.known.Learn(&s.unsaved[i])
	}
	return size, nil
}

// Read returns what has been saved, for a replica that need not be the leader.
func Read(ctx context.Context, api client.Reader, namespace string) (forecast.History, error) {
	var stored corev1.ConfigMap
	err := api.Get(ctx, client.ObjectKey{Namespace: namespace, Name: tekton.HistoryConfigMap}, &stored)
	return decode(stored.Data), client.IgnoreNotFound(err)
}

// decode skips what it cannot read.
func decode(data map[string]string) forecast.History {
	known := forecast.History{}
	for name, value := range data {
		var entry forecast.Entry
		if namespace, pipeline, found := strings.Cut(name, "."); found && json.Unmarshal([]byte(value), &entry) == nil {
			known[forecast.Key{Namespace: namespace, Pipeline: pipeline}] = entry
		}
	}
	return known
}

// encode prunes the history to what may be stored.
func encode(known forecast.History, now time.Time) (data map[string]string, size int, err error) {
	values := map[forecast.Key][]byte{}
	for key, entry := range known {
		if values[key], err = json.Marshal(entry); err != nil {
			return nil, 0, err
		}
	}
	sizeOf := func(key forecast.Key) int { return len(key.Namespace) + 1 + len(key.Pipeline) + len(values[key]) }
	known.Prune(now, maxBytes, sizeOf)
	data = map[string]string{}
	for key := range known {
		data[key.Namespace+"."+key.Pipeline], size = string(values[key]), size+sizeOf(key)
	}
	return data, size, nil
}
