package plan

import (
	"bufio"
	"bytes"
	"fmt"
	"regexp"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/yaml"

	"sigs.k8s.io/kueue/fork/pkg/util/manifest"
)

// This file turns the files of a repository into objects. One that cannot be read hides no other.

var (
	// relevant matches a file that may hold something for a plan.
	relevant = regexp.MustCompile(`tekton\.dev|kueue\.x-k8s\.io|LimitRange|config-defaults|feature-flags|kind: *Pipeline`)
	// placeholder is a variable of Pipelines-as-Code. Those of Helm begin with a dot or a dash, or have several words.
	placeholder = regexp.MustCompile(`\{\{ *([a-zA-Z][\w.-]*)(\[[^\]\n]*\][\w.-]*)* *\}\}`)
)

// templateVariable replaces a placeholder. It is valid YAML without quotes, and sizing takes its value to be unknown.
const templateVariable = "$$(template.$1)"

// largestOther is the size up to which a file that has nothing for a plan is still checked for mistakes.
const largestOther = 256 << 10

type source struct {
	name string
	data []byte
	// matters says that the file was named, or is relevant.
	matters bool
}

// readObjects parses nothing until it knows that the input is within the limit.
func (o *options) readObjects() (objects []manifest.Object, problems []error, err error) {
	names, err := manifest.ListFiles(o.files)
	if err != nil {
		return nil, nil, err
	}
	var sources []source
	var total int
	for _, name := range names {
		data, err := manifest.ReadFile(name, o.In, manifest.MaxBytes)
		if len(data) == manifest.MaxBytes {
			err = fmt.Errorf("%s: it has more than %d MiB; name only the files that are needed", manifest.NameOf(name), manifest.MaxBytes>>20)
		}
		if err == nil {
			data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
		}
		s := source{name: manifest.NameOf(name), data: data, matters: o.isNamed(name) || err == nil && relevant.Match(data)}
		switch {
		case err != nil && o.isNamed(name):
			return nil, nil, err
		case err != nil:
			problems = append(problems, err)
		case s.matters && total+len(data) > manifest.MaxBytes:
			return nil, nil, fmt.Errorf("%s: this brings the input to more than %d MiB; name only the files that are needed", s.name, manifest.MaxBytes>>20)
		case s.matters:
			sources, total = append(sources, s), total+len(data)
		case len(data) <= largestOther:
			sources = append(sources, s)
		}
	}
	for _, s := range sources {
		found, err := s.parse()
		if objects = append(objects, found...); err != nil && s.matters {
			problems = append(problems, err)
		} else if err != nil {
			o.warn("%v; it names nothing of Tekton's, and is passed over", err)
		}
	}
	return objects, problems, nil
}

// isNamed is false for a file that was found in a folder.
func (o *options) isNamed(file string) bool {
	return slices.ContainsFunc(o.files, func(given string) bool { return given == file || manifest.NameOf(given) == file })
}

// parse returns the objects of the documents that can be read, and what is wrong with the first that cannot.
func (s *source) parse() (objects []manifest.Object, err error) {
	data := placeholder.ReplaceAll(s.data, []byte(templateVariable))
	found, err := manifest.Parse(data)
	for documents := yaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(data))); err != nil; {
		document, readErr := documents.Read()
		if readErr != nil {
			break
		}
		readable, _ := manifest.Parse(document)
		found = append(found, readable...)
	}
	for _, object := range found {
		objects = append(objects, manifest.Object{Unstructured: object, File: s.name})
	}
	switch {
	case err == nil:
		return objects, nil
	case bytes.Contains(data, []byte("{{")):
		// The parser's own message would be a dump of the map that it took the braces for.
		return objects, fmt.Errorf("%s: it is not valid YAML; if it is a template, render it first or leave it out", s.name)
	}
	return objects, fmt.Errorf("%s: %w", s.name, err)
}
