// Package logs is "kueuectl logs".
package logs

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericiooptions"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
)

// NewLogsCmd returns the command.
func NewLogsCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	p := &printer{IOStreams: streams}
	runCmd := &cobra.Command{
		Use:     "pipelinerun NAME [-f] [--task TASK] [--tail LINES]",
		Aliases: []string{"pipelineruns", "pr"},
		Short:   "Print the logs of a PipelineRun's steps, from whichever cluster runs it",
		Example: "  # Follow a run until it ends\n  kueuectl logs pipelinerun my-run -f",
		Args:    cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if p.tail < -1 {
				return fmt.Errorf("--tail %d: must be a number of lines, or -1 for all", p.tail)
			}
			cmd.SilenceUsage = true
			return p.run(cmd.Context(), getter, args[0])
		},
	}
	runCmd.Flags().BoolVarP(&p.follow, "follow", "f", false, "Stream the logs until the run ends.")
	runCmd.Flags().StringVar(&p.task, "task", "", "Print only the logs of this pipeline task.")
	runCmd.Flags().Int64Var(&p.tail, "tail", -1, "Print only the last lines of each step, or all with -1.")

	cmd := &cobra.Command{Use: "logs", Short: "Print the logs of a job"}
	cmd.AddCommand(runCmd)
	return cmd
}

func (p *printer) run(ctx context.Context, getter clientgetter.ClientGetter, name string) (err error) {
	if p.namespace, _, err = getter.ToRawKubeConfigLoader().Namespace(); err != nil {
		return err
	}
	clientset, err := getter.KueueClientSet()
	if err != nil {
		return err
	}
	p.name, p.client = name, clientset.VisibilityV1beta2().RESTClient()
	return p.printRun(ctx)
}
