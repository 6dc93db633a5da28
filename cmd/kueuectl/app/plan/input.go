package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/internal/files"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

// input is what the files hold.
type input struct {
	files.Settings
	// runs has the PipelineRuns, and pipelines a run that stands for each Pipeline.
	runs, pipelines []*givenRun
	// definitions has the Pipelines and Tasks, by kind. Only those that a run uses are decoded.
	definitions map[string][]manifest.Object
	warn        files.Warn
}

type givenRun struct {
	*tektonv1.PipelineRun
	// object is the run, or the Pipeline that it stands for.
	object manifest.Object
	title  string
	// pipeline is the one of the files that the run was found to use, or nil.
	pipeline *unstructured.Unstructured
}

func (r *givenRun) isStandIn() bool { return r.object.GetKind() == pipeline.PipelineControllerName }

// readInput fails only on what would change every plan.
func readInput(objects []manifest.Object, warn files.Warn) (*input, error) {
	in := &input{definitions: map[string][]manifest.Object{}, warn: warn}
	for _, object := range objects {
		if strings.Contains(object.GetNamespace(), "$(") {
			object.SetNamespace("")
		}
		switch kind := object.GroupVersionKind(); {
		case kind.Group == "triggers."+pipeline.GroupName:
			for _, run := range templatedRuns(object.Object) {
				in.addRun(manifest.Object{Unstructured: run, File: object.File}, fmt.Sprintf(" (in %s %s)", kind.Kind, object.GetName()))
			}
		case kind.Group != pipeline.GroupName:
			if err := in.Read(object, warn); err != nil {
				return nil, err
			}
		case kind.Kind == pipeline.PipelineRunControllerName:
			in.addRun(object, "")
		case kind.Kind == pipeline.PipelineControllerName || kind.Kind == pipeline.TaskControllerName:
			if in.definitions[kind.Kind] = append(in.definitions[kind.Kind], object); kind.Kind == pipeline.PipelineControllerName {
				in.addStandIn(object)
			}
		}
	}
	return in, nil
}

func (in *input) addRun(object manifest.Object, within string) {
	if strings.Contains(object.GetNamespace(), "$(") {
		object.SetNamespace("")
	}
	name := cmp.Or(object.GetName(), strings.TrimRight(object.GetGenerateName(), "-."), "unnamed")
	in.runs = append(in.runs, &givenRun{PipelineRun: &tektonv1.PipelineRun{ObjectMeta: metav1.ObjectMeta{Name: name}}, object: object, title: object.GetKind() + " " + name + within})
}

func (in *input) addStandIn(object manifest.Object) {
	standIn := &givenRun{object: object, title: object.GetKind() + " " + object.GetName(), PipelineRun: &tektonv1.PipelineRun{
		ObjectMeta: metav1.ObjectMeta{Name: object.GetName(), Namespace: object.GetNamespace()},
		Spec:       tektonv1.PipelineRunSpec{PipelineRef: &tektonv1.PipelineRef{Name: object.GetName()}},
	}}
	for _, other := range in.pipelines {
		if other.Name == standIn.Name && other.Namespace == standIn.Namespace && sameSpec(other.object.Unstructured, object.Unstructured) {
			return
		} else if other.Name == standIn.Name {
			other.title = fmt.Sprintf("%s %s (%s)", object.GetKind(), other.Name, other.object.File)
			standIn.title = fmt.Sprintf("%s %s (%s)", object.GetKind(), other.Name, object.File)
		}
	}
	in.pipelines = append(in.pipelines, standIn)
}

func sameSpec(a, b *unstructured.Unstructured) bool {
	return equality.Semantic.DeepEqual(a.Object["spec"], b.Object["spec"])
}

// decode also drops what a run that was exported from a cluster has gained there.
func (r *givenRun) decode(warn files.Warn) error {
	if name := r.Name; !r.isStandIn() {
		if err := files.Decode(r.object, r.PipelineRun, warn); err != nil {
			return err
		}
		r.Name = name
	}
	r.Status, r.Spec.Status, r.DeletionTimestamp, r.OwnerReferences = tektonv1.PipelineRunStatus{}, tektonv1.PipelineRunSpecStatusPending, nil, nil
	return nil
}

// templatedRuns finds the runs of a TriggerTemplate, which a Trigger or an EventListener may also have inline. Its params get their defaults.
func templatedRuns(node any) (runs []*unstructured.Unstructured) {
	switch node := node.(type) {
	case []any:
		for _, child := range node {
			runs = append(runs, templatedRuns(child)...)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(node)) {
			templates, _ := node[key].([]any)
			if !strings.EqualFold(key, "resourcetemplates") {
				runs, templates = append(runs, templatedRuns(node[key])...), nil
			}
			for _, template := range templates {
				content, _ := withDefaults(template, node["params"]).(map[string]any)
				if run := (&unstructured.Unstructured{Object: content}); run.GroupVersionKind().GroupKind() == tektonv1.Kind(pipeline.PipelineRunControllerName) {
					runs = append(runs, run)
				}
			}
		}
	}
	return runs
}

// withDefaults substitutes in the template's text, as Triggers does. It returns the template as it is if that fails.
func withDefaults(template, params any) (result any) {
	text, _ := json.Marshal(template)
	list, _ := params.([]any)
	for _, entry := range list {
		param, _ := entry.(map[string]any)
		if value, found := param["default"]; found {
			quoted, _ := json.Marshal(fmt.Sprint(value))
			text = []byte(strings.ReplaceAll(string(text), fmt.Sprintf("$(tt.params.%v)", param["name"]), string(quoted[1:len(quoted)-1])))
		}
	}
	if json.Unmarshal(text, &result) != nil {
		return template
	}
	return result
}

// pick returns the runs of a name, or else the Pipelines. The name may begin with its kind.
func (in *input) pick(wanted string) ([]*givenRun, error) {
	kind, name, hasKind := strings.Cut(strings.TrimSpace(wanted), "/")
	if !hasKind {
		kind, name = "", kind
	}
	var choices []string
	for _, all := range [][]*givenRun{in.runs, in.pipelines} {
		var picked []*givenRun
		for _, run := range all {
			if run.Name == strings.TrimRight(name, "-.") && (kind == "" || strings.EqualFold(kind, run.object.GetKind())) {
				picked = append(picked, run)
			}
			choices = append(choices, strings.ToLower(run.object.GetKind())+"/"+run.Name)
		}
		if picked != nil {
			return picked, nil
		}
	}
	return nil, fmt.Errorf("--name %q: the files hold no such run or Pipeline; choose from: %s", wanted, strings.Join(slices.Compact(choices), ", "))
}
