package explain

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/flags"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/pkg/controller/constants"
)

type listOptions struct {
	genericiooptions.IOStreams
	printFlags               *genericclioptions.PrintFlags
	selectors                metav1.ListOptions
	queue                    string
	allNamespaces, noHeaders bool
}

// NewListCmd returns the subcommand of "list".
func NewListCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams, clock clock.Clock) *cobra.Command {
	o := &listOptions{IOStreams: streams, printFlags: genericclioptions.NewPrintFlags("")}
	cmd := &cobra.Command{
		Use:     "pipelinerun [--localqueue NAME] [--selector key=value] [--all-namespaces] [-o wide]",
		Aliases: runclient.PipelineRun.Aliases,
		Short:   "List PipelineRuns, with their place in line and what they wait for",
		Example: "  # List the runs of all namespaces, with the whole reason for each wait\n  kueuectl list pipelinerun -A -o wide",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SilenceUsage = true
			return o.run(cmd.Context(), getter, clock)
		},
	}
	o.printFlags.AddFlags(cmd)
	cmd.Flags().Lookup("output").Usage += " With wide, the table also has the worker and the reason."
	flags.AddAllNamespacesFlagVar(cmd, &o.allNamespaces)
	cmd.Flags().StringVarP(&o.selectors.LabelSelector, "selector", "l", "", "List only the runs whose labels match.")
	cmd.Flags().StringVar(&o.selectors.FieldSelector, "field-selector", "", "List only the runs whose fields match.")
	cmd.Flags().StringVarP(&o.queue, "localqueue", "q", "", "List only the runs of this LocalQueue.")
	cmd.Flags().BoolVar(&o.noHeaders, "no-headers", false, "Print no headers above the table.")
	return cmd
}

func (o *listOptions) newReader(ctx context.Context, getter clientgetter.ClientGetter) (*reader, error) {
	r, err := newReader(ctx, getter, o.ErrOut)
	if err == nil && o.allNamespaces {
		r.namespace = ""
	}
	return r, err
}

func newList() *unstructured.UnstructuredList {
	return &unstructured.UnstructuredList{Object: map[string]any{"apiVersion": "v1", "kind": "List"}}
}

func (o *listOptions) run(ctx context.Context, getter clientgetter.ClientGetter, clock clock.Clock) error {
	r, err := o.newReader(ctx, getter)
	if err != nil {
		return err
	}
	all := &unstructured.UnstructuredList{}
	all.SetGroupVersionKind(tektonv1.SchemeGroupVersion.WithKind("PipelineRunList"))
	if err := r.List(ctx, all, &client.ListOptions{Namespace: r.namespace, Raw: &o.selectors}); err != nil {
		return err
	}
	runs := newList()
	for _, run := range all.Items {
		if o.queue == "" || run.GetLabels()[constants.QueueLabel] == o.queue {
			runs.Items = append(runs.Items, run)
		}
	}
	return o.print(r, runs, func() (*metav1.Table, error) { return tabulate(ctx, r, runs.Items, clock.Now()) })
}

// print makes the table only if that is what is asked for.
func (o *listOptions) print(r *reader, list *unstructured.UnstructuredList, tabulate func() (*metav1.Table, error)) error {
	format, where := *o.printFlags.OutputFormat, ""
	if format != "wide" && (format != "" || *o.printFlags.TemplatePrinterFlags.TemplateArgument != "") {
		printer, err := o.printFlags.ToPrinter()
		if err != nil {
			return err
		}
		return printer.PrintObj(list, o.Out)
	}
	if r.namespace != "" {
		where = " in " + r.namespace + " namespace."
	}
	if len(list.Items) == 0 {
		fmt.Fprintln(o.ErrOut, "No resources found"+where)
		return nil
	}
	table, err := tabulate()
	if err != nil {
		return err
	}
	return printers.NewTablePrinter(printers.PrintOptions{NoHeaders: o.noHeaders, WithNamespace: o.allNamespaces, Wide: format == "wide"}).PrintObj(table, o.Out)
}

func tabulate(ctx context.Context, r *reader, runs []unstructured.Unstructured, now time.Time) (*metav1.Table, error) {
	if err := r.readWorkloads(ctx); err != nil {
		return nil, err
	}
	r.readEvents(ctx, client.MatchingFields{"involvedObject.kind": pipeline.PipelineRunControllerName})
	table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{
		{Name: "Name", Format: "name"}, {Name: "LocalQueue"}, {Name: "State"}, {Name: "Position"}, {Name: "Waits for"}, {Name: "Holds"}, {Name: "Age"},
		{Name: "Worker", Priority: 1}, {Name: "Reason", Priority: 1},
	}}
	for i := range runs {
		run := &tektonv1.PipelineRun{}
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(runs[i].Object, run); err != nil {
			return nil, fmt.Errorf("reading PipelineRun %s: %w", runs[i].GetName(), err)
		}
		e, kind, reason := explain(r.factsOf(ctx, run)), none, none
		if len(e.Waits) > 0 {
			kind, reason = string(e.Waits[0].Kind), e.Waits[0].String()
		}
		table.Rows = append(table.Rows, metav1.TableRow{Object: runtime.RawExtension{Object: &runs[i]}, Cells: []any{
			run.Name, cmp.Or(e.LocalQueue, none), e.State, cmp.Or(e.place(), none), kind, runclient.Resources(e.Holds),
			duration.HumanDuration(now.Sub(run.CreationTimestamp.Time)), cmp.Or(e.Worker, none), reason,
		}})
	}
	return table, nil
}
