// Package settings reads the annotations with which a user tunes a PipelineRun.
package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/locks"
)

var annotationsPath = field.NewPath("metadata", "annotations")

// Settings is what the annotations say.
type Settings struct {
	// Requests is added to the run's own PodSet.
	Requests corev1.ResourceList
	// MaxParallel caps the count of matrix tasks, by name.
	MaxParallel map[string]int32
	// MaxPods caps the Pods of all tasks together, unless it is 0.
	MaxPods int32
	// The names of Locks and the key Supersede may have variables.
	Locks       locks.Limits
	Supersede   string
	WhenStarted tekton.WhenStarted
	Parent      string
	// Reservation and StepRequests are empty if the run names none.
	Reservation  tekton.Reservation
	StepRequests tekton.StepRequests
	// Interruptible holds task names. It is empty for "*", which sets AllInterruptible.
	Interruptible       []string
	AllInterruptible    bool
	TimeoutExcludesWait bool
}

// Interrupts reports whether the annotations let preemption stop the task.
func (s *Settings) Interrupts(task string) bool {
	return s.AllInterruptible || slices.Contains(s.Interruptible, task)
}

// MostPods returns how many Pods of the task may run at once, or 0 for any number.
func (s *Settings) MostPods(task string) int32 {
	own := cmp.Or(s.MaxParallel[task], s.MaxPods)
	return min(own, cmp.Or(s.MaxPods, own))
}

// Owns reports whether Parse reads the annotation.
func Owns(key string) bool { return parserFor(key) != nil }

// IsPaused reports whether the annotations pause the run.
func IsPaused(annotations map[string]string) bool {
	paused, _ := parseBool(strings.TrimSpace(annotations[tekton.PausedAnnotation]))
	return paused
}

// Parse returns the valid settings, and an error for each annotation that is not valid.
func Parse(annotations map[string]string) (Settings, field.ErrorList) {
	var s Settings
	var errs field.ErrorList
	for _, key := range slices.Sorted(maps.Keys(annotations)) {
		if parse := parserFor(key); parse != nil {
			if err := parse(&s, key, strings.TrimSpace(annotations[key])); err != nil {
				errs = append(errs, field.Invalid(annotationsPath.Key(key), annotations[key], err.Error()))
			}
		}
	}
	return s, errs
}

func parserFor(key string) func(s *Settings, key, value string) error {
	switch {
	case key == tekton.ReservationAnnotation:
		return (*Settings).parseReservation
	case key == tekton.StepRequestsAnnotation:
		return (*Settings).parseStepRequests
	case key == tekton.MaxParallelAnnotation:
		return (*Settings).parseMaxParallel
	case key == tekton.InterruptibleTasksAnnotation:
		return (*Settings).parseInterruptible
	case key == tekton.TimeoutExcludesWaitAnnotation:
		return (*Settings).parseTimeoutExcludesWait
	case key == tekton.LockAnnotation:
		return (*Settings).parseLocks
	case key == tekton.SupersedeAnnotation:
		return (*Settings).parseSupersede
	case key == tekton.SupersedeStartedAnnotation:
		return (*Settings).parseWhenStarted
	case key == tekton.ParentRunAnnotation:
		return (*Settings).parseParent
	case key == tekton.PausedAnnotation:
		return (*Settings).checkPaused
	case strings.HasPrefix(key, tekton.RequestsAnnotationPrefix):
		return (*Settings).parseRequest
	}
	return nil
}

func (s *Settings) parseReservation(_, value string) (err error) {
	s.Reservation, err = tekton.ParseReservation(value)
	return err
}

func (s *Settings) parseStepRequests(_, value string) (err error) {
	s.StepRequests, err = tekton.ParseStepRequests(value)
	return err
}

func (s *Settings) parseMaxParallel(_, value string) error {
	limits := map[string]int32{}
	for _, entry := range splitList(value) {
		task, number, isForTask := strings.Cut(entry, "=")
		if task = strings.TrimSpace(task); !isForTask {
			task, number = "", entry
		}
		limit, err := strconv.ParseInt(strings.TrimSpace(number), 10, 32)
		if err != nil || limit < 1 || isForTask && len(validation.IsDNS1123Label(task)) > 0 {
			return fmt.Errorf("%q must be a count of at least 1 for the whole run, or a task name and a count, as in \"6,build=4\"", entry)
		}
		if _, repeated := limits[task]; repeated && !isForTask {
			return errors.New("has two counts for the whole run; keep one")
		} else if repeated {
			return fmt.Errorf("names the task %q twice; keep one entry", task)
		}
		limits[task] = int32(limit)
	}
	s.MaxPods, s.MaxParallel = limits[""], limits
	delete(limits, "")
	return nil
}

