package plan

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	resolutionv1beta1 "github.com/tektoncd/pipeline/pkg/apis/resolution/v1beta1"
	"k8s.io/apimachinery/pkg/util/rand"
	"knative.dev/pkg/apis"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/internal/files"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
)

// references is what a resolver reads and writes: the files first, and then the cluster.
type references struct {
	// Client is nil without a cluster.
	client.Client
	in  *input
	run *givenRun
	// namespace is empty if neither the run nor the command names one.
	namespace string

	// prefix keeps our ResolutionRequests apart from those of a real run of the same name.
	prefix  string
	mu      sync.Mutex
	created []client.Object
}

func newReferences(c client.Client, in *input, run *givenRun, namespace string) *references {
	return &references{Client: c, in: in, run: run, namespace: namespace, prefix: "plan-" + rand.String(5) + "-"}
}

func (r *references) Get(ctx context.Context, key client.ObjectKey, object client.Object, _ ...client.GetOption) error {
	if _, isRequest := object.(*resolutionv1beta1.ResolutionRequest); isRequest {
		key.Name = r.prefix + key.Name
		return r.Client.Get(ctx, key, object)
	}
	found, err := r.fromFiles(ctx, reference{kind: kindOf(object), namespace: r.namespace, name: key.Name}, object)
	switch {
	case found || err != nil:
		return err
	case r.Client == nil:
		return &resolve.Error{Message: fmt.Sprintf("%s %q is not in the files%s; add its file with -f", kindOf(object), key.Name, inNamespace(r.namespace))}
	}
	return r.Client.Get(ctx, key, object)
}

func inNamespace(namespace string) string {
	if namespace == "" {
		return ""
	}
	return " for namespace " + namespace
}

func kindOf(definition any) string {
	if _, isPipeline := definition.(*tektonv1.Pipeline); isPipeline {
		return pipeline.PipelineControllerName
	}
	return pipeline.TaskControllerName
}

func (r *references) fromFiles(ctx context.Context, ref reference, into any) (_ bool, err error) {
	// Tasks are resolved in parallel, and warnings go to one stream.
	r.mu.Lock()
	defer r.mu.Unlock()
	object := &r.run.object
	if ref.kind != object.GetKind() {
		if object, err = r.in.find(ref, r.run.object); object == nil {
			return false, err
		}
	}
	if ref.kind == pipeline.PipelineControllerName {
		r.run.pipeline = object.Unstructured
	}
	err = files.Decode(*object, into, r.in.warn)
	if definition, ok := into.(apis.Defaultable); ok && err == nil {
		definition.SetDefaults(ctx)
	}
	return true, err
}

// standIn answers for a resolver, where there is no cluster.
func (r *references) standIn(ctx context.Context, resolver tektonv1.ResolverName, params tektonv1.Params, into any) error {
	ref := referenceOf(kindOf(into), resolver, params)
	found, err := r.fromFiles(ctx, ref, into)
	if found || err != nil {
		return err
	}
	wanted := fmt.Sprintf("a %s named %q", ref.kind, ref.name)
	if ref.path != "" {
		wanted = ref.path + " or " + wanted
	}
	return &resolve.Error{Message: fmt.Sprintf("the %s resolver needs a cluster; use one, or add %s with -f", resolver, wanted)}
}

// Create makes a request with no owner, because the garbage collector would find that the run does not exist.
func (r *references) Create(ctx context.Context, request client.Object, _ ...client.CreateOption) error {
	request.SetName(r.prefix + request.GetName())
	request.SetOwnerReferences(nil)
	r.mu.Lock()
	r.created = append(r.created, request)
	r.mu.Unlock()
	return r.Client.Create(ctx, request)
}

func (r *references) cleanUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 30*time.Second)
	defer cancel()
	for _, request := range r.created {
		if err := r.Delete(ctx, request); client.IgnoreNotFound(err) != nil && request.GetUID() != "" {
			r.in.warn("ResolutionRequest %s is left in the cluster: %v", request.GetName(), err)
		}
	}
}
