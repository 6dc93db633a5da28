package usage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/flags"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/dispatch"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/sizing"
	utilresource "sigs.k8s.io/kueue/pkg/util/resource"
)

// NewTopCmd returns the command.
func NewTopCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	var allNamespaces bool
	runCmd := &cobra.Command{
		Use:     "pipelinerun [NAME] [--all-namespaces]",
		Aliases: runclient.PipelineRun.Aliases,
		Short:   "Show what each running task really uses, beside what it requests",
		Example: "  # Find the tasks that request far more than they use\n  kueuectl top pipelinerun -A",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.SilenceUsage = true
			c, namespace, err := connect(getter, allNamespaces && len(args) == 0)
			if err != nil {
				return err
			}
			var selector client.ListOption = client.HasLabels{pipeline.PipelineRunLabelKey, pipeline.PipelineTaskLabelKey}
			if len(args) > 0 {
				run, err := runclient.PipelineRun.Read(cmd.Context(), c, string(namespace), args[0])
				if err != nil {
					return err
				} else if run := run.(*tektonv1.PipelineRun); dispatch.IsRemote(run) {
					return fmt.Errorf("PipelineRun %s is for a worker; run this against the worker that kueuectl explain names", run.Name)
				}
				selector = client.MatchingLabels{pipeline.PipelineRunLabelKey: run.GetName()}
			}
			rows, err := top(cmd.Context(), getter, c, namespace, selector)
			if err != nil {
				return err
			} else if len(rows) == 1 {
				fmt.Fprintln(streams.ErrOut, "No task is running.")
				return nil
			}
			for i := 0; namespace != "" && i < len(rows); i++ {
				rows[i] = rows[i][1:]
			}
			return runclient.PrintTable(streams.Out, rows)
		},
	}
	flags.AddAllNamespacesFlagVar(runCmd, &allNamespaces)
	cmd := &cobra.Command{
		Use: "top", Short: "Show what running tasks really use",
		// Without these, an unknown kind would print the help and succeed.
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(runCmd)
	return cmd
}

// readUse returns what each Pod uses, by namespace and name.
func readUse(ctx context.Context, config *rest.Config, options *client.ListOptions) (map[client.ObjectKey]corev1.ResourceList, error) {
	api, err := dynamic.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	list, err := api.Resource(schema.GroupVersionResource{Group: "metrics.k8s.io", Version: "v1beta1", Resource: "pods"}).Namespace(options.Namespace).List(ctx, *options.AsListOptions())
	if apierrors.IsNotFound(err) {
		return nil, errors.New("the cluster does not serve metrics.k8s.io; install metrics-server, which kubectl top needs too")
	} else if err != nil {
		return nil, fmt.Errorf("reading metrics.k8s.io: %w", err)
	}
	use := map[client.ObjectKey]corev1.ResourceList{}
	for i := range list.Items {
		var metrics struct {
			Containers []struct {
				Usage corev1.ResourceList `json:"usage"`
			} `json:"containers"`
		}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(list.Items[i].Object, &metrics); err != nil {
			return nil, err
		}
		for _, container := range metrics.Containers {
			key := client.ObjectKeyFromObject(&list.Items[i])
			use[key] = utilresource.MergeResourceListKeepSum(use[key], container.Usage)
		}
	}
	return use, nil
}

// top returns the header, and a row for each Pod of a task that runs.
func top(ctx context.Context, getter clientgetter.ClientGetter, c client.Reader, options ...client.ListOption) ([][]string, error) {
	config, err := getter.ToRESTConfig()
	if err != nil {
		return nil, err
	}
	use, err := readUse(ctx, config, new(client.ListOptions).ApplyOptions(options))
	if err != nil {
		return nil, err
	}
	var pods corev1.PodList
	if err := c.List(ctx, &pods, append(options, client.MatchingFields{"status.phase": string(corev1.PodRunning)})...); err != nil {
		return nil, err
	}
	var rows [][]string
	for i := range pods.Items {
		pod := &pods.Items[i]
		used, requests := use[client.ObjectKeyFromObject(pod)], sizing.PodRequests(&pod.Spec)
		row := []string{pod.Namespace, pod.Labels[pipeline.PipelineRunLabelKey], pod.Labels[pipeline.PipelineTaskLabelKey], pod.Name}
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			row = append(row, cells(name, used, requests)...)
		}
		if pod.Labels[pipeline.PipelineTaskLabelKey] != "" {
			rows = append(rows, row)
		}
	}
	slices.SortFunc(rows, slices.Compare)
	return slices.Insert(rows, 0, []string{"namespace", "run", "task", "pod", "cpu", "requested", "share", "memory", "requested", "share"}), nil
}

// cells returns the use, the request and the share of it. A Pod has no metrics for its first seconds.
func cells(name corev1.ResourceName, used, requests corev1.ResourceList) []string {
	format := func(list corev1.ResourceList) string {
		switch amount, found := list[name]; {
		case !found:
			return ""
		case name == corev1.ResourceCPU:
			return fmt.Sprintf("%dm", amount.MilliValue())
		default:
			return fmt.Sprintf("%dMi", amount.Value()>>20)
		}
	}
	share := "-"
	if use, request := used[name], requests[name]; used != nil && !request.IsZero() {
		share = fmt.Sprintf("%.0f%%", 100*use.AsApproximateFloat64()/request.AsApproximateFloat64())
	}
	return []string{cmp.Or(format(used), "<unknown>"), cmp.Or(format(requests), "<none>"), share}
}
