package files

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"runtime"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/yaml"
)

// MaxObjectBytes is several times what a cluster can store in one object.
const MaxObjectBytes = 16 << 20

var (
	errTooLarge = fmt.Errorf("it has an object of more than %d MiB; give the output of kubectl get -o json or -o yaml", MaxObjectBytes>>20)
	// YAML can begin with a brace too, but its keys have no quotes.
	startsAsJSON = regexp.MustCompile(`^\s*\{\s*"`)
	itemsKey     = regexp.MustCompile(`^items:\s*(#.*)?$`)
	separator    = regexp.MustCompile(`^---(\s|$)`)
)

// Stream gives visit each object of a file as JSON, on several goroutines. It takes a List apart item by item, because one
// that kubectl has written can be gigabytes long, and the decoders of Kubernetes would need twenty times that in memory.
func Stream(ctx context.Context, input io.Reader, visit func(object []byte) error) error {
	reader := bufio.NewReaderSize(transform.NewReader(input, unicode.BOMOverride(transform.Nop)), 1<<16)
	// An error comes again with the next read.
	start, _ := reader.Peek(1024)
	workers, ctx := errgroup.WithContext(ctx)
	queue := make(chan func() error, 64)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() error {
			for work := range queue {
				if err := work(); err != nil {
					return err
				}
			}
			return nil
		})
	}
	submit := func(work func() error) error {
		select {
		case queue <- work:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	var err error
	if startsAsJSON.Match(start) {
		err = splitJSON(reader, func(object []byte) error { return submit(func() error { return visit(object) }) })
	} else {
		err = splitYAML(reader, func(line int, document []byte) error {
			return submit(func() error {
				object, err := yaml.YAMLToJSON(document)
				if err != nil {
					return fmt.Errorf("counting from line %d: %w", line, err)
				}
				// A List in flow style has not been taken apart.
				if bytes.Contains(object, []byte(`"kind":"List"`)) && object[0] == '{' {
					return splitJSON(bytes.NewReader(object), visit)
				}
				return visit(object)
			})
		})
	}
	close(queue)
	return cmp.Or(workers.Wait(), err)
}

func splitJSON(input io.Reader, emit func([]byte) error) error {
	limited := &io.LimitedReader{R: input, N: MaxObjectBytes}
	decoder := json.NewDecoder(limited)
	next := func() (value json.RawMessage, err error) {
		if err = decoder.Decode(&value); limited.N == 0 {
			return nil, errTooLarge
		}
		limited.N = MaxObjectBytes
		return value, err
	}
	skip := func(want json.Delim) error {
		token, err := decoder.Token()
		if err == nil && token != want {
			return fmt.Errorf("found %v where %v should be", token, want)
		}
		return err
	}
	readItems := func() error {
		if token, err := decoder.Token(); err != nil || token == nil {
			return err
		}
		for decoder.More() {
			item, err := next()
			if err == nil {
				err = emit(item)
			}
			if err != nil {
				return err
			}
		}
		return skip(']')
	}
	readObject := func() error {
		fields := map[string]json.RawMessage{}
		err := skip('{')
		for err == nil && decoder.More() {
			var key json.Token
			if key, err = decoder.Token(); key == "items" {
				err = readItems()
			} else if err == nil {
				fields[fmt.Sprint(key)], err = next()
			}
		}
		if err == nil {
			err = skip('}')
		}
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return errors.New("the file ends in the middle of an object; export it again")
		} else if err != nil {
			return err
		}
		object, err := json.Marshal(fields)
		if err != nil {
			return err
		}
		return emit(object)
	}
	for decoder.More() {
		if err := readObject(); err != nil {
			return fmt.Errorf("at byte %d: %w", decoder.InputOffset(), err)
		}
	}
	return nil
}

// splitYAML goes by indentation. It emits each item of a List as a document, and then what is left of that List.
func splitYAML(input io.Reader, emit func(line int, document []byte) error) error {
	lines := bufio.NewScanner(input)
	lines.Buffer(nil, MaxObjectBytes)
	var document, item []byte
	// dash is the indentation of the items, or -1 before the first.
	inItems, dash, documentAt, itemAt := false, -1, 1, 1
	flush := func(text *[]byte, at int) error {
		full := *text
		if *text = nil; len(full) == 0 {
			return nil
		}
		return emit(at, full)
	}
	for number := 1; lines.Scan(); number++ {
		line := lines.Bytes()
		text := bytes.TrimLeft(line, " ")
		indent, isBlank := len(line)-len(text), len(bytes.TrimSpace(text)) == 0 || text[0] == '#'
		var err error
		switch {
		case inItems && (isBlank || dash >= 0 && indent > dash):
			item = append(append(item, line...), '\n')
		case inItems && text[0] == '-' && (len(text) == 1 || text[1] == ' '):
			err = flush(&item, itemAt)
			dash, itemAt, item = indent, number, append(append(item, line...), '\n')
			item[dash] = ' '
		case separator.Match(line):
			err = errors.Join(flush(&item, itemAt), flush(&document, documentAt))
			inItems, documentAt, document = false, number, append(append(document, line...), '\n')
		default:
			err = flush(&item, itemAt)
			if inItems, dash = indent == 0 && itemsKey.Match(line), -1; !inItems {
				document = append(append(document, line...), '\n')
			}
		}
		if err != nil {
			return err
		} else if len(document)+len(item) > MaxObjectBytes {
			return errTooLarge
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		return errTooLarge
	}
	return errors.Join(lines.Err(), flush(&item, itemAt), flush(&document, documentAt))
}
