// Package pause is "kueuectl stop" and "kueuectl resume" for PipelineRuns, and for TaskRuns that none owns.
package pause

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"knative.dev/pkg/kmap"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/dryrun"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/runclient"
	"sigs.k8s.io/kueue/fork/internal/lonetask"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/plan"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/settings"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
)

// Tekton can undo a change of an annotation that lands while it works on the run. So the change is looked at again, and repeated.
const (
	settleTime = time.Second
	patience   = 30 * time.Second
)

// NewStopCmds returns the subcommands of "stop".
func NewStopCmds(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) []*cobra.Command {
	return newCmds(getter, streams, true, "stopped", "Pause a %s: its running tasks finish, no other starts, and its quota goes back")
}

// NewResumeCmds returns the subcommands of "resume".
func NewResumeCmds(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) []*cobra.Command {
	return newCmds(getter, streams, false, "resumed", "Let a paused %s go on")
}

func newCmds(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams, pauses bool, outcome, short string) (cmds []*cobra.Command) {
	for _, kind := range runclient.Kinds {
		printFlags := genericclioptions.NewPrintFlags(outcome).WithTypeSetter(runclient.Scheme)
		cmd := &cobra.Command{
			Use: strings.ToLower(kind.Name) + " NAME", Aliases: kind.Aliases, Short: fmt.Sprintf(short, kind.Name), Args: cobra.ExactArgs(1),
			RunE: func(cmd *cobra.Command, args []string) error {
				strategy, err := dryrun.GetStrategy(cmd)
				if err == nil {
					err = dryrun.PrintFlagsWithStrategy(printFlags, strategy)
				}
				if err != nil {
					return err
				}
				printer, err := printFlags.ToPrinter()
				if err != nil {
					return err
				}
				cmd.SilenceUsage = true
				c, object, err := kind.Get(cmd.Context(), getter, args[0])
				if err == nil {
					err = check(lonetask.View(object, nil), pauses, streams.ErrOut)
				}
				if err == nil {
					err = set(cmd.Context(), c, object, pauses, strategy)
				}
				if err != nil {
					return err
				}
				return printer.PrintObj(object, streams.Out)
			},
		}
		printFlags.AddFlags(cmd)
		cmds = append(cmds, cmd)
	}
	return cmds
}

func check(run *tektonv1.PipelineRun, pauses bool, warnings io.Writer) error {
	own, _ := settings.Parse(run.Annotations)
	switch owner := metav1.GetControllerOfNoCopy(run); {
	case plan.Over(run):
		return fmt.Errorf("%s has ended", run.Name)
	case !metav1.HasLabel(run.ObjectMeta, tekton.HoldTasksLabel):
		return fmt.Errorf("%s is not queued by Kueue, so it can only be cancelled", run.Name)
	case owner != nil && owner.Kind == runclient.PipelineRun.Name && (run.Kind == runclient.TaskRun.Name || !pauses && !settings.IsPaused(run.Annotations)):
		return fmt.Errorf("%s is a part of PipelineRun %s; name that", run.Name, owner.Name)
	case pauses && run.Spec.Status != "" && !run.IsPending():
		return fmt.Errorf("%s is being cancelled, and cannot be paused", run.Name)
	case pauses && run.HasStarted() && !own.TimeoutExcludesWait && run.Spec.Timeouts != nil && run.Spec.Timeouts.Pipeline != nil && run.Spec.Timeouts.Pipeline.Duration > 0:
		fmt.Fprintf(warnings, "Warning: the run was created without %s, so it times out at %s whether it is paused or not.\n",
			tekton.TimeoutExcludesWaitAnnotation, run.Status.StartTime.Add(run.Spec.Timeouts.Pipeline.Duration).Format(time.RFC3339))
	}
	return nil
}

func set(ctx context.Context, c client.Client, object client.Object, pauses bool, strategy dryrun.Strategy) error {
	edit := func() {
		annotations := object.GetAnnotations()
		if delete(annotations, tekton.PausedAnnotation); pauses {
			annotations = kmap.Union(annotations, map[string]string{tekton.PausedAnnotation: "true"})
		}
		object.SetAnnotations(annotations)
	}
	patch := func(ctx context.Context, c client.Client) error {
		return clientutil.Patch(ctx, c, object, func() (bool, error) { edit(); return true, nil }, clientutil.WithLoose())
	}
	switch strategy {
	case dryrun.Client:
		edit()
		return nil
	case dryrun.Server:
		return patch(ctx, client.NewDryRunClient(c))
	}
	return wait.PollUntilContextTimeout(ctx, settleTime, patience, true, func(ctx context.Context) (bool, error) {
		key := client.ObjectKeyFromObject(object)
		// Decoding would keep the keys that are gone.
		object.SetAnnotations(nil)
		if err := c.Get(ctx, key, object); err != nil || settings.IsPaused(object.GetAnnotations()) == pauses {
			return true, err
		}
		return false, patch(ctx, c)
	})
}
