package explain

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/cli-runtime/pkg/genericiooptions"
	"k8s.io/cli-runtime/pkg/printers"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/clientgetter"
	"sigs.k8s.io/kueue/cmd/kueuectl/app/flags"
	"sigs.k8s.io/kueue/fork/internal/locks"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// Lock is what "list lock" prints with -o.
type Lock struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`

	Limit int32 `json:"limit"`
	// Holders and Waiters name runs, or the TaskRuns of tasks, oldest first.
	Holders []string `json:"holders,omitempty"`
	Waiters []string `json:"waiters,omitempty"`
}

// NewListLockCmd returns the subcommand of "list".
func NewListLockCmd(getter clientgetter.ClientGetter, streams genericiooptions.IOStreams) *cobra.Command {
	o := &listOptions{IOStreams: streams, printFlags: genericclioptions.NewPrintFlags("")}
	cmd := &cobra.Command{
		Use:     "lock [--all-namespaces] [-o wide]",
		Aliases: []string{"locks"},
		Short:   "List the locks of PipelineRuns and TaskRuns, with who holds each and who waits for it",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cmd.SilenceUsage = true
			return o.listLocks(cmd.Context(), getter)
		},
	}
	o.printFlags.AddFlags(cmd)
	cmd.Flags().Lookup("output").Usage += " With wide, the table names every waiter."
	flags.AddAllNamespacesFlagVar(cmd, &o.allNamespaces)
	cmd.Flags().BoolVar(&o.noHeaders, "no-headers", false, "Print no headers above the table.")
	return cmd
}

func (o *listOptions) listLocks(ctx context.Context, getter clientgetter.ClientGetter) error {
	r, err := o.newReader(ctx, getter)
	if err == nil {
		err = r.readWorkloads(ctx)
	}
	if err != nil {
		return err
	}
	list := newList()
	table := &metav1.Table{ColumnDefinitions: []metav1.TableColumnDefinition{
		{Name: "Name", Format: "name"}, {Name: "Limit"}, {Name: "Holders"}, {Name: "Waiting"}, {Name: "Next"}, {Name: "Waiters", Priority: 1},
	}}
	cell := func(names []string) string { return cmp.Or(strings.Join(names, ","), none) }
	for _, namespace := range slices.Sorted(maps.Keys(r.locks)) {
		for _, name := range slices.Sorted(maps.Keys(r.locks[namespace])) {
			line := r.locks[namespace][name]
			lock := &Lock{
				TypeMeta: metav1.TypeMeta{APIVersion: kueue.SchemeGroupVersion.String(), Kind: "Lock"}, Metadata: metav1.ObjectMeta{Namespace: namespace, Name: name},
				Limit: line.Limit, Holders: namesOf(line.Holders), Waiters: namesOf(line.Waiters),
			}
			content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(lock)
			if err != nil {
				return err
			}
			list.Items = append(list.Items, unstructured.Unstructured{Object: content})
			table.Rows = append(table.Rows, metav1.TableRow{Object: runtime.RawExtension{Object: &unstructured.Unstructured{Object: content}}, Cells: []any{
				printers.EscapeTerminal(name), lock.Limit, cell(lock.Holders), len(lock.Waiters), cell(lock.Waiters[:min(1, len(lock.Waiters))]), cell(lock.Waiters),
			}})
		}
	}
	if o.wantsTable() {
		return o.printTable(r, table)
	}
	return o.printList(list)
}

func namesOf(entries []locks.Entry) (names []string) {
	for _, entry := range entries {
		names = append(names, cmp.Or(entry.Claim.Member, entry.Party.Name))
	}
	return names
}

// heldLocks returns the names of those that the run or its tasks hold.
func (f *facts) heldLocks() []string {
	held := locks.Limits{}
	for _, claim := range f.claims() {
		if claim.State == locks.Held {
			maps.Copy(held, claim.Locks)
		}
	}
	return held.Names()
}

func (f *facts) claims() []locks.Claim {
	if record := locks.RecordOf(f.workload); record != nil && !workloadfinish.IsFinished(f.workload) {
		return record.Claims
	}
	return nil
}

// lockWaits has one finding for the run, or for each task, with its place in the line of each lock. A matrix shows its first member.
func (f *facts) lockWaits() (waits []diagnosis.Finding) {
	for _, claim := range f.claims() {
		if claim.State != locks.Waiting || slices.ContainsFunc(waits, func(wait diagnosis.Finding) bool { return wait.Task == claim.Task }) {
			continue
		}
		wait := diagnosis.OfLock(claim.Task, claim.Locks)
		// A child run can stand in a line that its claim does not name: that for its parent's share of a lock.
		for _, name := range slices.Sorted(maps.Keys(f.locks)) {
			line := f.locks[name]
			if place := slices.IndexFunc(line.Waiters, func(e locks.Entry) bool { return e.Party.UID == f.run.UID && e.Claim.Member == claim.Member }); place >= 0 {
				wait.Cause += fmt.Sprintf(". It is number %d in line for %q, which is held by %s", place+1, name, f.holdersOf(line))
			}
		}
		waits = append(waits, wait)
	}
	return waits
}

// holdersOf names the holders of a lock, each with what it waits for itself.
func (f *facts) holdersOf(line *locks.Line) string {
	names := namesOf(line.Holders)
	for i, holder := range line.Holders {
		if wl := f.workloads[holder.Party.UID]; wl != nil {
			if wait, waits := diagnosis.Recorded(wl); waits {
				names[i] += fmt.Sprintf(" (waiting: %s)", wait.Kind)
			}
		}
	}
	return cmp.Or(strings.Join(names, " and "), "nobody")
}
