package plan

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
)

// This file finds the runs in the objects of Tekton Triggers.

const triggersGroup = "triggers." + pipeline.GroupName

// addBindings collects the values that bindings give to each param. A Trigger or an EventListener may have them inline.
func addBindings(bound map[string]sets.Set[string], node any, inBinding bool) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			addBindings(bound, child, inBinding)
		}
	case map[string]any:
		if name, isParam := node["name"].(string); inBinding && isParam && node["value"] != nil {
			bound[name] = sets.New(fmt.Sprint(node["value"])).Union(bound[name])
		}
		for key, child := range node {
			addBindings(bound, child, inBinding || key == "bindings" || strings.HasSuffix(fmt.Sprint(node["kind"]), "TriggerBinding"))
		}
	}
}

// templatedRuns finds the runs of a TriggerTemplate, which a Trigger or an EventListener may also have inline.
func templatedRuns(node any, bound map[string]sets.Set[string]) (runs []*unstructured.Unstructured) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			runs = append(runs, templatedRuns(child, bound)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			templates, _ := node[key].([]any)
			if !strings.EqualFold(key, "resourcetemplates") {
				runs, templates = append(runs, templatedRuns(node[key], bound)...), nil
			}
			for _, template := range templates {
				content, _ := withParams(template, node["params"], bound).(map[string]any)
				if run := (&unstructured.Unstructured{Object: content}); run.GroupVersionKind().GroupKind() == tektonv1.Kind(pipeline.PipelineRunControllerName) {
					runs = append(runs, run)
				}
			}
		}
	}
	return runs
}

// withParams substitutes in the template's text, as Triggers does. It returns the template as it is if that fails.
// A param stays unknown if the bindings take it from the event, or disagree.
func withParams(template, params any, bound map[string]sets.Set[string]) (result any) {
	text, _ := json.Marshal(template)
	list, _ := params.([]any)
	for _, entry := range list {
		param, _ := entry.(map[string]any)
		values := bound[fmt.Sprint(param["name"])].UnsortedList()
		if fallback, found := param["default"]; found && len(values) == 0 {
			values = []string{fmt.Sprint(fallback)}
		}
		if len(values) == 1 && !strings.Contains(values[0], "$(") {
			quoted, _ := json.Marshal(values[0])
			text = []byte(strings.ReplaceAll(string(text), fmt.Sprintf("$(tt.params.%v)", param["name"]), string(quoted[1:len(quoted)-1])))
		}
	}
	if json.Unmarshal(text, &result) != nil {
		return template
	}
	return result
}
