package plan

import (
	"cmp"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	tektonv1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"

	"sigs.k8s.io/kueue/fork/cmd/kueuectl/app/internal/files"
	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

// This file finds the definition in the files that a reference means.

// reference has what a reference says about its definition. Only the kind and the name are always there.
type reference struct{ kind, namespace, name, path, version string }

// versionIn matches a folder or a tag such as 0.2, v1.4.0 or 0.2-4f1c.
var versionIn = regexp.MustCompile(`(?:^|[/:])v?(\d+(?:\.\d+)+)(?:$|[-/@])`)

// lastVersion returns "" if the text has none. It takes 0.2.0 to be 0.2.
func lastVersion(text string) string {
	all := versionIn.FindAllStringSubmatch(text, -1)
	if all == nil {
		return ""
	}
	version := all[len(all)-1][1]
	if strings.Count(version, ".") > 1 {
		return strings.TrimSuffix(version, ".0")
	}
	return version
}

func referenceOf(kind string, resolver tektonv1.ResolverName, params tektonv1.Params) reference {
	ref := reference{kind: kind}
	for _, param := range params {
		switch value := param.Value.StringVal; {
		case param.Name == "name":
			ref.name = value
		case param.Name == "namespace" && resolver == "cluster":
			ref.namespace = value
		case param.Name == "version":
			ref.version = lastVersion(value)
		case param.Name == "bundle":
			ref.version = lastVersion(path.Base(value))
		case param.Name == "pathInRepo", param.Name == "url" && resolver == "http":
			ref.path, _, _ = strings.Cut(value, "?")
			ref.name, ref.version = strings.TrimSuffix(path.Base(ref.path), path.Ext(ref.path)), lastVersion(path.Base(path.Dir(ref.path)))
		}
	}
	return ref
}

func versionOf(object manifest.Object) string {
	return cmp.Or(lastVersion(filepath.Base(filepath.Dir(absolute(object)))), lastVersion(object.GetLabels()["app.kubernetes.io/version"]))
}

func absolute(object manifest.Object) string {
	file, _ := filepath.Abs(object.File)
	return filepath.ToSlash(file)
}

// sharedEnd counts the names at the end of two paths that are the same.
func sharedEnd(a, b string) (count int) {
	x, y := strings.Split(a, "/"), strings.Split(path.Clean(b), "/")
	for count < min(len(x), len(y)) && x[len(x)-1-count] == y[len(y)-1-count] {
		count++
	}
	return count
}

// sharedStart counts the folders that two files have in common.
func sharedStart(a, b manifest.Object) (count int) {
	x, y := strings.Split(path.Dir(absolute(a)), "/"), strings.Split(path.Dir(absolute(b)), "/")
	for count < min(len(x), len(y)) && x[count] == y[count] {
		count++
	}
	return count
}

// remotePath returns the file from which Pipelines-as-Code is told to fetch a definition, or "".
func remotePath(run manifest.Object, ref reference) string {
	for key, value := range run.GetAnnotations() {
		for file := range strings.SplitSeq(strings.Trim(value, "[] "), ",") {
			isOfKind := strings.HasPrefix(key, "pipelinesascode.tekton.dev/"+strings.ToLower(ref.kind))
			if file = strings.TrimSpace(file); isOfKind && path.Ext(file) != "" && strings.TrimSuffix(path.Base(file), path.Ext(file)) == ref.name {
				return file
			}
		}
	}
	return ""
}

// find returns nil if the files have nothing of the kind. Of those that suit the reference equally, it takes the nearest to the run.
// It refuses to choose between two that are as near, and differ.
func (in *input) find(ref reference, run manifest.Object) (*manifest.Object, error) {
	ref.path = cmp.Or(ref.path, remotePath(run, ref))
	// The file that a path names may hold a definition of another name.
	isAtPath := func(object manifest.Object) bool {
		return ref.path != "" && sharedEnd(absolute(object), ref.path) >= min(3, strings.Count(path.Clean("/"+ref.path), "/"))
	}
	var best []manifest.Object
	var bestScore []int
	for _, object := range in.definitions[ref.kind] {
		if !files.SameNamespace(object.GetNamespace(), ref.namespace) || object.GetName() != ref.name && !isAtPath(object) {
			continue
		}
		score := []int{0, 0, 0}
		if ref.version != "" && versionOf(object) == ref.version {
			score[0] = 1
		}
		if ref.path != "" {
			score[1] = sharedEnd(absolute(object), ref.path)
		}
		if object.GetName() == ref.name {
			score[2] = 1
		}
		if order := slices.Compare(score, bestScore); order > 0 {
			best, bestScore = []manifest.Object{object}, score
		} else if order == 0 {
			best = append(best, object)
		}
	}
	if best == nil {
		return nil, nil
	}
	slices.SortStableFunc(best, func(a, b manifest.Object) int { return sharedStart(b, run) - sharedStart(a, run) })
	found := &best[0]
	for _, other := range best[1:] {
		switch {
		case sameSpec(found.Unstructured, other.Unstructured):
		case ref.version != "" && bestScore[0] == 0:
			return nil, fmt.Errorf("version %s of %s %q is not in the files, and %s and %s have others; add its file with -f", ref.version, ref.kind, ref.name, found.File, other.File)
		case sharedStart(other, run) == sharedStart(*found, run):
			return nil, fmt.Errorf("%s %q differs between %s and %s; name only one of them with -f", ref.kind, ref.name, found.File, other.File)
		default:
			in.warn("%s: the files have several of %s %q, so the nearest is planned, which is in %s", run.File, ref.kind, ref.name, found.File)
		}
	}
	if has := versionOf(*found); ref.version != "" && has != "" && has != ref.version {
		in.warn("version %s of %s %q is not in the files, so version %s in %s is planned in its place", ref.version, ref.kind, ref.name, has, found.File)
	} else if ref.path != "" && !isAtPath(*found) {
		in.warn("%s is not among the files, so %s %q in %s is planned in its place", ref.path, ref.kind, ref.name, found.File)
	}
	return found, nil
}
