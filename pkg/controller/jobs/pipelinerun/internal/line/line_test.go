package line

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"
	testingclock "k8s.io/utils/clock/testing"
)

const resolver = "git"

// world plays the reconciler, and a resolver that works through its requests in order.
type world struct {
	*Line
	clock   *testingclock.FakeClock
	tickets map[types.NamespacedName]Ticket
	// left is how many requests each run has yet to make.
	left  map[types.NamespacedName]int
	woken []types.NamespacedName
	open  []request
	// order has the run of each request that was made.
	order []string
}

type request struct {
	key  types.NamespacedName
	made time.Time
}

func newWorld() *world {
	clock := testingclock.NewFakeClock(time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC))
	w := &world{Line: New(clock), clock: clock, tickets: map[types.NamespacedName]Ticket{}, left: map[types.NamespacedName]int{}}
	w.OnTurn(func(run types.NamespacedName) { w.woken = append(w.woken, run) })
	return w
}

func (w *world) submit(name, queue string, priority int32, requests int) {
	w.clock.Step(time.Millisecond)
	run := types.NamespacedName{Name: name}
	w.tickets[run], w.left[run] = Ticket{Run: run, Queue: queue, Priority: priority, Created: w.clock.Now()}, requests
	w.woken = append(w.woken, run)
	w.reconcile()
}

func (w *world) reconcile() {
	for len(w.woken) > 0 {
		run := w.woken[0]
		w.woken = w.woken[1:]
		turn := w.Begin(w.tickets[run])
		for name := fmt.Sprint(len(w.order)); w.left[run] > 0 && turn.Take(resolver, name); name = fmt.Sprint(len(w.order)) {
			w.left[run]--
			w.order, w.open = append(w.order, run.Name), append(w.open, request{types.NamespacedName{Name: name}, w.clock.Now()})
		}
		turn.End()
	}
}

// answerAll returns the longest that a request was open.
func (w *world) answerAll(each time.Duration) (longest time.Duration) {
	for len(w.open) > 0 {
		w.clock.Step(each)
		first := w.open[0]
		w.open, longest = w.open[1:], max(longest, w.clock.Since(first.made))
		w.Answered(resolver, first.key)
		w.reconcile()
	}
	return longest
}

func TestOrder(t *testing.T) {
	w := newWorld()
	w.submit("first", "busy", 0, firstLimit+1)
	w.submit("second", "busy", 0, 1)
	w.submit("gone", "busy", 0, 1)
	w.submit("third", "busy", 0, 1)
	w.submit("other-team", "quiet", 0, 1)
	w.submit("urgent", "busy", 1, 2)
	w.Leave(types.NamespacedName{Name: "gone"})
	w.answerAll(quickAnswer)
	if diff := cmp.Diff([]string{"urgent", "urgent", "other-team", "first", "second", "third"}, w.order[firstLimit:]); diff != "" {
		t.Errorf("the order differs (-want +got):\n%s", diff)
	}
}

func TestEveryRequestOfABurstIsAnsweredInTime(t *testing.T) {
	for seed := range uint64(50) {
		random, w, total := rand.New(rand.NewPCG(seed, 0)), newWorld(), 0
		for i := range 1 + random.IntN(40) {
			requests := 1 + random.IntN(30)
			w.submit(fmt.Sprint("run-", i), fmt.Sprint(random.IntN(3)), random.Int32N(2), requests)
			total += requests
		}
		each := time.Duration(1+random.IntN(14_000)) * time.Millisecond
		if longest := w.answerAll(each); longest >= time.Minute || len(w.order) != total {
			t.Errorf("seed %d, %s an answer: %d of %d requests were made, and one was open for %s", seed, each, len(w.order), total, longest)
		}
	}
}

func TestAFastResolverGetsMoreAtOnce(t *testing.T) {
	w := newWorld()
	w.submit("run", "queue", 0, 100)
	w.answerAll(time.Millisecond)
	if w.submit("next", "queue", 0, 100); len(w.open) != maxLimit {
		t.Errorf("%d requests are open, want %d", len(w.open), maxLimit)
	}
}

func TestRequestsOfAnEarlierManagerCount(t *testing.T) {
	w := newWorld()
	for i := range firstLimit {
		w.Opened(resolver, types.NamespacedName{Name: fmt.Sprint("old-", i)}, w.clock.Now())
	}
	if w.submit("run", "queue", 0, 5); len(w.order) != 0 {
		t.Fatalf("%d requests were made with no room", len(w.order))
	}
	w.Gone(resolver, types.NamespacedName{Name: "old-0"})
	if w.reconcile(); len(w.order) != 1 {
		t.Errorf("%d requests were made with room for one", len(w.order))
	}
}

func TestRoomThatIsReturnedGoesToTheNextRun(t *testing.T) {
	w := newWorld()
	for i := range firstLimit - 1 {
		w.Opened(resolver, types.NamespacedName{Name: fmt.Sprint("old-", i)}, w.clock.Now())
	}
	turn := w.Begin(Ticket{Run: types.NamespacedName{Name: "refused"}})
	if !turn.Take(resolver, "request") {
		t.Fatal("the last room was not granted")
	}
	w.submit("next", "", 0, 1)
	turn.SitOut()
	turn.Return(resolver, "request")
	if turn.Take(resolver, "another") {
		t.Error("a run that sits out got room")
	}
	turn.End()
	if want := []types.NamespacedName{{Name: "next"}}; !slices.Equal(w.woken, want) {
		t.Errorf("woke %v, want %v", w.woken, want)
	}
	w.reconcile()
	if w.Gone(resolver, w.open[0].key); len(w.woken) > 0 {
		t.Errorf("woke %v, and no run is in line", w.woken)
	}
}

func TestExcuses(t *testing.T) {
	turn := newWorld().Begin(Ticket{})
	if turn.Take(resolver, "alone"); turn.Excuses("alone", "1") {
		t.Error("a request that had no other ahead of it is excused")
	}
	turn.Take(resolver, "behind")
	var excused []types.UID
	for _, uid := range []types.UID{"1", "1", "2", "3", "4", "3"} {
		if turn.Excuses("behind", uid) {
			excused = append(excused, uid)
		}
	}
	if want := []types.UID{"1", "1", "2", "3", "3"}; !slices.Equal(excused, want) {
		t.Errorf("excused %v, want %v", excused, want)
	}
}
