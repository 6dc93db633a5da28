package resolve

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	tektonv1beta1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1beta1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	"github.com/tektoncd/pipeline/pkg/resolution/common"
	"github.com/tektoncd/pipeline/pkg/resolution/resource"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"knative.dev/pkg/apis"
	"knative.dev/pkg/kmeta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
)

// strayRefusals is how many resolvers come with Tekton. Each takes up every open request when it wins its lease,
// and refuses the params of those meant for another. They win at different times, so each can spoil one try.
const strayRefusals = 5

// remote is a reference that goes through a resolver. Its request gets the name
// that Tekton would give it, so Tekton later reuses the very content that was sized.
type remote struct {
	resolver tektonv1.ResolverName
	base     string
	params   tektonv1.Params
	url      string
}

func (r *Resolver) remoteTask(task *tektonv1.PipelineTask) remote {
	ref := remote{resolver: task.TaskRef.Resolver, base: kmeta.ChildName(r.Run.Name, "-"+task.Name), params: task.TaskRef.Params}
	if lonetask.Is(r.Run) {
		ref.base = r.Run.Name
	}
	return ref
}

func (r *Resolver) newRequest(ctx context.Context, ref remote) (*resolutionv1beta1.ResolutionRequest, error) {
	spec := resolutionv1beta1.ResolutionRequestSpec{Params: ref.params, URL: ref.url}
	name, namespace, err := resource.GetNameAndNamespace(string(ref.resolver), r.Run, ref.base, r.Run.Namespace, &spec)
	if err != nil {
		return nil, err
	}
	// Not a controller reference: an event on a controlled object wakes the run in Tekton, whoever manages it.
	owner := metav1.OwnerReference{
		APIVersion: tektonv1.SchemeGroupVersion.String(), Kind: cmp.Or(r.Run.Kind, pipeline.PipelineRunControllerName), Name: r.Run.Name, UID: r.Run.UID,
	}
	request := resource.CreateResolutionRequest(ctx, common.ResolverName(ref.resolver), name, namespace, ref.params, owner)
	request.Spec = spec
	request.Labels[tekton.HoldTasksLabel] = tekton.HoldTasksQueued
	return request, nil
}

// submit makes sure that the request exists, and returns nil once it has succeeded.
func (r *Resolver) submit(ctx context.Context, ref remote) error {
	if r.StandIn != nil {
		return nil
	}
	wanted, err := r.newRequest(ctx, ref)
	if err != nil {
		return err
	}
	key := client.ObjectKeyFromObject(wanted)
	var request resolutionv1beta1.ResolutionRequest
	if err = r.Cache.Get(ctx, key, &request); apierrors.IsNotFound(err) {
		switch err = r.createInTurn(ctx, ref, wanted); {
		case err == nil:
			return ErrInProgress
		case apierrors.IsAlreadyExists(err):
			// The cache lags, or the request is Tekton's own.
			err = r.API.Get(ctx, key, &request)
		case apierrors.IsInvalid(err), apierrors.IsBadRequest(err), apierrors.IsForbidden(err):
			return &Error{Permanent: !apierrors.IsForbidden(err), Message: fmt.Sprintf("the %s resolver cannot be asked: %v", ref.resolver, err)}
		}
	}
	if err != nil {
		return err
	}

	condition := request.Status.GetCondition(apis.ConditionSucceeded)
	switch {
	case leftByEarlierRun(&request, r.Run):
		return r.replace(ctx, &request)
	case condition.IsUnknown():
		return ErrInProgress
	case condition.IsTrue():
		return nil
	case condition.Reason == common.ReasonResolutionTimedOut && r.Turn != nil && r.Turn.Excuses(request.Name, request.UID):
		return r.replace(ctx, &request)
	}
	failure := &Error{
		Permanent: strings.Contains(condition.Message, "invalid resource request"),
		Message:   fmt.Sprintf("the %s resolver failed: %s", ref.resolver, condition.Message),
	}
	// Anything but a number counts as none.
	refusals, _ := strconv.Atoi(request.Annotations[tekton.SecondTryAnnotation])
	if failure.Permanent && !r.RetryBefore.IsZero() && refusals < strayRefusals {
		if err := r.delete(ctx, &request); err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&wanted.ObjectMeta, tekton.SecondTryAnnotation, strconv.Itoa(refusals+1))
		return cmp.Or(client.IgnoreAlreadyExists(r.Writer.Create(ctx, wanted)), ErrInProgress)
	}
	// A failed request stays failed, and Tekton would reuse the failure.
	if !failure.Permanent && request.CreationTimestamp.Time.Before(r.RetryBefore) {
		if err := r.delete(ctx, &request); err != nil {
			return err
		}
	}
	return failure
}

