package locks

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	workloadfinish "sigs.k8s.io/kueue/pkg/workload/finish"
)

// Annotation is on a workflow's Workload, and holds its Record as JSON.
const Annotation = "kueue.x-k8s.io/lock-record"

// State says how far a claim has come.
type State string

// A claim is Later while its task is not ready to start.
const (
	Later   State = "Later"
	Waiting State = "Waiting"
	Held    State = "Held"
)

// Claim is for some locks that are taken together.
type Claim struct {
	// Task and Member are empty in the claim of the whole workflow. Member names one of the task's parallel instances.
	Task   string `json:"task,omitempty"`
	Member string `json:"member,omitempty"`
	Locks  Limits `json:"locks"`
	State  State  `json:"state"`
}

func (c *Claim) isOwn() bool { return c.Task == "" }

// Record is all that is stored about a workflow's locks.
type Record struct {
	// Order sorts as the workflows were created.
	Order string `json:"order"`
	// Ancestors has the workflows that wait for this one to end. Awaited says that a running task of its parent does.
	Ancestors []types.UID `json:"ancestors,omitempty"`
	Awaited   bool        `json:"awaited,omitempty"`
	// Generation is how many of it and its ancestors were made by a task.
	Generation int32 `json:"generation,omitempty"`
	// Tasks has the locks of each task that names any. A name may have variables that only a member's params can fill.
	Tasks  map[string]Limits `json:"tasks,omitempty"`
	Claims []Claim           `json:"claims,omitempty"`
}

// Find returns the claim of a member, or that of the whole workflow for "". The record and the result may be nil.
func (r *Record) Find(member string) *Claim {
	for i := 0; r != nil && i < len(r.Claims); i++ {
		if claim := &r.Claims[i]; claim.Member == member && claim.isOwn() == (member == "") {
			return claim
		}
	}
	return nil
}

// Is reports whether that claim exists, and is in the state.
func (r *Record) Is(member string, state State) bool {
	claim := r.Find(member)
	return claim != nil && claim.State == state
}

// Clone shares only what is never changed.
func (r *Record) Clone() *Record {
	clone := *r
	clone.Claims = slices.Clone(r.Claims)
	return &clone
}

// String returns the value of Annotation, which is empty for nil.
func (r *Record) String() string {
	if r == nil {
		return ""
	}
	value, _ := json.Marshal(r) //nolint:errchkjson // It has only strings and numbers.
	return string(value)
}

// RecordOf returns nil if the Workload is nil or has no record.
func RecordOf(wl *kueue.Workload) (record *Record) {
	if wl == nil || wl.Annotations[Annotation] == "" || json.Unmarshal([]byte(wl.Annotations[Annotation]), &record) != nil {
		return nil
	}
	return record
}

// Party is a workflow that has, or will have, claims.
type Party struct {
	*Record
	UID        types.UID
	Kind, Name string
	Priority   int32
	// IsOrphan says that its parent has ended, so that its ancestors no longer wait for it.
	IsOrphan bool
}

// PartiesOf returns those that the Workloads of one namespace record.
func PartiesOf(workloads []kueue.Workload) (parties []*Party) {
	for i := range workloads {
		wl := &workloads[i]
		if owner, record := metav1.GetControllerOfNoCopy(wl), RecordOf(wl); owner != nil && record != nil && !workloadfinish.IsFinished(wl) {
			parties = append(parties, &Party{Record: record, UID: owner.UID, Kind: owner.Kind, Name: owner.Name, Priority: ptr.Deref(wl.Spec.Priority, 0)})
		}
	}
	return parties
}
