// Package manifest reads Kubernetes objects from YAML and JSON files.
package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/yaml"

	utilslices "sigs.k8s.io/kueue/pkg/util/slices"
)

// MaxBytes limits all that one call reads.
const MaxBytes = 16 << 20

var (
	extensions     = []string{".yaml", ".yml", ".json"}
	foreignFolders = []string{".git", "node_modules"}
)

// Object is an object, and the file that it came from.
type Object struct {
	*unstructured.Unstructured
	File string
}

// Read returns the objects in the given files, and in the files below the given folders.
func Read(paths ...string) ([]*unstructured.Unstructured, error) {
	objects, err := ReadWithFiles(os.Stdin, paths...)
	return utilslices.Map(objects, func(object *Object) *unstructured.Unstructured { return object.Unstructured }), err
}

// ReadWithFiles is Read, and takes "-" for stdin. It parses nothing until it knows that the input is within MaxBytes.
func ReadWithFiles(stdin io.Reader, paths ...string) ([]Object, error) {
	files, err := ListFiles(paths)
	if err != nil {
		return nil, err
	}
	contents, left := make([][]byte, len(files)), MaxBytes
	for i, file := range files {
		if contents[i], err = ReadFile(file, stdin, left+1); err != nil {
			return nil, err
		}
		if left -= len(contents[i]); left < 0 {
			return nil, fmt.Errorf("%s: this brings the input to more than %d MiB; name only the files that are needed", NameOf(file), MaxBytes>>20)
		}
	}
	var objects []Object
	for i, file := range files {
		found, err := Parse(contents[i])
		if err != nil && bytes.Contains(contents[i], []byte("{{")) {
			return nil, fmt.Errorf("%s: %w; if it is a template, render it first, put each {{ }} in quotes, or leave it out", NameOf(file), err)
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", NameOf(file), err)
		}
		for _, object := range found {
			objects = append(objects, Object{Unstructured: object, File: NameOf(file)})
		}
	}
	return objects, nil
}

const standardInput = "-"

// NameOf returns what to call a file in a message.
func NameOf(file string) string {
	if file == standardInput {
		return "standard input"
	}
	return file
}

// ListFiles names each file once. A file that is given by name may have any extension.
func ListFiles(paths []string) ([]string, error) {
	var files []string
	seen := sets.New[string]()
	add := func(file string) {
		if key := filepath.Clean(file); !seen.Has(key) {
			seen.Insert(key)
			files = append(files, file)
		}
	}
	for _, root := range paths {
		if info, err := os.Stat(root); root == standardInput || err != nil || !info.IsDir() {
			add(root)
			continue
		}
		// The separator makes the walk enter a link to a folder.
		err := filepath.WalkDir(root+string(filepath.Separator), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && filepath.Clean(path) != filepath.Clean(root) && slices.Contains(foreignFolders, entry.Name()) {
				return fs.SkipDir
			}
			if err == nil && !entry.IsDir() && slices.Contains(extensions, strings.ToLower(filepath.Ext(path))) {
				add(path)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

// Open takes "-" for stdin.
func Open(name string, stdin io.Reader) (io.ReadCloser, error) {
	if name == standardInput {
		return io.NopCloser(stdin), nil
	}
	return os.Open(name)
}

// ReadFile returns the start of a file, up to a limit.
func ReadFile(name string, stdin io.Reader, limit int) ([]byte, error) {
	file, err := Open(name, stdin)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, int64(limit)))
}

// Parse returns the objects in a stream of documents. It opens Lists and passes over documents that are not objects.
func Parse(data []byte) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	decoder := yaml.NewYAMLOrJSONDecoder(transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(transform.Nop)), 4096)
	for number := 1; ; number++ {
		var raw runtime.RawExtension
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		object := &unstructured.Unstructured{}
		if json.Unmarshal(raw.Raw, &object.Object) != nil || object.GetKind() == "" {
			continue
		}
		if !object.IsList() {
			objects = append(objects, object)
			continue
		}
		list, err := object.ToList()
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
		for i := range list.Items {
			objects = append(objects, &list.Items[i])
		}
	}
}
