// Package sizing computes, with no client, the PodSets of a PipelineRun.
package sizing

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"github.com/tektoncd/pipeline/pkg/names"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// Environment is what decides a Pod's requests and its nodes, besides its Task and its run.
type Environment struct {
	Defaults       *config.Defaults
	Flags          *config.FeatureFlags
	LimitRanges    []corev1.LimitRange
	RuntimeClasses []nodev1.RuntimeClass
	// Claims has those that the run's workspaces name.
	Claims map[string]Claim
	// TrimsSteps says that a Pod asks only for its largest step.
	TrimsSteps bool
}

const stepPrefix = "step-"

// TaskRequests returns what the task's Pod will request, without RuntimeClass overhead.
func TaskRequests(task *tektonv1.TaskSpec, overrides *tektonv1.PipelineTaskRunSpec, env Environment) (corev1.ResourceList, error) {
	spec, err := taskPod(task, overrides, env)
	if err != nil {
		return nil, err
	}
	if env.TrimsSteps {
		TrimSteps(spec, env.LimitRanges, Trimmable...)
	}
	return PodRequests(spec), nil
}

// taskPod returns the containers of the task's Pod, with their resources. It follows the order in which Tekton and then the API server set those.
func taskPod(task *tektonv1.TaskSpec, overrides *tektonv1.PipelineTaskRunSpec, env Environment) (*corev1.PodSpec, error) {
	steps, err := stepContainers(task, overrides)
	if err != nil {
		return nil, err
	}
	sidecars, err := sidecarContainers(task, overrides, env.Flags)
	if err != nil {
		return nil, err
	}
	spec := corev1.PodSpec{InitContainers: initContainers(task), Containers: steps}
	if env.Flags.EnableKubernetesSidecar {
		for i := range sidecars {
			sidecars[i].RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
		}
		spec.InitContainers = append(spec.InitContainers, sidecars...)
	} else {
		spec.Containers = append(spec.Containers, sidecars...)
	}
	applyContainerDefaults(&spec, env.Defaults.DefaultContainerResourceRequirements)
	shareLimitRange(spec.Containers[:len(steps)], env.LimitRanges)
	applyAPIServerDefaults(&spec, env.LimitRanges)
	return &spec, nil
}

// PodRequests returns the non-zero requests of a Pod. Overhead is left out, because Kueue adds it from the RuntimeClass.
func PodRequests(spec *corev1.PodSpec) corev1.ResourceList {
	requests := resourcehelper.PodRequests(&corev1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})
	for name, quantity := range requests {
		if quantity.IsZero() {
			delete(requests, name)
		}
	}
	// Trimmed steps request odd numbers of bytes, and their sum would keep that unit.
	if memory := requests.Memory().Value(); memory > 0 && memory%(1<<20) == 0 {
		requests[corev1.ResourceMemory] = *resource.NewQuantity(memory, resource.BinarySI)
	}
	return requests
}

func stepContainers(task *tektonv1.TaskSpec, overrides *tektonv1.PipelineTaskRunSpec) ([]corev1.Container, error) {
	// Tekton's merge changes its input, is slow on scripts and skips StepAction references. Bare copies avoid all three.
	steps := make([]tektonv1.Step, len(task.Steps))
	for i := range task.Steps {
		steps[i] = tektonv1.Step{Name: task.Steps[i].Name, ComputeResources: *task.Steps[i].ComputeResources.DeepCopy()}
	}
	var err error
	if task.StepTemplate != nil && task.StepTemplate.ComputeResources.Size() > 0 {
		template := &tektonv1.StepTemplate{ComputeResources: task.StepTemplate.ComputeResources}
		if steps, err = tektonv1.MergeStepsWithStepTemplate(template, steps); err != nil {
			return nil, fmt.Errorf("merging stepTemplate: %w", err)
		}
	}
	if steps, err = tektonv1.MergeStepsWithSpecs(steps, overrides.StepSpecs); err != nil {
		return nil, fmt.Errorf("merging stepSpecs: %w", err)
	}
	containers := make([]corev1.Container, len(steps))
	for i := range steps {
		name := stepPrefix + cmp.Or(steps[i].Name, fmt.Sprintf("unnamed-%d", i))
		containers[i] = corev1.Container{Name: names.SimpleNameGenerator.RestrictLength(name), Resources: steps[i].ComputeResources}
	}
	applyTaskLevel(containers, overrides.ComputeResources)
	return containers, nil
}

