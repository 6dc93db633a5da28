package locks

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
)

func TestParse(t *testing.T) {
	const untidy = " prod , db = 3 ,\r\n cache=2\n"
	for value, want := range map[string]Limits{
		"prod":                 {"prod": 1},
		untidy:                 {"prod": 1, "db": 3, "cache": 2},
		"db=3,db=2":            {"db": 2},
		"org/$(params.Repo)=3": {"org/$(params.Repo)": 3},
	} {
		if got, err := Parse(value); err != nil || !cmp.Equal(got, want) {
			t.Errorf("Parse(%q) = %v, %v; want %v", value, got, err, want)
		}
	}
	var many strings.Builder
	for i := range MaxLocks + 1 {
		fmt.Fprint(&many, "a", i, ",")
	}
	for value, want := range map[string]string{
		"": "names no lock", " , ": "names no lock", "a b": "commas", "=3": "must have a name", "a=0": "at least 1", "a=": "at least 1", "a=x": "at least 1",
		`["a","b"]`: "no brackets", "d-${params.env}": "$(params.", "a=99999999999": "at least 1", strings.Repeat("a", 254): "shorten", many.String(): "more than 16",
	} {
		if _, err := Parse(value); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Parse(%q) fails with %v, want %q", value, err, want)
		}
	}
}

func TestExpandKeepsValuesAsText(t *testing.T) {
	got := Limits{"Deploy-$(params.Env)": 2, "$(params.Other)": 1, "$(params.long)": 1}.Expand(strings.NewReplacer("$(params.Env)", "A,b=9 ", "$(params.long)", strings.Repeat("é", 500)).Replace)
	if got["deploy-a,b=9"] != 2 || got["$(params.Other)"] != 1 || len(got) != 3 || len(got.Names()[2]) > MaxNameLength {
		t.Errorf("got %v", got)
	}
}

// party reads claims such as "holds a", "waits a,b=2" and "deploy later b". The name also gives the order.
func party(name string, claims ...string) *Party {
	p := &Party{Record: &Record{Order: name}, UID: types.UID(name), Name: name}
	for _, text := range claims {
		words, claim := strings.Fields(text), Claim{}
		if len(words) == 3 {
			claim.Task, claim.Member, words = words[0], name+"-"+words[0], words[1:]
		}
		claim.State = map[string]State{"holds": Held, "waits": Waiting, "later": Later}[words[0]]
		claim.Locks, _ = Parse(words[1])
		p.Claims = append(p.Claims, claim)
	}
	return p
}

func childOfFirst(awaited bool, p *Party) *Party {
	p.Ancestors, p.Awaited = []types.UID{"1"}, awaited
	return p
}

