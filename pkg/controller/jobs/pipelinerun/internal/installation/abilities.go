package installation

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/hooks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/metrics"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// An earlier release reads kueue-hold-taskruns too, and must go on starting runs while it is being replaced.
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=mutatingadmissionpolicies;mutatingadmissionpolicybindings,resourceNames=kueue-hold-taskruns;kueue-gate-task-pods,verbs=get
// +kubebuilder:rbac:groups=admissionregistration.k8s.io,resources=validatingadmissionpolicies;validatingadmissionpolicybindings,resourceNames=kueue-require-task-gate,verbs=get
// +kubebuilder:rbac:groups=tekton.dev,namespace=kueue-system,resources=taskruns,verbs=create

const (
	checkInterval = 10 * time.Second
	probeTimeout  = 3 * time.Second
)

// recent remembers the outcome of a check for a few seconds.
type recent struct {
	mu  sync.Mutex
	at  time.Time
	err error
}

func (r *recent) check(ctx context.Context, clock clock.Clock, check func(context.Context) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if clock.Since(r.at) > checkInterval {
		r.err, r.at = check(ctx), clock.Now()
	}
	return r.err
}

// mode is how a run's tasks are held.
type mode struct {
	// by is "policy" or "webhook".
	by              string
	pendingTaskRuns bool
}

// Abilities finds out how the cluster can hold a run's tasks. It asks again while runs start, so that an upgrade needs no restart.
type Abilities struct {
	Versions *Versions
	Client   client.Client

	last recent
	// mode is what was last reported.
	mode      mode
	gateAlone atomic.Bool
}

// Check returns an error if a run that started now would have nothing holding its tasks.
func (a *Abilities) Check(ctx context.Context) error {
	return a.last.check(ctx, a.Versions.clock, a.FindMode)
}

// FindMode is Check for the manager's start. Its answer is not remembered, because Tekton may be starting too.
func (a *Abilities) FindMode(ctx context.Context) (err error) {
	var found mode
	if err := a.Versions.Check(ctx); err != nil {
		return err
	}
	if found.by, err = a.findGate(ctx); err != nil {
		return err
	}
	if found.pendingTaskRuns, err = a.publishPendingTaskRuns(ctx); err != nil {
		return err
	}
	if found != a.mode {
		a.mode = found
		a.gateAlone.Store(!found.pendingTaskRuns)
		ctrl.Log.WithName("pipelinerun").Info("Holding the tasks of PipelineRuns", "mode", found.by, "pendingTaskRuns", found.pendingTaskRuns)
		metrics.SetMode(found.by, found.pendingTaskRuns)
	}
	return nil
}

// GateAlone reports whether Tekton was last found to know no Pending TaskRun.
func (a *Abilities) GateAlone() bool { return a.gateAlone.Load() }

func (a *Abilities) findGate(ctx context.Context) (string, error) {
	if found, err := a.exist(ctx, tekton.GatePodsPolicy, &admissionv1.MutatingAdmissionPolicy{}, &admissionv1.MutatingAdmissionPolicyBinding{}); found || err != nil {
		return "policy", err
	}
	if found, err := a.exist(ctx, tekton.RequireGatePolicy, &admissionv1.ValidatingAdmissionPolicy{}, &admissionv1.ValidatingAdmissionPolicyBinding{}); found || err != nil {
		return "webhook", err
	}
	return "", fmt.Errorf("the admission policy %s or its binding is missing, and so is %s, which stands in for it; install the manifests in config/components/pipelinerun",
		tekton.GatePodsPolicy, tekton.RequireGatePolicy)
}

func (a *Abilities) exist(ctx context.Context, name string, objects ...client.Object) (bool, error) {
	for _, object := range objects {
		if err := a.Versions.api.Get(ctx, client.ObjectKey{Name: name}, object); meta.IsNoMatchError(err) || apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return true, nil
}

// publishPendingTaskRuns finds out with a dry run whether Tekton accepts a Pending TaskRun, and tells the policy and the webhook that
// make TaskRuns so. A Tekton that does not would fail the run. In doubt the answer is no, and the gate alone holds a task.
func (a *Abilities) publishPendingTaskRuns(ctx context.Context) (bool, error) {
	var own admissionv1.MutatingWebhookConfiguration
	// The manifests of an earlier release lack the object, and the right to read it.
	if found, err := a.exist(ctx, hooks.ConfigurationName, &own); !found || len(own.Webhooks) == 0 || own.Webhooks[0].ClientConfig.Service == nil {
		return false, err
	}
	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	probeErr := a.Client.Create(probeCtx, &tektonv1.TaskRun{
		ObjectMeta: metav1.ObjectMeta{Namespace: own.Webhooks[0].ClientConfig.Service.Namespace, GenerateName: "probe-"},
		Spec:       tektonv1.TaskRunSpec{TaskRef: &tektonv1.TaskRef{Name: "probe"}, Status: tektonv1.TaskRunSpecStatusPending},
	}, client.DryRunAll)
	// If Tekton does not answer, its last answer stands.
	accepted := probeErr == nil || !runs.IsRefusal(probeErr) && own.Annotations[tekton.PendingTaskRunsAnnotation] == "true"
	return accepted, clientutil.Patch(ctx, a.Client, &own, func() (bool, error) {
		changed := own.Annotations[tekton.PendingTaskRunsAnnotation] != strconv.FormatBool(accepted)
		metav1.SetMetaDataAnnotation(&own.ObjectMeta, tekton.PendingTaskRunsAnnotation, strconv.FormatBool(accepted))
		return changed, nil
	}, clientutil.WithLoose())
}
