// Package plan is "kueuectl plan".
package plan

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
)

type options struct {
	genericiooptions.IOStreams
	files  []string
	output string
	queue  string
	name   string
	warned sets.Set[string]
	local  bool
}

// NewPlanCmd returns the command.
func NewPlanCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	o := &options{IOStreams: streams, warned: sets.New[string]()}
	cmd := &cobra.Command{
		Use:   "plan -f FILE... [--name NAME] [-o json|yaml|mermaid] [--localqueue NAME] [--local]",
		Short: "Show what a Tekton pipeline requests, and whether it can fit its queue",
		Long: "Plans each PipelineRun in the files, and each Pipeline that none of them uses. It needs no cluster.\n" +
			"With one, it resolves the references that the files lack, and says whether the run can ever fit its queue.",
		Example: "  # Size the pipelines in a folder\n  kueuectl plan -f .tekton\n\n  # Print the Workload of a run\n  kueuectl plan -f run.yaml tasks -o yaml",
		RunE: func(cmd *cobra.Command, args []string) error {
			// A shell's pattern puts all but the first file among the arguments.
			if o.files = slices.Concat(o.files, args); len(o.files) == 0 {
				return errors.New("name a file or a folder with -f, or standard input with -f -")
			}
			if o.output = strings.ToLower(strings.TrimSpace(o.output)); formats[o.output] == nil {
				return fmt.Errorf("--output %q: must be json, yaml or mermaid, or be left out for a table", o.output)
			}
			cmd.SilenceUsage = true
			return o.run(cmd.Context(), getter)
		},
	}
	cmd.Flags().StringArrayVarP(&o.files, "filename", "f", nil, "A file, a folder, or - for standard input. May be repeated.")
	cmd.Flags().StringVarP(&o.output, "output", "o", "", "Print the Workload as json or yaml, or the graph as mermaid.")
	cmd.Flags().StringVarP(&o.queue, "localqueue", "q", "", "Plan for this LocalQueue, whichever the run names.")
	cmd.Flags().StringVar(&o.name, "name", "", "Plan only the run or Pipeline of this name. Write pipeline/NAME if both have it.")
	cmd.Flags().BoolVar(&o.local, "local", false, "Use only the files, even if there is a cluster.")
	cmd.Flags().BoolP("recursive", "R", true, "Accepted as in kubectl. Folders are always read with all that is below them.")
	return cmd
}

func (o *options) warn(format string, args ...any) {
	if text := fmt.Sprintf(format, args...); !o.warned.Has(text) {
		o.warned.Insert(text)
		fmt.Fprintln(o.ErrOut, printers.EscapeTerminal("Warning: "+text))
	}
}

// run prints the plans that it can make, and then fails if there is any that it cannot.
func (o *options) run(ctx context.Context, getter clientgetter.ClientGetter) error {
	objects, problems, err := o.readObjects()
	if err != nil {
		return err
	}
	in, err := readInput(objects, o.warn)
	if err != nil {
		return err
	}
	runs, pipelines := in.runs, in.pipelines
	if len(runs)+len(pipelines) == 0 {
		return failure(append(problems, errors.New("the files hold no PipelineRun or Pipeline of tekton.dev; add the file that has one")))
	} else if o.name != "" {
		if runs, err = in.pick(o.name); err != nil {
			return failure(append(problems, err))
		}
		pipelines = nil
	}
	// An interrupt must not leave requests in the cluster.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	p := o.newPlanner(ctx, getter, in)
	var reports []*report
	for i, run := range slices.Concat(runs, pipelines) {
		if ctx.Err() != nil {
			return ctx.Err()
		} else if i >= len(runs) && o.isCovered(run, runs) {
			continue
		}
		planned, err := p.plan(ctx, run)
		if err != nil {
			// A mistake in the object itself has named it already.
			where := run.object.File + ": " + run.title + ": "
			problems = append(problems, errors.New(where+strings.TrimPrefix(err.Error(), where)))
			continue
		}
		reports = append(reports, planned)
		for j := 0; o.output != "" && j < len(planned.obstacles); j++ {
			o.warn("%s: %s", planned.title, planned.obstacles[j])
		}
	}
	if reports != nil {
		if err := formats[o.output](o.Out, reports); err != nil {
			return err
		}
	}
	return failure(problems)
}

// isCovered reports whether the plan of one of the runs stands for a Pipeline's. A sample in a folder does not, if the Pipeline's file was named.
func (o *options) isCovered(standIn *givenRun, runs []*givenRun) bool {
	return slices.ContainsFunc(runs, func(run *givenRun) bool {
		return run.pipeline != nil && run.pipeline.GetName() == standIn.Name && sameSpec(run.pipeline, standIn.object.Unstructured) &&
			(o.isNamed(run.object.File) || !o.isNamed(standIn.object.File))
	})
}

// failure has a line for each problem.
func failure(problems []error) error {
	if len(problems) == 0 {
		return nil
	}
	return errors.New(printers.EscapeTerminal(errors.Join(problems...).Error()))
}