func (s *Settings) parseInterruptible(_, value string) error {
	if s.AllInterruptible = value == "*"; !s.AllInterruptible {
		tasks := splitList(value)
		for _, task := range tasks {
			if len(validation.IsDNS1123Label(task)) > 0 {
				return fmt.Errorf("%q is not a task name; separate names with commas, or use \"*\" alone", task)
			}
		}
		s.Interruptible = tasks
	}
	return nil
}

func (s *Settings) parseTimeoutExcludesWait(_, value string) (err error) {
	s.TimeoutExcludesWait, err = parseBool(value)
	return err
}

func (*Settings) checkPaused(_, value string) error {
	_, err := parseBool(value)
	return err
}

func parseBool(value string) (bool, error) {
	if value = strings.ToLower(value); value != "true" && value != "false" {
		return false, fmt.Errorf("must be %q or %q", "true", "false")
	}
	return value == "true", nil
}

func (s *Settings) parseLocks(_, value string) (err error) {
	s.Locks, err = locks.Parse(value)
	return err
}

func (s *Settings) parseSupersede(_, value string) error {
	if value == "" || len(value) > locks.MaxNameLength {
		return fmt.Errorf("must be a key of 1 to %d characters, such as \"build-$(params.branch)\"", locks.MaxNameLength)
	}
	if strings.EqualFold(value, "true") || strings.EqualFold(value, "false") {
		return errors.New("must be a key that the outdated runs share with this one, such as \"build-$(params.branch)\"; it is not a switch")
	}
	s.Supersede = value
	return nil
}

func (s *Settings) parseWhenStarted(_, value string) (err error) {
	s.WhenStarted, err = tekton.ParseWhenStarted(value)
	return err
}

func (s *Settings) parseParent(_, value string) error {
	if value = strings.ToLower(value); len(validation.IsDNS1123Subdomain(value)) > 0 {
		return errors.New("must be the name of a PipelineRun in this namespace; a task has that of its own run in $(context.pipelineRun.name)")
	}
	s.Parent = value
	return nil
}

// HugeQuantity matches what must not be parsed. Parsing and adding take time in proportion to the exponent.
var HugeQuantity = regexp.MustCompile(`[eE][-+]?\d{3}|\d{30}`)

func (s *Settings) parseRequest(key, value string) error {
	name := corev1.ResourceName(strings.TrimPrefix(key, tekton.RequestsAnnotationPrefix))
	if name == corev1.ResourcePods || len(validation.IsQualifiedName(string(name))) > 0 {
		return fmt.Errorf("the key must end in a resource name other than %q, as in %scpu", corev1.ResourcePods, tekton.RequestsAnnotationPrefix)
	}
	if !HugeQuantity.MatchString(value) {
		if quantity, err := resource.ParseQuantity(value); err == nil && quantity.Sign() >= 0 {
			if s.Requests == nil {
				s.Requests = corev1.ResourceList{}
			}
			s.Requests[name] = quantity
			return nil
		}
	}
	return fmt.Errorf("must be a quantity that is not negative, such as %q or %q", "500m", "2Gi")
}

// splitList takes commas and line ends as separators. Task names are always lower case.
func splitList(value string) []string {
	var entries []string
	for entry := range strings.FieldsFuncSeq(strings.ToLower(value), func(r rune) bool { return r == ',' || r == '\n' }) {
		if entry = strings.TrimSpace(entry); entry != "" {
			entries = append(entries, entry)
		}
	}
	return entries
}

// CheckTasks returns an error for each task that the settings name and the pipeline lacks.
func (s *Settings) CheckTasks(tasks []tektonv1.PipelineTask) field.ErrorList {
	find := func(name string) int {
		return slices.IndexFunc(tasks, func(task tektonv1.PipelineTask) bool { return task.Name == name })
	}
	var errs field.ErrorList
	for _, name := range slices.Sorted(maps.Keys(s.MaxParallel)) {
		if i := find(name); i < 0 || !tasks[i].IsMatrixed() {
			errs = append(errs, field.Invalid(annotationsPath.Key(tekton.MaxParallelAnnotation), name,
				"the pipeline has no matrix task of this name; correct or remove the entry"))
		}
	}
	for _, name := range s.Interruptible {
		if find(name) < 0 {
			errs = append(errs, field.Invalid(annotationsPath.Key(tekton.InterruptibleTasksAnnotation), name,
				"the pipeline has no task of this name; correct or remove the entry"))
		}
	}
	return errs
}