func TestDecide(t *testing.T) {
	for name, c := range map[string]struct {
		parties                       []*Party
		granted, disputed, deadlocked string
	}{
		"the oldest goes first":                {parties: []*Party{party("2", "waits a"), party("1", "waits a")}, granted: "1"},
		"a holder keeps it from an older one":  {parties: []*Party{party("1", "waits a"), party("2", "holds a")}},
		"up to the limit":                      {parties: []*Party{party("1", "holds a=3"), party("2", "waits a=3"), party("3", "waits a=3"), party("4", "waits a=3")}, granted: "23"},
		"all at once, and nobody passes":       {parties: []*Party{party("1", "holds a"), party("2", "waits a,b"), party("3", "waits b"), party("4", "waits c")}, granted: "4"},
		"a holder's smaller limit applies":     {parties: []*Party{party("1", "holds a"), party("2", "waits a=3")}, disputed: "12"},
		"a waiter's smaller limit applies":     {parties: []*Party{party("1", "holds a=3"), party("2", "waits a"), party("3", "waits a=3")}, disputed: "123"},
		"a task shares its workflow's lock":    {parties: []*Party{party("1", "waits a"), party("2", "holds a", "x waits a")}, granted: "2"},
		"a child shares its parent's lock":     {parties: []*Party{party("1", "holds a"), party("2", "waits a"), childOfFirst(false, party("3", "waits a"))}, granted: "3"},
		"child pipelines share it together":    {parties: []*Party{party("1", "holds a"), childOfFirst(false, party("2", "waits a")), childOfFirst(false, party("3", "waits a"))}, granted: "23"},
		"awaited children take turns at it":    {parties: []*Party{party("1", "holds a"), childOfFirst(true, party("2", "waits a")), childOfFirst(true, party("3", "waits a"))}, granted: "2"},
		"an orphan goes on holding it":         {parties: []*Party{party("2", "waits a"), childOfFirst(false, party("3", "holds a"))}},
		"a task that is not ready has no turn": {parties: []*Party{party("1", "x later a"), party("2", "x waits a")}, granted: "2"},
		"a holder passes who waits for it":     {parties: []*Party{party("1", "waits a,b"), party("2", "holds a", "x waits b")}, granted: "2"},
		"a holder passes no other waiter":      {parties: []*Party{party("1", "x waits b"), party("2", "holds a", "x waits b")}, granted: "1"},
		"crossed locks are not both granted":   {parties: []*Party{party("1", "waits a", "x later b"), party("2", "waits b", "x later a")}, granted: "1"},
		"nor does that hold the first one up":  {parties: []*Party{party("1", "waits b", "x later a"), party("2", "holds a", "x waits b")}, granted: "2"},
		"a cycle that was not foreseen":        {parties: []*Party{party("1", "holds a", "x waits b"), party("2", "holds b", "x waits a"), party("3", "waits a")}, deadlocked: "12"},
		"a task that waits for its own lock":   {parties: []*Party{party("1", "x holds a"), childOfFirst(true, party("2", "waits a"))}, deadlocked: "2"},
		"a child beside a task is no cycle":    {parties: []*Party{party("1", "x holds a"), childOfFirst(false, party("2", "waits a"))}},
	} {
		t.Run(name, func(t *testing.T) {
			verdicts := Decide(c.parties)
			having := func(has func(*Verdict) bool) string {
				return strings.Join(slices.DeleteFunc([]string{"1", "2", "3", "4"}, func(name string) bool {
					v := verdicts[types.UID(name)]
					return v == nil || !has(v)
				}), "")
			}
			got := []string{
				having(func(v *Verdict) bool { return v.Grants != nil }), having(func(v *Verdict) bool { return v.Disputed != nil }), having(func(v *Verdict) bool { return v.Deadlock != nil }),
			}
			if diff := cmp.Diff([]string{c.granted, c.disputed, c.deadlocked}, got); diff != "" {
				t.Errorf("granted, disputed and deadlocked (-want +got):\n%s", diff)
			}
		})
	}
}

func TestHoldersInheritPriority(t *testing.T) {
	parties := []*Party{party("1", "x holds b"), party("2", "holds a", "x waits b"), party("3", "waits a"), party("4", "waits a"), party("5", "holds c")}
	parties[3].Priority = 100
	verdicts := Decide(parties)
	for uid, want := range map[types.UID]int32{"1": 100, "2": 100, "3": 0, "4": 100, "5": 0} {
		if got := verdicts[uid].Priority; got != want {
			t.Errorf("party %s has priority %d, want %d", uid, got, want)
		}
	}
}

