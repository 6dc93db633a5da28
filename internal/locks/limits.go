// Package locks decides which workflows and tasks hold the locks of a namespace. It knows no workflow engine, and has no client.
package locks

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

const (
	// MaxLocks is how many one workflow or task may name.
	MaxLocks = 16
	// MaxNameLength is in bytes.
	MaxNameLength = 253
)

// Limits has the names of some locks, and how many holders each allows.
type Limits map[string]int32

// Parse reads the form "NAME,NAME=N". The names may have variables, which Expand replaces later, so that no value is read as a list.
func Parse(value string) (Limits, error) {
	limits := Limits{}
	for entry := range strings.FieldsFuncSeq(value, func(r rune) bool { return r == ',' || r == '\n' }) {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		name, number, hasLimit := strings.Cut(entry, "=")
		limit, err := strconv.ParseInt(strings.TrimSpace(number), 10, 32)
		switch name = strings.TrimSpace(name); {
		case len(name) > MaxNameLength:
			return nil, fmt.Errorf("has a name of more than %d characters; shorten it", MaxNameLength)
		case name == "" || strings.ContainsFunc(name, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }):
			return nil, fmt.Errorf("%q must have a name with no spaces in it; separate locks with commas, as in \"deploy-prod,test-db=3\"", entry)
		case strings.ContainsAny(name[:1], `["'{`):
			return nil, errors.New("must be names with commas between them, and no brackets or quotes around them, as in deploy-prod,test-db=3")
		case strings.Contains(name, "${"):
			return nil, fmt.Errorf("%q must write a variable as Tekton does, as in $(params.environment)", entry)
		case !hasLimit:
			limit = 1
		case err != nil || limit < 1:
			return nil, fmt.Errorf("%q must end in a number of holders that is at least 1, as in \"test-db=3\"", entry)
		}
		if limits.Add(name, int32(limit)); len(limits) > MaxLocks {
			return nil, fmt.Errorf("names more than %d locks; let one lock stand for several things", MaxLocks)
		}
	}
	if len(limits) == 0 {
		return nil, errors.New("names no lock; give one, such as \"deploy-prod\", or remove the annotation")
	}
	return limits, nil
}

// Add keeps the smaller limit of a lock that is there already.
func (l Limits) Add(name string, limit int32) { l[name] = min(limit, cmp.Or(l[name], limit)) }

// Names returns the names in order.
func (l Limits) Names() []string { return slices.Sorted(maps.Keys(l)) }

// Overlaps reports whether a lock is in both.
func (l Limits) Overlaps(other Limits) bool {
	for name := range l {
		if other[name] > 0 {
			return true
		}
	}
	return false
}

// HasVariable reports whether a name is still to be expanded.
func HasVariable(name string) bool { return strings.Contains(name, "$(") }

// IsFixed reports whether no name has a variable.
func (l Limits) IsFixed() bool { return !slices.ContainsFunc(l.Names(), HasVariable) }

// Expand replaces the variables that it can. Names that are then complete ignore letter case and surrounding space.
func (l Limits) Expand(replace func(string) string) Limits {
	expanded := Limits{}
	for name, limit := range l {
		if name = replace(name); !HasVariable(name) {
			name = strings.ToLower(strings.TrimSpace(name))
		}
		if len(name) > MaxNameLength {
			name = fmt.Sprintf("%s-%.8x", strings.ToValidUTF8(name[:MaxNameLength-20], ""), sha256.Sum256([]byte(name)))
		}
		expanded.Add(name, limit)
	}
	return expanded
}

// String puts the names into words.
func (l Limits) String() string {
	var names []string
	for _, name := range l.Names() {
		names = append(names, strconv.Quote(name))
	}
	if len(names) == 1 {
		return "lock " + names[0]
	}
	return "locks " + strings.Join(names, ", ")
}
