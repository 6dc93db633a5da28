package sizing

import (
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline/pod"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// placement cuts a Tekton Pod template down to what the choice of a flavor depends on.
// It leaves out values with variables, which differ between the members of a matrix.
func placement(template *pod.Template) corev1.PodSpec {
	var spec corev1.PodSpec
	if template == nil {
		return spec
	}
	for key, value := range template.NodeSelector {
		if !hasVariable(key + value) {
			if spec.NodeSelector == nil {
				spec.NodeSelector = map[string]string{}
			}
			spec.NodeSelector[key] = value
		}
	}
	spec.Tolerations = slices.DeleteFunc(slices.Clone(template.Tolerations), func(t corev1.Toleration) bool { return hasVariable(t.String()) })
	if template.Affinity != nil && template.Affinity.NodeAffinity != nil {
		if required := template.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution; required != nil && !hasVariable(required.String()) {
			spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: required.DeepCopy()}}
		}
	}
	if class := ptr.Deref(template.PriorityClassName, ""); !hasVariable(class) {
		spec.PriorityClassName = class
	}
	if class := ptr.Deref(template.RuntimeClassName, ""); class != "" && !hasVariable(class) {
		spec.RuntimeClassName = &class
	}
	return spec
}

func hasVariable(text string) bool { return strings.Contains(text, "$(") }
