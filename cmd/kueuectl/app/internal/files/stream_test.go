package files

import (
	"encoding/json"
	"io"
	"strings"
	"sync"
	"testing"

	"github.com/onsi/gomega"
	"golang.org/x/text/encoding/unicode"
)

// texts returns the field "text" of each object that has one.
func texts(t *testing.T, input io.Reader) (found []string, err error) {
	var mu sync.Mutex
	err = Stream(t.Context(), input, func(data []byte) error {
		var object struct{ Text string }
		mu.Lock()
		defer mu.Unlock()
		if json.Unmarshal(data, &object) == nil && object.Text != "" {
			found = append(found, object.Text)
		}
		return nil
	})
	return found, err
}

func TestStream(t *testing.T) {
	const list = "apiVersion: v1\nitems:\n- text: a\n  items:\n  - text: inner\n\n# next\n- text: |-\n    b\n    - c\n    ---\nkind: List\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(list)
	gomega.NewWithT(t).Expect(err).NotTo(gomega.HaveOccurred())
	for name, input := range map[string]string{
		"a List":         list,
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(list, "\n", "\r\n"),
		"UTF-16":         utf16,
		"indented items": "items: # all\n  -\n    text: a\n  - {text: \"b\\n- c\\n---\"}",
		"documents":      "--- {text: a}\n---\n---\nitems: []\n---\ntext: \"b\\n- c\\n---\"\n...\n",
		"a flow List":    "{kind: List, items: [{text: a}, {text: \"b\\n- c\\n---\"}]}",
		"JSON":           ` { "items": [{"text": "a"}], "kind": "List"}` + "\n" + `{"items": null}{"text": "b\n- c\n---"}`,
	} {
		got, err := texts(t, strings.NewReader(input))
		gomega.NewWithT(t).Expect(got, err).To(gomega.ConsistOf("a", "b\n- c\n---"), name)
	}
}

type endless byte

func (e endless) Read(buffer []byte) (int, error) {
	for i := range buffer {
		buffer[i] = byte(e)
	}
	return len(buffer), nil
}

func TestStreamRefusals(t *testing.T) {
	for want, input := range map[string]io.Reader{
		"counting from line 3: .*line":  strings.NewReader("items:\n- a: 1\n- a: [\n"),
		"ends in the middle":            strings.NewReader(`{"items": [{"a": 1}, {"a"`),
		"at byte 20: expected comma":    strings.NewReader(`{"items": [{"a": 1} x`),
		"^it has an object of more":     endless('a'),
		"more than 16 MiB":              endless('\n'),
		"at byte .*object of more than": io.MultiReader(strings.NewReader(`{"a": "`), endless('a')),
	} {
		_, err := texts(t, input)
		gomega.NewWithT(t).Expect(err).To(gomega.MatchError(gomega.MatchRegexp(want)))
	}
}