func (r *Resolver) createInTurn(ctx context.Context, ref remote, request *resolutionv1beta1.ResolutionRequest) error {
	if r.Turn != nil && !r.Turn.Take(string(ref.resolver), request.Name) {
		return ErrInProgress
	}
	err := r.Writer.Create(ctx, request)
	if r.Turn != nil && err != nil {
		if !apierrors.IsAlreadyExists(err) {
			r.Turn.SitOut()
		}
		r.Turn.Return(string(ref.resolver), request.Name)
	}
	return err
}

// leftByEarlierRun reports whether the garbage collector is about to delete the request.
func leftByEarlierRun(request *resolutionv1beta1.ResolutionRequest, run *tektonv1.PipelineRun) bool {
	owners := request.OwnerReferences
	return len(owners) == 1 && owners[0].Name == run.Name && owners[0].UID != run.UID
}

func (r *Resolver) replace(ctx context.Context, request *resolutionv1beta1.ResolutionRequest) error {
	if err := r.delete(ctx, request); err != nil {
		return err
	}
	return ErrInProgress
}

func (r *Resolver) delete(ctx context.Context, request *resolutionv1beta1.ResolutionRequest) error {
	err := r.Writer.Delete(ctx, request, client.Preconditions{UID: &request.UID})
	if apierrors.IsConflict(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}

// definition is a v1 Pipeline or Task, or a StepAction.
type definition interface {
	apis.Convertible
	apis.Defaultable
	kmeta.OwnerRefable
}

func (r *Resolver) resolve(ctx context.Context, ref remote, into definition) error {
	if err := r.submit(ctx, ref); err != nil {
		return err
	}
	return r.fetch(ctx, ref, into)
}

func (r *Resolver) fetch(ctx context.Context, ref remote, into definition) error {
	if r.StandIn != nil {
		return r.StandIn(ctx, ref.resolver, ref.params, into)
	}
	wanted, err := r.newRequest(ctx, ref)
	if err != nil {
		return err
	}
	var request resolutionv1beta1.ResolutionRequest
	if err := r.API.Get(ctx, client.ObjectKeyFromObject(wanted), &request); err != nil {
		return err
	}
	if !request.Status.GetCondition(apis.ConditionSucceeded).IsTrue() {
		return ErrInProgress
	}
	if err := decode(ctx, request.Status.Data, into); err != nil {
		return &Error{Permanent: true, Message: fmt.Sprintf("the %s resolver did not return a %s: %v", ref.resolver, into.GetGroupVersionKind().Kind, err)}
	}
	return nil
}

func decode(ctx context.Context, encoded string, into definition) error {
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return err
	}
	var found metav1.TypeMeta
	if err := yaml.Unmarshal(data, &found); err != nil {
		return err
	}
	kind := into.GetGroupVersionKind().Kind
	switch found.GroupVersionKind() {
	case into.GetGroupVersionKind():
		err = yaml.Unmarshal(data, into)
	case tektonv1beta1.SchemeGroupVersion.WithKind(kind):
		var old apis.Convertible = &tektonv1beta1.Task{} //nolint:staticcheck // Catalogs still serve this version.
		if kind == pipeline.PipelineControllerName {
			old = &tektonv1beta1.Pipeline{} //nolint:staticcheck // As above.
		}
		if err = yaml.Unmarshal(data, old); err == nil {
			err = old.ConvertTo(ctx, into)
		}
	default:
		err = fmt.Errorf("its apiVersion is %q and its kind is %q", found.APIVersion, found.Kind)
	}
	into.SetDefaults(ctx)
	return err
}
