// Package simulate is "kueuectl simulate".
package simulate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/tektoncd/pipeline/pkg/apis/config"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"

	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/flags"
	"sigs.k8s.io/kueue/fork/apis/tekton"
)

type options struct {
	genericiooptions.IOStreams
	files         []string
	allNamespaces bool
	quotas        []corev1.ResourceList
	ways          []way
	target        *target
}

// given has the flags as they were typed.
type given struct {
	quotas, reservations, stepRequests, orders []string
	target, output                             string
	compare                                    bool
}

// NewSimulateCmd returns the command.
func NewSimulateCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	o, g := &options{IOStreams: streams}, &given{}
	cmd := &cobra.Command{
		Use:   "simulate [-f FILE...] [--quota cpu=N,...] [--target-wait p95=TIME] [--compare] [-o json|html]",
		Short: "Show what a quota would have done to the Tekton runs that a cluster has finished",
		Long: "Replays finished PipelineRuns and TaskRuns under a quota, and prints their waits and run times beside what really happened.\n" +
			"It reads them from the files, or from the cluster if the files have none. It changes nothing, and Kueue need not be installed.",
		Example: "  # Try three quotas\n  kubectl get pipelineruns,taskruns -A -o json > runs.json\n  kueuectl simulate -f runs.json --quota cpu=32,48,64\n\n" +
			"  # Find the quota with which 95% of this namespace's runs start within two minutes\n  kueuectl simulate --target-wait p95=2m",
		RunE: func(cmd *cobra.Command, args []string) error {
			// A shell's pattern puts all but the first file among the arguments.
			o.files = slices.Concat(o.files, args)
			show := formats[strings.ToLower(strings.TrimSpace(g.output))]
			if cmd.SilenceUsage = true; show == nil {
				return fmt.Errorf("--output %q: must be json or html, or be left out for a table", g.output)
			}
			if err := o.parse(g); err != nil {
				return err
			}
			report, err := o.run(cmd.Context(), getter)
			if err != nil {
				return err
			}
			return show(o.Out, report)
		},
	}
	cmd.Flags().StringArrayVarP(&o.files, "filename", "f", nil, "A file or folder with runs, queues, LimitRanges or a Configuration, or - for standard input. May be repeated.")
	cmd.Flags().StringArrayVar(&g.quotas, "quota", nil, "The quota of all queues together, as in cpu=48,memory=96Gi. To try several, write cpu=32,48 or repeat the flag.")
	cmd.Flags().StringVar(&g.target, "target-wait", "", "Find the smallest quota that keeps a wait within a time, as in p95=2m, mean=30s or max=1h.")
	cmd.Flags().StringSliceVar(&g.reservations, "reservation", nil, "Give every run this reservation. Several are compared.")
	cmd.Flags().StringSliceVar(&g.stepRequests, "step-requests", nil, "Sum or Largest. Both are compared.")
	cmd.Flags().StringSliceVar(&g.orders, "order", nil, "OldestFirst or ShortestFirst. Both are compared.")
	cmd.Flags().BoolVar(&g.compare, "compare", false, "Also try each other reservation, the largest step and the shortest first, one change at a time.")
	cmd.Flags().StringVarP(&g.output, "output", "o", "", "Print json, or one html page with plots.")
	flags.AddAllNamespacesFlagVar(cmd, &o.allNamespaces)
	return cmd
}

// parseAll returns one empty value if there are none.
func parseAll[T ~string](flag string, values []string, parse func(string) (T, error)) (parsed []T, err error) {
	if len(values) == 0 {
		return []T{""}, nil
	}
	for _, value := range values {
		one, err := parse(value)
		if err != nil {
			return nil, fmt.Errorf("--%s %q: %w", flag, value, err)
		} else if !slices.Contains(parsed, one) {
			parsed = append(parsed, one)
		}
	}
	return parsed, nil
}

