// Command sandbox runs Kubernetes, Tekton and Kueue as local processes, with a simulated or a real kubelet.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"sigs.k8s.io/kueue/fork/internal/sandbox"
	"sigs.k8s.io/kueue/fork/internal/sandbox/node"
)

func main() {
	log.SetLogger(logr.Discard())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := newRoot().ExecuteContext(ctx)
	stop()
	if err != nil {
		os.Exit(1)
	}
}

func newRoot() *cobra.Command {
	root := &cobra.Command{
		Use:               "sandbox",
		Short:             "Run Kubernetes, Tekton and Kueue as local processes, with a simulated or a real kubelet",
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	const components = " kueue|tekton|apiserver|worker-N"
	agent := onSandbox("agent", "", 0, func(ctx context.Context, s *sandbox.Sandbox, _ string) error { return s.RunAgent(ctx) })
	realNode := onSandbox("node", "", 0, func(ctx context.Context, s *sandbox.Sandbox, _ string) error { return s.Node.Run(ctx) })
	agent.Hidden, realNode.Hidden = true, true
	root.AddCommand(newUp(), agent, realNode,
		onSandbox("stop"+components, "Kill a component with SIGKILL", 1,
			func(_ context.Context, s *sandbox.Sandbox, component string) error {
				return s.Stop(strings.ToLower(component))
			}),
		onSandbox("start"+components, "Start a component and wait until it is ready", 1,
			func(ctx context.Context, s *sandbox.Sandbox, component string) error {
				return s.Start(ctx, strings.ToLower(component))
			}),
		onSandbox("load ARCHIVE", "Give the real node the images of an OCI or Docker archive", 1,
			func(ctx context.Context, s *sandbox.Sandbox, archive string) error { return s.LoadImage(ctx, archive) }),
		onSandbox("down", "Kill every process and keep the logs", 0,
			func(_ context.Context, s *sandbox.Sandbox, _ string) error { return s.Down() }),
	)
	return root
}

func newUp() *cobra.Command {
	var options sandbox.Options
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a cluster and wait until it is ready",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			options.Bin = filepath.Dir(self)
			start := time.Now()
			s, err := sandbox.Up(cmd.Context(), options)
			if err != nil {
				return err
			}
			kubelet := "The kubelet is simulated: no container runs."
			if options.RealNode {
				kubelet = "Pods run on a real node, which has the images " + node.BusyboxImage + " and " + node.BashImage + "."
			}
			fmt.Printf("# Ready in %.0f s. %s\n", time.Since(start).Seconds(), kubelet)
			fmt.Printf("# Kueue's metrics are at %s\n", s.KueueMetricsURL())
			fmt.Printf("export KUBECONFIG='%s'\n", strings.ReplaceAll(s.Kubeconfigs(), "'", `'\''`))
			return nil
		},
	}
	requireDir(cmd, &options.Dir)
	cmd.Flags().StringVar(&options.Config, "config", "", "a Kueue Configuration to lay over the default one")
	cmd.Flags().StringVar(&options.Kueue, "kueue", "", "a manager binary to run instead of bin/kueue")
	cmd.Flags().StringVar(&options.Kubernetes, "kubernetes", "", "an older Kubernetes to emulate, from 1.33, or a folder with the programs of one")
	cmd.Flags().StringVar(&options.Tekton, "tekton", "", `an older Tekton, such as v1.9; needs "make tekton TEKTON=v1.9"`)
	cmd.Flags().BoolVar(&options.WithoutTekton, "without-tekton", false, `leave Tekton and its CRDs out until "start tekton"`)
	cmd.Flags().BoolVar(&options.RealNode, "real-node", false, `add a real kubelet, and cordon the simulated nodes; needs root and "make node"`)
	cmd.Flags().IntVar(&options.Workers, "workers", 0, "how many worker clusters to start, with this one as their MultiKueue hub")
	cmd.Flags().IntVar(&options.Owner, "owner-pid", 0, "bring the sandbox down when this process ends")
	return cmd
}

// onSandbox makes a command that acts on an existing sandbox and takes no argument or one.
func onSandbox(use, short string, args int, run func(context.Context, *sandbox.Sandbox, string) error) *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.ExactArgs(args),
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := sandbox.Open(dir)
			if err != nil {
				return err
			}
			return run(cmd.Context(), s, strings.Join(args, ""))
		},
	}
	requireDir(cmd, &dir)
	return cmd
}

func requireDir(cmd *cobra.Command, dir *string) {
	cmd.Flags().StringVar(dir, "dir", "", "the sandbox's folder (required)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if *dir == "" {
			return errors.New("--dir is required: name the folder that holds the sandbox's kubeconfig and logs")
		}
		return nil
	}
}
