// Package explain is "kueuectl explain", and "kueuectl list" for runs and their locks.
package explain

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/tektoncd/pipeline/pkg/apis/pipeline"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
)

const none = "<none>"

// NewExplainCmd returns the command.
func NewExplainCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain", Short: "Explain what a job waits for",
		// Without these, an unknown kind would print the help and succeed.
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, kind := range runclient.Kinds {
		cmd.AddCommand(newKindCmd(kind, getter, streams))
	}
	return cmd
}

func newKindCmd(kind runclient.Kind, getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	printFlags := genericclioptions.NewPrintFlags("")
	runCmd := &cobra.Command{
		Use:     strings.ToLower(kind.Name) + " NAME",
		Aliases: kind.Aliases,
		Short:   "Show the state of a " + kind.Name + ", what it waits for, and what would unblock it",
		Example: "  # Find out why a run is Pending\n  kueuectl explain " + strings.ToLower(kind.Name) + " my-run",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			printer, err := printFlags.ToPrinter()
			if err != nil {
				return err
			}
			cmd.SilenceUsage = true
			e, err := explainRun(cmd.Context(), getter, streams.ErrOut, kind, args[0])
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
	return runCmd
}

func explainRun(ctx context.Context, getter clientgetter.ClientGetter, warnings io.Writer, kind runclient.Kind, name string) (*Explanation, error) {
	r, err := newReader(ctx, getter, warnings)
	if err != nil {
		return nil, err
	}
	object, err := kind.Read(ctx, r, r.namespace, name)
	if err != nil {
		return nil, err
	}
	if err := r.readWorkloads(ctx); err != nil {
		return nil, err
	}
	run := lonetask.View(object, r.workloads[object.GetUID()])
	if lonetask.Is(run) && !lonetask.IsLone(run) {
		return nil, fmt.Errorf("TaskRun %s is a part of a run; use: kueuectl explain pipelinerun %s", run.Name, run.Labels[pipeline.PipelineRunLabelKey])
	}
	if taskRun, isTaskRun := object.(*tektonv1.TaskRun); isTaskRun && !taskRun.IsPending() && !metav1.HasLabel(run.ObjectMeta, tekton.HoldTasksLabel) && run.IsPending() {
		run.Spec.Status = ""
	}
	r.readEvents(ctx, client.MatchingFields{"involvedObject.uid": string(run.UID)})
	if wl := r.workloads[run.UID]; wl != nil {
		r.readEvents(ctx, client.MatchingFields{"involvedObject.uid": string(wl.UID)})
	}
	r.readQueues(ctx, *run)
	f := r.factsOf(run, time.Now())
	r.readChildren(ctx, f)
	e := explain(f)
	if slices.ContainsFunc(e.Waits, func(wait diagnosis.Finding) bool { return wait.Kind.IsForQuota() }) {
		holders, seesAll := r.readHolders(ctx, f, e.ClusterQueue)
		e.Holders, e.HoldersHidden = holders, !seesAll
	}
	return e, nil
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
	field("Priority", e.priority())
	field("Place in line", e.place())
	start, end := e.expectedLines(time.Now())
	field("Expected start", start)
	field("Expected end", end)
	field("Holds", runclient.Resources(e.Holds))
	field("Locks", strings.Join(e.Locks, ", "))
	field("Superseded by", e.SupersededBy)
	field("Preempted by", e.PreemptedBy)
	for _, wait := range e.Waits {
		field("Waits", wait.Cause)
		field("To unblock", wait.Remedy)
	}
	field("Quota held by", strings.Join(e.holderLines(), "\n"))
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

func (e *Explanation) priority() string {
	if e.Priority == nil {
		return ""
	}
	text := fmt.Sprint(*e.Priority)
	if e.PriorityClass != "" {
		text += " (" + e.PriorityClass + ")"
	}
	if e.PriorityBoost != 0 {
		text += fmt.Sprintf(", of which %d is from ageing or from runs that wait for its locks", e.PriorityBoost)
	}
	return text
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
	if t.Failure != "" {
		parts = append(parts, printers.EscapeTerminal(t.Failure))
	}
	return strings.Join(parts, ", ")
}
