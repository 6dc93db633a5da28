package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	"sigs.k8s.io/kueue/fork/apis/tekton"
	"sigs.k8s.io/kueue/fork/pkg/controller/jobs/pipelinerun/diagnosis"
	"sigs.k8s.io/kueue/pkg/util/api"
	clientutil "sigs.k8s.io/kueue/pkg/util/client"
	"sigs.k8s.io/kueue/pkg/workload"
)

const (
	// messageInterval is the least time between two writes that change only the condition's message.
	messageInterval = 5 * time.Second
	// taskPatience multiplies that and shortWait for the tasks of a started run, which wait for quota all the time in a full queue.
	taskPatience = 3
	// maxListed is how many waits the message spells out.
	maxListed = 5
)

// summarize returns the waits as one, whose kind is that of the first wait that needs somebody to act, or else of the first.
func summarize(waits []Wait) diagnosis.Finding {
	var lasting, passing []*Wait
	for i := range waits {
		if waits[i].Kind.Passes() {
			passing = append(passing, &waits[i])
		} else {
			lasting = append(lasting, &waits[i])
		}
	}
	var summary diagnosis.Finding
	var texts []string
	for i, wait := range slices.Concat(lasting, passing) {
		if i == maxListed {
			texts = append(texts, fmt.Sprintf("and %d more", len(waits)-i))
			break
		}
		summary.Kind, texts = cmp.Or(summary.Kind, wait.Kind), append(texts, wait.String())
	}
	summary.Cause = api.TruncateConditionMessage(strings.Join(texts, "; "))
	return summary
}

// pace spaces out the writes of the condition. Each one makes every controller that watches Workloads look at this one.
type pace struct{ waitingSince, written time.Time }

// delay returns how long the stored wait may stand for the present one. Either has no kind if there is none.
func (p *pace) delay(stored, present diagnosis.Finding, isAdmitted bool, now time.Time) time.Duration {
	if present.Kind == "" {
		p.waitingSince = time.Time{}
		return 0
	}
	p.waitingSince = cmp.Or(p.waitingSince, now)
	first, further := shortWait, messageInterval
	if isAdmitted && present.Kind == diagnosis.Quota {
		first, further = taskPatience*first, taskPatience*further
	}
	switch {
	case stored.Kind == "" && present.Kind.Passes():
		return first - now.Sub(p.waitingSince)
	case stored.Kind == present.Kind && present.Kind.Passes():
		return further - now.Sub(p.written)
	}
	return 0
}

// syncCondition returns how soon to look again if it has put the write off.
func (p *pace) syncCondition(ctx context.Context, c client.Client, wl *kueue.Workload, present diagnosis.Finding, now time.Time) (time.Duration, error) {
	stored, _ := diagnosis.Recorded(wl)
	if delay := p.delay(stored, present, workload.IsAdmitted(wl), now); stored == present {
		return 0, nil
	} else if delay > 0 {
		return delay, nil
	}
	err := clientutil.PatchStatus(ctx, c, wl, func() (bool, error) {
		if present.Kind == "" {
			return meta.RemoveStatusCondition(&wl.Status.Conditions, tekton.WaitingCondition), nil
		}
		return meta.SetStatusCondition(&wl.Status.Conditions, metav1.Condition{
			Type: tekton.WaitingCondition, Status: metav1.ConditionTrue, Reason: string(present.Kind), Message: present.Cause,
			ObservedGeneration: wl.Generation, LastTransitionTime: metav1.NewTime(now),
		}), nil
	})
	if apierrors.IsConflict(err) {
		return time.Second, nil
	} else if err == nil {
		p.written = now
	}
	return 0, client.IgnoreNotFound(err)
}
