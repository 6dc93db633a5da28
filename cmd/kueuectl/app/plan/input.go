package plan

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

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
	bound := map[string]sets.Set[string]{}
	for _, object := range objects {
		if object.GroupVersionKind().Group == triggersGroup {
			addBindings(bound, object.Object, false)
		}
	}
	for _, object := range objects {
		if strings.Contains(object.GetNamespace(), "$(") {
			object.SetNamespace("")
		}
		switch kind := object.GroupVersionKind(); {
		case kind.Group == triggersGroup:
			for _, run := range templatedRuns(object.Object, bound) {
				in.addRun(manifest.Object{Unstructured: run, File: object.File}, fmt.Sprintf(" (in %s %s)", kind.Kind, object.GetName()))
			}
		case isMistyped(kind):
			warn("%s: %s is passed over; if it is Tekton's, correct its apiVersion %q and its kind %q", object.File, cmp.Or(object.GetName(), object.GetGenerateName()), object.GetAPIVersion(), kind.Kind)
		case kind.Kind == "Kustomization" && (object.Object["patches"] != nil || object.Object["patchesStrategicMerge"] != nil):
			warn("%s: its patches are not applied; to plan with them, pipe kubectl kustomize into -f -", object.File)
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
	for _, run := range in.runs {
		if slices.ContainsFunc(in.runs, func(other *givenRun) bool { return other.Name == run.Name && other.object.File != run.object.File }) {
			run.title += " (" + run.object.File + ")"
		}
	}
	return in, nil
}

// isMistyped reports whether the object looks like a run or a definition, and Tekton would not take it for one.
func isMistyped(kind schema.GroupVersionKind) bool {
	return slices.ContainsFunc([]string{pipeline.PipelineRunControllerName, pipeline.PipelineControllerName, pipeline.TaskControllerName}, func(known string) bool {
		return strings.EqualFold(kind.Kind, known) && (kind.Group == "" || kind.Group == pipeline.GroupName && kind.Kind != known)
	})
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