func (o *options) parse(g *given) (err error) {
	reservations, reservationErr := parseAll("reservation", g.reservations, tekton.ParseReservation)
	stepRequests, stepErr := parseAll("step-requests", g.stepRequests, tekton.ParseStepRequests)
	orders, orderErr := parseAll("order", g.orders, tekton.ParseOrder)
	if o.quotas, err = parseQuotas(g.quotas); err == nil && g.target != "" {
		o.target, err = parseTarget(g.target)
	}
	if err = cmp.Or(err, reservationErr, stepErr, orderErr); err != nil {
		return err
	}
	for _, reservation := range reservations {
		for _, steps := range stepRequests {
			for _, order := range orders {
				o.ways = append(o.ways, way{reservation, steps, order})
			}
		}
	}
	if g.compare {
		if len(g.reservations)+len(g.stepRequests)+len(g.orders) > 0 {
			return errors.New("--compare chooses the reservations, step requests and orders itself; leave it out, or those flags")
		}
		o.ways = []way{
			{tekton.Paced, tekton.SumOfSteps, tekton.OldestFirst}, {tekton.Paced, tekton.LargestStep, tekton.OldestFirst}, {tekton.Paced, tekton.SumOfSteps, tekton.ShortestFirst},
			{tekton.OnDemand, tekton.SumOfSteps, tekton.OldestFirst}, {tekton.LargestTask, tekton.SumOfSteps, tekton.OldestFirst}, {tekton.AllTasks, tekton.SumOfSteps, tekton.OldestFirst},
		}
	}
	if len(o.quotas)*len(o.ways) > maxReplays {
		return fmt.Errorf("that makes more than %d replays; try fewer quotas", maxReplays)
	}
	return nil
}

// target is a limit on a percentile of the waits, or on their mean.
type target struct {
	name    string
	percent float64
	wait    time.Duration
}

func parseTarget(text string) (*target, error) {
	name, limit, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(text, " ", "")), "=")
	t := &target{name: name, percent: 100}
	var err error
	if name != "mean" && name != "max" {
		t.percent, _ = strconv.ParseFloat(strings.TrimPrefix(name, "p"), 64)
	}
	if t.wait, err = time.ParseDuration(limit); err != nil || t.wait < 0 || !(t.percent > 0 && t.percent <= 100) {
		return nil, fmt.Errorf("--target-wait %q: must be a percentile, mean or max, and a time with its unit, as in p95=2m", text)
	}
	return t, nil
}

func (t *target) of(waits Spread) time.Duration {
	if t.name == "mean" {
		return seconds(waits.Mean)
	}
	return waits.percentile(t.percent)
}

func (t *target) String() string { return fmt.Sprint(t.name, "=", t.wait) }

func (o *options) warn(format string, args ...any) {
	fmt.Fprintln(o.ErrOut, printers.EscapeTerminal("Warning: "+fmt.Sprintf(format, args...)))
}

func (o *options) run(ctx context.Context, getter clientgetter.ClientGetter) (*Report, error) {
	in := &input{records: records{shared: map[string]any{}, leftOut: tally{}}, tekton: config.FromContextOrDefaults(ctx), priorities: map[string]int64{}}
	if err := o.readFiles(ctx, &in.records); err != nil {
		return nil, err
	}
	if err := in.readOthers(o.warn); err != nil {
		return nil, err
	}
	// Files with nothing of use in them are a mistake, and no reason to turn to the cluster.
	if len(in.runs)+len(in.taskRuns)+len(in.leftOut) == 0 && (o.files == nil || in.hasQueues() || in.From != nil) {
		if err := o.readCluster(ctx, getter, in); err != nil {
			return nil, err
		}
	} else if namespace, isGiven, _ := getter.ToRawKubeConfigLoader().Namespace(); isGiven && !o.allNamespaces {
		in.runs = slices.DeleteFunc(in.runs, func(run *runRecord) bool { return run.Namespace != namespace })
		in.taskRuns = slices.DeleteFunc(in.taskRuns, func(taskRun *taskRecord) bool { return taskRun.Namespace != namespace })
	}
	in.Override(in.tekton)
	return o.study(ctx, in)
}