func TestHoldersThatAStartedWorkflowWaitsFor(t *testing.T) {
	orphan := childOfFirst(true, party("3", "waits a"))
	orphan.IsOrphan = true
	for name, c := range map[string]struct {
		parties []*Party
		want    string
	}{
		"a task waits":                     {[]*Party{party("1", "holds a"), party("2", "holds b"), party("3", "x waits a")}, "1"},
		"a child waits":                    {[]*Party{party("1"), party("2", "holds a"), childOfFirst(false, party("3", "waits a"))}, "2"},
		"a child is kept from a deadlock":  {[]*Party{party("1"), party("2", "holds a", "x later b"), childOfFirst(false, party("3", "waits b", "x later a"))}, "2"},
		"an orphan waits":                  {[]*Party{party("2", "holds a"), orphan}, ""},
		"any of several holders could end": {[]*Party{party("1", "holds a=2"), party("2", "holds a=2"), party("3", "x waits a=2")}, "12"},
		"through a waiter that is ahead":   {[]*Party{party("1", "holds a"), party("2", "waits a,b"), party("3", "x waits b")}, "1"},
		"through one kept from a deadlock": {[]*Party{party("1", "holds a", "x later b"), party("2", "waits b", "x later a"), party("3", "x waits b")}, "1"},
		"not through one that is behind":   {[]*Party{party("1", "holds a"), party("2", "holds b"), party("3", "x waits b"), party("4", "waits a,b")}, "2"},
		"the waiter has not started":       {[]*Party{party("1", "holds a"), party("2", "waits a")}, ""},
		"the task is not ready":            {[]*Party{party("1", "holds a"), party("2", "x later a")}, ""},
		"a task shares its workflow's":     {[]*Party{party("1", "holds a", "x waits a")}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			var names []string
			verdicts := Decide(c.parties)
			for _, p := range c.parties {
				if verdicts[p.UID].HoldsUpStarted {
					names = append(names, p.Name)
				}
			}
			if got := strings.Join(names, ""); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestHandoverWakesOnlyTheNext(t *testing.T) {
	var woken []string
	desk := &Desk{Wake: func(_ string, p *Party) { woken = append(woken, p.Name) }}
	for i := range 100 {
		record, _, err := desk.Sync("ns", party(fmt.Sprintf("%03d", i), "waits a"), true, func() ([]*Party, error) { return nil, nil })
		if err != nil || record.Is("", Held) != (i == 0) {
			t.Fatalf("party %d got %v, %v", i, record, err)
		}
	}
	desk.Leave("ns", func(p *Party) bool { return p.Name == "000" })
	if !slices.Equal(woken, []string{"001"}) {
		t.Errorf("woke %v", woken)
	}
}

// TestRandomWorkflows has workflows with crossed locks take random steps, while writes are lost and the desk is replaced.
// A workflow acts only on what is stored, and looks again only when it has moved or was woken.
func TestRandomWorkflows(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		some := func() string {
			var names []string
			for range 1 + random.IntN(2) {
				names = append(names, fmt.Sprintf("%c=%d", 'a'+random.IntN(3), 1+random.IntN(4)/3))
			}
			return strings.Join(names, ",")
		}
		var stored []*Party
		awake := map[types.UID]bool{}
		for i := range 2 + random.IntN(6) {
			var claims []string
			if random.IntN(3) > 0 {
				claims = append(claims, "waits "+some())
			}
			for task := range random.IntN(3) {
				claims = append(claims, fmt.Sprint("t", task, " later ", some()))
			}
			stored, awake[types.UID(fmt.Sprint(i))] = append(stored, party(fmt.Sprint(i), claims...)), true
		}
		newDesk := func() *Desk { return &Desk{Wake: func(_ string, p *Party) { awake[p.UID] = true }} }
		desk := newDesk()
		for step := 0; len(stored) > 0; step++ {
			if step > 5000 {
				t.Fatalf("seed %d: these never end: %v", seed, stored)
			}
			at := random.IntN(len(stored))
			p := *stored[at]
			p.Record = p.Clone()
			mayWork := p.Find("") == nil || p.Is("", Held)
			task := slices.IndexFunc(p.Claims, func(claim Claim) bool { return !claim.isOwn() && claim.State != Waiting && random.IntN(2) == 0 })
			switch {
			case random.IntN(40) == 0:
				desk = newDesk()
				for _, other := range stored {
					awake[other.UID] = true
				}
				continue
			case mayWork && !slices.ContainsFunc(p.Claims, func(claim Claim) bool { return !claim.isOwn() }):
				stored = slices.Delete(stored, at, at+1)
				desk.Leave("ns", func(other *Party) bool { return other.UID == p.UID })
				continue
			case mayWork && task >= 0 && p.Claims[task].State == Later:
				p.Claims[task].State = Waiting
			case mayWork && task >= 0:
				p.Claims = slices.Delete(p.Claims, task, task+1)
			case !awake[p.UID]:
				continue
			}
			stored[at] = &p
			record, verdict, _ := desk.Sync("ns", &p, true, func() ([]*Party, error) { return slices.Clone(stored), nil })
			if verdict.Deadlock != nil {
				t.Fatalf("seed %d: a deadlock was not prevented: %v", seed, stored)
			}
			if awake[p.UID] = random.IntN(5) == 0; !awake[p.UID] {
				stored[at] = &Party{Record: record, UID: p.UID, Name: p.Name}
			}
			for name, line := range Lines(stored) {
				if int32(len(line.Holders)) > line.Limit {
					t.Fatalf("seed %d: lock %s has too many holders: %v", seed, name, stored)
				}
			}
		}
	}
}
