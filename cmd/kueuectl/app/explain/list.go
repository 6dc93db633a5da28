package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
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
	if !o.wantsTable() {
		// These keep the fields that a newer Tekton has.
		all := &unstructured.UnstructuredList{}
		all.SetGroupVersionKind(tektonv1.SchemeGroupVersion.WithKind("PipelineRunList"))
		if err := r.List(ctx, all, &client.ListOptions{Namespace: r.namespace, Raw: &o.selectors}); err != nil {
			return err
		}
		runs := newList()
		runs.Items = slices.DeleteFunc(all.Items, func(run unstructured.Unstructured) bool { return o.omits(&run) })
		return o.printList(runs)
	}
	runs, err := o.readRuns(ctx, r)
	if err != nil {
		return err
	}
	return o.printTable(r, tabulate(r, runs, clock.Now()))
}

func (o *listOptions) omits(run metav1.Object) bool {
	return o.queue != "" && run.GetLabels()[constants.QueueLabel] != o.queue
}

// readRuns also reads what their table needs, as much of it at once as it can.
func (o *listOptions) readRuns(ctx context.Context, r *reader) ([]tektonv1.PipelineRun, error) {
	var all tektonv1.PipelineRunList
	var reading errgroup.Group
	reading.Go(func() error { return r.readWorkloads(ctx) })
	reading.Go(func() error {
		err := r.List(ctx, &all, &client.ListOptions{Namespace: r.namespace, Raw: &o.selectors})
		all.Items = slices.DeleteFunc(all.Items, func(run tektonv1.PipelineRun) bool { return o.omits(&run) })
		r.readQueues(ctx, all.Items...)
		return err
	})
	if err := reading.Wait(); err != nil {
		return nil, err
	}
	// Most events are of no use here. Only a run that has no Workload needs those that are no warnings.
	events := client.MatchingFields{"involvedObject.kind": pipeline.PipelineRunControllerName}
	if !slices.ContainsFunc(all.Items, func(run tektonv1.PipelineRun) bool {
		return run.IsPending() && !run.IsDone() && r.workloads[run.UID] == nil
	}) {
		events["type"] = corev1.EventTypeWarning
	}
	r.readEvents(ctx, events)
	return all.Items, nil
}

func (o *listOptions) wantsTable() bool {
	format := *o.printFlags.OutputFormat
	return format == "wide" || format == "" && *o.printFlags.TemplatePrinterFlags.TemplateArgument == ""
}

func (o *listOptions) printList(list *unstructured.UnstructuredList) error {
	printer, err := o.printFlags.ToPrinter()
	if err != nil {
		return err
	}
	return printer.PrintObj(list, o.Out)
}

func (o *listOptions) printTable(r *reader, table *metav1.Table) error {
	if len(table.Rows) > 0 {
		return printers.NewTablePrinter(printers.PrintOptions{NoHeaders: o.noHeaders, WithNamespace: o.allNamespaces, Wide: *o.printFlags.OutputFormat == "wide"}).PrintObj(table, o.Out)
	}
	var where string
	if r.namespace != "" {
		where = " in " + r.namespace + " namespace."
	}
	fmt.Fprintln(o.ErrOut, "No resources found"+where)
	return nil
}

func tabulate(r *reader, runs []tektonv1.PipelineRun, now time.Time) *metav1.Table {
	table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{
		{Name: "Name", Format: "name"}, {Name: "LocalQueue"}, {Name: "State"}, {Name: "Position"}, {Name: "Waits for"}, {Name: "Holds"}, {Name: "Age"},
		{Name: "Starts in"}, {Name: "Ends in"}, {Name: "Worker", Priority: 1}, {Name: "Reason", Priority: 1},
	}}
	for i := range runs {
		run := &runs[i]
		e, kind, reason := explain(r.factsOf(run, now)), none, none
		if len(e.Waits) > 0 {
			kind, reason = string(e.Waits[0].Kind), e.Waits[0].String()
		}
		start, end := e.expectedCells(now)
		table.Rows = append(table.Rows, metav1.TableRow{Object: runtime.RawExtension{Object: run}, Cells: []any{
			run.Name, cmp.Or(e.LocalQueue, none), e.State, cmp.Or(e.place(), none), kind, runclient.Resources(e.Holds),
			duration.HumanDuration(now.Sub(run.CreationTimestamp.Time)), start, end, cmp.Or(e.Worker, none), reason,
		}})
	}
	return table
}
