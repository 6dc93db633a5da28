package runclient

import (
	"context"
	"strings"

	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
)

// Kind is a kind of run that Kueue queues.
type Kind struct {
	Name    string
	Aliases []string
	New     func() client.Object
}

// The kinds.
var (
	PipelineRun = Kind{pipeline.PipelineRunControllerName, []string{"pipelineruns", "pr", "prs"}, func() client.Object { return &tektonv1.PipelineRun{} }}
	TaskRun     = Kind{pipeline.TaskRunControllerName, []string{"taskruns", "tr", "trs"}, func() client.Object { return &tektonv1.TaskRun{} }}
	Kinds       = []Kind{PipelineRun, TaskRun}
)

// Get reads a run of the user's namespace, and also returns the client.
func (k Kind) Get(ctx context.Context, getter clientgetter.ClientGetter, name string) (client.Client, client.Object, error) {
	config, err := getter.ToRESTConfig()
	if err != nil {
		return nil, nil, err
	}
	namespace, _, err := getter.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return nil, nil, err
	}
	c, err := New(config)
	if err != nil {
		return nil, nil, err
	}
	object, err := k.Read(ctx, c, namespace, name)
	return c, object, err
}

// Read is for a caller that has a client. The name may come from "-o name".
func (k Kind) Read(ctx context.Context, c client.Reader, namespace, name string) (client.Object, error) {
	object := k.New()
	return object, c.Get(ctx, client.ObjectKey{Namespace: namespace, Name: strings.TrimPrefix(name, strings.ToLower(k.Name)+".tekton.dev/")}, object)
}
