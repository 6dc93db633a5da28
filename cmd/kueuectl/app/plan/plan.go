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
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

type options struct {
	genericiooptions.IOStreams
	files  []string
	output string
	queue  string
	local  bool
}

// NewPlanCmd returns the command.
func NewPlanCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	o := &options{IOStreams: streams}
	cmd := &cobra.Command{
		Use:   "plan -f FILE... [-o json|yaml|mermaid] [--localqueue NAME] [--local]",
		Short: "Show what a Tekton pipeline requests, and whether it can fit its queue",
		Long: "Plans each PipelineRun in the files, or each Pipeline if there is no run. It needs no cluster.\n" +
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
	cmd.Flags().BoolVar(&o.local, "local", false, "Use only the files, even if there is a cluster.")
	cmd.Flags().BoolP("recursive", "R", true, "Accepted as in kubectl. Folders are always read with all that is below them.")
	return cmd
}

func (o *options) warn(format string, args ...any) {
	fmt.Fprintln(o.ErrOut, printers.EscapeTerminal("Warning: "+fmt.Sprintf(format, args...)))
}

func (o *options) run(ctx context.Context, getter clientgetter.ClientGetter) error {
	objects, err := manifest.ReadWithFiles(o.In, o.files...)
	if err != nil {
		return err
	}
	in, err := readInput(objects, o.warn)
	if err != nil {
		return err
	}
	// An interrupt must not leave requests in the cluster.
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	p := o.newPlanner(ctx, getter, in)
	var reports []*report
	for _, run := range in.runs {
		planned, err := p.plan(ctx, run)
		if err != nil {
			// A Pipeline that stands for a run has named itself already.
			where := run.file + ": " + run.title + ": "
			return errors.New(where + strings.TrimPrefix(err.Error(), where))
		}
		reports = append(reports, planned)
	}
	if o.output != "" {
		for _, planned := range reports {
			for _, obstacle := range planned.obstacles {
				o.warn("%s: %s", planned.title, obstacle)
			}
		}
	}
	return formats[o.output](o.Out, reports)
}
