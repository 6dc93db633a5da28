// Package outlook forecasts when runs start and end, by replaying what is in the queues with the durations of earlier runs.
package outlook

import (
	"encoding/json"
	"slices"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/forecast"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/history"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
)

// outline is the value of tekton.OutlineAnnotation. With it, any replica can forecast from the Workloads alone.
type outline struct {
	// Pipeline is the run's key in the history.
	Pipeline string   `json:"pipeline"`
	Tasks    []string `json:"tasks"`
	// The rest has positions in Tasks. After has an entry for each task.
	After   [][]int `json:"after"`
	Finally []int   `json:"finally,omitempty"`
	Skipped []int   `json:"skipped,omitempty"`
}

// Outline returns the value of tekton.OutlineAnnotation for a run that has just been sized.
func Outline(run *tektonv1.PipelineRun, graph []forecast.Task, skipped sets.Set[string]) string {
	o := outline{Pipeline: history.KeyOf(run, graph).Pipeline}
	for i, task := range graph {
		after := []int{}
		for j, earlier := range graph {
			if slices.Contains(task.After, earlier.Name) {
				after = append(after, j)
			}
		}
		if o.Tasks, o.After = append(o.Tasks, task.Name), append(o.After, after); task.Finally {
			o.Finally = append(o.Finally, i)
		}
		if skipped.Has(task.Name) {
			o.Skipped = append(o.Skipped, i)
		}
	}
	// It has nothing that cannot be encoded.
	value, _ := json.Marshal(o)
	return string(value)
}

// outlineOf returns nil for a Workload that is not a run's, or is older than the annotation.
func outlineOf(wl *kueue.Workload) *outline {
	var o outline
	if json.Unmarshal([]byte(wl.Annotations[tekton.OutlineAnnotation]), &o) != nil || len(o.After) != len(o.Tasks) || len(o.Tasks) > sizing.MaxTasks {
		return nil
	}
	return &o
}

func (o *outline) graph() (graph []forecast.Task) {
	for i, name := range o.Tasks {
		task := forecast.Task{Name: name, Finally: slices.Contains(o.Finally, i)}
		for j, earlier := range o.Tasks {
			if slices.Contains(o.After[i], j) {
				task.After = append(task.After, earlier)
			}
		}
		graph = append(graph, task)
	}
	return graph
}