// applyTaskLevel replaces the steps' resources with the task's: a share of its requests, and all of its limits.
func applyTaskLevel(steps []corev1.Container, task *corev1.ResourceRequirements) {
	if task == nil || task.Requests == nil && task.Limits == nil {
		return
	}
	for i := range steps {
		whole := task.Requests
		// As in Tekton, the task's limit is divided as a request only among steps that had no requests. Any other step requests the whole limit.
		if whole == nil && steps[i].Resources.Requests == nil {
			whole = task.Limits
		}
		steps[i].Resources = corev1.ResourceRequirements{Limits: task.Limits}
		for name, quantity := range whole {
			setRequest(&steps[i], name, share(name, quantity, len(steps)))
		}
	}
}

// share divides and rounds down, to a byte or to a thousandth.
func share(name corev1.ResourceName, quantity resource.Quantity, parts int) resource.Quantity {
	if name == corev1.ResourceMemory || name == corev1.ResourceEphemeralStorage {
		return *resource.NewQuantity(quantity.Value()/int64(parts), quantity.Format)
	}
	return *resource.NewMilliQuantity(quantity.MilliValue()/int64(parts), quantity.Format)
}

func setRequest(container *corev1.Container, name corev1.ResourceName, quantity resource.Quantity) {
	if container.Resources.Requests == nil {
		container.Resources.Requests = corev1.ResourceList{}
	}
	container.Resources.Requests[name] = quantity
}

func sidecarContainers(task *tektonv1.TaskSpec, overrides *tektonv1.PipelineTaskRunSpec, flags *config.FeatureFlags) ([]corev1.Container, error) {
	var sidecars []tektonv1.Sidecar
	for i := range task.Sidecars {
		sidecars = append(sidecars, tektonv1.Sidecar{Name: task.Sidecars[i].Name, ComputeResources: *task.Sidecars[i].ComputeResources.DeepCopy()})
	}
	if flags.ResultExtractionMethod == config.ResultExtractionMethodSidecarLogs && (len(task.Results) > 0 || slices.ContainsFunc(task.Steps, writesArtifacts)) {
		sidecars = append(sidecars, tektonv1.Sidecar{Name: pipeline.ReservedResultsSidecarName})
	}
	sidecars, err := tektonv1.MergeSidecarsWithSpecs(sidecars, overrides.SidecarSpecs)
	if err != nil {
		return nil, fmt.Errorf("merging sidecarSpecs: %w", err)
	}
	containers := make([]corev1.Container, len(sidecars))
	for i := range sidecars {
		containers[i] = corev1.Container{Name: names.SimpleNameGenerator.RestrictLength("sidecar-" + sidecars[i].Name), Resources: sidecars[i].ComputeResources}
	}
	return containers, nil
}

func writesArtifacts(step tektonv1.Step) bool {
	texts := slices.Concat([]string{step.Script}, step.Command, step.Args)
	for _, env := range step.Env {
		texts = append(texts, env.Value)
	}
	return slices.ContainsFunc(texts, func(text string) bool {
		return strings.Contains(text, "$(step.artifacts.path)") || strings.Contains(text, "/artifacts/provenance.json")
	})
}

// The init containers that Tekton adds.
const (
	prepareContainer    = "prepare"
	scriptsContainer    = "place-scripts"
	workingDirContainer = "working-dir-initializer"
)

func initContainers(task *tektonv1.TaskSpec) []corev1.Container {
	scripts := slices.ContainsFunc(task.Sidecars, func(sidecar tektonv1.Sidecar) bool { return sidecar.Script != "" })
	var workingDirs bool
	for i := range task.Steps {
		step := &task.Steps[i]
		// StepActions are not fetched. Most have a script, and assuming one errs on the safe side.
		scripts = scripts || step.Script != "" || step.Ref != nil
		dir := step.WorkingDir
		if dir == "" && task.StepTemplate != nil {
			dir = task.StepTemplate.WorkingDir
		}
		workingDirs = workingDirs || dir != "" && (!path.IsAbs(dir) || strings.HasPrefix(path.Clean(dir), pipeline.WorkspaceDir+"/"))
	}
	containers := []corev1.Container{{Name: prepareContainer}}
	if scripts {
		containers = append(containers, corev1.Container{Name: scriptsContainer})
	}
	if workingDirs {
		containers = append(containers, corev1.Container{Name: workingDirContainer})
	}
	return containers
}
