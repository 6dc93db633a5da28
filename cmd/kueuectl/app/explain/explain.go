// Package explain is "kueuectl explain pipelinerun" and "kueuectl list pipelinerun".
package explain

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
)

const none = "<none>"

var aliases = []string{"pipelineruns", "pr", "prs"}

// NewExplainCmd returns the command.
func NewExplainCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	printFlags := genericclioptions.NewPrintFlags("")
	runCmd := &cobra.Command{
		Use:     "pipelinerun NAME",
		Aliases: aliases,
		Short:   "Show the state of a PipelineRun and its tasks, what it waits for, and what would unblock it",
		Example: "  # Find out why a run is Pending\n  kueuectl explain pipelinerun my-run",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			printer, err := printFlags.ToPrinter()
			if err != nil {
				return err
			}
			cmd.SilenceUsage = true
			e, err := explainRun(cmd.Context(), getter, streams.ErrOut, args[0])
			if err != nil {
				return err
			} else if *printFlags.OutputFormat == "" && *printFlags.TemplatePrinterFlags.TemplateArgument == "" {
				return e.print(streams.Out)
			}
			content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(e)
			if err != nil {
				return err
			}
			return printer.PrintObj(&unstructured.Unstructured{Object: content}, streams.Out)
		},
	}
	printFlags.AddFlags(runCmd)
	cmd := &cobra.Command{
		Use: "explain", Short: "Explain what a job waits for",
		// Without these, an unknown kind would print the help and succeed.
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(runCmd)
	return cmd
}

func explainRun(ctx context.Context, getter clientgetter.ClientGetter, warnings io.Writer, name string) (*Explanation, error) {
	r, err := newReader(ctx, getter, warnings)
	if err != nil {
		return nil, err
	}
	var run tektonv1.PipelineRun
	// The name may come from "list -o name".
	if err := r.Get(ctx, client.ObjectKey{Namespace: r.namespace, Name: strings.TrimPrefix(name, "pipelinerun.tekton.dev/")}, &run); err != nil {
		return nil, err
	}
	if err := r.readWorkloads(ctx); err != nil {
		return nil, err
	}
	r.readEvents(ctx, client.MatchingFields{"involvedObject.uid": string(run.UID)})
	if wl := r.workloads[run.UID]; wl != nil {
		r.readEvents(ctx, client.MatchingFields{"involvedObject.uid": string(wl.UID)})
	}
	f := r.factsOf(ctx, &run)
	r.readChildren(ctx, f)
	return explain(f), nil
}

func (e *Explanation) print(out io.Writer) error {
	w := printers.GetNewTabWriter(out)
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(w, "%s:\t%s\n", name, printers.EscapeTerminal(strings.ReplaceAll(value, "\n", "\n\t")))
		}
	}
	field("Name", e.Metadata.Name)
	field("Namespace", e.Metadata.Namespace)
	field("State", e.State)
	field("Message", e.Message)
	field("LocalQueue", cmp.Or(e.LocalQueue, none))
	field("ClusterQueue", e.ClusterQueue)
	field("Workload", e.Workload)
	field("Worker", e.Worker)
	field("Place in line", e.place())
	field("Holds", runclient.Resources(e.Holds))
	field("Preempted by", e.PreemptedBy)
	for _, wait := range e.Waits {
		field("Waits", wait.Cause)
		field("To unblock", wait.Remedy)
	}
	if err := w.Flush(); err != nil || len(e.Tasks) == 0 {
		return err
	}
	w = printers.GetNewTabWriter(out)
	fmt.Fprintln(w, "\nTASK\tSTATE\tREQUESTS PER POD\tDETAIL")
	for _, t := range e.Tasks {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\n", t.Name, t.State, runclient.Resources(t.Requests), t.detail())
	}
	return w.Flush()
}

func (e *Explanation) place() string {
	if e.Position == 0 {
		return ""
	}
	return fmt.Sprint(e.Position)
}

func (t *Task) detail() string {
	var parts []string
	var members int32
	for _, state := range memberStates {
		if count := t.Members[state]; count > 0 {
			parts, members = append(parts, fmt.Sprintf("%d %s", count, state)), members+count
		}
	}
	if members == 1 {
		parts = nil
	}
	if t.Lacks != nil {
		parts = append(parts, "needs "+runclient.Resources(t.Lacks))
	}
	return strings.Join(parts, ", ")
}
