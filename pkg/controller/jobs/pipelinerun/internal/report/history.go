package report

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
)

// +kubebuilder:rbac:groups="",resources=events,verbs=list

// history has the events that managers recorded before this one began to lead. It is read once, when first needed.
type history struct {
	begin   sync.Once
	since   time.Time
	actions func() map[types.UID]sets.Set[string]
}

func (h *history) start(api client.Reader, now time.Time) {
	h.begin.Do(func() {
		h.since, h.actions = now, sync.OnceValue(func() map[types.UID]sets.Set[string] { return readActions(api) })
	})
}

// readActions returns what it has if it fails, because an event that is said twice does no harm.
func readActions(api client.Reader) map[types.UID]sets.Set[string] {
	const pageSize, patience = 2000, 10 * time.Second
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	actions := map[types.UID]sets.Set[string]{}
	for next, more := "", true; more; more = next != "" {
		var page corev1.EventList
		if err := api.List(ctx, &page, client.MatchingFields{"involvedObject.kind": runs.GVK.Kind}, client.Limit(pageSize), client.Continue(next)); err != nil {
			ctrl.Log.Error(err, "Reading the events of PipelineRuns")
		}
		for i := range page.Items {
			if event := &page.Items[i]; diagnosis.IsWaitEvent(event) {
				actions[event.InvolvedObject.UID] = sets.New(event.Action).Union(actions[event.InvolvedObject.UID])
			}
		}
		next = page.Continue
	}
	return actions
}
