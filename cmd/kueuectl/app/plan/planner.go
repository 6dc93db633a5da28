package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tektoncd/pipeline/pkg/apis/config"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	configapi "sigs.k8s.io/kueue/apis/config/v1beta2"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/internal/files"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/resolve"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	"sigs.k8s.io/kueue/pkg/controller/constants"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
)

const (
	connectTimeout = 3 * time.Second
	resolveTimeout = 90 * time.Second
)

type planner struct {
	*options
	in *input
	// cluster is nil if there is none.
	cluster client.Client
	tekton  *config.Config
	// namespace is from --namespace if explicit, and otherwise from the kubeconfig.
	namespace string
	explicit  bool
}

func (o *options) newPlanner(ctx context.Context, getter clientgetter.ClientGetter, in *input) *planner {
	p := &planner{options: o, in: in, tekton: config.FromContextOrDefaults(ctx)}
	// Without a kubeconfig there is no namespace, and no cluster either.
	p.namespace, p.explicit, _ = getter.ToRawKubeConfigLoader().Namespace()
	if !o.local {
		var err error
		if p.cluster, err = connect(ctx, getter); err != nil {
			o.warn("planning from the files alone, as with --local, because the cluster cannot be used: %v", err)
		}
	}
	if p.cluster != nil {
		if actual, err := pipelinerun.ReadTektonConfig(ctx, p.cluster); err == nil {
			p.tekton = actual
		} else {
			o.warn("assuming Tekton's default settings: %v", err)
		}
	}
	in.Override(p.tekton)
	return p
}

// connect returns nil if no cluster is configured.
func connect(ctx context.Context, getter clientgetter.ClientGetter) (client.Client, error) {
	restConfig, err := getter.ToRESTConfig()
	if clientcmd.IsEmptyConfig(err) || err == nil && restConfig.Host == clientcmd.ClusterDefaults.Server {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	api, err := discovery.NewDiscoveryClientForConfig(restConfig)
	if err != nil {
		return nil, err
	}
	if err := api.RESTClient().Get().AbsPath("/apis/tekton.dev/v1").Timeout(connectTimeout).Do(ctx).Error(); err != nil {
		return nil, fmt.Errorf("looking for Tekton: %w", err)
	}
	return runclient.New(restConfig)
}

func (p *planner) plan(ctx context.Context, given *givenRun) (*report, error) {
	if err := given.decode(p.warn); err != nil {
		return nil, err
	}
	ctx = config.ToContext(ctx, p.tekton)
	run, named := given.PipelineRun, given.Namespace
	if p.explicit {
		if !files.SameNamespace(named, p.namespace) {
			return nil, fmt.Errorf("metadata.namespace is %q and --namespace is %q; leave one out", named, p.namespace)
		}
		named = p.namespace
	}
	run.Namespace = cmp.Or(named, p.namespace, metav1.NamespaceDefault)
	run.SetDefaults(ctx)
	queue, limitRanges, err := p.readNamespace(ctx, given, named)
	if err != nil {
		return nil, err
	}

	refs := newReferences(p.cluster, p.in, given, named)
	defer refs.cleanUp(ctx)
	resolver := &resolve.Resolver{Cache: refs, API: refs, Writer: refs, Run: run}
	if p.cluster == nil {
		resolver.StandIn = refs.standIn
	}
	preview, err := p.preview(ctx, resolver, limitRanges, queue)
	if err != nil {
		return nil, err
	}
	if err := checkGraph(preview.Tasks, p.tekton.Defaults.DefaultMaxMatrixCombinationsCount); err != nil {
		return nil, err
	}
	for _, warning := range slices.Concat(settings.UnheededInRun(run), preview.Warnings) {
		p.warn("%s: %s", given.title, warning)
	}
	for _, task := range preview.Tasks {
		if param := unsetParam(task.PipelineTask); param != "" {
			p.warn("%s: the Pods of task %q depend on the param %q, which has no value in the files; to plan for a value, put it in the run", given.title, task.Name, param)
		}
	}
	if p.cluster != nil {
		if err := jobframework.PrepareWorkloadPriority(ctx, p.cluster, run, preview.Workload, nil); err != nil {
			p.warn("%s: the Workload is shown without its priority: %v", given.title, err)
		}
	}
	planned := newReport(given.title, preview, queue)
	planned.settingsFrom = p.in.From
	return planned, nil
}

// readNamespace puts the run in its queue. It returns that queue, or nil if it cannot be judged, and the LimitRanges that apply.
func (p *planner) readNamespace(ctx context.Context, run *givenRun, named string) (*diagnosis.Queue, []corev1.LimitRange, error) {
	if p.queue != "" {
		metav1.SetMetaDataLabel(&run.ObjectMeta, constants.QueueLabel, p.queue)
	}
	limitRanges := p.in.LimitRangesIn(named)
	if p.cluster == nil {
		return nil, limitRanges, nil
	}
	var actual corev1.LimitRangeList
	if err := p.cluster.List(ctx, &actual, client.InNamespace(run.Namespace)); err != nil {
		return nil, nil, fmt.Errorf("reading the LimitRanges, which --local does without: %w", err)
	}
	for _, limitRange := range actual.Items {
		if !slices.ContainsFunc(limitRanges, func(given corev1.LimitRange) bool { return given.Name == limitRange.Name }) {
			limitRanges = append(limitRanges, limitRange)
		}
	}
	name := jobframework.QueueNameForObject(run)
	queue, err := diagnosis.ReadQueue(ctx, p.cluster, run.Namespace, cmp.Or(name, constants.DefaultLocalQueueName))
	switch {
	case err != nil:
		p.warn("%s: its queue cannot be read: %v", run.title, err)
		return nil, limitRanges, nil
	case name == "" && queue.Local == nil:
		return nil, limitRanges, nil
	case name == "":
		metav1.SetMetaDataLabel(&run.ObjectMeta, constants.QueueLabel, queue.Local.Name)
	}
	queue.Resources = ptr.Deref(p.in.Kueue().Resources, configapi.Resources{})
	return queue, limitRanges, nil
}

// preview asks again until the resolvers have answered.
func (p *planner) preview(ctx context.Context, resolver *resolve.Resolver, limitRanges []corev1.LimitRange, queue *diagnosis.Queue) (*pipelinerun.Preview, error) {
	schemeOnly, err := runclient.New(&rest.Config{})
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(resolveTimeout); ; time.Sleep(250 * time.Millisecond) {
		preview, err := pipelinerun.NewPreviewIn(ctx, schemeOnly, resolver, p.in.Policy(), limitRanges, queue)
		if !errors.Is(err, resolve.ErrInProgress) {
			return preview, err
		}
		if time.Now().After(deadline) {
			return nil, fmt.Errorf("the resolvers have not answered in %s; see that Tekton's resolvers are running, or use --local", resolveTimeout)
		}
	}
}
