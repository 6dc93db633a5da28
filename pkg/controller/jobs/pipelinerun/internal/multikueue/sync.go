package multikueue

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/failure"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/internal/runs"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// create makes the copy, or says on the hub's run why it cannot yet.
func (f *following) create(ctx context.Context) (time.Duration, error) {
	err := f.createCopy(ctx)
	refused, admitted := failure.AsRefusal(err), meta.FindStatusCondition(f.Workload.Status.Conditions, kueue.WorkloadAdmitted)
	switch cluster := dispatch.Cluster(f.Run); {
	case err == nil || apierrors.IsConflict(err) || refused != nil && (!refused.MayPass || f.Now.Sub(admitted.LastTransitionTime.Time) > failure.RetryWindow):
		return 0, err
	case failure.InProgress(err) || errors.Is(err, errNotOwnedYet):
		return time.Second, nil
	default:
		return blockedRetry, setStatus(ctx, f.client, f.Run, dispatch.Pending(cluster, fmt.Sprintf("Cannot start on worker %s yet: %v", cluster, err)))
	}
}

func (f *following) createCopy(ctx context.Context) error {
	if f.Run.IsPending() {
		// Tekton refuses a start time on a Pending run.
		err := clientutil.Patch(ctx, runs.AsKueue(f.client), f.Run, func() (bool, error) {
			f.Run.Spec.Status = ""
			return true, nil
		})
		if runs.IsRefusal(err) {
			return failure.StartRefused(err)
		} else if err != nil {
			return err
		}
	}
	tektonConfig, err := f.installation.TektonConfig(ctx)
	if err != nil {
		return err
	}
	resolver := resolve.Resolver{Cache: f.api, API: f.api, Writer: f.client, Run: f.Run, RetryBefore: f.Now.Add(-blockedRetry)}
	inlined, err := resolver.Inline(config.ToContext(ctx, tektonConfig))
	if err != nil {
		return err
	}
	remote := dispatch.Copy(inlined, f.group.Origin)
	// The Secrets go first, because a task fails if a Secret of its environment is missing.
	if err := f.syncSecrets(ctx, remote); err != nil {
		return err
	}
	switch err = f.worker.Create(ctx, remote); {
	case apierrors.IsAlreadyExists(err):
		return errors.Join(err, f.freeName(ctx))
	case apierrors.IsForbidden(err):
		// An admin can still grant the permission, or raise the ResourceQuota.
	case runs.IsRefusal(err) || apierrors.IsRequestEntityTooLargeError(err):
		return &failure.Refusal{Reason: failure.ReasonCannotDispatch, Message: fmt.Sprintf("Worker %s refuses the run: %v", dispatch.Cluster(f.Run), err)}
	}
	return err
}

// freeName removes the copy of an earlier run of the same name.
func (f *following) freeName(ctx context.Context) error {
	other := runMetadata()
	if found, err := read(ctx, f.worker, client.ObjectKeyFromObject(f.Run), other); !found || dispatch.HubUID(other) == f.Run.UID {
		return err
	}
	if dispatch.HubUID(other) == "" || other.Labels[kueue.MultiKueueOriginLabel] != f.group.Origin {
		return nameTaken(f.Run)
	}
	return deleteExactly(ctx, f.worker, other)
}

// sync lets no write hold up another.
func (f *following) sync(ctx context.Context) error {
	return errors.Join(f.syncSecrets(ctx, f.Remote), f.forward(ctx), setStatus(ctx, f.client, f.Run, dispatch.Mirror(&f.State)), f.resume(ctx))
}

// forward gives the copy the hub's cancellation, priority and pause.
func (f *following) forward(ctx context.Context) (err error) {
	if f.Remote.IsDone() {
		return nil
	}
	if stop := dispatch.Stop(f.Run, f.Remote); stop != "" {
		_, err = runs.ReplaceSpecStatus(ctx, f.worker, f.Remote, string(f.Remote.Spec.Status), string(stop))
	}
	if class := jobframework.WorkloadPriorityClassName(f.Run); class != "" && class != jobframework.WorkloadPriorityClassName(f.Remote) {
		remote := f.Remote.DeepCopy()
		err = errors.Join(err, clientutil.Patch(ctx, f.worker, remote, func() (bool, error) {
			metav1.SetMetaDataLabel(&remote.ObjectMeta, constants.WorkloadPriorityClassLabel, class)
			return true, nil
		}))
	}
	if f.RemoteWorkload == nil {
		return err
	}
	var paused string
	if f.Pauses() {
		paused = "true"
	}
	return errors.Join(err, runs.Annotate(ctx, f.worker, f.RemoteWorkload, tekton.PausedByHubAnnotation, paused),
		runs.Annotate(ctx, f.worker, f.RemoteWorkload, constants.PriorityBoostAnnotationKey, f.Workload.Annotations[constants.PriorityBoostAnnotationKey]))
}

// resume passes the check of a Workload that has quota on the hub again. Its worker is the one that has its progress.
func (f *following) resume(ctx context.Context) error {
	wl, cluster := f.Workload, dispatch.Cluster(f.Run)
	if !f.checkIsDue() {
		return nil
	}
	// The API takes a cluster name only from among the nominated ones.
	if wl.Status.ClusterName == nil && !slices.Contains(wl.Status.NominatedClusterNames, cluster) {
		return f.setCheck(ctx, kueue.CheckStatePending, "", func(wl *kueue.Workload) { wl.Status.NominatedClusterNames = []string{cluster} })
	}
	return f.setCheck(ctx, kueue.CheckStateReady, fmt.Sprintf("The run resumes on %q", cluster), func(wl *kueue.Workload) {
		wl.Status.ClusterName, wl.Status.NominatedClusterNames = &cluster, nil
	})
}
