package arrivals

import (
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"sigs.k8s.io/kueue/fork/internal/locks"
)

func arrival(name string) Arrival {
	return Arrival{Key: types.NamespacedName{Namespace: "ns", Name: name}, Order: name, Queue: "queue"}
}

func TestAhead(t *testing.T) {
	prod := locks.Limits{"prod": 1}
	for name, tc := range map[string]struct {
		older    func(*Arrival)
		locks    locks.Limits
		patience Progress
		want     *Wait
	}{
		"one that is being sized":         {older: func(*Arrival) {}, want: &Wait{}},
		"a newer one":                     {older: func(a *Arrival) { a.Order = "3" }},
		"another queue":                   {older: func(a *Arrival) { a.Queue = "other" }},
		"another priority":                {older: func(a *Arrival) { a.PriorityClass = "high" }},
		"a slow one, with patience":       {older: func(a *Arrival) { a.Progress = Slow }, patience: Slow, want: &Wait{Behind: "1"}},
		"a slow one, with none":           {older: func(a *Arrival) { a.Progress = Slow }},
		"a stalled one":                   {older: func(a *Arrival) { a.Progress = Stalled }, patience: Slow},
		"one whose locks are not known":   {older: func(a *Arrival) { a.Progress, a.Queue = Stalled, "other" }, locks: prod, want: &Wait{Behind: "1", ForLock: true}},
		"one that wants the same lock":    {older: func(a *Arrival) { a.Progress, a.Locks = Stalled, prod }, locks: prod, want: &Wait{Behind: "1", ForLock: true}},
		"one that is known to want none":  {older: func(a *Arrival) { a.Progress, a.Locks = Stalled, locks.Limits{} }, locks: prod},
		"one in another namespace at all": {older: func(a *Arrival) { a.Key.Namespace = "other" }, locks: prod},
	} {
		t.Run(name, func(t *testing.T) {
			book, older, own := &Book{}, arrival("1"), arrival("2")
			tc.older(&older)
			book.Arrive(older)
			own.Locks = tc.locks
			if diff := cmp.Diff(tc.want, book.Ahead(own, tc.patience)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestEachWorkloadWakesOneRun(t *testing.T) {
	var woken []string
	book := &Book{Wake: func(key types.NamespacedName) { woken = append(woken, key.Name) }}
	for _, name := range []string{"1", "2", "3", "4"} {
		book.Arrive(arrival(name))
		book.Ahead(arrival(name), Prompt)
	}
	book.Settle(arrival("1").Key)
	if !slices.Equal(woken, []string{"2"}) || book.Ahead(arrival("2"), Prompt) != nil {
		t.Errorf("woke %v", woken)
	}
}
