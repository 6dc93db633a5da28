package plan

import "time"

// Rest returns how long to leave a run alone after a decision. A decision, and a write of the Workload, cost in proportion to the
// size of the run. So where many tasks are under way, their changes are gathered and share one.
func Rest(s *State) time.Duration {
	const perTask, longest = 5 * time.Millisecond, 400 * time.Millisecond
	var underWay int
	for i := range s.TaskRuns {
		if !s.TaskRuns[i].IsDone() {
			underWay++
		}
	}
	return min(time.Duration(underWay)*perTask, longest)
}
