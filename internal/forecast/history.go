package forecast

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// Lifetime is how long a pipeline that does not run is remembered.
	Lifetime = 30 * 24 * time.Hour
	// The weight of a new duration against all earlier ones.
	newWeight = 0.5
	// A duration outside these bounds is taken to be at them.
	shortest, longest = time.Second, 24 * time.Hour
)

// Key names a pipeline.
type Key struct{ Namespace, Pipeline string }

// Entry is what is known about one pipeline. It is never changed, only replaced.
type Entry struct {
	Learned time.Time `json:"learned"`
	// Seconds is by task.
	Seconds map[string]float64 `json:"seconds"`
}

// History has the durations of the tasks of earlier workflows.
type History map[Key]Entry

// Lesson is what one workflow has shown. Tasks names all that its pipeline has, and Durations has those that succeeded.
type Lesson struct {
	Key
	At        time.Time
	Tasks     []string
	Durations Durations
}

// Of returns nil for a pipeline that is not known, or not any more.
func (h History) Of(key Key, now time.Time) Durations {
	entry, found := h[key]
	if !found || now.Sub(entry.Learned) > Lifetime {
		return nil
	}
	durations := make(Durations, len(entry.Seconds))
	for task, seconds := range entry.Seconds {
		durations[task] = time.Duration(min(max(seconds, shortest.Seconds()), longest.Seconds()) * float64(time.Second))
	}
	return durations
}

// Learn also forgets the tasks that the pipeline no longer has.
func (h History) Learn(lesson *Lesson) {
	known, entry := h.Of(lesson.Key, lesson.At), Entry{Learned: lesson.At.UTC().Truncate(time.Second), Seconds: map[string]float64{}}
	for _, task := range lesson.Tasks {
		duration, isKnown := known[task]
		if seen, ran := lesson.Durations[task]; ran {
			seen = min(max(seen, shortest), longest)
			duration = seen + time.Duration((1-newWeight)*float64(cmp.Or(duration, seen)-seen))
		} else if !isKnown {
			continue
		}
		entry.Seconds[task] = float64(duration.Round(100*time.Millisecond).Milliseconds()) / 1000
	}
	h[lesson.Key] = entry
}

// Prune drops what has expired, and then entries until the sizes of the rest add up to at most the limit.
// It takes the oldest of the namespace that has most, so that one tenant cannot push the others out.
func (h History) Prune(now time.Time, limit int, size func(Key) int) {
	maps.DeleteFunc(h, func(_ Key, entry Entry) bool { return now.Sub(entry.Learned) > Lifetime })
	var total int
	used, oldestFirst := map[string]int{}, map[string][]Key{}
	for _, key := range slices.SortedFunc(maps.Keys(h), func(a, b Key) int { return h[a].Learned.Compare(h[b].Learned) }) {
		total, used[key.Namespace], oldestFirst[key.Namespace] = total+size(key), used[key.Namespace]+size(key), append(oldestFirst[key.Namespace], key)
	}
	for total > limit {
		largest := slices.MaxFunc(slices.Collect(maps.Keys(used)), func(a, b string) int { return used[a] - used[b] })
		key := oldestFirst[largest][0]
		total, used[largest], oldestFirst[largest] = total-size(key), used[largest]-size(key), oldestFirst[largest][1:]
		delete(h, key)
	}
}
